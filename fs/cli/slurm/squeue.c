/* squeue. An array has a row for each task, as with -r, since some tools do not expand ranges. */
#include "fs/cli/slurm/internal.h"

#include <strings.h>
#include <unistd.h>

#define PLAIN_FORMAT "%.18i %.9P %.8j %.8u %.2t %.10M %.6D %R"
#define LONG_FORMAT "%.18i %.9P %.8j %.8u %.8T %.10M %.9l %.6D %R"
#define START_FORMAT "%.18i %.9P %.8j %.8u %.2t %.19S %.6D %20Y %R"
#define NAMED_WIDTH 20
#define MAX_WIDTH 10000

static const struct option options[] = { { "account", required_argument, NULL, 'A' },
                                         { "all", no_argument, NULL, 'a' },
                                         { "array", no_argument, NULL, 'r' },
                                         { "clusters", required_argument, NULL, 'M' },
                                         { "format", required_argument, NULL, 'o' },
                                         { "Format", required_argument, NULL, 'O' },
                                         { "iterate", required_argument, NULL, 'i' },
                                         { "jobs", optional_argument, NULL, 'j' },
                                         { "long", no_argument, NULL, 'l' },
                                         { "name", required_argument, NULL, 'n' },
                                         { "nodelist", required_argument, NULL, 'w' },
                                         { "noheader", no_argument, NULL, 'h' },
                                         { "partition", required_argument, NULL, 'p' },
                                         { "partitions", required_argument, NULL, 'p' },
                                         { "qos", required_argument, NULL, 'q' },
                                         { "reservation", required_argument, NULL, 'R' },
                                         { "sort", required_argument, NULL, 'S' },
                                         { "state", required_argument, NULL, 't' },
                                         { "states", required_argument, NULL, 't' },
                                         { "user", required_argument, NULL, 'u' },
                                         { "users", required_argument, NULL, 'u' },
                                         { "me", no_argument, NULL, LONG_ONLY },
                                         { "only-job-state", no_argument, NULL, LONG_ONLY + 1 },
                                         { "start", no_argument, NULL, LONG_ONLY + 2 },
                                         { "local", no_argument, NULL, LONG_ONLY + 3 },
                                         { "noconvert", no_argument, NULL, LONG_ONLY + 4 },
                                         HELP_OPTIONS };

#define COLUMN(letter_, header_) .letter = (letter_), .header = (header_)
#define OPTION(name) .option = (name), .none = "(null)"
#define HISTORY .flags = FIELD_HISTORY
#define DURATION .flags = FIELD_HISTORY | FIELD_UNCUT

