/* A list of facts, told once and written as either `status` or `status.json`. */
#ifndef PILOTFS_FS_VIEWS_FACTS_H
#define PILOTFS_FS_VIEWS_FACTS_H

#include "fs/views/view.h"

#include <jansson.h>

struct facts {
    struct buf *out;
    json_t *object; /* NULL for `key = value` lines */
};

struct facts facts_begin(enum view view, struct buf *out);
void facts_end(struct facts *facts);

/* An unknown is null in JSON, and an empty value in text. */
#define UNKNOWN (-1)

void fact_text(struct facts *facts, const char *key, const char *text); /* NULL is unknown */
void fact_count(struct facts *facts, const char *key, int64_t count);   /* negative is unknown */
void fact_duration(struct facts *facts, const char *key, int64_t ms);   /* likewise */
void fact_size(struct facts *facts, const char *key, int64_t bytes);    /* likewise */
void fact_time(struct facts *facts, const char *key, int64_t ms);       /* the wall clock's, or 0 */
void fact_integer(struct facts *facts, const char *key, int64_t value);
void fact_real(struct facts *facts, const char *key, double value);
void fact_flag(struct facts *facts, const char *key, bool value);

/* Counts by state: an object with every name, or "2 queued, 1 running" without the zeros. */
void fact_counts(struct facts *facts, const char *key, const char *const *names,
                 const uint64_t *counts, size_t count);

/* For the many fields of the core in which 0 stands for "none". */
static inline int64_t nonzero(int64_t value)
{
    return value ? value : UNKNOWN;
}

#endif
