/*
 * Reads the words of sbatch and srun as their getopt_long does. That function keeps global state,
 * so its rules are spelled out here. The names are those of Slurm 22.05 to 26.05.
 */
#include "sched/spec/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum argument {
    REQUIRED,
    OPTIONAL,
    NONE
};

struct option_form {
    const char *name;
    char letter;
    enum argument argument;
    enum slurm_command only; /* 0: both take it */
    const char *means;       /* the name that it is another spelling of */
    const char *variable;    /* from which sbatch takes it */
};

#define SBATCH .only = SLURM_SBATCH
#define SRUN .only = SLURM_SRUN
#define ENV(name) .variable = "SBATCH_" name

static const struct option_form forms[] = {
    { .name = "accel-bind", SRUN },
    { .name = "account", .letter = 'A', ENV("ACCOUNT") },
    { .name = "acctg-freq", ENV("ACCTG_FREQ") },
    { .name = "array", .letter = 'a', SBATCH, ENV("ARRAY_INX") },
    { .name = "async", .argument = NONE, SRUN },
    { .name = "batch", SBATCH, ENV("BATCH") },
    { .name = "bb" },
    { .name = "bbf" },
    { .name = "bcast", .argument = OPTIONAL, SRUN },
    { .name = "bcast-exclude", SRUN },
    { .name = "begin", .letter = 'b' },
    { .name = "chdir", .letter = 'D' },
    { .name = "cluster", .means = "clusters" },
    { .name = "cluster-constraint" },
    { .name = "clusters", .letter = 'M', ENV("CLUSTERS") },
    { .name = "comment" },
    { .name = "compress", .argument = OPTIONAL, SRUN },
    { .name = "consolidate-segments", .argument = NONE },
    { .name = "constraint", .letter = 'C', ENV("CONSTRAINT") },
    { .name = "container", ENV("CONTAINER") },
    { .name = "container-id" },
    { .name = "contiguous", .argument = NONE },
    { .name = "core-spec", .letter = 'S', ENV("CORE_SPEC") },
    { .name = "cores-per-socket" },
    { .name = "cpu-bind", SRUN },
    { .name = "cpu-freq" },
    { .name = "cpu_bind", SRUN, .means = "cpu-bind" },
    { .name = "cpus-per-gpu", ENV("CPUS_PER_GPU") },
    { .name = "cpus-per-task", .letter = 'c' },
    { .name = "deadline" },
    { .name = "delay-boot", ENV("DELAY_BOOT") },
    { .name = "dependency", .letter = 'd' },
    { .name = "disable-status", .letter = 'X', .argument = NONE, SRUN },
    { .name = "distribution", .letter = 'm', ENV("DISTRIBUTION") },
    { .name = "epilog", SRUN },
    { .name = "error", .letter = 'e', ENV("ERROR") },
    { .name = "exact", .argument = NONE, SRUN },
    { .name = "exclude", .letter = 'x' },
    { .name = "exclusive", .argument = OPTIONAL, ENV("EXCLUSIVE") },
    { .name = "export", ENV("EXPORT") },
    { .name = "export-file", SBATCH },
    { .name = "external-launcher", .argument = OPTIONAL, SRUN },
    { .name = "extra" },
    { .name = "extra-node-info", .letter = 'B' },
    { .name = "get-user-env", .argument = OPTIONAL, SBATCH, ENV("GET_USER_ENV") },
    { .name = "gid" },
    { .name = "gpu-bind", ENV("GPU_BIND") },
    { .name = "gpu-freq", ENV("GPU_FREQ") },
    { .name = "gpus", .letter = 'G', ENV("GPUS") },
    { .name = "gpus-per-node", ENV("GPUS_PER_NODE") },
    { .name = "gpus-per-socket" },
    { .name = "gpus-per-task", ENV("GPUS_PER_TASK") },
    { .name = "gres", ENV("GRES") },
    { .name = "gres-flags", ENV("GRES_FLAGS") },
    { .name = "help", .letter = 'h', .argument = NONE },
    { .name = "het-group", SRUN },
    { .name = "hint", ENV("HINT") },
    { .name = "hold", .letter = 'H', .argument = NONE },
    { .name = "ignore-pbs", .argument = NONE, SBATCH, ENV("IGNORE_PBS") },
    { .name = "ignore-signals", SRUN },
    { .name = "immediate", .letter = 'I', .argument = OPTIONAL, SRUN },
    { .name = "input", .letter = 'i', ENV("INPUT") },
    { .name = "interactive", .argument = NONE, SRUN },
    { .name = "job-name", .letter = 'J', ENV("JOB_NAME") },
    { .name = "jobid", SRUN },
    { .name = "kill-on-bad-exit", .letter = 'K', .argument = OPTIONAL, SRUN },
    { .name = "kill-on-invalid-dep", SBATCH },
    { .name = "label", .letter = 'l', .argument = NONE, SRUN },
    { .name = "licenses", .letter = 'L' },
    { .name = "mail-type" },
    { .name = "mail-user" },
    { .name = "mcs-label" },
    { .name = "mem", ENV("MEM_PER_NODE") },
    { .name = "mem-bind", ENV("MEM_BIND") },
    { .name = "mem-per-cpu", ENV("MEM_PER_CPU") },
    { .name = "mem-per-gpu", ENV("MEM_PER_GPU") },
    { .name = "mem-update" },
    { .name = "mem_bind", SRUN, .means = "mem-bind" },
    { .name = "mincpus" },
    { .name = "mpi", SRUN },
    { .name = "msg-timeout", SRUN },
    { .name = "multi-prog", .argument = NONE, SRUN },
    { .name = "network", ENV("NETWORK") },
    { .name = "nice", .argument = OPTIONAL },
    { .name = "no-allocate", .letter = 'Z', .argument = NONE, SRUN },
    { .name = "no-kill", .letter = 'k', .argument = OPTIONAL, ENV("NO_KILL") },
    { .name = "no-requeue", .argument = NONE, SBATCH, ENV("NO_REQUEUE") },
    { .name = "nodefile", .letter = 'F' },
    { .name = "nodelist", .letter = 'w' },
    { .name = "nodes", .letter = 'N' },
    { .name = "ntasks", .letter = 'n' },
    { .name = "ntasks-per-core" },
    { .name = "ntasks-per-gpu" },
    { .name = "ntasks-per-node" },
    { .name = "ntasks-per-socket" },
    { .name = "ntasks-per-tres", .means = "ntasks-per-gpu" },
    { .name = "oom-kill-step", .argument = OPTIONAL },
    { .name = "open-mode", ENV("OPEN_MODE") },
    { .name = "output", .letter = 'o', ENV("OUTPUT") },
    { .name = "overcommit", .letter = 'O', .argument = NONE, ENV("OVERCOMMIT") },
    { .name = "overlap", .argument = OPTIONAL, SRUN },
    { .name = "oversubscribe", .letter = 's', .argument = NONE },
    { .name = "pack-group", SRUN, .means = "het-group" },
    { .name = "parsable", .argument = NONE, SBATCH },
    { .name = "partition", .letter = 'p', ENV("PARTITION") },
    { .name = "power", ENV("POWER") },
    { .name = "prefer" },
    { .name = "preserve-env", .letter = 'E', .argument = NONE, SRUN },
    { .name = "priority" },
    { .name = "profile", ENV("PROFILE") },
    { .name = "prolog", SRUN },
    { .name = "propagate", .argument = OPTIONAL },
    { .name = "pty", .argument = OPTIONAL, SRUN },
    { .name = "qos", .letter = 'q', ENV("QOS") },
    { .name = "quiet", .letter = 'Q', .argument = NONE },
    { .name = "quit-on-interrupt", .argument = NONE, SRUN },
    { .name = "reboot", .argument = NONE },
    { .name = "relative", .letter = 'r', SRUN },
    { .name = "requeue", .argument = OPTIONAL, SBATCH, ENV("REQUEUE") },
    { .name = "reservation", ENV("RESERVATION") },
    { .name = "resources" },
    { .name = "resv-ports", .argument = OPTIONAL },
    { .name = "runtime" },
    { .name = "segment" },
    { .name = "send-libs", .argument = OPTIONAL, SRUN },
    { .name = "signal", ENV("SIGNAL") },
    { .name = "slurmd-debug", SRUN },
    { .name = "sockets-per-node" },
    { .name = "spread-job", .argument = NONE, ENV("SPREAD_JOB") },
    { .name = "spread-segments", .argument = NONE },
    { .name = "stepmgr", .argument = NONE },
    { .name = "switches" },
    { .name = "task-epilog", SRUN },
    { .name = "task-prolog", SRUN },
    { .name = "tasks-per-node", .means = "ntasks-per-node" },
    { .name = "test-only", .argument = NONE },
    { .name = "thread-spec", ENV("THREAD_SPEC") },
    { .name = "threads", .letter = 'T', SRUN },
    { .name = "threads-per-core", ENV("THREADS_PER_CORE") },
    { .name = "time", .letter = 't', ENV("TIMELIMIT") },
    { .name = "time-min" },
    { .name = "tmp" },
    { .name = "treewidth", SRUN },
    { .name = "tres-bind", ENV("TRES_BIND") },
    { .name = "tres-per-task", ENV("TRES_PER_TASK") },
    { .name = "uid" },
    { .name = "unbuffered", .letter = 'u', .argument = NONE, SRUN },
    { .name = "usage", .argument = NONE },
    { .name = "use-min-nodes", .argument = NONE, ENV("USE_MIN_NODES") },
    { .name = "verbose", .letter = 'v', .argument = NONE },
    { .name = "version", .letter = 'V', .argument = NONE },
    { .name = "wait", .letter = 'W', .argument = NONE, SBATCH, ENV("WAIT") },
    { .name = "wait", .letter = 'W', SRUN },
    { .name = "wait-all-nodes", SBATCH, ENV("WAIT_ALL_NODES") },
    { .name = "wait-for-children", .argument = NONE, SRUN },
    { .name = "wckey", ENV("WCKEY") },
    { .name = "whole", .argument = NONE, SRUN },
    { .name = "wrap", SBATCH },
    { .name = "x11", .argument = OPTIONAL, SRUN },
};

