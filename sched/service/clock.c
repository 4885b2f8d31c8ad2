/*
 * The core's clock goes by the machine's uptime, so no step of the wall clock reaches it. It starts
 * at the wall clock's time when a state directory is first mounted, and the file `clock` carries it
 * from one mount to the next. Times are turned into the wall clock's only to be shown.
 *
 * In virtual time there is no such struct, and the two clocks are one.
 */
#include "pilotfs/system.h"
#include "sched/service/private.h"

#include <unistd.h>

#define LEAST_STEP_NS MILLISECOND_NS
#define KEPT_STEPS 16

/* A stretch of the core's time that has ended with a step. The step's moment is known roughly. */
struct clock_period {
    int64_t from_ms, to_ms, lead_ns;
};

struct core_clock {
    char *path, *boot;
    int64_t origin_ns; /* the core's time less the uptime */
    int64_t lead_ns;   /* the wall clock's time less the core's */
    int64_t lead_since_ms, checked_ms;
    struct clock_period periods[KEPT_STEPS]; /* newest first */
    bool is_from_another_boot;

    uv_work_t work;
    struct buf text; /* that is being saved */
    bool is_saving, is_unsaved;
};

static int64_t core_clock_now_ms(const struct core_clock *clock)
{
    return (clock_read_ns(CLOCK_BOOTTIME) + clock->origin_ns) / MILLISECOND_NS;
}

/* The two clocks cannot be read at one instant, so keep the old lead if it is within the error. */
static int64_t lead_measure(const struct core_clock *clock)
{
    int64_t before_ns = clock_read_ns(CLOCK_BOOTTIME) + clock->origin_ns;
    int64_t wall_ns = clock_read_ns(CLOCK_REALTIME);
    int64_t least_ns = wall_ns - (clock_read_ns(CLOCK_BOOTTIME) + clock->origin_ns);
    bool is_true = clock->lead_ns >= least_ns - LEAST_STEP_NS &&
                   clock->lead_ns <= wall_ns - before_ns + LEAST_STEP_NS;
    return is_true ? clock->lead_ns : least_ns;
}

/* ---- The file ---- */

/* Uptimes can be compared only within one boot and one time namespace. NULL if that is unknown. */
static char *boot_read(void)
{
    struct buf id = { 0 };
    char *space, *boot = NULL;
    proc_read_link(getpid(), "ns/time", &space);
    if (disk_read_file("/proc/sys/kernel/random/boot_id", KIB, &id) == 0 && id.len)
        boot = xasprintf("%s/%s", text_trim(id.data), space ? space : "");
    free(space);
    buf_free(&id);
    return boot;
}

/* The last number is a check on the other two. */
static void clock_file_format(struct core_clock *clock)
{
    buf_clear(&clock->text);
    buf_printf(&clock->text, "%" PRId64 " %" PRId64 " %" PRId64 " %s", clock->origin_ns,
               clock->lead_ns, clock->origin_ns ^ clock->lead_ns, clock->boot ? clock->boot : "");
}

static void clock_file_load(struct core_clock *clock)
{
    struct buf text = { 0 };
    if (disk_read_file(clock->path, KIB, &text) == 0 && text.len) {
        char *rest;
        int64_t origin_ns = strtoll(text.data, &rest, 10), lead_ns = strtoll(rest, &rest, 10);
        if (origin_ns && strtoll(rest, &rest, 10) == (origin_ns ^ lead_ns)) {
            clock->is_from_another_boot = !text_equal(text_trim(rest), clock->boot);
            clock->origin_ns = clock->is_from_another_boot ? clock->origin_ns - lead_ns : origin_ns;
            clock->lead_ns = lead_ns;
        }
    }
    buf_free(&text);
}

/* A failure is ignored: the store reports a failing disk, and the clock works without a file. */
static void clock_file_write(uv_work_t *work)
{
    struct core_clock *clock = CONTAINER_OF(work, struct core_clock, work);
    disk_replace_file(clock->path, buf_bytes(&clock->text));
}

static void clock_file_written(uv_work_t *work, int status)
{
    CONTAINER_OF(work, struct core_clock, work)->is_saving = false;
}

/* ---- Its life ---- */

