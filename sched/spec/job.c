/* Turns a job spec, a script or a command list into a job_spec. */
#include "sched/spec/parameters.h"
#include "sched/spec/sbatch.h"

#include <errno.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

static int layer_apply(struct key_settings *settings, struct job_spec *spec, struct error *error)
{
    int rc = 0;
    VEC_FOREACH(setting, &settings->list)
        rc = rc ?: need_take_placeholder(setting, spec, error);
    return rc ?: settings_apply(&job_keys, settings, 0, spec, error);
}

static int changes_apply(const struct pair *changes, size_t count, struct job_spec *spec,
                         struct error *error)
{
    struct key_settings settings = { 0 };
    int rc = 0;
    for (size_t i = 0; i < count && rc == 0; i++) {
        struct setting setting = { 0 };
        struct bytes entry;
        if (change_is_sbatch(changes[i].name) || text_equal(changes[i].name, SBATCH_COMMAND_CHANGE))
            continue;
        rc = key_resolve(&job_keys, bytes_of(changes[i].name), &setting.key, &entry, error);
        if (rc == 0)
            rc = settings_add(&settings, setting, entry, bytes_of(changes[i].value), error);
    }
    if (rc == 0)
        rc = layer_apply(&settings, spec, error);
    settings_free(&settings);
    return rc;
}

int job_key_check_value(const char *name, const char *value, struct error *error)
{
    struct job_spec scratch = { 0 };
    struct pair change = { (char *)name, (char *)value };
    int rc = changes_apply(&change, 1, &scratch, error);
    job_spec_free(&scratch);
    return rc;
}

static bool script_is_from_dos(struct bytes script)
{
    const char *end = script.len ? memchr(script.data, '\n', script.len) : NULL;
    return end && end > script.data && end[-1] == '\r';
}

void script_tidy(struct bytes script, struct buf *out)
{
    if (bytes_start_with(script, BYTE_ORDER_MARK))
        script = bytes_after(script, strlen(BYTE_ORDER_MARK));
    if (!script_is_from_dos(script)) {
        buf_add(out, script.data, script.len);
        return;
    }
    struct lines lines = { .rest = script };
    for (struct bytes line; lines_next(&lines, &line); buf_puts(out, "\n"))
        buf_add(out, line.data, line.len);
}

static void note_late_directive(struct bytes script, struct job_spec *spec)
{
    struct lines lines = { .rest = script };
    struct bytes line, rest;
    bool is_late = false;
    while (lines_next(&lines, &line)) {
        is_late |= line_is_command(line);
        if (is_late && line_is_directive(line, &rest)) {
            *VEC_PUSH(&spec->notes) = xasprintf(
                "#PILOTFS on line %d is ignored: it comes after the first command.", lines.number);
            return;
        }
    }
}

static int text_read(enum suffix suffix, struct bytes text, const struct pairs *changes,
                     bool is_stored, struct key_settings *settings, struct job_spec *spec,
                     struct error *error)
{
    int rc;
    if (changes && (suffix == SUFFIX_JOB || suffix == SUFFIX_CMDS))
        VEC_FOREACH(change, changes)
            if (change_is_sbatch(change->name))
                return error_set(error, EINVAL, "%s is only for a script",
                                 quote(change->name).text);
    if (suffix == SUFFIX_JOB) {
        rc = text_check(text, MAX_SPEC_BYTES, "a job spec", error);
        return rc < 0 ? rc : settings_read(&job_keys, text, false, settings, error);
    }
    if (suffix == SUFFIX_CMDS) {
        rc = job_spec_count_tasks(spec, text, true, error);
    } else {
        spec->sbatch.wanted = suffix != SUFFIX_SH;
        rc = text_check(text, MAX_SPEC_BYTES, "a script", error);
        /* Among lines that end with LF, a carriage return may be a slip or may be data. */
        const char *dos = rc == 0 && text.len ? memmem(text.data, text.len, "\r\n", 2) : NULL;
        if (dos && !script_is_from_dos(text))
            return error_at(error, line_number_at(text, dos), EINVAL,
                            "this line has a DOS line break (CRLF) and the first has not: "
                            "convert the script, as dos2unix does");
        rc = rc < 0 ? rc : sbatch_read(text, changes, is_stored, spec, error);
    }
    if (rc < 0)
        return rc;
    note_late_directive((struct bytes){ text.data, MIN(text.len, MAX_SPEC_BYTES) }, spec);
    return settings_read(&job_keys, text, true, settings, error);
}

