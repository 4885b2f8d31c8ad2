/* The inputs that a worker has been sent, each a file named by its seal. For any thread. */
#ifndef PROVIDERS_LINK_STAGE_CACHE_H
#define PROVIDERS_LINK_STAGE_CACHE_H

#include "providers/stage/stage.h"

struct stage_cache;

struct stage_cache *stage_cache_new(void);
void stage_cache_free(struct stage_cache *cache);

/*
 * Opens the file of an input, which holds as much of it as has been sent; or gives a negative
 * errno. Others who want that input wait until it is given back. The descriptor stays the caller's.
 */
int stage_cache_take(struct stage_cache *cache, const char *folder, const struct entry *input);
void stage_cache_give_back(struct stage_cache *cache, const struct entry *input);

#endif
