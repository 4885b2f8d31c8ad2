/*
 * Where the output of a resident program's task goes. The program has only pipes, so the worker
 * writes the task's output files, and checks its `creates`. A file system may hang, so that is done
 * off the loop, in turns: the first opens, the last closes, and each writes what has gathered.
 */
#include "pilotfs/system.h"
#include "providers/worker/resident.h"
#include "schema/wire.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAX_GATHERED_BYTES MIB
#define MAX_LINE_BYTES MIB

struct output_file {
    char *path; /* NULL if the stream is captured */
    int fd;
    struct buf gathered; /* the loop's */
    struct buf text;     /* the turn's; it leaves the start of a line in it */
};

struct task_files {
    uv_work_t work;
    uv_loop_t *loop;
    struct worker_task *task; /* NULL if it has ended without them */
    struct recipe recipe;     /* which borrows from the next two */
    struct buf packed;
    struct arena arena;
    struct output_file outputs[OUTPUT_COUNT];
    struct creations creations;
    struct last_words last_words;
    bool is_busy, is_open, is_last_turn;
    int failure;
    struct error error;
    bool has_ended;
    struct shepherd_notice end;
};

/* ---- Off the loop ---- */

static void output_open(struct task_files *files, int stream)
{
    struct output_file *output = &files->outputs[stream];
    const struct recipe *recipe = &files->recipe;
    bool is_shared = recipe->is_shared[stream] && !path_is_special(output->path);
    output->fd = file_open_with_folders(
        output->path, SHARED_FILE_FLAGS | (recipe->is_shared[stream] ? 0 : O_TRUNC));
    int failure = MIN(output->fd, 0);
    if (!failure)
        fcntl(output->fd, F_SETFL, O_APPEND);
    if (!failure && is_shared) {
        shared_file_take(output->fd);
        failure = shared_file_begin(output->fd, AT_FDCWD, output->path, &recipe->run);
        shared_file_release(output->fd);
    }
    if (failure)
        files->failure = error_set(&files->error, -failure, "cannot open %s for %s: %s",
                                   recipe->output_paths[stream], stream ? "stderr" : "stdout",
                                   strerror(-failure));
}

static void outputs_open(struct task_files *files)
{
    const struct recipe *recipe = &files->recipe;
    creations_watch(&files->creations, recipe);
    /* Else a wrong cwd would be made, as a folder of the file's. */
    if (!recipe->makes_cwd && access(recipe->cwd, X_OK) < 0)
        files->failure =
            error_set(&files->error, errno, "cannot enter %s: %s", recipe->cwd, strerror(errno));
    /* That gives this thread a umask of its own. */
    bool has_umask = unshare(CLONE_FS) == 0;
    mode_t before = has_umask ? umask(recipe->umask) : 0;
    for (int stream = 0; stream < OUTPUT_COUNT && !files->failure; stream++)
        if (files->outputs[stream].path)
            output_open(files, stream);
    if (has_umask)
        umask(before);
}

static void write_fail(struct task_files *files, const struct output_file *output, int failure)
{
    if (failure && !files->failure)
        files->failure = error_set(&files->error, -failure, "cannot write %s: %s", output->path,
                                   strerror(-failure));
}

/* A file that other tasks write too gets whole lines. */
static void output_write(struct task_files *files, int stream)
{
    struct output_file *output = &files->outputs[stream];
    struct bytes text = buf_bytes(&output->text);
    bool is_shared = files->recipe.is_shared[stream];
    if (is_shared && !files->is_last_turn && text.len && text.len < MAX_LINE_BYTES) {
        const char *newline = memrchr(text.data, '\n', text.len);
        text.len = newline ? (size_t)(newline + 1 - text.data) : 0;
    }
    if (text.len && !files->failure) {
        output_end_note(&files->last_words.streams[stream], text);
        if (is_shared)
            shared_file_take(output->fd);
        write_fail(files, output, fd_write_all(output->fd, text));
        if (is_shared)
            shared_file_release(output->fd);
    }
    buf_drop_front(&output->text, text.len);
    if (files->is_last_turn && output->fd >= 0 && close(output->fd) < 0)
        write_fail(files, output, -errno);
}

static void turn_work(uv_work_t *work)
{
    struct task_files *files = CONTAINER_OF(work, struct task_files, work);
    if (!files->is_open)
        outputs_open(files);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++)
        output_write(files, stream);
    if (!files->is_last_turn)
        return;
    if (files->failure) {
        notice_fail(&files->end, REASON_EXIT);
        notice_explain(&files->end, "%s", files->error.text);
    }
    creations_check(&files->creations, &files->end);
    last_words_tell(&files->last_words, &files->end);
}

/* ---- On the loop ---- */

