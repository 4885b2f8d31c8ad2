/* Spools as their collector reads them: by questions that a relay can answer as well as a thread.
 */
#ifndef PROVIDERS_LINK_SPOOL_H
#define PROVIDERS_LINK_SPOOL_H

#include "pilotfs/wire.h"
#include "providers/batch/lane.h"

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

void spool_question_pack(const struct spool_question *question, struct buf *out);
bool spool_answer_unpack(struct bytes packed, struct spool_answer *answer);

/* Answers a packed question about dir, off the loop. */
typedef void spool_answer_fn(void *context, struct bytes answer);
void spool_ask(struct lane *lane, const char *dir, struct bytes question, spool_answer_fn *take,
               void *context);

#endif
