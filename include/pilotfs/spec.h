/*
 * What users write, turned into values: job files, site files and verbs. Nothing here does I/O or
 * keeps state, so any thread may call it. A parser that fails returns a negative errno, fills in
 * *error and leaves nothing to free. Absent strings are NULL.
 */
#ifndef PILOTFS_SPEC_H
#define PILOTFS_SPEC_H

#include "pilotfs/life.h"
#include "pilotfs/slurm_options.h"

#define MAX_SPEC_BYTES MIB
#define MAX_LIST_BYTES GIB
#define MAX_COMMAND_BYTES (128 * KIB)
#define MAX_TASKS 10000000
#define MAX_RETRIES 10000
#define RESIDENT_STARTUP_MS (30 * MINUTE_MS)
#define MAX_CREATES 64         /* they are the bits of one word */
#define MAX_NAMED_RESOURCES 16 /* that one queue of a site offers */

/* ---- File names ---- */

/* The numbers are stored: only append. */
enum suffix {
    SUFFIX_JOB,
    SUFFIX_CMDS,
    SUFFIX_SH,
    SUFFIX_SBATCH,
    SUFFIX_SLURM
};
#define SUFFIX_COUNT (SUFFIX_SLURM + 1)

const char *suffix_text(enum suffix suffix); /* ".job" */
bool file_name_is_draft(const char *file_name);

/* Gives the length of NAME in NAME.SUFFIX, or -EINVAL. Ask file_name_is_draft first. */
int job_file_name_parse(const char *file_name, enum suffix *suffix, struct error *error);
int site_file_name_parse(const char *file_name, bool *is_swift_xml, struct error *error);

/* ---- Folders ---- */

size_t job_folder_length(const char *name); /* 0 unless it is FOLDER/NAME */
const char *job_own_name(const char *name);
char *job_name_beside(const char *other, const char *own_name); /* in its folder; to be freed */

int folder_name_check(const char *name, struct error *error);
int job_name_check(const char *name, struct error *error);
int folder_script_check(struct bytes script, struct error *error); /* of a .sh: 0 or -EPERM */

/* ---- Values ---- */

int duration_parse(const char *text, bool bare_is_minutes, int64_t *ms, struct error *error);
int size_parse(const char *text, int64_t *bytes, struct error *error);

/* Appends the words of text, with the quotes and backslashes of sh, and no expansion. */
int words_split(const char *text, struct strings *words, struct error *error);

/* The indexes of an array, ascending and distinct. No spans means the one index 1. */
struct index_span {
    int64_t first, step;
    uint32_t count;
    uint32_t task; /* the position of first */
};

struct indexes {
    struct index_span *items;
    size_t count, cap;
};

uint32_t indexes_size(const struct indexes *indexes);
int64_t indexes_at(const struct indexes *indexes, uint32_t task);
bool indexes_find(const struct indexes *indexes, int64_t index, uint32_t *task);

/* ---- Jobs ---- */

/* The processes, or else the GPUs, of a script that counts those and not its nodes. */
struct ranks {
    int count;            /* 0: the number of nodes is fixed */
    int cpus;             /* of each; 0: cpus are asked for by the node */
    int64_t memory_bytes; /* of each; 0: memory is asked for by the node */
    int gpus;             /* over all; 0: GPUs are asked for by the node */
    int gpus_each;        /* 0 unless each has GPUs of its own */
};

/* Those before ROUTE_CONSTRAINT say who pays for a block, and the rest what its nodes are. */
enum route_part {
    ROUTE_ACCOUNT,
    ROUTE_QOS,
    ROUTE_RESERVATION,
    ROUTE_CLUSTER,
    ROUTE_CONSTRAINT,
    ROUTE_GPU_TYPE,
    ROUTE_GRES,
    ROUTE_OPTIONS,
    ROUTE_PARTS
};

/* What #SBATCH lines say of the blocks that a task may use. A NULL part is as the site has it. */
struct route {
    union {
        char *parts[ROUTE_PARTS];
        struct {
            char *account, *qos, *reservation, *cluster, *constraint, *gpu_type;
            char *gres;    /* but for GPUs */
            char *options; /* any others, from slurm_options_join */
        };
    };
    bool is_unshared; /* it asks for something that only one task at a time can use */
};

const char *route_part_name(enum route_part part);
bool route_is_empty(const struct route *route);
struct route route_copy(const struct route *route);
void route_free(struct route *route);
void route_describe(const struct route *route, const char *partition,
                    struct buf *out); /* as options */

