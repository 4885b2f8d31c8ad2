/*
 * One task that behaves as its command would here. Its output is read from the folder of one
 * attempt, where it only grows, so it is neither cut nor doubled over a restart.
 */
#include "fs/remote/asking.h"
#include "pilotfs/life.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define START_PATIENCE_MS (3 * SECOND_MS) /* make may start one just as the scheduler restarts */
#define CANCEL_PATIENCE_MS (10 * SECOND_MS)
#define TELL_WHY_AFTER_MS (5 * SECOND_MS)

static const int ending_signals[] = { SIGINT, SIGTERM, SIGHUP, SIGQUIT, SIGPIPE };
static volatile sig_atomic_t caught_signal, is_signal_new;

struct streamed {
    int fd;
    const char *name;
    uint64_t shown;
};

struct running {
    struct remote *remote;
    char *folder;
    struct streamed streams[2];
    int64_t attempt;   /* whose folder has the output that is being shown */
    int64_t judged;    /* how many have ended and left the task to another */
    bool is_continued; /* from a checkpoint, so later attempts add to that folder */
    bool has_begun, may_have_output, has_ended, has_told_why;
    bool needs_no_why; /* its exit status says it all */
    int exit;
    int failure; /* the exit status if it cannot be followed to its end */
    struct error error;
};

static int PRINTF_LIKE(1) failure_say(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *sentence = xvasprintf(format, args);
    va_end(args);
    fprintf(stderr, "pilotfs: %s\n", sentence);
    free(sentence);
    return EXIT_FAILURE;
}

static void on_signal(int number)
{
    caught_signal = number;
    is_signal_new = true;
}

static uint64_t bytes_shown(const struct running *running)
{
    return running->streams[0].shown + running->streams[1].shown;
}

static int job_read(struct running *running, const char *name, struct buf *text)
{
    char *path = xasprintf("%s/%s", running->folder, name);
    int status = remote_read(running->remote, path, 0, text, &running->error);
    free(path);
    return status;
}

static void why_tell(struct running *running)
{
    struct buf why = { 0 };
    if (job_read(running, "why", &why) == 0)
        failure_say("%s/%s: %s", remote_root(running->remote), running->folder,
                    why.len ? text_trim(why.data) : "");
    buf_free(&why);
    running->has_told_why = true;
}

/* ---- Output ---- */

static int piece_show(void *context, struct bytes piece)
{
    struct streamed *stream = context;
    stream->shown += piece.len;
    return piece_print(&stream->fd, piece);
}

static int output_show(struct running *running)
{
    int status = 0;
    for (size_t i = 0; i < COUNT_OF(running->streams) && status == 0; i++) {
        struct streamed *stream = &running->streams[i];
        char *path = xasprintf("%s/tasks/1/attempts/%" PRId64 "/%s", running->folder,
                               running->attempt, stream->name);
        do
            status = remote_stream(running->remote, path, stream->shown, piece_show, stream,
                                   &running->error);
        while (status == -ECONNRESET);
        free(path);
    }
    return status;
}

/* Of a `status` file, to be freed. */
static char *fact_find(const struct buf *status, const char *key)
{
    char *start = xasprintf("\n%s = ", key);
    const char *line = strstr(buf_text(status), start), *value = line ? line + strlen(start) : "";
    free(start);
    return xstrndup(value, strcspn(value, "\n"));
}

/* Fails unless the output can go on with the next attempt. */
static int attempt_judge(struct running *running, int64_t number)
{
    struct buf text = { 0 };
    char *name = xasprintf("tasks/1/attempts/%" PRId64 "/status", number);
    int status = job_read(running, name, &text);
    char *reason = fact_find(&text, "reason"), *exit = fact_find(&text, "exit");
    bool goes_on = text_equal(reason, reason_name(REASON_CHECKPOINT));
    bool has_failed = *reason && *exit && !text_equal(reason, reason_name(REASON_LOST));
    running->is_continued |= goes_on;
    if (status == 0 && !goes_on && !running->is_continued && !bytes_shown(running)) {
        running->attempt = number + 1;
    } else if (status == 0 && !goes_on && (status = output_show(running)) == 0) {
        running->failure =
            has_failed ? (int)MAX(strtol(exit, NULL, 10), EXIT_FAILURE) : EXIT_FAILURE;
        status = error_set(&running->error, ECANCELED,
                           "attempt %" PRId64 " of %s/%s %s%s after its output had begun, so the "
                           "command is not run again",
                           number, remote_root(running->remote), running->folder,
                           has_failed ? "failed with the reason " : "was lost",
                           has_failed ? reason : "");
    }
    free(reason);
    free(exit);
    free(name);
    buf_free(&text);
    return status;
}

