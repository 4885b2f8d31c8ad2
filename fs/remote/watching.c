/*
 * Wakes a client that waits for a job's end when the job has new output. A watch belongs to the
 * connection, so it also notes what comes between two calls, while the client reads.
 */
#include "fs/remote/serving.h"

#include <stdlib.h>
#include <string.h>

struct watched_job {
    uint32_t id;
    LIST_HEAD(, client) watchers; /* never empty */
    UT_hash_handle hh;
};

static struct watched_job *watched_find(const struct server *server, uint32_t id)
{
    struct watched_job *job;
    HASH_FIND(hh, server->watched, &id, sizeof id, job);
    return job;
}

void client_unwatch(struct client *client)
{
    struct watched_job *job = client->watched;
    if (!job)
        return;
    client->watched = NULL;
    LIST_REMOVE(client, in_watchers);
    if (!LIST_EMPTY(&job->watchers))
        return;
    HASH_DEL(client->server->watched, job);
    free(job);
}

void client_watch(struct client *client, uint32_t id)
{
    client_unwatch(client);
    struct watched_job *job = watched_find(client->server, id);
    if (!job) {
        job = xcalloc(1, sizeof *job);
        job->id = id;
        HASH_ADD(hh, client->server->watched, id, sizeof id, job);
    }
    LIST_INSERT_HEAD(&job->watchers, client, in_watchers);
    client->watched = job;
    client->has_news = false;
}

void watch_before_get(struct served_call *served)
{
    struct client *client = served->client;
    const char *path = buf_text(&served->path);
    uint32_t job = text_starts(path, "jobs/") ? job_at(served, path + strlen("jobs/")) : 0;
    if (!client->watched || client->watched->id != job) {
        client_watch(client, job);
        client->has_news = true;
    }
    served->is_interrupted |= client->has_news;
}

void watch_after_get(struct served_call *served)
{
    struct client *client = served->client;
    const struct service *service = client->server->service;
    if (!client->watched)
        return;
    served->reply.is_quiet = !client->has_news;
    served->reply.is_stuck =
        served->reply.is_quiet &&
        core_job_is_stuck(service_core(service), service_now_ms(service), client->watched->id);
    client->has_news = false;
}

void watches_tell(void *server, uint32_t id)
{
    const struct watched_job *job = watched_find(server, id);
    if (!job)
        return;
    struct client *client;
    struct served_call *served;
    LIST_FOREACH(client, &job->watchers, in_watchers) {
        client->has_news = true;
        LIST_FOREACH(served, &client->calls, in_client)
            if (served->call.kind == CALL_GET && served->call.flags & CALL_WATCHES)
                call_interrupt(served);
    }
}
