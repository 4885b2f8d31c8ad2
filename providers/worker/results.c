/* $PILOTFS_RESULT. The task makes the file, so one that has no results costs next to nothing. */
#include "pilotfs/system.h"
#include "providers/worker/worker.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

char *results_path(const struct worker_task *task)
{
    return xasprintf("%s/result-%" PRIu64, task->worker->scratch, task->serial);
}

/* A task whose results were not kept must not end done. */
static void results_refuse(struct worker_task *task, int failure)
{
    if (task->outcome.reason == REASON_NONE) {
        task->outcome.reason = REASON_OUTPUT;
        task->outcome.exit = EXIT_FAILURE;
    }
    if (failure == -EFBIG)
        task_explain(task, "its $PILOTFS_RESULT is larger than the limit of %siB, so none is kept",
                     size_word(MAX_RESULT_BYTES).text);
    else
        task_explain(task, "its $PILOTFS_RESULT cannot be read: %s", strerror(-failure));
}

static void results_keep(struct worker_task *task, struct bytes text)
{
    struct buf results = { 0 };
    struct error error;
    if (results_tidy(text, &results, &error) < 0)
        task_explain(task, "line %d of its $PILOTFS_RESULT is left out: %s", error.line,
                     error.text);
    task->outcome.results = results.data;
}

void results_take(struct worker_task *task)
{
    if (scratch_is_as_at_start(task))
        return;
    char *path = results_path(task);
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY);
    int failure = fd < 0 ? -errno : 0;
    struct buf text = { 0 };
    if (fd >= 0) {
        failure = disk_read_rest(fd, MAX_RESULT_BYTES, &text);
        close(fd);
    }
    /* A worker that is short of descriptors cannot open even a file that is not there. */
    if (failure && failure != -ENOENT && access(path, F_OK) == 0)
        results_refuse(task, failure);
    else if (text.len)
        results_keep(task, buf_bytes(&text));
    if (failure != -ENOENT)
        unlink(path);
    buf_free(&text);
    free(path);
}
