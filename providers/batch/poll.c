/*
 * Follows submitted pilots until they are gone, and cancels those that should be. One query covers
 * all of a host's pilots, each poll_interval. While news is awaited queries come sooner, at gaps
 * that double. A poll that fails or prints nonsense changes nothing: only a proper answer without
 * the job means that it is gone.
 */
#include "providers/batch/batch.h"

#include <stdlib.h>
#include <string.h>

#define SETTLE_MS 200 /* lets a burst of news share one poll */
#define LEAST_GAP_MS (2 * SECOND_MS)
#define MAX_GIVEN_UP 16
#define INSIST_AFTER_MS (30 * SECOND_MS)

/* ---- When to poll ---- */

static bool is_polled(const struct pilot *pilot)
{
    return pilot->stage == PILOT_LISTED || pilot->stage == PILOT_SOUGHT;
}

void poll_hurry(struct submit_host *host)
{
    int64_t soonest_ms = MAX(batch_now_ms(host) + SETTLE_MS, host->polled_ms + LEAST_GAP_MS);
    host->poll_gap_ms = LEAST_GAP_MS;
    host->poll_due_ms = MIN(host->poll_due_ms, soonest_ms);
    submit_host_wake(host);
}

/* A pilot that is watched needs a poll only to begin with, and while it is being cancelled. */
int64_t poll_due_ms(const struct submit_host *host)
{
    const struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry)
        if (is_polled(pilot) && (!pilot->exit_watch || !pilot->is_told || pilot->is_cancelled))
            return host->poll_due_ms;
    return NEVER_MS;
}

static void plan_next(struct submit_host *host)
{
    int64_t gap_ms = host->poll_interval_ms;
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry)
        if (pilot->stage == PILOT_SOUGHT ||
            (is_polled(pilot) && (pilot->is_cancelled || pilot->follow_ups || pilot->is_probe)))
            gap_ms = MIN(gap_ms, MAX(host->poll_gap_ms, LEAST_GAP_MS));
    host->poll_gap_ms = 2 * gap_ms;
    host->poll_due_ms = MIN(host->poll_due_ms, batch_now_ms(host) + gap_ms);
}

/* ---- Answers ---- */

/* If a name was submitted twice after all, both jobs belong to the block. */
static struct batch_job_status *find_job(struct pilot *pilot, const struct batch_job_list *jobs)
{
    static const int liveliness[] = {
        [BATCH_GONE] = 0, [BATCH_REFUSED] = 1, [BATCH_QUEUED] = 2, [BATCH_RUNNING] = 3
    };
    struct batch_job_status *best = NULL;
    strings_free(&pilot->live_ids);
    VEC_FOREACH(job, jobs) {
        if (job->name ? !text_equal(job->name, pilot->name) : !text_equal(job->id, pilot->batch_id))
            continue;
        if (job->state != BATCH_GONE && !strings_has(&pilot->live_ids, job->id))
            strings_add(&pilot->live_ids, job->id);
        if (!best || liveliness[job->state] > liveliness[best->state])
            best = job;
    }
    return best;
}

/* A controller that was slow may take the submission after it has answered the lookup. */
static void give_up(const struct pilot *pilot)
{
    struct strings *names = &pilot->host->given_up;
    if (names->count < MAX_GIVEN_UP)
        strings_add(names, pilot->name);
    else
        string_replace(&names->items[pilot->block % MAX_GIVEN_UP], pilot->name);
}

/* No job has its name. It is sent again, unless it failed while the batch system was up. */
static void settle_unsubmitted(struct pilot *pilot)
{
    pilot->stage = PILOT_UNSENT;
    if (pilot->failure || pilot->is_cancelled)
        give_up(pilot);
    if (pilot->failure && !pilot->is_cancelled) {
        pilot->stage = PILOT_ENDED; /* so that its files on another host are removed */
        pilot_tell_refusal(pilot, pilot->failure);
        pilot->host->wants_listing = true; /* the queue's limits may have changed */
    }
    trouble_set(pilot->host, TROUBLE_SUBMIT, NULL);
}