static const struct field fields[] = {
    { "Account", COLUMN('a', "ACCOUNT"), OPTION("account") },
    { "ArrayJobID", value_array_id, COLUMN('F', "ARRAY_JOB_ID") },
    { "ArrayTaskID", value_index, COLUMN('K', "ARRAY_TASK_ID"), .none = "N/A" },
    { "BatchHost", value_first_host, COLUMN('B', "EXEC_HOST"), .none = "n/a", HISTORY },
    { "Cluster", value_cluster, COLUMN(0, "CLUSTER") },
    { "Command", value_command, COLUMN('o', "COMMAND"), .none = "(null)" },
    { "Comment", COLUMN('k', "COMMENT"), OPTION("comment") },

    { "Cores", COLUMN('I', "CORES_PER_SOCKET"), .option = "cores-per-socket", .none = "*" },
    { "cpus-per-task", value_cpus_per_task, COLUMN(0, "CPUS_PER_TASK") },
    { "Dependency", COLUMN('E', "DEPENDENCY"), OPTION("dependency") },
    { "EndTime", value_expected_end, COLUMN('e', "END_TIME"), .none = "N/A", HISTORY },
    { "ExcNodes", COLUMN('x', "EXC_NODES"), .option = "exclude" },
    { "exit_code", value_wait_status, COLUMN(0, "EXIT_CODE") },
    { "Feature", COLUMN('f', "FEATURES"), OPTION("constraint") },
    { "Gres", value_gres, COLUMN(0, "TRES_PER_NODE"), .none = "N/A" },
    { "GroupID", value_gid, COLUMN('G', "GROUP") },
    { "GroupName", value_group, COLUMN('g', "GROUP") },
    { "JobArrayID", value_id, COLUMN('i', "JOBID") },
    { "JobID", value_raw_id, COLUMN('A', "JOBID") },
    { "Licenses", COLUMN('W', "LICENSES"), OPTION("licenses") },
    { "MinCpus", value_cpus_per_task, COLUMN('c', "MIN_CPUS") },
    { "MinMemory", value_node_memory, COLUMN('m', "MIN_MEMORY") },
    { "MinTmpDisk", COLUMN('d', "MIN_TMP_DISK"), .option = "tmp", .none = "0" },
    { "Name", value_name, COLUMN('j', "NAME") },
    { "Nice", COLUMN('y', "NICE"), .option = "nice", .none = "0" },
    { "NodeList", value_hosts, COLUMN('N', "NODELIST"), HISTORY },
    { "NumCPUs", value_cpus, COLUMN('C', "CPUS") },
    { "NumNodes", value_nodes, COLUMN('D', "NODES") },
    { "NumTasks", value_ranks, COLUMN(0, "TASKS") },
    { "Partition", value_partition, COLUMN('P', "PARTITION") },
    { "Priority", value_priority, COLUMN('p', "PRIORITY") },
    { "PriorityLong", value_priority, COLUMN('Q', "PRIORITY") },
    { "QOS", COLUMN('q', "QOS"), OPTION("qos") },
    { "Reason", value_reason, COLUMN('r', "REASON") },
    { "ReasonList", value_reason_or_hosts, COLUMN('R', "NODELIST(REASON)"), HISTORY },
    { "ReqNodes", COLUMN('n', "REQ_NODES"), .option = "nodelist" },
    { "Requeue", value_requeue, COLUMN(0, "REQUEUE") },
    { "Reservation", COLUMN('v', "RESERVATION"), OPTION("reservation") },
    { "RestartCnt", value_restarts, COLUMN(0, "RESTART_COUNT") },
    { "SchedNodes", COLUMN('Y', "SCHEDNODES"), .none = "(null)" },
    { "Sockets", COLUMN('H', "SOCKETS_PER_NODE"), .option = "sockets-per-node", .none = "*" },
    { "StartTime", value_started, COLUMN('S', "START_TIME"), .none = "N/A", HISTORY },
    { "State", value_state, COLUMN('T', "STATE") },
    { "StateCompact", value_short_state, COLUMN('t', "ST") },
    { "StdErr", value_error, COLUMN(0, "STDERR"), .none = "(null)" },
    { "StdIn", value_input, COLUMN(0, "STDIN"), .none = "/dev/null" },
    { "StdOut", value_output, COLUMN(0, "STDOUT"), .none = "(null)" },
    { "SubmitTime", value_submitted, COLUMN('V', "SUBMIT_TIME") },
    { "Threads", COLUMN('J', "THREADS_PER_CORE"), .option = "threads-per-core", .none = "*" },
    { "TimeLeft", value_time_left, COLUMN('L', "TIME_LEFT"), .none = "UNLIMITED", DURATION },
    { "TimeLimit", value_time_limit, COLUMN('l', "TIME_LIMIT"), .none = "UNLIMITED",
      .flags = FIELD_UNCUT },
    { "TimeUsed", value_time_used, COLUMN('M', "TIME"), DURATION },
    { "tres", value_tres, COLUMN(0, "TRES_ALLOC") },
    { "tres-alloc", value_tres, COLUMN(0, "TRES_ALLOC") },
    { "tres-per-node", value_gres, COLUMN('b', "TRES_PER_NODE"), .none = "N/A" },
    { "UserID", value_uid, COLUMN('U', "UID") },
    { "UserName", value_user, COLUMN('u', "USER") },
    { "WCKey", COLUMN('w', "WCKEY"), OPTION("wckey") },
    { "WorkDir", value_cwd, COLUMN('Z', "WORK_DIR"), .none = "(null)" },
};

struct queue_column {
    const struct field *field; /* NULL for the text that a format begins with */
    int width;                 /* negative for text at the left; 0 for as much as it takes */
    struct buf suffix;
};

struct queue_order {
    const struct field *field;
    int direction;
};

struct queue_table {
    VEC(struct queue_column) columns;
    VEC(struct queue_order) keys;
    struct task_filter filter;
    struct job_listing listing;
    struct buf cells[2]; /* for comparing */
};

/* ---- Formats ---- */

static const struct field *field_find(char letter, const char *name)
{
    for (const struct field *field = fields; field < fields + COUNT_OF(fields); field++)
        if (name ? strcasecmp(name, field->name) == 0 : letter && letter == field->letter)
            return field;
    return NULL;
}

/* "[.][DIGITS]" */
static int width_take(const char **text)
{
    bool is_right = **text == '.';
    int width = 0;
    for (*text += is_right; **text >= '0' && **text <= '9'; ++*text)
        width = MIN(width * 10 + **text - '0', MAX_WIDTH);
    return is_right ? width : -width;
}

