/* Reads as much of srun's command line as says where the program starts and what it takes. */
#include "providers/worker/step/srun.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

enum option_meaning {
    MEANING_HINT, /* passed on to Slurm, and harmless to leave out without it */
    MEANING_SLURM_ONLY,
    MEANING_MULTI_PROG,
    MEANING_GPUS,
    MEANING_EXCLUSIVE, /* left out: steps take turns at the task's cpus anyway */
    MEANING_RANKS,
    MEANING_RANKS_PER_NODE,
    MEANING_NODES,
    MEANING_CPUS,
    MEANING_NODELIST,
    MEANING_CWD,
    MEANING_INPUT,
    MEANING_OVERLAP,
    MEANING_OVERCOMMIT,
    MEANING_LABEL,
};

struct srun_option {
    const char *name;
    char letter;
    bool has_value;
    enum option_meaning meaning;
};

static const struct srun_option meaningful[] = {
    { "ntasks", 'n', true, MEANING_RANKS },
    { "ntasks-per-node", 0, true, MEANING_RANKS_PER_NODE },
    { "tasks-per-node", 0, true, MEANING_RANKS_PER_NODE },
    { "nodes", 'N', true, MEANING_NODES },
    { "cpus-per-task", 'c', true, MEANING_CPUS },
    { "nodelist", 'w', true, MEANING_NODELIST },
    { "chdir", 'D', true, MEANING_CWD },
    { "input", 'i', true, MEANING_INPUT },
    { "overlap", 0, false, MEANING_OVERLAP },
    { "overcommit", 'O', false, MEANING_OVERCOMMIT },
    { "label", 'l', false, MEANING_LABEL },
    { "exclusive", 0, false, MEANING_EXCLUSIVE },
    { "gres", 0, true, MEANING_GPUS },
    { "gpus", 'G', true, MEANING_GPUS },
    { "gpus-per-node", 0, true, MEANING_GPUS },
    { "gpus-per-task", 0, true, MEANING_GPUS },
    { "gpu-bind", 0, true, MEANING_GPUS },
    { "cpus-per-gpu", 0, true, MEANING_GPUS },
    { "mem-per-gpu", 0, true, MEANING_GPUS },
    { "ntasks-per-gpu", 0, true, MEANING_GPUS },
    { "output", 'o', true, MEANING_SLURM_ONLY },
    { "error", 'e', true, MEANING_SLURM_ONLY },
    { "multi-prog", 0, false, MEANING_MULTI_PROG },
    { "task-prolog", 0, true, MEANING_SLURM_ONLY },
    { "task-epilog", 0, true, MEANING_SLURM_ONLY },
    { "container", 0, true, MEANING_SLURM_ONLY },
    { "container-image", 0, true, MEANING_SLURM_ONLY },
    { "help", 'h', false, MEANING_SLURM_ONLY },
    { "version", 'V', false, MEANING_SLURM_ONLY },
};

/* Hints whose value may be the next word. Any other long option has none, or has it after '='. */
static const char hint_letters[] = "ABCdJLmMpqrStTWx", optional_value_letters[] = "IkK";
static const char *const hint_names[] = {
    "account",
    "comment",
    "constraint",
    "cores-per-socket",
    "cpu-bind",
    "cpu_bind",
    "cpu-freq",
    "distribution",
    "exclude",
    "export",
    "hint",
    "job-name",
    "jobid",
    "mem",
    "mem-bind",
    "mem-per-cpu",
    "mpi",
    "network",
    "ntasks-per-core",
    "ntasks-per-socket",
    "open-mode",
    "partition",
    "qos",
    "relative",
    "signal",
    "sockets-per-node",
    "threads-per-core",
    "time",
    "wait",
};

static struct srun_option option_by_name(const char *name, size_t len)
{
    struct srun_option hint = { .meaning = MEANING_HINT };
    for (size_t i = 0; i < COUNT_OF(meaningful); i++)
        if (strncmp(meaningful[i].name, name, len) == 0 && !meaningful[i].name[len])
            return meaningful[i];
    for (size_t i = 0; i < COUNT_OF(hint_names); i++)
        hint.has_value |= strncmp(hint_names[i], name, len) == 0 && !hint_names[i][len];
    return hint;
}

