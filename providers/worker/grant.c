/*
 * What a batch system tells only when it is asked. A block asks once, on its first node, and its
 * script hands the answer to every worker as words:
 *
 *   early=SECONDS      the block ends so long before the deadline that was reckoned for it
 *   cpus=N, memory=N   on each node, or on the least; memory is in bytes
 *   memory:HOST=N      for a node that has more
 *   counts_gpus=1      the nodes have GPUs that the batch system gives out
 *   alone=1            no other job has any of its nodes
 *   unbound=1          Slurm binds no step to cores
 *   limits=BITS        the limits that pass from a job's writer, by passed_limits, and one bit more
 *
 * A question that fails adds no word, and the worker goes by its variables and its cgroup.
 */
#include "pilotfs/system.h"
#include "pilotfs/wire.h"
#include "providers/worker/machine.h"

#include <ctype.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define ASK_SECONDS 20
#define PARTING_ASK_SECONDS 2
#define MAX_HOST_WORDS_BYTES (64 * KIB) /* the kernel takes an argument only below 128K */

/* The clocks that it is reckoned from count whole seconds. */
#define ROUNDING_SECONDS 2

#define SLURM_SHOW_JOB "SLURM_TIME_FORMAT=%s scontrol -d show job \"$SLURM_JOB_ID\""

/* ---- Reading answers ---- */

/* What follows label, or "". */
static const char *text_after(const char *text, const char *label)
{
    const char *at = strstr(text, label);
    return at ? at + strlen(label) : "";
}

static int64_t number_after(const char *text, const char *label)
{
    return number_of(text_after(text, label));
}

/* Such as 200mb, 1.5G or 4096. */
static int64_t size_of_text(const char *text)
{
    static const char units[] = "kmgt";
    char *end;
    double size = strtod(text, &end);
    const char *unit = *end ? strchr(units, tolower(*end)) : NULL;
    size *= unit ? (double)(KIB << 10 * (unit - units)) : 1;
    return size > 0 && size < (double)MAX_GRANTED ? (int64_t)size : 0;
}

/* Seconds, or HOURS:MINUTES:SECONDS. */
static int64_t seconds_of_text(const char *text)
{
    int64_t seconds = number_of(text);
    while (*(text += strspn(text, "0123456789")) == ':')
        seconds = MIN(seconds, INT32_MAX) * 60 + number_of(++text);
    return seconds;
}

/* The block's script has only just begun. */
static int64_t end_after(int64_t seconds)
{
    return seconds ? time(NULL) + seconds : 0;
}

static void word_add(struct buf *out, const char *name, int64_t value)
{
    if (value > 0)
        buf_printf(out, "%s=%" PRId64 ",", name, value);
}

/* ---- Each of these adds its words, and gives the job's end in seconds since 1970, or 0 ---- */

/* The hosts of the list that starts the line, one a line. This does not call the controller. */
static char *slurm_hosts(const char *line)
{
    struct buf command = { 0 };
    char *list = xstrndup(line, strcspn(line, " \n"));
    buf_puts(&command, "scontrol show hostnames ");
    buf_add_shell_word(&command, list);
    char *hosts = *list ? shell_answer(command.data, ASK_SECONDS) : xstrdup("");
    buf_free(&command);
    free(list);
    return hosts;
}

/* Equal nodes share a line such as "Nodes=c[1-2] CPU_IDs=0-3 Mem=8000 GRES=". */
static void slurm_memory_add(struct buf *out, const char *job)
{
    static const char label[] = "  Nodes=";
    int64_t least = 0;
    for (const char *line = job; *(line = text_after(line, label));)
        least = limit_min(least, number_after(line, " Mem="));
    word_add(out, "memory", MIN(least, INT32_MAX) * MIB);
    for (const char *line = job; *(line = text_after(line, label));) {
        int64_t megabytes = number_after(line, " Mem=");
        if (megabytes <= least)
            continue;
        char *hosts = slurm_hosts(line);
        for (char *rest = hosts, *host; (host = strsep(&rest, "\n"));)
            if (*host && out->len < MAX_HOST_WORDS_BYTES)
                buf_printf(out, "memory:%s=%" PRId64 ",", host, MIN(megabytes, INT32_MAX) * MIB);
        free(hosts);
    }
}

