/* A long-lived command whose stdin and stdout are one socket, and whose last words are kept. */
#ifndef PROVIDERS_LINK_CHILD_H
#define PROVIDERS_LINK_CHILD_H

#include <uv.h>

struct child;

/* Called once, from the loop, and then the child is freed. words may be empty. */
typedef void child_ended_fn(void *context, const char *words);

/* *fd is the caller's end of the socket; or -1 if the command cannot start, which ended will say.
 */
struct child *child_start(uv_loop_t *loop, char *const *argv, int *fd, child_ended_fn *ended,
                          void *context);

/* Kills it unless it ends within a moment. ended is still called, unless it is disowned. */
void child_expect_end(struct child *child);
void child_disown(struct child *child);

#endif
