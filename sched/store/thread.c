/*
 * The store's thread. In each turn it takes all that the loop has handed over, commits it as one
 * transaction, answers those who waited for that, and then does one piece of other work: a read,
 * the timed sync, or a slice of tidying.
 */
#include "sched/store/thread.h"

#include "sched/base/clock.h"
#include "sched/store/journal.h"
#include "sched/store/writes.h"

#include <errno.h>
#include <string.h>

#define SYNC_DELAY_MS 500
#define RETRY_MS 250

/* Workers keep output until it is synced, and stop sending at a few times as much. */
#define SYNC_AT_OUTPUT_BYTES (2 * MIB)

struct thread {
    struct mailbox *mailbox;
    struct journal *journal;
    int64_t now_ms;
    bool is_stopping;

    /* A waiter passes from one of these lists to the next. */
    struct writes writes;
    struct requests uncommitted, committed, unsynced, answers;
    struct requests reads;

    uint64_t census[STATE_COUNT];
    bool knows_census, has_census; /* the second until it is written */

    int64_t sync_at_ms, tidy_at_ms; /* NEVER_MS while there is no need */
    int trouble;                    /* of the last commit, sync or renewal, until a retry works */
    bool is_sync_failing;
    struct error trouble_error;
    int64_t retry_at_ms;
};

/* ---- Answers ---- */

static struct request *requests_take(struct requests *list)
{
    struct request *request = STAILQ_FIRST(list);
    if (request)
        STAILQ_REMOVE_HEAD(list, next);
    return request;
}

static void thread_answer(struct thread *thread, struct request *request, int status,
                          const struct error *error)
{
    request->status = status;
    if (status < 0) {
        request->error = xmalloc(sizeof *request->error);
        *request->error = *error;
    }
    STAILQ_INSERT_TAIL(&thread->answers, request, next);
}

/* Returns false if the request wants another turn. */
static bool thread_serve(struct thread *thread, struct request *request, bool may_go_on)
{
    struct error *error = &thread->journal->db.error;
    error->text[0] = '\0';
    int status = request->read ? request->read(request->context, thread->journal) : 0;
    if (status == STORE_AGAIN && may_go_on)
        return false;
    if (status == STORE_AGAIN)
        status = -ECANCELED;
    if (status < 0 && !error->text[0])
        error_set(error, -status, "%s", strerror(-status));
    thread_answer(thread, request, status, error);
    return true;
}

static void thread_post(struct thread *thread, bool has_stopped)
{
    struct mailbox *mailbox = thread->mailbox;
    /* Only this thread writes trouble, so it needs no lock to read it. */
    if (STAILQ_EMPTY(&thread->answers) && thread->trouble == mailbox->trouble && !has_stopped)
        return;
    uv_mutex_lock(&mailbox->mutex);
    STAILQ_CONCAT(&mailbox->answers, &thread->answers);
    mailbox->trouble = thread->trouble;
    if (thread->trouble)
        mailbox->trouble_error = thread->trouble_error;
    mailbox->has_stopped = has_stopped;
    uv_mutex_unlock(&mailbox->mutex);
    uv_async_send(&mailbox->has_answers);
}

/* ---- Committing and syncing ---- */

static bool thread_check(struct thread *thread, int status)
{
    if (status) {
        thread->trouble = status;
        thread->trouble_error = *journal_error(thread->journal);
        thread->retry_at_ms = clock_read_ms(LEASE_CLOCK) + RETRY_MS;
    }
    return !status;
}

static bool thread_sync(struct thread *thread)
{
    thread_post(thread, false); /* what is answered need not wait for the disk */
    thread->is_sync_failing = !thread_check(thread, journal_sync(thread->journal));
    if (thread->is_sync_failing)
        return false;
    for (struct request *request; (request = requests_take(&thread->unsynced));)
        thread_serve(thread, request, false);
    return true;
}

