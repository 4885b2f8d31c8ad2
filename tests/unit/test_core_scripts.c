/* What #SBATCH lines mean to the core: routes, ids, dependencies and requeueing. */
#include "tests/unit/rig.h"

#include <stdlib.h>
#include <string.h>

#define SLURM "provider = slurm\n"

static void assert_state(struct rig *rig, const char *name, enum state state)
{
    assert_string_equal(state_name(rig_job_info(rig, name).state), state_name(state));
}

static const struct route *block_route(struct rig *rig, uint32_t block)
{
    static const struct route none = { 0 };
    const struct queue_route *routed = rig_block_info(rig, block).queue_spec->routed;
    return routed ? &routed->route : &none;
}

/* ---- Routes ---- */

static void a_partition_that_no_site_has_is_asked_for(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "[queue a]\n[queue b]\n");
    rig_script(rig, "script", "-p elsewhere,b -t 10");
    assert_says(rig_requests(rig), "hpc/b ");
    rig_script(rig, "other", "-p elsewhere -t 10");
    assert_says(rig_requests(rig), "hpc/elsewhere ");
    rig_start_block(rig, 1, 0);
    assert_state(rig, "script", STATE_RUNNING);
    assert_state(rig, "other", STATE_QUEUED);
}

static void no_task_runs_at_the_cost_of_another_project(void **state)
{
    static const char *const others[] = { "-A theirs", "-q long", "--reservation=r", "-M far" };
    struct rig *rig = *state;
    rig->node.cpus = 8;
    rig_site(rig, "hpc", SLURM "account = ours\ncpus_per_node = 8\n");
    for (uint32_t i = 0; i < COUNT_OF(others); i++) {
        rig_script(rig, others[i] + 1, others[i]);
        assert_says(rig_requests(rig), "hpc");
        assert_non_null(block_route(rig, i + 1)->parts[i]);
    }
    rig_script(rig, "same", "-A OURS");
    rig_job(rig, "plain", "");
    rig_requests(rig);
    for (uint32_t i = 0; i < COUNT_OF(others); i++) {
        rig_start_block(rig, i + 1, 0);
        assert_int_equal(rig->running.count, i + 1);
    }
    assert_true(route_is_empty(block_route(rig, COUNT_OF(others) + 1)));
    rig_start_block(rig, COUNT_OF(others) + 1, 0);
    assert_state(rig, "same", STATE_RUNNING);
    assert_state(rig, "plain", STATE_RUNNING);
}

static void any_task_fills_a_gap_on_special_nodes(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = 8;
    rig_site(rig, "hpc", SLURM "cpus_per_node = 8\n");
    rig_script(rig, "new", "-C new");
    rig_requests(rig);
    rig_start_block(rig, 1, 0);
    rig_script(rig, "old", "-C old");
    rig_job(rig, "plain", "");
    assert_state(rig, "old", STATE_QUEUED);
    assert_state(rig, "plain", STATE_RUNNING);
}

static void a_site_that_has_the_account_is_the_only_one_asked(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "a", SLURM "account = a\n");
    rig_site(rig, "b", SLURM "account = b\n");
    rig_script(rig, "script", "-A b -a 1-1000");
    assert_null(strstr(rig_requests(rig), "a "));
    assert_string_equal(rig_block_info(rig, 1).site_name, "b");
}

static void a_refused_account_holds_up_no_other_task(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM);
    rig_script(rig, "slip", "-A slip");
    rig_requests(rig);
    rig_tell(rig, 1,
             (struct block_news){ BATCH_REFUSED, .words = "Invalid account",
                                  .cause = CAUSE_NEEDS_KEY, .is_final = true, .key = "account" });
    assert_says(rig_why_job(rig, "slip"), "the script's --account=slip");
    assert_int_equal(core_outlook(rig->core, rig->now_ms), OUTLOOK_STUCK);
    rig_job(rig, "plain", "");
    assert_says(rig_requests(rig), "hpc");
    assert_true(route_is_empty(block_route(rig, 2)));
}

static void gpus_alone_take_the_fewest_nodes(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "cpus_per_node = 8\ngpus_per_node = 4\n");
    static const struct {
        const char *options;
        int nodes, cpus, gpus;
    } cases[] = { { "-G4", 1, 1, 4 },
                  { "-G8 -c2", 2, 2, 4 },
                  { "-G8 --ntasks-per-node=4", 2, 4, 4 },
                  { "-G4 --cpus-per-gpu=4", 2, 8, 2 },
                  { "-G8 -n1", 1, 1, 8 } };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *name = (char[]){ (char)('a' + i), 0 };
        rig_script(rig, name, cases[i].options);
        const struct needs *needs = rig_job_info(rig, name).needs;
        assert_int_equal(needs->nodes, cases[i].nodes);
        assert_int_equal(needs->size.cpus, cases[i].cpus);
        assert_int_equal(needs->size.gpus, cases[i].gpus);
    }
}

static void routes_share_the_limits_of_their_queue(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hpc", SLURM "max_blocks = 9\n[queue a]\nmax_blocks = 1\n");
    rig_script(rig, "one", "-A one");
    rig_script(rig, "two", "-A two");
    rig_requests(rig);
    assert_int_equal(rig->blocks, 1);
}