static int letters_read(const struct invocation *call, const char *format,
                        struct queue_table *table)
{
    struct queue_column *column = VEC_PUSH(&table->columns);
    for (const char *at = format; *at; at++) {
        if (*at != '%' || at[1] == '%') {
            buf_add(&column->suffix, at, 1);
            at += *at == '%';
            continue;
        }
        const char *start = at++;
        column = VEC_PUSH(&table->columns);
        column->width = width_take(&at);
        column->field = field_find(*at, NULL);
        if (text_equal(start, "%all"))
            return slurm_fail(call, "the field %%all is not supported by pilotfs");
        if (!column->field)
            return slurm_fail(call, "the field %.*s is not supported by pilotfs",
                              (int)(at + 1 - start), start);
    }
    return EXIT_SUCCESS;
}

static int names_read(const struct invocation *call, const char *format, struct queue_table *table)
{
    struct strings words = { 0 };
    int status = EXIT_SUCCESS;
    commas_split(format, &words);
    VEC_FOREACH(word, &words) {
        char *rest = *word;
        const char *name = strsep(&rest, ":"), *size = rest;
        struct queue_column *column = VEC_PUSH(&table->columns);
        column->field = field_find(0, name);
        column->width = size ? width_take(&size) : -NAMED_WIDTH;
        buf_puts(&column->suffix, size ?: "");
        if (!column->field)
            status = slurm_fail(call, "the field %s is not supported by pilotfs", name);
    }
    strings_free(&words);
    return status;
}

static int columns_read(struct invocation *call, struct queue_table *table)
{
    const char *preset = option_is_given(call, "start")  ? START_FORMAT
                         : option_is_given(call, "long") ? LONG_FORMAT
                                                         : NULL;
    if (!preset && !option_is_given(call, "Format"))
        option_default(call, "format", "SQUEUE_FORMAT");
    if (!preset && !option_is_given(call, "format"))
        option_default(call, "Format", "SQUEUE_FORMAT2");
    if (option_is_given(call, "Format"))
        return names_read(call, option_value(call, "Format"), table);
    return letters_read(call, option_value(call, "format") ?: preset ?: PLAIN_FORMAT, table);
}

static int keys_read(const struct invocation *call, struct queue_table *table)
{
    int direction = 1;
    for (const char *at = option_value(call, "sort") ?: ""; *at; at++) {
        const struct field *field = field_find(*at, NULL);
        if (field)
            *VEC_PUSH(&table->keys) = (struct queue_order){ field, direction };
        else if (!strchr(",+-", *at))
            return slurm_fail(call, "sorting by %c is not supported by pilotfs", *at);
        direction = *at == '-' ? -1 : 1;
    }
    return EXIT_SUCCESS;
}

/* ---- Printing ---- */

/* Without a task, the header. */
static void line_print(const struct queue_table *table, const struct slurm_task *task,
                       struct buf *line)
{
    buf_clear(line);
    VEC_FOREACH(column, &table->columns) {
        const struct field *field = column->field;
        size_t start = line->len;
        if (field && task)
            field_add(field, task, line);
        else if (field)
            buf_puts(line, field->header);
        if (field && column->width && !(task && field->flags & FIELD_UNCUT))
            line->len = MIN(line->len, start + (size_t)abs(column->width));
        cell_pad(line, start, column->width);
        buf_puts(line, buf_text(&column->suffix));
    }
    buf_puts(line, "\n");
    fwrite(line->data, 1, line->len, stdout);
}

/* Without --sort, Slurm's order: by partition, state and priority. */
static int row_compare(const void *a, const void *b, void *context)
{
    struct queue_table *table = context;
    const struct listed_row *rows[] = { *(struct listed_row *const *)a,
                                        *(struct listed_row *const *)b };
    VEC_FOREACH(key, &table->keys) {
        for (int i = 0; i < 2; i++) {
            struct slurm_task task = listing_task(&table->listing, rows[i], 0);
            buf_clear(&table->cells[i]);
            field_add(key->field, &task, &table->cells[i]);
        }
        int order = strverscmp(buf_text(&table->cells[0]), buf_text(&table->cells[1]));
        if (order)
            return key->direction * COMPARE(order, 0);
    }
    const struct slurm_row *first = &rows[0]->row, *second = &rows[1]->row;
    if (table->keys.count)
        return COMPARE(rows[0], rows[1]);
    return strcmp(first->partition ?: SLURM_NO_NAME, second->partition ?: SLURM_NO_NAME)
               ?: strcmp(slurm_state_name(slurm_state_of(first), true),
                         slurm_state_name(slurm_state_of(second), true))
               ?: COMPARE(second->priority, first->priority)
               ?: COMPARE(rows[0], rows[1]);
}