/* Into which a shared GPU is divided. Every number up to 12 goes into it. */
#define GPU_PARTS 27720

struct word gpu_share_word(int parts); /* 1/4, 0.4 */

/* The needs that may be LOW..HIGH. */
enum ranged_need {
    RANGED_MEMORY,
    RANGED_WALLTIME,
    RANGED_COUNT
};

struct need_range {
    int64_t least, most; /* both 0 unless the need is a range */
};

/* What a task asks of a worker. */
struct needs {
    int64_t walltime_ms; /* 0: none */
    struct node_size size;
    int nodes;
    int gpu_parts;      /* if not 0, it shares its one GPU, and takes so many of GPU_PARTS */
    bool is_whole_node; /* it takes all of a worker's cpus, of which size has only the least */
    struct ranks ranks; /* if there are any, the core chooses nodes, and size follows */
    struct strings sites, queues; /* empty: any */
    char *partition; /* from #SBATCH: as queues, but a batch system is asked for one that no site
                        has */
    int64_t checkpoint_ms; /* 0 unless it may go on in another block; then as in its process_spec */
    int64_t startup_ms;    /* that a resident program may take before the walltime begins; else 0 */
    struct route route;
    struct amounts resources;
    struct pairs require; /* each value is "a,b,!c": no blanks around the commas */
    struct amounts limit;
    struct need_range ranges[RANGED_COUNT]; /* the need itself is what a task gets for now */
    uint32_t
        depth; /* how many running tasks stood above it when it was submitted; no key sets it */
};

static inline int64_t needs_amount(const struct needs *needs, enum ranged_need need)
{
    return need == RANGED_MEMORY ? needs->size.memory_bytes : needs->walltime_ms;
}

static inline bool needs_have_range(const struct needs *needs)
{
    return needs->ranges[RANGED_MEMORY].most || needs->ranges[RANGED_WALLTIME].most;
}

/* What the task needs on each node, if it has that many. */
struct node_size needs_size_on(const struct needs *needs, int nodes);

/* How a job's tasks are ordered and tried. */
struct policy {
    int priority, retries;
    int max_failures, max_running; /* 0: no limit */
    int max_continuations;
    bool rerun, preemptible;
};

/* What the tasks of a batch script see of the Slurm job that it asked for. */
struct sbatch_spec {
    bool wanted;         /* a .sbatch or .slurm file, or a .sh file with an #SBATCH line */
    char *job_name;      /* NULL: the name of the file, as with sbatch */
    int ntasks;          /* over all nodes; 0 if not given */
    int ntasks_per_node; /* 0 if not given */
    int cpus_per_task;   /* 0 if not given */
    int64_t mem_per_cpu_bytes;

    /*
     * Patterns for sbatch_file_name, relative to cwd. Each is NULL if the matching path of the job
     * is set. Where Slurm would merge stderr into the output file, error is a copy of output.
     */
    char *input, *output, *error;
    bool append; /* to output and error, which are otherwise truncated */

    struct slurm_options options; /* all that are in force, each once */
};

struct sbatch_facts {
    uint64_t job_id, array_job_id;
    int64_t index; /* negative unless the job is an array */
    const char *job_name, *user, *host;
};

/* Whether the tasks of an array each get a name of their own from it. */
bool sbatch_file_is_per_task(const char *pattern);
char *sbatch_file_glob(const char *pattern); /* matches every name that it can give */

/* Fills in %j, %A, %a, %x, %u, %N and the rest as Slurm does. The caller frees the result. */
char *sbatch_file_name(const char *pattern, const struct sbatch_facts *facts);

/* What the placeholders of one task stand for. */
struct path_facts {
    const char *job;
    int64_t index;
    const char *item;       /* NULL unless the job has each_line or each_row */
    struct bytes variables; /* its columns and grid values: NAME=value, each ended by a NUL */
};

bool path_has(const char *path, const char *name); /* as a placeholder; path may be NULL */
bool path_is_fixed(const char *path);              /* it has no placeholder but {job} */
int path_climbs(const char *path); /* how many `..` it has, and one more if it is absolute */

enum path_kind {
    PATH_FILE,
    PATH_GLOB,
    PATH_STAGED_GLOB, /* which must stay within cwd */
};