static void slurm_settings_add(struct buf *out)
{
    char *lines = shell_answer(
        "scontrol show config | grep -E '^(PropagateResourceLimits|TaskPlugin )' | tr -d ' '",
        ASK_SECONDS);
    unsigned passing = 0;
    for (char *rest = lines, *value; (value = strsep(&rest, "\n"));) {
        const char *name = strsep(&value, "=");
        unsigned named = limits_named(value);
        if (value && text_equal(name, "TaskPlugin"))
            word_add(out, "unbound", !strstr(value, "affinity") && !strstr(value, "cgroup"));
        else if (value && !text_equal(value, "(null)"))
            passing = 1U << PASSED_LIMIT_COUNT |
                      (strstr(name, "Except") ? limits_named("ALL") & ~named : named);
    }
    word_add(out, "limits", passing);
    free(lines);
}

static int64_t slurm_ask(struct buf *out)
{
    char *job = shell_answer(SLURM_SHOW_JOB, ASK_SECONDS);
    int64_t end = number_after(job, " EndTime=");
    slurm_memory_add(out, job);
    slurm_settings_add(out);
    word_add(out, "alone", strstr(job, " OverSubscribe=NO") != NULL);
    free(job);
    if (!getenv("SLURM_JOB_GPUS")) {
        char *nodes = shell_answer("scontrol -a show node \"$SLURM_JOB_NODELIST\"", ASK_SECONDS);
        for (char *rest = nodes, *word; (word = strsep(&rest, " \n"));) {
            if (text_starts(word, "Gres=") && (strstr(word, "=gpu:") || strstr(word, ",gpu:"))) {
                word_add(out, "counts_gpus", 1);
                break;
            }
        }
        free(nodes);
    }
    return end ? end : number_of(getenv("SLURM_JOB_END_TIME"));
}

/* qstat breaks a long value with a newline and a tab. */
static char *pbs_attribute(const char *job, const char *label)
{
    struct buf value = { 0 };
    for (const char *at = text_after(job, label);; at += 2) {
        size_t len = strcspn(at, "\n");
        buf_add(&value, at, len);
        if (!text_starts(at += len, "\n\t"))
            return buf_take(&value);
    }
}

/* Over the vnodes of a chunk such as "(n1[0]:ncpus=2:mem=1gb+n1[1]:ncpus=2". */
static int64_t pbs_chunk_sum(const char *chunk, const char *label)
{
    int64_t sum = 0;
    while (*(chunk = text_after(chunk, label)))
        sum = MIN(sum + size_of_text(chunk), MAX_GRANTED);
    return sum;
}

/* exec_host names the host of each chunk of exec_vnode, in order. A host may have several. */
static void pbs_size_add(struct buf *out, char *hosts, char *chunks)
{
    struct pbs_host {
        const char *name;
        int64_t cpus, memory_bytes;
    };
    VEC(struct pbs_host) all = { 0 };
    for (char *entry, *chunk; (entry = strsep(&hosts, "+")) && (chunk = strsep(&chunks, ")"));) {
        const char *name = strsep(&entry, "/");
        size_t i = 0;
        while (i < all.count && !text_equal(all.items[i].name, name))
            i++;
        if (i == all.count)
            *VEC_PUSH(&all) = (struct pbs_host){ .name = name };
        all.items[i].cpus += pbs_chunk_sum(chunk, ":ncpus=");
        all.items[i].memory_bytes += pbs_chunk_sum(chunk, ":mem=");
    }
    int64_t cpus = 0, memory_bytes = 0;
    VEC_FOREACH(host, &all) {
        cpus = limit_min(cpus, host->cpus);
        memory_bytes = limit_min(memory_bytes, host->memory_bytes);
    }
    word_add(out, "cpus", cpus);
    word_add(out, "memory", memory_bytes);
    free(all.items);
}

static int64_t pbs_ask(struct buf *out)
{
    char *job = shell_answer("qstat -f \"$PBS_JOBID\"", ASK_SECONDS);
    char *hosts = pbs_attribute(job, " exec_host = "),
         *chunks = pbs_attribute(job, " exec_vnode = ");
    int64_t seconds = seconds_of_text(text_after(job, " Resource_List.walltime = "));
    /* Torque has no vnodes, and its mem is that of all nodes together. */
    if (*chunks)
        pbs_size_add(out, hosts, chunks);
    else
        word_add(out, "memory",
                 size_of_text(text_after(job, " Resource_List.mem = ")) /
                     (number_of(getenv("PBS_NUM_NODES")) ?: 1));
    free(chunks);
    free(hosts);
    free(job);
    return end_after(seconds ? seconds : number_of(getenv("PBS_WALLTIME")));
}

