/* Runs tables of parser cases, and describes jobs for them. */
#include "tests/unit/spec_cases.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

void cases_run(describe_fn *describe, const struct spec_case *cases, size_t count)
{
    int wrong = 0;
    for (const struct spec_case *each = cases; each < cases + count; each++) {
        struct buf out = { 0 };
        describe(each->text, &out);
        const char *got = buf_text(&out) + (buf_text(&out)[0] == ' ');
        bool is_failure = each->expected[0] == 'E';
        if (strncmp(got, each->expected, strlen(each->expected) + !is_failure) != 0) {
            print_error("    text: %.200s\nexpected: %.300s\n     got: %.300s\n\n", each->text,
                        each->expected, got);
            wrong++;
        }
        buf_free(&out);
    }
    assert_int_equal(wrong, 0);
}

bool describe_failure(int rc, const struct error *error, struct buf *out)
{
    const char *name = rc == -EINVAL  ? "EINVAL"
                       : rc == -E2BIG ? "E2BIG"
                       : rc == -EFBIG ? "EFBIG"
                                      : strerror(-rc);
    if (rc < 0)
        buf_printf(out, "%s %d: %s", name, error->line, error->text);
    return rc < 0;
}

void describe_number(struct buf *out, const char *name, double value, double usual)
{
    if (value != usual)
        buf_printf(out, " %s=%.15g", name, value);
}

void describe_text(struct buf *out, const char *name, const char *value)
{
    if (value)
        buf_printf(out, " %s=<%s>", name, value);
}

void describe_strings(struct buf *out, const char *name, const struct strings *list)
{
    VEC_FOREACH(item, list)
        describe_text(out, name, *item);
}

void describe_pairs(struct buf *out, const char *name, const struct pairs *list)
{
    VEC_FOREACH(pair, list)
        buf_printf(out, " %s.%s=<%s>", name, pair->name, pair->value);
}

void describe_amounts(struct buf *out, const char *name, const struct amounts *list)
{
    VEC_FOREACH(amount, list)
        buf_printf(out, " %s.%s=%" PRId64, name, amount->name, amount->value);
}

static void describe_needs(struct buf *out, const struct needs *needs)
{
    describe_number(out, "seconds", (double)needs->walltime_ms / SECOND_MS, 0);
    describe_number(out, "cpus", needs->size.cpus, 1);
    describe_number(out, "mib", (double)needs->size.memory_bytes / MIB, 0);
    describe_number(out, "gpus", needs->size.gpus, 0);
    describe_number(out, "nodes", needs->nodes, 1);
    describe_number(out, "ranks", needs->ranks.count, 0);
    describe_strings(out, "site", &needs->sites);
    describe_strings(out, "queue", &needs->queues);
    describe_text(out, "partition", needs->partition);
    for (enum route_part part = 0; part < ROUTE_PARTS; part++)
        describe_text(out, route_part_name(part), needs->route.parts[part]);
    describe_amounts(out, "resources", &needs->resources);
    describe_pairs(out, "require", &needs->require);
    describe_amounts(out, "limit", &needs->limit);
}

static void describe_order(struct buf *out, const struct job_spec *job)
{
    describe_number(out, "tasks", job->is_array ? indexes_size(&job->indexes) : 0, 0);
    describe_number(out, "max_running", job->policy.max_running, 0);
    describe_number(out, "priority", job->policy.priority, 0);
    describe_number(out, "retries", job->policy.retries, 0);
    describe_number(out, "max_failures", job->policy.max_failures, 0);
    describe_number(out, "rerun", job->policy.rerun, true);
    describe_number(out, "preemptible", job->policy.preemptible, false);
    describe_number(out, "hold", job->hold, false);
    describe_strings(out, "after", &job->after);
    describe_strings(out, "after_any", &job->after_any);
    describe_strings(out, "after_each", &job->after_each);
}

static void describe_launch(struct buf *out, const struct job_spec *job)
{
    describe_text(out, "shell", job->shell);
    describe_strings(out, "arg", &job->args);
    describe_text(out, "each_line", job->each_line);
    describe_text(out, "cwd", job->cwd);
    describe_text(out, "stdin", job->stdin_path);
    describe_text(out, "stdout", job->stdout_path);
    describe_text(out, "stderr", job->stderr_path);
    describe_number(out, "inherit_env", job->inherit_env, true);
    describe_strings(out, "only", &job->inherit_only);
    describe_pairs(out, "env", &job->env);
    describe_strings(out, "stage_in", &job->stage_in);
    describe_strings(out, "stage_out", &job->stage_out);
    describe_number(out, "grace_ms", (double)job->process.grace_ms, 10 * SECOND_MS);
    describe_number(out, "max_output", (double)job->max_output_bytes, GIB);
}

static void describe_sbatch(struct buf *out, const struct sbatch_spec *sbatch)
{
    describe_text(out, "name", sbatch->job_name);
    describe_number(out, "ntasks", sbatch->ntasks, 0);
    describe_number(out, "per_node", sbatch->ntasks_per_node, 0);
    describe_number(out, "per_task", sbatch->cpus_per_task, 0);
    describe_text(out, "input", sbatch->input);
    describe_text(out, "output", sbatch->output);
    describe_text(out, "error", sbatch->error);
    describe_number(out, "append", sbatch->append, false);
}

void describe_job(enum suffix suffix, const char *text, const struct pairs *changes,
                  struct buf *out)
{
    struct job_spec job;
    struct error error;
    if (describe_failure(job_spec_parse(suffix, bytes_of(text), changes, &job, &error), &error,
                         out))
        return;
    describe_text(out, "command", job.command);
    describe_needs(out, &job.needs);
    describe_order(out, &job);
    describe_launch(out, &job);
    describe_sbatch(out, &job.sbatch);
    describe_strings(out, "note", &job.notes);
    job_spec_free(&job);
}

char *text_repeat(const char *head, const char *piece, size_t count, const char *tail)
{
    struct buf text = { 0 };
    buf_puts(&text, head);
    for (size_t i = 0; i < count; i++)
        buf_puts(&text, piece);
    buf_puts(&text, tail);
    return buf_take(&text);
}
