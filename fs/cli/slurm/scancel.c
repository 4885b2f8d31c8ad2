/* scancel. With no id it chooses among pilotfs's jobs alone, so it never cancels a block. */
#include "fs/cli/slurm/internal.h"

static const struct option options[] = { { "account", required_argument, NULL, 'A' },
                                         { "batch", no_argument, NULL, 'b' },
                                         { "clusters", required_argument, NULL, 'M' },
                                         { "full", no_argument, NULL, 'f' },
                                         { "name", required_argument, NULL, 'n' },
                                         { "jobname", required_argument, NULL, 'n' },
                                         { "nodelist", required_argument, NULL, 'w' },
                                         { "partition", required_argument, NULL, 'p' },
                                         { "qos", required_argument, NULL, 'q' },
                                         { "quiet", no_argument, NULL, 'Q' },
                                         { "reservation", required_argument, NULL, 'R' },
                                         { "signal", required_argument, NULL, 's' },
                                         { "state", required_argument, NULL, 't' },
                                         { "user", required_argument, NULL, 'u' },
                                         { "me", no_argument, NULL, LONG_ONLY },
                                         { "wckey", required_argument, NULL, LONG_ONLY + 1 },
                                         { "ctld", no_argument, NULL, LONG_ONLY + 2 },
                                         HELP_OPTIONS };

/* The signal that is asked for, or -1. As in Slurm, SIGKILL is an ordinary cancellation. */
static int signal_read(const char *name)
{
    struct verb verb;
    struct error error;
    if (!name)
        return SIGKILL;
    char *line = xasprintf("signal %s", name);
    int number = -1;
    if (!strpbrk(name, " \t\n") && verb_parse(OBJECT_JOB, bytes_of(line), &verb, &error) == 0) {
        number = verb.signal;
        verb_free(&verb);
    }
    free(line);
    return number;
}

static int id_cancel(struct invocation *call, const char *id, int signal, struct control *control)
{
    bool is_verbose = option_is_given(call, "verbose");
    if (is_verbose && signal == SIGKILL)
        fprintf(stderr, "scancel: Terminating job %s\n", id);
    else if (is_verbose)
        fprintf(stderr, "scancel: Signal %d to job %s\n", signal, id);
    int status = control_apply(call, id, control);
    uint32_t seen = control->states_seen;
    if (status || seen & 1U << SLURM_RUNNING || (seen & UNENDED_STATES && signal == SIGKILL))
        return status;
    if (seen & UNENDED_STATES)
        return slurm_fail(call, "Kill job error on job id %s: Job is pending execution", id);
    if (is_verbose || (signal != SIGKILL && !option_is_given(call, "quiet")))
        status = slurm_fail(call, "Kill job error on job id %s: %s", id,
                            seen ? "Job/step already completing or completed"
                                 : "Invalid job id specified");
    return signal == SIGKILL ? EXIT_SUCCESS : status;
}

static int jobs_cancel(struct invocation *call, const struct strings *ids, int signal)
{
    const char *scope = option_is_given(call, "full")    ? ""
                        : option_is_given(call, "batch") ? " batch"
                                                         : " steps";
    char *verb =
        signal == SIGKILL ? xstrdup("cancel\n") : xasprintf("signal %d%s\n", signal, scope);
    struct control control = { verb, signal == SIGKILL ? NOT_ENDED : 1U << STATE_RUNNING,
                               .is_moot_once_ended = true };
    int status = filter_make(call, UNENDED_STATES, &control.filter);
    bool is_chosen =
        control.filter.tests.count || option_is_given(call, "me") || option_is_given(call, "state");

    if (!status && !call->operands.count) {
        control.is_verbose = option_is_given(call, "verbose") && signal == SIGKILL;
        status = is_chosen ? control_apply(call, NULL, &control)
                           : slurm_fail(call, "No job identification provided");
    } else if (!status) {
        VEC_FOREACH(id, ids)
            status |= id_cancel(call, *id, signal, &control);
    }
    filter_free(&control.filter);
    free(verb);
    return control_finish(call) ?: status;
}

int scancel_run(struct invocation *call)
{
    command_line_read(call, options);
    if (help_show(call))
        return EXIT_SUCCESS;
    struct strings ids = { 0 };
    int status = ids_sort(call, call->operands.items, &ids);
    if (!status && call->foreign_ids.count && !ids.count)
        real_become(call);
    int signal = signal_read(option_value(call, "signal"));
    if (call->fault)
        status = slurm_fail(call, "%s", call->fault);
    else if (signal < 0)
        status = slurm_fail(call, "Unknown job signal: %s", option_value(call, "signal"));
    if (!status) {
        status = jobs_cancel(call, &ids, signal);
        int real = call->foreign_ids.count ? real_run(call, &call->foreign_ids) : EXIT_SUCCESS;
        if (real < 0)
            real = slurm_fail(call, "job %s is not pilotfs's, and no other scancel is on the PATH",
                              call->foreign_ids.items[0]);
        status = status ?: real;
    }
    strings_free(&ids);
    return status;
}