/*
 * Fills in the placeholders, and the caller frees the result. NULL if a value leads out of the
 * folder where it stands, which it may only as the whole of a path that is not staged. Without
 * error, that is not checked.
 */
char *path_fill_in(const char *path, enum path_kind kind, const struct path_facts *facts,
                   struct error *error);
void glob_add_text(struct buf *glob, const char *text); /* so that it matches only itself */

/* A job has a task for each combination of values, the last axis changing fastest. */
struct grid_axis {
    char *name;
    struct strings values;
    uint32_t stride; /* tasks from one value to the next */
};

struct grid {
    struct grid_axis *items;
    size_t count, cap;
};

uint32_t grid_size(const struct grid *grid); /* the tasks of each line; 1 without a grid */

/* The needs that may be a placeholder. A set of them has the bit 1 << need for each. */
enum varied_need {
    VARIED_CPUS,
    VARIED_MEMORY,
    VARIED_GPUS,
    VARIED_WALLTIME,
    VARIED_COUNT
};

struct need_values {
    char *texts[VARIED_COUNT]; /* NULL where the need is no placeholder; "" is its default */
};

#define NO_CLASS UINT32_MAX

/* Which values each task's needs have. Tasks with the same are a class. Zero has no class. */
struct task_classes {
    VEC(struct need_values) values; /* of each class */
    VEC(uint32_t) of_line;          /* its first class, to which the axes add; or NO_CLASS */
    uint32_t width;                 /* tasks for each of those */
    struct class_axis {
        uint32_t stride, size;
    } axes[VARIED_COUNT];
    size_t axis_count;
};

/* The numbers are sent: only append. */
enum signal_scope {
    SIGNAL_TO_ALL,
    SIGNAL_TO_COMMAND, /* its first process alone */
    SIGNAL_TO_STEPS,   /* what it has started with srun */
};

/* A signal before a task's time is up. */
struct warning {
    int signal; /* 0: none */
    enum signal_scope scope;
    int64_t before_ms;
};

enum start_term_kind {
    TERM_AFTER, /* has started */
    TERM_AFTER_ANY,
    TERM_AFTER_OK,
    TERM_AFTER_NOT_OK,
    TERM_AFTER_CORR,
    TERM_AFTER_BUFFER,
    TERM_SINGLETON,
};

const char *start_term_name(enum start_term_kind kind);

struct start_term {
    enum start_term_kind kind;
    uint32_t slurm_id;
    int64_t index; /* negative: none is named */
    int64_t delay_ms;
};

/* What --dependency, --begin and --deadline say. */
struct start_rule {
    VEC(struct start_term) terms;
    bool is_any_enough;
    struct slurm_date begin, deadline;
};

/* The keys that are about a task's processes. They reach its shepherd as they are. */
struct process_spec {
    int64_t grace_ms;
    struct warning warning, checkpoint;
};

struct job_spec {
    struct needs needs;
    struct policy policy;
    bool hold;
    bool is_array;          /* array, a list or a grid, even of one task */
    struct indexes indexes; /* for each_line, filled in by job_spec_count_items */
    struct strings after, after_any, after_each;
    struct start_rule start;

    char *command; /* NULL for a script, which is the file's text, and for a command list */
    char *shell;   /* NULL: bash. Otherwise words, such as "bash -eo pipefail": see words_split. */
    struct strings args;
    char *each_line; /* the file of its list, also where each_row names it */
    char *each_row;
    struct pairs grid_lines; /* as they were written */
    struct grid grid;
    char *varied[VARIED_COUNT];  /* the name in a need's placeholder; the need has its default */
    struct task_classes classes; /* for those; empty until job_spec_classify */
    struct strings reads;        /* with each_row: the variables and placeholders that it uses */
    int each_line_at; /* the line of that key, or 0 if it was set from outside the text */
    char *cwd, *stdin_path, *stdout_path, *stderr_path;
    bool inherit_env;
    struct strings inherit_only; /* without inherit_env, the writer's variables that still pass */
    struct pairs env;
    struct strings stage_in, stage_out, creates;
    struct process_spec process;
    bool pin, is_resident;
    int64_t max_output_bytes;
    struct sbatch_spec sbatch;

    struct strings notes; /* sentences for `why`, such as the #SBATCH options that do nothing */
};

/*
 * changes, which may be NULL, are keys set from outside the text: by `set`, `priority` or
 * `pilotfs submit`. They win over the text.
 */
