/*
 * How long tasks have taken. Each site keeps that for the programs that it has lately run, and for
 * arrays, as part of its tallies.
 */
#include "sched/core/state/state.h"

#include <ctype.h>

#define PROGRAMS_REMEMBERED 256
#define SCRIPT_BYTES_COMPARED (16 * KIB)

/* FNV-1a. Digits are left out, since a generator's files and names differ only in those. */
static uint32_t hash_but_digits(uint32_t hash, struct bytes text)
{
    for (size_t i = 0; i < text.len; i++)
        if (!isdigit((unsigned char)text.data[i]))
            hash = (hash ^ (unsigned char)text.data[i]) * 16777619;
    return hash;
}

static uint32_t hash_number(uint32_t hash, uint64_t number)
{
    return (uint32_t)((hash ^ number) * UINT64_C(0x9e3779b97f4a7c15) >> 32);
}

static struct bytes word_take(const char **text)
{
    const char *start = *text + strspn(*text, " \t\n");
    *text = start + strcspn(start, " \t\n");
    return (struct bytes){ start, (size_t)(*text - start) };
}

/* Whether the program that does the work is still to come, as after `python3` or `cd DIR &&`. */
static bool word_leads_on(struct bytes word)
{
    static const char *const leaders[] = { "python", "Rscript", "perl", "julia",  "java",    "bash",
                                           "sh",     "ruby",    "node", "env",    "exec",    "nice",
                                           "time",   "timeout", "srun", "mpirun", "mpiexec", "&&" };
    if (word.data[0] == '-' || isdigit((unsigned char)word.data[0]) ||
        memchr(word.data, '=', word.len))
        return true;
    const char *slash = memrchr(word.data, '/', word.len), *name = slash ? slash + 1 : word.data;
    size_t len = (size_t)(word.data + word.len - name);
    while (len && (isdigit((unsigned char)name[len - 1]) || name[len - 1] == '.'))
        len--;
    for (size_t i = 0; i < COUNT_OF(leaders); i++)
        if (strncmp(leaders[i], name, len) == 0 && !leaders[i][len])
            return true;
    return false;
}

static uint32_t hash_program(uint32_t hash, const char *command)
{
    const char *after_cd = strncmp(command, "cd ", 3) == 0 ? strstr(command, "&&") : NULL;
    const char *rest = after_cd ?: command;
    struct bytes word = word_take(&rest);
    while (word.len && word_leads_on(word))
        word = word_take(&rest);
    unsigned own;
    HASH_VALUE(word.data, word.len, own);
    return hash_number(hash, own);
}

/* A workflow tool writes a script of its own for each job, but labels those of one step alike. */
static struct bytes workflow_step_of(const struct sbatch_spec *sbatch)
{
    const char *comment = slurm_options_value(&sbatch->options, "comment") ?: "";
    const char *name = sbatch->job_name ?: "", *wildcards = strstr(comment, "_wildcards");
    if (text_starts(comment, "rule_"))
        return (struct bytes){ comment,
                               wildcards ? (size_t)(wildcards - comment) : strlen(comment) };
    bool is_a_tools = text_starts(name, "nf-") || text_starts(name, "snakejob");
    return (struct bytes){ name, is_a_tools ? strcspn(name, "(") : 0 };
}

uint32_t program_of(const struct submission *submission)
{
    const struct job_spec *spec = submission->spec;
    const struct needs *needs = &spec->needs;
    uint32_t hash = hash_number(0, (uint64_t)needs->walltime_ms);
    hash = hash_number(hash, (uint64_t)needs->size.memory_bytes);
    hash = hash_number(hash, (uint64_t)needs->size.cpus * (uint64_t)needs->nodes);
    hash = hash_number(hash, (uint64_t)needs->size.gpus);
    if (spec->command)
        return hash_program(hash, spec->command);
    struct bytes step = workflow_step_of(&spec->sbatch);
    if (step.len)
        return hash_but_digits(hash, step);
    struct bytes text = { submission->text.data, MIN(submission->text.len, SCRIPT_BYTES_COMPARED) };
    bool is_script = text.len && submission->suffix != SUFFIX_CMDS;
    return hash_but_digits(hash, is_script ? text : bytes_of(submission->name));
}

uint32_t array_lengths_id(const struct job *job)
{
    return hash_number(job->program, job->run);
}

/* It becomes the first, so the last is the one that has gone unused for longest. */
static struct seen_lengths *lengths_get(struct site_fields *site, uint32_t id)
{
    size_t at = 0;
    while (at < site->lengths.count && site->lengths.items[at].id != id)
        at++;
    if (at == site->lengths.count) {
        if (at < PROGRAMS_REMEMBERED)
            VEC_PUSH(&site->lengths);
        at = site->lengths.count - 1;
        site->lengths.items[at] = (struct seen_lengths){ .id = id };
    }
    struct seen_lengths *first = site->lengths.items, found = first[at];
    memmove(first + 1, first, at * sizeof *first);
    *first = found;
    return first;
}

static void lengths_add(struct seen_lengths *seen, int64_t elapsed_ms, bool was_cut_short)
{
    if (was_cut_short) {
        seen->cut_ms = MAX(seen->cut_ms, elapsed_ms);
        return;
    }
    seen->done = MIN(seen->done + 1, LENGTHS_WEIGHED);
    seen->mean_ms += ((double)elapsed_ms - seen->mean_ms) / seen->done;
    seen->longest_ms = MAX(seen->longest_ms, elapsed_ms);
}

/* For an attempt that is done, or that its block's end has cut short. */
void lengths_note(struct core *core, const struct attempt *attempt, int64_t elapsed_ms,
                  bool was_cut_short)
{
    struct site_fields *site = edit_tallies(core, attempt->shares[0].worker).site;
    core->linked_cpu_ms += (double)elapsed_ms * attempt_cpus(attempt);
    lengths_add(lengths_get(site, attempt->job->program), elapsed_ms, was_cut_short);
    if (attempt->job->array)
        lengths_add(lengths_get(site, array_lengths_id(attempt->job)), elapsed_ms, was_cut_short);
}
