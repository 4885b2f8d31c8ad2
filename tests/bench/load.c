/*
 * bench-load JOIN_FILE WORKERS CPUS TASKS: workers on the real wire that run nothing, and report
 * each task as done at once, up to TASKS in all. They take tasks ahead, as pilotfs-worker does. It
 * prints "joined" when every worker has been welcomed and "answered" after the last task, and runs
 * until all are dismissed.
 */
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>
#include <uv.h>

#include "pilotfs/wire.h"

/* A crowd that dials all at once would measure the redialling of those that the mount sheds. */
#define JOINING_AT_ONCE 64

struct crowd {
    const char *join_path;
    int cpus;
    long to_dial, to_welcome, to_answer;
};

struct started {
    struct attempt_id id;
    uint32_t lane;
};

struct member {
    struct crowd *crowd;
    struct uplink *uplink;
    char host[32];
    bool is_welcome;
    uv_check_t work; /* runs its tasks once it has read all that has come */
    VEC(struct started) started;
    uint32_t lane;
    VEC(struct attempt_id) ahead;
};

static void announce(const char *word)
{
    puts(word);
    fflush(stdout);
}

static void give_up(const char *why)
{
    fprintf(stderr, "bench-load: %s\n", why);
    exit(EXIT_FAILURE);
}

static void on_connected(void *context)
{
    struct member *member = context;
    struct message hello = { .kind = MESSAGE_HELLO,
                             .hello = {
                                 .host = member->host,
                                 .arch = "none",
                                 .pid = getpid(),
                                 .size = { .cpus = member->crowd->cpus, .memory_bytes = GIB },
                                 .time_left_ms = NEVER_MS } };
    randombytes_buf(&hello.hello.token, sizeof hello.hello.token);
    uplink_send(member->uplink, &hello);
}

static void crowd_dial(struct crowd *crowd);

static void on_work(uv_check_t *work)
{
    struct member *member = CONTAINER_OF(work, struct member, work);
    struct crowd *crowd = member->crowd;
    size_t begun = 0;
    VEC_FOREACH(started, &member->started) {
        for (struct attempt_id id = started->id; id.run && crowd->to_answer > 0;) {
            struct message result = { MESSAGE_RESULT, id, .outcome = { 0 }, .times.held_us = 1 };
            if (started->lane == member->lane && begun < member->ahead.count)
                result.next.id = member->ahead.items[begun++];
            uplink_send(member->uplink, &result);
            id = result.next.id;
            if (--crowd->to_answer == 0)
                announce("answered");
        }
    }
    if (begun)
        member->ahead.count = 0;
    member->started.count = 0;
    uv_check_stop(work);
}

static void lane_take(struct member *member, struct message batch)
{
    if (member->lane != batch.lane)
        member->ahead.count = 0;
    member->lane = batch.lane;
    for (; batch.start.ahead.count; batch_advance(&batch.attempt, &batch.start))
        *VEC_PUSH(&member->ahead) = batch.attempt;
}

static void on_member_closed(uv_handle_t *work)
{
    struct member *member = CONTAINER_OF(work, struct member, work);
    free(member->started.items);
    free(member->ahead.items);
    free(member);
}

static void on_message(void *context, const struct message *message)
{
    struct member *member = context;
    struct crowd *crowd = member->crowd;
    if (message->kind == MESSAGE_START) {
        VEC_PUSH(&member->started)->id = message->attempt;
        uv_check_start(&member->work, on_work);
    } else if (message->kind == MESSAGE_LEAD) {
        VEC_FOREACH(started, &member->started)
            if (attempt_id_equal(started->id, message->attempt))
                started->lane = message->lane;
    } else if (message->kind == MESSAGE_AHEAD) {
        lane_take(member, *message);
    } else if (message->kind == MESSAGE_RECALL) {
        member->ahead.count = 0;
        uplink_send(member->uplink, &(struct message){ MESSAGE_RETURNED, .untold = NULL,
                                                       .untold_count = 0, .lane = message->lane });
    } else if (message->kind == MESSAGE_WELCOME) {
        member->is_welcome = true;
        crowd_dial(crowd);
        if (--crowd->to_welcome == 0)
            announce("joined");
    } else if (message->kind == MESSAGE_DISMISS) {
        uplink_send(member->uplink,
                    &(struct message){ .kind = MESSAGE_BYE, .departure = DEPARTURE_FINISHED });
        uplink_close(member->uplink);
        uv_close((uv_handle_t *)&member->work, on_member_closed);
    } else if (message->kind == MESSAGE_REFUSAL) {
        give_up(message->text);
    }
}

static void on_disconnected(void *context, const char *why, bool is_final)
{
    if (is_final || ((struct member *)context)->is_welcome)
        give_up(why);
}

static void crowd_dial(struct crowd *crowd)
{
    static const struct uplink_events events = { on_connected, on_message, on_disconnected };
    if (crowd->to_dial == 0)
        return;
    struct member *member = xcalloc(1, sizeof *member);
    member->crowd = crowd;
    uv_check_init(uv_default_loop(), &member->work);
    snprintf(member->host, sizeof member->host, "load%ld", crowd->to_dial--);
    member->uplink = uplink_open(uv_default_loop(), crowd->join_path, &events, member);
}

int main(int argc, char **argv)
{
    if (argc != 5)
        give_up("usage: bench-load JOIN_FILE WORKERS CPUS TASKS");
    struct rlimit files;
    getrlimit(RLIMIT_NOFILE, &files);
    files.rlim_cur = files.rlim_max;
    setrlimit(RLIMIT_NOFILE, &files);
    long workers = strtol(argv[2], NULL, 10);
    struct crowd crowd = { argv[1], (int)strtol(argv[3], NULL, 10), workers, workers,
                           strtol(argv[4], NULL, 10) };
    for (int i = 0; i < JOINING_AT_ONCE; i++)
        crowd_dial(&crowd);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
