/* The views that are text which the core or the service already has. */
#include "fs/views/takers.h"

void state_show(const struct scene *scene, struct buf *out)
{
    buf_printf(out, "%s\n", scene->state);
}

void verbs_show(const struct scene *scene, struct buf *out)
{
    verbs_describe(scene->subject.kind, out);
}

void readme_show(const struct scene *scene, struct buf *out)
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

void plan_show(const struct scene *scene, struct buf *out)
{
    core_explain_plan(scene->core, scene->now_ms, scene->site.id, out);
}

void join_show(const struct scene *scene, struct buf *out)
{
    service_join_file(scene->service, scene->site.id, out);
}

void site_source_show(const struct scene *scene, struct buf *out)
{
    buf_add(out, scene->site.text.data, scene->site.text.len);
}

void worker_log_show(const struct scene *scene, struct buf *out)
{
    service_worker_log(scene->service, scene->worker.id, out);
}

/* A failing disk holds up everything that has not ended, so each `why` tells of it. */
void trouble_explain(const struct scene *scene, struct buf *out)
{
    const char *trouble = service_trouble(scene->service);
    if (trouble && !scene->is_ended)
        buf_printf(out, "%s\n", trouble);
}

void worker_why_show(const struct scene *scene, struct buf *out)
{
    core_explain_worker(scene->core, scene->now_ms, scene->worker.id, out);
    trouble_explain(scene, out);
}

void block_why_show(const struct scene *scene, struct buf *out)
{
    core_explain_block(scene->core, scene->now_ms, scene->block.id, out);
    trouble_explain(scene, out);
}

void site_why_show(const struct scene *scene, struct buf *out)
{
    core_explain_site(scene->core, scene->now_ms, scene->site.id, out);
    trouble_explain(scene, out);
}

static void text_arrived(void *context, int status, struct bytes text)
{
    struct snapshot *snapshot = context;
    buf_add(&snapshot->text, text.data, text.len);
    snapshot_finish(snapshot, status);
}

void block_file_take(const struct scene *scene, struct snapshot *snapshot)
{
    enum block_file which = snapshot->view == VIEW_SCRIPT ? BLOCK_FILE_SCRIPT : BLOCK_FILE_LOG;
    service_read_block_file(scene->service, scene->block.id, which, text_arrived, snapshot);
}

static void log_take(const struct scene *scene, enum log_kind kind, struct snapshot *snapshot)
{
    struct log_window log = service_log(scene->service, kind);
    snapshot->mtime_ms = MAX(log.changed_ms, scene->since_ms);
    text_arrived(snapshot, 0, log.text);
}

void errors_take(const struct scene *scene, struct snapshot *snapshot)
{
    log_take(scene, LOG_ERRORS, snapshot);
}

void events_take(const struct scene *scene, struct snapshot *snapshot)
{
    struct subject subject = scene->subject;
    if (subject.kind == OBJECT_ROOT) {
        log_take(scene, LOG_EVENTS, snapshot);
        return;
    }
    struct object object = { subject.kind, subject.id, subject.task };
    if (subject.kind == OBJECT_JOB || subject.kind == OBJECT_TASK)
        object.id = run_job(subject.run);
    service_events_of(scene->service, object, &snapshot->text);
    snapshot_finish(snapshot, 0);
}
