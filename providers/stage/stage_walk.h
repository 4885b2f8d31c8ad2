/* From the paths and globs of stage_in or stage_out to the files and folders that they stand for.
 */
#ifndef PROVIDERS_LINK_STAGE_WALK_H
#define PROVIDERS_LINK_STAGE_WALK_H

#include <sys/stat.h>

#include "providers/stage/stage.h"

struct walk {
    enum stage_direction direction;
    const char *directory; /* where the patterns start */
    const char *fence;     /* never entered; may be NULL */

    struct entries entries; /* by name, so each folder comes before what it holds */
    struct strings texts;   /* that entries point to */
    size_t listed_bytes;
};

/* Blocks, and follows links. Fails if a pattern matches nothing. Free the walk either way. */
int walk_run(struct walk *walk, const struct strings *patterns, struct error *error);
void walk_free(struct walk *walk);

/* Whether a walk of these patterns could have given that name. */
bool walk_could_name(const struct strings *patterns, const char *name);

void entry_set_facts(struct entry *entry, const struct stat *facts);

#endif
