/* Which function makes each view of each kind of subject, and when a snapshot has gone stale. */
#include "fs/views/internal.h"

#include <errno.h>
#include <stdlib.h>

/* ---- Looking a subject up in the core ---- */

bool view_context_find(struct views *views, struct subject subject, struct view_context *ctx)
{
    if (subject.kind != OBJECT_TASK)
        subject.attempt = 0;
    *ctx = (struct view_context){
        .views = views,
        .service = views->service,
        .core = service_core(views->service),
        .now_ms = service_now_ms(views->service),
        .subject = subject,
        .since_ms = views->mounted_ms,
    };
    switch (subject.kind) {
    case OBJECT_ROOT:
        core_summary(ctx->core, &ctx->summary);
        break;
    case OBJECT_FOLDER:
        return core_folder(ctx->core, subject.id, &ctx->folder);
    case OBJECT_JOB:
    case OBJECT_TASK:
        if (!core_run(ctx->core, subject.run, &ctx->job))
            return false;
        ctx->state = state_name(ctx->job.state);
        ctx->is_ended = state_is_ended(ctx->job.state);
        ctx->since_ms = MAX(MAX(ctx->job.submitted_ms, ctx->job.started_ms), ctx->job.ended_ms);
        if (subject.kind == OBJECT_JOB)
            break;
        if (!core_task(ctx->core, subject.run, subject.task, &ctx->task))
            return false;
        ctx->state = state_name(ctx->task.state);
        return subject.attempt <= ctx->task.attempts;
    case OBJECT_WORKER:
        if (!core_worker(ctx->core, subject.id, &ctx->worker))
            return false;
        ctx->state = worker_state_name(ctx->worker.state);
        ctx->is_ended = ctx->worker.state == WORKER_LOST;
        ctx->since_ms = MAX(ctx->worker.joined_ms, ctx->worker.lost_ms);
        break;
    case OBJECT_BLOCK:
        if (!core_block(ctx->core, subject.id, &ctx->block))
            return false;
        ctx->state = block_state_name(ctx->block.state);
        ctx->is_ended = block_state_is_ended(ctx->block.state);
        ctx->since_ms = MAX(MAX(ctx->block.requested_ms, ctx->block.queued_ms),
                            MAX(ctx->block.started_ms, ctx->block.ended_ms));
        break;
    case OBJECT_SITE:
        if (!core_site(ctx->core, ctx->now_ms, subject.id, &ctx->site))
            return false;
        ctx->state = site_state_name(ctx->site.state);
        ctx->since_ms = MAX(
            ctx->since_ms, service_core_ms(ctx->service, ctx->site.file.mtime_ns / MILLISECOND_NS));
        break;
    }
    return true;
}

uint32_t view_task(const struct view_context *ctx)
{
    if (ctx->subject.kind == OBJECT_TASK)
        return ctx->subject.task;
    return ctx->job.task_count == 1 ? 0 : ALL_TASKS;
}

/* ---- The views whose text the core or the service already has ---- */

static void state_show(const struct view_context *ctx, struct buf *out)
{
    buf_printf(out, "%s\n", ctx->state);
}

static void verbs_show(const struct view_context *ctx, struct buf *out)
{
    verbs_describe(ctx->subject.kind, out);
}

static void readme_show(const struct view_context *ctx, struct buf *out)
{
    buf_puts(out, "This is pilotfs: copy a job in, and it runs. Below, $Q is this folder.\n"
                  "\n"
                  "Submit    echo 'command = echo hello' > $Q/jobs/hello.job\n"
                  "          cp sweep.job list.cmds run.sbatch $Q/jobs/\n"
                  "          A job runs in the directory that you are in, so stay outside $Q.\n"
                  "\n"
                  "Watch     watch cat $Q/status              everything, and what limits it\n"
                  "          cat $Q/jobs/hello/wait           blocks until the job has ended\n"
                  "          tail -f $Q/jobs/hello/stdout     its output, live\n"
                  "          cat $Q/jobs/hello/why            why it waits, or why it failed\n"
                  "          ls $Q/by-state/failed            jobs by state\n"
                  "          cat $Q/errors                    what was refused, and why\n"
                  "\n"
                  "Cancel    echo cancel > $Q/jobs/hello/ctl  `cat` any ctl for its verbs\n"
                  "          echo 'cancel sweep-*' > $Q/ctl\n"
                  "          rm $Q/jobs/hello.job             forgets an ended job\n"
                  "\n"
                  "Cluster   echo 'provider = slurm' > $Q/sites/hpc.site\n"
                  "          echo probe > $Q/sites/hpc/ctl; cat $Q/sites/hpc/why\n"
                  "\n"
                  "report.html charts what has run. `man pilotfs` tells more.\n");
}

