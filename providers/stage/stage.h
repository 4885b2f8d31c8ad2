/*
 * What both ends of staging share. The worker makes calls, one at a time for a task, and the hub
 * keeps nothing between them: each call carries a ticket, sealed by the hub, that says what the
 * task may read and write. So a call can be repeated, or be answered by a later mount.
 */
#ifndef PROVIDERS_LINK_STAGE_H
#define PROVIDERS_LINK_STAGE_H

#include "pilotfs/wire.h"
#include "providers/link/channel.h"

#define STAGE_CHUNK_BYTES MIB

/* Starts the name of the folder, in the job's directory, where results gather. */
#define STAGE_FOLDER_PREFIX ".pilotfs-stage-"

/* Its single strings are borrowed. */
struct ticket {
    struct attempt_id attempt;
    const char *job;
    int64_t index, submitted_ms;
    const char *directory;
    struct strings stage_in, stage_out; /* with their placeholders filled in */
    struct strings shared; /* globs of the job's shared output files, which are added to */
    int64_t begun_ms;
    bool keeps_shared; /* what earlier runs wrote to them stays */
};

/* Adds nothing if the job stages nothing. */
void ticket_issue_for(const struct key *secret, const struct launch *launch,
                      struct attempt_id attempt, const struct start *start, struct buf *out);

/* Without secret, the seal is not checked. Free the ticket only if this returns true. */
bool ticket_open(struct bytes sealed, const struct key *secret, struct ticket *ticket);
void ticket_free(struct ticket *ticket);
struct bytes ticket_seal(struct bytes sealed); /* of one that opens; it names the attempt */

/* A file or folder to be copied. */
struct entry {
    const char *name;   /* at the receiver: relative, with no `.` or `..` */
    const char *source; /* its path at the sender */
    uint32_t mode;      /* with S_IFDIR or S_IFREG */
    int64_t size, mtime_ns, ctime_ns;
    struct bytes seal; /* of an input: the hub's word that it may be read, and its cache key */
};

struct entries {
    struct entry *items;
    size_t count, cap;
};

void entry_add_identity(const struct entry *entry, struct buf *out); /* what a seal is made of */
bool entry_name_is_safe(const char *name);

/* The numbers are in spools: only append. */
enum stage_verb {
    STAGE_LIST,  /* the reply's entries are the inputs */
    STAGE_READ,  /* entries has one input; the reply's data is a chunk from offset */
    STAGE_WRITE, /* data is a chunk, from offset, of the result with that number */
    STAGE_PLACE, /* entries are the results, numbered from 0, and all their chunks are written */
};

struct stage_call {
    enum stage_verb verb;
    struct bytes ticket;
    struct entries entries;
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
    struct entries entries;
    struct bytes data;
};

/* What is unpacked points into packed, but for entries.items, which is to be freed. */
void stage_call_pack(const struct stage_call *call, struct buf *out);
bool stage_call_unpack(struct bytes packed, struct stage_call *call);
void stage_reply_pack(const struct stage_reply *reply, struct buf *out);
bool stage_reply_unpack(struct bytes packed, struct stage_reply *reply);

/* Whether path leads into fence, through links too. It never looks there. fence may be NULL. */
bool stage_path_in_mount(const char *path, const char *fence);

/*
 * Opens the folder that is to hold name, making what is missing, and gives the rest of name. It
 * follows no link, so it never leaves root. Returns a descriptor or a negative errno.
 */
int stage_open_parent(int root, const char *name, const char **leaf);

#endif
