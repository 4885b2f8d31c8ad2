/* What squeue, sacct and scontrol show of a task, in Slurm's words. */
#include "fs/cli/slurm/internal.h"

#include "pilotfs/service.h"
#include "pilotfs/wire.h"

#include <grp.h>
#include <pwd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define ID_SECONDS 10
#define OUT_OF_MEMORY_SIGNAL 125 /* what Slurm shows in a signal's place */

/* A line break in a name or a comment would make a row of its own. */
void field_add(const struct field *field, const struct slurm_task *task, struct buf *out)
{
    size_t start = out->len;
    if (field->flags & (task->is_step ? FIELD_JOB_ONLY : FIELD_STEP_ONLY))
        return;
    if (field->value)
        field->value(task, out);
    else if (field->option)
        buf_puts(out, slurm_options_value(&task->labels->options, field->option) ?: "");
    if (out->len == start && field->none)
        buf_puts(out, field->none);
    for (size_t i = start; i < out->len; i++)
        if (out->data[i] == '\n' || out->data[i] == '\r')
            out->data[i] = ' ';
}

void cell_pad(struct buf *out, size_t start, int width)
{
    size_t len = out->len - start, wanted = (size_t)abs(width);
    if (len >= wanted)
        return;
    char *cell = buf_reserve(out, wanted - len) - len;
    if (width > 0)
        memmove(cell + wanted - len, cell, len);
    memset(width > 0 ? cell : cell + len, ' ', wanted - len);
    buf_grew(out, wanted - len);
}

static void number_add(struct buf *out, int64_t number)
{
    buf_printf(out, "%" PRId64, number);
}

static const char *label(const struct slurm_task *task, const char *option)
{
    return slurm_options_value(&task->labels->options, option);
}

/* ---- Who it is ---- */

static void step_add(const struct slurm_task *task, struct buf *out)
{
    if (task->is_step)
        buf_puts(out, ".batch");
}

void value_raw_id(const struct slurm_task *task, struct buf *out)
{
    number_add(out, task->id);
    step_add(task, out);
}

void value_array_id(const struct slurm_task *task, struct buf *out)
{
    number_add(out, task->row->array_id ?: task->id);
}

void value_index(const struct slurm_task *task, struct buf *out)
{
    if (task->row->array_id)
        number_add(out, task->index);
}

void value_id(const struct slurm_task *task, struct buf *out)
{
    value_array_id(task, out);
    if (task->row->array_id)
        buf_printf(out, "_%" PRId64, task->index);
    step_add(task, out);
}

void value_name(const struct slurm_task *task, struct buf *out)
{
    const char *given = task->is_step ? "batch" : label(task, "job-name");
    buf_puts(out, given ?: basename(task->row->job));
    if (!given && task->labels->cwd)
        buf_puts(out, suffix_text(task->row->suffix));
}

/* A static program knows only /etc/passwd and /etc/group. The system's id knows LDAP too. */
static void name_ask(char name[LOGIN_NAME_MAX], const char *command, const char *otherwise,
                     unsigned number)
{
    char *answer = shell_answer(command, ID_SECONDS);
    answer[strcspn(answer, "\n")] = '\0';
    bool is_name = answer[strspn(answer, "0123456789")];
    if (is_name || otherwise)
        snprintf(name, LOGIN_NAME_MAX, "%s", is_name ? answer : otherwise);
    else
        snprintf(name, LOGIN_NAME_MAX, "%u", number);
    free(answer);
}

/* A queue has one user, and only that one can reach it. */
static const char *user_name(void)
{
    static char name[LOGIN_NAME_MAX];
    if (!*name) {
        const struct passwd *entry = getpwuid(getuid());
        if (entry)
            snprintf(name, sizeof name, "%s", entry->pw_name);
        else
            name_ask(name, "id -run", getenv("USER") ?: getenv("LOGNAME"), getuid());
    }
    return name;
}

void value_user(const struct slurm_task *task, struct buf *out)
{
    buf_puts(out, user_name());
}

void value_uid(const struct slurm_task *task, struct buf *out)
{
    number_add(out, getuid());
}

void value_group(const struct slurm_task *task, struct buf *out)
{
    static char name[LOGIN_NAME_MAX];
    if (!*name) {
        const struct group *entry = getgrgid(getgid());
        if (entry)
            snprintf(name, sizeof name, "%s", entry->gr_name);
        else
            name_ask(name, "id -rgn", NULL, getgid());
    }
    buf_puts(out, name);
}

void value_gid(const struct slurm_task *task, struct buf *out)
{
    number_add(out, getgid());
}

