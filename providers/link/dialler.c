/* Addresses are dialled in order, each as soon as the last has failed or been slow. */
#include "providers/link/dialler.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "providers/batch/lane.h"
#include "providers/link/address.h"

#define HEAD_START_MS 200

struct call {
    struct dialler *dialler;
    struct address address;
    struct connection *connection; /* NULL before it is dialled, and once it has failed */
};

struct dialler {
    uv_timer_t timer;
    struct lane *lane;
    char *join_path;
    struct buf known; /* the join file as last read; it may since have gone with its mount */
    struct key key;
    VEC(struct call) calls;
    size_t dialled, ringing;
    struct buf answers; /* "; ADDRESS: what it answered", for each that failed */
    const struct dialler_events *events;
    void *context;
};

struct lookup {
    struct chore chore;
    struct dialler *dialler;
    char *join_path;
    struct buf known;
    int result;
    struct error error;
    struct join join;
    struct addresses addresses;
    struct buf answers;
};

static void round_clear(struct dialler *dialler)
{
    uv_timer_stop(&dialler->timer);
    VEC_FOREACH(call, &dialler->calls)
        if (call->connection)
            connection_close(call->connection);
    dialler->calls.count = dialler->dialled = dialler->ringing = 0;
    buf_free(&dialler->answers);
}

static void round_fail(struct dialler *dialler, bool is_final)
{
    char *why = xasprintf("cannot reach the mount%s", buf_text(&dialler->answers));
    round_clear(dialler);
    dialler->events->failed(dialler->context, why, is_final);
    free(why);
}

static void note_answer(struct buf *answers, const char *address, const char *answer)
{
    buf_printf(answers, "; at %s: %s", address, answer);
}

static void call_note(struct call *call, const char *answer)
{
    char *text = address_text(&call->address);
    note_answer(&call->dialler->answers, text, answer);
    free(text);
}

static void round_advance(struct dialler *dialler);

static void on_opened(void *context)
{
    struct call *call = context;
    struct dialler *dialler = call->dialler;
    struct connection *connection = call->connection;
    call->connection = NULL;
    round_clear(dialler);
    dialler->events->connected(dialler->context, connection);
}

static void on_ended(void *context, const struct connection_end *end)
{
    struct call *call = context;
    call->connection = NULL;
    call->dialler->ringing--;
    call_note(call, end->why);
    if (end->code == EPROTONOSUPPORT)
        round_fail(call->dialler, true);
    else
        round_advance(call->dialler);
}

static const struct connection_events call_events = { .opened = on_opened, .ended = on_ended };

static int socket_dial(const struct address *address)
{
    int fd = socket_open(address), result = fd;
    if (fd < 0)
        return fd;
    if (connect(fd, &address->any, address->len) < 0 && errno != EINPROGRESS)
        result = -errno;
    else if (!socket_prepare(fd, address))
        result = -EACCES;
    if (result < 0)
        close(fd);
    return result;
}

static bool call_dial(struct call *call)
{
    int fd = socket_dial(&call->address);
    if (fd < 0) {
        call_note(call, strerror(-fd));
        return false;
    }
    struct connection_options options = {
        .kind = call->address.any.sa_family == AF_UNIX ? CHANNEL_PLAIN : CHANNEL_ENCRYPTED,
        .is_dialler = true,
        .key = &call->dialler->key,
        .read_fd = fd,
        .write_fd = fd,
        .patience_ms = DIAL_PATIENCE_MS,
    };
    call->connection = connection_open(call->dialler->timer.loop, &options, &call_events, call);
    return true;
}

static void on_slow(uv_timer_t *timer)
{
    round_advance(timer->data);
}

static void round_advance(struct dialler *dialler)
{
    while (dialler->dialled < dialler->calls.count) {
        if (call_dial(&dialler->calls.items[dialler->dialled++])) {
            dialler->ringing++;
            uv_timer_start(&dialler->timer, on_slow, HEAD_START_MS, 0);
            return;
        }
    }
    if (!dialler->ringing)
        round_fail(dialler, false);
}

