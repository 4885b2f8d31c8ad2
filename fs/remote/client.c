/* A command's connection to the scheduler: dialling, one call at a time, and bearing its absence.
 */
#include "fs/remote/asking.h"
#include "pilotfs/system.h"
#include "pilotfs/wire.h"
#include "schema/calls.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MIN_REDIAL_MS 10
#define MAX_REDIAL_MS SECOND_MS
#define SAY_AWAY_AFTER_MS SECOND_MS
#define LOOK_AT_FLAG_MS 200 /* a signal may come just before a wait begins */

/* A scheduler on another host counts as alive until its lease has been silent for 20 s. */
#define LEASE_PATIENCE_MS (22 * SECOND_MS)

int remote_open_at(const char *path, struct remote **opened, char **within, struct error *error)
{
    struct remote *remote = xcalloc(1, sizeof *remote);
    arena_init(&remote->arena);
    remote->exchange_fd = -1;
    int status = remote_locate(remote, path, within, error);
    if (status < 0)
        remote_close(remote);
    else
        remote->is_in_task = getenv("PILOTFS_OUTBOX") &&
                             text_equal(getenv("PILOTFS_QUEUE"), remote->state_directory);
    *opened = status < 0 ? NULL : remote;
    return status;
}

int remote_open(const char *queue, struct remote **remote, struct error *error)
{
    char *within;
    int status = remote_open_at(queue, remote, &within, error);
    if (status < 0)
        return status;
    if (*within) {
        status = error_set(error, ENOENT, "%s is not a queue, but a path within the queue %s",
                           queue, (*remote)->root);
        remote_close(*remote);
        *remote = NULL;
    }
    free(within);
    return status;
}

static void remote_hang_up(struct remote *remote)
{
    line_close(remote->line);
    resting_close(remote->resting);
    if (remote->exchange_fd >= 0)
        close(remote->exchange_fd);
    remote->exchange_fd = -1;
    remote->line = NULL;
    remote->resting = NULL;
    remote->dials++;
}

void remote_close(struct remote *remote)
{
    if (!remote)
        return;
    remote_hang_up(remote);
    reply_free(&remote->reply);
    arena_free(&remote->arena);
    buf_free(&remote->exchanged);
    free(remote->changes.items);
    free(remote->root);
    free(remote->state_directory);
    free(remote);
}

const char *remote_root(const struct remote *remote)
{
    return remote->root;
}

const char *remote_state_directory(const struct remote *remote)
{
    return remote->state_directory;
}

void remote_set_patience(struct remote *remote, int64_t patience_ms)
{
    remote->patience_ms = patience_ms;
}

bool remote_is_reached(const struct remote *remote)
{
    return !remote->away_since_ms;
}

void remote_set_interrupt(struct remote *remote, const volatile sig_atomic_t *flag)
{
    remote->interrupt = flag;
}

void remote_read_at_rest(struct remote *remote)
{
    remote->reads_at_rest = !remote->is_in_task;
}

bool remote_is_interrupted(const struct remote *remote)
{
    return remote->interrupt && *remote->interrupt;
}

/* ---- A scheduler that is away ---- */

/* error comes with the cause. Returns whether the lease shows a scheduler. */
static bool absence_explain(const struct remote *remote, struct error *error)
{
    struct state_glance glance;
    struct error cause = *error;
    bool has_lease = state_glance(remote->state_directory, &glance, error) == 0;
    if (!has_lease)
        error_set(error, ENOTCONN, "cannot reach the scheduler of %s: %s", remote->root,
                  cause.text);
    else if (glance.is_mounted)
        error_set(error, ENOTCONN, "cannot reach the scheduler of %s, process %d on %s: %s",
                  remote->root, glance.pid, glance.host, cause.text);
    else
        error_set(
            error, ENOTCONN,
            "%s: the %s has stopped; `pilotfs mount` or `pilotfs serve` takes its jobs up again",
            remote->root,
            text_equal(remote->root, remote->state_directory) ? "scheduler" : "mount");
    return !has_lease || glance.is_mounted;
}

static int64_t remote_away_ms(struct remote *remote)
{
    int64_t now_ms = clock_read_ms(CLOCK_MONOTONIC);
    remote->away_since_ms = remote->away_since_ms ?: now_ms;
    return now_ms - remote->away_since_ms;
}

