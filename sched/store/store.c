/* The loop's side of the store: gathering writes and requests, and calling back with answers. */
#include "sched/store/thread.h"
#include "sched/store/writes.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

struct store {
    struct mailbox mailbox;
    struct journal *journal; /* the thread's alone */
    uv_thread_t thread;

    /* Gathered since the last flush. */
    struct writes writes;
    struct requests waiters;
    size_t proposals_waiting; /* how many of them are among the waiters */

    uint64_t census[STATE_COUNT];
    bool has_census, is_census_new;
    int trouble;
    struct error trouble_error;
    void (*trouble_changed)(void *context);
    store_done_fn *stopped;
    void *context, *stopped_context;
};

static void requests_add(struct requests *list, struct request request)
{
    struct request *added = xmalloc(sizeof *added);
    *added = request;
    STAILQ_INSERT_TAIL(list, added, next);
}

static void requests_free(struct requests *list, bool call_back)
{
    static const struct error none;
    for (struct request *request = STAILQ_FIRST(list), *next; request; request = next) {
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
    struct mailbox *mailbox = &store->mailbox;
    requests_free(&store->waiters, false);
    requests_free(&mailbox->waiters, false);
    requests_free(&mailbox->reads, false);
    writes_free(&store->writes);
    writes_free(&mailbox->writes);
    uv_cond_destroy(&mailbox->has_orders);
    uv_mutex_destroy(&mailbox->mutex);
    if (store->stopped)
        store->stopped(store->stopped_context, store->trouble, &store->trouble_error);
    free(store);
}

static void store_take_answers(uv_async_t *handle)
{
    struct store *store = handle->data;
    struct mailbox *mailbox = &store->mailbox;
    struct requests answers = STAILQ_HEAD_INITIALIZER(answers);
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

/* Signals are the loop's. With SIGXFSZ blocked, a limit on file size is an errno like any other. */
static void store_thread_main(void *context)
{
    struct store *store = context;
    sigset_t all;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, NULL);
    pthread_setname_np(pthread_self(), "pilotfs-store");
    store_thread_run(&store->mailbox, store->journal);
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
    struct mailbox *mailbox = &store->mailbox;
    STAILQ_INIT(&store->waiters);
    STAILQ_INIT(&mailbox->waiters);
    STAILQ_INIT(&mailbox->reads);
    STAILQ_INIT(&mailbox->answers);
    mailbox->has_answers.data = store;
    if (uv_mutex_init(&mailbox->mutex) || uv_cond_init(&mailbox->has_orders) ||
        uv_async_init(loop, &mailbox->has_answers, store_take_answers) ||
        uv_thread_create(&store->thread, store_thread_main, store)) {
        fputs("pilotfs: cannot start a thread; is `ulimit -u` used up?\n", stderr);
        abort();
    }
    return store;
}

/* Signalling after unlocking spares the thread from waking only to wait for the lock. */
static void mailbox_send(struct mailbox *mailbox)
{
    uv_mutex_unlock(&mailbox->mutex);
    uv_cond_signal(&mailbox->has_orders);
}

void store_stop(struct store *store, store_done_fn *done, void *context)
{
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
        requests_add(&store->waiters, (struct request){ .is_proposal = true,
                                                        .done = proposal->done,
                                                        .context = proposal->context });
    }
}

void store_flush(struct store *store)
{
    struct mailbox *mailbox = &store->mailbox;
    if (writes_are_empty(&store->writes) && STAILQ_EMPTY(&store->waiters) && !store->is_census_new)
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
    requests_add(&store->waiters,
                 (struct request){ .wait = wait, .read = read, .done = done, .context = context });
}

void store_read(struct store *store, store_read_fn *read, store_done_fn *done, void *context)
{
    uv_mutex_lock(&store->mailbox.mutex);
    requests_add(&store->mailbox.reads,
                 (struct request){ .read = read, .done = done, .context = context });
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