/* ---- How it stands ---- */

void value_state(const struct slurm_task *task, struct buf *out)
{
    buf_puts(out, slurm_state_name(slurm_state_of(task->row), false));
}

void value_short_state(const struct slurm_task *task, struct buf *out)
{
    buf_puts(out, slurm_state_name(slurm_state_of(task->row), true));
}

static int64_t begin_of(const struct slurm_task *task)
{
    struct slurm_date date;
    struct error error;
    if (!label(task, "begin") || slurm_date_parse(label(task, "begin"), &date, &error) < 0)
        return 0;
    return slurm_date_ms(&date, task->row->submitted_ms, false);
}

static const char *reason_of(const struct slurm_task *task)
{
    static const char *const endings[REASON_COUNT] = {
        [REASON_EXIT] = "NonZeroExitCode",   [REASON_SIGNAL] = "JobLaunchFailure",
        [REASON_TIMEOUT] = "TimeLimit",      [REASON_MEMORY] = "OutOfMemory",
        [REASON_START] = "JobLaunchFailure", [REASON_STAGE] = "SystemFailure",
        [REASON_LOST] = "NodeDown",          [REASON_DEPENDENCY] = "DependencyNeverSatisfied",
    };
    const struct slurm_row *row = task->row;
    if (row->state == STATE_HELD)
        return "JobHeldUser";
    if (row->state == STATE_WAITING && begin_of(task) > task->now_ms)
        return "BeginTime";
    if (row->state == STATE_WAITING)
        return "Dependency";
    if (row->state == STATE_QUEUED && row->fits_no_site)
        return "BadConstraints";
    if (row->state == STATE_QUEUED)
        return row->is_throttled ? "JobArrayTaskLimit" : "Resources";
    if (slurm_state_of(row) == SLURM_COMPLETED)
        return "None";
    return endings[row->reason] ?: slurm_state_of(row) == SLURM_FAILED ? "SystemFailure" : "None";
}

void value_reason(const struct slurm_task *task, struct buf *out)
{
    buf_puts(out, reason_of(task));
}

void value_hosts(const struct slurm_task *task, struct buf *out)
{
    buf_puts(out, task->row->hosts ?: "");
}

void value_first_host(const struct slurm_task *task, struct buf *out)
{
    if (task->row->hosts)
        buf_add(out, task->row->hosts, strcspn(task->row->hosts, ","));
}

void value_reason_or_hosts(const struct slurm_task *task, struct buf *out)
{
    enum slurm_state state = slurm_state_of(task->row);
    if (state == SLURM_PENDING || state == SLURM_FAILED || state == SLURM_TIMEOUT ||
        state == SLURM_OUT_OF_MEMORY)
        buf_printf(out, "(%s)", reason_of(task));
    else
        value_hosts(task, out);
}

void value_restarts(const struct slurm_task *task, struct buf *out)
{
    const struct slurm_row *row = task->row;
    number_add(out, row->attempts - (row->attempts && slurm_state_of(row) != SLURM_PENDING));
}

static int signal_of(const struct slurm_row *row)
{
    if (slurm_state_of(row) == SLURM_OUT_OF_MEMORY)
        return OUT_OF_MEMORY_SIGNAL;
    return row->state == STATE_FAILED && row->reason == REASON_SIGNAL
               ? MAX(row->exit - EXIT_SIGNAL_BASE, 0)
               : 0;
}

static int exit_code_of(const struct slurm_row *row)
{
    return slurm_state_of(row) == SLURM_FAILED && !signal_of(row) ? MAX(row->exit, 1) : 0;
}

void value_exit(const struct slurm_task *task, struct buf *out)
{
    buf_printf(out, "%d:%d", exit_code_of(task->row), signal_of(task->row));
}

void value_wait_status(const struct slurm_task *task, struct buf *out)
{
    number_add(out, exit_code_of(task->row) << 8 | signal_of(task->row));
}

/* ---- What it asks for ---- */

void value_partition(const struct slurm_task *task, struct buf *out)
{
    buf_puts(out, task->row->partition ?: label(task, "partition") ?: SLURM_NO_NAME);
}

void value_cluster(const struct slurm_task *task, struct buf *out)
{
    buf_puts(out, label(task, "clusters") ?: SLURM_NO_NAME);
}

static int64_t cpus_of(const struct slurm_row *row)
{
    return (int64_t)row->nodes * row->size.cpus;
}

void value_nodes(const struct slurm_task *task, struct buf *out)
{
    number_add(out, task->row->nodes);
}

void value_cpus(const struct slurm_task *task, struct buf *out)
{
    number_add(out, cpus_of(task->row));
}

