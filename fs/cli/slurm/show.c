/* What `scontrol show` prints of jobs, partitions and the configuration. */
#include "fs/cli/slurm/internal.h"

#define NEW_LINE     \
    {                \
        .name = NULL \
    }
#define OPTION(key, name)                       \
    {                                           \
        key, .option = (name), .none = "(null)" \
    }

static void value_user_with_id(const struct slurm_task *task, struct buf *out)
{
    value_user(task, out);
    buf_puts(out, "(");
    value_uid(task, out);
    buf_puts(out, ")");
}

static void value_group_with_id(const struct slurm_task *task, struct buf *out)
{
    value_group(task, out);
    buf_puts(out, "(");
    value_gid(task, out);
    buf_puts(out, ")");
}

static void value_throttle(const struct slurm_task *task, struct buf *out)
{
    buf_printf(out, "%d", task->row->max_running);
}

/* Slurm's keys, in its order and on its lines, less those that mean nothing within a block. */
static const struct field job_fields[] = {
    { "JobId", .value = value_raw_id },
    { "ArrayJobId", .value = value_array_id },
    { "ArrayTaskId", .value = value_index },
    { "ArrayTaskThrottle", .value = value_throttle },
    { "JobName", .value = value_name },
    NEW_LINE,
    { "UserId", .value = value_user_with_id },
    { "GroupId", .value = value_group_with_id },
    NEW_LINE,
    { "Priority", .value = value_priority },
    { "Nice", .option = "nice", .none = "0" },
    OPTION("Account", "account"),
    OPTION("QOS", "qos"),
    NEW_LINE,
    { "JobState", .value = value_state },
    { "Reason", .value = value_reason },
    OPTION("Dependency", "dependency"),
    NEW_LINE,
    { "Requeue", .value = value_requeue },
    { "Restarts", .value = value_restarts },
    { "BatchFlag", .none = "1" },
    { "ExitCode", .value = value_exit },
    NEW_LINE,
    { "RunTime", .value = value_elapsed },
    { "TimeLimit", value_limit, .none = "UNLIMITED" },
    { "TimeMin", .option = "time-min", .none = "N/A" },
    NEW_LINE,
    { "SubmitTime", .value = value_submitted },
    NEW_LINE,
    { "StartTime", value_started, .none = "Unknown" },
    { "EndTime", value_expected_end, .none = "Unknown" },
    { "Deadline", .option = "deadline", .none = "N/A" },
    NEW_LINE,
    { "Partition", .value = value_partition },
    NEW_LINE,
    OPTION("ReqNodeList", "nodelist"),
    OPTION("ExcNodeList", "exclude"),
    NEW_LINE,
    { "NodeList", .value = value_hosts },
    NEW_LINE,
    { "BatchHost", .value = value_first_host },
    NEW_LINE,
    { "NumNodes", .value = value_nodes },
    { "NumCPUs", .value = value_cpus },
    { "NumTasks", .value = value_ranks },
    { "CPUs/Task", .value = value_cpus_per_task },
    NEW_LINE,
    { "TRES", .value = value_tres },
    NEW_LINE,
    { "MinCPUsNode", .value = value_cpus_per_task },
    { "MinMemoryNode", .value = value_node_memory },
    { "MinMemoryCPU", .value = value_node_memory },
    NEW_LINE,
    OPTION("Features", "constraint"),
    NEW_LINE,
    { "Command", value_command, .none = "(null)" },
    NEW_LINE,
    { "WorkDir", value_cwd, .none = "(null)" },
    NEW_LINE,
    { "Comment", .option = "comment" },
    NEW_LINE,
    { "StdErr", value_error, .none = "(null)" },
    NEW_LINE,
    { "StdIn", value_input, .none = "/dev/null" },
    NEW_LINE,
    { "StdOut", value_output, .none = "(null)" },
};

static bool field_applies(const struct field *field, const struct slurm_task *task)
{
    const struct slurm_options *options = &task->labels->options;
    if (text_starts(field->name, "Array"))
        return task->row->array_id && (field->value != value_throttle || task->row->max_running);
    if (field->value == value_node_memory)
        return text_equal(field->name, "MinMemoryCPU") ==
               !!slurm_options_find(options, "mem-per-cpu");
    if (field->value == value_first_host)
        return task->row->hosts;
    return !text_equal(field->name, "Comment") || slurm_options_find(options, "comment");
}

static const char *line_break(const struct invocation *call)
{
    return option_is_given(call, "oneliner") ? " " : "\n   ";
}

