/*
 * What a client and the scheduler say to each other: calls, and one reply to each, in any order.
 *
 * A call names its file by a path, so that it means the same to the next scheduler. Only handles
 * end with their connection. Most calls are one operation of the tree, for an attached mount. The
 * last few do a command's whole work in one round trip.
 */
#ifndef FS_REMOTE_CALLS_H
#define FS_REMOTE_CALLS_H

#include "fs/tree/tree.h"

#include <sys/ioctl.h>

#define MAX_CALL_BYTES (2 * MIB) /* that one reads or writes */
#define MAX_CALL_OFFSET (INT64_C(1) << 62)
#define MAX_LISTED_ENTRIES 4096

/* Only append. Each names the members that it uses, and after the arrow those of its reply. */
enum call_kind {
    CALL_LOOKUP,         /* path, name or none -> attributes, is_fixed */
    CALL_GET_ATTRIBUTES, /* path or handle -> attributes */
    CALL_SET_ATTRIBUTES, /* path or handle, flags as SET_*, file -> attributes */
    CALL_READ_LINK,      /* path -> data */
    CALL_LIST,           /* path, offset as a cookie, len entries -> entries, is_end */
    CALL_OPEN,           /* path, flags as CALL_WRITES and so on -> handle, needs_flush, grows */
    CALL_CREATE,         /* path, name, flags, file.mode -> the same, and attributes */
    CALL_READ,           /* handle, offset, len -> data */
    CALL_WRITE,          /* handle, offset, flags, data -> len */
    CALL_FLUSH,          /* handle */
    CALL_SYNC,           /* path or handle */
    CALL_RELEASE,        /* handle */
    CALL_REMOVE,         /* path, name */
    CALL_RENAME,         /* path, name, new_path, new_name, flags -> attributes.inode */
    CALL_MAKE_SPECIAL,   /* path, name */
    CALL_INTERRUPT,      /* id: of a read that waits. It has no reply of its own */
    CALL_STOP,           /* flags. Answered once all is on disk */

    /*
     * path or handle, offset, len, flags -> data, is_end, grows, and a handle unless it was closed
     * at its end. With a path, it fails with -ESTALE unless data is what comes before offset.
     */
    CALL_GET,

    /* path, name, offset, data, flags -> handle, to give with the next piece if CALL_HAS_MORE */
    CALL_PUT,
    CALL_SUBMIT, /* the same, with suffix and changes -> name, slurm_id */

    CALL_ASK,         /* data, a slurm_question -> data, a slurm_answer */
    CALL_MAKE_FOLDER, /* path, name -> attributes */
};
#define CALL_KIND_COUNT (CALL_MAKE_FOLDER + 1)

/* Those of open(2) differ between architectures. */
enum {
    CALL_WRITES = 1 << 0,
    CALL_TRUNCATES = 1 << 1,
    CALL_APPENDS = 1 << 2,
    CALL_KEEPS_OTHER = 1 << 3, /* a rename that replaces nothing */
    CALL_CANCELS = 1 << 4,
    CALL_STAYS_OPEN = 1 << 5,
    CALL_HAS_MORE = 1 << 6,
    CALL_IS_REPEAT = 1 << 7, /* it may have been carried out: look for its caller's number */

    /*
     * The connection watches the job that this submits, or whose `wait` it gets, in place of any
     * other. Such a get is interrupted if the job has had output since the last one, or may have.
     * -> is_quiet if it has had none, is_stuck
     */
    CALL_WATCHES = 1 << 8,
};

/* The answers to the questions of struct transport, which cannot be asked from afar. */
struct caller {
    uint32_t thread, process;
    uint64_t number;
    bool is_killed, has_origin;
    struct origin origin;
    int failure; /* a positive errno, if the origin could not be read */
    const char *sentence;
};

struct call {
    uint64_t id;
    enum call_kind kind;
    const char *path, *name, *new_path, *new_name, *suffix;
    uint64_t inode; /* what the path led to before, or 0 to take what is there and follow a link */
    uint64_t handle, offset;
    uint32_t len, flags;
    struct file_facts file;
    struct caller caller;
    struct bytes changes; /* as tree_add_changes takes them */
    struct bytes data;
};

struct attributes {
    uint64_t inode, size;
    uint32_t mode;
    int64_t mtime_ns;
};

struct listed_entry {
    char *name;
    uint64_t inode, cookie;
    uint32_t mode;
};

struct reply {
    uint64_t id;
    int failure;          /* a positive errno. ENOTCONN: the scheduler stops, and did nothing */
    const char *sentence; /* may be NULL */
    struct attributes attributes;
    uint64_t handle;
    uint32_t len, slurm_id;
    bool is_fixed, needs_flush, grows, is_end, is_quiet, is_stuck;
    VEC(struct listed_entry) entries;
    const char *name;
    struct bytes data;
};

/*
 * On an open file of the scheduler's own mount, which is then a client until it is closed: gives a
 * piece of a call, or with no length takes what there is of the reply. It never waits.
 */
#define IOCTL_EXCHANGE _IOWR('p', 0xf3, struct exchange_piece)

struct exchange_piece {
    uint32_t len, is_last;
    char data[8 * KIB];
};

void reply_free(struct reply *reply);

/* The last bytes that a reader has had, by which CALL_GET tells that it may go on from there. */
void tail_note(struct buf *tail, struct bytes piece);

#endif
