/*
 * Linked into the static pilotfs that `make` builds. Loading libraries would be most of what a
 * command costs. But a scheduler lives long and listens, so it should have the system's libraries,
 * with their fixes, and know the users and hosts that the system knows. So the subcommands that
 * hold a state directory pass to the program that is linked with those, wherever that is beside us.
 */
#include "pilotfs/base.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool holds_state(const char *subcommand)
{
    return text_equal(subcommand, "mount") || text_equal(subcommand, "serve") ||
           text_equal(subcommand, "batch") || text_equal(subcommand, "salvage");
}

/* The C library gives a constructor the arguments of main. Under a name such as srun, they differ.
 */
__attribute__((constructor)) static void hand_over(int argc, char **argv)
{
    if (argc < 2 || !holds_state(argv[1]) || !text_starts(basename(argv[0]), "pilotfs"))
        return;
    char own[PATH_MAX] = "";
    if (readlink("/proc/self/exe", own, sizeof own - 1) < 0)
        return;
    char *scheduler = xasprintf("%.*spilotfs-scheduler", (int)(basename(own) - own), own);
    execv(scheduler, argv);
    free(scheduler);
}
