/*
 * pilotfs batch: serves a queue for as long as some jobs take, as inside one batch job. The
 * scheduler is a child, and this is its client. Run again, it finds the jobs of the last time by
 * their names, and does what is left.
 */
#include "fs/cli/cli.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <fnmatch.h>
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
    bool runs_anew;  /* its job is there, and is about to run again from its start */
    bool is_new;     /* it has no job yet */
    bool is_on_path; /* of a search through dependencies */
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

static struct batch_file *file_named(const struct batch *batch, const char *name)
{
    struct batch_file key = { .loaded.job_name = (char *)name };
    return bsearch(&key, batch->files.items, batch->files.count, sizeof key, file_compare);
}

/* NULL past the last. */
static const char *file_dependency(const struct batch_file *file, size_t number)
{
    const struct job_spec *job = &file->loaded.job;
    const struct strings *lists[] = { &job->after, &job->after_any, &job->after_each };
    for (size_t i = 0; i < COUNT_OF(lists); number -= lists[i++]->count)
        if (number < lists[i]->count)
            return lists[i]->items[number];
    return NULL;
}

static bool file_has_globs(const struct batch_file *file)
{
    const char *name;
    for (size_t i = 0; (name = file_dependency(file, i)); i++)
        if (strpbrk(name, "*?["))
            return true;
    return false;
}

static bool file_search_upstream(const struct batch *batch, struct batch_file *file,
                                 const struct batch_file *wanted)
{
    if (!file || file == wanted || file->is_on_path)
        return file == wanted;
    file->is_on_path = true;
    const char *name;
    for (size_t i = 0; (name = file_dependency(file, i)); i++)
        if (file_search_upstream(batch, file_named(batch, name), wanted))
            return true;
    return false;
}

/* By name, directly or not. */
static bool file_depends_on(const struct batch *batch, struct batch_file *file,
                            const struct batch_file *other)
{
    VEC_FOREACH(each, &batch->files)
        each->is_on_path = false;
    return file_search_upstream(batch, file, other);
}

