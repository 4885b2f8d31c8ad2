/*
 * The store: a thread that commits to a journal for a loop. The two meet only in the mailbox. In
 * each turn the thread takes all that the loop has handed over, commits it as one transaction,
 * answers those who waited for that, and then does one piece of other work: a read, or a slice of
 * tidying. Syncs that no commit waits for, and the census, are left to a background thread. A
 * waiter passes through these lists:
 *
 *   uncommitted -> committed -> answers      at once, or after a sync that it asks for
 *                  committed -> unsynced -> syncing -> answers      STORE_SYNCED_LATER
 *   uncommitted -> answers                   a proposal that is refused
 */
#include "sched/store/journal.h"

#include <assert.h>
#include <bsd/sys/queue.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#define SYNC_DELAY_MS 500
#define REST_MS 100 /* with no commit for so long after a sync, a flood is over */
#define RETRY_MS 250
#define LEAST_LINGER_NS (MILLISECOND_NS / 4)
#define MOST_LINGER_NS (50 * MILLISECOND_NS)

/* Workers keep output and results until they are synced, and stop sending at a few times as much.
 */
#define SYNC_AT_HELD_BYTES (2 * MIB)

struct store_request {
    STAILQ_ENTRY(store_request) next;
    enum store_wait wait;
    bool is_proposal;
    store_read_fn *read;
    store_done_fn *done;
    void *context;
    int status;
    struct error *error; /* NULL unless it failed */
};

STAILQ_HEAD(store_requests, store_request);

struct store_mailbox {
    uv_mutex_t mutex;
    uv_cond_t has_work;
    uv_async_t has_answers;

    /* For the thread. */
    struct writes writes;
    struct store_requests waiters, reads;
    uint64_t census[STATE_COUNT];
    bool has_census;
    bool is_stopping;
    bool has_news; /* of the background */
    bool is_lingering;

    /* For the loop. */
    struct store_requests answers;
    int trouble; /* once it has stopped: the result of closing */
    struct error trouble_error;
    bool has_stopped;
};

struct store {
    struct store_mailbox mailbox;
    struct journal *journal; /* the thread's alone */
    uv_thread_t thread;

    /* Gathered since the last flush. */
    struct writes writes;
    struct store_requests waiters;
    size_t proposals_waiting; /* how many of them are among the waiters */

    uint64_t census[STATE_COUNT];
    bool has_census, is_census_new;
    int trouble;
    struct error trouble_error;
    void (*trouble_changed)(void *context);
    store_done_fn *stopped;
    void *context, *stopped_context;
};

/* The background's own copy. */
struct census_job {
    int directory, status;
    uint64_t jobs[STATE_COUNT];
    int64_t generation;
};

struct store_thread {
    struct store_mailbox *mailbox;
    struct journal *journal;
    int64_t now_ms;
    bool is_stopping;

    /* A waiter passes from one of these lists to the next. */
    struct writes writes;
    struct store_requests uncommitted, committed, unsynced, syncing, answers;
    struct store_requests reads;

    struct background background;
    enum {
        CHORE_NONE,
        CHORE_SYNC,
        CHORE_CENSUS
    } chore; /* that it has been given */
    struct census_job census_job;

    int64_t accepted_ns, linger_until_ns; /* see thread_note_proposals */

    uint64_t census[STATE_COUNT];
    bool has_census, is_census_unwritten, is_census_due;

    int64_t sync_at_ms, tidy_at_ms, shrink_at_ms; /* NEVER_MS while there is no need */
    int trouble; /* of the last commit, sync or renewal, until a retry works */
    bool is_sync_failing;
    struct error trouble_error;
    int64_t retry_at_ms;
};

/* ---- Answers ---- */

static struct store_request *requests_take(struct store_requests *list)
{
    struct store_request *request = STAILQ_FIRST(list);
    if (request)
        STAILQ_REMOVE_HEAD(list, next);
    return request;
}