int job_spec_parse(enum suffix suffix, struct bytes text, const struct pairs *changes,
                   struct job_spec *spec, struct error *error);
void job_spec_free(struct job_spec *spec);

/* For a job that was once accepted. Format 1 took any braces in paths, and those stay as text. */
int job_spec_parse_stored(enum suffix suffix, struct bytes text, const struct pairs *changes,
                          struct job_spec *spec, struct error *error);

/* Appends a script as it is run: with no byte-order mark, and with LF if it was saved with CRLF. */
void script_tidy(struct bytes script, struct buf *out);

/*
 * Adds the variables that shell text reads, and neither sets nor allows to be unset. What follows a
 * command that may set any, such as `source`, is left out.
 */
void shell_text_needs(struct bytes text, struct strings *names);
bool shell_owns_variable(const char *name);              /* bash sets it by itself */
bool shell_list_has(const char *list, const char *word); /* each has a blank on either side */

/* The name that a key is known by in changes: "walltime" for MaxWallTime. NULL if unknown. */
const char *job_key_name(const char *key);

/* Refuses a key that `set` cannot change, such as array. */
int job_key_check_settable(const char *key, struct error *error);

const char *job_spec_list_key(const struct job_spec *spec); /* "each_line" or "each_row" */

/*
 * Checks the file of a job's list, and counts its lines. A table's rows are added to rows, a line
 * each, and the job keeps those in place of the file. It fails with -ENODATA if there are none.
 */
int list_from_file(const struct job_spec *spec, struct bytes file, struct buf *rows,
                   uint32_t *count, struct error *error);

/* Gives spec the tasks from 1 on: a grid of them for each of count lines. */
void job_spec_set_item_count(struct job_spec *spec, uint32_t count);

/* Fills in spec->classes. list is what the job keeps, and empty if it has none. */
int job_spec_classify(struct job_spec *spec, const char *job, struct bytes list,
                      struct error *error);

/* All three in turn, for a spec that is not to be stored. */
int job_spec_count_items(struct job_spec *spec, const char *job, struct bytes file,
                         struct error *error);

/* Refuses a placeholder that stands for none of these variables, nor for anything else. */
int job_spec_check_placeholders(const struct job_spec *spec, struct bytes variables,
                                struct error *error);

/* Walks the items of a command list or of an each_line file. Start with the first two set. */
struct item_reader {
    struct bytes rest;
    bool is_command_list;
    int line;
};

bool item_reader_next(struct item_reader *reader, struct bytes *item);

bool job_spec_has_dependencies(const struct job_spec *spec);

/* Turns its dependencies, as the job of that name wrote them, into whole names. */
void job_spec_resolve(struct job_spec *spec, const char *job);
bool job_spec_depends_on(const struct job_spec *spec, const char *name);

/* ---- The parameters of one task ---- */

/* The item of a kept line: the line itself, or a row's first cell, which is put in room. */
struct bytes line_item(struct bytes line, struct buf *room);

/* Appends as path_facts.variables has them. line may be empty. */
void task_variables_add(struct buf *out, struct bytes line, const struct grid *grid, uint32_t task);
bool variable_next(struct bytes *rest, struct bytes *name, const char **value);

/* Facts with the memory that they point to. Zero is empty, and it may be set again and again. */
struct task_facts {
    struct path_facts facts;
    struct buf item, variables;
};

void task_facts_set(struct task_facts *task, const struct job_spec *spec, const char *job,
                    struct bytes line, uint32_t position);
void task_facts_free(struct task_facts *task);

unsigned job_spec_varied_needs(const struct job_spec *spec);
bool job_spec_varies_key(const struct job_spec *spec, const char *key);

/* Both change only numbers, and leave filled as it was if a value is not valid. */
int needs_fill_in(struct needs *filled, unsigned varied, const struct need_values *values,
                  struct error *error);
int task_needs_fill_in(struct needs *filled, const struct job_spec *spec,
                       const struct path_facts *facts, struct error *error);

uint32_t task_classes_find(const struct task_classes *classes, uint32_t task); /* or NO_CLASS */
struct task_classes task_classes_copy(const struct task_classes *classes);
void task_classes_free(struct task_classes *classes);

/* ---- Results ---- */

#define MAX_RESULT_BYTES (64 * KIB)

/*
 * Takes the key=value lines of text into results, which has a line for each key, in the order in
 * which they first came, with its last value. It fails for the first line that is not one.
 */