#define FORM_FOREACH(form, command)                                                      \
    for (const struct option_form *form = forms; form < forms + COUNT_OF(forms); form++) \
        if (!form->only || form->only == (command))

/* ---- Lists of options ---- */

const struct slurm_option *slurm_options_find(const struct slurm_options *options, const char *name)
{
    for (size_t i = options->count; i > 0; i--)
        if (strcmp(options->items[i - 1].name, name) == 0)
            return &options->items[i - 1];
    return NULL;
}

const char *slurm_options_value(const struct slurm_options *options, const char *name)
{
    const struct slurm_option *option = slurm_options_find(options, name);
    return option ? option->value : NULL;
}

static void option_add(struct slurm_options *options, const char *name, const char *value, int word)
{
    *VEC_PUSH(options) = (struct slurm_option){ name, xstrdup(value), word };
}

void slurm_options_add(struct slurm_options *options, const char *name, const char *value)
{
    option_add(options, name, value, 0);
}

void slurm_options_drop(struct slurm_options *options, const char *name)
{
    size_t kept = 0;
    VEC_FOREACH(option, options) {
        if (strcmp(option->name, name) == 0)
            free(option->value);
        else
            options->items[kept++] = *option;
    }
    options->count = kept;
}

void slurm_options_free(struct slurm_options *options)
{
    VEC_FOREACH(option, options)
        free(option->value);
    free(options->items);
    *options = (struct slurm_options){ 0 };
}

