/*
 * The options of sbatch and srun, as words and as values. #SBATCH lines and both commands are read
 * with this. A parser that fails returns a negative errno and fills in *error.
 */
#ifndef PILOTFS_SLURM_OPTIONS_H
#define PILOTFS_SLURM_OPTIONS_H

#include "pilotfs/base.h"

enum slurm_command {
    SLURM_SBATCH = 1,
    SLURM_SRUN = 2
};

struct slurm_option {
    const char *name; /* the long one, in full, however it was spelled */
    char *value;      /* NULL if it has none */
    int word;         /* where it stood, from 0; negative if it came from the environment */
};

/* In the order given, so the last of a name is in force. Zero is empty. */
struct slurm_options {
    struct slurm_option *items;
    size_t count, cap;
};

/*
 * Appends the options with which words begin, and returns how many words they took, with any "--".
 * words ends with NULL. On failure, error->line is the number of the word at fault, from 1.
 */
int slurm_options_parse(enum slurm_command command, char *const *words,
                        struct slurm_options *options, struct error *error);

/* Appends what sbatch takes from SBATCH_* variables. The command line wins, so parse that next. */
void slurm_options_from_env(enum slurm_command command, char *const *env,
                            struct slurm_options *options);

const struct slurm_option *slurm_options_find(const struct slurm_options *options,
                                              const char *name);
const char *slurm_options_value(const struct slurm_options *options, const char *name);
void slurm_options_add(struct slurm_options *options, const char *name, const char *value);
void slurm_options_drop(struct slurm_options *options, const char *name);
void slurm_options_free(struct slurm_options *options);

/* The caller frees these. */
char *slurm_option_text(const struct slurm_option *option);    /* one word: "--name=value" */
char *slurm_options_join(const struct slurm_options *options); /* all, quoted as for sh */

/*
 * Among the changes of a script, this marks one that came through `sbatch`. Its value is from
 * slurm_options_join, and wins over the #SBATCH lines.
 */
#define SBATCH_CHANGE "sbatch"

/* Among the changes of a script from sbatch: its path and arguments, which are only shown. */
#define SBATCH_COMMAND_CHANGE "sbatch.command"

/* The partition and the cluster of a job that names none. */
#define SLURM_NO_NAME "pilotfs"

/* What --version prints: the Slurm whose output pilotfs copies. Tools parse the number. */
#define SLURM_VERSION_LINE "slurm 22.05.8"

/* ---- Values ---- */

int slurm_time_parse(const char *text, int64_t *ms, struct error *error);      /* 0: no limit */
int slurm_memory_parse(const char *text, int64_t *bytes, struct error *error); /* whole megabytes */
int slurm_nodes_parse(const char *text, int *least, int *most, struct error *error);

/* "[TYPE:]COUNT", or several with commas between. *type, if type is given, is replaced by any. */
int slurm_gpus_parse(const char *text, int *count, char **type, struct error *error);

/* "NAME[:TYPE][:COUNT],...". GPUs are counted as above, and the rest are set in others. */
int slurm_gres_parse(const char *text, int *gpus, char **type, struct amounts *others,
                     struct error *error);

/* With neither a day nor a time, it is now and the offset. See slurm_date_ms. */
struct slurm_date {
    bool is_set, has_time;
    bool is_by_today;     /* day counts from today */
    int year, month, day; /* each 0 if not given */
    int seconds;          /* since midnight */
    int64_t offset_ms;
};

int slurm_date_parse(const char *text, struct slurm_date *date, struct error *error);

/* Appends the names in "a,n[01-03,7]". */
int slurm_hosts_expand(const char *text, struct strings *hosts, struct error *error);

#endif
