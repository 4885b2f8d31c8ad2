/* scontrol: which of its subcommands are pilotfs's, and those of them that change a job. */
#include "fs/cli/slurm/internal.h"

#include <strings.h>

static const struct option options[] = { { "all", no_argument, NULL, 'a' },
                                         { "clusters", required_argument, NULL, 'M' },
                                         { "details", no_argument, NULL, 'd' },
                                         { "help", no_argument, NULL, 'h' },
                                         { "oneliner", no_argument, NULL, 'o' },
                                         { "quiet", no_argument, NULL, 'Q' },
                                         HELP_OPTIONS };

/* As in Slurm, a word may be cut short, though not below `least` letters. */
static bool word_is(const char *word, const char *whole, size_t least)
{
    size_t len = word ? strcspn(word, "=") : 0;
    return len >= least && strncasecmp(word, whole, len) == 0;
}

/* The value of "NAME=VALUE"; or else the word itself. */
static char *word_value(char *word)
{
    return word && strchr(word, '=') ? strchr(word, '=') + 1 : word;
}

/* ---- Changes ---- */

static const struct job_verb {
    const char *name, *verb;
    uint32_t acts_on;         /* as in struct control */
    uint32_t accepts;         /* of Slurm's states */
    bool is_for_next_attempt; /* so a task that runs is not changed, and that must not go unsaid */
} job_verbs[] = {
    { "hold", "hold\n", STARTABLE, .accepts = UNENDED_STATES },
    { "uhold", "hold\n", STARTABLE, .accepts = UNENDED_STATES },
    { "release", "release\n", 1U << STATE_HELD, .accepts = UNENDED_STATES },
    { "requeue", "requeue\n", ~NOT_STARTED, .accepts = ~(1U << SLURM_PENDING) },
    { "requeuehold", "requeue hold\n", ~NOT_STARTED, .accepts = ~(1U << SLURM_PENDING) },
};

/* An array's last task has the array's id. When that task names itself, it means only itself. */
static char *id_narrow(const char *id)
{
    const char *index = getenv("SLURM_ARRAY_TASK_ID");
    if (index && text_equal(id, getenv("SLURM_JOB_ID")) &&
        text_equal(id, getenv("SLURM_ARRAY_JOB_ID")))
        return xasprintf("%s_%s", id, index);
    return xstrdup(id);
}

static int id_change(struct invocation *call, const char *id, const struct job_verb *verb)
{
    struct control control = { verb->verb, verb->acts_on, .filter.states = ALL_STATES };
    char *own = id_narrow(id);
    int status = control_apply(call, own, &control);
    uint32_t seen = control.states_seen;
    free(own);
    if (!status && verb->is_for_next_attempt && seen & 1U << SLURM_RUNNING)
        return slurm_fail(call,
                          "job %s is running, and the change holds only for what starts later", id);
    if (status || seen & verb->accepts)
        return status;
    fprintf(stderr, "%s for job %s\n",
            !seen                   ? "Invalid job id specified"
            : seen & UNENDED_STATES ? "Job is pending execution"
                                    : "Job has already finished",
            id);
    return EXIT_FAILURE;
}

static int foreign_change(struct invocation *call, const char *subcommand)
{
    struct strings words = { 0 };
    strings_add(&words, subcommand);
    VEC_FOREACH(id, &call->foreign_ids)
        strings_add(&words, *id);
    int status = real_run(call, &words);
    strings_free(&words);
    return status < 0 ? slurm_fail(call,
                                   "job %s is not pilotfs's, and no other scontrol is on the "
                                   "PATH",
                                   call->foreign_ids.items[0])
                      : status;
}

