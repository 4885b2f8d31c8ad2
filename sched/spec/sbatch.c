/* Reads #SBATCH lines as sbatch does: their words form one command line. */
#include "sched/spec/sbatch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DIRECTIVE "#SBATCH"

struct directives {
    struct strings words;
    VEC(int) lines; /* of each word */
};

/* They end at the script's first command. */
static int directives_read(struct bytes script, struct directives *directives, bool *has_any,
                           struct error *error)
{
    struct lines lines = { .rest = script };
    for (struct bytes line; lines_next(&lines, &line) && !line_is_command(line);) {
        if (!bytes_start_with(line, DIRECTIVE))
            continue;
        *has_any = true;
        int rc = words_split_as(bytes_after(line, strlen(DIRECTIVE)), DIALECT_SBATCH,
                                &directives->words, error);
        if (rc < 0) {
            error->line = lines.number;
            return rc;
        }
        while (directives->lines.count < directives->words.count)
            *VEC_PUSH(&directives->lines) = lines.number;
    }
    return 0;
}

/* Adds the options to the spec's, where each has the number of its line, if any, for its word. */
static int options_gather(const struct directives *directives, struct job_spec *spec,
                          struct error *error)
{
    struct slurm_options given = { 0 };
    const int *lines = directives->lines.items;
    int used = slurm_options_parse(SLURM_SBATCH, directives->words.items, &given, error);
    if (used >= 0 && (size_t)used < directives->words.count) {
        const char *word = directives->words.items[used];
        used =
            names_include("hetjob packjob :", bytes_of(word))
                ? error_at(error, used + 1, EINVAL,
                           "asks for a heterogeneous job, which cannot run within a block")
                : error_at(error, used + 1, EINVAL, "expects an option, not %s", quote(word).text);
    }
    if (used < 0) {
        struct error cause = *error;
        error_at(error, lines ? lines[cause.line - 1] : 0, -used, "%s %s",
                 lines ? DIRECTIVE : "sbatch", cause.text);
    }
    VEC_FOREACH(option, &given) {
        slurm_options_drop(&spec->sbatch.options, option->name);
        option->word = lines ? lines[option->word] : 0;
        *VEC_PUSH(&spec->sbatch.options) = *option;
    }
    free(given.items);
    return MIN(used, 0);
}

/* One word for each option that was given from outside the script: `sbatch`'s first, then `set`'s.
 */
static int changes_read(const struct pairs *changes, struct strings *words, struct error *error)
{
    const char *command_line = pairs_get(changes, SBATCH_CHANGE);
    int rc = command_line ? words_split(command_line, words, error) : 0;
    VEC_FOREACH(change, changes) {
        if (!text_starts(change->name, "--"))
            continue;
        char *word = xasprintf("%s=%s", change->name, change->value);
        strings_add(words, word);
        free(word);
    }
    return rc;
}

static int options_read(struct bytes script, const struct pairs *changes, struct job_spec *spec,
                        struct error *error)
{
    struct directives own = { 0 }, outer = { 0 };
    int rc = directives_read(script, &own, &spec->sbatch.wanted, error);
    rc = rc ?: options_gather(&own, spec, error);
    if (rc == 0 && changes)
        rc = changes_read(changes, &outer.words, error) ?: options_gather(&outer, spec, error);
    strings_free(&own.words);
    strings_free(&outer.words);
    free(own.lines.items);
    return rc;
}

static int option_apply(struct sbatch_request *request, const struct slurm_option *option,
                        struct error *error)
{
    const struct sbatch_meaning *meaning = request->meaning = sbatch_meaning_of(option->name);
    const char *origin = option->word ? DIRECTIVE " " : "";
    struct error cause;
    request->option = option;
    if (meaning->instead)
        return error_at(error, option->word, EINVAL, "%s--%s cannot be honoured within a block: %s",
                        origin, option->name, meaning->instead);
    int rc = meaning->apply ? meaning->apply(request, option->value, &cause) : 0;
    if (rc == 0 && meaning->is_of_block)
        rc = route_value_check(option->value, &cause);
    if (rc < 0)
        return error_at(error, option->word, -rc, "%s--%s: %s", origin, option->name, cause.text);
    if (meaning->is_of_block && !text_equal(option->value, ""))
        slurm_options_add(&request->of_block, option->name, option->value);
    return 0;
}

static void note_idle_options(struct job_spec *spec)
{
    struct buf names = { 0 };
    int count = 0;
    VEC_FOREACH(option, &spec->sbatch.options)
        if (!sbatch_meaning_of(option->name)->apply &&
            !sbatch_meaning_of(option->name)->is_of_block)
            buf_printf(&names, "%s--%s", count++ ? ", " : "", option->name);
    if (count)
        *VEC_PUSH(&spec->notes) = xasprintf("#SBATCH %s %s no effect within a block.", names.data,
                                            count == 1 ? "has" : "have");
    buf_free(&names);
}

