/* Queues of very many shapes: the index beside a plain walk, and the planner's bands. And chains.
 */
#include "sched/core/plan/plan.h"
#include "tests/unit/rig.h"

static int pick(unsigned *seed, int count)
{
    return rand_r(seed) % count;
}

static void add_random_job(struct rig *rig, unsigned *seed, int number)
{
    static const char *const keys[] = {
        "cpus = 2\n",
        "cpus = 4\n",
        "cpus = 100\n",
        "gpus = 1\n",
        "gpus = 0.25\n",
        "nodes = 2\n",
        "priority = 3\n",
        "priority = -1\n",
        "site = lab\n",
        "site = other\n",
        "site = nowhere\n",
        "grace = 10m\n",
        "rerun = no\n",
        "[resources]\nlicence = 1\n",
        "[resources]\nscratch = 70\n",
        "[require]\nhost = n1\n",
        "[require]\ncolour = red\n",
        "[limit]\nhost = 1\n",
    };
    struct buf text = { 0 };
    buf_printf(&text, "memory = %dM\n", 1 + pick(seed, pick(seed, 2) ? 20000 : 3000));
    if (pick(seed, 3))
        buf_printf(&text, "walltime = %ds\n", 1 + pick(seed, 4 * 3600));
    int key = pick(seed, 3 * COUNT_OF(keys) / 2);
    buf_puts(&text, key < (int)COUNT_OF(keys) ? keys[key] : "");
    char name[16];
    snprintf(name, sizeof name, "j%d", number);
    rig_job(rig, name, buf_text(&text));
    buf_free(&text);
}

struct tally {
    int needed, skipped;
};

static bool may_start(const struct worker *worker, const struct shape *shape,
                      const struct shape *unused)
{
    int64_t now_ms = worker->core->now_ms;
    int nodes = 0;
    const struct worker *peer;
    TAILQ_FOREACH(peer, &worker->block->workers, block_link)
        nodes += !veto_share(peer, shape->first, now_ms).cause;
    return !(worker->reservation && worker->reservation->shape == shape) &&
           !veto_start(worker, shape->first, now_ms).cause && nodes >= shape->needs.nodes;
}

static bool may_starve(const struct worker *worker, const struct shape *shape,
                       const struct shape *rival)
{
    int64_t now_ms = worker->core->now_ms;
    const struct queue_spec *queue = worker->block->queue;
    return shape->policy.priority >= rival->policy.priority &&
           now_ms - shape_waiting_since_ms(shape) >= queue->preempt_after_ms &&
           !veto_worker(worker, shape, now_ms).cause &&
           (shape->needs.nodes > 1 || !room_fits(&worker->free, queue, shape));
}

static void compare_with_walk(struct search search, struct tally *tally,
                              bool (*is_needed)(const struct worker *, const struct shape *,
                                                const struct shape *))
{
    struct shape *found = search_next(&search, NULL);
    QUEUE_FOREACH(shape, search.core) {
        bool needed = is_needed(search.worker, shape, search.rival);
        tally->needed += needed;
        if (shape != found) {
            assert_false(needed);
            tally->skipped++;
        } else if (needed) { /* a caller would stop here, so nothing is to be learned from it */
            search.is_bounded = false;
            found = search_next(&search, found);
        } else {
            found = search_next(&search, found);
        }
    }
    assert_null(found);
}

/* Nothing can start on a worker as it is, so it is also looked at as if a task had ended. */
static void check_searches(struct core *core, struct tally *starts, struct tally *starvings)
{
    OBJECT_FOREACH(worker, worker, &core->workers) {
        QUEUE_FOREACH(shape, core)
            assert_false(!worker->reservation && shape->needs.nodes == 1 &&
                         may_start(worker, shape, NULL));
        compare_with_walk(search_for_start(core, worker), starts, may_start);
        struct room free = worker->free;
        if (worker->tasks_running)
            room_hold(&worker->free, worker->block->queue, TAILQ_FIRST(&worker->shares)->attempt,
                      -1);
        compare_with_walk(search_for_start(core, worker), starts, may_start);
        compare_with_walk(search_for_starving(core, worker, queue_first(core), &worker->free),
                          starvings, may_starve);
        worker->free = free;
    }
}