/* A job that is not shown any more keeps the cause for which it was ending. */
static struct block_news news_of(const struct pilot *pilot, const struct batch_job_status *job)
{
    if (!job)
        return pilot->news.state == BATCH_RUNNING && pilot->news.cause ? pilot->news
                                                                       : (struct block_news){ 0 };
    bool is_refused = job->state == BATCH_REFUSED;
    enum batch_cause cause = job->verdict.cause;
    if (is_refused && !cause)
        cause = CAUSE_UNKNOWN;
    if (pilot->is_cancelled && cause == CAUSE_KILLED)
        cause = CAUSE_NONE;
    return (struct block_news){
        .state = job->state,
        .words = job->words,
        .cause = cause,
        .is_final = is_refused,
        .key = job->verdict.key,
        .walltime_ms = job->walltime_ms,
        .lost_hosts = job->lost_hosts,
    };
}

static void settle_ended(struct pilot *pilot, struct block_news news)
{
    struct submit_host *host = pilot->host;
    bool keeps_words = pilot->is_told && pilot->news.state == BATCH_REFUSED;
    pilot->stage = PILOT_ENDED;
    news.state = pilot->news.state;
    if (!keeps_words)
        pilot_keep(pilot, news);
    if (host->ssh_target && host->access == ACCESS_NONE)
        host->access_retry_ms =
            MIN(host->access_retry_ms, batch_now_ms(host)); /* its spools need the relay */
}

/*
 * A new cause may come of a limit that has changed. So the queues are listed again first, and the
 * job is judged at the poll after that. Returns whether that is still to come.
 */
static bool review(struct pilot *pilot, struct batch_job_status *job)
{
    struct submit_host *host = pilot->host;
    bool is_new = job->verdict.cause && job->verdict.cause != pilot->polled_cause;
    pilot->polled_cause = job->verdict.cause;
    listing_renew_if_old(host);
    host->wants_listing |=
        is_new || (job->state == BATCH_REFUSED && pilot->news.state != BATCH_REFUSED);
    if (!host->driver->review_job)
        return false;
    if (is_new && pilot->is_told) {
        host->poll_due_ms = 0;
        return true;
    }
    host->driver->review_job(&host->listing, &pilot->request, job);
    return false;
}

static void settle(struct pilot *pilot, struct batch_job_status *job)
{
    /* Slurm keeps some jobs that it has refused, as ones that failed. */
    bool is_refused = job && job->state == BATCH_GONE && pilot->failure && pilot->refusal.is_final;
    if (pilot->stage == PILOT_SOUGHT && (!job || is_refused)) {
        settle_unsubmitted(pilot);
        return;
    }
    if (pilot->stage == PILOT_SOUGHT) {
        pilot_list(pilot, job->id);
        trouble_set(pilot->host, TROUBLE_SUBMIT, NULL);
    }
    if (job && (job->state == BATCH_QUEUED || job->state == BATCH_REFUSED) && review(pilot, job))
        return;
    struct block_news news = news_of(pilot, job);
    if (!job || job->state == BATCH_GONE) {
        settle_ended(pilot, news);
        return;
    }
    bool is_running = job->state == BATCH_RUNNING;
    if (is_running && logs_are_quoted(pilot) && !news.cause)
        news.words = pilot->news.words;
    pilot_tell(pilot, news);
    pilot->host->wants_logs |= is_running && (pilot->host->ssh_target || logs_are_quoted(pilot));
}

static void settle_failed_poll(struct pilot *pilot, const struct batch_answer *answer)
{
    if (pilot->stage != PILOT_SOUGHT)
        return;
    if (answer->is_tool_missing)
        pilot_refuse(pilot, pilot->failure ? pilot->failure : answer->failure);
    string_replace(&pilot->failure, NULL);
}

/* Of a job that a poll shows to be still there. */
static void cancel_note_failure(struct submit_host *host)
{
    const char *failure = NULL;
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry)
        if (pilot->stage == PILOT_LISTED && pilot->failure)
            failure = pilot->failure;
    trouble_set(host, TROUBLE_CANCEL, failure);
}

