/* A mount path and a state directory, made ready for one mount. */
#ifndef FS_CMD_CLAIM_H
#define FS_CMD_CLAIM_H

#include "pilotfs/base.h"

struct claim {
    char *mount_path, *state_directory; /* absolute, with no symbolic link in them */
    int turn_fd;                        /* other claims of the state wait while it is open */
};

/* state_option is NULL for the default. Free the claim even if this fails. */
int claim_take(struct claim *claim, const char *directory, const char *state_option,
               struct error *error);

/* Once the mount is there for other commands to find. */
void claim_end_turn(struct claim *claim);
void claim_free(struct claim *claim);

#endif
