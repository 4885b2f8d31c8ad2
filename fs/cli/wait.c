/* pilotfs wait: reads each job's `wait` file, and shows progress meanwhile. */
#include "fs/cli/cli.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXIT_TIMED_OUT 124 /* as timeout(1) has it */
#define BAR_PAUSE_MS 500
#define BAR_WIDTH 20
#define NOT_A_JOB "%s is not a job of a mount"
#define CLEAR_LINE "\r\033[K"

static const char usage[] =
    "Usage: pilotfs wait [--timeout DURATION] JOBDIR...\n"
    "\n"
    "Waits until the jobs have ended, with a progress bar on a terminal, and names those\n"
    "that are not done. JOBDIR may also be a job's file, a task, a folder or a whole QUEUE.\n"
    "It carries on over a restart of the scheduler.\n"
    "Exits 0 if all are done, 124 at the timeout, and 1 otherwise.\n"
    "\n"
    "      --timeout DURATION   give up after this long: 90, 90s, 5m, 1h30m\n";

struct bar_counts {
    int64_t tasks, ended, done, running;
    bool has_root; /* which has no `why` */
};

struct awaited_folder {
    struct remote *remote;
    char *within, *shown;
};

struct waiting {
    VEC(struct remote *) remotes; /* one for each queue */
    VEC(struct awaited_folder) folders;
    bool shows_bar;
    int64_t started_ms, timeout_ms, next_bar_ms;
};

/* ---- The bar ---- */

/* The root gives its tasks by state in an object. A job or a task has a tasks_STATE for each. */
static void add_counts(struct bar_counts *counts, const struct awaited_folder *folder)
{
    char *path = xasprintf("%s/status.json", folder->within);
    struct buf text = { 0 };
    struct error unused;
    remote_read(folder->remote, path, 0, &text, &unused);
    json_t *facts = json_loads(buf_text(&text), 0, NULL),
           *by_state = json_object_get(facts, "tasks");
    buf_free(&text);
    bool is_root = json_is_object(by_state);
    counts->has_root |= is_root;
    counts->tasks += json_integer_value(by_state);
    for (int state = 0; state < STATE_COUNT; state++) {
        char *key = xasprintf("%s%s", is_root ? "" : "tasks_", state_name(state));
        int64_t count = json_integer_value(json_object_get(is_root ? by_state : facts, key));
        counts->tasks += is_root ? count : 0;
        counts->ended += state_is_ended(state) ? count : 0;
        counts->done += state == STATE_DONE ? count : 0;
        counts->running += state == STATE_RUNNING ? count : 0;
        free(key);
    }
    json_decref(facts);
    free(path);
}

/* With thousands of jobs it is drawn less often, so that it never keeps the mount busy. */
static void show_bar(struct waiting *waiting)
{
    int64_t began_ms = clock_read_ms(CLOCK_MONOTONIC);
    if (!waiting->shows_bar || began_ms < waiting->next_bar_ms)
        return;
    struct bar_counts counts = { 0 };
    VEC_FOREACH(folder, &waiting->folders)
        add_counts(&counts, folder);
    char bar[BAR_WIDTH + 1] = { 0 };
    for (int i = 0; i < BAR_WIDTH; i++)
        bar[i] = i < counts.ended * BAR_WIDTH / MAX(counts.tasks, 1) ? '#' : '.';
    int64_t waited_ms = began_ms - waiting->started_ms;
    fprintf(stderr, CLEAR_LINE "[%s] %" PRId64 "/%" PRId64 " tasks", bar, counts.ended,
            counts.tasks);
    if (counts.ended > counts.done)
        fprintf(stderr, ", %" PRId64 " not done", counts.ended - counts.done);
    fprintf(stderr, "  %s", duration_word(waited_ms - waited_ms % SECOND_MS).text);
    if (!counts.running && counts.ended < counts.tasks)
        fprintf(stderr, "  none runs: see `%s`", counts.has_root ? "status" : "why");
    waiting->next_bar_ms =
        began_ms + MAX(BAR_PAUSE_MS, 20 * (clock_read_ms(CLOCK_MONOTONIC) - began_ms));
}

static void clear_bar(const struct waiting *waiting)
{
    if (waiting->shows_bar)
        fputs(CLEAR_LINE, stderr);
}

/* ---- Waiting ---- */

static int ending_await(struct waiting *waiting, const struct awaited_folder *folder,
                        struct word *ending, struct error *error)
{
    for (;;) {
        int64_t now_ms = clock_read_ms(CLOCK_MONOTONIC), left_ms = NEVER_MS;
        if (waiting->timeout_ms != NEVER_MS)
            left_ms = MAX(waiting->timeout_ms - (now_ms - waiting->started_ms), 0);
        int64_t most_ms =
            waiting->shows_bar ? MIN(left_ms, MAX(waiting->next_bar_ms - now_ms, 0)) : left_ms;
        int status = remote_wait(folder->remote, folder->within, most_ms, ending, error);
        if (status != -ETIMEDOUT || most_ms == left_ms)
            return status;
        if (remote_is_reached(folder->remote))
            show_bar(waiting);
    }
}

static int await_one(struct waiting *waiting, const struct awaited_folder *folder)
{
    struct word ending;
    struct error error;
    int status = ending_await(waiting, folder, &ending, &error);
    if (strcmp(ending.text, "done") == 0)
        return EXIT_SUCCESS;
    clear_bar(waiting);
    if (status == -ETIMEDOUT) {
        command_fail("%s has not ended after %s", folder->shown,
                     duration_word(waiting->timeout_ms).text);
        return EXIT_TIMED_OUT;
    }
    if (status < 0)
        return command_fail("%s", error.text);
    return command_fail("%s: %s", folder->shown, ending.text);
}

