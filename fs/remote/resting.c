/*
 * Reads a state directory that nothing serves, through the same tree and views, in this process.
 * It takes no lease, so a scheduler may start at any moment, and each answer is checked for that.
 */
#include "fs/remote/asking.h"
#include "fs/remote/server.h"
#include "pilotfs/provider.h"
#include "schema/calls.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

struct resting {
    uv_loop_t loop;
    struct service *service;
    struct tree *tree;
    struct server *server;
    struct client *client;
    struct state_glance glance; /* from before it was opened */
    struct buf reply;
    bool is_waiting;
};

static void on_reply(void *context, struct bytes frame)
{
    struct resting *resting = context;
    buf_add(&resting->reply, frame.data, frame.len);
    if (resting->is_waiting)
        uv_stop(&resting->loop);
}

static void unended_tell(const struct resting *resting)
{
    struct summary summary;
    core_summary(service_core(resting->service), &summary);
    bool has_unended = false;
    for (enum state state = 0; state < STATE_COUNT; state++)
        has_unended |= summary.jobs[state] && !state_is_ended(state);
    if (has_unended)
        fprintf(stderr, "pilotfs: no scheduler serves %s, so this is as it was when that stopped\n",
                service_state_directory(resting->service));
}

int resting_open(const char *state_directory, struct resting **opened, struct error *error)
{
    struct resting *resting = xcalloc(1, sizeof *resting);
    uv_loop_init(&resting->loop);
    struct service_options options = {
        .loop = &resting->loop,
        .state_directory = state_directory,
        .mount_path = resting->glance.mount_path,
        .providers = &provider_ops,
    };
    int status = state_glance(state_directory, &resting->glance, error);
    status = status ?: service_open_to_read(&options, &resting->service, error);
    if (status < 0) {
        uv_loop_close(&resting->loop);
        free(resting);
        return status;
    }
    resting->tree = tree_new(&resting->loop, resting->service, NULL, NULL);
    resting->server = server_new(&resting->loop, resting->service, resting->tree, NULL, NULL);
    resting->client = client_join(resting->server, on_reply, resting);
    unended_tell(resting);
    *opened = resting;
    return 0;
}

static void call_give(struct resting *resting, const struct call *call)
{
    struct buf frame = { 0 };
    call_encode(call, &frame);
    client_take(resting->client, buf_bytes(&frame));
    buf_free(&frame);
}

/* Nothing would end a wait here, so one is interrupted as soon as it has begun. */
int resting_call(struct resting *resting, const struct call *call, struct bytes *reply)
{
    buf_clear(&resting->reply);
    call_give(resting, call);
    call_give(resting, &(struct call){ .id = call->id, .kind = CALL_INTERRUPT });
    resting->is_waiting = true;
    while (!resting->reply.len)
        uv_run(&resting->loop, UV_RUN_DEFAULT);
    resting->is_waiting = false;
    *reply = buf_bytes(&resting->reply);
    struct state_glance now;
    struct error unused;
    int status = state_glance(service_state_directory(resting->service), &now, &unused);
    return status == 0 && now.lease == resting->glance.lease ? 0 : -ENOTCONN;
}

void resting_close(struct resting *resting)
{
    if (!resting)
        return;
    client_leave(resting->client);
    while (server_is_busy(resting->server) || tree_is_busy(resting->tree))
        uv_run(&resting->loop, UV_RUN_NOWAIT);
    server_close(resting->server);
    tree_close(resting->tree, true);
    service_end_reading(resting->service);
    uv_run(&resting->loop, UV_RUN_DEFAULT);
    tree_free(resting->tree);
    server_free(resting->server);
    service_free(resting->service);
    uv_loop_close(&resting->loop);
    buf_free(&resting->reply);
    free(resting);
}
