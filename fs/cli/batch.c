/*
 * pilotfs batch: serves a queue for as long as some jobs take, as inside one batch job. The
 * scheduler is a child, and this is its client. Run again, it finds the jobs of the last time by
 * their names, and does what is left.
 */
#include "fs/cli/batch.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

#define START_POLL_MS 10
#define FIRST_PROGRESS_MS SECOND_MS
#define LONGEST_PROGRESS_MS MINUTE_MS
#define MAX_JOBS_EXPLAINED 10
#define EXIT_SIGNALLED 128

static const char usage[] =
    "Usage: pilotfs batch [OPTION...] FILE...\n"
    "\n"
    "Runs these job files on every node of the batch job that it is in, or else on this\n"
    "machine, and exits 0 only if all end done, with what their tasks submit. Run again, it\n"
    "does what is left; a file whose text or list has changed runs anew, with what depends on\n"
    "it. Site files among them take the place of the batch job.\n"
    "\n"
    "      --state DIR          where jobs and output are kept; by default " DEFAULT_QUEUE "\n"
    "      --listen ADDR[:PORT] where other hosts connect; by default any address\n"
    "      --advertise HOST     the name by which they reach this machine\n";

static volatile sig_atomic_t stop_signal;

/* ---- The files ---- */

static int file_add(struct batching *batch, const char *path)
{
    struct loaded loaded;
    if (file_load(path, NULL, &loaded) < 0)
        return EXIT_FAILURE;
    if (!loaded.job_name) {
        *VEC_PUSH(&batch->serve_words) = xasprintf("--site=%s", path);
        loaded_free(&loaded);
        return EXIT_SUCCESS;
    }
    struct batch_file *file = VEC_PUSH(&batch->files);
    *file = (struct batch_file){ .path = path, .loaded = loaded };
    if (file_name_is_draft(basename(path)))
        return command_fail("%s has the name of a draft, which is never submitted", path);
    int status = disk_read_file(path, MAX_LIST_BYTES, &file->text);
    return status < 0 ? command_fail("%s: %s", path, strerror(-status)) : EXIT_SUCCESS;
}

static int file_compare(const void *a, const void *b)
{
    return strcmp(((const struct batch_file *)a)->loaded.job_name,
                  ((const struct batch_file *)b)->loaded.job_name);
}

/* It leaves them in the order of their names. */
static int files_add(struct batching *batch, char **paths)
{
    int status = EXIT_SUCCESS;
    for (; *paths; paths++)
        status |= file_add(batch, *paths);
    if (!batch->files.count)
        return status ?: command_usage(usage, '?');
    struct batch_file *files = batch->files.items;
    qsort(files, batch->files.count, sizeof *files, file_compare);
    for (size_t i = 1; i < batch->files.count; i++)
        if (file_compare(&files[i - 1], &files[i]) == 0)
            status = command_fail("%s and %s would both be the job %s", files[i - 1].path,
                                  files[i].path, files[i].loaded.job_name);
    return status;
}

struct batch_file *file_named(const struct batching *batch, const char *name)
{
    struct batch_file key = { .loaded.job_name = (char *)name };
    return bsearch(&key, batch->files.items, batch->files.count, sizeof key, file_compare);
}

/* ---- The scheduler ---- */

static void on_signal(int number)
{
    stop_signal = number;
}

/* Grid Engine and LSF warn of a job's end with the last three. */
static void signals_catch(void)
{
    static const int numbers[] = { SIGINT, SIGTERM, SIGHUP, SIGUSR1, SIGUSR2, SIGXCPU };
    for (size_t i = 0; i < COUNT_OF(numbers); i++)
        sigaction(numbers[i], &(struct sigaction){ .sa_handler = on_signal }, NULL);
}

/* In a group of its own, it is left to end its tasks when a terminal interrupts this process. */
static int scheduler_run(struct batching *batch)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    optind = 0;
    struct renewal renewal = { 0 };
    VEC_FOREACH(file, &batch->files)
        strings_add(&renewal.jobs, file->loaded.job_name);
    environment_pack(environ, &renewal.environment);
    int status = serve_renewing((int)batch->serve_words.count, batch->serve_words.items, &renewal);
    strings_free(&renewal.jobs);
    buf_free(&renewal.environment);
    return status;
}

/* Another scheduler may hold the state directory, and then ours fails, and says why. */
static bool scheduler_await(struct batching *batch)
{
    struct state_glance glance;
    while (!stop_signal) {
        if (waitpid(batch->scheduler, NULL, WNOHANG) != 0) {
            batch->scheduler = 0;
            return false;
        }
        enum entry_type type;
        if (state_glance(batch->state, &glance, &batch->error) == 0 && glance.is_local &&
            glance.pid == batch->scheduler &&
            (batch->remote || remote_open(batch->state, &batch->remote, &batch->error) == 0) &&
            remote_type(batch->remote, "", &type, &batch->error) == 0)
            return true;
        uv_sleep(START_POLL_MS);
    }
    return false;
}