static void record_end(const struct invocation *call)
{
    fputs(option_is_given(call, "oneliner") ? "\n" : "\n\n", stdout);
}

static void task_show(const struct invocation *call, const struct slurm_task *task)
{
    struct buf text = { 0 };
    const char *gap = "";
    for (const struct field *field = job_fields; field < job_fields + COUNT_OF(job_fields);
         field++) {
        if (!field->name) {
            gap = line_break(call);
        } else if (field_applies(field, task)) {
            buf_printf(&text, "%s%s=", gap, field->name);
            field_add(field, task, &text);
            gap = " ";
        }
    }
    fputs(text.data, stdout);
    record_end(call);
    buf_free(&text);
}

int job_show(struct invocation *call)
{
    struct job_listing listing;
    call->question.wants_history = true;
    call->question.ended_within_ms = call->ids_given ? 0 : JOB_AGE_MS;
    int status = listing_fetch(call, &listing);
    if (!status && !listing.rows.count) {
        fputs(call->ids_given ? "slurm_load_jobs error: Invalid job id specified\n"
                              : "No jobs in the system\n",
              call->ids_given ? stderr : stdout);
        status = call->ids_given ? EXIT_FAILURE : EXIT_SUCCESS;
    }
    /* The last task of an array has the array's id. As in Slurm it comes first, so it finds itself.
     */
    for (int is_first_pass = 1; is_first_pass >= 0 && !status; is_first_pass--) {
        VEC_FOREACH(row, &listing.rows) {
            for (uint32_t offset = 0; offset <= row->row.more; offset++) {
                struct slurm_task task = listing_task(&listing, row, offset);
                if ((call->ids_given && task.id == row->row.array_id) == is_first_pass)
                    task_show(call, &task);
            }
        }
    }
    listing_free(&listing);
    return status;
}

int partitions_fetch(struct invocation *call, struct job_listing *listing)
{
    call->question.wants_partitions = true;
    int status = listing_fetch(call, listing);
    VEC_PUSH(&listing->partitions);
    struct slurm_partition *all = listing->partitions.items;
    memmove(all + 1, all, (listing->partitions.count - 1) * sizeof *all);
    *all = (struct slurm_partition){ .name = SLURM_NO_NAME };
    for (size_t i = 1; i < listing->partitions.count; i++)
        for (size_t before = 0; before < i; before++)
            if (text_equal(all[before].name, all[i].name))
                all[i].name = NULL;
    return status;
}

static void partition_show(const struct invocation *call, const struct slurm_partition *partition)
{
    struct buf nodes = { 0 }, time = { 0 };
    if (partition->max_nodes)
        buf_printf(&nodes, "%d", partition->max_nodes);
    if (partition->max_time_ms)
        clock_text_add(&time, partition->max_time_ms);
    const char *gap = line_break(call);
    printf("PartitionName=%s%sDefault=%s%sMaxNodes=%s MaxTime=%s%sState=UP", partition->name, gap,
           text_equal(partition->name, SLURM_NO_NAME) ? "YES" : "NO", gap,
           nodes.data ?: "UNLIMITED", time.data ?: "UNLIMITED", gap);
    record_end(call);
    buf_free(&nodes);
    buf_free(&time);
}

int partitions_show(struct invocation *call, const char *name_or_null)
{
    struct job_listing listing;
    int status = partitions_fetch(call, &listing);
    bool is_found = false;
    VEC_FOREACH(partition, &listing.partitions) {
        if (status || !partition->name ||
            (name_or_null && !text_equal(partition->name, name_or_null)))
            continue;
        partition_show(call, partition);
        is_found = true;
    }
    listing_free(&listing);
    if (status || is_found)
        return status;
    real_become(call);
    printf("Partition %s not found\n", name_or_null);
    return EXIT_FAILURE;
}

/* What tools look for. The scheduler is asked all the same, so that its absence shows. */
int config_show(struct invocation *call)
{
    struct job_listing listing;
    struct buf now = { 0 };
    int status = partitions_fetch(call, &listing);
    date_text_add(&now, listing.now_ms);
    if (!status)
        printf("Configuration data as of %s\n"
               "ClusterName             = " SLURM_NO_NAME "\n"
               "MaxArraySize            = %d\n"
               "MinJobAge               = %" PRId64 " sec\n",
               buf_text(&now), MAX_TASKS, JOB_AGE_MS / SECOND_MS);
    buf_free(&now);
    listing_free(&listing);
    return status;
}