/* An amount that is reserved with no unit, or not by host, means what the cluster has set. */
static int64_t lsf_ask(struct buf *out)
{
    const char *asked = text_after(getenv("LSB_SUB_RES_REQ") ?: "", "rusage[mem=");
    if (text_starts(asked + strspn(asked, "0123456789"), "MB/host"))
        word_add(out, "memory", size_of_text(asked));
    char *minutes = shell_answer("bjobs -noheader -o runtimelimit \"$LSB_JOBID\"", ASK_SECONDS);
    int64_t seconds = number_of(minutes) * 60;
    free(minutes);
    return end_after(seconds);
}

/* Its memory is by the slot. Only a host that may submit gets an answer. */
static int64_t sge_ask(struct buf *out)
{
    char *job = shell_answer("qstat -j \"$JOB_ID\" | grep '^hard resource_list:'", ASK_SECONDS);
    int64_t slots = number_of(getenv("NSLOTS")) / (number_of(getenv("NHOSTS")) ?: 1);
    int64_t bytes = limit_min(size_of_text(text_after(job, "mem_free=")),
                              size_of_text(text_after(job, "h_vmem=")));
    int64_t seconds = limit_min(seconds_of_text(text_after(job, "h_rt=")),
                                seconds_of_text(text_after(job, "s_rt=")));
    word_add(out, "memory", bytes * MIN(MAX(slots, 1), UINT16_MAX));
    free(job);
    return end_after(seconds);
}

/* A slot that is itself a pilot in another batch system says when that ends. */
static int64_t condor_ask(struct buf *out)
{
    int64_t seconds = limit_min(condor_ad_number("_CONDOR_JOB_AD", "AllowedExecuteDuration"),
                                condor_ad_number("_CONDOR_JOB_AD", "AllowedJobDuration"));
    return limit_min(end_after(seconds), condor_ad_number("_CONDOR_MACHINE_AD", "GLIDEIN_ToDie"));
}

/* ---- The grant ---- */

static const struct batch_system {
    const char *mark; /* a variable that its jobs have */
    int64_t (*ask)(struct buf *out);
} systems[] = {
    /* HTCondor's slots often run within another system's job. */
    { "_CONDOR_SLOT", condor_ask }, { "SLURM_JOB_ID", slurm_ask },    { "PBS_JOBID", pbs_ask },
    { "LSB_JOBID", lsf_ask },       { "SGE_JOB_SPOOL_DIR", sge_ask },
};

static const struct batch_system *system_find(void)
{
    for (size_t i = 0; i < COUNT_OF(systems); i++)
        if (getenv(systems[i].mark))
            return &systems[i];
    return NULL;
}

bool is_in_batch_job(void)
{
    return system_find();
}

void grant_describe(struct buf *out, int64_t deadline_seconds)
{
    const struct batch_system *system = system_find();
    int64_t end = system ? system->ask(out) : 0;
    if (end > time(NULL) && deadline_seconds - end > ROUNDING_SECONDS)
        word_add(out, "early", deadline_seconds - end);
}

int64_t grant_number(const char *name, const char *host)
{
    char *words = xasprintf(",%s", getenv(GRANT_VARIABLE) ?: "");
    char *own = xasprintf(",%s:%s=", name, host ? host : ""), *common = xasprintf(",%s=", name);
    int64_t value = number_after(words, strstr(words, own) ? own : common);
    free(common);
    free(own);
    free(words);
    return value;
}

/* ---- What Slurm has taken back ---- */

char *grant_hosts_left(void)
{
    char *job = shell_answer(SLURM_SHOW_JOB, ASK_SECONDS);
    char *hosts =
        slurm_hosts(strstr(job, " JobState=RUNNING") ? text_after(job, " NodeList=") : "");
    free(job);
    return hosts;
}

/* The signals are those of scancel. One node asks, for all of its block. */
bool grant_is_preempted(void)
{
    if (!getenv("SLURM_JOB_ID") || number_of(getenv("SLURM_NODEID")))
        return false;
    char *job = shell_answer(SLURM_SHOW_JOB, PARTING_ASK_SECONDS);
    bool is_preempted = number_after(job, " PreemptTime=") || strstr(job, " JobState=PREEMPTED");
    free(job);
    return is_preempted;
}