static void check_counts(const struct core *core)
{
    uint64_t tasks = 0;
    QUEUE_FOREACH(shape, core) {
        assert_int_equal(queue_tasks_before(shape), tasks);
        tasks += shape->eligible;
    }
    struct shapes outline = queue_outline(core);
    VEC_FOREACH(shape, &outline) {
        uint64_t own = 0;
        for (const struct queue_entry *entry = (*shape)->first; entry;
             entry = shape_next_entry(*shape, entry)) {
            own += entry->eligible;
            assert_true(!shape_has_holder(*shape) ||
                        size_holds((*shape)->needs.size, entry->shape->needs.size));
        }
        assert_int_equal(own, (*shape)->eligible);
        tasks -= own;
    }
    free(outline.items);
    assert_int_equal(tasks, 0);
}

static void a_search_skips_no_shape_that_a_walk_would_take(void **state)
{
    struct rig *rig = *state;
    unsigned seed = (unsigned)strtoul(getenv("SEED") ?: "1", NULL, 10);
    rig->node.gpus = 2;
    rig->prompt_site = "other";
    rig_site(rig, "lab", "provider = passive\n[resources]\nlicence = 1\nscratch = 100\n");
    rig_site(rig, "other",
             "provider = slurm\nmax_blocks = 2\nmax_nodes = 2\nmax_time = 2h\ncpus_per_node = 4\n");
    int jobs = 0;
    while (jobs < MANY_SHAPES + 40)
        add_random_job(rig, &seed, jobs++);
    rig_join_by_hand(rig, "lab", "n1", NEVER_MS);
    rig_join_by_hand(rig, "lab", "n2", 3 * HOUR_MS);
    assert_non_null(rig->core->bands);
    struct tally starts = { 0 }, starvings = { 0 };
    int reserved = 0;
    for (int step = 0; step < 120; step++) {
        if (rig->running.count)
            rig_end_attempt(rig, (size_t)pick(&seed, (int)rig->running.count), REASON_NONE);
        if (pick(&seed, 2))
            add_random_job(rig, &seed, jobs++);
        rig_pass(rig, pick(&seed, 3) * MINUTE_MS);
        check_searches(rig->core, &starts, &starvings);
        check_counts(rig->core);
        OBJECT_FOREACH(worker, worker, &rig->core->workers)
            reserved += worker->reservation != NULL;
    }
    assert_true(starts.needed && starvings.needed && reserved);
    assert_true(starts.skipped > starts.needed && starvings.skipped);
}

static void add_jobs(struct rig *rig, const char *prefix, int count, const char *keys,
                     int first_mib)
{
    for (int i = 0; i < count; i++) {
        char *name = xasprintf("%s%d", prefix, i);
        char *text = xasprintf("memory = %dM\n%s", first_mib + i, keys);
        rig_job(rig, name, text);
        free(name);
        free(text);
    }
}

static int steps_of(struct search search)
{
    SEARCH_FOREACH(shape, &search)
    continue;
    return search.steps;
}

static void what_cannot_start_is_passed_over_in_a_few_steps(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "lab", "provider = passive\n");
    rig_join_by_hand(rig, "lab", "n1", HOUR_MS);
    rig_job(rig, "busy", "cpus = 3\nmemory = 8G\n");
    for (int i = 0; i < 15; i++) {
        char name[] = { (char)('a' + i), 'w', 0 };
        add_jobs(rig, name, 2, "cpus = 2\n", 1 + 2 * i);
        name[1] = 'm';
        add_jobs(rig, name, 2, "", 9000 + 2 * i);
        name[1] = 's';
        add_jobs(rig, name, 2, "site = nowhere\n", 1 + 2 * i);
        name[1] = 't';
        add_jobs(rig, name, 2, "walltime = 2h\n", 1 + 2 * i);
    }
    const struct worker *worker = object_after(&rig->core->workers, 0);
    steps_of(search_for_start(rig->core, worker));
    assert_in_range(steps_of(search_for_start(rig->core, worker)), 1, 6);
    rig_job(rig, "fits", "memory = 1G\npriority = -1\n");
    assert_int_equal(rig_job_info(rig, "fits").state, STATE_RUNNING);
}

