/* A page of tasks.tsv: some consecutive tasks, frozen so that their rows can be made again. */
#ifndef PILOTFS_FS_VIEWS_TASK_PAGE_H
#define PILOTFS_FS_VIEWS_TASK_PAGE_H

#include "fs/views/snapshot.h"

#define TASK_PAGE_HEADER "index\tstate\texit\treason\tattempts\tseconds\thost\titem\n"

struct task_page {
    uint64_t run;
    uint32_t first, count;
    bool has_header;
    struct buf frozen; /* what the core knew; all else comes from history, which never changes */
};

/* On the loop: a page of the scene's job that starts at first and does not pass end. */
struct task_page task_page_freeze(const struct scene *scene, uint32_t first, uint32_t end);

/*
 * On the store's thread: appends the rows. Long items can cut a page short, always at the same
 * place, so it returns how many rows it gave, or a negative errno.
 */
int task_page_render(const struct task_page *page, struct journal *journal, struct buf *out);

#endif