static void what_a_batch_system_cannot_be_asked_for_is_not_dropped(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "grid", "provider = sge\n");
    rig_script(rig, "script", "-C haswell");
    assert_string_equal(rig_requests(rig), "");
    assert_says(rig_why_job(rig, "script"), "cannot ask for that constraint");
    rig_site(rig, "grid", "provider = sge\n[attributes]\nconstraint = haswell\n");
    assert_says(rig_requests(rig), "grid");
}

static void a_resource_of_a_whole_block_serves_one_task_at_a_time(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = 8;
    rig_site(rig, "hpc", SLURM "max_blocks = 1\n");
    rig_script(rig, "script", "--gres=nvme:10 -c2 -a 1-9");
    rig_requests(rig);
    assert_string_equal(block_route(rig, 1)->gres, "nvme:10");
    assert_int_equal(rig_block_info(rig, 1).ask.cpus, 2);
    rig_start_block(rig, 1, 0);
    assert_int_equal(rig->running.count, 1);
}

/* ---- Dependencies ---- */

static struct rig *rig_with_worker(void **state)
{
    struct rig *rig = *state;
    rig->node.cpus = 100;
    rig_site(rig, "hand", "provider = passive\nidle_timeout = 1h\n");
    rig_join_by_hand(rig, "hand", "a", NEVER_MS);
    return rig;
}

/* Each capital letter in options stands for the id of the job of that name. */
static void script_after(struct rig *rig, const char *name, const char *options)
{
    struct buf text = { 0 };
    for (const char *at = options; *at; at++) {
        if (strchr("ABC", *at))
            buf_printf(&text, "%u", rig_job_info(rig, (char[]){ *at, '\0' }).slurm_id);
        else
            buf_add(&text, at, 1);
    }
    rig_script(rig, name, buf_text(&text));
    buf_free(&text);
}

static void task_end(struct rig *rig, const char *name, uint32_t task, enum reason reason)
{
    size_t at = 0;
    while (at < rig->running.count &&
           (rig->running.items[at].id.run != rig_job_info(rig, name).run ||
            rig->running.items[at].id.task != task))
        at++;
    assert_true(at < rig->running.count);
    rig_end_attempt(rig, at, reason);
}

static void each_kind_of_dependency_has_slurms_meaning(void **state)
{
    /* The states while A and B run, once A has succeeded, and once B has failed. */
    static const struct {
        const char *dependency, *states;
    } cases[] = {
        { "after:A", "rrr" },
        { "afterok:A", "wrr" },
        { "afterok:A:B", "wwc" },
        { "afterany:A:B", "wwr" },
        { "B,A", "wwr" },
        { "afternotok:A", "wcc" },
        { "afternotok:B", "wwr" },
        { "afterok:A,afternotok:B", "wwr" },
        { "afterok:B?afterok:A", "wrr" },
        { "afternotok:A?afterok:B", "wwc" },
        { "aftercorr:A", "wrr" },
        { "afterok:12345", "ccc" },
        { "afterany:4100000000", "ccc" },
        { "afterok:A_3", "ccc" },
    };
    struct rig *rig = rig_with_worker(state);
    rig_script(rig, "A", "");
    rig_script(rig, "B", "");
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *options = xasprintf("-d %s", cases[i].dependency);
        script_after(rig, cases[i].dependency, options);
        free(options);
    }
    for (int step = 0; step < 3; step++) {
        for (size_t i = 0; i < COUNT_OF(cases); i++)
            if (*state_name(rig_job_info(rig, cases[i].dependency).state) != cases[i].states[step])
                fail_msg("%s at step %d: %s", cases[i].dependency, step,
                         rig_why_job(rig, cases[i].dependency));
        if (step < 2)
            task_end(rig, step ? "B" : "A", 0, step ? REASON_EXIT : REASON_NONE);
    }
    assert_says(rig_why_job(rig, "afterok:12345"), "job 12345, which is not in this queue");
    rig_job_verb(rig, "B", "retry");
    assert_state(rig, "afterok:A:B", STATE_WAITING);
}

static void tasks_follow_tasks(void **state)
{
    struct rig *rig = rig_with_worker(state);
    rig_script(rig, "A", "-a 1-3");
    script_after(rig, "each", "-a 2-4 -d aftercorr:A");
    script_after(rig, "one", "-d afterok:A_2");
    task_end(rig, "A", 1, REASON_NONE);
    assert_state(rig, "one", STATE_RUNNING);
    assert_int_equal(rig_job_info(rig, "each").tasks[STATE_RUNNING], 1);
    task_end(rig, "A", 2, REASON_EXIT);
    assert_int_equal(rig_job_info(rig, "each").tasks[STATE_CANCELLED], 1);
    task_end(rig, "A", 0, REASON_NONE);
    assert_int_equal(rig_job_info(rig, "each").tasks[STATE_CANCELLED], 2);
}

