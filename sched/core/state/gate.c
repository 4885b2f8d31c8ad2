/*
 * A gate is what a script's --dependency, --begin and --deadline keep its tasks waiting for. As in
 * Slurm, and unlike an edge, a term is about one run of a job, and is met for good once it is met.
 */
#include "sched/core/state/state.h"

static int gate_compare(const struct gate *a, const struct gate *b)
{
    return a->due_ms != b->due_ms ? COMPARE(a->due_ms, b->due_ms)
                                  : COMPARE(a->job->run, b->job->run);
}

RB_PROTOTYPE(timed_gates, gate, node, gate_compare)
RB_GENERATE(timed_gates, gate, node, gate_compare)

#define TERM_FOREACH(term, gate) \
    for (struct gate_term *term = (gate)->terms; (term) < (gate)->terms + (gate)->count; (term)++)

struct gate *job_gate(const struct job *job)
{
    return job->extras ? job->extras->gate : NULL;
}

/* ---- Namesakes: the scripts of one --job-name that have not ended, oldest first ---- */

static void namesake_review_first(struct core *core, const struct namesakes *all)
{
    const struct namesake *first = TAILQ_FIRST(&all->unended);
    if (first && job_gate(first->job))
        depend_review_later(core, first->job, ALL_TASKS);
}

static void namesake_place(struct core *core, struct namesake *own, bool is_unended)
{
    struct namesake_list *list = &own->all->unended;
    if (own->is_listed == is_unended)
        return;
    own->is_listed = is_unended;
    if (!is_unended) {
        bool was_first = own == TAILQ_FIRST(list);
        TAILQ_REMOVE(list, own, link);
        if (was_first)
            namesake_review_first(core, own->all);
        return;
    }
    struct namesake *before = TAILQ_LAST(list, namesake_list);
    while (before && before->job->slurm_id > own->job->slurm_id)
        before = TAILQ_PREV(before, namesake_list, link);
    if (before)
        TAILQ_INSERT_AFTER(list, before, own, link);
    else
        TAILQ_INSERT_HEAD(list, own, link);
}

static void namesake_attach(struct core *core, struct job *job, const char *job_name)
{
    char *name =
        job_name ? xstrdup(job_name) : xasprintf("%s%s", job->name, suffix_text(job->suffix));
    struct namesakes *all;
    HASH_FIND_STR(core->namesakes, name, all);
    if (all) {
        free(name);
    } else {
        all = xcalloc(1, sizeof *all);
        all->name = name;
        TAILQ_INIT(&all->unended);
        HASH_ADD_KEYPTR(hh, core->namesakes, name, strlen(name), all);
    }
    all->references++;
    job_extras(job)->namesake = xmalloc(sizeof(struct namesake));
    *job->extras->namesake = (struct namesake){ .job = job, .all = all };
}

static void namesake_detach(struct core *core, struct job *job)
{
    struct namesake *own = job->extras->namesake;
    namesake_place(core, own, false);
    if (!--own->all->references) {
        /* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): the table has it */
        HASH_DEL(core->namesakes, own->all);
        free(own->all->name);
        free(own->all);
    }
    free(own);
    job->extras->namesake = NULL;
}

const struct job *namesake_first(const struct job *job)
{
    const struct namesake *first = TAILQ_FIRST(&job->extras->namesake->all->unended);
    return first && first->job->slurm_id < job->slurm_id ? first->job : job;
}

/* ---- Verdicts ---- */

static enum verdict term_stored(const struct gate_term *term)
{
    const struct buf *stored = &term->gate->job->extras->term_verdicts;
    size_t at = (size_t)(term - term->gate->terms);
    return at < stored->len ? (enum verdict)(stored->data[at] & VERDICT_BY_TASK) : VERDICT_PENDING;
}

