/* A bounded text of lines, each about an object, that can be saved piece by piece. */
#ifndef PILOTFS_SERVICE_LOG_H
#define PILOTFS_SERVICE_LOG_H

#include "pilotfs/service.h"

#define LOG_CHAINS 1024
#define LOG_TASK_CHAINS 4096

struct log_line {
    struct object about;
    uint32_t offset;
    uint32_t older; /* 1 + the position of the line before it in its chain; 0 for none */
    uint32_t older_of_task;
};

struct log {
    enum log_kind kind;
    size_t max_bytes;
    struct buf text;
    VEC(struct log_line) lines;
    uint32_t newest[LOG_CHAINS]; /* lines are chained by their object's id, like older */
    uint32_t newest_of_task[LOG_TASK_CHAINS]; /* and a task's also by its position */
    uint64_t first_serial;                    /* of lines.items[0] */
    uint64_t unsaved_serial;
    uint64_t dropped_bytes;
    int64_t changed_ms;
};

/* What is stored; a message for each line would be slow. Its position is its first line's serial.
 */
struct log_piece {
    uint32_t *numbers; /* for each line: its object's kind, id and task, and its length */
    size_t count;
    struct bytes text; /* the lines, each with its newline */
};

void log_add(struct log *log, struct object about, struct bytes line); /* it adds the newline */
void log_select(const struct log *log, struct object about, struct buf *out);
void log_save(struct log *log, struct writes *writes);
int log_restore(struct log *log, struct journal *journal);
void log_free(struct log *log);

#endif
