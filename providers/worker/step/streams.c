/* The input and output of ranks that are started here, and the names of a step's files. */
#include "pilotfs/spec.h"
#include "providers/worker/step/step.h"

#include <ctype.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <termios.h>
#include <unistd.h>

#define MAX_WIDTH 10
#define PIECE_BYTES (64 * KIB)

/* ---- Names ---- */

static void job_symbol_add(struct buf *name, const char *symbol, bool stays_pattern)
{
    const char *index = getenv("SLURM_ARRAY_TASK_ID");
    struct sbatch_facts facts = { .job_id = (uint64_t)number_in("SLURM_JOB_ID"),
                                  .array_job_id = (uint64_t)number_in("SLURM_ARRAY_JOB_ID"),
                                  .index = index ? strtoll(index, NULL, 10) : -1,
                                  .job_name = getenv("SLURM_JOB_NAME") ?: "",
                                  .user = getenv("SLURM_JOB_USER") ?: "",
                                  .host = getenv("SLURMD_NODENAME") };
    char *text = sbatch_file_name(symbol, &facts);
    for (const char *at = text; *at; at++)
        buf_printf(name, *at == '%' && stays_pattern ? "%%%c" : "%c", *at);
    free(text);
}

char *step_file_name(const struct step *step, const char *pattern, int rank)
{
    struct buf name = { 0 };
    if (strchr(pattern, '\\')) /* which turns all symbols off */
        return rank < 0 ? xstrdup(pattern) : sbatch_file_name(pattern, NULL);
    for (size_t len; *pattern; pattern += len) {
        if ((len = strcspn(pattern, "%"))) {
            buf_add(&name, pattern, len);
            continue;
        }
        char *end;
        int width = (int)MIN(strtoul(pattern + 1, &end, 10), MAX_WIDTH);
        char letter = *end, *symbol = xstrndup(pattern, len = (size_t)(end - pattern) + !!letter);
        if (rank < 0 && letter && strchr("tnN", letter))
            buf_puts(&name, symbol);
        else if (letter == 't' || letter == 's')
            buf_printf(&name, "%0*u", width, letter == 't' ? (unsigned)rank : step->id);
        else
            job_symbol_add(&name, symbol, rank < 0);
        if (letter == 'J')
            buf_printf(&name, ".%u", step->id);
        free(symbol);
    }
    buf_puts(&name, "");
    return buf_take(&name);
}

/* ---- Files ---- */

/* Besides a file, a stream may name all ranks, none, or the one that is to have srun's own. */
static char *stream_path(const struct step *step, const char *value, int rank)
{
    bool is_rank = value && *value && !value[strspn(value, "0123456789")];
    if (!value || strcasecmp(value, "all") == 0 || text_equal(value, "-") ||
        (is_rank && strtol(value, NULL, 10) == rank))
        return NULL;
    return is_rank || strcasecmp(value, "none") == 0 ? xstrdup("/dev/null")
                                                     : step_file_name(step, value, rank);
}

static int file_open(const struct step *step, const char *path, int stream, struct error *error)
{
    static const char *const names[] = { "stdin", "stdout", "stderr" };
    bool appends = tolower(*(step_value(step, "open-mode") ?: "")) == 'a';
    int flags = stream ? O_WRONLY | O_CREAT | O_APPEND | (appends ? 0 : O_TRUNC) : O_RDONLY;
    int fd = open(path, flags | O_CLOEXEC, 0666);
    return fd >= 0 ? fd
                   : error_set(error, errno, "cannot open %s for %s: %s", path, names[stream],
                               strerror(errno));
}

/* No rank has started, so a file may be emptied once for each. All of them append. */
static int files_open(const struct step *step, int rank, int fds[STREAM_COUNT], struct error *error)
{
    const char *output = step_value(step, "output");
    const char *values[] = { step_value(step, "input"), output,
                             step_value(step, "error") ?: output };
    for (int stream = 0; stream < STREAM_COUNT; stream++) {
        char *path = stream_path(step, values[stream], rank);
        fds[stream] = path ? file_open(step, path, stream, error) : stream;
        free(path);
        if (fds[stream] < 0)
            return fds[stream];
    }
    return 0;
}

/* ---- Processes that copy ---- */

static bool all_write(int fd, const char *data, size_t len)
{
    for (ssize_t done; len; data += done, len -= (size_t)done)
        if ((done = write(fd, data, len)) < 0)
            return false;
    return true;
}

static void lines_label(int from, int to, int rank, int ranks)
{
    FILE *in = fdopen(from, "r");
    int width = snprintf(NULL, 0, "%d", ranks - 1);
    struct buf labelled = { 0 };
    char *line = NULL;
    size_t size = 0;
    for (ssize_t len; in && (len = getline(&line, &size, in)) > 0; buf_clear(&labelled)) {
        buf_printf(&labelled, "%*d: ", width, rank);
        buf_add(&labelled, line, (size_t)len - (line[len - 1] == '\n'));
        buf_puts(&labelled, "\n");
        if (!all_write(to, labelled.data, labelled.len))
            _exit(1);
    }
    _exit(0);
}