static void thread_refuse_proposals(struct thread *thread)
{
    struct requests kept = STAILQ_HEAD_INITIALIZER(kept);
    for (struct request *request; (request = requests_take(&thread->uncommitted));) {
        if (request->is_proposal)
            thread_answer(thread, request, thread->trouble, &thread->trouble_error);
        else
            STAILQ_INSERT_TAIL(&kept, request, next);
    }
    STAILQ_CONCAT(&thread->uncommitted, &kept);
    writes_drop_proposals(&thread->writes);
}

/* Nothing new is accepted while what is already there cannot be made to last. */
static bool thread_try_commit(struct thread *thread)
{
    if (thread->is_sync_failing && !thread_sync(thread))
        return false;
    int status = writes_are_empty(&thread->writes)
                     ? journal_renew_lease(thread->journal)
                     : journal_commit(thread->journal, &thread->writes);
    if (!thread_check(thread, status))
        return false;
    thread->trouble = 0;
    writes_clear(&thread->writes);
    STAILQ_CONCAT(&thread->committed, &thread->uncommitted);
    return true;
}

static void thread_commit(struct thread *thread)
{
    bool has_proposals = thread->writes.proposals.count;
    bool is_due = !thread->trouble || thread->now_ms >= thread->retry_at_ms;
    bool is_awaited = has_proposals || !STAILQ_EMPTY(&thread->reads) || thread->is_stopping;
    if (!is_due && !is_awaited)
        return;
    if (thread->trouble == -ENOSPC || thread->trouble == -EDQUOT)
        journal_make_room(thread->journal, &thread->writes);
    if (thread_try_commit(thread) || !has_proposals)
        return;
    thread_refuse_proposals(thread);
    thread_try_commit(thread);
}

static void thread_release(struct thread *thread)
{
    for (struct request *request; (request = STAILQ_FIRST(&thread->committed));) {
        bool is_unsynced = thread->journal->is_unsynced;
        if (request->wait == STORE_SYNCED && is_unsynced &&
            (thread->is_sync_failing || !thread_sync(thread)))
            return;
        requests_take(&thread->committed);
        if (request->wait == STORE_SYNCED_LATER && is_unsynced)
            STAILQ_INSERT_TAIL(&thread->unsynced, request, next);
        else
            thread_serve(thread, request, false);
    }
}

/* ---- Other work ---- */

static void thread_read(struct thread *thread)
{
    struct request *request = requests_take(&thread->reads);
    thread->journal->unstored = thread->trouble ? &thread->writes : NULL;
    thread->journal->unstored_code = -thread->trouble;
    if (request && !thread_serve(thread, request, !thread->is_stopping))
        STAILQ_INSERT_TAIL(&thread->reads, request, next);
    thread->journal->unstored = NULL;
}

/* A census that cannot be written is only out of date; it is tried again at the next sync. */
static void thread_sync_all(struct thread *thread)
{
    thread->sync_at_ms = NEVER_MS;
    thread->has_census |= thread->knows_census && thread->journal->is_ahead;
    if (!thread->trouble)
        generation_advance(thread->journal);
    if (thread_sync(thread) && !thread->trouble)
        journal_keep_reserve(thread->journal);
    if (thread->has_census)
        thread->has_census = journal_put_census(thread->journal, thread->census) != 0;
}

static void thread_tidy(struct thread *thread)
{
    int status = thread->trouble ? thread->trouble : journal_tidy(thread->journal);
    if (status == -ENOSPC || status == -EDQUOT)
        journal_make_room(thread->journal, &(struct writes){ 0 });
    if (status <= 0)
        thread->tidy_at_ms = status ? thread->now_ms + LEASE_RENEW_MS : NEVER_MS;
}

static void thread_keep_house(struct thread *thread)
{
    int64_t soon_ms = thread->now_ms + SYNC_DELAY_MS;
    if (thread->now_ms >= thread->sync_at_ms)
        thread_sync_all(thread);
    else if (!thread->trouble && thread->journal->unsynced_output_bytes >= SYNC_AT_OUTPUT_BYTES)
        thread_sync(thread);
    else if (thread->now_ms >= thread->tidy_at_ms)
        thread_tidy(thread);
    if (thread->journal->is_untidy && thread->tidy_at_ms == NEVER_MS)
        thread->tidy_at_ms = soon_ms;
    if (thread->journal->is_unsynced || (thread->journal->is_ahead && !thread->trouble))
        thread->sync_at_ms = MIN(thread->sync_at_ms, soon_ms);
}

