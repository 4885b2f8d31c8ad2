/*
 * Replays spools to the service. A pass goes through the mount's own folder and then each relay's,
 * a chunk at a time, and the service syncs each chunk before the next is read or the spool removed.
 *
 * The replay of one spool goes through its phases in order. It is over at the spool's last message,
 * when the service refuses its worker, or when it turns out to be damaged.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "providers/link/hub.h"

enum replay_phase {
    REPLAY_AWAITS_MAGIC,
    REPLAY_AWAITS_HELLO,
    REPLAY_UNDER_WAY,
    REPLAY_OVER,
};

struct spool_replay {
    char *name;
    enum replay_phase phase;
    bool is_format_1;
    enum spool_verb ending; /* what is to be done with the spool once it is over */
    int64_t offset;
    bool is_exhausted;
    struct frames frames;
    uint32_t worker;
    char *stage_failure; /* for the next result */
};

struct pass_waiter {
    link_done_fn *done;
    void *argument;
};

struct pass_waiters {
    struct pass_waiter *items;
    size_t count, cap;
};

struct collector {
    struct pass_waiters served;  /* by this pass */
    struct pass_waiters waiting; /* for the next, as this one may have gone past their spool */
    uint32_t relay;              /* whose folder it is in; 0 for the mount's own */
    bool is_replaying, is_staging;
    struct spool_replay replay;
    struct spool_question question; /* the one that is out, which owns its name */
};

/* ---- Asking for chunks ---- */

static void replay_clear(struct spool_replay *replay)
{
    free(replay->name);
    frames_free(&replay->frames);
    free(replay->stage_failure);
    *replay = (struct spool_replay){ 0 };
}

/* False if the folder was behind a relay that has ended. */
static bool collector_ask(struct link *link, enum spool_verb verb)
{
    struct collector *collector = link->collector;
    struct spool_replay *replay = &collector->replay;
    free((void *)collector->question.name);
    collector->question = (struct spool_question){ verb, xstrdup(replay->name), replay->offset };
    if (verb != SPOOL_READ)
        replay_clear(replay);
    if (collector->relay)
        return relays_ask(link, collector->relay, &collector->question);
    spool_ask(link->files, link->spool_dir, &collector->question, collector_take_answer, link);
    return true;
}

/* ---- Passes ---- */

static void pass_begin(struct link *link)
{
    struct collector *collector = link->collector;
    if (collector->served.count || !collector->waiting.count)
        return;
    collector->served = collector->waiting;
    collector->waiting = (struct pass_waiters){ 0 };
    collector_ask(link, SPOOL_SKIP);
}

static void pass_leave_folder(struct link *link)
{
    struct collector *collector = link->collector;
    replay_clear(&collector->replay);
    while ((collector->relay = relays_next(link, collector->relay)))
        if (collector_ask(link, SPOOL_SKIP))
            return;
    struct pass_waiters served = collector->served;
    collector->served = (struct pass_waiters){ 0 };
    pass_begin(link);
    VEC_FOREACH(waiter, &served)
        if (waiter->done)
            waiter->done(waiter->argument);
    free(served.items);
}

void collector_request(struct link *link, link_done_fn *done, void *argument)
{
    *VEC_PUSH(&link->collector->waiting) = (struct pass_waiter){ done, argument };
    pass_begin(link);
}

void collector_synced(struct link *link)
{
    const struct spool_replay *replay = &link->collector->replay;
    if (!collector_ask(link, replay->phase == REPLAY_OVER ? replay->ending : SPOOL_READ))
        pass_leave_folder(link);
}

/* ---- One spool ---- */

static void replay_end(struct spool_replay *replay, enum spool_verb ending)
{
    replay->phase = REPLAY_OVER;
    replay->ending = ending;
}

static void replay_give_up(struct link *link, const char *cause)
{
    const char *name = link->collector->replay.name;
    char *sentence = xasprintf(
        "a worker's spool %s, so its tasks count as lost; it is kept as "
        "%s.damaged in %s",
        cause, name, link->collector->relay ? "the site's work_directory" : link->spool_dir);
    replay_end(&link->collector->replay, SPOOL_SET_ASIDE);
    link->events->notice(link->context, sentence);
    free(sentence);
}

static void replay_magic(struct link *link, struct bytes frame)
{
    struct spool_replay *replay = &link->collector->replay;
    size_t len = strlen(SPOOL_MAGIC);
    if (frame.len != len + 1 || memcmp(frame.data, SPOOL_MAGIC, len) != 0)
        replay_give_up(link, "is damaged");
    else if (frame.data[len] != WIRE_VERSION && frame.data[len] != WIRE_VERSION_FORMAT_1)
        replay_give_up(link, "is of another version of pilotfs");
    else
        replay->phase = REPLAY_AWAITS_HELLO;
    replay->is_format_1 = frame.len > len && frame.data[len] == WIRE_VERSION_FORMAT_1;
}

