/*
 * What one provider knows: the commands of its batch system, and how to read their answers. A
 * driver does no I/O and keeps no state. providers/batch runs its commands, here or through ssh.
 */
#ifndef PROVIDERS_DRIVER_H
#define PROVIDERS_DRIVER_H

#include "pilotfs/core.h"

#include <sys/types.h>

/* ---- What a batch system tells ---- */

struct queue_listing {
    VEC(struct queue_facts) queues; /* it owns their names */
    struct pairs extras;            /* whatever else the driver needs for its directives */
};

struct queue_facts *listing_add_queue(struct queue_listing *listing,
                                      const char *name); /* or finds it */
struct queue_facts *listing_find_queue(const struct queue_listing *listing,
                                       const char *name_or_null);
void queue_listing_free(struct queue_listing *listing);

/* Why a batch system refuses a job, keeps it queued or has ended it. See block_news. */
struct batch_verdict {
    enum batch_cause cause;
    bool is_final;
    const char *key; /* a constant */
};

/* A batch job, as a poll shows it. All but id and state may be left out. See block_news. */
struct batch_job_status {
    char *id, *name, *words, *lost_hosts;
    enum batch_state state;
    struct batch_verdict verdict; /* a job that is BATCH_REFUSED is so for good */
    int64_t walltime_ms;
};

struct batch_job_list {
    struct batch_job_status *items;
    size_t count, cap;
};

struct batch_job_status *batch_jobs_add(struct batch_job_list *list, const char *id,
                                        const char *name, enum batch_state state);
void batch_jobs_free(struct batch_job_list *list);

/* ---- What it is asked ---- */

struct block_request {
    int nodes;
    struct node_size ask, least; /* as in block_info */
    int cpus_per_node;           /* as the site sets it; a limit may make ask.cpus less */
    int64_t walltime_ms;
    char *host; /* that one of the nodes should be, or NULL */
    char *queue, *account, *directives, *setup, *launcher;
    char *qos, *constraint, *gpu_type, *chunk_resources, *worker;

    /* What scripts have named, as sbatch's options. It wins over the site's directives. */
    struct slurm_options routed;
    bool is_gpu_type_routed;
};

struct block_request request_for_queue(const struct queue_spec *queue); /* of no size yet */
void request_free(struct block_request *request);

/* What to ask for on each node: what the site sets, or else the least that the tasks need. */
struct node_size request_node(const struct block_request *request);

/* For a batch system that would put all nodes on the host that is named. */
const char *request_only_host(const struct block_request *request);

/* A pilot's script, while a driver adds its share. */
struct pilot_script {
    const struct block_request *request;
    const struct queue_listing *listing;
    uint32_t block; /* its files are BLOCK.sh, BLOCK.log and BLOCK.out */
    const char *prefix;
    struct buf directives;
    struct buf last_directives; /* to follow the site's own */
    const char *launch;     /* shell text that runs "${pilot[@]}" once on each of several nodes */
    bool launches_one_node; /* and on a single one too */
    int cpus;               /* granted on each node, where the worker cannot tell; else 0 */
    int threads_per_cpu;    /* where the batch system counts threads; else 0 or 1 */
    bool is_whole_node;     /* whatever the batch system's variables say */
};

/*
 * The nodes are noted so that a poll can tell which were taken away. One worker's leaving must
 * not end the others. Tasks' own steps run beside this one, which must hold no memory, since
 * before 22.05 steps can share only cpus.
 */
#define SLURM_LAUNCH                                                         \
    "echo \"$SLURM_JOB_NODELIST\" >\"$pilotfs_files.nodes\"\n"               \
    "unset SLURM_CPUS_PER_TASK SLURM_TRES_PER_TASK SRUN_CPUS_PER_TASK\n"     \
    "SLURM_OVERLAP=1 exec srun --ntasks=\"$SLURM_JOB_NUM_NODES\""            \
    " --ntasks-per-node=1 --export=ALL --mem=0 \\\n"                         \
    "    --cpu-bind=none --mpi=none --no-kill --kill-on-bad-exit=0 --wait=0" \
    " \"${pilot[@]}\""

/* The first host may have no slot left for qrsh, whose arguments pass through a shell. */
#define SGE_LAUNCH                                                                        \
    "{\n"                                                                                 \
    "    read -r _\n"                                                                     \
    "    while read -r host _; do\n"                                                      \
    "        qrsh -inherit -nostdin -V \"$host\" \"$(printf '%q ' \"${pilot[@]}\")\" &\n" \
    "    done\n"                                                                          \
    "} < <(awk '!seen[$1]++' \"$PE_HOSTFILE\")\n"                                         \
    "trap : USR2\n"                                                                       \
    "\"${pilot[@]}\"\n"                                                                   \
    "wait"

/* pbsdsh counts the lines of the node file, where a host may stand several times. */
#define PBS_LAUNCH                                                              \
    "for line in $(awk '!seen[$1]++ { print NR - 1 }' \"$PBS_NODEFILE\"); do\n" \
    "    pbsdsh -n \"$line\" -- /bin/bash -l \"${pilot[@]:1}\" &\n"             \
    "done\n"                                                                    \
    "wait"

#define TORQUE_LAUNCH "pbsdsh -u /bin/bash -l \"${pilot[@]:1}\""

#define LSF_LAUNCH                                                            \
    "hosts=$(awk '{ for (i = 1; i < NF; i += 2) if (!seen[$i]++) print $i }'" \
    " <<<\"$LSB_MCPU_HOSTS\")\n"                                              \
    "for host in $hosts; do\n"                                                \
    "    blaunch -n -no-shell \"$host\" \"${pilot[@]}\" &\n"                  \
    "done\n"                                                                  \
    "wait"

