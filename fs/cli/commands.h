/* The subcommands of pilotfs. argv[0] is the subcommand's name; each returns the exit status. */
#ifndef FS_CMD_COMMANDS_H
#define FS_CMD_COMMANDS_H

#include "pilotfs/base.h"

#define EXIT_USAGE 2

int mount_main(int argc, char **argv);
int unmount_main(int argc, char **argv);
int list_main(int argc, char **argv);
int submit_main(int argc, char **argv);
int check_main(int argc, char **argv);
int wait_main(int argc, char **argv);
int simulate_main(int argc, char **argv);
int salvage_main(int argc, char **argv);

/* Prints "pilotfs: " and the sentence on stderr, and returns EXIT_FAILURE. */
int command_fail(const char *format, ...) PRINTF_LIKE(1);

/*
 * Ends option parsing with getopt_long: for 'h', prints usage on stdout and returns EXIT_SUCCESS;
 * for anything else, prints it on stderr and returns EXIT_USAGE.
 */
int command_usage(const char *usage, int option);

#endif
