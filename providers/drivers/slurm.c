/* The `slurm` provider: its commands, and what squeue tells. slurm.h lists its other parts. */
#include "providers/drivers/slurm.h"

#include <stdlib.h>
#include <string.h>

/* ---- Submitting ---- */

/*
 * A mount that runs inside a job must not pass that job's size and GPUs on to its blocks. sbatch's
 * variables beat directives, so each goes if the script sets the same thing. Slurm reads the whole
 * path of the log as a pattern, in which a backslash turns off % and quotes itself.
 */
static const char submit[] = SLURM_SAME_CLUSTER
    "[ -z \"$SLURM_JOB_ID\" ] || for variable in \"${!SLURM_@}\" \"${!SRUN_@}\"; do\n"
    "    [[ $variable =~ ^SLURM_(CONF|CONF_SERVER|CLUSTERS|JWT)$ ]] || unset \"$variable\"\n"
    "done\n"
    "unset CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES ZE_AFFINITY_MASK SLURM_HINT\n"
    "unset SBATCH_{WAIT,ARRAY_INX,INPUT,OUTPUT,ERROR,OPEN_MODE,TIMELIMIT,SIGNAL,NO_KILL}\n"
    "unset SBATCH_{REQUEUE,NO_REQUEUE,EXCLUSIVE,OVERCOMMIT,HINT,THREADS_PER_CORE,CPUS_PER_GPU}\n"
    "unset SBATCH_{TRES_PER_TASK,GPUS,GPUS_PER_NODE,GPUS_PER_SOCKET,GPUS_PER_TASK}\n"
    /* Else the block would be sought for ever, on a cluster that is not there. */
    "[ -z \"$pilotfs_cluster\" ] || said=$(sinfo -h -s 2>&1) ||\n"
    "    { echo \"sbatch: fatal: $said\" >&2; exit 1; }\n"
    "sets() { grep -qE -- \"^#SBATCH(.*[[:blank:]])?($1)\" \"$script\"; }\n"
    "! sets '-p|--partition' || unset SBATCH_PARTITION\n"
    "! sets '-A|--account' || unset SBATCH_ACCOUNT\n"
    "! sets '-q|--qos' || unset SBATCH_QOS\n"
    "! sets '-C|--constraint' || unset SBATCH_CONSTRAINT\n"
    "! sets --reservation || unset SBATCH_RESERVATION\n"
    "! sets '--mem(=| |-per)' || unset SBATCH_MEM_PER_{NODE,CPU,GPU}\n"
    "! sets '--gres[= ]' && [[ $SBATCH_GRES != *gpu* ]] || unset SBATCH_GRES\n"
    "case $PWD in\n"
    "*\\\\*) set -- --output=\"${PWD//\\\\/\\\\\\\\}/$log\" ;;\n"
    "*%*) set -- --output=\"${PWD//%/%%}/$log\" ;;\n"
    "esac\n"
    "sbatch --parsable --job-name=\"$name\" \"$@\" \"$script\"";

/* ID, or ID;CLUSTER */
static const char *parse_id(char *text)
{
    char *id = text_last_line(text);
    id[strcspn(id, ";")] = '\0';
    return text_is_number(id) ? id : NULL;
}

/* ---- Polling ---- */

/*
 * The variables that users set for squeue would hide jobs. A job's nodes give way to those that it
 * has lost since its script noted them. One that loses its first node ends as FAILED.
 */
static const char poll[] = SLURM_SAME_CLUSTER
    "unset \"${!SQUEUE_@}\"\n"
    "jobs=$(squeue -h -a -t all -u \"$UID\" --name=\"$names\" -o '%i|%j|%T|%l|%N|%r') || exit\n"
    "while read -r line; do\n"
    "    IFS='|' read -r id name state limit nodes reason <<<\"$line\"\n"
    "    [ -n \"$reason\" ] || { printf '%s\\n' \"$line\"; continue; }\n"
    "    lost=\n"
    "    if [[ $state =~ ^(RUNNING|FAILED|NODE_FAIL)$ && $nodes ]] &&\n"
    "        read -r had 2>/dev/null <\"${name##*-}.nodes\" &&\n"
    "        [ \"$had\" != \"$nodes\" ] && left=$(scontrol show hostnames \"$nodes\"); then\n"
    "        lost=$(scontrol show hostnames \"$had\" | grep -vxF -e \"$left\")\n"
    "    fi\n"
    "    printf '%s\\n' \"$id|$name|$state|$limit|${lost//$'\\n'/,}|$reason\"\n"
    "done <<<\"$jobs\"";

