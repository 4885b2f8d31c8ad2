/*
 * Replays spools to the service. A pass goes through the mount's own folder and then each relay's,
 * a chunk at a time, and the service syncs each chunk before the next is read or the spool removed.
 */
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "providers/link/hub.h"
#include "providers/link/message.h"
#include "providers/link/spool.h"
#include "providers/stage/stage.h"

enum replay_step {
    REPLAY_AWAITS_MAGIC,
    REPLAY_AWAITS_HELLO,
    REPLAY_UNDER_WAY,
    REPLAY_OVER,
};

struct replay {
    char *name;
    enum replay_step step;
    enum spool_verb ending; /* what is to be done with the spool once it is over */
    int64_t offset;
    bool is_exhausted;
    struct frames frames;
    uint32_t worker;
    char *stage_failure; /* for the next result */
};

struct waiter {
    link_done_fn *done;
    void *argument;
};

struct waiters {
    struct waiter *items;
    size_t count, cap;
};

struct collector {
    struct waiters served,
        waiting;    /* by this pass; for the next, as this may have gone by a spool */
    uint32_t relay; /* whose folder it is in; 0 for the mount's own */
    bool is_replaying, is_staging;
    struct replay replay;
};

/* ---- Asking for chunks ---- */

static void on_answer(void *context, struct bytes answer)
{
    collector_take_answer(context, &answer);
}

static void replay_clear(struct replay *replay)
{
    free(replay->name);
    frames_free(&replay->frames);
    free(replay->stage_failure);
    *replay = (struct replay){ 0 };
}

/* False if the folder was behind a relay that has ended. */
static bool collector_ask(struct link *link, enum spool_verb verb)
{
    struct replay *replay = &link->collector->replay;
    struct buf question = { 0 };
    spool_question_pack(&(struct spool_question){ verb, replay->name, replay->offset }, &question);
    if (verb != SPOOL_READ)
        replay_clear(replay);
    bool is_asked = true;
    if (link->collector->relay)
        is_asked = relays_ask(link, link->collector->relay, buf_bytes(&question));
    else
        spool_ask(link->files, link->spool_dir, buf_bytes(&question), on_answer, link);
    buf_free(&question);
    return is_asked;
}

/* ---- Passes ---- */

static void pass_begin(struct link *link)
{
    struct collector *collector = link->collector;
    if (collector->served.count || !collector->waiting.count)
        return;
    collector->served = collector->waiting;
    collector->waiting = (struct waiters){ 0 };
    collector_ask(link, SPOOL_SKIP);
}

static void pass_leave_folder(struct link *link)
{
    struct collector *collector = link->collector;
    replay_clear(&collector->replay);
    while ((collector->relay = relays_next(link, collector->relay)))
        if (collector_ask(link, SPOOL_SKIP))
            return;
    struct waiters served = collector->served;
    collector->served = (struct waiters){ 0 };
    pass_begin(link);
    VEC_FOREACH(waiter, &served)
        if (waiter->done)
            waiter->done(waiter->argument);
    free(served.items);
}

void collector_request(struct link *link, link_done_fn *done, void *argument)
{
    *VEC_PUSH(&link->collector->waiting) = (struct waiter){ done, argument };
    pass_begin(link);
}

void collector_synced(struct link *link)
{
    const struct replay *replay = &link->collector->replay;
    if (!collector_ask(link, replay->step == REPLAY_OVER ? replay->ending : SPOOL_READ))
        pass_leave_folder(link);
}

/* ---- One spool ---- */

static void replay_end(struct replay *replay, enum spool_verb ending)
{
    replay->step = REPLAY_OVER;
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
    size_t len = strlen(SPOOL_MAGIC);
    if (frame.len != len + 1 || memcmp(frame.data, SPOOL_MAGIC, len) != 0)
        replay_give_up(link, "is damaged");
    else if (frame.data[len] < 1 || frame.data[len] > WIRE_VERSION)
        replay_give_up(link, "is of another version of pilotfs");
    else
        link->collector->replay.step = REPLAY_AWAITS_HELLO;
}

/* A worker that is refused has been given up on, and its tasks have gone to others. */
static void replay_hello(struct link *link, const struct worker_hello *hello)
{
    struct replay *replay = &link->collector->replay;
    struct welcome welcome = { 0 };
    struct error error;
    int result = link->events->hello(link->context, hello, &welcome, &error);
    if (result < 0) {
        replay_end(replay, result == -ESHUTDOWN ? SPOOL_SKIP : SPOOL_REMOVE);
        return;
    }
    replay->step = REPLAY_UNDER_WAY;
    replay->worker = welcome.worker;
    peers_disconnect(link, replay->worker);
    link->events->away(link->context, replay->worker, 0);
}

static void replay_go_on(struct link *link);

static void on_staged(struct link *link, uint32_t worker, uint64_t call, struct bytes packed)
{
    struct collector *collector = link->collector;
    struct stage_reply reply;
    if (stage_reply_unpack(packed, &reply)) {
        if (reply.answer != STAGE_DONE && !collector->replay.stage_failure)
            collector->replay.stage_failure = xstrndup(reply.data.data, reply.data.len);
        free(reply.entries.items);
    }
    collector->is_staging = false;
    if (!collector->is_replaying)
        replay_go_on(link);
}

static void replay_hand_on(struct link *link, struct message message)
{
    struct replay *replay = &link->collector->replay;
    if (message.kind == MESSAGE_RESULT && replay->stage_failure &&
        message.outcome.reason == REASON_NONE) {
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
    bool has_joined = collector->replay.step == REPLAY_UNDER_WAY;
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
        stager_serve(link->stager, collector->replay.worker, message, on_staged);
    }
}

/* False if the next chunk is needed first. */
static bool replay_frame(struct link *link)
{
    struct replay *replay = &link->collector->replay;
    struct bytes frame;
    struct message message;
    int taken = frames_take(&replay->frames, WIRE_MAX_FRAME_BYTES, &frame);
    if (taken == 0 && !replay->is_exhausted)
        return false;
    if (taken > 0 && replay->step == REPLAY_AWAITS_MAGIC) {
        replay_magic(link, frame);
    } else if (taken > 0 && message_unpack(frame, &message)) {
        replay_message(link, &message);
        message_release(&message);
    } else {
        replay_give_up(link, taken ? "is damaged" : "is cut short");
    }
    return true;
}

static void replay_go_on(struct link *link)
{
    struct collector *collector = link->collector;
    collector->is_replaying = true;
    while (collector->replay.step != REPLAY_OVER && !collector->is_staging && replay_frame(link))
        continue;
    collector->is_replaying = false;
    if (!collector->is_staging)
        link->events->sync(link->context);
}

void collector_take_answer(struct link *link, const struct bytes *packed)
{
    struct replay *replay = &link->collector->replay;
    struct spool_answer answer = { 0 };
    bool is_answered = packed && spool_answer_unpack(*packed, &answer);
    if (is_answered && answer.failure)
        link->events->notice(link->context, answer.failure);
    if (!is_answered || !answer.name) {
        pass_leave_folder(link);
        return;
    }
    string_replace(&replay->name, answer.name);
    buf_add(frames_tail(&replay->frames), answer.data.data, answer.data.len);
    replay->offset += (int64_t)answer.data.len;
    replay->is_exhausted = answer.data.len == 0;
    if (answer.failure)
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
    free(collector->served.items);
    free(collector->waiting.items);
    free(collector);
}