static void a_site_that_comes_later_runs_what_was_passed_over(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "lab", "provider = passive\n");
    rig_join_by_hand(rig, "lab", "n1", NEVER_MS);
    add_jobs(rig, "big", MANY_SHAPES + 1, "site = hpc\nwalltime = 1h\n", 1000);
    rig_job(rig, "last", "site = hpc\ngpus = 1\n");
    assert_says(rig_why_job(rig, "big200"), "No site can run it");
    rig->facts.node = rig->node;
    rig->prompt_site = "hpc";
    rig_site(rig, "hpc", "provider = slurm\nmax_blocks = 100\n");
    rig_pass(rig, 10 * SECOND_MS);
    assert_int_equal(rig_job_info(rig, "big0").state, STATE_RUNNING);
    assert_true(rig->running.count > 32);
    assert_int_equal(rig_job_info(rig, "last").state, STATE_QUEUED);
}

static void the_one_task_that_a_site_holds_gets_a_block_behind_many_that_it_does_not(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", "provider = slurm\ncpus_per_node = 4\nmemory_per_node = 1100M\n");
    add_jobs(rig, "big", MANY_SHAPES + 1, "", 1101);
    assert_string_equal(rig_requests(rig), "");
    assert_int_equal(core_outlook(rig->core, rig->now_ms), OUTLOOK_STUCK);
    rig_job(rig, "fits", "memory = 1100M\n");
    assert_int_equal(core_outlook(rig->core, rig->now_ms), OUTLOOK_BUSY);
    assert_says(rig_requests(rig), "hpc 1x");
    assert_says(rig_why_job(rig, "fits"), "257 queued tasks are ahead of it");
}

static void wait_for_all(struct rig *rig)
{
    rig->task_ms = SECOND_MS;
    rig_pass(rig, 10 * MINUTE_MS);
    assert_int_equal(core_outlook(rig->core, rig->now_ms), OUTLOOK_DONE);
}

static void a_long_cycle_is_found_and_broken_by_writing_one_job_again(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "lab", "provider = passive\n");
    rig_job(rig, "a", "after = missing\n");
    for (char name[] = "b", keys[] = "after = a"; *name <= 'z'; ++*name, keys[8]++)
        rig_job(rig, name, keys);
    rig_job(rig, "m", "after = l\n");
    assert_int_equal(rig_summary(rig).jobs[STATE_WAITING], 26);
    rig_job(rig, "a", "after = z\n");
    assert_int_equal(rig_summary(rig).jobs[STATE_INVALID], 26);
    rig_job(rig, "m", "after = l\n");
    assert_int_equal(rig_summary(rig).jobs[STATE_INVALID], 26);
    rig_job(rig, "m", "");
    assert_int_equal(rig_summary(rig).jobs[STATE_WAITING], 25);
    rig_join_by_hand(rig, "lab", "n1", NEVER_MS);
    wait_for_all(rig);
}

static void a_job_that_is_written_again_below_a_failure_revives_none(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "lab", "provider = passive\n");
    rig_job(rig, "a", "");
    rig_job(rig, "b", "after = a\n");
    rig_job(rig, "c", "after = b\n");
    rig_job_verb(rig, "a", "cancel");
    int64_t ended_ms = rig_job_info(rig, "c").ended_ms;
    rig_pass(rig, MINUTE_MS);
    rig_job(rig, "b", "after = a\n");
    assert_int_equal(rig_job_info(rig, "c").state, STATE_CANCELLED);
    assert_int_equal(rig_job_info(rig, "c").ended_ms, ended_ms);
    rig_job_verb(rig, "a", "retry");
    rig_join_by_hand(rig, "lab", "n1", NEVER_MS);
    wait_for_all(rig);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_search_skips_no_shape_that_a_walk_would_take),
        RIG_TEST(what_cannot_start_is_passed_over_in_a_few_steps),
        RIG_TEST(a_site_that_comes_later_runs_what_was_passed_over),
        RIG_TEST(a_long_cycle_is_found_and_broken_by_writing_one_job_again),
        RIG_TEST(a_job_that_is_written_again_below_a_failure_revives_none),
        RIG_TEST(the_one_task_that_a_site_holds_gets_a_block_behind_many_that_it_does_not),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
