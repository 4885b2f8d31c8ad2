/*
 * The pipes of a resident program. It has one item at a time: nothing orders stderr against stdout,
 * so with a second on its way there would be no telling whose stderr is whose.
 *
 * A mark that is printed twice must not end the next task, so one counts only if it was printed
 * after the item was read. The pipe of stdin holds one page, and so becomes writable at that very
 * read; and an epoll set, for which nobody waits, lists the pipes in the order that they became
 * ready. A writer may be descheduled between its data and its wakeup, so that order raises only a
 * doubt, which resident.c settles.
 */
#include "pilotfs/system.h"
#include "providers/worker/resident.h"

#include <errno.h>
#include <fcntl.h>
#include <sodium.h>
#include <stdio.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define READ_BYTES (64 * KIB)
#define MARK_RANDOM_BYTES 12
#define MAX_BETWEEN_BYTES MIB
#define MAX_ANSWER_BYTES (MAX_RESULT_BYTES + 16)

static int bytes_waiting(int fd)
{
    int waiting = 0;
    ioctl(fd, FIONREAD, &waiting);
    return waiting;
}

/* ---- Output ---- */

static void output_pass(struct resident *resident, int stream, struct bytes text)
{
    struct resident_pipes *pipes = &resident->pipes;
    if (!text.len)
        return;
    if (pipes->is_asked && (stream || !pipes->has_answer))
        files_take_output(resident->task, stream, text);
    else if (pipes->between[stream].len < MAX_BETWEEN_BYTES)
        buf_add(&pipes->between[stream], text.data, text.len);
}

static void between_pass(struct resident *resident)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        struct buf *text = &resident->pipes.between[stream];
        if (text->len)
            files_take_output(resident->task, stream, buf_bytes(text));
        buf_clear(text);
    }
}

/* How much of the text's end may be the start of a mark. */
static size_t mark_begun(const struct resident_pipes *pipes, struct bytes text)
{
    size_t len = MIN(text.len, pipes->mark_len - 1);
    while (len && memcmp(text.data + text.len - len, pipes->mark, len) != 0)
        len--;
    return len;
}

static void mark_take(struct resident *resident, struct bytes words, enum timing timing)
{
    struct resident_pipes *pipes = &resident->pipes;
    bool is_stray = pipes->has_answer || timing == TIMING_BEFORE_READ ||
                    resident->phase != RESIDENT_BUSY || !pipes_item_is_read(resident);
    pipes->stray_marks += is_stray || pipes->has_doubtful_answer;
    if (is_stray)
        return;
    buf_clear(&pipes->answer.words);
    buf_add(&pipes->answer.words, words.data, words.len);
    pipes->answer.is_too_long = words.len > MAX_ANSWER_BYTES;
    pipes->has_doubtful_answer = timing == TIMING_IN_DOUBT;
    pipes->has_answer = !pipes->has_doubtful_answer;
}

/* Passes on the start of the text, and returns how long that was: 0 if more must come first. */
static size_t text_take(struct resident *resident, struct bytes text)
{
    struct resident_pipes *pipes = &resident->pipes;
    const char *mark =
        pipes->skips_line ? text.data : memmem(text.data, text.len, pipes->mark, pipes->mark_len);
    if (mark != text.data) {
        text.len = mark ? (size_t)(mark - text.data) : text.len - mark_begun(pipes, text);
        output_pass(resident, 0, text);
        return text.len;
    }
    const char *newline = memchr(text.data, '\n', text.len);
    size_t len = newline ? (size_t)(newline - text.data) : text.len;
    if (!pipes->skips_line) {
        if (!newline && len - pipes->mark_len <= MAX_ANSWER_BYTES)
            return 0;
        mark_take(resident, (struct bytes){ mark + pipes->mark_len, len - pipes->mark_len },
                  pipes->timing);
    }
    pipes->skips_line = !newline;
    return len + (newline != NULL);
}

static void text_scan(struct resident *resident)
{
    struct resident_pipes *pipes = &resident->pipes;
    struct bytes rest = buf_bytes(&pipes->text);
    for (size_t len; rest.len && (len = text_take(resident, rest));) {
        rest = (struct bytes){ rest.data + len, rest.len - len };
        pipes->timing = TIMING_AFTER_READ;
    }
    buf_drop_front(&pipes->text, pipes->text.len - rest.len);
}

static void stderr_read(struct resident *resident)
{
    struct buf *spare = &resident->worker->residents.spare;
    /* A program may have made its pipe larger. */
    size_t len = (size_t)bytes_waiting(resident->pipes.ends[STDERR_FILENO]);
    ssize_t got = read(resident->pipes.ends[STDERR_FILENO], buf_reserve(spare, len), len);
    if (got > 0)
        output_pass(resident, 1, (struct bytes){ spare->data, (size_t)got });
}

/* ---- The order of things ---- */

struct readiness {
    bool has_stdout, has_stderr;
    bool is_stdout_first; /* it came before the item was read */
};

static bool item_is_written(const struct resident_pipes *pipes)
{
    return pipes->is_asked && pipes->item_written == pipes->item.len;
}

