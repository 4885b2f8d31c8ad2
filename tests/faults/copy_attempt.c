/*
 * copy-attempt STATE COUNT: copies the one ended attempt of a state directory to its job's tasks 1
 * to COUNT - 1.
 */
#include "pilotfs/store.h"

#include <stdio.h>
#include <stdlib.h>

static struct writes writes;
static uint32_t count;

static int report_copy(void *context, const struct attempt_report *report)
{
    struct attempt_report copy = *report;
    for (copy.id.task = 1; copy.id.task < count; copy.id.task++)
        writes_put_report(&writes, &copy);
    return 0;
}

int main(int argc, char **argv)
{
    struct journal *journal;
    struct error error = { .text = "usage: copy-attempt STATE COUNT" };
    struct attempt_id first = { 0 }, last = { UINT64_MAX, UINT32_MAX, UINT32_MAX };
    if (argc == 3 && !journal_open(argv[1], "/copy-attempt", &journal, &error)) {
        count = (uint32_t)strtoul(argv[2], NULL, 10);
        int status = journal_reports(journal, first, last, report_copy, NULL)
                         ?: journal_commit(journal, &writes);
        error = *journal_error(journal);
        writes_free(&writes);
        if (!journal_close(journal, &error) && !status)
            return EXIT_SUCCESS;
    }
    fprintf(stderr, "%s\n", error.text);
    return EXIT_FAILURE;
}