/* The state is read first, so the output that follows the end is all of it. */
static int task_look(struct running *running)
{
    struct buf text = { 0 };
    int status = job_read(running, "status.json", &text);
    json_t *facts = json_loads(buf_text(&text), 0, NULL);
    const char *state = json_string_value(json_object_get(facts, "state"));
    const char *reason = json_string_value(json_object_get(facts, "reason"));
    int64_t attempts = json_integer_value(json_object_get(facts, "attempts"));
    bool is_running = text_equal(state, state_name(STATE_RUNNING));
    running->has_ended = json_is_integer(json_object_get(facts, "exit"));
    running->exit = (int)json_integer_value(json_object_get(facts, "exit"));
    running->needs_no_why = !running->exit || text_equal(reason, "exit");
    json_decref(facts);
    buf_free(&text);
    running->has_begun |= attempts > 0;
    bool has_latest = is_running || running->has_ended;
    while (status == 0 && running->judged < attempts - has_latest)
        status = attempt_judge(running, ++running->judged);
    return status == 0 && running->may_have_output && running->attempt <= attempts
               ? output_show(running)
               : status;
}

/* ---- Waiting and cancelling ---- */

/* A wait that will end by itself is explained only on a terminal, as make may start hundreds. */
static bool why_is_due(const struct running *running, bool is_stuck, int64_t waited_ms)
{
    if (running->has_ended || running->has_told_why)
        return false;
    return is_stuck ||
           (!running->has_begun && waited_ms >= TELL_WHY_AFTER_MS && isatty(STDERR_FILENO));
}

static int task_follow(struct running *running)
{
    int64_t began_ms = clock_read_ms(CLOCK_MONOTONIC);
    struct lookout lookout = { 0 };
    int status = 0;
    while (status == 0 && !running->has_ended) {

        status = output_await(running->remote, running->folder, &lookout, true, &running->error);
        running->may_have_output |= !lookout.is_quiet;
        if (!running->may_have_output && text_equal(lookout.ending.text, state_name(STATE_DONE)))
            running->has_ended = running->needs_no_why = true;
        else if (status == 0)
            status = task_look(running);
        if (status == 0 &&
            why_is_due(running, lookout.is_stuck, clock_read_ms(CLOCK_MONOTONIC) - began_ms))
            why_tell(running);
    }
    return status;
}

/* A second signal cuts this short. Says so if the task may still run. */
static bool task_cancel(struct running *running)
{
    is_signal_new = false;
    remote_set_patience(running->remote, CANCEL_PATIENCE_MS);
    char *ctl = xasprintf("%s/ctl", running->folder);
    struct error error;
    int status;
    do
        status = remote_write(running->remote, ctl, bytes_of("cancel\n"), &error);
    while (status == -ECONNRESET);
    free(ctl);
    if (status == -ENOTCONN || status == -EINTR)
        failure_say("%s/%s has not been cancelled: %s", remote_root(running->remote),
                    running->folder, error.text);
    return status == 0;
}

static int task_await(struct running *running)
{
    remote_set_interrupt(running->remote, &is_signal_new);
    remote_set_patience(running->remote, RESTART_PATIENCE_MS);
    int status = task_follow(running);
    if (status == 0) {
        if (!running->needs_no_why)
            why_tell(running);
        return running->exit;
    }
    if (!caught_signal)
        failure_say("%s", running->error.text);
    if (status != -ENOENT && task_cancel(running) && status == -EINTR)
        task_follow(running); /* for its last words, and so that it has ended when this has */
    return running->failure;
}

int remote_run(struct remote *remote, const struct remote_job *submission)
{
    struct running running = {
        .remote = remote,
        .attempt = 1,
        .failure = EXIT_FAILURE,
        .streams = { { STDOUT_FILENO, "stdout", 0 }, { STDERR_FILENO, "stderr", 0 } },
    };
    for (size_t i = 0; i < COUNT_OF(ending_signals); i++) {
        struct sigaction before;
        sigaction(ending_signals[i], NULL, &before);
        if (before.sa_handler != SIG_IGN)
            sigaction(ending_signals[i], &(struct sigaction){ .sa_handler = on_signal }, NULL);
    }
    remote_set_patience(remote, START_PATIENCE_MS);
    char *name;
    int status = remote_submit(remote, submission, &name, &running.error);
    running.folder = xasprintf("jobs/%s", name ?: "");
    status = status < 0 ? failure_say("%s", running.error.text) : task_await(&running);
    free(running.folder);
    free(name);
    /* A shell or make that waits for this goes by how it ended. */
    if (caught_signal) {
        signal(caught_signal, SIG_DFL);
        raise(caught_signal);
    }
    return status;
}
