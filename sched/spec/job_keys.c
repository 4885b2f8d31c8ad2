/* The keys of a job. A new one is a field of struct job_spec and a row here, which frees it too. */
#include "sched/spec/keys.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>

static int parse_array(const char *value, void *target, struct error *error)
{
    struct job_spec *spec = target;
    spec->is_array = true;
    int most = 0, rc = indexes_parse(value, &spec->indexes, &most, error);
    spec->policy.max_running = most ?: spec->policy.max_running;
    return rc;
}

#define DEFAULT_CHECKPOINT_TIME "5m"

/* "SIG[@TIME]", or "none". */
static int parse_checkpoint(const char *value, void *target, struct error *error)
{
    struct job_spec *spec = target;
    struct warning checkpoint = { 0 };
    char *text = xstrdup(value), *time = text;
    const char *name = text_trim(strsep(&time, "@"));
    int rc = 0;
    if (time || !names_include("none no", bytes_of(name))) {
        checkpoint.signal = signal_number(name);
        if (!checkpoint.signal || checkpoint.signal == SIGKILL || checkpoint.signal == SIGSTOP)
            rc = error_set(error, EINVAL,
                           "%s is not a signal that can be caught and a time, as in USR1@5m",
                           quote(value).text);
        else
            rc = duration_parse(time ? text_trim(time) : DEFAULT_CHECKPOINT_TIME, false,
                                &checkpoint.before_ms, error);
        checkpoint.before_ms = MAX(checkpoint.before_ms, 1);
    }
    free(text);
    spec->process.checkpoint = checkpoint;
    spec->needs.checkpoint_ms = checkpoint.before_ms;
    return rc;
}

static int check_shell(const char *text, struct error *error)
{
    struct strings words = { 0 };
    int rc = words_split(text, &words, error);
    if (rc == 0 && (!words.count || !*words.items[0]))
        rc = error_set(error, EINVAL, "expected a program, such as bash -eo pipefail");
    strings_free(&words);
    return rc;
}

static int check_staged_path(const char *path, struct error *error)
{
    if (path_climbs(path))
        return error_set(error, EINVAL, "%s is outside the job's directory: give a path within cwd",
                         quote(path).text);
    return 0;
}

#define KEY(key_name, key_type, field) \
    .name = (key_name), .type = (key_type), .offset = offsetof(struct job_spec, field)

#define RANGE(need) .range_offset = offsetof(struct job_spec, needs.ranges[need])

