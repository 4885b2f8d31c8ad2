/* sacct. A task that has run has two rows, as in Slurm: the job's, and that of its batch step. */
#include "fs/cli/slurm/internal.h"

#include "pilotfs/service.h"

#include <strings.h>
#include <unistd.h>

#define PLAIN_FIELDS "JobID,JobName,Partition,Account,AllocCPUS,State,ExitCode"
#define BRIEF_FIELDS "JobID,State,ExitCode"
#define MAX_WIDTH 10000

static const struct option options[] = { { "account", required_argument, NULL, 'A' },
                                         { "accounts", required_argument, NULL, 'A' },
                                         { "allclusters", no_argument, NULL, 'L' },
                                         { "allocations", no_argument, NULL, 'X' },
                                         { "allusers", no_argument, NULL, 'a' },
                                         { "brief", no_argument, NULL, 'b' },
                                         { "clusters", required_argument, NULL, 'M' },
                                         { "endtime", required_argument, NULL, 'E' },
                                         { "format", required_argument, NULL, 'o' },
                                         { "fields", required_argument, NULL, 'o' },
                                         { "help", no_argument, NULL, 'h' },
                                         { "helpformat", no_argument, NULL, 'e' },
                                         { "jobs", required_argument, NULL, 'j' },
                                         { "nodelist", required_argument, NULL, 'N' },
                                         { "noheader", no_argument, NULL, 'n' },
                                         { "parsable", no_argument, NULL, 'p' },
                                         { "parsable2", no_argument, NULL, 'P' },
                                         { "partition", required_argument, NULL, 'r' },
                                         { "qos", required_argument, NULL, 'q' },
                                         { "starttime", required_argument, NULL, 'S' },
                                         { "state", required_argument, NULL, 's' },
                                         { "user", required_argument, NULL, 'u' },
                                         { "uid", required_argument, NULL, 'u' },
                                         { "name", required_argument, NULL, LONG_ONLY },
                                         { "delimiter", required_argument, NULL, LONG_ONLY + 1 },
                                         { "units", required_argument, NULL, LONG_ONLY + 2 },
                                         { "array", no_argument, NULL, LONG_ONLY + 3 },
                                         { "local", no_argument, NULL, LONG_ONLY + 4 },
                                         HELP_OPTIONS };

static void value_state_and_cause(const struct slurm_task *task, struct buf *out)
{
    value_state(task, out);
    if (task->row->state == STATE_CANCELLED && task->row->reason == REASON_USER && !task->is_step)
        buf_printf(out, " by %u", getuid());
}

/* Slurm's accounts keep only why a job waited. */
static void value_wait_reason(const struct slurm_task *task, struct buf *out)
{
    if (slurm_state_of(task->row) == SLURM_PENDING || task->row->reason == REASON_DEPENDENCY)
        value_reason(task, out);
}

static void value_start_or_none(const struct slurm_task *task, struct buf *out)
{
    if (task->row->started_ms)
        value_started(task, out);
    else if (state_is_ended(task->row->state))
        buf_puts(out, "None");
}

#define HISTORY .flags = FIELD_HISTORY
#define JOB_ONLY .flags = FIELD_JOB_ONLY

