/* pilotfs list: one row for each of the user's state directories. */
#include "fs/cli/cli.h"
#include "pilotfs/store.h"

#include <errno.h>
#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const char usage[] =
    "Usage: pilotfs list\n"
    "\n"
    "Lists your state directories: the path and host of the last mount of each, whether\n"
    "it is mounted, and its jobs by state, as they were up to a second ago.\n"
    "`detached` is a scheduler that still runs though its path is not mounted here, as\n"
    "while it stops after fusermount3 -u. `served` is one that `pilotfs serve` started.\n";

static const char *const headings[] = { "MOUNT", "HOST", "MOUNTED", "JOBS", "STATE" };
#define COLUMNS COUNT_OF(headings)

/* The cells, row after row. */
static void add_cell(struct strings *table, const char *text)
{
    struct buf cell = { 0 };
    buf_add_escaped(&cell, bytes_of(text));
    *VEC_PUSH(table) = buf_take(&cell);
}

static const char *mounted_word(const struct state_glance *glance, bool is_served)
{
    dev_t unused;
    if (!glance->is_mounted)
        return "no";
    if (is_served)
        return "served";
    return glance->is_local && mountpoint_find(glance->mount_path, &unused) == 0 ? "detached"
                                                                                 : "yes";
}

static void add_row(struct strings *table, const char *directory, const struct state_glance *glance)
{
    struct buf jobs = { 0 };
    for (int state = 0; state < STATE_COUNT; state++)
        if (glance->jobs[state])
            buf_printf(&jobs, "%s%" PRIu64 " %s", jobs.len ? ", " : "", glance->jobs[state],
                       state_name(state));
    bool is_served = glance_is_of_serve(glance, directory);
    add_cell(table, is_served ? "-" : glance->mount_path);
    add_cell(table, glance->host);
    add_cell(table, mounted_word(glance, is_served));
    add_cell(table, jobs.len ? jobs.data : "none");
    add_cell(table, directory);
    buf_free(&jobs);
}

static void print_table(const struct strings *table)
{
    size_t widths[COLUMNS] = { 0 };
    for (size_t i = 0; i < table->count; i++)
        widths[i % COLUMNS] = MAX(widths[i % COLUMNS], strlen(table->items[i]));
    for (size_t i = 0; i < table->count; i++) {
        if (i % COLUMNS == COLUMNS - 1)
            puts(table->items[i]);
        else
            printf("%-*s  ", (int)widths[i % COLUMNS], table->items[i]);
    }
}

int list_main(int argc, char **argv)
{
    int option = command_help_option(argc, argv);
    if (option != -1 || optind != argc)
        return command_usage(usage, option);
    char *home = states_home();
    if (!home)
        return command_fail("you have no home directory; set XDG_STATE_HOME");
    struct strings directories = { 0 }, table = { 0 };
    states_find(&directories);
    int exit_status = EXIT_SUCCESS;
    for (size_t column = 0; column < COLUMNS; column++)
        add_cell(&table, headings[column]);
    VEC_FOREACH(directory, &directories) {
        struct state_glance glance;
        struct error error;
        int status = state_glance(*directory, &glance, &error);
        if (status == 0)
            add_row(&table, *directory, &glance);
        else if (status != -ENOENT)
            exit_status = command_fail("%s", error.text);
    }
    print_table(&table);
    strings_free(&table);
    strings_free(&directories);
    free(home);
    return exit_status;
}
