/* pilotfs-worker: runs a mount's tasks on one node. Under other names it is also their helpers. */
#include "pilotfs/system.h"
#include "providers/worker/worker.h"

#include <errno.h>
#include <getopt.h>
#include <sodium.h>
#include <stdlib.h>
#include <unistd.h>

#define EXIT_USAGE 2

static const char usage[] =
    "usage: " WORKER_NAME " --join FILE [OPTION...]\n"
    "Joins a pilotfs mount and runs its tasks on this machine.\n"
    "\n"
    "  --join FILE       a copy of the mount's sites/NAME/join\n"
    "  --host NAME       what to call this node (default: its Slurm or host name)\n"
    "  --deadline TIME   when to be gone, in seconds since 1970 (default: never)\n"
    "  --spool DIR       where to leave results if the mount is away (default: as FILE says)\n"
    "  --cpus N          how many cpus to offer (default: all that it was granted)\n"
    "  --whole-node      offer every core, however few the batch system granted\n"
    "  --help, --version\n"
    "\n"
    "pilotfs itself also uses --block, --describe-env, --describe-grant, --rank and --relay.\n";

static void usage_fail(const char *problem)
{
    if (problem)
        fprintf(stderr, WORKER_NAME ": %s\n", problem);
    fputs("Try '" WORKER_NAME " --help'.\n", stderr);
    exit(EXIT_USAGE);
}

static int64_t number_parse(const char *text, int64_t most, const char *problem)
{
    char *end;
    long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < 0 || value > most)
        usage_fail(problem);
    return value;
}

static int64_t deadline_parse(const char *text)
{
    return number_parse(text, NEVER_MS / SECOND_MS,
                        "--deadline takes seconds since 1970, as `date +%s` gives");
}

static int64_t boot_time_of(int64_t seconds)
{
    return seconds * SECOND_MS -
           MAX(clock_read_ms(CLOCK_REALTIME) - clock_read_ms(CLOCK_BOOTTIME), 0);
}

/* A worker that was started by hand has no script to ask for it, but newer Slurms tell the end. */
static void deadline_correct(struct worker_options *options)
{
    int64_t end = options->block ? 0 : number_of(getenv("SLURM_JOB_END_TIME"));
    if (options->deadline_ms != NEVER_MS)
        options->deadline_ms -= grant_number("early", NULL) * SECOND_MS;
    if (end > time(NULL))
        options->deadline_ms = MIN(options->deadline_ms, boot_time_of(end));
}

/* Of the grant if there is a deadline, and else of the environment. */
static int description_print(const char *deadline)
{
    struct buf text = { 0 };
    if (deadline)
        grant_describe(&text, deadline_parse(deadline));
    else
        environment_describe(&text);
    bool is_printed = puts(buf_text(&text)) >= 0 && fflush(stdout) == 0;
    buf_free(&text);
    return !is_printed;
}

static void option_apply(struct worker_options *options, int letter, const char *value)
{
    switch (letter) {
    case 'j':
        options->join_path = value;
        break;
    case 'b':
        options->block = (uint32_t)number_parse(value, UINT32_MAX, "--block takes a block's ID");
        break;
    case 'n':
        options->node.host = value;
        break;
    case 'd':
        options->deadline_ms = boot_time_of(deadline_parse(value));
        break;
    case 's':
        options->spool_dir = value;
        break;
    case 'c':
        options->node.cpus = (int)number_parse(value, INT32_MAX, "--cpus takes a number");
        break;
    case 'w':
        options->node.is_whole = true;
        break;
    case 'e':
    case 'g':
        exit(description_print(value));
    case 'r':
        exit(relay_main());
    case 'h':
        exit(fputs(usage, stdout) < 0);
    case 'v':
        exit(puts(WORKER_NAME " " PILOTFS_VERSION) < 0);
    default:
        usage_fail(NULL);
    }
}

static struct worker_options options_parse(int argc, char **argv)
{
    static const struct option known[] = {
        { "join", required_argument, NULL, 'j' },
        { "block", required_argument, NULL, 'b' },
        { "host", required_argument, NULL, 'n' },
        { "deadline", required_argument, NULL, 'd' },
        { "spool", required_argument, NULL, 's' },
        { "cpus", required_argument, NULL, 'c' },
        { "whole-node", no_argument, NULL, 'w' },
        { "describe-env", no_argument, NULL, 'e' },
        { "relay", no_argument, NULL, 'r' },
        { "help", no_argument, NULL, 'h' },
        { "version", no_argument, NULL, 'v' },
        { "describe-grant", required_argument, NULL, 'g' },
        { 0 },
    };
    struct worker_options options = { .deadline_ms = NEVER_MS };
    for (int letter; (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;)
        option_apply(&options, letter, optarg);
    if (optind < argc)
        usage_fail("it takes only options; the join file goes after --join");
    if (!options.join_path)
        usage_fail("--join FILE is required");
    if (options.node.host && (!*options.node.host || strpbrk(options.node.host, " \t\n,")))
        usage_fail("--host takes one name, with no blank or comma");
    deadline_correct(&options);
    return options;
}

static void worker_open(struct worker_process *worker)
{
    randombytes_buf(&worker->token, sizeof worker->token);
    node_detect(&worker->node, &worker->options.node);
    inherited_env_init(&worker->inherited, worker->node.home);
    TAILQ_INIT(&worker->active);
    TAILQ_INIT(&worker->outbox.tasks);
    uv_timer_init(worker->loop, &worker->delay_timer);
    uv_timer_init(worker->loop, &worker->meter.timer);
    uv_timer_init(worker->loop, &worker->residents.timer);
    uv_timer_init(worker->loop, &worker->watcher.timer);
    uv_timer_init(worker->loop, &worker->outbox.stall_timer);
    uv_timer_init(worker->loop, &worker->outbox.gather_timer);
    slots_open(worker);
    leave_open(worker);
    session_open(worker);
}

static int worker_run(struct worker_options options)
{
    struct worker_process worker = { .loop = uv_default_loop(), .options = options };
    if (!worker.loop || sodium_init() < 0) {
        fputs(WORKER_NAME ": cannot start: there are too few descriptors to spare\n", stderr);
        return 1;
    }
    if (!environment_is_described()) {
        fputs(WORKER_NAME ": cannot start: --describe-env failed before the site's setup, so the "
                          "variables that setup sets are not known\n",
              stderr);
        return 1;
    }
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    heap_set_limits(2 * WIRE_OUTPUT_WINDOW_BYTES);
    worker_open(&worker);
    uv_run(worker.loop, UV_RUN_DEFAULT);
    cores_close(&worker);
    if (worker.scratch)
        folder_remove(worker.scratch);
    free(worker.scratch);
    outbox_folders_forget(&worker);
    buf_free(&worker.outbox.spare);
    inherited_env_free(&worker.inherited);
    node_free(&worker.node);
    return worker.leave.exit_status;
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[0], SHEPHERD_NAME) == 0)
        return shepherd_main(argv[1]);
    if (strcmp(program_invocation_short_name, SRUN_NAME) == 0)
        srun_main(argv);
    if (strcmp(program_invocation_short_name, SBCAST_NAME) == 0)
        sbcast_main(argc, argv);
    if (argc > 3 && strcmp(argv[1], RANK_OPTION) == 0)
        rank_main(argv + 2);
    return worker_run(options_parse(argc, argv));
}