static const struct field fields[] = {
    { "Account", .option = "account", .width = 10 },
    { "AllocCPUS", value_cpus, .width = 10, HISTORY },
    { "AllocNodes", value_nodes, .width = 10, HISTORY },
    { "AllocTRES", value_tres, .width = 10, HISTORY },
    { "Cluster", value_cluster, .width = 10 },
    { "Comment", .option = "comment", .width = 14, JOB_ONLY },
    { "Constraints", .option = "constraint", .width = 19, JOB_ONLY },
    { "CPUTime", value_cpu_time, .width = 10, HISTORY },
    { "CPUTimeRAW", value_cpu_seconds, .width = 10, HISTORY },
    { "Elapsed", value_elapsed, .width = 10, HISTORY },
    { "ElapsedRaw", value_elapsed_seconds, .width = 10, HISTORY },
    { "End", value_ended, .none = "Unknown", .width = 19, HISTORY },
    { "ExitCode", value_exit, .width = 8 },
    { "GID", value_gid, .width = 6, JOB_ONLY },
    { "Group", value_group, .width = 9, JOB_ONLY },
    { "JobID", value_id, .width = -12 },
    { "JobIDRaw", value_raw_id, .width = -12 },
    { "JobName", value_name, .width = 10 },
    { "MaxRSS", value_max_rss, .width = 10, .flags = FIELD_HISTORY | FIELD_STEP_ONLY },
    { "NCPUS", value_cpus, .width = 10, HISTORY },
    { "NNodes", value_nodes, .width = 8, HISTORY },
    { "NodeList", value_hosts, .none = "None assigned", .width = 15, HISTORY },
    { "NTasks", .none = "1", .width = 8, .flags = FIELD_STEP_ONLY },
    { "Partition", value_partition, .width = 10, JOB_ONLY },
    { "Priority", value_priority, .width = 10, JOB_ONLY },
    { "QOS", .option = "qos", .width = 10, JOB_ONLY },
    { "Reason", value_wait_reason, .none = "None", .width = 22, JOB_ONLY },
    { "ReqCPUS", value_cpus, .width = 8 },
    { "ReqMem", value_memory, .width = 10, JOB_ONLY },
    { "ReqNodes", value_nodes, .width = 8 },
    { "ReqTRES", value_tres, .width = 10, JOB_ONLY },
    { "Reservation", .option = "reservation", .width = 20, JOB_ONLY },
    { "Restarts", value_restarts, .width = 8, JOB_ONLY },
    { "Start", value_start_or_none, .none = "Unknown", .width = 19, HISTORY },
    { "State", value_state_and_cause, .width = 10 },
    { "Submit", value_submitted, .width = 19 },
    { "Timelimit", value_limit, .none = "UNLIMITED", .width = 10, JOB_ONLY },
    { "TimelimitRaw", value_limit_minutes, .none = "UNLIMITED", .width = 10, JOB_ONLY },
    { "TotalCPU", value_cpu_used, .width = 10, HISTORY },
    { "UID", value_uid, .width = 6, JOB_ONLY },
    { "User", value_user, .width = 9, JOB_ONLY },
    { "WCKey", .option = "wckey", .width = 10, JOB_ONLY },
    { "WorkDir", value_cwd, .width = 20, JOB_ONLY },
};

struct account_table {
    VEC(struct field) columns;
    const char *delimiter; /* NULL for columns of fixed widths */
    bool has_last_delimiter;
    char unit;
    int64_t until_ms;
    struct strings steps_only; /* the ids that were given with .batch */
    struct task_filter filter;
};

/* ---- The command line ---- */

static int fields_list(void)
{
    for (size_t i = 0; i < COUNT_OF(fields); i++)
        printf("%-19s%c", fields[i].name, i % 4 == 3 || i + 1 == COUNT_OF(fields) ? '\n' : ' ');
    return EXIT_SUCCESS;
}

/* As in Slurm, a name may be cut short. */
static const struct field *field_find(const char *name)
{
    const struct field *found = NULL;
    for (const struct field *field = fields; *name && field < fields + COUNT_OF(fields); field++)
        if (strcasecmp(name, field->name) == 0 ||
            (!found && strncasecmp(name, field->name, strlen(name)) == 0))
            found = field;
    return strcasecmp(name, "job") == 0 ? field_find("JobID") : found;
}

