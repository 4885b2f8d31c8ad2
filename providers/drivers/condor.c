/*
 * The `condor` provider: HTCondor. The script's #CONDOR lines are the submit description, so that
 * one file shows all that was submitted. It has no queues or whole nodes; several nodes are a job
 * of the parallel universe, which runs the script on each.
 */
#include "providers/drivers/driver.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum job_status {
    STATUS_IDLE = 1,
    STATUS_COMPLETED = 4,
    STATUS_HELD = 5,
};

static void ask_node(struct pilot_script *script)
{
    struct node_size node = request_node(script->request);
    if (!script_overrides(script, "request_cpus"))
        script->cpus = node.cpus;
    script_option(script, "request_cpus", "request_cpus = %d", node.cpus);
    if (node.memory_bytes)
        script_option(script, "request_memory", "request_memory = %" PRId64 "M",
                      howmany(node.memory_bytes, MIB));
    if (node.gpus)
        script_option(script, "request_gpus", "request_gpus = %d", node.gpus);
}

static int add_directives(struct pilot_script *script, struct error *error)
{
    const struct block_request *request = script->request;
    script_option(script, "universe", "universe = %s", request->nodes > 1 ? "parallel" : "vanilla");
    if (request->nodes > 1) {
        script_option(script, "machine_count", "machine_count = %d", request->nodes);
        script_option(script, "", "+ParallelShutdownPolicy = \"WAIT_FOR_ALL\"");
    }
    script_option(script, "", "executable = %u.sh", script->block);
    script_option(script, "should_transfer_files", "should_transfer_files = NO");
    script_option(script, "", "error = %u.out", script->block);
    if (request_only_host(request))
        script_option(script, "requirements", "requirements = Machine == \"%s\"", request->host);
    ask_node(script);
    if (request->account)
        script_option(script, "accounting_group", "accounting_group = %s", request->account);
    script_option(script, "allowed_execute_duration", "allowed_execute_duration = %" PRId64,
                  howmany(request->walltime_ms + MINUTE_MS, SECOND_MS));
    /* An evicted job would go back to the queue, to start a worker that the mount has given up. */
    script_option(script, "periodic_remove",
                  "periodic_remove = JobStatus == 1 && NumJobStarts > 0");
    return 0;
}

/* CLUSTER.0 - CLUSTER.0 */
static const char *parse_id(char *text)
{
    char *id = text_last_line(text), *dot = strchr(id, '.');
    if (dot)
        *dot = '\0';
    return dot && text_is_number(id) ? id : NULL;
}

static enum batch_state state_of(int status)
{
    if (status == STATUS_IDLE)
        return BATCH_QUEUED;
    if (status == STATUS_HELD)
        return BATCH_REFUSED;
    return status == STATUS_COMPLETED ? BATCH_GONE : BATCH_RUNNING;
}

static bool parse_poll(char *text, struct batch_job_list *jobs)
{
    for (char *line; (line = text_next_line(&text));) {
        const char *id = text_next_word(&line), *name = text_next_word(&line);
        const char *status = text_next_word(&line);
        if (!text_is_number(id) || !text_is_number(status))
            return false;
        struct batch_job_status *job = batch_jobs_add(jobs, id, name, state_of(text_count(status)));
        if (job->state == BATCH_REFUSED)
            job->words = xasprintf("held: %s", line);
    }
    return true;
}

const struct driver condor_driver = {
    .submit = { "`condor_submit`", "{ sed -n 's/^#CONDOR //p' \"$script\"; echo queue; } |\n"
                                   "    condor_submit -terse -batch-name \"$name\" -" },
    .poll = { "`condor_q`", "condor_q -constraint \"regexp(\\\"^$prefix\\\", JobBatchName)\""
                            " -af ClusterId JobBatchName JobStatus HoldReason" },
    .cancel = { "`condor_rm`", "condor_rm ${insist:+-forcex} \"$@\"" },
    .prefix = "#CONDOR",
    .writes_own_log = true,
    .add_directives = add_directives,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