/* What a signal has cancelled, the next run retries. */
static int scheduler_stop(struct batching *batch)
{
    if (!batch->scheduler)
        return EXIT_FAILURE;
    if (batch->remote)
        remote_set_interrupt(batch->remote, NULL);
    if (!batch->remote || remote_stop(batch->remote, stop_signal, &batch->error) < 0)
        kill(batch->scheduler, SIGTERM);
    remote_close(batch->remote); /* it waits for its last client to leave */
    batch->remote = NULL;
    int status = 0;
    while (waitpid(batch->scheduler, &status, 0) < 0 && errno == EINTR)
        continue;
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}

/* ---- Running ---- */

static void progress_show(struct batching *batch, char **shown)
{
    struct buf status = { 0 };
    remote_read(batch->remote, "status", 0, &status, &batch->error);
    const char *line = strstr(buf_text(&status), "\ntasks = ");
    char *counts = line ? xstrndup(line + 1, strcspn(line + 1, "\n")) : NULL;
    if (counts && !text_equal(counts, *shown))
        printf("%s %s\n", time_word(clock_read_ms(CLOCK_REALTIME)).text, counts);
    fflush(stdout);
    free(*shown);
    *shown = counts;
    buf_free(&status);
}

/* What was running on an older result turns stale only later, so that is redone at the end. */
static int jobs_run(struct batching *batch)
{
    char *shown = NULL;
    struct word ending;
    int status = -ETIMEDOUT;
    for (int64_t gap_ms = FIRST_PROGRESS_MS; status == -ETIMEDOUT;
         gap_ms = MIN(gap_ms + gap_ms / 2, LONGEST_PROGRESS_MS)) {
        status = remote_wait(batch->remote, "", gap_ms, &ending, &batch->error);
        if (status == 0 && (status = stale_jobs_redo(batch)) > 0)
            status = -ETIMEDOUT;
        if (status == 0 || status == -ETIMEDOUT)
            progress_show(batch, &shown);
    }
    free(shown);
    return status;
}

static int jobs_judge(struct batching *batch)
{
    struct pairs undone = { 0 };
    int status = own_jobs_find(batch, false, &undone) ?: (int)MIN(undone.count, 1);
    for (size_t i = 0; i < MIN(undone.count, MAX_JOBS_EXPLAINED); i++) {
        struct buf why = { 0 };
        job_read(batch, undone.items[i].name, "/why", &why);
        fprintf(stderr, "%s: %s", undone.items[i].name, buf_text(&why));
        buf_free(&why);
    }
    if (undone.count)
        command_fail("%zu job%s not done; the same command does what is left", undone.count,
                     undone.count == 1 ? " is" : "s are");
    pairs_free(&undone);
    return status;
}

static int batch_run(struct batching *batch)
{
    fflush(NULL);
    batch->scheduler = fork();
    if (batch->scheduler < 0)
        return command_fail("cannot start the scheduler: %m");
    if (batch->scheduler == 0)
        return scheduler_run(batch);
    signals_catch();
    int status = EXIT_FAILURE;
    if (scheduler_await(batch)) {
        remote_set_interrupt(batch->remote, &stop_signal);
        status = jobs_bring_up_to_date(batch) ?: jobs_run(batch) ?: jobs_judge(batch);
    }
    if (status < 0 && !stop_signal)
        status = command_fail("%s", batch->error.text);
    status |= scheduler_stop(batch);
    if (!stop_signal)
        return status;
    command_fail("stopped by SIG%s; the same command does what is left", signal_name(stop_signal));
    return EXIT_SIGNALLED + stop_signal;
}

int batch_main(int argc, char **argv)
{
    static const struct option options[] = { { "state", required_argument, NULL, 's' },
                                             { "listen", required_argument, NULL, 'p' },
                                             { "advertise", required_argument, NULL, 'p' },
                                             { "help", no_argument, NULL, 'h' },
                                             { 0 } };
    struct batching batch = { .state = DEFAULT_QUEUE };
    strings_add(&batch.serve_words, "serve");
    strings_add(&batch.serve_words, "--foreground");
    int status = -1;
    for (int option, which;
         status < 0 && (option = getopt_long(argc, argv, "h", options, &which)) != -1;) {
        if (option == 's')
            batch.state = optarg;
        else if (option == 'p')
            *VEC_PUSH(&batch.serve_words) = xasprintf("--%s=%s", options[which].name, optarg);
        else
            status = command_usage(usage, option);
    }
    if (status < 0 && (status = files_add(&batch, argv + optind)) == EXIT_SUCCESS) {
        strings_add(&batch.serve_words, "--");
        strings_add(&batch.serve_words, batch.state);
        status = batch_run(&batch);
    }
    VEC_FOREACH(file, &batch.files) {
        loaded_free(&file->loaded);
        buf_free(&file->text);
    }
    free(batch.files.items);
    strings_free(&batch.serve_words);
    remote_close(batch.remote);
    return status;
}