static int columns_add(const struct invocation *call, const char *list, struct account_table *table)
{
    struct strings words = { 0 };
    int status = EXIT_SUCCESS;
    commas_split(list, &words);
    VEC_FOREACH(word, &words) {
        char *width = *word;
        const char *name = text_trim(strsep(&width, "%"));
        const struct field *field = field_find(name);
        if (field) {
            long chosen = width ? strtol(width, NULL, 10) : 0;
            struct field *column = VEC_PUSH(&table->columns);
            *column = *field;
            column->width = (int)MIN(MAX(chosen, -MAX_WIDTH), MAX_WIDTH) ?: field->width;
            /* Our ids have ten digits, so an array's would be cut to the same text. */
            if (!chosen && (field->value == value_id || field->value == value_raw_id))
                column->flags |= FIELD_UNCUT;
        } else if (strcasecmp(name, "all") == 0) {
            for (size_t i = 0; i < COUNT_OF(fields); i++)
                columns_add(call, fields[i].name, table);
        } else {
            status = slurm_fail(call,
                                "Invalid field requested: \"%s\"; --helpformat lists those "
                                "that pilotfs has",
                                name);
        }
    }
    strings_free(&words);
    return status;
}

static int columns_read(struct invocation *call, struct account_table *table)
{
    int status = EXIT_SUCCESS;
    if (option_is_given(call, "brief"))
        columns_add(call, BRIEF_FIELDS, table);
    else
        option_default(call, "format", "SACCT_FORMAT");
    VEC_FOREACH(option, &call->options)
        if (text_equal(option->name, "format"))
            status = status ?: columns_add(call, option->value, table);
    if (!table->columns.count)
        columns_add(call, PLAIN_FIELDS, table);
    /* Snakemake asks this of its whole run, and then looks for the tasks of an array as N_I. */
    struct field *first = table->columns.items;
    if (option_is_given(call, "name") && !call->ids_given && table->columns.count == 2 &&
        first[0].value == value_raw_id && first[1].value == value_state_and_cause)
        first->value = value_id;
    table->has_last_delimiter = !option_is_given(call, "parsable2");
    if (option_is_given(call, "parsable") || option_is_given(call, "parsable2"))
        table->delimiter = option_value(call, "delimiter") ?: "|";
    const char *unit = option_value(call, "units");
    if (unit && (strlen(unit) != 1 || !strchr("KMGTPkmgtp", *unit)))
        return slurm_fail(call, "--units takes one of K, M, G, T and P");
    table->unit = (char)(unit ? *unit & ~0x20 : 0);
    return status;
}

static int time_read(const struct invocation *call, const char *text, int64_t *ms)
{
    struct slurm_date date;
    struct error error;
    if (slurm_date_parse(text, &date, &error) < 0)
        return slurm_fail(call, "Invalid time specification: %s", error.text);
    *ms = slurm_date_ms(&date, clock_read_ms(CLOCK_REALTIME), true);
    return EXIT_SUCCESS;
}

/* Slurm's defaults. An end of "now" is none, so that two hosts' clocks cannot hide a new job. */
static int window_read(struct invocation *call, struct account_table *table)
{
    const char *start = option_value(call, "starttime"), *end = option_value(call, "endtime");
    int64_t *since_ms = &call->question.ended_since_ms;
    int status = EXIT_SUCCESS;
    table->until_ms = NEVER_MS;
    if (start || (!call->ids_given && !option_is_given(call, "state")))
        status = time_read(call, start ?: "today", since_ms);
    else if (!call->ids_given)
        *since_ms = NEVER_MS;
    if (end && strcasecmp(end, "now") != 0)
        status = status ?: time_read(call, end, &table->until_ms);
    return status;
}

/* Only the batch step is recorded, so any other has no row. */
static bool job_read(struct invocation *call, char *word, struct account_table *table)
{
    char *dot = slurm_id_is_ours(strtoull(word, NULL, 10)) ? strchr(word, '.') : NULL;
    if (dot && strcmp(dot, ".batch") != 0) {
        call->ids_given++;
        return true;
    }
    if (dot) {
        *dot = '\0';
        strings_add(&table->steps_only, word);
    }
    return ids_read(call, word);
}

static int jobs_read(struct invocation *call, struct account_table *table)
{
    struct strings words = { 0 };
    int status = EXIT_SUCCESS;
    VEC_FOREACH(option, &call->options)
        if (text_equal(option->name, "jobs"))
            commas_split(option->value, &words);
    VEC_FOREACH(word, &words)
        if (!job_read(call, *word, table))
            status = slurm_fail(call, "Bad job/step specified: %s", *word);
    strings_free(&words);
    return status;
}