/* Whether it has changed. */
static bool term_store(struct core *core, const struct gate_term *term, enum verdict verdict)
{
    if (verdict == term_stored(term))
        return false;
    struct buf *stored = &edit_extras(core, term->gate->job)->term_verdicts;
    while (stored->len < term->gate->count)
        buf_add(stored, &(char){ VERDICT_PENDING }, 1);
    stored->data[term - term->gate->terms] = (char)verdict;
    return true;
}

static enum verdict verdict_on_end(enum start_term_kind kind, enum state state)
{
    if (!state_is_ended(state))
        return VERDICT_PENDING;
    if (kind == TERM_AFTER_NOT_OK)
        return state == STATE_DONE || state == STATE_STALE ? VERDICT_BROKEN : VERDICT_MET;
    if (kind != TERM_AFTER_OK && kind != TERM_AFTER_CORR)
        return VERDICT_MET;
    return state == STATE_DONE    ? VERDICT_MET
           : state == STATE_STALE ? VERDICT_PENDING
                                  : VERDICT_BROKEN;
}

/* When what an `after` names had started or been cancelled, plus its delay; NEVER_MS if not yet. */
static int64_t term_start_ms(const struct gate_term *term)
{
    const struct job *target = term->target;
    bool has_begun = term->task == ALL_TASKS ? !tasks_count_pending(target)
                                             : task_get(target, term->task).state >= STATE_RUNNING;
    return has_begun ? (target->started_ms ?: target->ended_ms) + term->asked.delay_ms : NEVER_MS;
}

/*
 * What was broken waits again only once the other is about to run. Were it enough that the other
 * waits, two jobs that depend on each other, by id and by name, would take turns for ever.
 */
static enum verdict verdict_on_return(enum start_term_kind kind, enum state state, bool was_broken)
{
    return was_broken && state < STATE_QUEUED ? VERDICT_BROKEN : verdict_on_end(kind, state);
}

static enum verdict term_judge(const struct core *core, const struct gate_term *term)
{
    const struct job *job = term->gate->job, *target = term->target;
    enum start_term_kind kind = term->asked.kind;
    bool was_broken = term_stored(term) == VERDICT_BROKEN;
    if (term_stored(term) == VERDICT_MET)
        return VERDICT_MET;
    if (kind == TERM_SINGLETON)
        return namesake_first(job) == job ? VERDICT_MET : VERDICT_PENDING;
    if (!target && term_stored(term) != VERDICT_PENDING)
        return term_stored(term);
    if (!target) {
        /* Of a job that has been removed it is known only that it has ended. */
        bool has_been =
            slurm_id_is_ours(term->asked.slurm_id) && term->asked.slurm_id < job->slurm_id;
        return has_been && kind != TERM_AFTER_NOT_OK ? verdict_on_end(kind, STATE_CANCELLED)
                                                     : VERDICT_BROKEN;
    }
    if (kind == TERM_AFTER)
        return term_start_ms(term) <= core->now_ms ? VERDICT_MET : VERDICT_PENDING;
    if (term->task != ALL_TASKS)
        return verdict_on_return(kind, task_get(target, term->task).state, was_broken);
    if (kind == TERM_AFTER_CORR && target->array && job->array && target->state != STATE_DONE)
        return VERDICT_BY_TASK;
    return verdict_on_return(kind, target->state, was_broken);
}

/* As last judged. task is only looked at if the verdict differs from task to task. */
enum verdict term_verdict(const struct gate_term *term, uint32_t task)
{
    const struct job *job = term->gate->job, *target = term->target;
    if (term_stored(term) != VERDICT_BY_TASK)
        return term_stored(term);
    if (!target) {
        struct task own = task_get(job, task);
        return own.state == STATE_QUEUED || own.attempts ? VERDICT_MET : VERDICT_BROKEN;
    }
    uint32_t theirs;
    bool has_match =
        indexes_find(tasks_indexes(target), indexes_at(tasks_indexes(job), task), &theirs);
    return verdict_on_return(TERM_AFTER_OK,
                             has_match ? task_get(target, theirs).state : target->state,
                             task_may_return(task_get(job, task)));
}

