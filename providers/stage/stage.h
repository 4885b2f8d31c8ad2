/*
 * Staging carries a task's files to and from a site that has no shared file system.
 *
 * The worker makes calls, one at a time for a task, and the mount keeps nothing between them: each
 * call carries a ticket, sealed by the mount, that says what the task may read and write. So a call
 * can be repeated, or be answered by a later mount. How calls travel is left to the caller.
 */
#ifndef PROVIDERS_STAGE_STAGE_H
#define PROVIDERS_STAGE_STAGE_H

#include "pilotfs/life.h"

#include <fcntl.h>
#include <sodium.h>
#include <sys/stat.h>

struct arena;
struct uv_loop_s;

#define STAGE_CHUNK_BYTES MIB
#define STAGE_BATCH_BYTES (4 * MIB)     /* of files that are one chunk each, and go in one call */
#define STAGE_MAX_LIST_BYTES (14 * MIB) /* of a task's files: the list goes in one call */

/* Starts the name of the hidden folder, in the job's directory, that holds unfinished results. */
#define STAGE_FOLDER_PREFIX ".pilotfs-stage-"

/* ---- Keyed hashes ---- */

#define TAG_BYTES crypto_generichash_KEYBYTES

struct crypto_key {
    unsigned char bytes[TAG_BYTES];
};

struct crypto_key key_hash(const struct crypto_key *key, const void *data, size_t len);
void key_add_tag(const struct crypto_key *key, struct bytes text, struct buf *out);
bool key_made_tag(const struct crypto_key *key, struct bytes text, struct bytes tag);

/* ---- Tickets, calls and replies ---- */

struct ticket {
    uint64_t id; /* the start of its seal, which ticket_open fills in */
    struct attempt_id attempt;
    char *job, *directory;
    int64_t index, submitted_ms, begun_ms;
    struct strings stage_in, stage_out; /* with their placeholders filled in */
    struct strings shared; /* globs of the job's shared output files, which are added to */
    bool keeps_shared;     /* what earlier runs wrote to them stays */
    bool continues;        /* what its earlier attempts staged out is staged in */
};

void ticket_seal(const struct ticket *ticket, const struct crypto_key *secret, struct buf *out);

/* Without secret, the seal is not checked. A failure leaves nothing to free. */
bool ticket_open(struct bytes sealed, const struct crypto_key *secret, struct ticket *ticket);
void ticket_free(struct ticket *ticket);

/* A file or folder to be copied. */
struct staged_file {
    const char *name;   /* at the receiver: relative, with no `.` or `..` */
    const char *source; /* its path at the sender */
    uint32_t mode;      /* with S_IFDIR or S_IFREG */
    int64_t size, mtime_ns, ctime_ns;
    struct bytes seal; /* of an input: proof that it may be read, and its key in the cache */
};

struct staged_files {
    struct staged_file *items;
    size_t count, cap;
};

/* The numbers are in spools: only append. */
enum stage_verb {
    STAGE_LIST,  /* the reply's files are the inputs */
    STAGE_READ,  /* the reply's data is a chunk from offset of each input in files */
    STAGE_WRITE, /* data is a chunk, from offset, of the result with that number; or, with files,
                    the whole of each, and they are the results from that number on */
    STAGE_PLACE, /* files are the results, numbered from 0, and all their chunks are written */
};

struct stage_call {
    enum stage_verb verb;
    struct bytes ticket;
    struct staged_files files;
    uint64_t number;
    int64_t offset;
    struct bytes data;
};

enum stage_answer {
    STAGE_DONE,
    STAGE_FAILED, /* data is the sentence */
    STAGE_ANEW,   /* what went before no longer holds, so start over; data says why */
    STAGE_BUSY,   /* make the same call later */
};

struct stage_reply {
    enum stage_answer answer;
    struct staged_files files;
    struct bytes data;
};

/* These decode, and refuse an unsafe name. data points into packed, and the rest into arena. */
bool stage_call_unpack(struct bytes packed, struct stage_call *call, struct arena *arena);
bool stage_reply_unpack(struct bytes packed, struct stage_reply *reply, struct arena *arena);

/* ---- Finding the files. All but walk_could_name block. ---- */

enum stage_direction {
    STAGE_IN,  /* fills the task's folder, which must exist, with its inputs */
    STAGE_OUT, /* puts the results in place; for a task that succeeded, before its RESULT */
};

struct file_walk {
    enum stage_direction direction;
    const char *directory;          /* where the patterns start */
    const char *mount_path;         /* never entered; may be NULL */
    const struct strings *optional; /* more patterns, which may match nothing; or NULL */