static struct srun_option option_by_letter(char letter)
{
    for (size_t i = 0; i < COUNT_OF(meaningful); i++)
        if (meaningful[i].letter == letter)
            return meaningful[i];
    return (struct srun_option){ .has_value = strchr(hint_letters, letter) };
}

/* --nodes may be a range, of which the least will do. */
static int count_parse(const struct srun_option *option, const char *value, int *count,
                       struct error *error)
{
    char *end;
    long number = strtol(value, &end, 10);
    if (number < 1 || number > INT_MAX || (*end && *end != '-'))
        return error_set(error, EINVAL, "--%s takes a number above 0, not \"%s\"", option->name,
                         value);
    *count = (int)number;
    return 0;
}

static int option_apply(struct srun_step *step, const struct srun_option *option, const char *value,
                        struct error *error)
{
    switch (option->meaning) {
    case MEANING_HINT:
    case MEANING_GPUS:
    case MEANING_EXCLUSIVE:
        break;
    case MEANING_RANKS:
        return count_parse(option, value, &step->ranks, error);
    case MEANING_RANKS_PER_NODE:
        return count_parse(option, value, &step->ranks_per_node, error);
    case MEANING_NODES:
        return count_parse(option, value, &step->nodes, error);
    case MEANING_CPUS:
        return count_parse(option, value, &step->cpus_per_rank, error);
    case MEANING_NODELIST:
        step->nodelist = value;
        break;
    case MEANING_CWD:
        step->cwd = value;
        break;
    case MEANING_OVERLAP:
        step->overlaps = true;
        break;
    case MEANING_OVERCOMMIT:
        step->overcommits = true;
        break;
    case MEANING_LABEL:
        step->labels = true;
        break;
    case MEANING_INPUT:
        step->input = value;
        break;
    case MEANING_MULTI_PROG:
    case MEANING_SLURM_ONLY:
        step->is_multi_prog |= option->meaning == MEANING_MULTI_PROG;
        step->needs_slurm = option->name;
        break;
    }
    return 0;
}

/* word is the option alone, with any value that is attached; else that is the word at *next. */
static int option_take(struct srun_step *step, struct srun_option option, const char *word,
                       const char *attached, char ***next, struct error *error)
{
    struct strings *passed = option.meaning == MEANING_GPUS ? &step->gpu_options : &step->options;
    if (option.meaning != MEANING_EXCLUSIVE)
        strings_add(passed, word);
    if (attached || !option.has_value)
        return option_apply(step, &option, attached ? attached : "", error);
    if (!**next)
        return error_set(error, EINVAL, "%s needs a value", word);
    const char *value = *(*next)++;
    strings_add(passed, value);
    return option_apply(step, &option, value, error);
}

static int letters_parse(struct srun_step *step, const char *letters, char ***next,
                         struct error *error)
{
    for (; *letters; letters++) {
        struct srun_option option = option_by_letter(*letters);
        bool takes_rest = option.has_value || strchr(optional_value_letters, *letters);
        const char *attached = takes_rest && letters[1] ? letters + 1 : NULL;
        char *word = xasprintf("-%c%s", *letters, attached ? attached : "");
        int failure = option_take(step, option, word, attached, next, error);
        free(word);
        if (failure || takes_rest)
            return failure;
    }
    return 0;
}

static int word_parse(struct srun_step *step, const char *word, char ***next, struct error *error)
{
    if (word[1] != '-')
        return letters_parse(step, word + 1, next, error);
    const char *end = strchrnul(word, '=');
    return option_take(step, option_by_name(word + 2, (size_t)(end - word - 2)), word,
                       *end ? end + 1 : NULL, next, error);
}

void step_free(struct srun_step *step)
{
    strings_free(&step->options);
    strings_free(&step->gpu_options);
}

int step_parse(struct srun_step *step, char **argv, struct error *error)
{
    char **next = argv + 1;
    *step = (struct srun_step){ 0 };
    while (*next && (*next)[0] == '-' && strcmp(*next, "--") != 0) {
        const char *word = *next++;
        int failure = word_parse(step, word, &next, error);
        if (failure)
            return failure;
    }
    step->program = *next && strcmp(*next, "--") == 0 ? next + 1 : next;
    if (!*step->program && !step->needs_slurm)
        return error_set(error, EINVAL, "no program was given");
    return 0;
}
