/* What the files of the `slurm` provider share. */
#ifndef PROVIDERS_SLURM_H
#define PROVIDERS_SLURM_H

#include "providers/drivers/driver.h"

/* sbatch takes a cluster from its own variable, which Slurm's other commands do not read. */
#define SLURM_SAME_CLUSTER                                                     \
    "[ -z \"$pilotfs_cluster\" ] || export SBATCH_CLUSTERS=$pilotfs_cluster\n" \
    "[ -z \"$SBATCH_CLUSTERS\" ] || export SLURM_CLUSTERS=$SBATCH_CLUSTERS\n"

/* ---- slurm_survey.c: what Slurm shows any user, as records of fields that scontrol names ---- */

struct slurm_records {
    struct pairs *items;
    size_t count, cap;
};

struct slurm_survey {
    struct pairs settings;      /* of slurm.conf; DefAccount; and the user's SBATCH_ variables */
    struct slurm_records nodes; /* each is the nodes of one kind in one partition */
    struct slurm_records partitions, reservations, associations, qoses;
    struct buf unread; /* the commands that failed */
};

extern const char slurm_survey_command[];
bool slurm_parse_survey(char *text, struct queue_listing *listing);
void slurm_survey_open(struct slurm_survey *survey, const struct queue_listing *listing);
void slurm_survey_close(struct slurm_survey *survey);
const char *slurm_field(const struct pairs *record_or_null, const char *name); /* "" if not set */
const struct pairs *slurm_find(const struct slurm_records *records, const char *field,
                               const char *value);
bool slurm_enforces_limits(const struct slurm_survey *survey); /* or it is not known */
bool slurm_list_has(const char *list_with_commas, const char *word);

/* ---- slurm_queue.c: a partition as it is for one request's account, QOS and constraint ---- */

struct slurm_nodes {
    struct node_kind kind;
    const char *hosts;
    int threads;        /* Slurm's cpus in each of ours */
    bool has_gpus;      /* of any type */
    bool memory_is_cut; /* a rule keeps a block from having it all */
};

struct slurm_queue {
    struct slurm_survey survey;
    const char *partition; /* NULL if it is not known */
    struct queue_facts facts;
    VEC(struct slurm_nodes) nodes;
    int threads;         /* the most of any nodes; at least 1 */
    char closed_by[72];  /* a limit of no jobs at all, with which centres close a project */
    bool lacks_gpu_type; /* it has GPUs, and none of the site's type */
};

void slurm_queue_open(struct slurm_queue *queue, const struct queue_listing *listing,
                      const struct block_request *request);
void slurm_queue_close(struct slurm_queue *queue);
bool slurm_awaits_reservation(const struct slurm_queue *queue); /* of any node, or cannot tell */
bool slurm_describe_queue(const struct queue_listing *listing, const struct block_request *request,
                          struct queue_facts *facts);

/* ---- slurm_limits.c ---- */

/* Adds the limits of the partition, its QOS, the job's QOS and the user's association. */
void slurm_read_limits(struct slurm_queue *queue, const struct block_request *request);

/* ---- slurm_options.c: sbatch's options, as the site gives them ---- */

#define SLURM_TIME_OPTIONS "-t --time"
#define SLURM_NODES_OPTIONS "-N --nodes"
#define SLURM_COUNT_OPTIONS \
    "-c --cpus-per-task --cpus-per-gpu --mincpus -n --ntasks --ntasks-per-node"
#define SLURM_MEMORY_OPTIONS "--mem --mem-per-cpu --mem-per-gpu"
#define SLURM_GPU_OPTIONS "-G --gpus --gpus-per-node --gpus-per-task"

/* The last value that the site's directives give the option, or NULL. The caller frees it. */
char *slurm_directive(const struct block_request *request, const char *spellings);

/* What sbatch will use: the directive, else the key, else its variable, else NULL. Likewise. */
char *slurm_site_directive(const struct block_request *request,
                           const char *spellings); /* passing over scripts */
char *slurm_choice(const struct slurm_survey *survey, const struct block_request *request,
                   const char *spellings, const char *key, const char *variable);

/* ---- slurm_script.c ---- */

int slurm_add_directives(struct pilot_script *script, struct error *error);

/* ---- slurm_causes.c ---- */

struct batch_verdict slurm_judge_reason(const char *reason); /* of a pending job */
struct batch_verdict slurm_judge_refusal(const char *words, const struct block_request *request);
void slurm_review_job(const struct queue_listing *listing, const struct block_request *request,
                      struct batch_job_status *job);

#endif