static const struct spec_key keys[] = {
    { KEY("command", KEY_SHELL_TEXT, command), .mistakes = "cmd run exec executable script" },
    { KEY("walltime", KEY_DURATION, needs.walltime_ms), RANGE(RANGED_WALLTIME),
      .aliases = "maxwalltime", .min = 1, .may_be_none = true,
      .mistakes = "time timeout time_limit max_time runtime" },
    { KEY("cpus", KEY_CUSTOM, needs.size.cpus), .fallback = "1", .parse = cpus_key_parse,
      .mistakes = "cores threads cpus_per_task" },
    { KEY("memory", KEY_SIZE, needs.size.memory_bytes), RANGE(RANGED_MEMORY), .min = MIB,
      .mistakes = "mem ram" },
    { KEY("gpus", KEY_CUSTOM, needs.size.gpus), .parse = gpus_key_parse, .mistakes = "gres" },
    { KEY("pin", KEY_FLAG, pin), .fallback = "yes", .mistakes = "bind cpu_bind affinity" },
    { KEY("nodes", KEY_INTEGER, needs.nodes), .fallback = "1", .min = 1, .max = MAX_NODES },
    { KEY("grace", KEY_DURATION, process.grace_ms), .fallback = "10s" },
    { KEY("shell", KEY_TEXT, shell), .check = check_shell },
    { KEY("resident", KEY_FLAG, is_resident), .is_fixed = true, .mistakes = "persistent daemon" },
    { KEY("args", KEY_WORDS, args), .is_raw = true, .mistakes = "arguments" },
    { KEY("cwd", KEY_TEXT, cwd), .is_path = true, .mistakes = "chdir dir directory workdir" },
    { KEY("stdin", KEY_TEXT, stdin_path), .is_path = true, .mistakes = "input" },
    { KEY("stdout", KEY_TEXT, stdout_path), .is_path = true, .mistakes = "output log" },
    { KEY("stderr", KEY_TEXT, stderr_path), .is_path = true, .mistakes = "error" },
    { KEY("max_output", KEY_SIZE, max_output_bytes), .fallback = "1G" },
    { KEY("inherit_env", KEY_FLAG, inherit_env), .fallback = "yes", .mistakes = "export getenv" },
    { KEY("array", KEY_CUSTOM, indexes), .parse = parse_array, .is_fixed = true },
    { KEY("each_line", KEY_TEXT, each_line), .is_fixed = true },
    { KEY("each_row", KEY_TEXT, each_row), .is_fixed = true, .mistakes = "table csv tsv rows" },
    { KEY("creates", KEY_LIST, creates), .is_path = true, .is_fixed = true,
      .mistakes = "outputs produces makes" },
    { KEY("after", KEY_LIST, after), .check = dependency_check, .is_fixed = true,
      .mistakes = "afterok depends depends_on dependency" },
    { KEY("after_any", KEY_LIST, after_any), .check = dependency_check, .is_fixed = true },
    { KEY("after_each", KEY_LIST, after_each), .check = dependency_check, .is_fixed = true,
      .mistakes = "aftercorr" },
    { KEY("retries", KEY_INTEGER, policy.retries), .max = MAX_RETRIES, .mistakes = "retry" },
    { KEY("max_running", KEY_INTEGER, policy.max_running), .min = 1, .max = MAX_TASKS,
      .may_be_none = true },
    { KEY("max_failures", KEY_INTEGER, policy.max_failures), .min = 1, .max = MAX_TASKS,
      .may_be_none = true },
    { KEY("checkpoint", KEY_CUSTOM, process.checkpoint), .parse = parse_checkpoint,
      .mistakes = "signal" },
    { KEY("max_continuations", KEY_INTEGER, policy.max_continuations), .fallback = "100",
      .max = 100000 },
    { KEY("rerun", KEY_FLAG, policy.rerun), .fallback = "yes", .mistakes = "requeue" },
    { KEY("priority", KEY_INTEGER, policy.priority), .min = -1e9, .max = 1e9, .mistakes = "nice" },
    { KEY("preemptible", KEY_FLAG, policy.preemptible) },
    { KEY("hold", KEY_FLAG, hold), .is_fixed = true },
    { KEY("site", KEY_LIST, needs.sites) },
    { KEY("queue", KEY_LIST, needs.queues), .mistakes = "partition" },
    { KEY("stage_in", KEY_LIST, stage_in), .is_path = true, .check = check_staged_path },
    { KEY("stage_out", KEY_LIST, stage_out), .is_path = true, .check = check_staged_path },
    { KEY("env", KEY_VARIABLES, env), .is_raw = true, .mistakes = "environment" },
    { KEY("grid", KEY_VARIABLES, grid_lines), .is_raw = true, .is_fixed = true,
      .mistakes = "sweep matrix parameters" },
    { KEY("resources", KEY_AMOUNTS, needs.resources) },
    { KEY("require", KEY_CHOICES, needs.require), .mistakes = "attributes constraints" },
    { KEY("limit", KEY_AMOUNTS, needs.limit), .min = 1 },
};
_Static_assert(COUNT_OF(keys) <= MAX_KEYS, "raise MAX_KEYS");

const struct key_table job_keys = { .section = "job", .keys = keys, .count = COUNT_OF(keys) };

const char *job_key_name(const char *key)
{
    const struct spec_key *found = key_find(&job_keys, bytes_of(key));
    return found && !key_is_section(found) ? found->name : NULL;
}

int job_key_check_settable(const char *key, struct error *error)
{
    const struct spec_key *found;
    struct bytes entry;
    int rc = key_resolve(&job_keys, bytes_of(key), &found, &entry, error);
    if (rc == 0 && found->is_fixed)
        return error_set(error, EINVAL, "%s cannot be set once a job is submitted: %s", found->name,
                         text_equal(found->name, "hold") ? "use the verbs hold and release"
                                                         : "cancel it and write its file again");
    return rc;
}