int results_tidy(struct bytes text, struct buf *results, struct error *error);
bool result_next(struct bytes *rest, struct bytes *key, struct bytes *value); /* of tidy ones */

/* ---- Lists: what becomes of a job's tasks when its list changes, and whom they follow ---- */

/*
 * A task keeps its position for good, so the list that a job keeps has a line for each, and this
 * one where the task has been dropped or the list has yet to appear. No file may hold a NUL.
 */
#define LIST_GAP ((struct bytes){ "\0\n", 2 })

/* A generator that is killed leaves a multiple of 4,096 bytes, and no line end after them. */
bool list_may_be_cut(struct bytes text);
uint64_t list_digest(struct bytes text); /* of its items in order; never 0 */

struct positions {
    uint32_t *items; /* ascending */
    size_t count, cap;
};

struct list_edit {
    uint32_t size; /* tasks past the old size are new */
    uint32_t lines;
    struct positions changed, dropped; /* a gap that gets an item is changed */
    bool is_reordered;                 /* some task N does not have line N */
    bool was_missing;                  /* the old list had only gaps */
    struct buf text;                   /* the list to keep from now on */
};

/*
 * Compares the list that a job keeps with its file, where each line has width tasks. With
 * renumbers, the lines keep the file's order. Otherwise a line keeps its tasks, and so does a
 * changed one whose first word, or a row's item, stands once in both lists.
 */
int list_edit_make(struct bytes kept, struct bytes file, uint32_t width, bool renumbers,
                   struct list_edit *edit, struct error *error);
void list_edit_free(struct list_edit *edit);

/* count lines from `from` on go with as many from `to` on. */
struct task_span {
    uint32_t from, to, count;
};

struct task_map {
    struct task_span *items; /* ascending in from */
    size_t count, cap;
};

/* An axis of our own grid, and the one of theirs with its name, if there is one. */
struct axis_pair {
    uint32_t stride, size, their_stride, their_size;
    uint32_t *to_theirs, *to_own; /* from value to value; NULL if they have no such axis */
};

/* For after_each: which of their tasks each of our own follows. Without lines, it is by index. */
struct task_pairs {
    struct task_map lines, lines_back;
    uint32_t width, their_width;
    VEC(struct axis_pair) axes;
};

struct paired_list {
    const char *job;
    struct bytes text; /* empty if it has only a grid */
    const struct grid *grid;
};

/* Jobs that share no item and no name of a grid pair by index. It fails if no way will do. */
int lists_pair(const struct paired_list *own, const struct paired_list *theirs,
               struct task_pairs *pairs, struct error *error);
bool task_pairs_theirs(const struct task_pairs *pairs, uint32_t own, uint32_t *theirs);

/* Of the tasks that follow one of theirs, the nth from 0. */
bool task_pairs_own(const struct task_pairs *pairs, uint32_t theirs, uint32_t nth, uint32_t *own);
void task_pairs_free(struct task_pairs *pairs);

/* ---- Sites ---- */

enum provider_kind {
    PROVIDER_LOCAL,
    PROVIDER_SSH,
    PROVIDER_PASSIVE,
    PROVIDER_SLURM,
    PROVIDER_SGE,
    PROVIDER_PBS,
    PROVIDER_LSF,
    PROVIDER_CONDOR,
    PROVIDER_COMMAND,
    PROVIDER_ALLOCATION,
    PROVIDER_KINDS,
};

/* What a provider can do. Code decides by these, and never by the kind. */
struct provider_traits {
    const char *name, *aliases;
    const char *own_keys; /* those that it takes of the keys that only some batch systems have */

    /* What it can ask for on behalf of a script: "partition", and names from route_part_name. */
    const char *asks;

    /* Blocks wait in a queue, span nodes, last whole minutes and get only the GPUs asked for. */
    bool is_batch;
    bool runs_here;          /* every block is on the mount's own host */
    bool has_host_list;      /* each block is on one of `hosts`, and reached through a relay */
    bool starts_no_blocks;   /* workers are started by hand, so the next one may be anything */
    bool sizes_node_to_ask;  /* a node is whatever its block asks for, and never less */
    bool uses_site_commands; /* the site gives submit, poll and cancel */
    bool is_own_job;         /* its one block is all of the batch job that the scheduler runs in */
    bool can_shrink; /* a running block can give back any node but the one that runs its script */
};

const struct provider_traits *provider_traits(enum provider_kind kind);