enum verdict gate_verdict(const struct core *core, const struct job *job, uint32_t task)
{
    struct gate *gate = job_gate(job);
    if (!gate)
        return VERDICT_MET;
    if (gate->last_start_ms <= core->now_ms)
        return VERDICT_BROKEN;
    enum verdict all = gate->is_any_enough && gate->count ? VERDICT_BROKEN : VERDICT_MET;
    TERM_FOREACH(term, gate)
    {
        enum verdict verdict = term_verdict(term, task);
        all = gate->is_any_enough ? MIN(all, verdict) : MAX(all, verdict);
    }
    return gate->begin_ms > core->now_ms ? MAX(all, VERDICT_PENDING) : all;
}

/* ---- Time ---- */

static void gate_set_due(struct core *core, struct gate *gate, int64_t due_ms)
{
    if (gate->due_ms != NEVER_MS)
        RB_REMOVE(timed_gates, &core->timed_gates, gate);
    gate->due_ms = due_ms;
    if (due_ms != NEVER_MS)
        RB_INSERT(timed_gates, &core->timed_gates, gate);
}

/* Has the jobs reviewed whose time has come. */
void gates_tick(struct core *core)
{
    while (gates_due_ms(core) <= core->now_ms) {
        struct gate *gate = RB_MIN(timed_gates, &core->timed_gates);
        gate_set_due(core, gate, NEVER_MS);
        depend_review_later(core, gate->job, ALL_TASKS);
        core->version++;
    }
}

int64_t gates_due_ms(const struct core *core)
{
    const struct gate *gate = RB_MIN(timed_gates, (struct timed_gates *)&core->timed_gates);
    return gate ? gate->due_ms : NEVER_MS;
}

/* Whether some waiting job may yet go ahead with nothing but the passing of time. */
bool gates_await_time(const struct core *core)
{
    struct gate *gate;
    RB_FOREACH(gate, timed_gates, (struct timed_gates *)&core->timed_gates)
        if (gate->job->state == STATE_WAITING)
            return true;
    return false;
}

/* Judges every term anew. Whether gate_verdict now differs from task to task. */
bool gate_review(struct core *core, struct job *job)
{
    struct gate *gate = job_gate(job);
    if (!gate)
        return false;
    bool is_by_task = false;
    int64_t due_ms = gate->begin_ms > core->now_ms ? gate->begin_ms : NEVER_MS;
    if (gate->last_start_ms > core->now_ms)
        due_by(&due_ms, gate->last_start_ms);
    TERM_FOREACH(term, gate)
    {
        term_store(core, term, term_judge(core, term));
        is_by_task |= term_stored(term) == VERDICT_BY_TASK;
        if (term->asked.kind == TERM_AFTER && term->target && term_stored(term) == VERDICT_PENDING)
            due_by(&due_ms, term_start_ms(term));
    }
    /* This may be a review of one task, so a time that has come is left for gates_tick. */
    if (gate->due_ms > core->now_ms)
        gate_set_due(core, gate, due_ms);
    return is_by_task;
}

/* ---- Changes of the jobs that gates are about ---- */

static void term_notify(struct core *core, const struct gate_term *term, bool has_new_state)
{
    enum verdict before = term_stored(term);
    bool has_new_due = term->asked.kind == TERM_AFTER && before == VERDICT_PENDING &&
                       term_start_ms(term) < term->gate->due_ms;
    /* A task with no counterpart follows the job as a whole. */
    bool may_differ = before == VERDICT_BY_TASK && has_new_state;
    if (term_store(core, term, term_judge(core, term)) || has_new_due || may_differ)
        depend_review_later(core, term->gate->job, ALL_TASKS);
}

/* After any change of the job. */
void gates_notify(struct core *core, struct job *job, bool has_new_state)
{
    if (core->is_restoring)
        return;
    if (job->extras->namesake)
        namesake_place(core, job->extras->namesake, !state_is_ended(job->state));
    const struct gate_term *term;
    LIST_FOREACH(term, &job->extras->watched_closely, link)
        term_notify(core, term, has_new_state);
    if (has_new_state)
        LIST_FOREACH(term, &job->extras->watched, link)
            term_notify(core, term, has_new_state);
}

