/* The files of blocks in the state directory, handled off the loop and in the order asked. */
#ifndef PROVIDERS_BATCH_FILES_H
#define PROVIDERS_BATCH_FILES_H

#include "pilotfs/provider.h"

#define MAX_LOG_BYTES (64 * KIB)

struct files *files_open(struct uv_loop_s *loop, const char *folder);
void files_close(struct files *files); /* what has been asked for is still done */

/* For the copies of remote files, which are only shown, so that a failure needs no answer. */
void files_save(struct files *files, uint32_t block, const char *suffix, struct bytes text);
void files_remove(struct files *files, uint32_t block);
void files_read_script(struct files *files, uint32_t block, provider_text_fn *give, void *context);
void files_read_log(struct files *files, uint32_t block, provider_text_fn *give, void *context);

#endif
