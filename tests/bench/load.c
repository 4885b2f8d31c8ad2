/*
 * bench-load JOIN_FILE WORKERS CPUS TASKS: workers on the real wire that run nothing, and report
 * each task as done at once, up to TASKS in all. It prints "joined" when every worker has been
 * welcomed and "answered" after the last task, and runs until all are dismissed.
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

struct member {
    struct crowd *crowd;
    struct uplink *uplink;
    char host[32];
    bool is_welcome;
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

static void on_message(void *context, const struct message *message)
{
    struct member *member = context;
    struct crowd *crowd = member->crowd;
    if (message->kind == MESSAGE_START && crowd->to_answer > 0) {
        uplink_send(member->uplink, &(struct message){ .kind = MESSAGE_RESULT,
                                                       .attempt = message->attempt,
                                                       .outcome = { 0 } });
        if (--crowd->to_answer == 0)
            announce("answered");
    } else if (message->kind == MESSAGE_WELCOME) {
        member->is_welcome = true;
        crowd_dial(crowd);
        if (--crowd->to_welcome == 0)
            announce("joined");
    } else if (message->kind == MESSAGE_DISMISS) {
        uplink_send(member->uplink,
                    &(struct message){ .kind = MESSAGE_BYE, .departure = DEPARTURE_FINISHED });
        uplink_close(member->uplink);
        free(member);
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