void value_cpus_per_task(const struct slurm_task *task, struct buf *out)
{
    buf_puts(out, label(task, "cpus-per-task") ?: "1");
}

void value_ranks(const struct slurm_task *task, struct buf *out)
{
    int64_t per_node = strtoll(label(task, "ntasks-per-node") ?: "1", NULL, 10);
    if (label(task, "ntasks"))
        buf_puts(out, label(task, "ntasks"));
    else
        number_add(out, per_node * task->row->nodes);
}

/* In the largest unit of which it is a whole number of halves, or else in the one that is asked. */
static void size_add(struct buf *out, int64_t bytes, char unit)
{
    static const char units[] = "KMGTP";
    double amount = (double)howmany(bytes, KIB);
    const char *shown = units;
    for (; shown[1] && (unit ? *shown != unit : amount >= 1024 && (int64_t)amount % 512 == 0);
         shown++)
        amount /= 1024;
    if (!bytes)
        buf_puts(out, "0");
    else
        buf_printf(out, "%.*f%c", amount == (double)(int64_t)amount ? 0 : 2, amount, *shown);
}

void value_node_memory(const struct slurm_task *task, struct buf *out)
{
    int64_t bytes = task->row->size.memory_bytes;
    struct error error;
    if (label(task, "mem-per-cpu"))
        slurm_memory_parse(label(task, "mem-per-cpu"), &bytes, &error);
    size_add(out, bytes, task->unit);
}

void value_memory(const struct slurm_task *task, struct buf *out)
{
    size_add(out, task->row->size.memory_bytes * task->row->nodes, task->unit);
}

void value_tres(const struct slurm_task *task, struct buf *out)
{
    const struct slurm_row *row = task->row;
    buf_printf(out, "cpu=%" PRId64, cpus_of(row));
    if (row->size.gpus)
        buf_printf(out, ",gres/gpu=%d", row->size.gpus * row->nodes);
    if (row->size.memory_bytes) {
        buf_puts(out, ",mem=");
        value_memory(task, out);
    }
    buf_printf(out, ",node=%d", row->nodes);
}

void value_gres(const struct slurm_task *task, struct buf *out)
{
    if (task->row->size.gpus)
        buf_printf(out, "gres:gpu:%d", task->row->size.gpus);
}

void value_priority(const struct slurm_task *task, struct buf *out)
{
    number_add(out, task->row->priority);
}

void value_requeue(const struct slurm_task *task, struct buf *out)
{
    number_add(out, task->row->rerun);
}

/* ---- Its files ---- */

void value_cwd(const struct slurm_task *task, struct buf *out)
{
    buf_puts(out, task->labels->cwd ?: "");
}

/* Scripts find their own folder by this. One that was copied in most likely lies where it runs. */
void value_command(const struct slurm_task *task, struct buf *out)
{
    const struct slurm_labels *labels = task->labels;
    if (labels->command || !labels->cwd) {
        buf_puts(out, labels->command ?: "");
        return;
    }
    char *path =
        xasprintf("%s/%s%s", labels->cwd, basename(task->row->job), suffix_text(task->row->suffix));
    if (access(path, F_OK) == 0)
        buf_puts(out, path);
    free(path);
}

static void file_add(const struct slurm_task *task, const char *pattern, struct buf *out)
{
    if (!pattern)
        return;
    struct buf name = { 0 }, host = { 0 };
    value_name(task, &name);
    value_first_host(task, &host);
    struct sbatch_facts facts = {
        .job_id = task->id,
        .array_job_id = task->row->array_id ?: task->id,
        .index = task->row->array_id ? task->index : NO_INDEX,
        .job_name = buf_text(&name),
        .user = user_name(),
        .host = host.len ? host.data : "%N",
    };
    char *path = sbatch_file_name(pattern, &facts);
    if (*path != '/')
        buf_printf(out, "%s/", task->labels->cwd);
    buf_puts(out, path);
    free(path);
    buf_free(&name);
    buf_free(&host);
}

void value_input(const struct slurm_task *task, struct buf *out)
{
    file_add(task, task->labels->input, out);
}

void value_output(const struct slurm_task *task, struct buf *out)
{
    file_add(task, task->labels->output, out);
}

void value_error(const struct slurm_task *task, struct buf *out)
{
    file_add(task, task->labels->error, out);
}

/* ---- Times ---- */

void date_text_add(struct buf *out, int64_t ms)
{
    const char *format = getenv("SLURM_TIME_FORMAT");
    time_t seconds = ms / SECOND_MS;
    struct tm local;
    if (ms && localtime_r(&seconds, &local))
        buf_grew(out, strftime(buf_reserve(out, 100), 100,
                               format && strchr(format, '%') ? format : "%FT%T", &local));
}