/* ---- The turn ---- */

static bool mailbox_is_empty(const struct mailbox *mailbox)
{
    return writes_are_empty(&mailbox->writes) && STAILQ_EMPTY(&mailbox->waiters) &&
           STAILQ_EMPTY(&mailbox->reads) && !mailbox->is_stopping;
}

static int64_t thread_next_duty_ms(const struct thread *thread)
{
    if (!STAILQ_EMPTY(&thread->reads))
        return 0;
    int64_t renew_at_ms = thread->journal->lease.renewed_ms + LEASE_RENEW_MS;
    return MIN(MIN(thread->sync_at_ms, thread->tidy_at_ms),
               thread->trouble ? thread->retry_at_ms : renew_at_ms);
}

static void thread_collect(struct thread *thread)
{
    struct mailbox *mailbox = thread->mailbox;
    int64_t wait_ms = thread_next_duty_ms(thread) - clock_read_ms(LEASE_CLOCK);
    uv_mutex_lock(&mailbox->mutex);
    if (wait_ms > 0 && mailbox_is_empty(mailbox) &&
        (!mailbox->has_census || thread->sync_at_ms != NEVER_MS))
        (void)uv_cond_timedwait(&mailbox->has_orders, &mailbox->mutex,
                                (uint64_t)wait_ms * MILLISECOND_NS);
    thread->now_ms = clock_read_ms(LEASE_CLOCK);
    writes_move(&thread->writes, &mailbox->writes);
    STAILQ_CONCAT(&thread->uncommitted, &mailbox->waiters);
    STAILQ_CONCAT(&thread->reads, &mailbox->reads);
    if (mailbox->has_census) {
        memcpy(thread->census, mailbox->census, sizeof thread->census);
        thread->knows_census = thread->has_census = true;
        thread->sync_at_ms = MIN(thread->sync_at_ms, thread->now_ms + SYNC_DELAY_MS);
        mailbox->has_census = false;
    }
    thread->is_stopping = mailbox->is_stopping;
    uv_mutex_unlock(&mailbox->mutex);
}

static void thread_finish(struct thread *thread)
{
    thread_sync_all(thread);
    thread_release(thread);
    while (!STAILQ_EMPTY(&thread->reads))
        thread_read(thread);
    STAILQ_CONCAT(&thread->unsynced, &thread->committed);
    STAILQ_CONCAT(&thread->unsynced, &thread->uncommitted);
    for (struct request *request; (request = requests_take(&thread->unsynced));)
        thread_answer(thread, request, request->is_proposal ? 0 : thread->trouble,
                      &thread->trouble_error);
    int status = journal_close(thread->journal, &thread->trouble_error);
    if (status)
        thread->trouble = status;
    writes_free(&thread->writes);
    thread_post(thread, true);
}

void store_thread_run(struct mailbox *mailbox, struct journal *journal)
{
    struct thread thread = {
        .mailbox = mailbox,
        .journal = journal,
        .uncommitted = STAILQ_HEAD_INITIALIZER(thread.uncommitted),
        .committed = STAILQ_HEAD_INITIALIZER(thread.committed),
        .unsynced = STAILQ_HEAD_INITIALIZER(thread.unsynced),
        .answers = STAILQ_HEAD_INITIALIZER(thread.answers),
        .reads = STAILQ_HEAD_INITIALIZER(thread.reads),
        .sync_at_ms = NEVER_MS,
        .tidy_at_ms = NEVER_MS,
    };
    journal_keep_reserve(journal);
    while (!thread.is_stopping) {
        thread_collect(&thread);
        thread_commit(&thread);
        thread_release(&thread);
        thread_post(&thread, false);
        thread_read(&thread);
        thread_post(&thread, false);
        thread_keep_house(&thread);
        thread_post(&thread, false);
    }
    thread_finish(&thread);
}
