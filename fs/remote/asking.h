/* What the files of the client's end share. */
#ifndef FS_REMOTE_ASKING_H
#define FS_REMOTE_ASKING_H

#include "fs/remote/calls.h"
#include "fs/remote/remote.h"
#include "pilotfs/schema.h"

#define PIECE_BYTES (512 * KIB)

struct remote {
    char *root, *state_directory;
    struct line *line;       /* NULL unless it is connected */
    struct resting *resting; /* in its place, where nothing serves the state directory */
    int exchange_fd;         /* likewise, where only the mount can be reached; else -1 */
    struct buf exchanged;
    bool reads_at_rest;
    bool is_in_task; /* of this queue. Tasks outlive a restart, and so must their commands. */
    uint64_t dials;  /* a handle is good while this stays the same */
    uint64_t calls;
    struct reply reply; /* to the last call */
    struct arena arena;
    VEC(struct remote_change *) changes; /* that have yet to be sent */
    size_t change_bytes;

    int64_t patience_ms;
    int64_t away_since_ms; /* 0 if the scheduler answered the last call */
    bool has_said_away;
    const volatile sig_atomic_t *interrupt;
};

/* ---- client.c ---- */

/*
 * Leaves the answer in remote->reply. A call is made again on a new connection if that does no
 * harm. One that waits is interrupted after timeout_ms, which gives -ETIMEDOUT.
 */
int remote_call(struct remote *remote, struct call *call, int64_t timeout_ms, struct error *error);

bool remote_is_interrupted(const struct remote *remote);

/* One of several calls that are sent together. */
struct flight {
    struct call *call;
    bool is_sent;
    struct buf answer;
};

#define NOT_TRIED 1

/* Tries them once, if it is connected, with no wait between them. Then each is to be landed. */
void flights_make(struct remote *remote, struct flight *flights, size_t count);

/* As remote_call; or NOT_TRIED if the scheduler has done nothing of it. */
int flight_land(struct remote *remote, struct flight *flight, struct error *error);

/* ---- reading.c ---- */

/* Between two looks at a job's output. It starts as zeros. */
struct lookout {
    int64_t woken_ms, rest_ms;
    bool has_ended;
    struct word ending;
    bool is_quiet; /* there has been no output since the last wait, or since the submission */
    bool is_stuck; /* the job will get no further with no help */
};

/*
 * Waits until the job or task has ended or may have more output, and half a second at most.
 * was_news tells whether the look after the last wait found any.
 */
int output_await(struct remote *remote, const char *folder, struct lookout *lookout, bool was_news,
                 struct error *error);

/* ---- locate.c ---- */

/* Fills in root and state_directory. */
int remote_locate(struct remote *remote, const char *path, char **within, struct error *error);
char *remote_working_directory(const struct remote *remote); /* NULL if no node could use it */

/* ---- exchanging.c ---- */

int exchange_open(const char *mount_path); /* a descriptor, or -1 */
int exchange_send(int fd, struct bytes frame, struct error *error);
int exchange_receive(int fd, int64_t timeout_ms, struct buf *frame, struct error *error);

/* ---- resting.c: a state directory that nothing serves, read within this process ---- */

int resting_open(const char *state_directory, struct resting **resting, struct error *error);

/* The reply lasts until the next call. -ENOTCONN if a scheduler has started meanwhile. */
int resting_call(struct resting *resting, const struct call *call, struct bytes *reply);
void resting_close(struct resting *resting); /* NULL is fine */

#endif