/* Whether the site's own directives use one of these options, which blanks separate. */
bool request_overrides(const struct block_request *request, const char *spellings);
bool script_overrides(const struct pilot_script *script, const char *spellings);

/* Adds a directive, unless the site's own override it. */
void script_option(struct pilot_script *script, const char *spellings, const char *format, ...)
    PRINTF_LIKE(3);

/* ---- Drivers ---- */

/*
 * Bash text, run in the folder of the blocks' files. All commands have $prefix, with which this
 * mount's job names start.
 *
 *   submit  $name, $script, $log, $queue, $account, $qos, $constraint, $gpu_type, $wanted_host,
 *           $nodes, $cpus, $gpus, $megabytes, $seconds. If it works, its stderr is the notice.
 *   poll    the known batch ids as "$@"; $names, with commas; $cancelled, ids with blanks around
 *   cancel  the batch ids as "$@"; $insist, which is not empty when they were cancelled before
 *   shrink  optional: $id, $block, and $hosts to give back, with commas; some may have gone already
 */
struct driver_command {
    const char *tool; /* what a sentence calls it */
    const char *text;
};

/* Parsers may change their text. They fail on anything that is not a whole, proper answer. */
struct driver {
    struct driver_command list_queues, submit, poll, cancel, shrink;
    const char *prefix;      /* of a directive, or NULL */
    const char *fatal_words; /* of a submission that died before it reached the server; or NULL */
    bool starts_at_once;
    bool writes_own_log; /* the batch system would hand over the output only at the end */

    bool (*parse_queues)(char *text,
                         struct queue_listing *listing); /* with no command, text is empty */

    /*
     * Optional: the facts for one of the site's queues, where they depend on more than its name.
     * The request has no size but its `ask`. facts->name may point into the listing.
     */
    bool (*describe_queue)(const struct queue_listing *listing, const struct block_request *request,
                           struct queue_facts *facts);

    /* Optional: what a failed submission's words mean. Zero if they are not understood. */
    struct batch_verdict (*judge_refusal)(const char *words, const struct block_request *request);

    /* Optional: corrects what a poll shows of a job that does not run, by what is known of it. */
    void (*review_job)(const struct queue_listing *listing, const struct block_request *request,
                       struct batch_job_status *job);

    int (*add_directives)(struct pilot_script *script, struct error *error);
    const char *(*parse_id)(char *text); /* points into text, or is NULL */
    bool (*parse_poll)(char *text, struct batch_job_list *jobs);
    pid_t (*pid_here)(const char *id); /* of a pilot on this very host, or 0 */
};

extern const struct driver local_driver, ssh_driver, slurm_driver, sge_driver, pbs_driver,
    lsf_driver, condor_driver, command_driver, allocation_driver;

bool allocation_exists(void); /* this process runs in a batch job that that driver knows */

const struct driver *driver_of(enum provider_kind provider); /* passive has no commands */

/* Adds the driver's share and the site's own directives. A failure is the block's refusal. */
int script_add_directives(struct pilot_script *script, const struct driver *driver,
                          struct error *error);

/* ---- Reading answers ---- */

char *text_next_line(char **rest); /* the next that is not blank, trimmed; NULL at the end */
char *text_next_word(char **rest); /* "" at the end */
char *text_last_line(char *text);  /* likewise */
bool text_is_number(const char *text);
bool text_is_among(const char *word, const char *words); /* blanks separate the words */
int text_count(const char *text);                        /* its leading digits, or 0 */

/* Cuts line into exactly count trimmed fields, of which the last takes all that is left. */
bool text_split(char *line, char separator, char **fields, size_t count);

int64_t clock_parse_ms(const char *text); /* [D-][[H:]M:]S, or 0 for anything else */
struct word clock_word(int64_t ms);       /* HH:MM:SS */

/* Words of a batch system that tell a cause. A list of them ends with one that has no words. */
struct phrase {
    const char *words;
    struct batch_verdict verdict;
};

struct batch_verdict phrases_judge(const struct phrase *phrases,
                                   const char *text); /* first found */

/* The commonest kind that holds `least`, with GPUs only if it must have them; or NULL. */
const struct node_kind *queue_usual_kind(const struct queue_facts *queue, struct node_size least,
                                         int nodes);

/* For a job that may go to any of several queues: the loosest of each limit. */
void queue_loosen_limits(struct queue_facts *any, const struct queue_facts *one, bool is_first);

/* Both are for commands that speak the protocol of the `command` provider. */
const char *plain_parse_id(char *text);
bool plain_parse_poll(char *text, struct batch_job_list *jobs);

/* ---- process.c, for allocation.c ---- */

extern const char process_submit[], process_poll_here[], process_cancel[];
pid_t process_pid_here(const char *id);

/* ---- pbs_queues.c, for pbs.c ---- */

void pbs_unwrap(char *text); /* qstat -f wraps a long value, and goes on after a tab */
bool pbs_chunk_sets(const char *chunk_or_null, const char *name);

bool pbs_parse_queues(char *text, struct queue_listing *listing);
bool pbs_describe_queue(const struct queue_listing *listing, const struct block_request *request,
                        struct queue_facts *facts);
int64_t pbs_least_memory_bytes(const struct queue_listing *listing, const char *queue);

/* Refuses a block that the queue would not take, naming the limit, which PBS itself does not. */
int pbs_check_fit(const struct queue_listing *listing, const struct block_request *request,
                  struct node_size node, struct error *error);
enum batch_cause pbs_cause_of_misfit(const char *words); /* of such a refusal */

#endif