static void rows_print(struct queue_table *table, struct buf *line)
{
    const struct listed_row **shown = xcalloc(table->listing.rows.count + 1, sizeof(void *));
    size_t count = 0;
    VEC_FOREACH(row, &table->listing.rows) {
        struct slurm_task task = listing_task(&table->listing, row, 0);
        if (filter_passes(&table->filter, &task))
            shown[count++] = row;
    }
    qsort_r(shown, count, sizeof(void *), row_compare, table);
    for (size_t i = 0; i < count; i++) {
        for (uint32_t offset = 0; offset <= shown[i]->row.more; offset++) {
            struct slurm_task task = listing_task(&table->listing, shown[i], offset);
            line_print(table, &task, line);
        }
    }
    free(shown);
}

static void heading_print(const struct invocation *call, const struct queue_table *table,
                          struct buf *line)
{
    bool has_header = !option_is_given(call, "noheader");
    /* batchtools drops the first line when it names a cluster, and that must not be a job. */
    bool is_batchtools =
        option_is_given(call, "array") && text_equal(option_value(call, "format"), "%i");
    const char *cluster = option_value(call, "clusters");
    if (cluster && (has_header || is_batchtools))
        printf("CLUSTER: %s\n", text_equal(cluster, "all") ? SLURM_NO_NAME : cluster);
    if (has_header && (option_is_given(call, "long") || option_is_given(call, "iterate"))) {
        time_t now = time(NULL);
        char date[64];
        strftime(date, sizeof date, "%a %b %d %T %Y", localtime(&now));
        puts(date);
    }
    if (has_header)
        line_print(table, NULL, line);
}

static int table_print(struct invocation *call, struct queue_table *table)
{
    int status = listing_fetch(call, &table->listing);
    if (!status && call->ids_given == 1 && !table->listing.rows.count) {
        fputs("slurm_load_jobs error: Invalid job id specified\n", stderr);
        status = EXIT_FAILURE;
    }
    if (!status) {
        struct buf line = { 0 };
        heading_print(call, table, &line);
        rows_print(table, &line);
        buf_free(&line);
    }
    listing_free(&table->listing);
    return status ?: foreign_list(call);
}

/* ---- The whole ---- */

static void question_make(struct invocation *call, const struct queue_table *table)
{
    struct slurm_question *question = &call->question;
    bool shows_ended = table->filter.states & ~UNENDED_STATES & ((1U << SLURM_STATE_COUNT) - 1);
    question->ended_since_ms = NEVER_MS;
    if (shows_ended || call->ids_given == 1)
        question->ended_within_ms = JOB_AGE_MS;
    question->wants_history = shows_ended && option_is_given(call, "nodelist");
    VEC_FOREACH(column, &table->columns)
        question->wants_history |=
            shows_ended && column->field && column->field->flags & FIELD_HISTORY;
}

static int tables_print(struct invocation *call, struct queue_table *table)
{
    const char *iterate = option_value(call, "iterate");
    long seconds = iterate ? strtol(iterate, NULL, 10) : 0;
    if (iterate && (seconds <= 0 || call->foreign_ids.count))
        return slurm_fail(call, "--iterate takes a number of seconds, and only pilotfs's jobs");
    question_make(call, table);
    int status;
    while (!(status = table_print(call, table)) && seconds && puts("") >= 0 && !fflush(stdout))
        sleep((unsigned)seconds);
    return status;
}

/* The list of -j may be a word of its own. */
static const char *jobs_read(struct invocation *call)
{
    VEC_FOREACH(option, &call->options)
        if (text_equal(option->name, "jobs") && !ids_read(call, option->value))
            return option->value;
    VEC_FOREACH(word, &call->operands)
        if (!option_is_given(call, "jobs") || !ids_read(call, *word))
            return *word;
    return NULL;
}

int squeue_run(struct invocation *call)
{
    command_line_read(call, options);
    if (help_show(call))
        return EXIT_SUCCESS;
    const char *bad_id = jobs_read(call);
    if (call->foreign_ids.count && !call->question.targets.count)
        real_become(call);
    if (call->fault)
        return slurm_fail(call, "%s", call->fault);
    if (bad_id)
        return slurm_fail(call, "Invalid job id: %s", bad_id);
    option_default(call, "sort", "SQUEUE_SORT");
    option_default(call, "state", "SQUEUE_STATES");
    struct queue_table table = { 0 };
    uint32_t states = option_is_given(call, "start") ? 1U << SLURM_PENDING : UNENDED_STATES;
    int status = filter_make(call, states, &table.filter) ?: columns_read(call, &table);
    status = status ?: keys_read(call, &table) ?: tables_print(call, &table);
    VEC_FOREACH(column, &table.columns)
        buf_free(&column->suffix);
    free(table.columns.items);
    free(table.keys.items);
    buf_free(&table.cells[0]);
    buf_free(&table.cells[1]);
    filter_free(&table.filter);
    return status;
}