static const char *why_line_is_ignored(struct bytes line, bool is_late)
{
    if (bytes_start_with(line, DIRECTIVE))
        return is_late ? "as with sbatch, #SBATCH lines end at the first command" : NULL;
    if (is_late)
        return NULL;
    if (bytes_start_with(bytes_skip_blanks(line), DIRECTIVE))
        return "as with sbatch, #SBATCH must start its line";
    if (bytes_start_with(line, "#PBS ") || bytes_start_with(line, "#BSUB ") ||
        bytes_start_with(line, "#$ -"))
        return "only #SBATCH and #PILOTFS lines are read";
    return NULL;
}

static void note_ignored_line(struct bytes script, struct job_spec *spec)
{
    struct lines lines = { .rest = script };
    struct bytes line;
    const char *cause = NULL;
    bool is_late = false;
    while (!cause && lines_next(&lines, &line)) {
        is_late |= line_is_command(line);
        cause = why_line_is_ignored(line, is_late);
    }
    if (cause)
        *VEC_PUSH(&spec->notes) = xasprintf("Line %d is ignored: %s.", lines.number, cause);
}

static void sbatch_request_free(struct sbatch_request *request)
{
    strings_free(&request->hosts);
    strings_free(&request->excluded);
    slurm_options_free(&request->of_block);
}

static int options_apply(struct job_spec *spec, bool is_stored, struct error *error)
{
    struct sbatch_request request = { .spec = spec };
    int rc = 0, last_line = 0;
    VEC_FOREACH(option, &spec->sbatch.options) {
        if (rc == 0 && (rc = option_apply(&request, option, error)) < 0 && is_stored)
            rc = 0;
        last_line = option->word;
    }
    if (rc == 0 && (rc = sbatch_request_finish(&request, error)) < 0)
        error->line = last_line;
    sbatch_request_free(&request);
    return rc;
}

int sbatch_read(struct bytes script, const struct pairs *changes, bool is_stored,
                struct job_spec *spec, struct error *error)
{
    struct sbatch_spec *sbatch = &spec->sbatch;
    int rc = options_read(script, changes, spec, error) ?: options_apply(spec, is_stored, error);
    if (changes && pairs_get(changes, SBATCH_CHANGE)) {
        sbatch->wanted = true;
        if (!sbatch->output)
            sbatch->output = xstrdup(spec->is_array ? "slurm-%A_%a.out" : "slurm-%j.out");
    }
    note_idle_options(spec);
    note_ignored_line(script, spec);
    return rc;
}

bool change_is_sbatch(const char *name)
{
    return text_starts(name, "--") || strcmp(name, SBATCH_CHANGE) == 0;
}

int sbatch_change_check(const char *name, const char *value, struct error *error)
{
    struct job_spec scratch = { 0 };
    struct sbatch_request request = { .spec = &scratch };
    struct pair change = { (char *)name, (char *)value };
    int rc = options_read(bytes_of(""), &(struct pairs){ &change, 1, 1 }, &scratch, error);
    VEC_FOREACH(option, &scratch.sbatch.options) {
        if (rc == 0 && sbatch_meaning_of(option->name)->is_fixed)
            rc = error_set(error, EINVAL, "--%s cannot be set once a job is submitted",
                           option->name);
        rc = rc ?: option_apply(&request, option, error);
    }
    sbatch_request_free(&request);
    job_spec_free(&scratch);
    return rc;
}

void sbatch_free(struct job_spec *spec)
{
    route_free(&spec->needs.route);
    free(spec->start.terms.items);
    free(spec->sbatch.job_name);
    free(spec->sbatch.input);
    free(spec->sbatch.output);
    free(spec->sbatch.error);
    slurm_options_free(&spec->sbatch.options);
}

void sbatch_yield_to_keys(struct job_spec *spec)
{
    struct sbatch_spec *sbatch = &spec->sbatch;
    if (spec->stdin_path)
        string_replace(&sbatch->input, NULL);
    if (spec->stdout_path && sbatch->output && !sbatch->error && !spec->stderr_path)
        spec->stderr_path = xstrdup(spec->stdout_path);
    if (spec->stdout_path)
        string_replace(&sbatch->output, NULL);
    if (spec->stderr_path)
        string_replace(&sbatch->error, NULL);
    else if (!sbatch->error)
        sbatch->error = xstrdup(sbatch->output);
    if (spec->needs.queues.count)
        string_replace(&spec->needs.partition, NULL);
    ranks_yield_to_keys(&spec->needs);
    if (sbatch->cpus_per_task) {
        int per_node = howmany(MAX(sbatch->ntasks, 1), spec->needs.nodes);
        sbatch->cpus_per_task =
            MAX(spec->needs.size.cpus / MAX(per_node, sbatch->ntasks_per_node), 1);
    }
}