/* ---- Printing ---- */

enum account_line {
    LINE_NAMES,
    LINE_DASHES,
    LINE_VALUES
};

static void line_print(const struct account_table *table, enum account_line kind,
                       const struct slurm_task *task, struct buf *line)
{
    buf_clear(line);
    VEC_FOREACH(column, &table->columns) {
        size_t start = line->len, end = start + (size_t)abs(column->width);
        if (kind == LINE_VALUES)
            field_add(column, task, line);
        else if (kind == LINE_NAMES)
            buf_puts(line, column->name);
        while (kind == LINE_DASHES && line->len < end)
            buf_puts(line, "-");
        if (!table->delimiter && line->len > end && !(column->flags & FIELD_UNCUT)) {
            line->len = end - (kind == LINE_VALUES);
            buf_puts(line, kind == LINE_VALUES ? "+" : "");
        }
        if (!table->delimiter)
            cell_pad(line, start, column->width);
        if (table->has_last_delimiter || column + 1 < table->columns.items + table->columns.count)
            buf_puts(line, table->delimiter ?: " ");
    }
    buf_puts(line, "\n");
    fwrite(line->data, 1, line->len, stdout);
}

static void task_print(const struct invocation *call, const struct account_table *table,
                       struct slurm_task task, struct buf *line)
{
    buf_clear(line);
    if (table->steps_only.count)
        value_id(&task, line);
    bool has_job_row = !strings_has(&table->steps_only, buf_text(line));
    bool has_steps = !option_is_given(call, "allocations");
    task.unit = table->unit;
    if (has_job_row || !has_steps)
        line_print(table, LINE_VALUES, &task, line);
    task.is_step = true;
    if (has_steps && task.row->attempts && slurm_state_of(task.row) != SLURM_PENDING)
        line_print(table, LINE_VALUES, &task, line);
}

static int table_print(struct invocation *call, const struct account_table *table)
{
    struct job_listing listing;
    struct buf line = { 0 };
    call->question.wants_history = option_is_given(call, "nodelist");
    VEC_FOREACH(column, &table->columns)
        call->question.wants_history |= column->flags & FIELD_HISTORY;
    int status = listing_fetch(call, &listing);
    if (!status && !option_is_given(call, "noheader")) {
        line_print(table, LINE_NAMES, NULL, &line);
        if (!table->delimiter)
            line_print(table, LINE_DASHES, NULL, &line);
    }
    VEC_FOREACH(row, &listing.rows) {
        struct slurm_task first = listing_task(&listing, row, 0);
        if (status || row->row.submitted_ms / SECOND_MS > table->until_ms / SECOND_MS ||
            !filter_passes(&table->filter, &first))
            continue;
        for (uint32_t offset = 0; offset <= row->row.more; offset++)
            task_print(call, table, listing_task(&listing, row, offset), &line);
    }
    buf_free(&line);
    listing_free(&listing);
    return status ?: foreign_list(call);
}

int sacct_run(struct invocation *call)
{
    command_line_read(call, options);
    if (help_show(call))
        return EXIT_SUCCESS;
    if (option_is_given(call, "helpformat"))
        return fields_list();
    struct account_table table = { 0 };
    int status = jobs_read(call, &table);
    if (!status && call->ids_given && call->foreign_ids.count == call->ids_given)
        real_become(call);
    if (call->fault)
        status = slurm_fail(call, "%s", call->fault);
    else if (call->operands.count)
        status = slurm_fail(call, "Unknown argument: %s", call->operands.items[0]);
    status = status ?: columns_read(call, &table) ?: window_read(call, &table);
    status = status ?: filter_make(call, ALL_STATES, &table.filter) ?: table_print(call, &table);
    free(table.columns.items);
    strings_free(&table.steps_only);
    filter_free(&table.filter);
    return status;
}
