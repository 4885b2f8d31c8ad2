/*
 * `resident = yes`: one program does many tasks. A shepherd runs it as it would a task, but its
 * standard streams are pipes of the worker's, which gives it one item at a time.
 *
 *   residents.c        which program a task goes to, and which must leave for it
 *   resident.c         the life of one program, and the task that it is doing
 *   resident_pipes.c   writes an item, and reads the output and the end mark
 *   resident_text.c    what an item and an end mark look like
 * resident_env.c     its variables
 *   resident_folder.c  its $PILOTFS_RESULT and $PILOTFS_OUTBOX
 *   resident_probe.c   what /proc tells of it: its usage, and whether it will ever answer
 *   resident_files.c   a task's output files and `creates`, off the loop
 */
#ifndef WORKER_RESIDENT_H
#define WORKER_RESIDENT_H

#include "providers/worker/recipe.h"

#define END_VARIABLE "PILOTFS_END"

/* ---- resident_text.c ---- */

void item_line_add(struct buf *out, const struct job_spec *spec, const struct start *start);

/* What a program said after its end mark. */
struct answer {
    bool is_too_long;
    struct buf words;
};

/* Sets the reason and the exit code, and adds the pairs as lines. */
void answer_parse(const struct answer *answer, struct buf *pairs, struct shepherd_notice *end);
void notice_explain(struct shepherd_notice *end, const char *format, ...) PRINTF_LIKE(2);
void notice_fail(struct shepherd_notice *end, enum reason reason); /* unless it has failed */

/* ---- resident_pipes.c ---- */

/* Whether what a program printed can be an answer to its item. */
enum timing {
    TIMING_AFTER_READ,
    TIMING_IN_DOUBT,
    TIMING_BEFORE_READ,
};

struct resident_pipes {
    int ends[1 + OUTPUT_COUNT]; /* the worker's, by the program's descriptor; -1 once closed */
    int unread; /* the program's end of stdin, which shows whether an item is still there */
    int order;  /* an epoll set, which lists them as they became ready */
    uv_poll_t polls[1 + OUTPUT_COUNT];
    bool is_paused;
    char mark[48]; /* with the blank that follows it */
    size_t mark_len;

    struct buf item;
    size_t item_written;
    bool is_asked, is_item_read;

    struct buf text;    /* from stdout, and not yet passed on: it may be the start of a mark */
    enum timing timing; /* of its first byte, or of the next to come */
    bool has_more;      /* in the pipe of stdout */
    bool skips_line;    /* the rest of a mark's, which was too long */

    struct answer answer;
    bool has_answer, has_doubtful_answer;
    int stray_marks;                  /* since the last task ended */
    struct buf between[OUTPUT_COUNT]; /* printed while it had no task, and so its next one's */
};

int pipes_create(struct resident *resident, struct error *error);
void pipes_connect(const struct resident *resident, struct recipe_draft *draft);
void pipes_ask(struct resident *resident); /* writes its task's item */
bool pipes_item_is_read(struct resident *resident);
void pipes_resume(struct resident *resident);
bool pipes_have_output(const struct resident *resident); /* that has not been read */
void pipes_end_input(struct resident *resident);
void pipes_drain(struct resident *resident); /* the program has gone */
void pipes_close(struct resident *resident);

/* ---- resident_folder.c ---- */

struct resident_folder {
    char *path;
    int fd;
    time_t untouched; /* its mtime until the program changes it */
};

int folder_create(struct resident_folder *folder, const struct worker_task *first,
                  struct error *error);
void folder_export(const struct resident_folder *folder, struct recipe_draft *draft);

/* Takes what the task has left there, and makes its results of that and of its pairs. */
void folder_collect(struct resident_folder *folder, struct worker_task *task, struct bytes pairs,
                    struct shepherd_notice *end);
void folder_close(struct resident_folder *folder, struct worker_process *worker);

/* ---- resident_env.c ---- */

struct index_file {
    int fd;
    char *text;
};

char *descriptor_path(int fd); /* by which another process can open it; the caller frees it */
int index_file_create(struct index_file *file, struct error *error);
void index_file_set(const struct index_file *file, int64_t index);
void index_file_close(const struct index_file *file);
int resident_env_prepare(const struct resident *resident, struct recipe_draft *draft,
                         struct error *error); /* after pipes_connect */