char *slurm_option_text(const struct slurm_option *option)
{
    return xasprintf("--%s%s%s", option->name, option->value ? "=" : "", option->value ?: "");
}

static bool option_is_memory(const struct slurm_option *option)
{
    return names_include("mem mem-per-cpu mem-per-gpu", bytes_of(option->name));
}

char *slurm_options_join(const struct slurm_options *options)
{
    /* The ways to ask for memory exclude each other, but one in the environment gives way. */
    bool names_memory = false;
    VEC_FOREACH(option, options)
        names_memory |= option->word >= 0 && option_is_memory(option);
    struct buf text = { 0 };
    buf_puts(&text, "");
    VEC_FOREACH(option, options) {
        if (names_memory && option->word < 0 && option_is_memory(option))
            continue;
        char *word = slurm_option_text(option);
        buf_puts(&text, text.len ? " " : "");
        buf_add_shell_word(&text, word);
        free(word);
    }
    return buf_take(&text);
}

/* ---- The environment ---- */

void slurm_options_from_env(enum slurm_command command, char *const *env,
                            struct slurm_options *options)
{
    for (; command == SLURM_SBATCH && *env; env++) {
        const char *equals = text_starts(*env, "SBATCH_") ? strchr(*env, '=') : NULL;
        if (!equals)
            continue;
        size_t len = (size_t)(equals - *env);
        const char *value = equals + 1;
        FORM_FOREACH(form, command)
        {
            if (!form->variable || strncmp(form->variable, *env, len) != 0 || form->variable[len])
                continue;
            if (form->argument != NONE)
                option_add(options, form->name, *value || form->argument == REQUIRED ? value : NULL,
                           -1);
            else if (!*value || names_include("yes", bytes_of(value)) || strtol(value, NULL, 10))
                option_add(options, form->name, NULL, -1);
        }
    }
}

