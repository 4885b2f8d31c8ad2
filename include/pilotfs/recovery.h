/* Restoring a core from a state directory that has lost something. All come before core_resume. */
#ifndef PILOTFS_RECOVERY_H
#define PILOTFS_RECOVERY_H

#include "pilotfs/core.h"

/*
 * Before the records: gives a run a sentence for its `why`. If it lacks records, every task that
 * none speaks of is invalid, so that it neither runs again nor looks done.
 */
void core_restore_loss(struct core *core, uint64_t run, const char *sentence, bool lacks_records);

/* In place of core_restore: has the record deleted, or for the counters written anew. */
void core_restore_nothing(struct core *core, const struct record *record);

/* After the records: holds what has not ended of a run, with a sentence for its `why`. */
void core_restore_hold(struct core *core, uint64_t run, const char *sentence);

#endif