/* Keys that are each valid, but not together or not in this kind of file. */
static int job_check(enum suffix suffix, const struct job_spec *spec,
                     const struct key_settings *settings, struct error *error)
{
    bool is_spec = suffix == SUFFIX_JOB, is_list = suffix == SUFFIX_CMDS;
    bool is_script = !is_spec && !is_list;
    const struct rule rules[] = {
        { is_spec && !spec->command && pairs_get(&spec->env, "command"), "env",
          "command is under [env], where it is a variable: move it to the top" },
        { is_spec && !spec->command && pairs_get(&spec->grid_lines, "command"), "grid",
          "command is under [grid], where it is a variable: move it to the top" },
        { is_spec && !spec->command, "", "command is missing: write command = ..." },
        { !is_spec && spec->command, "command",
          "command is only for a .job file: this file holds its own commands" },
        { !is_script && spec->args.count, "args",
          "args is only for a script: put the arguments in the command" },
        { is_script && spec->shell, "shell",
          "shell is not for a script, which runs by its #! line" },
        { is_list && spec->is_array, "array",
          "a command list has a task for each line, so no array" },
        { is_list && spec->each_line, "each_line",
          "a command list has a task for each line, so no each_line" },
        { spec->is_array && spec->each_line, "each_line",
          "array and each_line exclude each other" },
        { spec->needs.gpu_parts && (spec->needs.nodes ?: spec->needs.ranks.count) > 1, "gpus",
          "a share of a GPU is only for a task on one node: set nodes = 1" },
        { is_list && spec->each_row, "each_row",
          "a command list has a task for each line, so no each_row" },
        { spec->each_row && spec->is_array, "each_row", "array and each_row exclude each other" },
        { spec->each_row && spec->each_line, "each_row",
          "each_line and each_row exclude each other" },
        { spec->is_array && spec->grid_lines.count, "array",
          "array and [grid] exclude each other: list the indexes under [grid]" },
        { is_list && job_spec_varied_needs(spec), "",
          "the needs of a command list cannot be placeholders: use each_row" },
        { spec->needs.ranks.count > 1 && job_spec_varied_needs(spec) & ~(1U << VARIED_WALLTIME), "",
          "with --ntasks, only walltime may be a placeholder" },
        { spec->creates.count > MAX_CREATES, "creates",
          "creates may name at most 64 paths: use a glob or a folder" },
        { spec->policy.preemptible && !spec->policy.rerun, "preemptible",
          "rerun = no excludes preemptible, since a preempted task runs again" },
    };
    return rules_check(rules, COUNT_OF(rules), settings, 0, error);
}

/* The placeholders of a job with a table are checked when its header is known. */
static int parameters_parse(enum suffix suffix, struct bytes text, bool is_stored,
                            const struct key_settings *settings, struct job_spec *spec,
                            struct error *error)
{
    if (spec->varied[VARIED_CPUS] || spec->varied[VARIED_MEMORY] || spec->varied[VARIED_GPUS]) {
        spec->needs.ranks = (struct ranks){ 0 };
        spec->needs.nodes = MAX(spec->needs.nodes, 1);
    }
    if (spec->varied[VARIED_CPUS])
        spec->sbatch.cpus_per_task = 0;
    int rc = grid_parse(spec, settings, error);
    if (rc == 0 && spec->each_row) {
        spec->each_line = xstrdup(spec->each_row);
        job_spec_note_reads(spec, suffix == SUFFIX_JOB ? bytes_of(spec->command) : text);
    } else if (rc == 0 && !is_stored) {
        struct buf variables = { 0 };
        task_variables_add(&variables, (struct bytes){ 0 }, &spec->grid, 0);
        rc = placeholders_check_all(spec, buf_bytes(&variables), settings, error);
        buf_free(&variables);
    }
    return rc;
}

bool job_spec_has_dependencies(const struct job_spec *spec)
{
    return spec->after.count || spec->after_any.count || spec->after_each.count;
}

bool job_spec_depends_on(const struct job_spec *spec, const char *name)
{
    return strings_has(&spec->after, name) || strings_has(&spec->after_any, name) ||
           strings_has(&spec->after_each, name);
}

/* Parsed once, as a mount may read a million jobs at its start. None of them owns memory. */
static struct job_spec defaults;

static void defaults_parse(void)
{
    keys_apply_defaults(&job_keys, &defaults);
}

static int job_parse(enum suffix suffix, struct bytes text, const struct pairs *changes,
                     bool is_stored, struct job_spec *spec, struct error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, defaults_parse);
    *spec = defaults;
    struct key_settings settings = { 0 };
    int rc = text_read(suffix, text, changes, is_stored, &settings, spec, error);
    if (rc == 0)
        rc = layer_apply(&settings, spec, error);
    if (rc == 0 && changes && changes->count)
        rc = changes_apply(changes->items, changes->count, spec, error);
    if (rc == 0)
        rc = job_check(suffix, spec, &settings, error);
    if (rc == 0 && spec->is_resident)
        rc = resident_check(suffix, text, spec, &settings, error);
    if (rc == 0)
        rc = parameters_parse(suffix, text, is_stored, &settings, spec, error);
    spec->needs.startup_ms = spec->is_resident ? RESIDENT_STARTUP_MS : 0;
    spec->each_line_at = settings_line(&settings, 0, job_spec_list_key(spec));
    VEC_FOREACH(note, &settings.notes)
        strings_add(&spec->notes, *note);
    settings_free(&settings);
    spec->is_array |= suffix == SUFFIX_CMDS || spec->each_line || spec->grid.count;
    sbatch_yield_to_keys(spec);
    if (rc < 0)
        job_spec_free(spec);
    return rc;
}

int job_spec_parse(enum suffix suffix, struct bytes text, const struct pairs *changes,
                   struct job_spec *spec, struct error *error)
{
    return job_parse(suffix, text, changes, false, spec, error);
}

int job_spec_parse_stored(enum suffix suffix, struct bytes text, const struct pairs *changes,
                          struct job_spec *spec, struct error *error)
{
    return job_parse(suffix, text, changes, true, spec, error);
}

void job_spec_free(struct job_spec *spec)
{
    keys_free(&job_keys, spec);
    free(spec->needs.partition);
    free(spec->indexes.items);
    grid_free(&spec->grid);
    for (enum varied_need need = 0; need < VARIED_COUNT; need++)
        free(spec->varied[need]);
    task_classes_free(&spec->classes);
    strings_free(&spec->reads);
    strings_free(&spec->inherit_only);
    sbatch_free(spec);
    strings_free(&spec->notes);
    *spec = (struct job_spec){ 0 };
}
