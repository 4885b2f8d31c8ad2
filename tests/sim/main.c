/* sim [FIRST [COUNT]] runs so many seeds. With FIRST alone it runs that one, and tells its story.
 */
#include "tests/sim/sim.h"

#include <ftw.h>
#include <inttypes.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#define DEFAULT_SEEDS 200
#define EPOCH_MS INT64_C(1700000000000)
#define STORM_ACTS 120
#define MAX_STEPS 200000
#define AT_REST_MS \
    (12 * HOUR_MS) /* all that may follow is a site trying again what it was refused */
#define SEED_DEADLINE_S 120

struct sim *the_sim;

/* splitmix64 */
int64_t sim_below(struct sim *sim, int64_t limit)
{
    uint64_t bits = sim->random += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (int64_t)((bits ^ bits >> 31) % (uint64_t)limit);
}

bool sim_chance(struct sim *sim, int percent)
{
    return sim_below(sim, 100) < percent;
}

bool sim_fault(struct sim *sim, int percent)
{
    return !sim->is_calm && sim_chance(sim, percent);
}

static void sim_print(const struct sim *sim, const char *format, va_list args)
{
    printf("%9.3f ", (double)(sim_now(sim) - EPOCH_MS) / SECOND_MS);
    vprintf(format, args);
    putchar('\n');
}

void sim_trace(const struct sim *sim, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    if (sim->is_verbose)
        sim_print(sim, format, args);
    va_end(args);
}

void sim_fail(const struct sim *sim, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    sim_print(sim, format, args);
    va_end(args);
    fflush(stdout);
    _exit(1);
}

bool sim_is_due(const struct sim *sim, int64_t at_ms, int64_t *next_ms)
{
    /* Whatever happens now may make something else due. */
    *next_ms = MIN(*next_ms, MAX(at_ms, sim_now(sim)));
    return at_ms <= sim_now(sim);
}

/* Runs until until_ms, or for NEVER_MS until nothing more will happen. */
static void sim_advance(struct sim *sim, int64_t until_ms)
{
    for (int steps = 0; steps < MAX_STEPS; steps++) {
        int64_t next_ms = NEVER_MS;
        batch_step(sim, &next_ms);
        workers_step(sim, &next_ms);
        mount_step(sim, &next_ms);
        check_jobs(sim);
        check_lanes(sim);
        if (!sim->is_calm)
            until_ms = MIN(until_ms, sim->stirs_ms);
        sim_is_due(sim, cluster_next_ms(&sim->cluster), &next_ms);
        if (next_ms > sim_now(sim) + AT_REST_MS || next_ms > until_ms) {
            sim->cluster.now_ms = until_ms == NEVER_MS ? sim_now(sim) : until_ms;
            return;
        }
        sim->cluster.now_ms = next_ms;
    }
    sim_fail(sim, "it never comes to rest");
}

static bool mount_is_running(const struct sim *sim)
{
    return sim->service && sim->service->state == SERVICE_RUNNING;
}

static void sim_storm(struct sim *sim)
{
    /* Seeds differ in which faults are common, since one fault can hide another. */
    sim->crash_percent = (int)sim_below(sim, 10);
    int workers = (int)sim_below(sim, 20);
    int batches = (int)sim_below(sim, 8), pace = 14 + (int)sim_below(sim, 5);
    for (int act = 0; act < STORM_ACTS; act++) {
        if (sim_chance(sim, workers))
            workers_break(sim);
        else if (sim_chance(sim, batches))
            batch_break(sim);
        else if (sim->core && sim_chance(sim, 1))
            mount_stop(sim);
        else if (mount_is_running(sim))
            user_act(sim);
        check_core(sim);
        sim->stirs_ms = NEVER_MS;
        sim->stirred_run = 0;
        sim_advance(sim, sim_now(sim) + sim_below(sim, INT64_C(1) << sim_below(sim, pace + 1)));
        if (sim->core && sim_chance(sim, sim->crash_percent))
            mount_crash(sim);
    }
}

static void sim_run(struct sim *sim)
{
    the_sim = sim;
    sim->is_brisk = sim->seed % 3 == 0;
    sim->stirs_ms = NEVER_MS;
    batch_begin(sim, EPOCH_MS);
    hub_reset(sim);
    sites_invent(sim);
    sim_advance(sim, EPOCH_MS);
    sim_storm(sim);
    sim_trace(sim, "calm");
    sim->is_calm = true;
    do
        sim_advance(sim, sim_now(sim) + MINUTE_MS);
    while (!mount_is_running(sim));
    user_release_all(sim);
    sim->is_settled = true;
    sim_advance(sim, NEVER_MS);
    check_end(sim);
    mount_close(sim);
    workers_free(sim);
    users_free(sim);
    cluster_free(&sim->cluster);
    free(sim->blocks.items);
    free(sim->decisions.items);
    free(sim->collections.items);
}

static int remove_entry(const char *path, const struct stat *file, int type, struct FTW *at)
{
    return remove(path);
}

/* Each seed has a process of its own, so that a crash or a hang also names its seed. */
static bool seed_passes(struct sim sim)
{
    char directory[] = "/dev/shm/pilotfs-sim-XXXXXX";
    sim.directory = mkdtemp(directory);
    fflush(stdout);
    pid_t child = sim.directory ? fork() : -1;
    if (child < 0) {
        perror("sim");
        exit(1);
    }
    if (!child) {
        alarm(SEED_DEADLINE_S);
        sim_run(&sim);
        exit(0);
    }
    int status;
    waitpid(child, &status, 0);
    nftw(directory, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    if (status)
        printf("seed %" PRIu64 " failed%s: `sim %" PRIu64 "` tells its story\n", sim.seed,
               WIFSIGNALED(status) ? " with a signal" : "", sim.seed);
    return !status;
}

int main(int argc, char **argv)
{
    uint64_t first = argc > 1 ? strtoull(argv[1], NULL, 10) : 1;
    uint64_t count = argc > 2 ? strtoull(argv[2], NULL, 10) : argc > 1 ? 1 : DEFAULT_SEEDS;
    struct tally *tally =
        mmap(NULL, sizeof *tally, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    uint64_t failed = 0;
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (uint64_t seed = first; seed < first + count; seed++)
        failed += !seed_passes((struct sim){
            .seed = seed, .random = seed << 32, .is_verbose = argc == 2, .tally = tally });
    printf("seeds %" PRIu64 " to %" PRIu64 ": %" PRIu64 " failed; %" PRIu64 " jobs, %" PRIu64
           " attempts (%" PRIu64 " lost), %" PRIu64 " blocks (%" PRIu64 " beyond a limit, %" PRIu64
           " preempted), %" PRIu64 " restarts, %" PRIu64 " begun from lanes, %" PRIu64 " recalls\n",
           first, first + count - 1, failed, tally->jobs, tally->attempts, tally->losses,
           tally->blocks, tally->refusals, tally->preemptions, tally->restarts, tally->begun_ahead,
           tally->recalls);
    /* Many seeds in which nothing ran would prove nothing. */
    return failed ||
           (count >= DEFAULT_SEEDS && (tally->attempts < count || tally->begun_ahead < count));
}
