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
    struct pilot *pilot = xmalloc(sizeof *pilot);
    *pilot = (struct pilot){
        .host = host,
        .block = block->id,
        .name = xasprintf("pilotfs-%s-%u", host->providers->tag, block->id),
        .stage = stage,
        .is_probe = block->is_probe,
    };
    pilot->request = request_for_queue(block->queue_spec);
    pilot->request.nodes = block->nodes;
    pilot->request.ask = block->ask;
    pilot->request.least = block->least;
    pilot->request.walltime_ms = block->walltime_ms;
    pilot->request.host = xstrdup(block->host);
    TAILQ_INSERT_TAIL(&host->pilots, pilot, entry);
    host->unused_since_ms = 0;
    return pilot;
}

void pilot_free(struct pilot *pilot)
{
    TAILQ_REMOVE(&pilot->host->pilots, pilot, entry);
    watch_stop(pilot);
    request_free(&pilot->request);
    strings_free(&pilot->live_ids);
    free(pilot->name);
    free(pilot->batch_id);
    free(pilot->failure);
    free(pilot->notice);
    free(pilot->shrink.hosts);
    block_news_free(&pilot->news);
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

static struct block_news complete_news(const struct pilot *pilot, struct block_news news)
{
    news.batch_id = pilot->batch_id;
    news.notice = pilot->notice;
    return news;
}

void pilot_keep(struct pilot *pilot, struct block_news news)
{
    news = complete_news(pilot, news);
    news = block_news_copy(&news); /* it may point into the old one */
    block_news_free(&pilot->news);
    pilot->news = news;
}

void pilot_tell(struct pilot *pilot, struct block_news news)
{
    news = complete_news(pilot, news);
    if (pilot->is_told && block_news_equal(&pilot->news, &news))
        return;
    pilot->is_told = true;
    pilot_keep(pilot, news);
    struct providers *providers = pilot->host->providers;
    providers->events.block_updated(providers->context, pilot->block, &pilot->news);
}

void pilot_tell_refusal(struct pilot *pilot, const char *why)
{
    const struct batch_verdict *verdict = &pilot->refusal;
    struct block_news news = {
        .state = BATCH_REFUSED,
        .words = why,
        .cause = verdict->cause ? verdict->cause : CAUSE_UNKNOWN,
        .is_final = verdict->is_final,
        .key = verdict->key,
    };
    pilot_tell(pilot, news);
}

void pilot_refuse(struct pilot *pilot, const char *why)
{
    pilot->stage = PILOT_REFUSED;
    pilot_tell_refusal(pilot, why);
}

void pilot_finish(struct pilot *pilot, struct block_news news)
{
    struct providers *providers = pilot->host->providers;
    uint32_t block = pilot->block;
    news.state = BATCH_GONE;
    news = complete_news(pilot, news);
    news = block_news_copy(&news);
    pilot_free(pilot);
    providers->events.block_updated(providers->context, block, &news);
    block_news_free(&news);
}
