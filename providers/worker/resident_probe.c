/*
 * What /proc tells of a resident program. Its tasks may be far briefer than any reading, so each
 * kind is rationed by what it costs.
 */
#include "pilotfs/system.h"
#include "providers/worker/resident.h"

#include <glob.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define REST_PER_WORK 50
#define LEAST_MEASURE_MS 10 /* the kernel's tick of cpu time */
#define LEAST_LIST_MS 200

static uint64_t rest_ms(int64_t began_ns, int64_t least_ms)
{
    int64_t cost_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns;
    return (uint64_t)MAX(least_ms, cost_ns * REST_PER_WORK / MILLISECOND_NS);
}

/* One list of the node's processes serves all programs. It is made anew if older than since_ms. */
static void members_list(struct resident *resident, uint64_t since_ms)
{
    struct residents *residents = &resident->worker->residents;
    struct resident_probe *probe = &resident->probe;
    uint64_t now_ms = uv_now(resident->worker->loop);
    if (now_ms >= residents->list_due_ms || residents->listed_ms < since_ms) {
        int64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID);
        processes_free(&residents->processes);
        processes_read(&residents->processes);
        residents->listed_ms = now_ms;
        residents->list_due_ms = now_ms + rest_ms(began_ns, LEAST_LIST_MS);
    }
    if (probe->listed_ms == residents->listed_ms && probe->members.count)
        return;
    probe->listed_ms = residents->listed_ms;
    probe->members.count = 0;
    processes_add_descendants(&residents->processes, probe->shepherd, &probe->members);
}

/* ---- Usage ---- */

static int64_t process_cpu_ms(pid_t pid)
{
    struct buf stat = { 0 };
    uint64_t ticks = 0;
    proc_read_file(pid, "stat", &stat);
    for (int field = STAT_USER_TICKS; field <= STAT_CHILD_SYSTEM_TICKS; field++)
        ticks += proc_stat_field(&stat, field);
    buf_free(&stat);
    return (int64_t)ticks * SECOND_MS / sysconf(_SC_CLK_TCK);
}

/* A true sum is costly where processes share pages, so it is made only if it may pass the limit. */
static int64_t members_bytes(const struct resident *resident)
{
    int64_t limit = resident->size.memory_bytes, largest = 0, sum = 0;
    VEC_FOREACH(process, &resident->probe.members) {
        int64_t bytes = process_resident_bytes(process);
        largest = MAX(largest, bytes);
        sum += MAX(bytes, 0);
    }
    sum = limit && sum > limit ? meter_tree_bytes(&resident->probe.members, limit) : 0;
    return MAX(sum, largest);
}

/* A process that has ended counts in the parent that waited for it. */
void probe_measure(struct resident *resident)
{
    struct resident_probe *probe = &resident->probe;
    uint64_t now_ms = uv_now(resident->worker->loop);
    if (now_ms < probe->measure_ms)
        return;
    members_list(resident, resident->has_answered ? 0 : resident->read_ms);
    int64_t began_ns = clock_read_ns(CLOCK_THREAD_CPUTIME_ID), cpu_ms = 0;
    VEC_FOREACH(process, &probe->members)
        cpu_ms += process_cpu_ms(process->pid);
    probe->cpu_ms = MAX(probe->cpu_ms, cpu_ms);
    probe->bytes = members_bytes(resident) ?: probe->bytes;
    probe->measure_ms = now_ms + rest_ms(began_ns, LEAST_MEASURE_MS);
}

/* ---- Threads ---- */

/* Adds the ids of all its threads, each of which /proc shows as it does a process. */
static void threads_list(const struct resident_probe *probe, struct numbers *threads)
{
    VEC_FOREACH(process, &probe->members) {
        glob_t found;
        if (glob(proc_path(process->pid, "task/*").text, GLOB_NOSORT, NULL, &found) != 0)
            continue;
        for (size_t i = 0; i < found.gl_pathc; i++)
            *VEC_PUSH(threads) = (int)number_of(basename(found.gl_pathv[i]));
        globfree(&found);
    }
}

void probe_pin(struct resident *resident, struct bytes affinity)
{
    struct numbers threads = { 0 };
    members_list(resident, resident->worked_ms);
    threads_list(&resident->probe, &threads);
    VEC_FOREACH(thread, &threads)
        sched_setaffinity(*thread, affinity.len, (const cpu_set_t *)affinity.data);
    free(threads.items);
}

