/* Which function makes each view of each kind of subject, and when a snapshot has gone stale. */
#include "fs/views/takers.h"

#include <errno.h>
#include <stdlib.h>

#define KIND(kind) (1U << (kind))
#define ROOT KIND(OBJECT_ROOT)
#define JOB_OR_TASK (KIND(OBJECT_JOB) | KIND(OBJECT_TASK))
#define WORKER KIND(OBJECT_WORKER)
#define BLOCK KIND(OBJECT_BLOCK)
#define SITE KIND(OBJECT_SITE)
#define ANY (ROOT | JOB_OR_TASK | WORKER | BLOCK | SITE)

static const struct maker {
    enum view view;
    unsigned kinds;
    show_fn *show;
    take_fn *take;
    bool is_steady; /* it does not change from moment to moment while its subject lives */
} makers[] = {
    { VIEW_STATE, ANY & ~ROOT, .show = state_show, .is_steady = true },
    { VIEW_STATUS, ROOT, .show = dashboard_show },
    { VIEW_STATUS, JOB_OR_TASK, .take = job_status_take },
    { VIEW_STATUS, WORKER, .take = worker_status_take },
    { VIEW_STATUS, BLOCK, .take = block_status_take },
    { VIEW_STATUS, SITE, .take = site_status_take },
    { VIEW_STATUS_JSON, ROOT, .take = root_status_take },
    { VIEW_STATUS_JSON, JOB_OR_TASK, .take = job_status_take },
    { VIEW_STATUS_JSON, WORKER, .take = worker_status_take },
    { VIEW_STATUS_JSON, BLOCK, .take = block_status_take },
    { VIEW_STATUS_JSON, SITE, .take = site_status_take },
    { VIEW_WHY, JOB_OR_TASK, .take = job_why_take },
    { VIEW_WHY, WORKER, .show = worker_why_show },
    { VIEW_WHY, BLOCK, .show = block_why_show },
    { VIEW_WHY, SITE, .show = site_why_show },
    { VIEW_EVENTS, ANY, .take = events_take },
    { VIEW_CTL, ANY, .show = verbs_show, .is_steady = true },
    { VIEW_STDOUT, JOB_OR_TASK, .take = output_take },
    { VIEW_STDERR, JOB_OR_TASK, .take = output_take },
    { VIEW_EXIT, JOB_OR_TASK, .take = job_exit_take, .is_steady = true },
    { VIEW_ENV, JOB_OR_TASK, .take = job_env_take, .is_steady = true },
    { VIEW_TASKS_TSV, JOB_OR_TASK, .take = task_table_take },
    { VIEW_SOURCE, KIND(OBJECT_JOB), .take = job_source_take, .is_steady = true },
    { VIEW_SOURCE, SITE, .show = site_source_show, .is_steady = true },
    { VIEW_LOG, WORKER, .show = worker_log_show },
    { VIEW_LOG, BLOCK, .take = block_file_take },
    { VIEW_SCRIPT, BLOCK, .take = block_file_take, .is_steady = true },
    { VIEW_PLAN, SITE, .show = plan_show },
    { VIEW_JOIN, SITE, .show = join_show, .is_steady = true },
    { VIEW_README, ROOT, .show = readme_show, .is_steady = true },
    { VIEW_ERRORS, ROOT, .take = errors_take },
    { VIEW_REPORT_HTML, ROOT, .take = report_take },
};

struct views *views_new(struct service *service)
{
    struct views *views = xcalloc(1, sizeof *views);
    views->service = service;
    views->mounted_ms = service_now_ms(service);
    views->reporter = reporter_new(views);
    return views;
}

void views_free(struct views *views)
{
    reporter_free(views->reporter);
    free(views);
}

static const struct maker *maker_find(enum view view, enum object_kind kind)
{
    for (size_t i = 0; i < COUNT_OF(makers); i++)
        if (makers[i].view == view && makers[i].kinds & KIND(kind))
            return &makers[i];
    return NULL;
}

