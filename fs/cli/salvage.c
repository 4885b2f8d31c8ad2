/* pilotfs salvage: saves what can be read of a damaged state directory, and says what could not. */
#include "fs/cli/cli.h"
#include "pilotfs/store.h"

#include <getopt.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

static const char usage[] =
    "Usage: pilotfs salvage OLD NEW\n"
    "\n"
    "Saves what can be read of the damaged state directory OLD into NEW, which must not\n"
    "exist yet, and says what was lost. OLD is not changed. Jobs that had not ended are\n"
    "held, since they may have got further than OLD shows.\n";

struct job_count {
    uint64_t jobs;
    uint32_t last_job;
};

static int source_tell(void *context, const struct source *source)
{
    struct job_count *count = context;
    count->jobs += run_job(source->run) != count->last_job;
    count->last_job = run_job(source->run);
    struct buf losses = { 0 };
    losses_describe(source->losses, &losses);
    if (losses.len)
        printf("job %s: %s\n", source->name, losses.data);
    buf_free(&losses);
    return 0;
}

int salvage_main(int argc, char **argv)
{
    int option = command_help_option(argc, argv);
    if (option != -1 || argc - optind != 2)
        return command_usage(usage, option);
    const char *old = argv[optind], *new = argv[optind + 1];
    struct salvage salvage;
    struct error error;
    if (state_salvage(old, new, &salvage, &error))
        return command_fail("%s", error.text);
    struct journal *journal;
    struct job_count count = { 0 };
    if (journal_open(new, "", &journal, &error))
        return command_fail("%s", error.text);
    if (journal_each_source(journal, source_tell, &count))
        command_fail("%s", journal_error(journal)->text);
    if (journal_close(journal, &error))
        return command_fail("%s", error.text);
    printf("Jobs saved: %" PRIu64 ". Jobs at the last count before the damage: %" PRIu64 ".\n"
           "Rows or stretches that could not be read: %" PRIu64 ".\n"
           "The latest changes may be missing, so jobs that had not ended are held.\n"
           "Any folders of jobs in the old directory's work/ are still only there.\n"
           "Go on with: pilotfs mount DIR --state %s\n",
           count.jobs, salvage.jobs_before, salvage.flaws, new);
    return EXIT_SUCCESS;
}