static struct readiness readiness_take(struct resident_pipes *pipes)
{
    struct epoll_event events[1 + OUTPUT_COUNT];
    struct readiness ready = { 0 };
    bool has_written = false;
    int count = epoll_wait(pipes->order, events, COUNT_OF(events), 0);
    for (int i = 0; i < count; i++) {
        has_written |= events[i].data.fd == STDOUT_FILENO;
        ready.has_stdout |= events[i].data.fd == STDOUT_FILENO && events[i].events & EPOLLIN;
        ready.has_stderr |= events[i].data.fd == STDERR_FILENO;
        if (events[i].data.fd == STDIN_FILENO && item_is_written(pipes) && !pipes->is_item_read) {
            ready.is_stdout_first = has_written;
            pipes->is_item_read = true;
        }
    }
    return ready;
}

bool pipes_item_is_read(struct resident *resident)
{
    struct resident_pipes *pipes = &resident->pipes;
    if (!pipes->is_item_read && item_is_written(pipes))
        pipes->is_item_read = !bytes_waiting(pipes->unread);
    return pipes->is_item_read;
}

static bool stdout_read(struct resident *resident)
{
    struct resident_pipes *pipes = &resident->pipes;
    bool is_first_byte = !pipes->text.len && pipes->timing == TIMING_AFTER_READ;
    ssize_t got =
        read(pipes->ends[STDOUT_FILENO], buf_reserve(&pipes->text, READ_BYTES), READ_BYTES);
    if (got <= 0)
        return false;
    buf_grew(&pipes->text, (size_t)got);
    /* Whatever went to stderr before a mark that has just been read is in its pipe by now. */
    struct readiness ready = readiness_take(pipes);
    if (is_first_byte && !pipes_item_is_read(resident))
        pipes->timing = TIMING_BEFORE_READ;
    else if (is_first_byte && ready.is_stdout_first)
        pipes->timing = TIMING_IN_DOUBT;
    pipes->has_more = ready.has_stdout;
    if (ready.has_stderr)
        stderr_read(resident);
    text_scan(resident);
    if (!pipes->text.len && pipes->has_more && !pipes->is_item_read)
        pipes->timing = TIMING_IN_DOUBT;
    return true;
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    struct resident *resident = poll->data;
    struct resident_pipes *pipes = &resident->pipes;
    if (pipes->is_asked &&
        (captures_must_wait(resident->worker) || files_are_behind(resident->task))) {
        uv_poll_stop(poll);
        pipes->is_paused = true;
    } else if (poll == &pipes->polls[STDOUT_FILENO]) {
        stdout_read(resident);
    } else {
        stderr_read(resident);
    }
    resident_on_pipes(resident);
}

bool pipes_have_output(const struct resident *resident)
{
    return bytes_waiting(resident->pipes.ends[STDOUT_FILENO]);
}

void pipes_resume(struct resident *resident)
{
    resident->pipes.is_paused = false;
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        uv_poll_start(&resident->pipes.polls[fd], UV_READABLE, on_readable);
}

void pipes_drain(struct resident *resident)
{
    struct resident_pipes *pipes = &resident->pipes;
    /* A process that cannot be killed may write on. */
    int waiting = bytes_waiting(pipes->ends[STDOUT_FILENO]);
    while (waiting > 0 && stdout_read(resident))
        waiting -= READ_BYTES;
    stderr_read(resident);
    output_pass(resident, 0, buf_bytes(&pipes->text));
    if (resident->task && !pipes->is_asked) /* its files were still being opened */
        between_pass(resident);
}

/* ---- Items ---- */

static void item_write(struct resident_pipes *pipes)
{
    ssize_t len = write(pipes->ends[STDIN_FILENO], pipes->item.data + pipes->item_written,
                        pipes->item.len - pipes->item_written);
    pipes->item_written += (size_t)MAX(len, 0);
}

static void on_writable(uv_poll_t *poll, int status, int events)
{
    struct resident *resident = poll->data;
    struct resident_pipes *pipes = &resident->pipes;
    if (pipes->is_asked && !item_is_written(pipes)) {
        item_write(pipes);
        return;
    }
    uv_poll_stop(poll);
    /* It leaves is_item_read to readiness_take, which would otherwise pass over the order. */
    if (pipes->is_asked && !bytes_waiting(pipes->unread))
        resident_on_item_read(resident);
}

void pipes_ask(struct resident *resident)
{
    struct resident_pipes *pipes = &resident->pipes;
    struct worker_task *task = resident->task;
    pipes->is_asked = true;
    pipes->is_item_read = false;
    between_pass(resident);
    pipes->timing = pipes->text.len || pipes->has_more ? TIMING_BEFORE_READ : TIMING_AFTER_READ;
    buf_clear(&pipes->item);
    pipes->item_written = 0;
    item_line_add(&pipes->item, task->job->launch->spec, &task->start);
    item_write(pipes);
    if (!item_is_written(pipes) || !resident->has_answered)
        uv_poll_start(&pipes->polls[STDIN_FILENO], UV_WRITABLE, on_writable);
}