static void snapshot_start(struct snapshot request)
{
    struct snapshot *snapshot = xmalloc(sizeof *snapshot);
    *snapshot = request;
    snapshot->holders = 1;
    const struct maker *maker = maker_find(request.view, request.subject.kind);
    struct scene scene;
    if (!maker || !scene_find(request.views, request.subject, &scene)) {
        if (snapshot->next_run)
            output_start_anew(snapshot);
        else
            snapshot_finish(snapshot, -ENOENT);
        return;
    }
    snapshot->is_final = scene.is_ended;
    snapshot->mtime_ms = maker->is_steady || scene.is_ended ? scene.since_ms : scene.now_ms;
    if (maker->take) {
        maker->take(&scene, snapshot);
        return;
    }
    maker->show(&scene, &snapshot->text);
    snapshot_finish(snapshot, 0);
}

void view_take(struct views *views, struct subject subject, enum view view, snapshot_fn *done,
               void *context)
{
    snapshot_start((struct snapshot){
        .views = views, .subject = subject, .view = view, .done = done, .context = context });
}

void snapshot_follow(struct snapshot *older, uint64_t run, bool may_start_anew, snapshot_fn *done,
                     void *context)
{
    struct subject subject = older->subject;
    bool has_output =
        (older->view == VIEW_STDOUT || older->view == VIEW_STDERR) && snapshot_size(older);
    if (run && !has_output)
        subject.run = run;
    snapshot_start((struct snapshot){
        .views = older->views,
        .subject = subject,
        .view = older->view,
        .older = snapshot_hold(older),
        .next_run = has_output && may_start_anew ? run : 0,
        .done = done,
        .context = context,
    });
}

bool view_is_live(enum view view)
{
    return view == VIEW_STDOUT || view == VIEW_STDERR || view == VIEW_EVENTS ||
           view == VIEW_ERRORS || view == VIEW_LOG;
}

/* FNV-1a, a word at a time. */
static uint64_t stamp_mix(uint64_t stamp, uint64_t value)
{
    return (stamp ^ value) * UINT64_C(0x100000001b3);
}

/* While tasks run, the core's version never rests, and no snapshot could ever be shared. */
static uint64_t mount_stamp(const struct scene *scene)
{
    struct summary summary;
    core_summary(scene->core, &summary);
    uint64_t stamp = service_trouble(scene->service) != NULL;
    if (!summary.tasks[STATE_RUNNING])
        return stamp_mix(stamp, summary.version);
    for (int state = 0; state < STATE_COUNT; state++)
        stamp = stamp_mix(stamp, summary.jobs[state]);
    for (int state = 0; state < BLOCK_STATE_COUNT; state++)
        stamp = stamp_mix(stamp, summary.blocks[state]);
    return stamp;
}

/* Likewise a running array's version; but what the user has just asked for must show. */
static uint64_t job_stamp(const struct scene *scene)
{
    const struct job_info *job = &scene->job;
    uint64_t stamp = stamp_mix(job->run, scene->task.attempts);
    if (job->state != STATE_RUNNING || job->task_count == 1)
        return stamp_mix(stamp, job->version);
    stamp = stamp_mix(stamp_mix(stamp, job->epoch), (uint32_t)job->policy->priority);
    return stamp_mix(stamp_mix(stamp, job->tasks[STATE_HELD]), job->tasks[STATE_CANCELLED]);
}

uint64_t view_stamp(struct views *views, struct subject subject, enum view view)
{
    if (view == VIEW_ERRORS) {
        struct log_window errors = service_log(views->service, LOG_ERRORS);
        return errors.dropped_bytes + errors.text.len;
    }
    struct scene scene;
    if (!scene_find(views, subject, &scene))
        return 0;
    uint64_t stamp = (uintptr_t)scene.state;
    if (KIND(subject.kind) & JOB_OR_TASK) {
        stamp = stamp_mix(stamp, job_stamp(&scene));
        if (scene.is_ended || view_is_live(view) || view == VIEW_TASKS_TSV)
            return stamp;
    }
    return stamp_mix(stamp, mount_stamp(&scene));
}
