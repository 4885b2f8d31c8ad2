/*
 * The `local` and `ssh` providers, which differ only in where their commands run. A block is a
 * process in a session of its own, so it outlives the mount. Its id is HOST:PID:START, since a pid
 * alone may be used again, or mean nothing on the host of the next mount.
 */
#include "providers/drivers/driver.h"

#include <limits.h>
#include <sched.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

/* `started PID` sets $start and $state, and fails for a zombie. `alive ID` sets $pid. */
#define FUNCTIONS                                                                        \
    "started() {\n"                                                                      \
    "    local line stat\n"                                                              \
    "    { read -r line <\"/proc/$1/stat\"; } 2>/dev/null || return\n"                   \
    "    read -ra stat <<<\"${line##*) }\"\n"                                            \
    "    start=${stat[19]} state=${stat[0]}\n"                                           \
    "    [ \"$state\" != Z ]\n"                                                          \
    "}\n"                                                                                \
    "host=$(uname -n)\n"                                                                 \
    "alive() {\n"                                                                        \
    "    pid=${1#*:} pid=${pid%:*}\n"                                                    \
    "    [ \"$pid\" -gt 1 ] && started \"$pid\" && [ \"$1\" = \"$host:$pid:$start\" ]\n" \
    "}\n"

const char process_submit[] = FUNCTIONS "(\n"
                                        "    for fd in /proc/self/fd/*; do\n"
                                        "        fd=${fd##*/}\n"
                                        "        [ \"$fd\" -le 2 ] || exec {fd}>&-\n"
                                        "    done\n"
                                        "    trap - INT QUIT\n"
                                        "    exec setsid bash \"$PWD/$script\"\n"
                                        ") >>\"$log\" 2>&1 &\n"
                                        "started $!\n"
                                        "echo \"$host:$!:$start\"";

/* One that another host started cannot be seen; its worker's silence gets it cancelled. */
#define POLL                                                                      \
    FUNCTIONS                                                                     \
    "for id; do\n"                                                                \
    "    if alive \"$id\"; then\n"                                                \
    "        echo \"$id running\"\n"                                              \
    "    elif [[ $id != \"$host\":* && $cancelled != *\" $id \"* ]]; then\n"      \
    "        echo \"$id running started on ${id%%:*}, which $host cannot see\"\n" \
    "    fi\n"                                                                    \
    "done"

/* A batch job's processes end with it, so one that another host started is gone. */
const char process_poll_here[] =
    FUNCTIONS "for id; do ! alive \"$id\" || echo \"$id running\"; done";

/*
 * The whole group, for what `setup` may be running. It has none until setsid has run. A needless
 * SIGCONT would take away the SIGSTOP that a tracer waits for, as a leak check does at exit.
 */
const char process_cancel[] =
    FUNCTIONS "signal=${insist:+KILL}\n"
              "for id; do\n"
              "    alive \"$id\" || continue\n"
              "    kill -s \"${signal:-TERM}\" -- \"-$pid\" || kill \"$pid\"\n"
              "    [ \"$state\" != T ] || kill -s CONT \"$pid\"\n"
              "done 2>/dev/null\n"
              "true";

static bool list_this_machine(char *text, struct queue_listing *listing)
{
    cpu_set_t cpus;
    uint64_t memory = uv_get_total_memory(), limit = uv_get_constrained_memory();
    struct queue_facts *queue = listing_add_queue(listing, NULL);
    queue->limits[LIMIT_NODES].value = 1;
    queue->node.cpus = sched_getaffinity(0, sizeof cpus, &cpus) == 0 ? CPU_COUNT(&cpus) : 0;
    queue->node.memory_bytes = (int64_t)(limit ? MIN(memory, limit) : memory);
    return true;
}

pid_t process_pid_here(const char *id)
{
    char host[HOST_NAME_MAX + 1] = "";
    gethostname(host, sizeof host - 1);
    size_t len = strlen(host);
    return text_starts(id, host) && id[len] == ':' ? text_count(id + len + 1) : 0;
}

#define PROCESS_DRIVER                                                           \
    .submit = { "starting the worker", process_submit },                         \
    .poll = { "looking for the worker", POLL },                                  \
    .cancel = { "stopping the worker", process_cancel }, .starts_at_once = true, \
    .parse_id = plain_parse_id, .parse_poll = plain_parse_poll

const struct driver local_driver = {
    PROCESS_DRIVER,
    .parse_queues = list_this_machine,
    .pid_here = process_pid_here,
};

const struct driver ssh_driver = { PROCESS_DRIVER };
