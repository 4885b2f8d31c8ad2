/* Reads #SBATCH lines as sbatch does: their words form one command line. */
#include "sched/spec/sbatch.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define DIRECTIVE "#SBATCH"

/* ---- From the counts that are asked for to the needs of the job ---- */

static int nodes_needed(const struct sbatch_request *request)
{
    const struct sbatch_spec *sbatch = &request->spec->sbatch;
    if (request->nodes)
        return sbatch->ntasks ? MIN(request->nodes, sbatch->ntasks) : request->nodes;
    return sbatch->ntasks && sbatch->ntasks_per_node
               ? howmany(sbatch->ntasks, sbatch->ntasks_per_node)
               : 1;
}

static int sbatch_request_finish(struct sbatch_request *request, struct error *error)
{
    struct job_spec *spec = request->spec;
    struct sbatch_spec *sbatch = &spec->sbatch;
    int nodes = nodes_needed(request);
    int64_t tasks = sbatch->ntasks ? howmany(sbatch->ntasks, nodes) : sbatch->ntasks_per_node;
    int64_t cpus = MAX(tasks, 1) * MAX(sbatch->cpus_per_task, 1);
    int gpus = MAX(request->gpus_per_node, howmany(request->gpus_in_all, nodes));
    if (sbatch->ntasks_per_node && tasks > sbatch->ntasks_per_node)
        return error_set(error, EINVAL, "#SBATCH --ntasks is more than --nodes can hold");
    if (request->has_mem && sbatch->mem_per_cpu_bytes)
        return error_set(error, EINVAL, "#SBATCH --mem and --mem-per-cpu exclude each other");
    if (cpus > MAX_CPUS || gpus > MAX_GPUS || nodes > MAX_NODES || nodes * tasks > MAX_TASKS ||
        sbatch->mem_per_cpu_bytes > MAX_SIZE_BYTES / cpus)
        return error_set(error, EINVAL,
                         "#SBATCH asks for more than %d nodes, or %d cpus, %d GPUs or %s on one",
                         MAX_NODES, MAX_CPUS, MAX_GPUS, size_word(MAX_SIZE_BYTES).text);
    if (request->has_mem && !spec->needs.size.memory_bytes)
        strings_add(&spec->notes, "#SBATCH --mem=0 sets no limit, and reserves no memory.");
    if (!sbatch->ntasks)
        sbatch->ntasks = nodes * sbatch->ntasks_per_node;
    spec->needs.nodes = nodes;
    spec->needs.size.cpus = (int)cpus;
    spec->needs.size.gpus = gpus;
    spec->needs.size.memory_bytes += sbatch->mem_per_cpu_bytes * cpus;
    if (tasks > 1 && !request->nodes && !sbatch->ntasks_per_node) {
        /* nodes is 0 until ranks_yield_to_keys, so that it can tell whether a key has set it. */
        int rank_cpus = MAX(sbatch->cpus_per_task, 1);
        spec->needs.nodes = 0;
        spec->needs.ranks = (struct ranks){
            .count = sbatch->ntasks,
            .cpus = rank_cpus,
            .memory_bytes = sbatch->mem_per_cpu_bytes * rank_cpus,
            .gpus = request->gpus_per_node ? 0 : request->gpus_in_all,
        };
    }
    return 0;
}

struct node_size needs_size_on(const struct needs *needs, int nodes)
{
    const struct ranks *ranks = &needs->ranks;
    struct node_size size = needs->size;
    int per_node = howmany(ranks->count, nodes);
    if (ranks->count)
        size.cpus = per_node * ranks->cpus;
    if (ranks->memory_bytes)
        size.memory_bytes = per_node * ranks->memory_bytes;
    if (ranks->gpus)
        size.gpus = howmany(ranks->gpus, nodes);
    return size;
}

/* A key that sets nodes or cpus fixes how the ranks are spread. */
static void ranks_yield_to_keys(struct needs *needs)
{
    struct ranks *ranks = &needs->ranks;
    struct node_size asked = needs_size_on(needs, 1);
    bool has_own_cpus = needs->size.cpus != asked.cpus;
    if (needs->size.memory_bytes != asked.memory_bytes)
        ranks->memory_bytes = 0;
    if (needs->size.gpus != asked.gpus)
        ranks->gpus = 0;
    if (needs->nodes && !has_own_cpus)
        needs->size = needs_size_on(needs, needs->nodes);
    if (needs->nodes || has_own_cpus)
        *ranks = (struct ranks){ 0 };
    needs->nodes = MAX(needs->nodes, 1);
}

/* ---- Reading the lines ---- */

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

static int options_read(struct bytes script, const char *command_line, struct job_spec *spec,
                        struct error *error)
{
    struct directives own = { 0 }, outer = { 0 };
    int rc = directives_read(script, &own, &spec->sbatch.wanted, error);
    rc = rc ?: options_gather(&own, spec, error);
    if (rc == 0 && command_line)
        rc = words_split(command_line, &outer.words, error) ?: options_gather(&outer, spec, error);
    strings_free(&own.words);
    strings_free(&outer.words);
    free(own.lines.items);
    return rc;
}

static int option_apply(struct sbatch_request *request, const struct slurm_option *option,
                        struct error *error)
{
    const struct sbatch_meaning *meaning = request->option = sbatch_meaning_of(option->name);
    const char *origin = option->word ? DIRECTIVE " " : "";
    struct error cause;
    if (meaning->instead)
        return error_at(error, option->word, EINVAL, "%s--%s cannot be honoured within a block: %s",
                        origin, option->name, meaning->instead);
    int rc = meaning->apply ? meaning->apply(request, option->value, &cause) : 0;
    return rc < 0
               ? error_at(error, option->word, -rc, "%s--%s: %s", origin, option->name, cause.text)
               : 0;
}

static void note_idle_options(struct job_spec *spec)
{
    struct buf names = { 0 };
    int count = 0;
    VEC_FOREACH(option, &spec->sbatch.options)
        if (!sbatch_meaning_of(option->name)->apply)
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

int sbatch_read(struct bytes script, const char *command_line, struct job_spec *spec,
                struct error *error)
{
    struct sbatch_request request = { .spec = spec };
    struct sbatch_spec *sbatch = &spec->sbatch;
    int rc = options_read(script, command_line, spec, error), last_line = 0;
    VEC_FOREACH(option, &sbatch->options) {
        rc = rc ?: option_apply(&request, option, error);
        last_line = option->word;
    }
    if (rc < 0)
        return rc;
    if ((rc = sbatch_request_finish(&request, error)) < 0)
        error->line = last_line;
    sbatch->wanted |= command_line != NULL;
    if (command_line && !sbatch->output)
        sbatch->output = xstrdup(spec->is_array ? "slurm-%A_%a.out" : "slurm-%j.out");
    note_idle_options(spec);
    note_ignored_line(script, spec);
    return rc;
}

void sbatch_free(struct job_spec *spec)
{
    free(spec->needs.route.gpu_type);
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
