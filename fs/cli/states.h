/* Where a user's state directories are: $XDG_STATE_HOME/pilotfs holds each, or a link to it. */
#ifndef FS_CMD_STATES_H
#define FS_CMD_STATES_H

#include "pilotfs/base.h"

/* The caller frees these. Both are NULL if the user has no home directory. */
char *states_home(void);
char *state_default_for(const char *mount_path);

/* Lets `pilotfs list` find a state directory that is elsewhere, as far as that can be done. */
void state_register(const char *directory);

/* Adds the resolved path of all that may be a state directory. */
void states_find(struct strings *directories);

#endif