static void files_free(struct task_files *files)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        free(files->outputs[stream].path);
        buf_free(&files->outputs[stream].gathered);
        buf_free(&files->outputs[stream].text);
    }
    buf_free(&files->packed);
    arena_free(&files->arena);
    free(files);
}

static size_t gathered_bytes(const struct task_files *files)
{
    return files->outputs[0].gathered.len + files->outputs[1].gathered.len;
}

static void turn_begin(struct task_files *files);

static void task_release(struct worker_task *task, const struct shepherd_notice *end)
{
    task->files = NULL;
    task->phase = TASK_RUNNING;
    if (end->outcome.reason != REASON_NONE)
        left_files_free(&task->left);
    task_exited(task, end);
}

static void turn_end(uv_work_t *work, int status)
{
    struct task_files *files = CONTAINER_OF(work, struct task_files, work);
    struct worker_task *task = files->task;
    bool was_open = files->is_open;
    files->is_busy = false;
    files->is_open = true;
    if (files->is_last_turn) {
        if (task)
            task_release(task, &files->end);
        files_free(files);
        return;
    }
    if (task && task->resident && files->failure)
        task_stop(task, ORDER_STOP, was_open ? REASON_EXIT : REASON_START);
    else if (task && task->resident && !was_open)
        resident_ask(task->resident);
    if (files->has_ended || gathered_bytes(files))
        turn_begin(files);
}

static void turn_begin(struct task_files *files)
{
    if (files->is_busy)
        return;
    files->is_busy = true;
    files->is_last_turn = files->has_ended;
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        struct output_file *output = &files->outputs[stream];
        buf_add(&output->text, buf_text(&output->gathered), output->gathered.len);
        buf_clear(&output->gathered);
    }
    uv_queue_work(files->loop, &files->work, turn_work, turn_end);
}

/* These would be the worker's own. */
static bool is_standard_stream(const char *path)
{
    return text_starts(path, "/dev/std") || text_starts(path, "/dev/fd/");
}

static bool is_discarded(const struct worker_task *task, int stream)
{
    return text_equal(task->paths.outputs[stream], "/dev/null");
}

static bool needs_file(const struct worker_task *task, int stream)
{
    const char *path = task->paths.outputs[stream];
    return path && !is_discarded(task, stream) && !is_standard_stream(path) &&
           !(stream && text_equal(path, task->paths.outputs[0]));
}

bool files_open(struct worker_task *task, mode_t umask)
{
    if (task->files)
        return !task->files->is_open;
    if (!needs_file(task, 0) && !needs_file(task, 1) && !task->paths.creates.count)
        return false;
    struct task_files *files = task->files = xcalloc(1, sizeof *files);
    struct recipe_draft draft = { .task = task };
    draft_name_files(&draft);
    recipe_encode(&draft.recipe, &files->packed);
    draft_free(&draft);
    arena_init(&files->arena);
    if (!recipe_decode(buf_bytes(&files->packed), &files->recipe, &files->arena))
        abort();
    files->loop = task->worker->loop;
    files->task = task;
    files->recipe.umask = umask;
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        const char *name = files->recipe.output_paths[stream];
        files->outputs[stream].fd = -1;
        if (name && needs_file(task, stream))
            files->outputs[stream].path =
                *name == '/' ? xstrdup(name) : xasprintf("%s/%s", files->recipe.cwd, name);
    }
    turn_begin(files);
    return true;
}

void files_take_output(struct worker_task *task, int stream, struct bytes text)
{
    if (task->files && task->files->outputs[stream].path) {
        buf_add(&task->files->outputs[stream].gathered, text.data, text.len);
        task->has_news = true;
    } else if (!is_discarded(task, stream)) {
        bool is_swapped = text_equal(task->paths.outputs[stream], "/dev/stderr");
        capture_take(task, is_swapped ? 1 : stream, text);
        task->has_news = true;
    }
}

void files_flush(struct worker_task *task)
{
    if (!task->has_news)
        return;
    task->has_news = false;
    if (task->files && gathered_bytes(task->files))
        turn_begin(task->files);
    outbox_post(task);
}

bool files_are_behind(const struct worker_task *task)
{
    return task->files && gathered_bytes(task->files) >= MAX_GATHERED_BYTES;
}

void files_close(struct worker_task *task, const struct shepherd_notice *end)
{
    if (!task->files) {
        task_exited(task, end);
        return;
    }
    task->phase = TASK_CLOSING;
    task->files->end = *end;
    task->files->has_ended = true;
    turn_begin(task->files);
}

void files_forget(struct worker_task *task)
{
    task->files->task = NULL;
    task->files->has_ended = true;
    turn_begin(task->files);
    task->files = NULL;
}