void core_clock_open(struct service *service)
{
    if (service->virtual_now_ms)
        return;
    struct core_clock *clock = service->clock = xcalloc(1, sizeof *clock);
    clock->path = xasprintf("%s/clock", service->state_directory);
    clock->boot = boot_read();
    int64_t wall_ns = clock_read_ns(CLOCK_REALTIME);
    clock->origin_ns = wall_ns - clock_read_ns(CLOCK_BOOTTIME);
    clock_file_load(clock);
}

static int64_t latest_stored_ms(const struct core *core)
{
    int64_t ms = 0;
    struct job_info job = { 0 };
    while (core_job_after(core, job.id, &job))
        ms = MAX(MAX(ms, job.submitted_ms), MAX(job.started_ms, job.ended_ms));
    struct block_info block = { 0 };
    while (core_block_after(core, block.id, &block))
        ms = MAX(MAX(ms, block.requested_ms), MAX(block.started_ms, block.ended_ms));
    return ms;
}

/* After a reboot or on another host there is only the wall clock to go by, and it may be behind. */
void core_clock_resume(struct service *service)
{
    struct core_clock *clock = service->clock;
    if (!clock)
        return;
    if (clock->is_from_another_boot)
        clock->origin_ns +=
            MAX(latest_stored_ms(service->core) - core_clock_now_ms(clock), 0) * MILLISECOND_NS;
    clock->lead_ns = lead_measure(clock);
    clock->checked_ms = core_clock_now_ms(clock);
    clock_file_format(clock);
    if (service->state != SERVICE_CLOSED)
        clock_file_write(&clock->work);
}

void core_clock_free(struct service *service)
{
    struct core_clock *clock = service->clock;
    if (!clock)
        return;
    buf_free(&clock->text);
    free(clock->boot);
    free(clock->path);
    free(clock);
}

void core_clock_follow_wall(struct service *service)
{
    struct core_clock *clock = service->clock;
    if (!clock)
        return;
    int64_t lead_ns = lead_measure(clock), now_ms = core_clock_now_ms(clock);
    if (lead_ns != clock->lead_ns) {
        memmove(clock->periods + 1, clock->periods, (KEPT_STEPS - 1) * sizeof *clock->periods);
        clock->periods[0] = (struct clock_period){ clock->lead_since_ms, now_ms, clock->lead_ns };
        clock->lead_since_ms = clock->checked_ms;
        clock->lead_ns = lead_ns;
        clock->is_unsaved = true;
    }
    clock->checked_ms = now_ms;
    if (!clock->is_unsaved || clock->is_saving)
        return;
    clock->is_unsaved = false;
    clock->is_saving = true;
    clock_file_format(clock);
    uv_queue_work(service->loop, &clock->work, clock_file_write, clock_file_written);
}

/* ---- Telling the time ---- */

bool core_clock_differs_from_wall(const struct service *service)
{
    return service->clock && service->clock->lead_ns != 0;
}

int64_t service_now_ms(const struct service *service)
{
    return service->clock ? core_clock_now_ms(service->clock) : *service->virtual_now_ms;
}

/* The wall clock is taken to be right now, so a past time is shown as that long before now. */
int64_t service_wall_ms(const struct service *service, int64_t core_ms)
{
    if (!core_ms || core_ms == NEVER_MS || !service->clock)
        return core_ms;
    return core_ms + lead_measure(service->clock) / MILLISECOND_NS;
}

/* A time that the wall clock has shown twice is taken for the later. */
int64_t service_core_ms(const struct service *service, int64_t wall_ms)
{
    const struct core_clock *clock = service->clock;
    if (!clock)
        return wall_ms;
    int64_t lead_ns = lead_measure(clock), now_ms = core_clock_now_ms(clock);
    bool has_just_stepped = lead_ns != clock->lead_ns;
    struct clock_period periods[2 + KEPT_STEPS] = {
        { has_just_stepped ? clock->checked_ms : clock->lead_since_ms, now_ms, lead_ns },
        { clock->lead_since_ms, now_ms, clock->lead_ns },
    };
    memcpy(periods + 2, clock->periods, sizeof clock->periods);
    for (size_t i = 0; i < COUNT_OF(periods); i++) {
        int64_t core_ms = wall_ms - periods[i].lead_ns / MILLISECOND_NS;
        if (core_ms >= periods[i].from_ms && core_ms <= periods[i].to_ms)
            return core_ms;
    }
    return wall_ms - lead_ns / MILLISECOND_NS;
}
