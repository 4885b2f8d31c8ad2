/* What the link sends, with no I/O: frames, the messages and parcels in them, and tickets. */
#ifndef PROVIDERS_LINK_MESSAGE_H
#define PROVIDERS_LINK_MESSAGE_H

#include "pilotfs/schema.h"
#include "pilotfs/wire.h"
#include "providers/stage/stage.h"

/* A measurement out of range is no reason to refuse its message, and must not overflow a sum. */
#define MAX_MEASURE (INT64_C(1) << 50)
#define MAX_NODE_CPUS (1 << 20)
#define MAX_HELLO_ATTEMPTS 1000000

/* ---- Frames: four bytes of length, least significant first, then that many bytes ---- */

/* What is added to out between these two is one frame. */
size_t frame_begin(struct buf *out);
void frame_end(struct buf *out, size_t begun);

/* Cuts a stream of bytes into frames; zero is empty. */
struct frames {
    struct buf bytes;
    size_t taken;
};

/* Gives the buffer to add to. Frames that were taken are no longer valid. */
struct buf *frames_tail(struct frames *frames);

/* 1 and a frame; 0 if more bytes are needed; or -EMSGSIZE as soon as a length passes limit. */
int frames_take(struct frames *frames, size_t limit, struct bytes *frame);
bool frames_is_empty(const struct frames *frames);
void frames_free(struct frames *frames);

/* ---- Messages ---- */

void message_add_frame(const struct message *message, struct buf *out);

/* The message points into frame and arena, and may be of an unknown kind. False if malformed. */
bool message_unpack(struct bytes frame, struct message *message, struct arena *arena);

/* The same for a frame of pilotfs 0.1.0, whose tickets are sealed anew. */
#define WIRE_VERSION_FORMAT_1 1
bool message_unpack_format_1(struct bytes frame, const struct crypto_key *secret,
                             struct message *message, struct arena *arena);

/* Whether it is one of those that the hub hands on, from a worker or its spool. */
bool message_is_for_service(const struct message *message);

/* How many fields this build knows in all that tells a worker how to run a task. */
uint32_t wire_known_fields(void);

/* Cuts off a last variable that has no NUL, as a process that wrote over its own may leave. */
void environment_trim(struct bytes *environment);

/* Adds nothing if the job stages nothing. */
void ticket_issue_for(const struct crypto_key *secret, const struct launch *launch,
                      struct attempt_id attempt, const struct start *start, struct buf *out);

/* ---- Spools, read by questions that a relay can answer as well as a thread ---- */

#define SPOOL_CHUNK_BYTES (4 * MIB)

/* The first frame of a spool is this text, then WIRE_VERSION as a byte. */
#define SPOOL_MAGIC "pilotfs-spool"

/* All but the first go on to the spool after name, in the order of names, and read its start. */
enum spool_verb {
    SPOOL_READ,
    SPOOL_SKIP,
    SPOOL_REMOVE,
    SPOOL_SET_ASIDE,
};

struct spool_question {
    enum spool_verb verb;
    const char *name; /* "" comes before every spool */
    int64_t offset;
};

struct spool_answer {
    const char *name;    /* NULL if there are no more */
    const char *failure; /* a sentence, or NULL */
    struct bytes data;   /* empty at the end of the spool */
};

struct work_queue;
typedef void spool_answer_fn(void *context, const struct spool_answer *answer);

/* Answers a question about dir, off the loop. */
void spool_ask(struct work_queue *queue, const char *dir, const struct spool_question *question,
               spool_answer_fn *take, void *context);

/* ---- Parcels: what the hub and a relay say to each other ---- */

#define TUNNEL_PATIENCE_MS (40 * SECOND_MS)

/* Only append. Each end passes over a kind that it does not know. */
enum parcel_kind {
    PARCEL_SETUP,    /* to the relay, first: data is the key; site, join_path, loopback_only */
    PARCEL_READY,    /* from it: the join file is written */
    PARCEL_OPEN,     /* from it: stream is a new connection */
    PARCEL_ADMIT,    /* to it: stream has proven the key, and may send what it likes */
    PARCEL_DATA,     /* stream, data */
    PARCEL_CLOSE,    /* stream */
    PARCEL_QUESTION, /* to it: question */
    PARCEL_ANSWER,   /* from it: answer */
};

struct parcel {
    enum parcel_kind kind;
    uint32_t stream;
    struct bytes data;
    const char *site, *join_path;
    bool loopback_only;
    struct spool_question question;
    struct spool_answer answer;
};

void parcel_add_frame(const struct parcel *parcel, struct buf *out);
bool parcel_unpack(struct bytes frame, struct parcel *parcel, struct arena *arena);

#endif