void gates_notify_task(struct core *core, const struct job *job, uint32_t task)
{
    const struct gate_term *term;
    LIST_FOREACH(term, &job->extras->watched_closely, link) {
        struct job *waiting = term->gate->job;
        uint32_t own = ALL_TASKS;
        if (term->asked.kind == TERM_AFTER_CORR && waiting->array &&
            (task == ALL_TASKS ||
             indexes_find(tasks_indexes(waiting), indexes_at(tasks_indexes(job), task), &own)))
            depend_review_later(core, waiting, own);
    }
}

/* ---- A gate's life ---- */

static void term_bind(struct core *core, struct gate_term *term)
{
    const struct start_term *asked = &term->asked;
    struct job *target = job_with_slurm_id(core, asked->slurm_id, &term->task);
    if (!target || target->slurm_id >= term->gate->job->slurm_id ||
        (asked->index >= 0 &&
         !(target->array && indexes_find(tasks_indexes(target), asked->index, &term->task))))
        return;
    if (asked->index < 0 && asked->slurm_id == target->slurm_id)
        term->task = ALL_TASKS;
    term->target = target;
    bool is_close =
        term->task != ALL_TASKS || asked->kind == TERM_AFTER || asked->kind == TERM_AFTER_CORR;
    if (!target->extras)
        edit_extras(core, target);
    struct extras *extras = target->extras;
    LIST_INSERT_HEAD(is_close ? &extras->watched_closely : &extras->watched, term, link);
}

/* Once every job has its ids. */
void gate_bind(struct core *core, struct job *job)
{
    if (!job->extras || !job->extras->namesake)
        return;
    namesake_place(core, job->extras->namesake, !state_is_ended(job->state));
    if (job_gate(job))
        TERM_FOREACH(term, job_gate(job))
    term_bind(core, term);
}

/* For a run that has its name. */
void gate_attach(struct core *core, struct job *job, const struct submission *submission)
{
    const struct job_spec *spec = submission->spec;
    if (!spec || !spec->sbatch.wanted)
        return;
    const struct start_rule *rule = &spec->start;
    namesake_attach(core, job, spec->sbatch.job_name);
    if (rule->terms.count || submission->begin_ms || submission->deadline_ms) {
        struct gate *gate = job->extras->gate =
            xcalloc(1, sizeof *gate + rule->terms.count * sizeof *gate->terms);
        gate->job = job;
        gate->is_any_enough = rule->is_any_enough;
        gate->begin_ms = submission->begin_ms;
        gate->last_start_ms =
            submission->deadline_ms ? submission->deadline_ms - spec->needs.walltime_ms : NEVER_MS;
        gate->due_ms = NEVER_MS;
        VEC_FOREACH(asked, &rule->terms)
            gate->terms[gate->count++] = (struct gate_term){ .gate = gate, .asked = *asked };
    }
    if (!core->is_restoring)
        gate_bind(core, job);
}

static void terms_release(struct core *core, struct gate_terms *terms)
{
    for (struct gate_term *term; (term = LIST_FIRST(terms));) {
        LIST_REMOVE(term, link);
        term->target = NULL;
        depend_review_later(core, term->gate->job, ALL_TASKS);
    }
}

/* The run is leaving: what gates have seen of it stands. */
void gate_detach(struct core *core, struct job *job)
{
    if (!job->extras)
        return;
    terms_release(core, &job->extras->watched);
    terms_release(core, &job->extras->watched_closely);
    struct gate *gate = job_gate(job);
    if (gate) {
        TERM_FOREACH(term, gate)
        if (term->target)
            LIST_REMOVE(term, link);
        gate_set_due(core, gate, NEVER_MS);
    }
    free(gate);
    job->extras->gate = NULL;
    if (job->extras->namesake)
        namesake_detach(core, job);
}