static void plan_show(const struct view_context *ctx, struct buf *out)
{
    core_explain_plan(ctx->core, ctx->now_ms, ctx->site.id, out);
}

static void join_show(const struct view_context *ctx, struct buf *out)
{
    service_join_file(ctx->service, ctx->site.id, out);
}

static void site_source_show(const struct view_context *ctx, struct buf *out)
{
    buf_add(out, ctx->site.text.data, ctx->site.text.len);
}

static void worker_log_show(const struct view_context *ctx, struct buf *out)
{
    service_worker_log(ctx->service, ctx->worker.id, out);
}

/* A failing disk holds up everything that has not ended, so each `why` tells of it. */
void trouble_explain(const struct view_context *ctx, struct buf *out)
{
    const char *trouble = service_trouble(ctx->service);
    if (trouble && !ctx->is_ended)
        buf_printf(out, "%s\n", trouble);
}

static void why_show(const struct view_context *ctx, struct buf *out)
{
    if (ctx->subject.kind == OBJECT_WORKER)
        core_explain_worker(ctx->core, ctx->now_ms, ctx->worker.id, out);
    else if (ctx->subject.kind == OBJECT_BLOCK)
        core_explain_block(ctx->core, ctx->now_ms, ctx->block.id, out);
    else
        core_explain_site(ctx->core, ctx->now_ms, ctx->site.id, out);
    trouble_explain(ctx, out);
}

static void text_arrived(void *context, int status, struct bytes text)
{
    struct snapshot *snapshot = context;
    buf_add(&snapshot->text, text.data, text.len);
    snapshot_finish(snapshot, status);
}

static void block_file_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    enum block_file which = snapshot->view == VIEW_SCRIPT ? BLOCK_FILE_SCRIPT : BLOCK_FILE_LOG;
    service_read_block_file(ctx->service, ctx->block.id, which, text_arrived, snapshot);
}

/* `errors`, and `events` of any subject. */
static void log_take(const struct view_context *ctx, struct snapshot *snapshot)
{
    struct subject subject = ctx->subject;
    if (subject.kind == OBJECT_ROOT) {
        struct log_window log =
            service_log(ctx->service, snapshot->view == VIEW_ERRORS ? LOG_ERRORS : LOG_EVENTS);
        snapshot->mtime_ms = MAX(log.changed_ms, ctx->since_ms);
        buf_add(&snapshot->text, log.text.data, log.text.len);
    } else {
        struct object object = { subject.kind, subject.id, subject.task };
        if (subject.kind == OBJECT_JOB || subject.kind == OBJECT_TASK)
            object.id = run_job(subject.run);
        service_events_of(ctx->service, object, &snapshot->text);
    }
    snapshot_finish(snapshot, 0);
}

/* ---- The table, and taking a snapshot ---- */

#define KIND(kind) (1U << (kind))
#define ROOT KIND(OBJECT_ROOT)
#define JOB_OR_TASK (KIND(OBJECT_JOB) | KIND(OBJECT_TASK))
#define WORKER KIND(OBJECT_WORKER)
#define BLOCK KIND(OBJECT_BLOCK)
#define SITE KIND(OBJECT_SITE)
#define FOLDER KIND(OBJECT_FOLDER)
#define ANY (ROOT | JOB_OR_TASK | WORKER | BLOCK | SITE)

