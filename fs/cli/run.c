/* pilotfs run: makes a job of one task out of its command line. */
#include "fs/cli/cli.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#define ALL_OUTPUT "1024T"

static const char usage[] =
    "Usage: pilotfs run QUEUE [KEY=VALUE...] -- COMMAND [ARG...]\n"
    "\n"
    "Runs COMMAND as one task, with this environment and directory, and those job keys.\n"
    "Streams its stdout and stderr, exits as it did, and cancels it at Ctrl-C. Its stdin is\n"
    "empty. Once some output has been shown, an attempt that is lost fails the command.\n";

static bool job_is_one_task(struct bytes text, const struct pairs *changes)
{
    struct loaded loaded;
    if (file_load_text("run.job", text, changes, &loaded) < 0)
        return false;
    bool is_one = indexes_size(&loaded.job.indexes) == 1 && !loaded.job.each_line &&
                  !pairs_get(changes, "array");
    loaded_free(&loaded);
    if (!is_one)
        command_fail("run is for one task; `pilotfs submit` takes arrays and lists");
    return is_one;
}

static int command_run(const char *queue, struct pairs *changes, char **words)
{
    if (pairs_get(changes, "command") || pairs_get(changes, "max_output")) {
        command_fail("run takes its command after --, and shows all of its output");
        return EXIT_USAGE;
    }
    char *command = words_quoted(words);
    pairs_set(changes, "command", command);
    pairs_set(changes, "max_output", ALL_OUTPUT);
    /* No syntax of the file could then change the words. */
    struct buf text = { 0 };
    buf_puts(&text, "# pilotfs run: ");
    buf_add_escaped(&text, (struct bytes){ command, MIN(strlen(command), KIB) });
    buf_puts(&text, "\n");
    struct remote_job submission = { "run", ".job", buf_bytes(&text), .changes = changes,
                                     .is_followed = true };
    struct remote *remote;
    struct error error;
    int status = EXIT_FAILURE;
    char *folder;
    int failure = remote_open_for_jobs(queue, &remote, &folder, &error);
    submission.folder = folder;
    if (failure)
        command_fail("%s", error.text);
    else if (job_is_one_task(submission.text, changes))
        status = remote_run(remote, &submission);
    remote_close(remote);
    free(folder);
    buf_free(&text);
    free(command);
    return status;
}

int run_main(int argc, char **argv)
{
    static const struct option options[] = { { "help", no_argument, NULL, 'h' }, { 0 } };
    int option = getopt_long(argc, argv, "+h", options, NULL);
    if (option != -1 || optind == argc)
        return command_usage(usage, option);
    struct pairs changes = { 0 };
    char **word = argv + optind + 1;
    while (*word && !text_equal(*word, "--") && strchr(*word, '=') && setting_add(&changes, *word))
        word++;
    int status = text_equal(*word, "--") && word[1] ? command_run(argv[optind], &changes, word + 1)
                                                    : command_usage(usage, '?');
    pairs_free(&changes);
    return status;
}
