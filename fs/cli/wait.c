/* pilotfs wait: reads each job's `wait` file, and is interrupted now and then to show progress. */
#include "fs/cli/cli.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <inttypes.h>
#include <jansson.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

#define EXIT_TIMED_OUT 124 /* as timeout(1) has it */
#define TICK_US 100000
#define BAR_WIDTH 20
#define CLEAR_LINE "\r\033[K"

static const char usage[] =
    "Usage: pilotfs wait [--timeout DURATION] JOBDIR...\n"
    "\n"
    "Waits until the jobs have ended, with a progress bar on a terminal, and names those\n"
    "that are not done. JOBDIR may also be a job's file, a task, or the whole mount.\n"
    "Exits 0 if all are done, 124 at the timeout, and 1 otherwise.\n"
    "\n"
    "      --timeout DURATION   give up after this long: 90, 90s, 5m, 1h30m\n";

struct bar_counts {
    int64_t tasks, ended, done, running;
    bool has_root; /* which has no `why` */
};

struct waiting {
    struct strings folders;
    bool shows_bar;
    int64_t started_ms, timeout_ms, next_bar_ms;
};

/* ---- The bar ---- */

/* The root gives its tasks by state in an object. A job or a task has a tasks_STATE for each. */
static void add_counts(struct bar_counts *counts, const char *folder)
{
    char *path = xasprintf("%s/status.json", folder);
    json_t *facts = json_load_file(path, 0, NULL), *by_state = json_object_get(facts, "tasks");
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
        add_counts(&counts, *folder);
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
        began_ms + MAX(SECOND_MS / 2, 20 * (clock_read_ms(CLOCK_MONOTONIC) - began_ms));
}

static void clear_bar(const struct waiting *waiting)
{
    if (waiting->shows_bar)
        fputs(CLEAR_LINE, stderr);
}

/* ---- Waiting ---- */

static const char *failure_text(int status)
{
    return status == -ENOTCONN || status == -ECONNABORTED ? MOUNT_IS_GONE : strerror(-status);
}

static void on_tick(int number)
{
}

static void set_ticking(suseconds_t period_us)
{
    sigaction(SIGALRM, &(struct sigaction){ .sa_handler = on_tick }, NULL);
    struct timeval period = { .tv_usec = period_us };
    setitimer(ITIMER_REAL, &(struct itimerval){ period, period }, NULL);
}

static int read_ending(struct waiting *waiting, int fd, struct word *ending)
{
    while (read(fd, ending->text, sizeof ending->text - 1) < 0) {
        if (errno != EINTR)
            return -errno;
        if (clock_read_ms(CLOCK_MONOTONIC) - waiting->started_ms >= waiting->timeout_ms)
            return -ETIMEDOUT;
        show_bar(waiting);
    }
    ending->text[strcspn(ending->text, "\n")] = '\0';
    return 0;
}

static int open_wait(const char *folder)
{
    char *path = xasprintf("%s/wait", folder);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    fd = fd < 0 ? -errno : fd;
    free(path);
    return fd;
}

static int await_one(struct waiting *waiting, const char *folder)
{
    struct word ending = { 0 };
    int fd = open_wait(folder);
    int status = fd < 0 ? fd : read_ending(waiting, fd, &ending);
    if (fd >= 0)
        close(fd);
    if (strcmp(ending.text, "done") == 0)
        return EXIT_SUCCESS;
    clear_bar(waiting);
    if (status == -ETIMEDOUT) {
        command_fail("%s has not ended after %s", folder, duration_word(waiting->timeout_ms).text);
        return EXIT_TIMED_OUT;
    }
    return command_fail("%s: %s", folder, status < 0 ? failure_text(status) : ending.text);
}

static char *folder_of(const char *operand)
{
    struct stat facts;
    struct error unused;
    enum suffix suffix;
    if (stat(operand, &facts) == 0 && S_ISREG(facts.st_mode) &&
        job_file_name_parse(basename(operand), &suffix, &unused) >= 0)
        return xstrndup(operand, strlen(operand) - strlen(suffix_text(suffix)));
    return xstrdup(operand);
}

/* A mistyped name is told at once. jobs/x* gives each job twice in a row: folder, then file. */
static int add_folder(struct strings *folders, const char *operand)
{
    char *folder = folder_of(operand);
    int fd = open_wait(folder);
    if (fd >= 0 && !(folders->count && strcmp(folders->items[folders->count - 1], folder) == 0))
        strings_add(folders, folder);
    free(folder);
    if (fd == -ENOENT || fd == -ENOTDIR)
        return command_fail("%s is not a job of a mount", operand);
    if (fd < 0)
        return command_fail("%s: %s", operand, failure_text(fd));
    close(fd);
    return EXIT_SUCCESS;
}

int jobs_await(char **directories, size_t count, int64_t timeout_ms)
{
    struct waiting waiting = {
        .shows_bar = isatty(STDERR_FILENO),
        .started_ms = clock_read_ms(CLOCK_MONOTONIC),
        .timeout_ms = timeout_ms,
    };
    int status = EXIT_SUCCESS;
    for (size_t i = 0; i < count; i++)
        status |= add_folder(&waiting.folders, directories[i]);
    if (status == EXIT_SUCCESS) {
        if (waiting.shows_bar || timeout_ms != NEVER_MS)
            set_ticking(TICK_US);
        for (size_t i = 0; i < waiting.folders.count && status != EXIT_TIMED_OUT; i++) {
            int one = await_one(&waiting, waiting.folders.items[i]);
            status = MAX(status, one);
        }
        set_ticking(0);
        clear_bar(&waiting);
    }
    strings_free(&waiting.folders);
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
    return jobs_await(argv + optind, argc - optind, timeout_ms);
}