/* A worker that is refused has been given up on, and its tasks have gone to others. */
static void replay_hello(struct link *link, const struct worker_hello *hello)
{
    struct spool_replay *replay = &link->collector->replay;
    struct welcome welcome = { 0 };
    struct error error;
    int result = link->events->hello(link->context, hello, &welcome, &error);
    if (result < 0) {
        replay_end(replay, result == -ESHUTDOWN ? SPOOL_SKIP : SPOOL_REMOVE);
        return;
    }
    replay->phase = REPLAY_UNDER_WAY;
    replay->worker = welcome.worker;
    peers_disconnect(link, replay->worker);
    link->events->away(link->context, replay->worker, 0);
}

static void replay_go_on(struct link *link);

static void on_staged(struct link *link, uint32_t worker, uint64_t call, struct bytes packed)
{
    struct collector *collector = link->collector;
    struct stage_reply reply;
    struct arena arena;
    arena_init(&arena);
    if (stage_reply_unpack(packed, &reply, &arena) && reply.answer != STAGE_DONE &&
        !collector->replay.stage_failure)
        collector->replay.stage_failure = xstrndup(reply.data.data, reply.data.len);
    arena_free(&arena);
    collector->is_staging = false;
    if (!collector->is_replaying)
        replay_go_on(link);
}

static void replay_hand_on(struct link *link, struct message message)
{
    struct spool_replay *replay = &link->collector->replay;
    if (message.kind == MESSAGE_RESULT && replay->stage_failure &&
        (message.outcome.reason == REASON_NONE || message.outcome.reason == REASON_CHECKPOINT)) {
        message.outcome.reason = REASON_STAGE;
        message.outcome.exit = EXIT_FAILURE;
        message.outcome.detail = replay->stage_failure;
    }
    link->events->message(link->context, replay->worker, &message);
    if (message.kind == MESSAGE_RESULT)
        string_replace(&replay->stage_failure, NULL);
    if (message.kind == MESSAGE_BYE)
        replay_end(replay, SPOOL_REMOVE);
}

static void replay_message(struct link *link, const struct message *message)
{
    struct collector *collector = link->collector;
    bool has_joined = collector->replay.phase == REPLAY_UNDER_WAY;
    if (message->kind >= MESSAGE_KIND_COUNT)
        return; /* of a later version */
    if (!has_joined && message->kind == MESSAGE_HELLO) {
        replay_hello(link, &message->hello);
    } else if (has_joined && message_is_for_service(message)) {
        replay_hand_on(link, *message);
    } else if (has_joined && message->kind == MESSAGE_STOPPING) {
        replay_end(&collector->replay, SPOOL_REMOVE); /* an interim spool: its worker may live */
    } else if (!has_joined || message->kind != MESSAGE_STAGE_CALL) {
        replay_give_up(link, "is damaged");
    } else if (!collector->replay.stage_failure) {
        collector->is_staging = true;
        staging_serve(link->staging, collector->replay.worker, message, on_staged);
    }
}

/* False if the next chunk is needed first. */
static bool replay_frame(struct link *link)
{
    struct spool_replay *replay = &link->collector->replay;
    struct bytes frame;
    struct message message;
    int taken = frames_take(&replay->frames, WIRE_MAX_FRAME_BYTES, &frame);
    if (taken == 0 && !replay->is_exhausted)
        return false;
    if (taken > 0 && replay->phase == REPLAY_AWAITS_MAGIC) {
        replay_magic(link, frame);
        return true;
    }
    struct arena arena;
    arena_init(&arena);
    if (taken > 0 && hub_unpack(link, replay->is_format_1, frame, &message, &arena))
        replay_message(link, &message);
    else
        replay_give_up(link, taken ? "is damaged" : "is cut short");
    arena_free(&arena);
    return true;
}

static void replay_go_on(struct link *link)
{
    struct collector *collector = link->collector;
    collector->is_replaying = true;
    while (collector->replay.phase != REPLAY_OVER && !collector->is_staging && replay_frame(link))
        continue;
    collector->is_replaying = false;
    if (!collector->is_staging)
        link->events->sync(link->context);
}

void collector_take_answer(void *context, const struct spool_answer *answer)
{
    struct link *link = context;
    struct spool_replay *replay = &link->collector->replay;
    if (answer->failure)
        link->events->notice(link->context, answer->failure);
    if (!answer->name) {
        pass_leave_folder(link);
        return;
    }
    string_replace(&replay->name, answer->name);
    buf_add(frames_tail(&replay->frames), answer->data.data, answer->data.len);
    replay->offset += (int64_t)answer->data.len;
    replay->is_exhausted = answer->data.len == 0;
    if (answer->failure)
        replay_end(replay, SPOOL_SKIP);
    replay_go_on(link);
}

struct collector *collector_new(void)
{
    return xcalloc(1, sizeof(struct collector));
}

void collector_free(struct collector *collector)
{
    replay_clear(&collector->replay);
    free((void *)collector->question.name);
    free(collector->served.items);
    free(collector->waiting.items);
    free(collector);
}
