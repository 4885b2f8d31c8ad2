/*
 * The bytes of a file that is being written. Up to the size of a spec they are in memory. A longer
 * list spills to an unlinked file, which is written and read off the loop.
 */
#ifndef FS_TEXT_H
#define FS_TEXT_H

#include "pilotfs/service.h"

/* What all the texts of a mount share. */
struct text_space {
    uv_loop_t *loop;
    const char *directory;
};

struct text {
    struct text_space *space;
    size_t size;
    struct buf memory;
    bool is_spilled;
    int fd;
    struct bytes mapping;
};

/*
 * Make one request of a text at a time. Each calls back once, before it returns if the text is in
 * memory, with 0 or a negative errno. Arguments are borrowed until then, and data for the call.
 */
typedef void text_fn(void *context, int status, struct bytes data);

void text_write(struct text *text, size_t offset, struct bytes data, text_fn *done, void *context);
void text_resize(struct text *text, size_t size, text_fn *done, void *context);
void text_read(struct text *text, size_t offset, size_t len, text_fn *done, void *context);

/* Gives all of the text, and that stays good until the next request. */
void text_whole(struct text *text, text_fn *done, void *context);
void text_free(struct text *text);

#endif