/* How a queue that a site was given for some scripts differs from the site's own. */
struct queue_route {
    uint32_t base; /* the queue that it is like, from 1; 0 for the keys above all queues */
    char *base_name;
    char *partition; /* NULL unless it is one that the site does not have */
    struct route route;
    int cpus; /* of each node, if its blocks are for one task at a time; else 0 */
    struct amounts resources;
};

/* The keys that each queue of a site may set for itself, with defaults filled in. */
struct queue_spec {
    char *name; /* NULL: the batch system's default */
    char *account, *directives, *setup, *launcher;
    char *qos, *constraint, *gpu_type;
    char *chunk_resources; /* NAME=VALUE:NAME=VALUE, for each chunk of PBS's select */
    char *worker;          /* a path on the nodes, to run instead of the mount's own worker */
    struct node_size node; /* each 0 if not set: a whole node */
    int max_blocks, min_blocks, node_granularity;
    int max_nodes;                          /* 0: not set */
    double max_node_hours;                  /* 0: none */
    int64_t max_time_ms, block_walltime_ms; /* 0: not set */
    double low_overallocation, high_overallocation, overallocation_decay_factor;
    double parallelism, spread, allocation_step_size;
    double thrift;
    /* Which keys the file sets, of those that the planner otherwise chooses for itself. */
    bool sets_overallocation, sets_parallelism, sets_spread, sets_idle_timeout, sets_max_blocks;
    int64_t reserve_ms, startup_time_ms, default_walltime_ms, replicate_after_ms;
    int64_t preempt_after_ms, idle_timeout_ms, worker_timeout_ms;
    struct pairs attributes, env;
    struct amounts resources;

    const char *asks; /* as its provider; NULL unless that is a batch system */
    struct queue_route
        *routed; /* NULL for the site's own. Else its name only tells it from others. */
};

struct site_spec {
    enum provider_kind provider;
    struct strings hosts;
    char *via;
    struct strings ssh_options; /* split into words */
    char *submit, *poll, *cancel;
    int max_blocks;        /* over all queues */
    double max_node_hours; /* over all queues; 0: none */
    double job_throttle;   /* negative: none */
    double initial_score;
    int64_t poll_interval_ms;
    bool shared_filesystem;
    bool only_named;
    char *work_directory;
    VEC(struct queue_spec) queues; /* at least one */
};

int site_spec_parse(struct bytes text, struct site_spec *spec, struct error *error);
void site_spec_free(struct site_spec *spec);

/* Appends a queue, which takes routed over, to the spec that text gave. The queues may move. */
void site_spec_add_routed(struct bytes text, struct site_spec *spec, struct queue_route routed);
void queue_route_free(struct queue_route *routed);
const char *queue_batch_name(const struct queue_spec *queue); /* NULL: the default */
bool queue_can_ask(const struct queue_spec *queue, const char *part_name);

int site_spec_check(struct bytes text, struct error *error); /* parses, and keeps nothing */

/* Turns Swift's sites.xml into site files: a site's name, and its text. env is for {env.NAME}. */
int swift_sites_convert(struct bytes xml, const struct pairs *env, struct pairs *sites,
                        struct error *error);

/* ---- Verbs ---- */

enum verb_kind {
    VERB_CANCEL,
    VERB_HOLD,
    VERB_RELEASE,
    VERB_RETRY,
    VERB_REDO,
    VERB_ACCEPT,
    VERB_UPDATE,
    VERB_SET, /* also `priority N` */
    VERB_SIGNAL,
    VERB_REMOVE,
    VERB_DRAIN,
    VERB_STOP,
    VERB_PAUSE,
    VERB_RESUME,
    VERB_PROBE,
    VERB_REQUEUE,
};

struct verb {
    enum verb_kind kind;
    char *key, *value;       /* VERB_SET */
    int signal;              /* VERB_SIGNAL */
    enum signal_scope scope; /* VERB_SIGNAL */
    bool holds;              /* VERB_REQUEUE */
    bool goes_downstream;    /* VERB_REDO */
    bool may_drop;           /* VERB_UPDATE */
    struct strings globs;    /* at the root: at least one, but for VERB_REDO */
};

/* One line written to the ctl file of an object of that kind. */
int verb_parse(enum object_kind object, struct bytes line, struct verb *verb, struct error *error);
void verb_free(struct verb *verb);
void verbs_describe(enum object_kind object, struct buf *out); /* what reading ctl gives */

#endif