void value_submitted(const struct slurm_task *task, struct buf *out)
{
    date_text_add(out, task->row->submitted_ms);
}

void value_started(const struct slurm_task *task, struct buf *out)
{
    int64_t begin_ms = task->row->state == STATE_WAITING ? begin_of(task) : 0;
    date_text_add(out, task->row->started_ms ?: begin_ms > task->now_ms ? begin_ms : 0);
}

/* A task that never ran has no end of its own while the rest of its array goes on. */
void value_ended(const struct slurm_task *task, struct buf *out)
{
    if (state_is_ended(task->row->state))
        date_text_add(out, task->row->ended_ms ?: task->row->submitted_ms);
}

void value_expected_end(const struct slurm_task *task, struct buf *out)
{
    const struct slurm_row *row = task->row;
    if (row->state == STATE_RUNNING && row->walltime_ms)
        date_text_add(out, row->started_ms + row->walltime_ms);
    else
        value_ended(task, out);
}

void clock_text_add(struct buf *out, int64_t ms)
{
    if (ms >= DAY_MS)
        buf_printf(out, "%" PRId64 "-", ms / DAY_MS);
    buf_printf(out, "%02d:%02d:%02d", (int)(ms % DAY_MS / HOUR_MS), (int)(ms % HOUR_MS / MINUTE_MS),
               (int)(ms % MINUTE_MS / SECOND_MS));
}

/* squeue's form, with no zeros in front. */
static void short_clock_add(struct buf *out, int64_t ms)
{
    int minutes = (int)(ms % HOUR_MS / MINUTE_MS), seconds = (int)(ms % MINUTE_MS / SECOND_MS);
    if (ms >= DAY_MS)
        clock_text_add(out, ms);
    else if (ms >= HOUR_MS)
        buf_printf(out, "%d:%02d:%02d", (int)(ms / HOUR_MS), minutes, seconds);
    else
        buf_printf(out, "%d:%02d", minutes, seconds);
}

static int64_t elapsed_of(const struct slurm_task *task)
{
    const struct slurm_row *row = task->row;
    int64_t ms = row->started_ms ? (row->ended_ms ?: task->now_ms) - row->started_ms : 0;
    return MAX(ms, 0) / SECOND_MS * SECOND_MS;
}

void value_time_used(const struct slurm_task *task, struct buf *out)
{
    short_clock_add(out, elapsed_of(task));
}

void value_time_limit(const struct slurm_task *task, struct buf *out)
{
    if (task->row->walltime_ms)
        short_clock_add(out, task->row->walltime_ms);
}

void value_time_left(const struct slurm_task *task, struct buf *out)
{
    if (task->row->walltime_ms)
        short_clock_add(out, MAX(task->row->walltime_ms - elapsed_of(task), 0));
}

void value_elapsed(const struct slurm_task *task, struct buf *out)
{
    clock_text_add(out, elapsed_of(task));
}

void value_elapsed_seconds(const struct slurm_task *task, struct buf *out)
{
    number_add(out, elapsed_of(task) / SECOND_MS);
}

void value_limit(const struct slurm_task *task, struct buf *out)
{
    if (task->row->walltime_ms)
        clock_text_add(out, task->row->walltime_ms);
}

void value_limit_minutes(const struct slurm_task *task, struct buf *out)
{
    if (task->row->walltime_ms)
        number_add(out, howmany(task->row->walltime_ms, MINUTE_MS));
}

void value_cpu_time(const struct slurm_task *task, struct buf *out)
{
    clock_text_add(out, elapsed_of(task) * cpus_of(task->row));
}

void value_cpu_seconds(const struct slurm_task *task, struct buf *out)
{
    number_add(out, elapsed_of(task) / SECOND_MS * cpus_of(task->row));
}

void value_cpu_used(const struct slurm_task *task, struct buf *out)
{
    int64_t ms = task->row->usage.cpu_ms;
    if (ms >= HOUR_MS || ms % SECOND_MS == 0)
        clock_text_add(out, ms);
    else
        buf_printf(out, "%02d:%02d.%03d", (int)(ms / MINUTE_MS), (int)(ms % MINUTE_MS / SECOND_MS),
                   (int)(ms % SECOND_MS));
}

void value_max_rss(const struct slurm_task *task, struct buf *out)
{
    if (state_is_ended(task->row->state))
        size_add(out, task->row->usage.max_rss_bytes, task->unit);
}