/* Sleeps before the next try. False if there is to be none. */
static bool absence_bear(struct remote *remote, int64_t patience_ms, const struct error *error)
{
    int64_t away_ms = remote_away_ms(remote);
    if (away_ms >= patience_ms || access(remote->state_directory, F_OK) < 0)
        return false;
    if (away_ms >= SAY_AWAY_AFTER_MS && !remote->has_said_away) {
        remote->has_said_away = true;
        fprintf(stderr, "pilotfs: %s. Waiting for it%s%s.\n", error->text,
                patience_ms == NEVER_MS ? "" : ", for up to ",
                patience_ms == NEVER_MS ? "" : duration_word(patience_ms).text);
    }
    poll(NULL, 0, (int)MIN(MAX(away_ms / 4, MIN_REDIAL_MS), MAX_REDIAL_MS));
    return true;
}

/* ---- One try at a call. These fail with -ENOTCONN or -ECONNRESET, and the bare cause. ---- */

int line_dial_queue(const char *state_directory, struct line **line, struct error *error)
{
    char *path = xasprintf("%s/" CREDENTIAL_FILE, state_directory);
    int status = line_dial(path, line, error);
    free(path);
    return status;
}

static int remote_connect(struct remote *remote, struct error *error)
{
    struct bytes unasked;
    if (remote->line && line_receive(remote->line, 0, &unasked, error) != 0)
        remote_hang_up(remote);
    if (remote->line || remote->exchange_fd >= 0)
        return 0;
    int status = line_dial_queue(remote->state_directory, &remote->line, error);
    if (status < 0)
        remote->exchange_fd = exchange_open(remote->root);
    return remote->exchange_fd >= 0 ? 0 : status;
}

static int call_send(struct remote *remote, const struct call *call, struct error *error)
{
    struct buf frame = { 0 };
    call_encode(call, &frame);
    int status = remote->line ? line_send(remote->line, buf_bytes(&frame), error)
                              : exchange_send(remote->exchange_fd, buf_bytes(&frame), error);
    buf_free(&frame);
    return status;
}

static int answer_receive(struct remote *remote, int64_t timeout_ms, struct bytes *answer,
                          struct error *error)
{
    if (remote->line)
        return line_receive(remote->line, timeout_ms, answer, error);
    int status = exchange_receive(remote->exchange_fd, timeout_ms, &remote->exchanged, error);
    *answer = buf_bytes(&remote->exchanged);
    return status;
}

static int answer_await(struct remote *remote, uint64_t id, int64_t deadline_ms,
                        struct bytes *answer, struct error *error)
{
    int status = 0;
    while (status == 0 && !remote_is_interrupted(remote)) {
        int64_t left_ms = deadline_ms - clock_read_ms(CLOCK_MONOTONIC);
        if (left_ms > 0) {
            int64_t most_ms = remote->interrupt ? MIN(left_ms, LOOK_AT_FLAG_MS) : left_ms;
            status = answer_receive(remote, most_ms, answer, error);
        } else {
            deadline_ms = NEVER_MS;
            status = call_send(remote, &(struct call){ .id = id, .kind = CALL_INTERRUPT }, error);
        }
    }
    return status > 0 ? 0 : status < 0 ? -ECONNRESET : -EINTR;
}

static void reply_forget(struct remote *remote)
{
    reply_free(&remote->reply);
    arena_free(&remote->arena);
}

static int call_try(struct remote *remote, struct call *call, int64_t deadline_ms,
                    struct error *error)
{
    struct bytes answer = { 0 };
    struct reply *reply = &remote->reply;
    reply_forget(remote);
    call->id = ++remote->calls;
    int status;
    if (remote->resting)
        status = resting_call(remote->resting, call, &answer);
    else if (call_send(remote, call, error) < 0)
        status = -ENOTCONN;
    else
        status = answer_await(remote, call->id, deadline_ms, &answer, error);
    if (status == 0 && (!reply_decode(answer, reply, &remote->arena) || reply->id != call->id))
        status = error_set(error, ECONNRESET, "it sent a malformed message");
    if (status == 0 && reply->failure == ENOTCONN && !remote->resting)
        status = error_set(error, ENOTCONN, "it is stopping");
    if (status < 0)
        remote_hang_up(remote);
    return status;
}

/* ---- The whole of a call ---- */

static bool call_only_reads(const struct call *call)
{
    return call->kind == CALL_LOOKUP || call->kind == CALL_LIST || call->kind == CALL_GET ||
           call->kind == CALL_ASK;
}

static int reply_status(const struct remote *remote, const struct call *call, struct error *error)
{
    const struct reply *reply = &remote->reply;
    if (!reply->failure)
        return 0;
    if (remote->resting && (reply->failure == EINTR || reply->failure == ENOTCONN)) {
        absence_explain(remote, error);
        return -ENOTCONN;
    }
    if (reply->failure == EINTR)
        return error_set(error, ETIMEDOUT, "the time has run out");
    if (reply->sentence)
        return error_set(error, reply->failure, "%s", reply->sentence);
    const char *path = call->path ?: "", *name = call->name ?: "";
    return error_set(error, reply->failure, "%s%s%s%s%s: %s", remote->root, *path ? "/" : "", path,
                     *name ? "/" : "", name, strerror(reply->failure));
}