/* ---- Words ---- */

struct word_reader {
    enum slurm_command command;
    char *const *words;
    int at; /* the word being read */
    struct slurm_options *options;
    struct error *error;
};

/* value is what was joined to the option, or NULL. */
static int option_take(struct word_reader *reader, const struct option_form *form,
                       const char *value)
{
    if (value && form->argument == NONE)
        return error_set(reader->error, EINVAL, "--%s takes no value", form->name);
    if (!value && form->argument == REQUIRED) {
        if (!reader->words[reader->at + 1])
            return error_set(reader->error, EINVAL, "--%s needs a value", form->name);
        value = reader->words[++reader->at];
    }
    option_add(reader->options, form->means ?: form->name, value, reader->at);
    return 0;
}

static int long_option_take(struct word_reader *reader, const char *word)
{
    const char *name = word + 2, *equals = strchr(name, '=');
    size_t len = strcspn(name, "=");
    const struct option_form *found = NULL, *rival = NULL;
    FORM_FOREACH(form, reader->command)
    {
        if (form->name[0] != name[0] || strncmp(form->name, name, len) != 0)
            continue;
        if (!form->name[len])
            return option_take(reader, form, equals ? equals + 1 : NULL);
        rival = found;
        found = form;
    }
    struct quoted quoted = quote_bytes((struct bytes){ word, len + 2 });
    if (!found)
        return error_set(reader->error, EINVAL, "%s is not an option", quoted.text);
    if (rival)
        return error_set(reader->error, EINVAL, "%s is ambiguous: it may be --%s or --%s",
                         quoted.text, rival->name, found->name);
    return option_take(reader, found, equals ? equals + 1 : NULL);
}

static int short_options_take(struct word_reader *reader, const char *word)
{
    for (const char *letter = word + 1; *letter; letter++) {
        const struct option_form *found = NULL;
        FORM_FOREACH(form, reader->command)
        found = form->letter == *letter ? form : found;
        if (!found)
            return error_set(reader->error, EINVAL, "%s is not an option", quote(word).text);
        bool takes_rest = found->argument != NONE;
        int rc = option_take(reader, found, takes_rest && letter[1] ? letter + 1 : NULL);
        if (rc < 0 || takes_rest)
            return rc;
    }
    return 0;
}

int slurm_options_parse(enum slurm_command command, char *const *words,
                        struct slurm_options *options, struct error *error)
{
    struct word_reader reader = { command, words, 0, options, error };
    for (const char *word; words && (word = words[reader.at]) && word[0] == '-' && word[1];
         reader.at++) {
        if (strcmp(word, "--") == 0)
            return reader.at + 1;
        int rc = (word[1] == '-' ? long_option_take : short_options_take)(&reader, word);
        if (rc < 0) {
            error->line = reader.at + 1;
            return rc;
        }
    }
    return reader.at;
}
