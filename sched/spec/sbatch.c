/*
 * Reads #SBATCH lines as sbatch does: their words form one command line for getopt_long. That
 * function keeps global state, so its rules are spelled out here.
 */
#include "sched/spec/sbatch.h"

#include <errno.h>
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

struct scanner {
    struct lines lines;
    struct bytes rest; /* of the current directive */
    struct buf word;
    struct sbatch_request request;
    struct strings ignored;
    struct error *error;
};

/* Returns 1 with the next word, 0 at the script's first command, or a negative errno. */
static int scanner_next(struct scanner *scanner)
{
    int rc;
    while ((rc = word_next(&scanner->rest, DIALECT_SBATCH, &scanner->word, scanner->error)) == 0) {
        struct bytes line;
        struct lines ahead = scanner->lines;
        do {
            if (!lines_next(&ahead, &line) || line_is_command(line))
                return 0;
        } while (!bytes_start_with(line, DIRECTIVE));
        scanner->lines = ahead;
        scanner->rest = bytes_after(line, strlen(DIRECTIVE));
        scanner->request.spec->sbatch.wanted = true;
    }
    return rc;
}

/* value is what was joined to the option, or NULL. */
static int option_take(struct scanner *scanner, const struct sbatch_option *option,
                       const char *value)
{
    struct error *error = scanner->error;
    if (option->instead)
        return error_set(error, EINVAL, "#SBATCH --%s cannot be honoured within a block: %s",
                         option->name, option->instead);
    if (value && option->argument == ARGUMENT_NONE)
        return error_set(error, EINVAL, "#SBATCH --%s takes no value", option->name);
    if (!value && option->argument == ARGUMENT_REQUIRED) {
        int found = scanner_next(scanner);
        if (found <= 0)
            return found ? found
                         : error_set(error, EINVAL, "#SBATCH --%s needs a value", option->name);
        value = buf_text(&scanner->word);
    }
    if (!option->apply && !strings_has(&scanner->ignored, option->name))
        strings_add(&scanner->ignored, option->name);
    scanner->request.option = option;
    int rc = option->apply ? option->apply(&scanner->request, value, error) : 0;
    return rc < 0 ? error_set(error, -rc, "#SBATCH --%s: %s", option->name, error->text) : 0;
}

static int long_option_take(struct scanner *scanner, const char *word)
{
    const char *name = word + 2, *equals = strchr(name, '=');
    size_t len = strcspn(name, "=");
    const struct sbatch_option *found = NULL, *rival = NULL;
    for (const struct sbatch_option *option = sbatch_options; option->name; option++) {
        if (strncmp(option->name, name, len) != 0)
            continue;
        rival = option->name[len] ? found : NULL;
        found = option;
        if (!option->name[len])
            break;
    }
    struct quoted quoted = quote_bytes((struct bytes){ word, len + 2 });
    if (!found)
        return error_set(scanner->error, EINVAL, "#SBATCH has no option %s", quoted.text);
    if (rival)
        return error_set(scanner->error, EINVAL, "#SBATCH %s is ambiguous: it may be --%s or --%s",
                         quoted.text, rival->name, found->name);
    return option_take(scanner, found, equals ? equals + 1 : NULL);
}

static int short_options_take(struct scanner *scanner, const char *word)
{
    for (const char *letter = word + 1; *letter; letter++) {
        const struct sbatch_option *option = sbatch_options;
        while (option->name && option->letter != *letter)
            option++;
        if (!option->name)
            return error_set(scanner->error, EINVAL, "#SBATCH has no option %s", quote(word).text);
        bool takes_rest = option->argument != ARGUMENT_NONE;
        int rc = option_take(scanner, option, takes_rest && letter[1] ? letter + 1 : NULL);
        if (rc < 0 || takes_rest)
            return rc;
    }
    return 0;
}

static int options_take(struct scanner *scanner)
{
    int rc;
    while ((rc = scanner_next(scanner)) > 0) {
        const char *word = buf_text(&scanner->word);
        if (names_include("hetjob packjob", bytes_of(word)))
            rc = error_set(scanner->error, EINVAL, "a heterogeneous job cannot run within a block");
        else if (word[0] != '-' || !word[1])
            rc = error_set(scanner->error, EINVAL, "#SBATCH expects an option, not %s",
                           quote(word).text);
        else if (word[1] == '-')
            rc = long_option_take(scanner, word);
        else
            rc = short_options_take(scanner, word);
        if (rc < 0)
            break;
    }
    return rc;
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

int sbatch_read(struct bytes script, struct job_spec *spec, struct error *error)
{
    struct scanner scanner = { .lines.rest = script, .request.spec = spec, .error = error };
    int rc = options_take(&scanner);
    if (rc == 0)
        rc = sbatch_request_finish(&scanner.request, error);
    if (rc < 0)
        error->line = scanner.lines.number;

    struct buf names = { 0 };
    VEC_FOREACH(name, &scanner.ignored)
        buf_printf(&names, "%s--%s", names.len ? ", " : "", *name);
    if (names.len)
        *VEC_PUSH(&spec->notes) = xasprintf("#SBATCH %s %s no effect within a block.", names.data,
                                            scanner.ignored.count == 1 ? "has" : "have");
    buf_free(&names);
    note_ignored_line(script, spec);
    strings_free(&scanner.ignored);
    buf_free(&scanner.word);
    return rc;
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