static int answer_lose(const struct remote *remote, struct error *error)
{
    return error_set(error, ECONNRESET, "lost the scheduler of %s before it had answered",
                     remote->root);
}

/* After a try that did not reach the scheduler. Gives 0 if there is to be another. */
static int absence_meet(struct remote *remote, bool may_rest, bool may_have_died,
                        struct error *error)
{
    if (!absence_explain(remote, error) && may_rest)
        return resting_open(remote->state_directory, &remote->resting, error);
    int64_t least_ms = remote->is_in_task ? RESTART_PATIENCE_MS : 0;
    if (may_rest && may_have_died)
        least_ms = LEASE_PATIENCE_MS;
    return absence_bear(remote, MAX(remote->patience_ms, least_ms), error) ? 0 : -ENOTCONN;
}

int remote_call(struct remote *remote, struct call *call, int64_t timeout_ms, struct error *error)
{
    int64_t began_ms = clock_read_ms(CLOCK_MONOTONIC);
    int64_t deadline_ms = timeout_ms == NEVER_MS ? NEVER_MS : began_ms + timeout_ms;
    uint64_t dials = remote->dials;
    for (bool is_first = true; !remote_is_interrupted(remote); is_first = false) {
        int dialled = remote->resting ? 0 : remote_connect(remote, error);
        bool has_lost_file = call->handle && (dialled < 0 || remote->dials != dials);
        int status =
            dialled < 0 || has_lost_file ? -ENOTCONN : call_try(remote, call, deadline_ms, error);
        if (status == 0) {
            remote->away_since_ms = 0;
            remote->has_said_away = false;
            /* What has begun to wait for a scheduler goes on waiting for one. */
            remote->reads_at_rest &= remote->resting != NULL;
            return reply_status(remote, call, error);
        }
        if (status == -EINTR)
            break;
        if (call->handle || (status == -ECONNRESET && !call_only_reads(call)))
            return answer_lose(remote, error);
        if (is_first && status == -ECONNRESET && remote_away_ms(remote) == 0 &&
            clock_read_ms(CLOCK_MONOTONIC) - began_ms < SECOND_MS)
            continue; /* it may only have been short of descriptors */
        bool may_have_died = status == -ENOTCONN && dialled != -ENOENT && dialled != -EACCES;
        status = absence_meet(remote, remote->reads_at_rest && call_only_reads(call), may_have_died,
                              error);
        if (status < 0)
            return status;
        if (!remote->resting && clock_read_ms(CLOCK_MONOTONIC) >= deadline_ms)
            return -ETIMEDOUT;
    }
    return error_set(error, EINTR, "interrupted");
}

/* ---- Calls that are sent together ---- */

void flights_make(struct remote *remote, struct flight *flights, size_t count)
{
    struct error unused;
    if (count < 2 || remote->resting || remote_connect(remote, &unused) < 0 || !remote->line)
        return;
    uint64_t first_id = remote->calls + 1;
    size_t sent = 0;
    int status = 0;
    while (sent < count && status == 0) {
        flights[sent].call->id = ++remote->calls;
        status = call_send(remote, flights[sent].call, &unused);
        if (status == 0)
            flights[sent++].is_sent = true;
    }
    for (size_t left = sent; left && status == 0; left--) {
        struct bytes answer = { 0 };
        reply_forget(remote);
        status = answer_await(remote, 0, NEVER_MS, &answer, &unused);
        if (status == 0 && reply_decode(answer, &remote->reply, &remote->arena) &&
            remote->reply.id - first_id < sent)
            buf_add(&flights[remote->reply.id - first_id].answer, answer.data, answer.len);
    }
    if (status < 0)
        remote_hang_up(remote);
}

int flight_land(struct remote *remote, struct flight *flight, struct error *error)
{
    reply_forget(remote);
    buf_free(&remote->exchanged);
    remote->exchanged = flight->answer; /* the reply points into it */
    flight->answer = (struct buf){ 0 };
    if (!flight->is_sent)
        return NOT_TRIED;
    if (!remote->exchanged.len ||
        !reply_decode(buf_bytes(&remote->exchanged), &remote->reply, &remote->arena))
        return answer_lose(remote, error);
    return remote->reply.failure == ENOTCONN ? NOT_TRIED
                                             : reply_status(remote, flight->call, error);
}
