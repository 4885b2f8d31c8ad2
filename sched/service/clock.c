/* The core's clock, and how it stands to the wall clock: see clock.h. */
#include "sched/service/clock.h"

#include "sched/base/clock.h"
#include "sched/base/disk.h"
#include "sched/base/proc.h"
#include "sched/service/private.h"

#include <unistd.h>

#define LEAST_STEP_NS MILLISECOND_NS
#define KEPT_STEPS 16

/* A stretch of the core's time that has ended with a step. The step's moment is known roughly. */
struct era {
    int64_t from_ms, to_ms, lead_ns;
};

struct timeline {
    char *path, *boot;
    int64_t origin_ns; /* the core's time less the uptime */
    int64_t lead_ns;   /* the wall clock's time less the core's */
    int64_t lead_since_ms, checked_ms;
    struct era eras[KEPT_STEPS]; /* newest first */
    bool is_from_another_boot;

    uv_work_t work;
    struct buf text; /* that is being saved */
    bool is_saving, is_unsaved;
};

static int64_t timeline_now_ms(const struct timeline *timeline)
{
    return (clock_read_ns(CLOCK_BOOTTIME) + timeline->origin_ns) / MILLISECOND_NS;
}

/* The two clocks cannot be read at one instant, so a lead that may still be true is kept. */
static int64_t lead_measure(const struct timeline *timeline)
{
    int64_t before_ns = clock_read_ns(CLOCK_BOOTTIME) + timeline->origin_ns;
    int64_t wall_ns = clock_read_ns(CLOCK_REALTIME);
    int64_t least_ns = wall_ns - (clock_read_ns(CLOCK_BOOTTIME) + timeline->origin_ns);
    bool is_true = timeline->lead_ns >= least_ns - LEAST_STEP_NS &&
                   timeline->lead_ns <= wall_ns - before_ns + LEAST_STEP_NS;
    return is_true ? timeline->lead_ns : least_ns;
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
static void timeline_format(struct timeline *timeline)
{
    buf_clear(&timeline->text);
    buf_printf(&timeline->text, "%" PRId64 " %" PRId64 " %" PRId64 " %s", timeline->origin_ns,
               timeline->lead_ns, timeline->origin_ns ^ timeline->lead_ns,
               timeline->boot ? timeline->boot : "");
}

static void timeline_load(struct timeline *timeline)
{
    struct buf text = { 0 };
    if (disk_read_file(timeline->path, KIB, &text) == 0 && text.len) {
        char *rest;
        int64_t origin_ns = strtoll(text.data, &rest, 10), lead_ns = strtoll(rest, &rest, 10);
        if (origin_ns && strtoll(rest, &rest, 10) == (origin_ns ^ lead_ns)) {
            timeline->is_from_another_boot = !text_equal(text_trim(rest), timeline->boot);
            timeline->origin_ns =
                timeline->is_from_another_boot ? timeline->origin_ns - lead_ns : origin_ns;
            timeline->lead_ns = lead_ns;
        }
    }
    buf_free(&text);
}

/* A disk that cannot take it has its own way of being reported, and the clock needs no file. */
static void save_work(uv_work_t *work)
{
    struct timeline *timeline = CONTAINER_OF(work, struct timeline, work);
    disk_replace_file(timeline->path, buf_bytes(&timeline->text));
}

static void save_done(uv_work_t *work, int status)
{
    CONTAINER_OF(work, struct timeline, work)->is_saving = false;
}

/* ---- Its life ---- */

struct timeline *timeline_open(const char *state_directory)
{
    struct timeline *timeline = xcalloc(1, sizeof *timeline);
    timeline->path = xasprintf("%s/clock", state_directory);
    timeline->boot = boot_read();
    int64_t wall_ns = clock_read_ns(CLOCK_REALTIME);
    timeline->origin_ns = wall_ns - clock_read_ns(CLOCK_BOOTTIME);
    timeline_load(timeline);
    return timeline;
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
void timeline_resume(struct timeline *timeline, const struct core *core)
{
    if (timeline->is_from_another_boot)
        timeline->origin_ns +=
            MAX(latest_stored_ms(core) - timeline_now_ms(timeline), 0) * MILLISECOND_NS;
    timeline->lead_ns = lead_measure(timeline);
    timeline->checked_ms = timeline_now_ms(timeline);
    timeline_format(timeline);
    save_work(&timeline->work);
}

void timeline_free(struct timeline *timeline)
{
    buf_free(&timeline->text);
    free(timeline->boot);
    free(timeline->path);
    free(timeline);
}

void service_sync_clock(struct service *service)
{
    struct timeline *timeline = service->timeline;
    int64_t lead_ns = lead_measure(timeline), now_ms = timeline_now_ms(timeline);
    if (lead_ns != timeline->lead_ns) {
        memmove(timeline->eras + 1, timeline->eras, (KEPT_STEPS - 1) * sizeof *timeline->eras);
        timeline->eras[0] = (struct era){ timeline->lead_since_ms, now_ms, timeline->lead_ns };
        timeline->lead_since_ms = timeline->checked_ms;
        timeline->lead_ns = lead_ns;
        timeline->is_unsaved = true;
    }
    timeline->checked_ms = now_ms;
    if (!timeline->is_unsaved || timeline->is_saving)
        return;
    timeline->is_unsaved = false;
    timeline->is_saving = true;
    timeline_format(timeline);
    uv_queue_work(service->loop, &timeline->work, save_work, save_done);
}

/* ---- Telling the time ---- */

bool timeline_is_apart(const struct timeline *timeline)
{
    return timeline->lead_ns != 0;
}

int64_t service_now_ms(const struct service *service)
{
    return timeline_now_ms(service->timeline);
}

/* The wall clock is taken to be right now, so a past time is shown as that long before now. */
int64_t service_wall_ms(const struct service *service, int64_t core_ms)
{
    if (!core_ms || core_ms == NEVER_MS)
        return core_ms;
    return core_ms + lead_measure(service->timeline) / MILLISECOND_NS;
}

/* A time that the wall clock has shown twice is taken for the later. */
int64_t service_core_ms(const struct service *service, int64_t wall_ms)
{
    const struct timeline *timeline = service->timeline;
    int64_t lead_ns = lead_measure(timeline), now_ms = timeline_now_ms(timeline);
    bool has_just_stepped = lead_ns != timeline->lead_ns;
    struct era eras[2 + KEPT_STEPS] = {
        { has_just_stepped ? timeline->checked_ms : timeline->lead_since_ms, now_ms, lead_ns },
        { timeline->lead_since_ms, now_ms, timeline->lead_ns },
    };
    memcpy(eras + 2, timeline->eras, sizeof timeline->eras);
    for (size_t i = 0; i < COUNT_OF(eras); i++) {
        int64_t core_ms = wall_ms - eras[i].lead_ns / MILLISECOND_NS;
        if (core_ms >= eras[i].from_ms && core_ms <= eras[i].to_ms)
            return core_ms;
    }
    return wall_ms - lead_ns / MILLISECOND_NS;
}