static void thread_answer(struct store_thread *thread, struct store_request *request, int status,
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
static bool thread_serve(struct store_thread *thread, struct store_request *request, bool may_go_on)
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

static void thread_post(struct store_thread *thread, bool has_stopped)
{
    struct store_mailbox *mailbox = thread->mailbox;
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

static bool thread_check(struct store_thread *thread, int status)
{
    if (status) {
        thread->trouble = status;
        thread->trouble_error = *journal_error(thread->journal);
        thread->retry_at_ms = clock_read_ms(LEASE_CLOCK) + RETRY_MS;
    }
    return !status;
}

static void thread_serve_all(struct store_thread *thread, struct store_requests *list)
{
    for (struct store_request *request; (request = requests_take(list));)
        thread_serve(thread, request, false);
}

static bool thread_sync(struct store_thread *thread)
{
    thread_post(thread, false); /* what is answered need not wait for the disk */
    thread->is_sync_failing = !thread_check(thread, journal_sync(thread->journal));
    if (thread->is_sync_failing)
        return false;
    thread_serve_all(thread, &thread->syncing);
    thread_serve_all(thread, &thread->unsynced);
    return true;
}

static void thread_begin_sync(struct store_thread *thread)
{
    if (thread->trouble || thread->is_stopping ||
        !early_sync_begin(thread->journal, &thread->background)) {
        thread_sync(thread);
        return;
    }
    thread->chore = CHORE_SYNC;
    STAILQ_CONCAT(&thread->syncing, &thread->unsynced);
}

static void thread_end_chore(struct store_thread *thread)
{
    background_await(&thread->background);
    if (thread->chore == CHORE_CENSUS) {
        thread->is_census_unwritten |= thread->census_job.status != 0;
    } else if (thread->chore == CHORE_SYNC && early_sync_end(thread->journal)) {
        thread_serve_all(thread, &thread->syncing);
        if (!thread->journal->is_unsynced)
            thread_serve_all(thread, &thread->unsynced);
    } else if (thread->chore == CHORE_SYNC) {
        thread_sync(thread);
    }
    thread->chore = CHORE_NONE;
}

/*
 * A writer of many files sends the next as soon as it hears of the last. If the records that follow
 * each file were committed at once, the next would always wait for that commit as well as its own.
 * So while files come in a series, other writes linger to go with the next, for as long as a commit
 * takes.
 */
static void thread_note_proposals(struct store_thread *thread, int64_t began_ns)
{
    int64_t now_ns = (int64_t)uv_hrtime();
    int64_t linger_ns = MIN(MAX(now_ns - began_ns, LEAST_LINGER_NS), MOST_LINGER_NS);
    if (began_ns - thread->accepted_ns < linger_ns * 3 / 2)
        thread->linger_until_ns = now_ns + linger_ns;
    thread->accepted_ns = now_ns;
}

static void thread_refuse_proposals(struct store_thread *thread)
{
    struct store_requests kept = STAILQ_HEAD_INITIALIZER(kept);
    for (struct store_request *request; (request = requests_take(&thread->uncommitted));) {
        if (request->is_proposal)
            thread_answer(thread, request, thread->trouble, &thread->trouble_error);
        else
            STAILQ_INSERT_TAIL(&kept, request, next);
    }
    STAILQ_CONCAT(&thread->uncommitted, &kept);
    writes_drop_proposals(&thread->writes);
}

/* Nothing new is accepted while what is already there cannot be made to last. */
static bool thread_try_commit(struct store_thread *thread)
{
    if (thread->is_sync_failing && !thread_sync(thread))
        return false;
    int64_t began_ns = (int64_t)uv_hrtime();
    int status = thread->writes.list.count ? journal_commit(thread->journal, &thread->writes)
                                           : journal_renew_lease(thread->journal);
    if (!thread_check(thread, status))
        return false;
    thread->trouble = 0;
    if (thread->writes.proposals.count)
        thread_note_proposals(thread, began_ns);
    writes_clear(&thread->writes);
    STAILQ_CONCAT(&thread->committed, &thread->uncommitted);
    return true;
}

static void thread_commit(struct store_thread *thread)
{
    bool has_proposals = thread->writes.proposals.count;
    bool is_due = !thread->trouble || thread->now_ms >= thread->retry_at_ms;
    bool is_awaited = has_proposals || !STAILQ_EMPTY(&thread->reads) || thread->is_stopping;
    if (!is_due && !is_awaited)
        return;
    if (thread->trouble == -ENOSPC || thread->trouble == -EDQUOT) {
        journal_free_removed_output(thread->journal, &thread->writes);
        journal_make_room(thread->journal);
    }
    if (thread_try_commit(thread) || !has_proposals)
        return;
    thread_refuse_proposals(thread);
    thread_try_commit(thread);
}

static void thread_release(struct store_thread *thread)
{
    for (struct store_request *request; (request = STAILQ_FIRST(&thread->committed));) {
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

static void thread_read(struct store_thread *thread)
{
    struct store_request *request = requests_take(&thread->reads);
    thread->journal->unstored = thread->trouble ? &thread->writes : NULL;
    thread->journal->unstored_code = -thread->trouble;
    if (request && !thread_serve(thread, request, !thread->is_stopping))
        STAILQ_INSERT_TAIL(&thread->reads, request, next);
    thread->journal->unstored = NULL;
}

static void thread_sync_all(struct store_thread *thread)
{
    thread->sync_at_ms = NEVER_MS;
    thread->is_census_unwritten |= thread->has_census && thread->journal->is_ahead;
    thread->is_census_due = true;
    if (!thread->trouble)
        generation_advance(thread->journal);
    thread_begin_sync(thread);
}

static void census_job_run(void *context)
{
    struct census_job *job = context;
    job->status = census_write(job->directory, job->jobs, job->generation);
}

/* A census that cannot be written is only out of date; it is tried again after the next sync. */
static void thread_follow_sync(struct store_thread *thread)
{
    struct journal *journal = thread->journal;
    thread->is_census_due = false;
    thread->shrink_at_ms = thread->now_ms + REST_MS;
    if (!thread->trouble)
        journal_keep_reserve(journal);
    if (!thread->is_census_unwritten || journal->fatal)
        return;
    thread->is_census_unwritten = false;
    thread->census_job = (struct census_job){ .directory = journal->directory,
                                              .generation = journal->synced_generation };
    memcpy(thread->census_job.jobs, thread->census, sizeof thread->census);
    thread->chore = CHORE_CENSUS;
    background_run(&thread->background, census_job_run, &thread->census_job);
}

static void thread_tidy(struct store_thread *thread)
{
    int status = thread->trouble ? thread->trouble : journal_tidy(thread->journal);
    if (status == -ENOSPC || status == -EDQUOT)
        journal_make_room(thread->journal);
    if (status <= 0)
        thread->tidy_at_ms = status ? thread->now_ms + LEASE_RENEW_MS : NEVER_MS;
}

static void thread_shrink(struct store_thread *thread)
{
    thread->shrink_at_ms = NEVER_MS;
    if (!thread->journal->is_unsynced)
        db_shrink(&thread->journal->db);
}

static bool workers_hold_much(const struct store_thread *thread)
{
    return !thread->trouble && thread->journal->held_bytes >= SYNC_AT_HELD_BYTES;
}

static void thread_do_what_is_due(struct store_thread *thread)
{
    int64_t soon_ms = thread->now_ms + SYNC_DELAY_MS;
    const struct journal *journal = thread->journal;
    if (!thread->chore && thread->is_census_due)
        thread_follow_sync(thread);
    else if (!thread->chore && thread->now_ms >= thread->sync_at_ms)
        thread_sync_all(thread);
    else if (!thread->chore && workers_hold_much(thread))
        thread_begin_sync(thread);
    else if (thread->now_ms >= thread->tidy_at_ms)
        thread_tidy(thread);
    else if (thread->now_ms >= thread->shrink_at_ms)
        thread_shrink(thread);
    if (journal->is_untidy && thread->tidy_at_ms == NEVER_MS)
        thread->tidy_at_ms = soon_ms;
    bool is_covered =
        thread->chore == CHORE_SYNC && journal->early_sync.commits == journal->commits;
    if ((journal->is_unsynced && !is_covered) || (journal->is_ahead && !thread->trouble))
        thread->sync_at_ms = MIN(thread->sync_at_ms, soon_ms);
}

/* ---- The turn ---- */

static int64_t thread_next_duty_ms(const struct store_thread *thread)
{
    if (!STAILQ_EMPTY(&thread->reads) ||
        (!thread->chore && (thread->is_census_due || workers_hold_much(thread))))
        return 0;
    int64_t renew_at_ms = thread->journal->lease.renewed_ms + LEASE_RENEW_MS;
    int64_t sync_at_ms = thread->chore ? NEVER_MS : thread->sync_at_ms;
    return MIN(MIN(sync_at_ms, MIN(thread->tidy_at_ms, thread->shrink_at_ms)),
               thread->trouble ? thread->retry_at_ms : renew_at_ms);
}

static bool mailbox_is_urgent(const struct store_mailbox *mailbox)
{
    return mailbox->writes.proposals.count || !STAILQ_EMPTY(&mailbox->reads) ||
           mailbox->is_stopping;
}

static void thread_linger(struct store_thread *thread)
{
    struct store_mailbox *mailbox = thread->mailbox;
    mailbox->is_lingering = true;
    for (int64_t left_ns; !mailbox_is_urgent(mailbox) &&
                          (left_ns = thread->linger_until_ns - (int64_t)uv_hrtime()) > 0;)
        (void)uv_cond_timedwait(&mailbox->has_work, &mailbox->mutex, (uint64_t)left_ns);
    mailbox->is_lingering = false;
    thread->linger_until_ns = 0;
}

static void thread_collect(struct store_thread *thread)
{
    struct store_mailbox *mailbox = thread->mailbox;
    int64_t wait_ms = thread_next_duty_ms(thread) - clock_read_ms(LEASE_CLOCK);
    uv_mutex_lock(&mailbox->mutex);
    if (thread->linger_until_ns && STAILQ_EMPTY(&thread->reads))
        thread_linger(thread);
    bool has_work = mailbox->writes.list.count || !STAILQ_EMPTY(&mailbox->waiters) ||
                    mailbox->has_news || mailbox_is_urgent(mailbox);
    if (wait_ms > 0 && !has_work && (!mailbox->has_census || thread->sync_at_ms != NEVER_MS))
        (void)uv_cond_timedwait(&mailbox->has_work, &mailbox->mutex,
                                (uint64_t)wait_ms * MILLISECOND_NS);
    mailbox->has_news = false;
    thread->now_ms = clock_read_ms(LEASE_CLOCK);
    writes_move(&thread->writes, &mailbox->writes);
    STAILQ_CONCAT(&thread->uncommitted, &mailbox->waiters);
    STAILQ_CONCAT(&thread->reads, &mailbox->reads);
    if (mailbox->has_census) {
        memcpy(thread->census, mailbox->census, sizeof thread->census);
        thread->has_census = thread->is_census_unwritten = true;
        thread->sync_at_ms = MIN(thread->sync_at_ms, thread->now_ms + SYNC_DELAY_MS);
        mailbox->has_census = false;
    }
    thread->is_stopping = mailbox->is_stopping;
    uv_mutex_unlock(&mailbox->mutex);
}

static void thread_finish(struct store_thread *thread)
{
    thread_end_chore(thread);
    thread_sync_all(thread);
    thread_follow_sync(thread);
    background_stop(&thread->background);
    thread_release(thread);
    while (!STAILQ_EMPTY(&thread->reads))
        thread_read(thread);
    STAILQ_CONCAT(&thread->syncing, &thread->unsynced);
    STAILQ_CONCAT(&thread->syncing, &thread->committed);
    STAILQ_CONCAT(&thread->syncing, &thread->uncommitted);
    for (struct store_request *request; (request = requests_take(&thread->syncing));)
        thread_answer(thread, request, request->is_proposal ? 0 : thread->trouble,
                      &thread->trouble_error);
    int status = journal_close(thread->journal, &thread->trouble_error);
    if (status)
        thread->trouble = status;
    writes_free(&thread->writes);
    thread_post(thread, true);
}

/* Signalling after unlocking spares the thread from waking only to wait for the lock. */
static void mailbox_send(struct store_mailbox *mailbox)
{
    bool is_wanted = !mailbox->is_lingering || mailbox_is_urgent(mailbox);
    uv_mutex_unlock(&mailbox->mutex);
    if (is_wanted)
        uv_cond_signal(&mailbox->has_work);
}

static void mailbox_tell_news(void *context)
{
    struct store_mailbox *mailbox = context;
    uv_mutex_lock(&mailbox->mutex);
    mailbox->has_news = true;
    mailbox_send(mailbox);
}

static void threads_give_up(void)
{
    fputs("pilotfs: cannot start a thread; is `ulimit -u` used up?\n", stderr);
    abort();
}

static void store_thread_main(void *context)
{
    /* Signals are the loop's. With SIGXFSZ blocked, a limit on file size gives an errno. */
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pthread_setname_np(pthread_self(), "pilotfs-store");

    struct store *store = context;
    struct store_thread thread = {
        .mailbox = &store->mailbox,
        .journal = store->journal,
        .uncommitted = STAILQ_HEAD_INITIALIZER(thread.uncommitted),
        .committed = STAILQ_HEAD_INITIALIZER(thread.committed),
        .unsynced = STAILQ_HEAD_INITIALIZER(thread.unsynced),
        .syncing = STAILQ_HEAD_INITIALIZER(thread.syncing),
        .answers = STAILQ_HEAD_INITIALIZER(thread.answers),
        .reads = STAILQ_HEAD_INITIALIZER(thread.reads),
        .sync_at_ms = NEVER_MS,
        .shrink_at_ms = NEVER_MS,
        .tidy_at_ms = NEVER_MS,
    };
    if (!background_start(&thread.background, mailbox_tell_news, thread.mailbox))
        threads_give_up();
    journal_keep_reserve(thread.journal);
    while (!thread.is_stopping) {
        thread_collect(&thread);
        if (thread.chore && !background_is_busy(&thread.background))
            thread_end_chore(&thread);
        thread_commit(&thread);
        thread_release(&thread);
        thread_post(&thread, false);
        thread_read(&thread);
        thread_post(&thread, false);
        thread_do_what_is_due(&thread);
        thread_post(&thread, false);
    }
    thread_finish(&thread);
}

/* ---- The loop's side ---- */

static void requests_add(struct store_requests *list, struct store_request request)
{
    struct store_request *added = xmalloc(sizeof *added);
    *added = request;
    STAILQ_INSERT_TAIL(list, added, next);
}

static void requests_free(struct store_requests *list, bool call_back)
{
    static const struct error none;
    for (struct store_request *request = STAILQ_FIRST(list), *next; request; request = next) {
        next = STAILQ_NEXT(request, next);
        if (call_back && request->done)
            request->done(request->context, request->status,
                          request->error ? request->error : &none);
        free(request->error);
        free(request);
    }
}

static void store_free(uv_handle_t *handle)
{
    struct store *store = handle->data;
    struct store_mailbox *mailbox = &store->mailbox;
    requests_free(&store->waiters, false);
    requests_free(&mailbox->waiters, false);
    requests_free(&mailbox->reads, false);
    writes_free(&store->writes);
    writes_free(&mailbox->writes);
    uv_cond_destroy(&mailbox->has_work);
    uv_mutex_destroy(&mailbox->mutex);
    if (store->stopped)
        store->stopped(store->stopped_context, store->trouble, &store->trouble_error);
    free(store);
}

static void store_take_answers(uv_async_t *handle)
{
    struct store *store = handle->data;
    struct store_mailbox *mailbox = &store->mailbox;
    struct store_requests answers = STAILQ_HEAD_INITIALIZER(answers);
    uv_mutex_lock(&mailbox->mutex);
    STAILQ_CONCAT(&answers, &mailbox->answers);
    bool has_stopped = mailbox->has_stopped, trouble_changed = store->trouble != mailbox->trouble;
    store->trouble = mailbox->trouble;
    if (store->trouble)
        store->trouble_error = mailbox->trouble_error;
    uv_mutex_unlock(&mailbox->mutex);

    if (trouble_changed && !has_stopped && store->trouble_changed)
        store->trouble_changed(store->context);
    requests_free(&answers, true);
    if (has_stopped) {
        uv_thread_join(&store->thread);
        uv_close((uv_handle_t *)handle, store_free);
    }
}

struct store *store_start(struct uv_loop_s *loop, struct journal *journal,
                          void (*trouble_changed)(void *context), void *context)
{
    struct store *store = xmalloc(sizeof *store);
    *store = (struct store){
        .journal = journal,
        .trouble_changed = trouble_changed,
        .context = context,
    };
    struct store_mailbox *mailbox = &store->mailbox;
    STAILQ_INIT(&store->waiters);
    STAILQ_INIT(&mailbox->waiters);
    STAILQ_INIT(&mailbox->reads);
    STAILQ_INIT(&mailbox->answers);
    mailbox->has_answers.data = store;
    if (uv_mutex_init(&mailbox->mutex) || uv_cond_init(&mailbox->has_work) ||
        uv_async_init(loop, &mailbox->has_answers, store_take_answers) ||
        uv_thread_create(&store->thread, store_thread_main, store))
        threads_give_up();
    return store;
}

void store_stop(struct store *store, store_done_fn *done, void *context)
{
    assert(!store->mailbox.is_stopping); /* only this thread writes it */
    store->stopped = done;
    store->stopped_context = context;
    store_flush(store);
    uv_mutex_lock(&store->mailbox.mutex);
    store->mailbox.is_stopping = true;
    mailbox_send(&store->mailbox);
}

struct writes *store_writes(struct store *store)
{
    return &store->writes;
}

/* Gives each new proposal its place in the order of answers. */
static void store_enlist_proposals(struct store *store)
{
    while (store->proposals_waiting < store->writes.proposals.count) {
        const struct proposal *proposal =
            &store->writes.proposals.items[store->proposals_waiting++];
        requests_add(&store->waiters, (struct store_request){ .is_proposal = true,
                                                              .done = proposal->done,
                                                              .context = proposal->context });
    }
}

void store_flush(struct store *store)
{
    struct store_mailbox *mailbox = &store->mailbox;
    if (!store->writes.list.count && STAILQ_EMPTY(&store->waiters) && !store->is_census_new)
        return;
    store_enlist_proposals(store);
    store->proposals_waiting = 0;
    uv_mutex_lock(&mailbox->mutex);
    writes_move(&mailbox->writes, &store->writes);
    STAILQ_CONCAT(&mailbox->waiters, &store->waiters);
    memcpy(mailbox->census, store->census, sizeof store->census);
    mailbox->has_census |= store->is_census_new;
    store->is_census_new = false;
    mailbox_send(mailbox);
}

void store_then(struct store *store, enum store_wait wait, store_read_fn *read, store_done_fn *done,
                void *context)
{
    store_enlist_proposals(store);
    requests_add(
        &store->waiters,
        (struct store_request){ .wait = wait, .read = read, .done = done, .context = context });
}

void store_read(struct store *store, store_read_fn *read, store_done_fn *done, void *context)
{
    uv_mutex_lock(&store->mailbox.mutex);
    requests_add(&store->mailbox.reads,
                 (struct store_request){ .read = read, .done = done, .context = context });
    mailbox_send(&store->mailbox);
}

int store_trouble(const struct store *store, struct error *error)
{
    if (store->trouble && error)
        *error = store->trouble_error;
    return store->trouble;
}

void store_set_census(struct store *store, const uint64_t jobs[STATE_COUNT])
{
    if (store->has_census && !memcmp(store->census, jobs, sizeof store->census))
        return;
    store->has_census = store->is_census_new = true;
    memcpy(store->census, jobs, sizeof store->census);
}