static void on_polled(struct submit_host *host, struct batch_answer *answer)
{
    struct batch_job_list jobs = { 0 };
    char *trouble = xstrdup(answer->failure), *copy = xstrdup(answer->text);
    if (!trouble && (strlen(copy) != answer->len || !host->driver->parse_poll(copy, &jobs)))
        trouble = answer_nonsense(host, answer);
    trouble_set(host, TROUBLE_POLL, trouble);
    for (struct pilot *pilot; (pilot = pilot_next_asked(host));) {
        if (trouble)
            settle_failed_poll(pilot, answer);
        else
            settle(pilot, find_job(pilot, &jobs));
    }
    VEC_FOREACH(job, &jobs)
        if (!trouble && job->state != BATCH_GONE && job->name &&
            strings_has(&host->given_up, job->name))
            strings_add(&host->late_ids, job->id);
    cancel_note_failure(host);
    plan_next(host);
    batch_jobs_free(&jobs);
    free(trouble);
    free(copy);
}

/* ---- The query ---- */

bool poll_step(struct submit_host *host)
{
    if (batch_now_ms(host) < poll_due_ms(host))
        return false;
    struct buf body = { 0 }, names = { 0 }, cancelled = { 0 };
    struct pilot *pilot;
    buf_puts(&body, "set --");
    TAILQ_FOREACH(pilot, &host->pilots, entry) {
        pilot->is_asked = is_polled(pilot);
        pilot->follow_ups -= pilot->follow_ups > 0;
        if (pilot->is_asked)
            buf_printf(&names, "%s%s", names.len ? "," : "", pilot->name);
        if (pilot->stage != PILOT_LISTED)
            continue;
        buf_puts(&body, " ");
        buf_add_shell_word(&body, pilot->batch_id);
        if (pilot->is_cancelled)
            buf_printf(&cancelled, " %s ", pilot->batch_id);
    }
    VEC_FOREACH(name, &host->given_up)
        buf_printf(&names, ",%s", *name);
    buf_puts(&body, "\n");
    shell_set(&body, "names", names.data);
    shell_set(&body, "cancelled", cancelled.data);
    buf_puts(&body, host->driver->poll.text);
    buf_free(&names);
    buf_free(&cancelled);
    host->polled_ms = batch_now_ms(host);
    host->poll_due_ms = NEVER_MS;
    batch_command_run(host, host->driver->poll.tool, &body, bytes_of(""), on_polled);
    return true;
}

/* ---- Cancelling, again and again until a poll shows that the job is gone ---- */

/* After a failure, at the next poll. After a success, only once the job has had time to end. */
static bool cancel_is_due(const struct pilot *pilot)
{
    if (pilot->stage != PILOT_LISTED || !pilot->is_cancelled)
        return false;
    if (pilot->cancelled_ms && !pilot->failure && pilot->runs_tasks)
        return false;
    int64_t wait_ms = pilot->failure ? 0 : INSIST_AFTER_MS;
    return !pilot->cancelled_ms || pilot->host->polled_ms > pilot->cancelled_ms + wait_ms;
}

/* A job that has just ended makes some of these commands fail, so only a poll can judge. */
static void on_cancelled(struct submit_host *host, struct batch_answer *answer)
{
    bool is_first = false;
    for (struct pilot *pilot; (pilot = pilot_next_asked(host));) {
        is_first |= !pilot->cancelled_ms || (pilot->failure && !answer->failure);
        pilot->cancelled_ms = batch_now_ms(host);
        string_replace(&pilot->failure, answer->failure);
    }
    if (is_first)
        poll_hurry(host);
}

static void add_id(struct buf *body, const char *id)
{
    buf_puts(body, body->len ? " " : "set -- ");
    buf_add_shell_word(body, id);
}

bool cancel_step(struct submit_host *host)
{
    struct buf body = { 0 };
    bool insists = !host->late_ids.count;
    VEC_FOREACH(id, &host->late_ids)
        add_id(&body, *id);
    strings_free(&host->late_ids);
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry) {
        if (!cancel_is_due(pilot))
            continue;
        if (!pilot->live_ids.count)
            add_id(&body, pilot->batch_id);
        VEC_FOREACH(id, &pilot->live_ids)
            add_id(&body, *id);
        insists &= pilot->cancelled_ms && !pilot->failure;
        pilot->is_asked = true;
    }
    if (!body.len)
        return false;
    buf_printf(&body, "\ninsist=%s\n%s", insists ? "yes" : "", host->driver->cancel.text);
    batch_command_run(host, host->driver->cancel.tool, &body, bytes_of(""), on_cancelled);
    return true;
}
