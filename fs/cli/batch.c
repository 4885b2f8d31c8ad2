/*
 * pilotfs batch: serves a queue for as long as some jobs take, as inside one batch job. The
 * scheduler is a child, and this is its client. Run again, it finds the jobs of the last time by
 * their names, and does what is left.
 */
#include "fs/cli/cli.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>
#include <xxhash.h>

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

struct batch_file {
    const char *path;
    struct loaded loaded;
    struct buf text;
};

struct batch {
    const char *state;
    struct strings serve_words;
    VEC(struct batch_file) files;
    pid_t scheduler; /* 0 once it has been reaped */
    struct remote *remote;
    struct error error;
};

static volatile sig_atomic_t stop_signal;

/* ---- The files ---- */

static int file_add(struct batch *batch, const char *path)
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
static int files_add(struct batch *batch, char **paths)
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

static bool batch_has_file(const struct batch *batch, const char *name)
{
    struct batch_file key = { .loaded.job_name = (char *)name };
    return bsearch(&key, batch->files.items, batch->files.count, sizeof key, file_compare);
}

static bool file_has_globs(const struct batch_file *file)
{
    const struct job_spec *job = &file->loaded.job;
    const struct strings *lists[] = { &job->after, &job->after_any, &job->after_each };
    for (size_t i = 0; i < COUNT_OF(lists); i++)
        VEC_FOREACH(name, lists[i])
            if (strpbrk(*name, "*?["))
                return true;
    return false;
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
static int scheduler_run(struct batch *batch)
{
    prctl(PR_SET_PDEATHSIG, SIGTERM);
    setpgid(0, 0);
    signal(SIGTTOU, SIG_IGN);
    optind = 0;
    return serve_main((int)batch->serve_words.count, batch->serve_words.items);
}

/* Another scheduler may hold the state directory, and then ours fails, and says why. */
static bool scheduler_await(struct batch *batch)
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
static int scheduler_stop(struct batch *batch)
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

/* ---- Jobs in the queue ---- */

static int job_read(struct batch *batch, const char *name, const char *end, struct buf *out)
{
    char *path = xasprintf("jobs/%s%s", name, end);
    int status = remote_read(batch->remote, path, 0, out, &batch->error);
    free(path);
    return status;
}

static int job_write(struct batch *batch, const char *name, const char *end, struct bytes text)
{
    char *path = xasprintf("jobs/%s%s", name, end);
    int status = remote_write(batch->remote, path, text, &batch->error);
    free(path);
    return status;
}

/* NULL if there is no such job. */
static json_t *job_status(struct batch *batch, const char *name)
{
    struct buf text = { 0 };
    job_read(batch, name, "/status.json", &text);
    json_t *status = json_loads(buf_text(&text), JSON_DECODE_INT_AS_REAL, NULL);
    buf_free(&text);
    return status;
}

/* A text of its status, to be freed; or NULL. */
static char *job_fact(struct batch *batch, const char *name, const char *key)
{
    json_t *status = job_status(batch, name);
    char *value = xstrdup(json_string_value(json_object_get(status, key)));
    json_decref(status);
    return value;
}

static void job_retry(struct batch *batch, const char *name)
{
    json_t *status = job_status(batch, name);
    if (json_number_value(json_object_get(status, "tasks_failed")) ||
        json_number_value(json_object_get(status, "tasks_cancelled")))
        job_write(batch, name, "/ctl", bytes_of("retry\n"));
    json_decref(status);
}

struct job_names {
    struct strings jobs, folders;
    const char *prefix;
};

static void name_add(void *context, const char *name, enum entry_type type)
{
    struct job_names *names = context;
    *VEC_PUSH(type == ENTRY_FOLDER ? &names->folders : &names->jobs) =
        xasprintf("%s%s", names->prefix, name);
}

static int jobs_list(struct batch *batch, enum state state, struct job_names *names)
{
    int status = 0;
    for (size_t i = 0; i <= names->folders.count && status == 0; i++) {
        char *prefix = i ? xasprintf("%s/", names->folders.items[i - 1]) : xstrdup("");
        char *path = xasprintf("by-state/%s/%s", state_name(state), prefix);
        names->prefix = prefix;
        status = remote_list(batch->remote, path, name_add, names, &batch->error);
        free(path);
        free(prefix);
    }
    strings_free(&names->folders);
    return status;
}

/* The job of our files that it is, or that submitted it, directly or not; or NULL. Free it. */
static char *job_origin(struct batch *batch, const char *name)
{
    char *origin = xstrdup(name);
    while (origin && !batch_has_file(batch, origin)) {
        char *parent = job_fact(batch, origin, "parent");
        free(origin);
        origin = parent;
    }
    return origin;
}

/* Each job of ours that is not done, with its origin. Earlier runs may have left others. */
static int jobs_find_undone(struct batch *batch, struct pairs *jobs)
{
    struct job_names names = { 0 };
    int status = 0;
    for (enum state state = STATE_COUNT; state-- > 0 && status == 0;)
        if (state != STATE_DONE)
            status = jobs_list(batch, state, &names);
    VEC_FOREACH(name, &names.jobs) {
        char *origin = job_origin(batch, *name);
        if (origin)
            *VEC_PUSH(jobs) = (struct pair){ xstrdup(*name), origin };
    }
    strings_free(&names.jobs);
    return status;
}

static int job_cancel_and_await(struct batch *batch, const char *name)
{
    char *folder = xasprintf("jobs/%s", name);
    struct word ending;
    int status = job_write(batch, name, "/ctl", bytes_of("cancel\n"))
                     ?: remote_wait(batch->remote, folder, NEVER_MS, &ending, &batch->error);
    free(folder);
    return status;
}

/* ---- What has changed since the last run ---- */

static char *list_record_path(const struct batch *batch, const struct batch_file *file)
{
    return xasprintf("%s/batch/%s", batch->state, file->loaded.job_name);
}

static struct word list_hash(const char *path)
{
    struct buf text = { 0 };
    struct word hash;
    disk_read_file(path, MAX_LIST_BYTES, &text);
    snprintf(hash.text, sizeof hash.text, "%016" PRIx64,
             (uint64_t)XXH3_64bits(text.data, text.len));
    buf_free(&text);
    return hash;
}

/* A list that a dependency wrote before the job started is the one that the job has. */
static bool list_has_changed(struct batch *batch, const struct batch_file *file, struct word hash)
{
    char *path = list_record_path(batch, file);
    struct buf before = { 0 };
    disk_read_file(path, sizeof hash, &before);
    bool has_changed = !text_equal(buf_text(&before), hash.text);
    if (has_changed && job_spec_has_dependencies(&file->loaded.job)) {
        char *started = job_fact(batch, file->loaded.job_name, "started");
        struct stat facts;
        /* Its dependents may well have cleared it away. */
        has_changed = !started || (stat(file->loaded.job.each_line, &facts) == 0 &&
                                   strcmp(time_word(facts.st_ctim.tv_sec * SECOND_MS +
                                                    facts.st_ctim.tv_nsec / MILLISECOND_NS)
                                              .text,
                                          started) > 0);
        free(started);
    }
    buf_free(&before);
    free(path);
    return has_changed;
}

static int list_record(struct batch *batch, const struct batch_file *file, struct word hash)
{
    char *folder = xasprintf("%s/batch", batch->state), *path = list_record_path(batch, file);
    int status = disk_make_dirs(folder, S_IRWXU) ?: disk_replace_file(path, bytes_of(hash.text));
    if (status < 0)
        error_set(&batch->error, -status, "%s: %s", path, strerror(-status));
    free(path);
    free(folder);
    return status;
}

static bool text_has_changed(struct batch *batch, const struct batch_file *file)
{
    struct buf before = { 0 };
    bool has_changed =
        job_read(batch, file->loaded.job_name, suffix_text(file->loaded.suffix), &before) < 0 ||
        before.len != file->text.len ||
        memcmp(buf_text(&before), buf_text(&file->text), before.len) != 0;
    buf_free(&before);
    return has_changed;
}

/* What its old run had submitted is of no more use either. */
static int file_submit(struct batch *batch, const struct batch_file *file, bool replaces,
                       const struct pairs *undone)
{
    const char *name = file->loaded.job_name, *suffix = suffix_text(file->loaded.suffix);
    int status = 0;
    VEC_FOREACH(job, undone)
        if (status == 0 && replaces && text_equal(job->value, name))
            status = job_cancel_and_await(batch, job->name);
    if (status == 0 && replaces)
        status = job_cancel_and_await(batch, name);
    for (enum suffix other = 0; other < SUFFIX_COUNT && status == 0 && replaces; other++) {
        char *path = xasprintf("jobs/%s%s", name, suffix_text(other));
        if (other != file->loaded.suffix)
            status = remote_remove(batch->remote, path, &batch->error);
        status = status == -ENOENT ? 0 : status;
        free(path);
    }
    if (status == 0 && replaces)
        printf("%s runs anew\n", name);
    return status ?: job_write(batch, name, suffix, buf_bytes(&file->text));
}

static int file_bring_up_to_date(struct batch *batch, const struct batch_file *file,
                                 const struct pairs *undone)
{
    const char *list = file->loaded.job.each_line;
    struct word hash = list ? list_hash(list) : (struct word){ "" };
    char *state = job_fact(batch, file->loaded.job_name, "state");
    int status = 0;
    if (!state || text_equal(state, state_name(STATE_INVALID)) || text_has_changed(batch, file) ||
        (list && list_has_changed(batch, file, hash)))
        status = file_submit(batch, file, state, undone);
    free(state);
    return status == 0 && list ? list_record(batch, file, hash) : status;
}

/* Jobs with globs come last, so that none starts before all that it should take in is there. */
static int jobs_bring_up_to_date(struct batch *batch)
{
    struct pairs undone = { 0 };
    int status = jobs_find_undone(batch, &undone);
    for (int has_globs = false; has_globs <= true; has_globs++)
        VEC_FOREACH(file, &batch->files)
            if (status == 0 && file_has_globs(file) == has_globs)
                status = file_bring_up_to_date(batch, file, &undone);
    pairs_free(&undone);
    status = status ?: jobs_find_undone(batch, &undone);
    VEC_FOREACH(job, &undone)
        job_retry(batch, job->name);
    pairs_free(&undone);
    return status;
}

/* ---- Running ---- */

static void progress_show(struct batch *batch, char **shown)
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

/*
 * What was running on an older result turns stale only later, so `redo` is tried again at the end.
 * It is refused when nothing is stale.
 */
static int jobs_run(struct batch *batch)
{
    char *shown = NULL;
    struct word ending;
    struct error unused;
    remote_write(batch->remote, "ctl", bytes_of("redo\n"), &unused);
    int status = -ETIMEDOUT;
    for (int64_t gap_ms = FIRST_PROGRESS_MS; status == -ETIMEDOUT;
         gap_ms = MIN(gap_ms + gap_ms / 2, LONGEST_PROGRESS_MS)) {
        status = remote_wait(batch->remote, "", gap_ms, &ending, &batch->error);
        if (status == 0 && remote_write(batch->remote, "ctl", bytes_of("redo\n"), &unused) == 0)
            status = -ETIMEDOUT;
        if (status == 0 || status == -ETIMEDOUT)
            progress_show(batch, &shown);
    }
    free(shown);
    return status;
}

static int jobs_judge(struct batch *batch)
{
    struct pairs undone = { 0 };
    int status = jobs_find_undone(batch, &undone) ?: (int)MIN(undone.count, 1);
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

static int batch_run(struct batch *batch)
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
    struct batch batch = { .state = DEFAULT_QUEUE };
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