/* ---- resident_probe.c ---- */

struct resident_probe {
    pid_t shepherd;
    struct process_list members;
    uint64_t listed_ms, measure_ms; /* when those were found, and when usage is next read */
    int64_t cpu_ms, charged_ms;     /* of its tree, and the part of that which tasks have */
    int64_t bytes;
    uint64_t switches; /* of all its threads, at the last look */
};

enum program_doing {
    DOING_WORK,    /* it has run since the last look */
    DOING_NOTHING, /* it sleeps */
    DOING_READ,    /* likewise, and one of its threads waits for an item */
    DOING_DEADLOCK /* likewise, and the others can only be woken by that one */
};

void probe_measure(struct resident *resident); /* unless it has just been done */
enum program_doing probe_look(struct resident *resident);
bool probe_finds_reader(struct resident *resident); /* a thread that waits for an item, just now */
void probe_pin(struct resident *resident, struct bytes affinity);

/* ---- resident_files.c ---- */

/* Calls resident_ask when they are open, unless it returns false: then there is nothing to open. */
bool files_open(struct worker_task *task, mode_t umask);
void files_take_output(struct worker_task *task, int stream, struct bytes text);
void files_flush(struct worker_task *task); /* passes on what was taken */
bool files_are_behind(const struct worker_task *task);
void files_close(struct worker_task *task, const struct shepherd_notice *end); /* then it exits */
void files_forget(struct worker_task *task); /* it has ended between two programs */

/* ---- resident.c ---- */

/*
 *   (a task) -> BUSY
 *   BUSY -> IDLE -> BUSY      at an end mark, and with the next task
 *   BUSY -> STOPPING          its task is stopped, and ends when the program has gone
 *   BUSY, IDLE -> RETIRING    it has no task, and has had the end of its input
 *   any -> (freed)            its processes have gone
 */
enum resident_phase {
    RESIDENT_BUSY,
    RESIDENT_IDLE,
    RESIDENT_STOPPING,
    RESIDENT_RETIRING,
};

/* On a site with no shared file system: the folder of a program, and so of all its tasks. */
struct resident_home {
    char *folder, *cwd;
    int users;
};

struct resident {
    LIST_ENTRY(resident) all_link, idle_link; /* the second while it has no task */
    struct worker_process *worker;
    struct worker_job *job;
    uint64_t run;
    struct slot *slot; /* NULL once its processes have gone */
    enum resident_phase phase;
    uv_timer_t timer;
    int open_handles;

    /* What it was started with, and holds. */
    struct node_size size;
    uint64_t gpus;
    struct numbers cores;
    struct pairs own_folders;
    struct resident_home *home;
    mode_t umask;

    bool has_answered, has_doubled;
    bool is_unwanted;  /* it retires when its task ends */
    bool is_displaced; /* it is idle, and other tasks have its cpus */

    bool needs_credential; /* the worker has rejoined */
    uint64_t retired_ms;
    int sigconts; /* that the worker had got when its last task ended */

    /* Of its task. */
    struct worker_task *task;
    uint64_t given_ms, read_ms, look_ms, worked_ms; /* read_ms is 0 while it starts up */
    enum program_state told;
    struct verdict {
        enum reason reason;
        const char *text; /* or NULL */
    } verdict;            /* why it is RESIDENT_STOPPING */

    struct resident_pipes pipes;
    struct resident_folder folder;
    struct index_file index_file;
    struct resident_probe probe;
};

void resident_give(struct resident *resident, struct worker_task *task);
void resident_close_handle(uv_handle_t *handle); /* it is freed with the last of them */
void resident_ask(struct resident *resident);

void resident_on_item_read(struct resident *resident);
void resident_on_pipes(struct resident *resident); /* after each read */
void resident_displace(struct resident *resident);
void resident_retire(struct resident *resident);

/* ---- residents.c ---- */

void residents_note_start(struct resident *resident);
void residents_tell_state(const struct worker_task *task, enum program_state state);
void residents_note_end(struct worker_process *worker); /* its room is free */

#endif