/* Goes on for as long as any of them takes it. */
static void bytes_copy(int from, const int *to, size_t count)
{
    char piece[PIECE_BYTES];
    bool is_wanted = true;
    for (ssize_t len; is_wanted && (len = read(from, piece, sizeof piece)) > 0;) {
        is_wanted = false;
        for (size_t i = 0; i < count; i++)
            is_wanted |= all_write(to[i], piece, (size_t)len);
    }
    _exit(!is_wanted);
}

/* A program does not hold back what it writes to a terminal. */
static int terminal_open(int ends[2])
{
    char name[64];
    struct termios settings;
    ends[0] = posix_openpt(O_RDWR | O_NOCTTY | O_CLOEXEC);
    if (ends[0] < 0 || unlockpt(ends[0]) < 0 || ptsname_r(ends[0], name, sizeof name) ||
        (ends[1] = open(name, O_RDWR | O_NOCTTY | O_CLOEXEC)) < 0 ||
        tcgetattr(ends[1], &settings) < 0)
        return -1;
    settings.c_oflag &= ~(tcflag_t)OPOST;
    return tcsetattr(ends[1], TCSANOW, &settings);
}

/* From here on, what goes to *fd passes through a child. Later children hold its pipe, and end. */
static int relay_start(const struct step *step, int rank, int *fd, bool is_terminal,
                       struct error *error)
{
    int ends[2];
    bool is_open = (is_terminal && terminal_open(ends) == 0) || pipe2(ends, O_CLOEXEC) == 0;
    pid_t pid = is_open ? fork() : -1;
    if (pid < 0)
        return error_set(error, errno, "cannot pass output on: %s", strerror(errno));
    if (pid == 0) {
        close(ends[1]);
        if (step_has(step, "label"))
            lines_label(ends[0], *fd, rank, step->ranks);
        bytes_copy(ends[0], fd, 1);
    }
    close(ends[0]);
    if (*fd >= STREAM_COUNT)
        close(*fd);
    *fd = ends[1];
    return 0;
}

static int relays_start(const struct step *step, int rank, int fds[STREAM_COUNT],
                        struct error *error)
{
    bool labels = step_has(step, "label"), is_unbuffered = step_has(step, "unbuffered");
    int failure = labels || is_unbuffered
                      ? relay_start(step, rank, &fds[STDOUT_FILENO], is_unbuffered, error)
                      : 0;
    return failure || !labels ? failure
                              : relay_start(step, rank, &fds[STDERR_FILENO], false, error);
}

/* Every rank gets all of srun's input. Each reads a file by itself, and so waits for no other. */
static int input_divide(const struct step *step, int (*fds)[STREAM_COUNT], pid_t *feeder,
                        struct error *error)
{
    struct stat facts;
    if (step->ranks == 1 || fds[0][0] || fds[1][0] || fstat(0, &facts) < 0 ||
        S_ISCHR(facts.st_mode))
        return 0;
    struct numbers writers = { 0 };
    for (int rank = 0; rank < step->ranks; rank++) {
        int ends[2] = { S_ISREG(facts.st_mode) ? open("/proc/self/fd/0", O_RDONLY | O_CLOEXEC)
                                               : -1 };
        if (ends[0] >= 0)
            lseek(ends[0], lseek(0, 0, SEEK_CUR), SEEK_SET);
        else if (pipe2(ends, O_CLOEXEC) == 0)
            *VEC_PUSH(&writers) = ends[1];
        else
            return error_set(error, errno, "cannot pass input on: %s", strerror(errno));
        fds[rank][0] = ends[0];
    }
    if (writers.count && (*feeder = fork()) == 0) {
        for (int rank = 0; rank < step->ranks; rank++)
            for (int stream = 0; stream < STREAM_COUNT; stream++)
                close(fds[rank][stream]);
        bytes_copy(STDIN_FILENO, writers.items, writers.count);
    }
    VEC_FOREACH(writer, &writers)
        close(*writer);
    free(writers.items);
    return *feeder < 0 ? error_set(error, EAGAIN, "cannot make a process to pass input on") : 0;
}

int streams_open(const struct step *step, int (**fds)[STREAM_COUNT], pid_t *feeder,
                 struct error *error)
{
    int failure = 0;
    *fds = xcalloc((size_t)step->ranks, sizeof **fds);
    for (int rank = 0; rank < step->ranks && !failure; rank++)
        failure = files_open(step, rank, (*fds)[rank], error)
                      ?: relays_start(step, rank, (*fds)[rank], error);
    return failure ?: input_divide(step, *fds, feeder, error);
}