static bool file_globs_match(const struct batch_file *file, const struct batch_file *other)
{
    const char *glob;
    for (size_t i = 0; (glob = file_dependency(file, i)); i++)
        if (fnmatch(glob, other->loaded.job_name, FNM_PATHNAME) == 0)
            return !file_has_globs(other);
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

/* Of the root, if name is NULL. NULL if there is no such job. */
static json_t *job_status(struct batch *batch, const char *name)
{
    struct buf text = { 0 };
    if (name)
        job_read(batch, name, "/status.json", &text);
    else
        remote_read(batch->remote, "status.json", 0, &text, &batch->error);
    json_t *status = json_loads(buf_text(&text), JSON_DECODE_INT_AS_REAL, NULL);
    buf_free(&text);
    return status;
}

static const char *status_text(const json_t *status, const char *key)
{
    return json_string_value(json_object_get(status, key));
}

static bool status_counts(const json_t *status, const char *key)
{
    return json_number_value(json_object_get(status, key)) > 0;
}

/* A text of its status, to be freed; or NULL. */
static char *job_fact(struct batch *batch, const char *name, const char *key)
{
    json_t *status = job_status(batch, name);
    char *value = xstrdup(status_text(status, key));
    json_decref(status);
    return value;
}

static void job_retry(struct batch *batch, const char *name)
{
    json_t *status = job_status(batch, name);
    if (status_counts(status, "tasks_failed") || status_counts(status, "tasks_cancelled"))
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
    while (origin && !file_named(batch, origin)) {
        char *parent = job_fact(batch, origin, "parent");
        free(origin);
        origin = parent;
    }
    return origin;
}

/* Each job of ours, with its origin. Earlier runs may have left others. */
static int jobs_find(struct batch *batch, bool with_done, struct pairs *jobs)
{
    struct job_names names = { 0 };
    int status = 0;
    for (enum state state = STATE_COUNT; state-- > 0 && status == 0;)
        if (state != STATE_DONE || with_done)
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

/*
 * A job that runs anew submits anew. What its old run had submitted would pass for results, and
 * would keep the names that other jobs depend on.
 */
static int old_children_remove(struct batch *batch)
{
    bool is_needed = false;
    VEC_FOREACH(file, &batch->files)
        is_needed |= file->runs_anew;
    struct pairs jobs = { 0 };
    int status = is_needed ? jobs_find(batch, true, &jobs) : 0;
    for (int removes = false; removes <= true; removes++) {
        VEC_FOREACH(job, &jobs) {
            if (status < 0 || text_equal(job->name, job->value) ||
                !file_named(batch, job->value)->runs_anew)
                continue;
            char *folder = xasprintf("jobs/%s", job->name);
            status = removes ? remote_remove(batch->remote, folder, &batch->error)
                             : job_cancel_and_await(batch, job->name);
            free(folder);
        }
    }
    pairs_free(&jobs);
    return status;
}

/* ---- What has changed since the last run ---- */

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

/* One that is missing has yet to be written by a dependency, or has been cleared away since. */
static bool list_has_changed(const struct batch_file *file, const json_t *status)
{
    const char *path = file->loaded.job.each_line;
    struct buf text = { 0 };
    bool has_changed = path && disk_read_file(path, MAX_LIST_BYTES, &text) == 0 &&
                       list_digest(buf_bytes(&text)) !=
                           strtoull(status_text(status, "list_digest") ?: "", NULL, 16);
    buf_free(&text);
    return has_changed;
}

/* As in a copy of a project, whose jobs must not go on in the original. */
static bool directory_has_changed(const struct batch_file *file, const json_t *status)
{
    struct stat wanted, used;
    return stat(file->loaded.job.cwd ?: ".", &wanted) == 0 &&
           (stat(status_text(status, "cwd") ?: ".", &used) < 0 || used.st_ino != wanted.st_ino ||
            used.st_dev != wanted.st_dev);
}

/* A glob takes in no job that comes after its own has started. Times sort as text. */
static bool globs_have_changed(struct batch *batch, const struct batch_file *file,
                               const json_t *status)
{
    const char *started = status_text(status, "started");
    bool have_changed = false;
    VEC_FOREACH(other, &batch->files) {
        if (!started || have_changed || !file_globs_match(file, other))
            continue;
        char *submitted = job_fact(batch, other->loaded.job_name, "submitted");
        have_changed = strcmp(submitted ?: "", started) > 0 && !file_depends_on(batch, other, file);
        free(submitted);
    }
    return have_changed;
}

static void file_compare_with_job(struct batch *batch, struct batch_file *file)
{
    json_t *status = job_status(batch, file->loaded.job_name);
    file->is_new = !status;
    file->runs_anew =
        status && (text_equal(status_text(status, "state"), state_name(STATE_INVALID)) ||
                   text_has_changed(batch, file) || list_has_changed(file, status) ||
                   directory_has_changed(file, status) ||
                   (file_has_globs(file) && globs_have_changed(batch, file, status)));
    json_decref(status);
}

static int file_submit(struct batch *batch, const struct batch_file *file)
{
    const char *name = file->loaded.job_name, *suffix = suffix_text(file->loaded.suffix);
    int status = 0;
    for (enum suffix other = 0; other < SUFFIX_COUNT && status == 0 && file->runs_anew; other++) {
        char *path = xasprintf("jobs/%s%s", name, suffix_text(other));
        if (other != file->loaded.suffix)
            status = remote_remove(batch->remote, path, &batch->error);
        status = status == -ENOENT ? 0 : status;
        free(path);
    }
    if (status == 0 && file->runs_anew)
        printf("%s runs anew\n", name);
    return status ?: job_write(batch, name, suffix, buf_bytes(&file->text));
}

static int files_bring_up_to_date(struct batch *batch, bool have_globs)
{
    VEC_FOREACH(file, &batch->files) {
        file->is_new = file->runs_anew = false;
        if (file_has_globs(file) == have_globs)
            file_compare_with_job(batch, file);
    }
    int status = 0;
    VEC_FOREACH(file, &batch->files)
        if (status == 0 && file->runs_anew)
            status = job_cancel_and_await(batch, file->loaded.job_name);
    status = status ?: old_children_remove(batch);
    VEC_FOREACH(file, &batch->files)
        if (status == 0 && (file->is_new || file->runs_anew))
            status = file_submit(batch, file);
    return status;
}

/* Gives 1 if it has made any run again. */
static int stale_jobs_redo(struct batch *batch)
{
    json_t *root = job_status(batch, NULL);
    bool has_stale = status_counts(json_object_get(root, "tasks"), "stale");
    json_decref(root);
    if (!has_stale)
        return 0;
    VEC_FOREACH(file, &batch->files) {
        json_t *status = job_status(batch, file->loaded.job_name);
        file->runs_anew =
            status_counts(status, "tasks_stale") && !status_counts(status, "tasks_done");
        json_decref(status);
    }
    struct error unused;
    return old_children_remove(batch)
               ?: remote_write(batch->remote, "ctl", bytes_of("redo\n"), &unused) == 0;
}

/* Jobs with globs come last, so that none starts before all that it should take in is there. */
static int jobs_bring_up_to_date(struct batch *batch)
{
    struct pairs undone = { 0 };
    int status = files_bring_up_to_date(batch, false) ?: files_bring_up_to_date(batch, true);
    int redone = status ?: stale_jobs_redo(batch);
    status = MIN(redone, 0) ?: jobs_find(batch, false, &undone);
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

/* What was running on an older result turns stale only later, so that is redone at the end. */
static int jobs_run(struct batch *batch)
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

static int jobs_judge(struct batch *batch)
{
    struct pairs undone = { 0 };
    int status = jobs_find(batch, false, &undone) ?: (int)MIN(undone.count, 1);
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