static void a_singleton_waits_for_all_earlier_namesakes(void **state)
{
    struct rig *rig = rig_with_worker(state);
    rig_script(rig, "A", "-J x");
    rig_script(rig, "B", "-J x -d singleton");
    rig_script(rig, "C", "-J x -d singleton");
    rig_script(rig, "other", "-J y -d singleton");
    assert_int_equal(rig->running.count, 2);
    rig_job_verb(rig, "B", "cancel");
    assert_says(rig_why_job(rig, "C"), "job A, which has the same --job-name");
    task_end(rig, "A", 0, REASON_EXIT);
    assert_state(rig, "C", STATE_RUNNING);
}

static void a_delay_counts_from_the_start(void **state)
{
    struct rig *rig = rig_with_worker(state);
    rig_script(rig, "A", "--hold");
    script_after(rig, "B", "-d after:A+2");
    rig_pass(rig, MINUTE_MS);
    rig_job_verb(rig, "A", "release");
    task_end(rig, "A", 0, REASON_NONE);
    rig_pass(rig, 2 * MINUTE_MS - SECOND_MS);
    assert_state(rig, "B", STATE_WAITING);
    assert_int_equal(core_outlook(rig->core, rig->now_ms), OUTLOOK_BUSY);
    rig_pass(rig, SECOND_MS);
    assert_state(rig, "B", STATE_RUNNING);
}

/* ---- Ids and requeueing ---- */

static void every_task_is_found_by_its_id(void **state)
{
    struct rig *rig = *state;
    rig_job(rig, "first", "");
    rig_job(rig, "array", "array = 5-2004");
    rig_job(rig, "last", "");
    struct job_info array = rig_job_info(rig, "array");
    struct task_info info;
    uint32_t job, task;
    for (uint32_t each = 0; each < array.task_count; each++) {
        core_task(rig->core, array.run, each, &info);
        assert_true(core_find_slurm_id(rig->core, info.slurm_id, &job, &task));
        assert_true(job == array.id && task == each);
    }
    assert_int_equal(info.slurm_id, array.slurm_id);
    assert_false(
        core_find_slurm_id(rig->core, rig_job_info(rig, "last").slurm_id + 1, &job, &task));
    assert_false(core_find_slurm_id(rig->core, SLURM_ID_FIRST - 1, &job, &task));
}

static void ids_that_are_in_use_are_not_given_again(void **state)
{
    struct rig *rig = *state;
    rig_job(rig, "old", "");
    while (core_new_slurm_ids(rig->core, MAX_TASKS) < SLURM_ID_LAST - 2 * MAX_TASKS)
        continue;
    rig_job(rig, "new", "array = 1-10000000");
    assert_int_equal(rig_job_info(rig, "new").slurm_id, rig_job_info(rig, "old").slurm_id + 1);
}

static void a_requeued_task_runs_again_however_it_ends(void **state)
{
    struct rig *rig = rig_with_worker(state);
    rig->is_deaf = true;
    rig_script(rig, "A", "");
    script_after(rig, "B", "-d afterany:A");
    for (enum reason reason = REASON_NONE; reason <= REASON_TIMEOUT; reason++) {
        rig_job_verb(rig, "A", "requeue");
        task_end(rig, "A", 0, reason);
        assert_state(rig, "A", STATE_RUNNING);
    }
    rig_job_verb(rig, "A", "requeue hold");
    task_end(rig, "A", 0, REASON_USER);
    assert_state(rig, "A", STATE_HELD);
    assert_state(rig, "B", STATE_WAITING);
    rig_job_verb(rig, "A", "release");
    rig_job_verb(rig, "A", "requeue hold");
    rig_job_verb(rig, "A", "release");
    task_end(rig, "A", 0, REASON_USER);
    assert_state(rig, "A", STATE_RUNNING);
    rig_job_verb(rig, "A", "requeue");
    rig_job_verb(rig, "A", "cancel");
    task_end(rig, "A", 0, REASON_USER);
    assert_state(rig, "A", STATE_CANCELLED);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_partition_that_no_site_has_is_asked_for),
        RIG_TEST(no_task_runs_at_the_cost_of_another_project),
        RIG_TEST(any_task_fills_a_gap_on_special_nodes),
        RIG_TEST(a_site_that_has_the_account_is_the_only_one_asked),
        RIG_TEST(a_refused_account_holds_up_no_other_task),
        RIG_TEST(gpus_alone_take_the_fewest_nodes),
        RIG_TEST(routes_share_the_limits_of_their_queue),
        RIG_TEST(what_a_batch_system_cannot_be_asked_for_is_not_dropped),
        RIG_TEST(a_resource_of_a_whole_block_serves_one_task_at_a_time),
        RIG_TEST(each_kind_of_dependency_has_slurms_meaning),
        RIG_TEST(tasks_follow_tasks),
        RIG_TEST(a_singleton_waits_for_all_earlier_namesakes),
        RIG_TEST(a_delay_counts_from_the_start),
        RIG_TEST(every_task_is_found_by_its_id),
        RIG_TEST(ids_that_are_in_use_are_not_given_again),
        RIG_TEST(a_requeued_task_runs_again_however_it_ends),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