static const struct view_maker {
    enum view view;
    unsigned kinds;
    show_fn *show; /* one of these three is set */
    facts_fn *facts;
    take_fn *take;
    bool is_steady; /* it does not change from moment to moment while its subject lives */
} makers[] = {
    { VIEW_STATE, ANY & ~ROOT, .show = state_show, .is_steady = true },
    { VIEW_STATUS, ROOT, .show = dashboard_show },
    { VIEW_STATUS, JOB_OR_TASK, .take = job_take },
    { VIEW_STATUS, WORKER, .facts = worker_facts },
    { VIEW_STATUS, BLOCK, .facts = block_facts },
    { VIEW_STATUS, SITE, .facts = site_facts },
    { VIEW_STATUS, FOLDER, .facts = folder_facts },
    { VIEW_STATUS_JSON, ROOT, .facts = root_facts },
    { VIEW_WHY, JOB_OR_TASK, .take = job_take },
    { VIEW_WHY, WORKER | BLOCK | SITE, .show = why_show },
    { VIEW_EVENTS, ANY, .take = log_take },
    { VIEW_CTL, ANY | FOLDER, .show = verbs_show, .is_steady = true },
    { VIEW_STDOUT, JOB_OR_TASK, .take = output_take },
    { VIEW_STDERR, JOB_OR_TASK, .take = output_take },
    { VIEW_EXIT, JOB_OR_TASK, .take = job_take, .is_steady = true },
    { VIEW_ENV, JOB_OR_TASK, .take = job_take, .is_steady = true },
    { VIEW_TASKS_TSV, JOB_OR_TASK, .take = task_table_take },
    { VIEW_RESULTS_TSV, JOB_OR_TASK, .take = result_table_take },
    { VIEW_SOURCE, KIND(OBJECT_JOB), .take = job_source_take, .is_steady = true },
    { VIEW_SOURCE, SITE, .show = site_source_show, .is_steady = true },
    { VIEW_LOG, WORKER, .show = worker_log_show },
    { VIEW_LOG, BLOCK, .take = block_file_take },
    { VIEW_SCRIPT, BLOCK, .take = block_file_take, .is_steady = true },
    { VIEW_PLAN, SITE, .show = plan_show },
    { VIEW_JOIN, SITE, .show = join_show, .is_steady = true },
    { VIEW_README, ROOT, .show = readme_show, .is_steady = true },
    { VIEW_ERRORS, ROOT, .take = log_take },
    { VIEW_REPORT_HTML, ROOT, .take = report_take },
    { VIEW_USAGE_TSV, ROOT | FOLDER, .take = usage_take },
};

struct views *views_new(struct service *service)
{
    struct views *views = xcalloc(1, sizeof *views);
    views->service = service;
    views->mounted_ms = service_now_ms(service);
    return views;
}

void views_free(struct views *views)
{
    free(views->report_cache.waiting.items);
    buf_free(&views->report_cache.page);
    free(views);
}

static const struct view_maker *maker_find(enum view view, enum object_kind kind)
{
    /* Except at the root, status.json has the same facts as status. */
    if (view == VIEW_STATUS_JSON && kind != OBJECT_ROOT)
        view = VIEW_STATUS;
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
    const struct view_maker *maker = maker_find(request.view, request.subject.kind);
    struct view_context ctx;
    if (!maker || !view_context_find(request.views, request.subject, &ctx)) {
        if (snapshot->next_run)
            output_start_anew(snapshot);
        else
            snapshot_finish(snapshot, -ENOENT);
        return;
    }
    snapshot->is_final = ctx.is_ended;
    snapshot->mtime_ms = maker->is_steady || ctx.is_ended ? ctx.since_ms : ctx.now_ms;
    if (maker->take) {
        maker->take(&ctx, snapshot);
        return;
    }
    if (maker->facts) {
        struct facts facts = facts_begin(snapshot->view, &snapshot->text);
        maker->facts(&ctx, &facts);
        facts_end(&facts);
    } else {
        maker->show(&ctx, &snapshot->text);
    }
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

/* ---- When a snapshot has gone stale ---- */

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
static uint64_t mount_stamp(const struct view_context *ctx)
{
    struct summary summary;
    core_summary(ctx->core, &summary);
    uint64_t stamp = service_trouble(ctx->service) != NULL;
    if (!summary.tasks[STATE_RUNNING])
        return stamp_mix(stamp, summary.version);
    for (int state = 0; state < STATE_COUNT; state++)
        stamp = stamp_mix(stamp, summary.jobs[state]);
    for (int state = 0; state < BLOCK_STATE_COUNT; state++)
        stamp = stamp_mix(stamp, summary.blocks[state]);
    return stamp;
}

/* A running array's version never rests either, so only what a user can change counts. */
static uint64_t job_stamp(const struct view_context *ctx)
{
    const struct job_info *job = &ctx->job;
    uint64_t stamp = stamp_mix(job->run, ctx->task.attempts);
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
    struct view_context ctx;
    if (!view_context_find(views, subject, &ctx))
        return 0;
    uint64_t stamp = (uintptr_t)ctx.state;
    if (KIND(subject.kind) & JOB_OR_TASK) {
        stamp = stamp_mix(stamp, job_stamp(&ctx));
        if (ctx.is_ended || view_is_live(view) || view == VIEW_TASKS_TSV ||
            view == VIEW_RESULTS_TSV)
            return stamp;
    }
    return stamp_mix(stamp, mount_stamp(&ctx));
}