enum thread_wait {
    WAIT_OTHER,  /* for time or for the world, as far as can be told */
    WAIT_WITHIN, /* for a pipe, a child or a lock, with no timeout */
    WAIT_ITEM,
};

static enum thread_wait pipe_wait(pid_t thread, unsigned long fd, const char *input)
{
    char name[32], *target;
    snprintf(name, sizeof name, "fd/%lu", fd);
    if (proc_read_link(thread, name, &target) < 0)
        return WAIT_OTHER;
    enum thread_wait wait = text_equal(target, input)      ? WAIT_ITEM
                            : text_starts(target, "pipe:") ? WAIT_WITHIN
                                                           : WAIT_OTHER;
    free(target);
    return wait;
}

static enum thread_wait thread_wait(pid_t thread, const char *input)
{
    struct buf text = { 0 };
    proc_read_file(thread, "syscall", &text);
    char *at = (char *)buf_text(&text);
    unsigned long arguments[4];
    long call = *at >= '0' && *at <= '9' ? strtol(at, &at, 10) : -1;
    for (size_t i = 0; i < COUNT_OF(arguments); i++)
        arguments[i] = strtoul(at, &at, 16);
    buf_free(&text);
    if (call == SYS_read || call == SYS_readv)
        return pipe_wait(thread, arguments[0], input);
    return call == SYS_wait4 || call == SYS_waitid || (call == SYS_futex && !arguments[3])
               ? WAIT_WITHIN
               : WAIT_OTHER;
}

/* A thread may run for long without a switch. */
static uint64_t switches_count(const struct numbers *threads, bool *is_running)
{
    uint64_t switches = 0;
    struct buf status = { 0 };
    VEC_FOREACH(thread, threads) {
        buf_clear(&status);
        proc_read_file(*thread, "status", &status);
        switches += (uint64_t)(proc_labelled_number(&status, "\nvoluntary_ctxt_switches:") +
                               proc_labelled_number(&status, "\nnonvoluntary_ctxt_switches:"));
        *is_running |=
            strstr(buf_text(&status), "\nState:\tR") || strstr(buf_text(&status), "\nState:\tD");
    }
    buf_free(&status);
    return switches;
}

static enum program_doing waits_judge(const struct resident *resident,
                                      const struct numbers *threads)
{
    struct stat pipe = { 0 };
    fstat(resident->pipes.unread, &pipe);
    char *input = xasprintf("pipe:[%ju]", (uintmax_t)pipe.st_ino);
    size_t counts[WAIT_ITEM + 1] = { 0 };
    VEC_FOREACH(thread, threads)
        counts[thread_wait(*thread, input)]++;
    free(input);
    return !counts[WAIT_ITEM] ? DOING_NOTHING : counts[WAIT_OTHER] ? DOING_READ : DOING_DEADLOCK;
}

bool probe_finds_reader(struct resident *resident)
{
    struct numbers threads = { 0 };
    members_list(resident, resident->has_answered ? 0 : resident->read_ms);
    threads_list(&resident->probe, &threads);
    bool is_reading = waits_judge(resident, &threads) != DOING_NOTHING;
    free(threads.items);
    return is_reading;
}

/*
 * If none of its threads has run since the last look, none has made a process since. So a list
 * that is newer than that look is whole.
 */
enum program_doing probe_look(struct resident *resident)
{
    struct resident_probe *probe = &resident->probe;
    uint64_t now_ms = uv_now(resident->worker->loop), before = probe->switches;
    int64_t cpu_ms = probe->cpu_ms;
    probe_measure(resident);
    bool is_working = probe->cpu_ms > cpu_ms;
    struct numbers threads = { 0 };
    if (!is_working) {
        threads_list(probe, &threads);
        probe->switches = switches_count(&threads, &is_working);
        is_working |= probe->switches != before;
    }
    bool is_listed = probe->listed_ms > resident->worked_ms;
    enum program_doing doing = is_working   ? DOING_WORK
                               : !is_listed ? DOING_NOTHING
                                            : waits_judge(resident, &threads);
    if (is_working)
        resident->worked_ms = now_ms;
    free(threads.items);
    return doing;
}