/* The handle goes first: closing it takes its descriptor's number out of the loop, whoever's it is.
 */
static void end_close(struct resident_pipes *pipes, int fd)
{
    if (pipes->ends[fd] < 0)
        return;
    resident_close_handle((uv_handle_t *)&pipes->polls[fd]);
    close(pipes->ends[fd]);
    pipes->ends[fd] = -1;
}

void pipes_end_input(struct resident *resident)
{
    end_close(&resident->pipes, STDIN_FILENO);
}

/* ---- Opening and closing ---- */

static void descriptors_close(struct resident_pipes *pipes)
{
    const int all[] = { pipes->ends[0], pipes->ends[1], pipes->ends[2], pipes->unread,
                        pipes->order };
    for (size_t i = 0; i < COUNT_OF(all); i++)
        if (all[i] >= 0)
            close(all[i]);
}

/*
 * One descriptor for both ends, or -1. It never meets a closed pipe; and being writable, it keeps
 * its place in the order after it has been read.
 */
static int output_pipe_open(void)
{
    int ends[2];
    char path[40];
    if (pipe2(ends, O_CLOEXEC) < 0)
        return -1;
    close(ends[1]);
    snprintf(path, sizeof path, "/proc/self/fd/%d", ends[0]);
    int both = open(path, O_RDWR | O_CLOEXEC | O_NONBLOCK), code = errno;
    close(ends[0]);
    errno = code;
    return both;
}

/* Returns false with errno set. Stderr is listed for as long as it holds anything. */
static bool descriptors_open(struct resident_pipes *pipes)
{
    static const uint32_t wanted[] = { EPOLLOUT | EPOLLET, EPOLLIN | EPOLLOUT | EPOLLET, EPOLLIN };
    int input[2] = { -1, -1 };
    bool is_open = pipe2(input, O_CLOEXEC | O_NONBLOCK) == 0;
    pipes->unread = input[0];
    pipes->ends[STDIN_FILENO] = input[1];
    pipes->ends[STDOUT_FILENO] = output_pipe_open();
    pipes->ends[STDERR_FILENO] = output_pipe_open();
    pipes->order = epoll_create1(EPOLL_CLOEXEC);
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        is_open = is_open && pipes->order >= 0 && pipes->ends[fd] >= 0 &&
                  epoll_ctl(pipes->order, EPOLL_CTL_ADD, pipes->ends[fd],
                            &(struct epoll_event){ wanted[fd], { .fd = fd } }) == 0;
    if (!is_open)
        return false;
    fcntl(pipes->ends[STDIN_FILENO], F_SETPIPE_SZ, 1);
    readiness_take(pipes); /* an empty pipe is writable from the start */
    return true;
}

int pipes_create(struct resident *resident, struct error *error)
{
    struct resident_pipes *pipes = &resident->pipes;
    if (!descriptors_open(pipes)) {
        int failure = error_set(error, errno, "cannot make a pipe: %s", strerror(errno));
        descriptors_close(pipes);
        return failure;
    }
    unsigned char random[MARK_RANDOM_BYTES];
    char hex[2 * sizeof random + 1];
    randombytes_buf(random, sizeof random);
    pipes->mark_len = (size_t)snprintf(pipes->mark, sizeof pipes->mark, "pilotfs-end-%s ",
                                       sodium_bin2hex(hex, sizeof hex, random, sizeof random));
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++) {
        uv_poll_init(resident->worker->loop, &pipes->polls[fd], pipes->ends[fd]);
        pipes->polls[fd].data = resident;
        resident->open_handles++;
    }
    pipes_resume(resident);
    return 0;
}

/* The program opens its ends as it would any files. */
void pipes_connect(const struct resident *resident, struct recipe_draft *draft)
{
    const struct resident_pipes *pipes = &resident->pipes;
    const struct job_spec *spec = draft_spec(draft);
    struct recipe *recipe = &draft->recipe;
    bool is_merged = spec->stdout_path && text_equal(spec->stdout_path, spec->stderr_path);
    const char **paths[] = { &recipe->input_path, &recipe->output_paths[0],
                             &recipe->output_paths[1] };
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        *paths[fd] = draft_keep(draft, descriptor_path(fd ? pipes->ends[fd] : pipes->unread));
    if (is_merged || text_equal(spec->stderr_path, "/dev/stdout"))
        recipe->output_paths[1] = OUTPUT_AS_STDOUT;
    recipe->is_shared[0] = recipe->is_shared[1] = false;
    draft_export(draft, END_VARIABLE "=%.*s", (int)pipes->mark_len - 1, pipes->mark);
}

void pipes_close(struct resident *resident)
{
    struct resident_pipes *pipes = &resident->pipes;
    for (int fd = STDIN_FILENO; fd <= STDERR_FILENO; fd++)
        end_close(pipes, fd);
    descriptors_close(pipes);
    buf_free(&pipes->item);
    buf_free(&pipes->text);
    buf_free(&pipes->answer.words);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        buf_free(&pipes->between[stream]);
}