static void read_state(struct batch_job_status *job, const char *state, const char *reason)
{
    static const struct {
        const char *names;
        enum batch_state state;
        enum batch_cause cause;
    } states[] = {
        { "PENDING CONFIGURING REQUEUED REQUEUE_FED REQUEUE_HOLD RESV_DEL_HOLD", BATCH_QUEUED,
          CAUSE_NONE },
        { "SUSPENDED", BATCH_RUNNING, CAUSE_PREEMPTED },
        { "COMPLETED FAILED REVOKED", BATCH_GONE, CAUSE_NONE },
        { "CANCELLED", BATCH_GONE, CAUSE_KILLED },
        { "TIMEOUT DEADLINE", BATCH_GONE, CAUSE_TIME_UP },
        { "NODE_FAIL BOOT_FAIL", BATCH_GONE, CAUSE_NODE_LOST },
        { "PREEMPTED", BATCH_GONE, CAUSE_PREEMPTED },
        { "OUT_OF_MEMORY", BATCH_GONE, CAUSE_OUT_OF_MEMORY },
    };
    for (size_t i = 0; i < COUNT_OF(states); i++) {
        if (text_is_among(state, states[i].names)) {
            job->state = states[i].state;
            job->verdict.cause = states[i].cause;
        }
    }
    if (job->state == BATCH_QUEUED)
        job->verdict = slurm_judge_reason(reason);
    if (job->verdict.is_final)
        job->state = BATCH_REFUSED; /* Slurm would leave it pending for ever */
    if (strcmp(reason, "None") != 0)
        job->words = xasprintf("%s (%s)", state, reason);
    else if (strcmp(state, "RUNNING") != 0)
        job->words = xstrdup(state);
}

static bool parse_poll(char *text, struct batch_job_list *jobs)
{
    enum {
        ID,
        NAME,
        STATE,
        TIME_LIMIT,
        LOST_HOSTS,
        REASON,
        FIELDS
    };
    for (char *line, *fields[FIELDS]; (line = text_next_line(&text));) {
        if (text_starts(line, "CLUSTER: "))
            continue;
        if (!text_split(line, '|', fields, FIELDS) || !text_count(fields[ID]))
            return false;
        struct batch_job_status *job =
            batch_jobs_add(jobs, fields[ID], fields[NAME], BATCH_RUNNING);
        read_state(job, fields[STATE], fields[REASON]);
        job->walltime_ms = clock_parse_ms(fields[TIME_LIMIT]);
        if (*fields[LOST_HOSTS]) {
            job->lost_hosts = xstrdup(fields[LOST_HOSTS]);
            job->verdict.cause = CAUSE_NODE_LOST;
            free(job->words);
            job->words = xasprintf("%s, without %s", fields[STATE], job->lost_hosts);
        }
    }
    return true;
}

/* ---- Giving nodes back ---- */

/*
 * The nodes are struck from those that the script noted first, so that no poll takes them for lost.
 * With a job's variables, scontrol would leave files for that job's shell.
 */
static const char shrink[] = SLURM_SAME_CLUSTER
    "unset \"${!SQUEUE_@}\" SLURM_JOBID SLURM_JOB_ID\n"
    "without() { scontrol show hostnames \"$1\" | grep -vxF -e \"${hosts//,/$'\\n'}\" | paste "
    "-sd,; }\n"
    "nodes=$(squeue -h -a -t running -j \"$id\" -o %N) || exit\n"
    "[ -n \"$nodes\" ] || exit 0\n"
    "if read -r had 2>/dev/null <\"$block.nodes\"; then\n"
    "    scontrol show hostlistsorted \"$(without \"$had\")\" >\"$block.nodes\"\n"
    "fi\n"
    "kept=$(without \"$nodes\")\n"
    "[ \"$kept\" = \"$(scontrol show hostnames \"$nodes\" | paste -sd,)\" ] ||\n"
    "    scontrol update JobId=\"$id\" NodeList=\"$kept\"";

const struct driver slurm_driver = {
    .list_queues = { "`sinfo`", slurm_survey_command },
    .submit = { "`sbatch`", submit },
    .fatal_words = "sbatch: fatal: ",
    .poll = { "`squeue`", poll },
    .cancel = { "`scancel`", SLURM_SAME_CLUSTER "unset \"${!SCANCEL_@}\"\nscancel \"$@\"" },
    .shrink = { "`scontrol update`", shrink },
    .prefix = "#SBATCH",
    .parse_queues = slurm_parse_survey,
    .describe_queue = slurm_describe_queue,
    .judge_refusal = slurm_judge_refusal,
    .review_job = slurm_review_job,
    .add_directives = slurm_add_directives,
    .parse_id = parse_id,
    .parse_poll = parse_poll,
};