/* A copy goes stale when the mount moves, but the original that it names does not. */
static void add_addresses_of_original(struct join *join, const char *path)
{
    struct join original;
    struct error ignored;
    if (!join->original || strcmp(join->original, path) == 0 ||
        join_read(join->original, &original, &ignored) < 0)
        return;
    if (sodium_memcmp(&original.key, &join->key, sizeof join->key) == 0)
        VEC_FOREACH(address, &original.addresses)
            if (!strings_has(&join->addresses, *address))
                strings_add(&join->addresses, *address);
    join_free(&original);
}

/* Another key is another state directory in the same place, whose blocks have the same numbers. */
static int lookup_read(struct lookup *lookup)
{
    struct join known;
    int result = join_read(lookup->join_path, &lookup->join, &lookup->error);
    if (!lookup->known.len || join_parse(buf_bytes(&lookup->known), &known, &lookup->error) < 0)
        return result;
    if (result == 0 && sodium_memcmp(&known.key, &lookup->join.key, sizeof known.key) == 0) {
        join_free(&known);
        return 0;
    }
    join_free(&lookup->join);
    lookup->join = known;
    return 0;
}

static void lookup_work(struct chore *chore)
{
    struct lookup *lookup = CONTAINER_OF(chore, struct lookup, chore);
    lookup->result = lookup_read(lookup);
    if (lookup->result < 0)
        return;
    buf_clear(&lookup->known);
    join_format(&lookup->join, &lookup->known);
    add_addresses_of_original(&lookup->join, lookup->join_path);
    VEC_FOREACH(address, &lookup->join.addresses)
        if (address_resolve(*address, &lookup->addresses, &lookup->error) < 0)
            note_answer(&lookup->answers, *address, lookup->error.text);
}

static void lookup_done(struct chore *chore)
{
    struct lookup *lookup = CONTAINER_OF(chore, struct lookup, chore);
    struct dialler *dialler = lookup->dialler;
    if (lookup->result < 0) {
        dialler->events->failed(dialler->context, lookup->error.text, true);
        return;
    }
    dialler->known = lookup->known;
    dialler->answers = lookup->answers;
    lookup->known = lookup->answers = (struct buf){ 0 };
    dialler->key = lookup->join.key;
    VEC_FOREACH(address, &lookup->addresses)
        *VEC_PUSH(&dialler->calls) = (struct call){ dialler, *address, NULL };
    dialler->events->read(dialler->context, &lookup->join);
    round_advance(dialler);
}

static void lookup_free(struct chore *chore)
{
    struct lookup *lookup = CONTAINER_OF(chore, struct lookup, chore);
    free(lookup->join_path);
    buf_free(&lookup->known);
    join_free(&lookup->join);
    free(lookup->addresses.items);
    buf_free(&lookup->answers);
    free(lookup);
}

static void on_start(uv_timer_t *timer)
{
    struct dialler *dialler = timer->data;
    struct lookup *lookup = xmalloc(sizeof *lookup);
    *lookup = (struct lookup){
        .chore = { .work = lookup_work, .done = lookup_done, .free = lookup_free },
        .dialler = dialler,
        .join_path = xstrdup(dialler->join_path),
        .known = dialler->known,
    };
    dialler->known = (struct buf){ 0 };
    lane_add(dialler->lane, &lookup->chore);
}

void dialler_start(struct dialler *dialler, int64_t delay_ms)
{
    uv_timer_start(&dialler->timer, on_start, (uint64_t)delay_ms, 0);
}

struct dialler *dialler_open(uv_loop_t *loop, const char *join_path,
                             const struct dialler_events *events, void *context)
{
    struct dialler *dialler = xmalloc(sizeof *dialler);
    *dialler = (struct dialler){
        .lane = lane_open(loop),
        .join_path = xstrdup(join_path),
        .events = events,
        .context = context,
    };
    uv_timer_init(loop, &dialler->timer);
    dialler->timer.data = dialler;
    return dialler;
}

static void on_closed(uv_handle_t *handle)
{
    struct dialler *dialler = handle->data;
    free(dialler->join_path);
    buf_free(&dialler->known);
    free(dialler->calls.items);
    free(dialler);
}

void dialler_close(struct dialler *dialler)
{
    round_clear(dialler);
    lane_close(dialler->lane);
    uv_close((uv_handle_t *)&dialler->timer, on_closed);
}