static int jobs_change(struct invocation *call, const struct job_verb *verb, char *const *words)
{
    struct strings given = { 0 }, ids = { 0 };
    for (; *words; words++)
        strings_add(&given, word_is(*words, "jobid", 3) ? word_value(*words) : *words);
    int status = ids_sort(call, given.items, &ids);
    if (!status && !call->ids_given)
        status = slurm_fail(call, "%s needs a job's id", verb->name);
    if (!status && !ids.count)
        status = real_become_or_fail(call, "that id");
    if (!status && call->fault)
        status = slurm_fail(call, "%s", call->fault);
    if (!status) {
        VEC_FOREACH(id, &ids)
            status |= id_change(call, *id, verb);
        status |= control_finish(call);
        if (call->foreign_ids.count)
            status |= foreign_change(call, verb->name);
    }
    strings_free(&given);
    strings_free(&ids);
    return status;
}

/* What `update` calls each option of sbatch. */
static const char *const updates[][2] = {
    { "Account", "account" },
    { "Comment", "comment" },
    { "CPUsPerTask", "cpus-per-task" },
    { "Features", "constraint" },
    { "JobName", "job-name" },
    { "MinMemoryCPU", "mem-per-cpu" },
    { "MinMemoryNode", "mem" },
    { "Name", "job-name" },
    { "Nice", "nice" },
    { "NumNodes", "nodes" },
    { "NumTasks", "ntasks" },
    { "Partition", "partition" },
    { "QOS", "qos" },
    { "Reservation", "reservation" },
    { "TimeLimit", "time" },
};

static int update_add(const struct invocation *call, char *word, struct buf *verbs,
                      bool *is_for_next_attempt)
{
    const char *value = word_value(word);
    if (value == word || strpbrk(value, "\r\n"))
        return slurm_fail(call, "update takes NAME=VALUE, on one line, and not %s", word);
    if (word_is(word, "ArrayTaskThrottle", 6)) {
        buf_printf(verbs, "set max_running=%s\n", text_equal(value, "0") ? "none" : value);
        return EXIT_SUCCESS;
    }
    for (size_t i = 0; i < COUNT_OF(updates); i++) {
        if (word_is(word, updates[i][0], MIN(strlen(updates[i][0]), 5)) &&
            !(word_is(word, "MinMemory", 1) || word_is(word, "Num", 1))) {
            buf_printf(verbs, "set --%s=%s\n", updates[i][1], value);
            *is_for_next_attempt |= !strstr("comment job-name nice", updates[i][1]);
            return EXIT_SUCCESS;
        }
    }
    return slurm_fail(call, "updating %.*s is not supported by pilotfs", (int)(value - 1 - word),
                      word);
}

static int job_update(struct invocation *call, char *const *words)
{
    char *const *id = words;
    while (*id && !word_is(*id, "jobid", 3))
        id++;
    if (!*id)
        return real_become_or_fail(call, "an update of anything but a job");
    char *ids[] = { word_value(*id), NULL };
    if (ids[0] == *id)
        ids[0] = id[1];
    struct buf verbs = { 0 };
    bool is_for_next_attempt = false;
    int status = EXIT_SUCCESS;
    for (; *words && ids[0] && slurm_id_is_ours(strtoull(ids[0], NULL, 10)); words++)
        if (words != id && *words != ids[0])
            status |= update_add(call, *words, &verbs, &is_for_next_attempt);
    struct job_verb verb = { "update", buf_text(&verbs), NOT_ENDED, UNENDED_STATES,
                             is_for_next_attempt };
    status = status ?: jobs_change(call, &verb, ids);
    buf_free(&verbs);
    return status;
}

/* ---- write ---- */

/* In place, since it may be a device or a link. */
static bool file_write(const char *path, const struct buf *text)
{
    FILE *file = fopen(path, "we");
    if (!file)
        return false;
    bool is_whole = fwrite(buf_text(text), 1, text->len, file) == text->len;
    return fclose(file) == 0 && is_whole;
}