/* Takes over a remote, and gives the first that leads to its queue. */
static struct remote *remote_share(struct waiting *waiting, struct remote *remote)
{
    VEC_FOREACH(known, &waiting->remotes) {
        if (text_equal(remote_root(*known), remote_root(remote))) {
            remote_close(remote);
            return *known;
        }
    }
    return *VEC_PUSH(&waiting->remotes) = remote;
}

/* A job's file stands for its folder. */
static int folder_check(struct awaited_folder *folder, struct error *error)
{
    enum entry_type type;
    enum suffix suffix;
    int status = remote_type(folder->remote, folder->within, &type, error);
    if (status == 0 && type == ENTRY_FILE &&
        job_file_name_parse(basename(folder->within), &suffix, error) >= 0) {
        size_t len = strlen(suffix_text(suffix));
        folder->within[strlen(folder->within) - len] = '\0';
        if (job_file_name_parse(basename(folder->shown), &suffix, error) >= 0)
            folder->shown[strlen(folder->shown) - strlen(suffix_text(suffix))] = '\0';
    }
    char *path = xasprintf("%s/wait", folder->within);
    status = status ?: remote_type(folder->remote, path, &type, error);
    free(path);
    return status ?: remote_check_awaited(folder->remote, folder->within, error);
}

/* A mistyped name is told at once. jobs/x* gives each job twice in a row: folder, then file. */
static int add_folder(struct waiting *waiting, struct awaited_folder folder, const char *operand)
{
    struct error error;
    int status = folder_check(&folder, &error);
    size_t count = waiting->folders.count;
    if (status == 0 &&
        !(count && text_equal(waiting->folders.items[count - 1].shown, folder.shown))) {
        *VEC_PUSH(&waiting->folders) = folder;
        return 0;
    }
    free(folder.within);
    free(folder.shown);
    if (status == -ENOENT || status == -ENOTDIR)
        command_fail(NOT_A_JOB, operand);
    else if (status < 0)
        command_fail("%s", error.text);
    return status;
}

static int add_operand(struct waiting *waiting, const char *operand, int64_t patience_ms)
{
    struct remote *remote;
    char *within;
    struct error error;
    int status = remote_open_at(operand, &remote, &within, &error);
    if (status < 0) {
        command_fail(NOT_A_JOB, operand);
        return status;
    }
    remote = remote_share(waiting, remote);
    remote_set_patience(remote, patience_ms);
    struct strings paths = { 0 };
    remote_expand(remote, within, &paths);
    VEC_FOREACH(path, &paths) {
        char *shown = text_equal(*path, within) ? xstrdup(operand)
                                                : xasprintf("%s/%s", remote_root(remote), *path);
        if (status < 0)
            free(shown);
        else
            status = add_folder(waiting, (struct awaited_folder){ remote, xstrdup(*path), shown },
                                operand);
    }
    remote_set_patience(remote, RESTART_PATIENCE_MS);
    strings_free(&paths);
    free(within);
    return status;
}

int jobs_await(char **directories, size_t count, int64_t timeout_ms, int64_t patience_ms)
{
    struct waiting waiting = {
        .shows_bar = isatty(STDERR_FILENO),
        .started_ms = clock_read_ms(CLOCK_MONOTONIC),
        .timeout_ms = timeout_ms,
    };
    waiting.next_bar_ms = waiting.started_ms + BAR_PAUSE_MS / 5;
    bool are_found = true;
    for (size_t i = 0, is_away = false; i < count && !is_away; i++) {
        int found = add_operand(&waiting, directories[i], patience_ms);
        are_found &= found == 0;
        is_away = found == -ENOTCONN;
    }
    int status = are_found ? EXIT_SUCCESS : EXIT_FAILURE;
    VEC_FOREACH(folder, &waiting.folders) {
        int one = are_found && status != EXIT_TIMED_OUT ? await_one(&waiting, folder) : 0;
        status = MAX(status, one);
        are_found &= remote_is_reached(folder->remote);
    }
    clear_bar(&waiting);
    VEC_FOREACH(folder, &waiting.folders) {
        free(folder->within);
        free(folder->shown);
    }
    VEC_FOREACH(remote, &waiting.remotes)
        remote_close(*remote);
    free(waiting.folders.items);
    free(waiting.remotes.items);
    return status;
}

bool timeout_parse(const char *text, int64_t *timeout_ms)
{
    bool is_bare = *text && text[strspn(text, "0123456789.")] == '\0';
    char *duration = xasprintf("%s%s", text, is_bare ? "s" : "");
    struct error error;
    int status = duration_parse(duration, false, timeout_ms, &error);
    free(duration);
    if (status < 0)
        command_fail("--timeout: %s", error.text);
    return status == 0;
}

int wait_main(int argc, char **argv)
{
    static const struct option options[] = { { "timeout", required_argument, NULL, 't' },
                                             { "help", no_argument, NULL, 'h' },
                                             { 0 } };
    int64_t timeout_ms = NEVER_MS;
    int option;
    while ((option = getopt_long(argc, argv, "h", options, NULL)) == 't')
        if (!timeout_parse(optarg, &timeout_ms))
            return EXIT_USAGE;
    if (option != -1 || optind == argc)
        return command_usage(usage, option);
    return jobs_await(argv + optind, argc - optind, timeout_ms, 0);
}