    struct staged_files files; /* by name, so each folder comes before what it holds */
    struct strings texts;      /* that files point to */
    size_t listed_bytes;
};

/* Follows links. Fails if a pattern matches nothing. Free the walk either way. */
int walk_run(struct file_walk *walk, const struct strings *patterns, struct error *error);
void walk_free(struct file_walk *walk);

/* Whether a walk of these patterns could have given that name. */
bool walk_could_name(const struct strings *patterns, const char *name);

bool staged_name_is_safe(const char *name);
void staged_file_set_facts(struct staged_file *file, const struct stat *facts);

/* Whether path leads into the mount, through links too, without looking there. */
bool stage_path_in_mount(const char *path, const char *mount_path);

/*
 * Opens the folder that is to hold name, making what is missing, and gives the rest of name. It
 * follows no link, so it never leaves root. Returns a descriptor or a negative errno.
 */
int stage_open_parent(int root, const char *name, const char **leaf);

/* ---- The mount's side. These block. ---- */

/* A call, with all that is needed to answer it. */
struct stage_order {
    struct crypto_key secret;
    const char *mount_path;
    const char *ledger; /* a folder in the state directory, for notes that outlast the mount */

    /* Differs with each mount: a power cut may have taken what the last one had not synced. */
    uint64_t epoch;
    struct ticket ticket; /* its seal has been checked */
    struct stage_call call;
};

void stage_serve(const struct stage_order *order, struct buf *reply); /* adds the encoded reply */

/* These remove what was left by the ticket's attempt, which has ended, and by earlier mounts. */
void stage_sweep_attempt(const struct stage_order *order);
void stage_sweep_all(const struct stage_order *order);

/* ---- The worker's side ---- */

struct stage_request {
    enum stage_direction direction;
    struct bytes ticket; /* from START */
    const char *folder;  /* where the task runs */
    const char *cache;   /* STAGE_IN: the worker's own folder for inputs; it removes it at exit */
    bool is_partial;     /* STAGE_OUT: it is a checkpoint, so results may be missing */
};

/* The inputs that a worker has been sent. Any thread may use it. */
struct stage_cache *stage_cache_new(void);
void stage_cache_free(struct stage_cache *cache);

/* Adds the mount's reply to a call; or fails with a negative errno, which ends the transfer. */
typedef int stage_call_fn(void *context, struct bytes call, struct buf *reply);

/* A whole transfer, which blocks. cache is for STAGE_IN only. */
int stage_run(const struct stage_request *request, struct stage_cache *cache, stage_call_fn *call,
              void *context, struct error *error);

/* Transfers for a loop. send may drop a call, if transfers_call_again follows some time. */
typedef void send_call_fn(void *context, uint64_t number, struct bytes call);
struct transfers *transfers_open(struct uv_loop_s *loop, send_call_fn *send, void *context);
void transfers_take_reply(struct transfers *all, uint64_t number, struct bytes reply);
void transfers_call_again(struct transfers *all);
void transfers_close(struct transfers *all); /* it may be called from done */

/* result is 0, or a negative errno with a sentence. What failed at the mount's end is -EIO. */
typedef void stage_done_fn(void *context, int result, const char *failure);

/*
 * Copies the request and works off the loop. It waits while the link is down and then goes on, even
 * with another mount. The result is valid until done is called or it is cancelled.
 */
struct transfer *transfers_add(struct transfers *all, const struct stage_request *request,
                               stage_done_fn *done, void *context);
void transfer_cancel(struct transfer *transfer); /* done is not called */

/* ---- A file that several tasks of one run, on any nodes, add their output to ---- */

#define SHARED_FILE_FLAGS (O_WRONLY | O_CREAT | O_APPEND | O_NONBLOCK | O_NOCTTY | O_CLOEXEC)

/* Starts the name of a shared file's note, where that cannot be an extended attribute. */
#define SHARED_NOTE_PREFIX ".pilotfs-runs-"

struct sharing_run {
    const char *job;
    int64_t begun_ms;     /* on the core's clock, so it names the run for good */
    int64_t submitted_ms; /* the same moment on the wall clock */
};

/* Waits for the file's turn, which is needed to begin it or to write to it. */
void shared_file_take(int fd);
void shared_file_release(int fd);

/*
 * Empties the file for the first task of a run, unless another job is adding to it. path leads to
 * it from folder. Returns 0 or a negative errno.
 */
int shared_file_begin(int fd, int folder, const char *path, const struct sharing_run *run);

#endif
