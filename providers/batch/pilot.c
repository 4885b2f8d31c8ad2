/* A block that is at its provider, and what the service is told about it. */
#include "providers/batch/batch.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

/* ---- Noticing at once the end of a pilot on this host. Before Linux 5.3, polls do. ---- */

struct exit_watch {
    uv_poll_t poll;
    int fd;
};

static void on_watch_closed(uv_handle_t *poll)
{
    struct exit_watch *watch = CONTAINER_OF(poll, struct exit_watch, poll);
    close(watch->fd);
    descriptors_count(USE_WATCH, -1);
    free(watch);
}

static void watch_stop(struct pilot *pilot)
{
    if (pilot->exit_watch)
        uv_close((uv_handle_t *)&pilot->exit_watch->poll, on_watch_closed);
    pilot->exit_watch = NULL;
}

static void poll_now(struct submit_host *host)
{
    host->poll_due_ms = 0;
    submit_host_wake(host);
}

static void on_ended(uv_poll_t *poll, int status, int events)
{
    struct pilot *pilot = poll->data;
    watch_stop(pilot);
    poll_now(pilot->host);
}

static void watch_start(struct pilot *pilot)
{
    struct submit_host *host = pilot->host;
    pid_t pid = host->driver->pid_here ? host->driver->pid_here(pilot->batch_id) : 0;
    if (!pid)
        return;
    int fd = descriptors_left(USE_WATCH) <= 0 ? -1 : (int)syscall(SYS_pidfd_open, pid, 0);
    if (fd < 0) {
        poll_now(host); /* it may have ended already */
        return;
    }
    pilot->exit_watch = xmalloc(sizeof *pilot->exit_watch);
    descriptors_count(USE_WATCH, 1);
    pilot->exit_watch->fd = fd;
    uv_poll_init(host->providers->loop, &pilot->exit_watch->poll, fd);
    pilot->exit_watch->poll.data = pilot;
    uv_poll_start(&pilot->exit_watch->poll, UV_READABLE, on_ended);
}

/* ---- Pilots ---- */

/* A job that can never start, or whose `setup` fails, has no worker to say so. */
#define FIRST_POLL_MS (10 * SECOND_MS)

struct pilot *pilot_new(struct submit_host *host, const struct block_info *block,
                        enum pilot_stage stage)
{
    const struct queue_spec *queue = block->queue_spec;
    struct pilot *pilot = xmalloc(sizeof *pilot);
    *pilot = (struct pilot){
        .host = host,
        .block = block->id,
        .name = xasprintf("pilotfs-%s-%u", host->providers->tag, block->id),
        .stage = stage,
        .is_probe = block->is_probe,
    };
    pilot->request = (struct block_request){
        .nodes = block->nodes,
        .ask = block->ask,
        .least = block->least,
        .walltime_ms = block->walltime_ms,
        .host = xstrdup(block->host),
        .queue = xstrdup(queue->name),
        .account = xstrdup(queue->account),
        .directives = xstrdup(queue->directives),
        .setup = xstrdup(queue->setup),
        .launcher = xstrdup(queue->launcher),
    };
    TAILQ_INSERT_TAIL(&host->pilots, pilot, entry);
    host->unused_since_ms = 0;
    return pilot;
}

void pilot_free(struct pilot *pilot)
{
    TAILQ_REMOVE(&pilot->host->pilots, pilot, entry);
    watch_stop(pilot);
    free(pilot->request.host);
    free(pilot->request.queue);
    free(pilot->request.account);
    free(pilot->request.directives);
    free(pilot->request.setup);
    free(pilot->request.launcher);
    strings_free(&pilot->live_ids);
    free(pilot->name);
    free(pilot->batch_id);
    free(pilot->failure);
    free(pilot->words);
    free(pilot);
}

struct pilot *pilot_first_at(struct submit_host *host, enum pilot_stage stage)
{
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry)
        if (pilot->stage == stage)
            return pilot;
    return NULL;
}

struct pilot *pilot_next_asked(struct submit_host *host)
{
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry) {
        if (pilot->is_asked) {
            pilot->is_asked = false;
            return pilot;
        }
    }
    return NULL;
}

void pilot_list(struct pilot *pilot, const char *batch_id)
{
    struct submit_host *host = pilot->host;
    assert(pilot->stage == PILOT_MAYBE_SENT || pilot->stage == PILOT_SOUGHT);
    pilot->stage = PILOT_LISTED;
    string_replace(&pilot->batch_id, batch_id);
    string_replace(&pilot->failure, NULL);
    int64_t wait_ms = MIN(host->poll_interval_ms, FIRST_POLL_MS);
    host->poll_due_ms = MIN(host->poll_due_ms, batch_now_ms(host) + wait_ms);
    watch_start(pilot);
    if (pilot->is_probe)
        poll_hurry(host);
}

void pilot_tell(struct pilot *pilot, enum batch_state state, const char *words)
{
    if (pilot->is_told && pilot->state == state && text_equal(pilot->words, words))
        return;
    pilot->is_told = true;
    pilot->state = state;
    string_replace(&pilot->words, words);
    struct providers *providers = pilot->host->providers;
    providers->events.block_updated(providers->context, pilot->block, state, pilot->batch_id,
                                    pilot->words);
}

void pilot_refuse(struct pilot *pilot, const char *why)
{
    pilot->stage = PILOT_REFUSED;
    pilot_tell(pilot, BATCH_REFUSED, why);
}

void pilot_finish(struct pilot *pilot, const char *words)
{
    struct providers *providers = pilot->host->providers;
    uint32_t block = pilot->block;
    char *batch_id = xstrdup(pilot->batch_id);
    pilot_free(pilot);
    providers->events.block_updated(providers->context, block, BATCH_GONE, batch_id, words);
    free(batch_id);
}