static int script_save(struct invocation *call, const struct slurm_row *row, const char *file)
{
    char *source = xasprintf("jobs/%s%s", row->job, suffix_text(row->suffix));
    struct buf script = { 0 };
    struct error error;
    int status = remote_read(call->remote, source, 0, &script, &error);
    if (status < 0)
        status = slurm_fail(call, "%s", error.text);
    else if (text_equal(file, "-"))
        fwrite(buf_text(&script), 1, script.len, stdout);
    else if (!file_write(file, &script))
        status = slurm_fail(call, "cannot write %s: %m", file);
    else
        printf("batch script for job %" PRIu32 " written to %s\n", row->id, file);
    buf_free(&script);
    free(source);
    return status;
}

/* "ID [FILE]" */
static int script_write(struct invocation *call, char *const *words)
{
    if (!*words || !ids_read(call, *words) || call->ids_given != 1)
        return slurm_fail(call, "write batch_script takes one job's id");
    if (call->foreign_ids.count)
        return real_become_or_fail(call, "that id");
    struct job_listing listing;
    char *file = words[1] ? xstrdup(words[1]) : xasprintf("slurm-%s.sh", *words);
    int status = listing_fetch(call, &listing);
    if (!status)
        status = listing.rows.count ? script_save(call, &listing.rows.items[0].row, file)
                                    : slurm_fail(call, "Invalid job id specified");
    listing_free(&listing);
    free(file);
    return status;
}

/* ---- show ---- */

/* It needs neither Slurm nor the scheduler. */
static int hostnames_show(const struct invocation *call, const char *list)
{
    struct strings hosts = { 0 };
    struct error error;
    int status = EXIT_SUCCESS;
    list = list ?: getenv("SLURM_JOB_NODELIST") ?: getenv("SLURM_NODELIST");
    if (!list)
        return slurm_fail(call, "host list is empty");
    if (slurm_hosts_expand(list, &hosts, &error) < 0)
        status = slurm_fail(call, "Invalid hostlist: %s", error.text);
    else
        VEC_FOREACH(host, &hosts)
            puts(*host);
    strings_free(&hosts);
    return status;
}

static int show(struct invocation *call, char *const *words)
{
    char *subject = *words,
         *which = subject && !strchr(subject, '=') ? words[1] : word_value(subject);
    bool is_job = word_is(subject, "jobs", 1) || word_is(subject, "jobid", 1);
    bool is_partition = word_is(subject, "partitions", 1) || word_is(subject, "partitionname", 1);
    if (is_job && !ids_read(call, which))
        return slurm_fail(call, "Invalid job id %s", which);
    if (is_job && call->foreign_ids.count)
        real_become(call);
    if (!is_job && !is_partition && !word_is(subject, "hostnames", 5) &&
        !word_is(subject, "config", 1))
        return real_become_or_fail(call, "showing that");
    if (call->fault)
        return slurm_fail(call, "%s", call->fault);
    if (is_job)
        return job_show(call);
    if (is_partition)
        return partitions_show(call, which);
    return word_is(subject, "config", 1) ? config_show(call) : hostnames_show(call, which);
}

int scontrol_run(struct invocation *call)
{
    command_line_read(call, options);
    if (help_show(call))
        return EXIT_SUCCESS;
    char *const *words = call->operands.items;
    if (!words)
        return real_become_or_fail(call, "scontrol with no subcommand");
    if (word_is(*words, "show", 3))
        return show(call, words + 1);
    if (word_is(*words, "update", 1))
        return job_update(call, words + 1);
    if (word_is(*words, "write", 5) && word_is(words[1], "batch_script", 5))
        return script_write(call, words + 2);
    for (size_t i = 0; i < COUNT_OF(job_verbs); i++)
        if (word_is(*words, job_verbs[i].name, 4))
            return jobs_change(call, &job_verbs[i], words + 1);
    for (char *const *word = words + 1; *word; word++)
        if (slurm_id_is_ours(strtoull(word_value(*word), NULL, 10)))
            return slurm_fail(call, "%s is not supported by pilotfs", *words);
    return real_become_or_fail(call, *words);
}
