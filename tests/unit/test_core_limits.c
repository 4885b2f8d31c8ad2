/* Requests fit what a batch system tells of its limits, and what its refusals and grants show. */
#include "tests/unit/rig.h"

#include <string.h>

#define SLURM "provider = slurm\nmax_blocks = 4\n"

#define assert_requests(rig, expected) assert_string_equal(rig_requests(rig), expected)
#define assert_lacks(text, part) assert_null(strstr(text, part))

static void add_nodes(struct rig *rig, int count, int cpus, int64_t gigabytes, int gpus)
{
    struct node_size size = { cpus, gpus, gigabytes * GIB };
    queue_add_nodes(&rig->facts, (struct node_kind){ size, .threads = 2, .count = count });
}

/* Its nodes are what the rig's workers find, unless the test has added others. */
static struct rig *centre(void **state, enum limit_kind kind, int64_t value, const char *keys)
{
    struct rig *rig = *state;
    if (!rig->facts.kind_count)
        add_nodes(rig, 100, 4, 16, 0);
    if (value)
        limit_tighten(&rig->facts, kind, value, "a rule");
    rig_site(rig, "hpc", keys);
    return rig;
}

static struct rig *plain_centre(void **state, const char *job_keys)
{
    struct rig *rig = centre(state, 0, 0, SLURM);
    rig_job(rig, "work", job_keys);
    rig_requests(rig);
    return rig;
}

static struct block_info last_block(struct rig *rig)
{
    return rig_block_info(rig, rig->blocks);
}

static void refuse(struct rig *rig, enum batch_cause cause)
{
    rig_tell(rig, rig->blocks,
             (struct block_news){ BATCH_REFUSED, .words = "no", .cause = cause, .is_final = true });
}

static void keep_queued(struct rig *rig, enum batch_cause cause)
{
    rig_tell(rig, rig->blocks,
             (struct block_news){ BATCH_QUEUED, .words = "wait", .cause = cause });
}

static void assert_unharmed(struct rig *rig)
{
    assert_int_equal(rig_site_info(rig, "hpc").state, SITE_READY);
    assert_true(rig_site_info(rig, "hpc").score >= 0);
}

static void assert_stuck(struct rig *rig, const char *because)
{
    assert_requests(rig, "");
    assert_says(rig_why_job(rig, "work"), because);
    assert_int_equal(core_outlook(rig->core, rig->now_ms), OUTLOOK_STUCK);
}

/* ---- What is told ---- */

static void a_time_limit_bounds_blocks_and_is_shown_with_its_source(void **state)
{
    struct rig *rig = centre(state, LIMIT_TIME, 30 * MINUTE_MS, SLURM);
    rig_job(rig, "work", "walltime = 1h");
    assert_stuck(rig, "allows 30m (a rule)");
    rig_job(rig, "open", "");
    assert_requests(rig, "hpc 1x30m");
    assert_says(rig_plan(rig, "hpc"), "at most 30m a block (a rule)");
    assert_says(rig_plan(rig, "hpc"), "100 nodes of 4 cpus and 16G of memory, with 2 threads");
}

static void a_block_is_no_smaller_than_the_least(void **state)
{
    struct rig *rig = *state;
    limit_tighten(&rig->facts, LIMIT_LEAST_TIME, HOUR_MS, "a rule");
    centre(state, LIMIT_LEAST_NODES, 3, SLURM "max_nodes = 2");
    rig_job(rig, "work", "walltime = 1m");
    assert_stuck(rig, "at least 3 nodes a block (a rule), but its `max_nodes` allows 2");
    rig_site(rig, "hpc", SLURM);
    assert_requests(rig, "hpc 3x60m");
}

static void least_cpus_take_more_of_a_node_and_then_more_nodes(void **state)
{
    struct rig *rig = centre(state, LIMIT_LEAST_CPUS, 6, SLURM "cpus_per_node = 1");
    rig_job(rig, "work", "walltime = 1h");
    assert_requests(rig, "hpc 2x62m");
    assert_int_equal(last_block(rig).ask.cpus, 3);
}

static void a_cap_below_a_node_gets_part_of_one(void **state)
{
    struct rig *rig = centre(state, LIMIT_USER_CPUS, 2, SLURM);
    rig_job(rig, "work", "cpus = 3");
    assert_stuck(rig, "may have at most 2 cpus at once (a rule)");
    rig_job(rig, "many", "array = 1-100");
    assert_requests(rig, "hpc 1x1440m");
    assert_int_equal(last_block(rig).ask.cpus, 2);
    assert_int_equal(last_block(rig).ask.memory_bytes, 8 * GIB);
    assert_says(rig_plan(rig, "hpc"), "has all that its batch system allows: at most 2 cpus");
}

static void a_miss_names_what_makes_the_block_larger_than_its_task(void **state)
{
    struct rig *rig = *state;
    limit_tighten(&rig->facts, LIMIT_LEAST_NODES, 2, "another");
    limit_tighten(&rig->facts, LIMIT_CPU_MEMORY, GIB, "a third");
    centre(state, LIMIT_USER_CPUS, 1, SLURM);
    rig_job(rig, "work", "memory = 2G");
    assert_stuck(rig, "would be larger, to have at least 2 nodes a block (another)");
    assert_says(rig_why_job(rig, "work"), "at most 1G of memory a cpu (a third)");
    assert_says(rig_why_job(rig, "work"), "`cpus_per_node = 8` counts threads");
}

static void a_cap_overrides_cpus_per_node(void **state)
{
    struct rig *rig = centre(state, LIMIT_NODE_CPUS, 2, SLURM "cpus_per_node = 4");
    rig_job(rig, "work", "");
    rig_requests(rig);
    rig_start_block(rig, 1, 0);
    assert_int_equal(rig_worker_info(rig, 1).size.cpus, 2);
}

static void part_of_a_node_is_no_help_where_nodes_count_whole(void **state)
{
    ((struct rig *)*state)->facts.sharing = SHARING_NEVER;
    struct rig *rig = centre(state, LIMIT_USER_CPUS, 2, SLURM);
    rig_job(rig, "work", "");
    assert_stuck(rig, "its nodes count whole");
}

static void caps_on_all_jobs_bound_the_nodes_and_the_blocks(void **state)
{
    struct rig *rig = centre(state, LIMIT_USER_NODES, 5, SLURM "max_nodes = 2\nspread = 0");
    rig_job(rig, "work", "array = 1-100");
    assert_requests(rig, "hpc 2x1440m, hpc 2x1440m, hpc 1x1440m");
    rig->facts.limits[LIMIT_USER_NODES].value = 0;
    limit_tighten(&rig->facts, LIMIT_USER_SUBMITTED, 3, "a rule");
    rig_tell_facts(rig, "hpc");
    assert_requests(rig, "");
    assert_says(rig_plan(rig, "hpc"), "allows: at most 3 jobs queued or running (a rule)");
}

static void an_idle_block_that_holds_a_cap_makes_way_at_once(void **state)
{
    struct rig *rig = centre(state, LIMIT_USER_SUBMITTED, 1, SLURM "cpus_per_node = 1");
    rig_job(rig, "small", "walltime = 1m");
    rig_requests(rig);
    rig_start_block(rig, 1, 0);
    rig_job(rig, "long", "walltime = 5h");
    assert_requests(rig, "");
    rig_end_attempt(rig, 0, REASON_NONE);
    rig_pass(rig, 5 * SECOND_MS);
    assert_requests(rig, "hpc 1x302m");
}

static void a_budget_is_shared_by_all_blocks(void **state)
{
    struct rig *rig = centre(state, LIMIT_BUDGET, 300, SLURM);
    rig_job(rig, "work", "walltime = 6h");
    assert_stuck(rig, "300 cpu-minutes more in all (a rule); its block would last 6h2m");
    rig_job(rig, "many", "array = 1-1000\nwalltime = 1m");
    assert_requests(rig, "hpc 1x65m, hpc 1x10m");
}

static void a_task_must_fit_one_kind_of_node(void **state)
{
    add_nodes(*state, 1, 8, 8, 0);
    add_nodes(*state, 1, 2, 32, 0);
    struct rig *rig = centre(state, 0, 0, SLURM);
    rig_job(rig, "work", "cpus = 8\nmemory = 20G");
    assert_stuck(rig, "No site can run it: it needs 8 cpus and 20G of memory on one node");
    rig_job(rig, "both", "cpus = 8\nnodes = 2");
    assert_requests(rig, "");
    assert_says(rig_why_job(rig, "both"), "needs 2 nodes; site hpc has only 1 with 8 cpus");
    rig_job(rig, "gpu", "gpus = 1");
    assert_says(rig_why_job(rig, "gpu"), "Name a `queue` that has GPUs");
    rig_job(rig, "threads", "cpus = 16");
    assert_says(rig_why_job(rig, "threads"), "`cpus_per_node = 16` counts threads");
    rig_job(rig, "wide", "cpus = 4");
    rig_job(rig, "fat", "memory = 20G");
    assert_requests(rig, "hpc 1x1440m, hpc 1x1440m");
    assert_int_equal(rig_block_info(rig, 1).least.memory_bytes, 0);
    assert_int_equal(rig_block_info(rig, 2).least.cpus, 1);
}

static void more_memory_takes_more_cpus(void **state)
{
    struct rig *rig = centre(state, LIMIT_CPU_MEMORY, GIB, SLURM "cpus_per_node = 1");
    rig_job(rig, "work", "memory = 3G");
    rig_requests(rig);
    assert_int_equal(last_block(rig).ask.cpus, 3);
    assert_int_equal(last_block(rig).least.memory_bytes, 3 * GIB);
}

static void a_queue_that_demands_a_gpu_gets_one_for_any_task(void **state)
{
    add_nodes(*state, 2, 4, 16, 2);
    struct rig *rig = centre(state, LIMIT_LEAST_GPUS, 1, SLURM);
    rig_job(rig, "work", "");
    assert_requests(rig, "hpc 1x1440m");
    assert_int_equal(last_block(rig).least.gpus, 1);
    rig_start_block(rig, 1, 0);
    rig_pass(rig, HOUR_MS);
    assert_int_equal(last_block(rig).state, BLOCK_RUNNING);
}

static void blocks_end_before_a_reservation_if_their_tasks_fit(void **state)
{
    struct rig *rig = plain_centre(state, "");
    rig->facts.closures[0] =
        (struct closure){ rig->now_ms + 241 * MINUTE_MS, rig->now_ms + DAY_MS, "mend" };
    rig->facts.closure_count = 1;
    rig_tell_facts(rig, "hpc");
    assert_requests(rig, "hpc 1x180m");
    assert_int_equal(rig_block_info(rig, 1).state, BLOCK_CANCELLED);
    assert_says(rig_plan(rig, "hpc"), "(reservation mend)");
    rig_job(rig, "long", "walltime = 5h");
    assert_requests(rig, "hpc 1x302m");
    assert_says(rig_why_job(rig, "long"), "It cannot end before reservation mend begins");
    rig_job_verb(rig, "long", "cancel");
    rig_job_verb(rig, "work", "cancel");
    rig_site(rig, "hpc", SLURM "block_walltime = 8h");
    rig_site_verb(rig, "hpc", "probe");
    assert_requests(rig, "hpc 1x180m");
}

static void a_new_limit_replaces_the_blocks_that_break_it(void **state)
{
    struct rig *rig = plain_centre(state, "");
    limit_tighten(&rig->facts, LIMIT_TIME, HOUR_MS, "a rule");
    rig_tell_facts(rig, "hpc");
    assert_requests(rig, "hpc 1x60m");
}

/* ---- What refusals teach ---- */

static void three_refusals_lead_from_a_day_to_half_an_hour(void **state)
{
    struct rig *rig = plain_centre(state, "");
    const char *steps[] = { "hpc 1x720m", "hpc 1x120m", "hpc 1x30m" };
    for (size_t i = 0; i < COUNT_OF(steps); i++) {
        refuse(rig, CAUSE_TOO_LONG);
        assert_requests(rig, steps[i]);
    }
    assert_unharmed(rig);
    assert_says(rig_plan(rig, "hpc"), "block 3 was refused with 2h a block, so it asks for 30m");
    rig_job(rig, "hour", "walltime = 1h");
    rig_pass(rig, 2 * MINUTE_MS);
    assert_requests(rig, "hpc 1x62m");
}

static void a_task_beyond_a_hidden_limit_waits_for_the_user_or_a_day(void **state)
{
    struct rig *rig = plain_centre(state, "walltime = 3h");
    refuse(rig, CAUSE_TOO_LONG);
    assert_requests(rig, "hpc 1x180m");
    refuse(rig, CAUSE_TOO_LONG);
    assert_stuck(rig, "(block 2 was refused with 3h a block).\nThe batch system says:\n    no");
    rig_pass(rig, DAY_MS - MINUTE_MS);
    assert_requests(rig, "");
    rig_pass(rig, MINUTE_MS);
    assert_requests(rig, "hpc 1x182m");
}

static void restore_record(void *core, const struct record *record)
{
    struct error error;
    assert_int_equal(core_restore(core, record, &error), 0);
}

static void a_lesson_outlasts_the_mount_but_not_an_edit(void **state)
{
    struct rig *rig = plain_centre(state, "");
    refuse(rig, CAUSE_TOO_LONG);
    rig_requests(rig);
    uint32_t site = rig_site_info(rig, "hpc").id;
    struct core *next = core_new();
    core_site_set_file(rig->core, site, (struct file_facts){ 0 });
    core_take_records(rig->core, restore_record, next);
    core_resume(next, rig->now_ms);
    buf_clear(&rig->text);
    core_explain_plan(next, rig->now_ms, site, &rig->text);
    core_free(next);
    assert_says(buf_text(&rig->text), "so it asks for 12h");
    rig_site(rig, "hpc", SLURM "qos = long");
    assert_requests(rig, "hpc 1x1440m");
}

static void a_limit_that_is_then_told_replaces_the_guess(void **state)
{
    struct rig *rig = plain_centre(state, "");
    refuse(rig, CAUSE_TOO_LONG);
    limit_tighten(&rig->facts, LIMIT_TIME, 20 * HOUR_MS, "a rule");
    rig_tell_facts(rig, "hpc");
    assert_requests(rig, "hpc 1x1200m");
}

static void each_cause_changes_its_own_measure(void **state)
{
    add_nodes(*state, 100, 4, 16, 2);
    struct rig *rig = plain_centre(state, "walltime = 1m");
    refuse(rig, CAUSE_TOO_SHORT);
    assert_requests(rig, "hpc 1x30m");
    refuse(rig, CAUSE_TOO_MUCH_MEMORY);
    rig_requests(rig);
    assert_int_equal(last_block(rig).ask.memory_bytes, 8 * GIB);
    refuse(rig, CAUSE_TOO_MANY_CPUS);
    rig_requests(rig);
    assert_int_equal(last_block(rig).ask.cpus, 2);
    refuse(rig, CAUSE_NEEDS_GPU);
    rig_requests(rig);
    assert_int_equal(last_block(rig).least.gpus, 1);
    refuse(rig, CAUSE_NODE_COUNT);
    assert_requests(rig, "hpc 2x30m");
    assert_unharmed(rig);
}

static void too_many_cpus_may_be_a_charge_for_memory_too(void **state)
{
    struct rig *rig = plain_centre(state, "cpus = 4\nmemory = 5G");
    for (int gigabytes = 8; gigabytes >= 5; gigabytes -= 3) {
        refuse(rig, CAUSE_TOO_MANY_CPUS);
        assert_requests(rig, "hpc 1x1440m");
        assert_int_equal(last_block(rig).ask.memory_bytes, gigabytes * GIB);
    }
    refuse(rig, CAUSE_TOO_MANY_CPUS);
    assert_stuck(rig, "needs a block like block 3");
}

static void a_hidden_budget_makes_blocks_smaller(void **state)
{
    struct rig *rig = plain_centre(state, "");
    keep_queued(rig, CAUSE_BUDGET);
    assert_requests(rig, "hpc 1x360m");
}

static void one_block_goes_ahead_while_limits_may_be_hidden(void **state)
{
    strcpy(((struct rig *)*state)->facts.unread, "nobody answered");
    struct rig *rig = centre(state, 0, 0, SLURM "max_nodes = 4\nspread = 0");
    rig_job(rig, "work", "array = 1-32");
    assert_requests(rig, "hpc 4x1440m");
    refuse(rig, CAUSE_TOO_MANY_NODES);
    assert_requests(rig, "hpc 2x1440m");
    rig_pass(rig, 2 * MINUTE_MS);
    assert_requests(rig, "hpc 2x1440m, hpc 2x1440m, hpc 2x1440m");
    assert_says(rig_plan(rig, "hpc"), "there may be other limits: nobody answered");
}

static void a_block_that_waits_for_its_size_is_replaced_while_that_helps(void **state)
{
    struct rig *rig = plain_centre(state, "cpus = 2");
    keep_queued(rig, CAUSE_TOO_MANY_CPUS);
    assert_requests(rig, "hpc 1x1440m");
    assert_int_equal(last_block(rig).ask.cpus, 2);
    keep_queued(rig, CAUSE_TOO_MANY_CPUS);
    rig_pass(rig, 3 * HOUR_MS);
    assert_requests(rig, "");
    assert_int_equal(last_block(rig).state, BLOCK_QUEUED);
}

static void a_block_that_waits_for_the_sites_own_keeps_its_place(void **state)
{
    struct rig *rig = plain_centre(state, "array = 1-8");
    rig_start_block(rig, 1, 0);
    keep_queued(rig, CAUSE_TOO_MANY_CPUS);
    assert_requests(rig, "");
}

static void a_probe_learns_as_other_blocks_do(void **state)
{
    struct rig *rig = centre(state, 0, 0, SLURM);
    rig_site_verb(rig, "hpc", "probe");
    rig_requests(rig);
    keep_queued(rig, CAUSE_TOO_MANY_CPUS);
    assert_requests(rig, "hpc 1x3m");
    refuse(rig, CAUSE_TOO_FEW_NODES);
    assert_requests(rig, "hpc 2x3m");
    rig_start_block(rig, 3, 0);
    assert_says(rig_why_site(rig, "hpc"), "it succeeded");
}

static void one_job_too_many_is_not_sent_again(void **state)
{
    struct rig *rig = plain_centre(state, "array = 1-12");
    rig_tell(rig, 3, (struct block_news){ BATCH_REFUSED, .cause = CAUSE_TOO_MANY_JOBS });
    rig_pass(rig, 10 * MINUTE_MS);
    assert_requests(rig, "");
    assert_unharmed(rig);
    rig_tell(rig, 1, (struct block_news){ .state = BATCH_GONE, .cause = CAUSE_PREEMPTED });
    assert_requests(rig, "hpc 1x1440m");
}

static void a_hidden_reservation_is_forgotten_after_an_hour(void **state)
{
    struct rig *rig = plain_centre(state, "");
    keep_queued(rig, CAUSE_RESERVATION);
    assert_requests(rig, "hpc 1x720m");
    rig_pass(rig, HOUR_MS);
    assert_lacks(rig_plan(rig, "hpc"), "could not start");
}

static void a_demand_for_a_key_stops_the_site_until_it_is_edited(void **state)
{
    struct rig *rig = plain_centre(state, "");
    rig_tell(rig, 1,
             (struct block_news){ BATCH_REFUSED, .words = "Choose one.", .cause = CAUSE_NEEDS_KEY,
                                  .is_final = true, .key = "constraint" });
    rig_pass(rig, 6 * HOUR_MS);
    assert_stuck(rig,
                 "set `constraint` in sites/hpc.site.\nThe batch system says:\n    Choose one.");
    assert_says(rig_why_site(rig, "hpc"), "set `constraint`");
    rig_site(rig, "hpc", SLURM "constraint = cpu");
    assert_requests(rig, "hpc 1x1440m");
}

static void a_node_that_does_not_exist_keeps_out_only_its_own_tasks(void **state)
{
    struct rig *rig = plain_centre(state, "cpus = 4");
    refuse(rig, CAUSE_NO_SUCH_NODE);
    assert_stuck(rig, "needs a block like block 1");
    rig_job(rig, "small", "");
    assert_requests(rig, "hpc 1x1440m");
}

static void a_refusal_that_teaches_nothing_only_backs_off(void **state)
{
    struct rig *rig = plain_centre(state, "");
    refuse(rig, CAUSE_UNKNOWN);
    assert_int_equal(rig_site_info(rig, "hpc").state, SITE_BACKOFF);
    rig_pass(rig, 5 * SECOND_MS);
    assert_requests(rig, "hpc 1x1440m");
    refuse(rig, CAUSE_HELD);
    rig_pass(rig, 10 * SECOND_MS);
    assert_requests(rig, "hpc 1x1440m");
}

static void a_held_block_waits_for_a_person(void **state)
{
    struct rig *rig = plain_centre(state, "");
    keep_queued(rig, CAUSE_HELD);
    assert_stuck(rig, "release it in the batch system");
}

static void an_edit_replaces_only_the_blocks_that_it_changes(void **state)
{
    struct rig *rig = plain_centre(state, "walltime = 1h");
    rig_site(rig, "hpc", SLURM "idle_timeout = 1h\nmax_time = 2h");
    assert_requests(rig, "");
    rig_site(rig, "hpc", SLURM "max_time = 1h");
    assert_requests(rig, "hpc 1x60m");
    rig_site(rig, "hpc", SLURM "max_time = 1h\naccount = other");
    assert_requests(rig, "hpc 1x60m");
}

/* ---- What is granted, and taken back ---- */

static void a_filter_that_shortens_a_block_is_quoted_and_believed(void **state)
{
    struct rig *rig = plain_centre(state, "walltime = 10m");
    rig_tell(rig, 1,
             (struct block_news){ BATCH_QUEUED, .notice = "Cut.", .walltime_ms = 20 * MINUTE_MS });
    assert_requests(rig, "");
    assert_says(rig_why_site(rig, "hpc"), "    Cut.\nThe batch system gave it 20m of the 52m");
    rig_job(rig, "long", "walltime = 1h");
    assert_requests(rig, "");
    assert_says(rig_why_job(rig, "long"), "block 1 was given only 20m");
}

static void a_worker_with_little_time_left_is_not_taken_to_be_slow(void **state)
{
    struct rig *rig = plain_centre(state, "");
    rig_pass(rig, 2 * DAY_MS);
    struct worker_hello hello = { 1, 1, .host = "n1", .size = rig->node,
                                  .time_left_ms = 5 * MINUTE_MS };
    cluster_say_hello(&rig->cluster, hello);
    assert_requests(rig, "hpc 1x5m");
    assert_unharmed(rig);
    assert_lacks(rig_why_site(rig, "hpc"), "start-up");
}

static void a_worker_that_offers_less_corrects_the_planner(void **state)
{
    struct rig *rig = plain_centre(state, "array = 1-4");
    rig->node = (struct node_size){ .cpus = 1, .memory_bytes = 64 * GIB };
    rig_start_block(rig, 1, 0);
    assert_int_equal(rig_worker_info(rig, 1).size.memory_bytes, 16 * GIB);
    assert_requests(rig, "hpc 1x1440m, hpc 1x1440m, hpc 1x1440m");
}

static void gpus_that_were_not_granted_are_not_asked_for_again(void **state)
{
    struct rig *rig = centre(state, 0, 0, SLURM "gpus_per_node = 2");
    rig_job(rig, "work", "gpus = 1");
    rig_requests(rig);
    struct worker_hello hello = {
        1, 1, .host = "n1", .size = rig->node, .is_denied_gpus = true, .time_left_ms = DAY_MS
    };
    cluster_say_hello(&rig->cluster, hello);
    rig_tell_facts(rig, "hpc");
    rig_pass(rig, HOUR_MS);
    assert_stuck(rig, "Block 1 was given no GPUs a node");
}

static void preemption_costs_nothing_even_if_it_is_told_late(void **state)
{
    struct rig *rig = plain_centre(state, "");
    for (uint32_t block = 1; block <= 16; block++) {
        rig_start_block(rig, block, 0);
        rig_end_attempt(rig, 0, REASON_LOST);
        cluster_say_bye(&rig->cluster, block, block % 2 ? DEPARTURE_KILLED : DEPARTURE_PREEMPTED);
        rig_tell(rig, block, (struct block_news){ BATCH_GONE, .cause = CAUSE_PREEMPTED });
        assert_int_equal(rig_block_info(rig, block).state, BLOCK_DONE);
        assert_unharmed(rig);
        assert_requests(rig, "hpc 1x1440m");
    }
}

static void a_node_that_is_taken_away_is_lost_at_once(void **state)
{
    struct rig *rig = centre(state, 0, 0, "provider = slurm\nmax_blocks = 1");
    rig_job(rig, "work", "nodes = 2");
    rig_requests(rig);
    rig_start_block(rig, 1, 0);
    rig_tell(rig, 1,
             (struct block_news){ BATCH_RUNNING, .cause = CAUSE_NODE_LOST, .lost_hosts = "n7,n2" });
    assert_int_equal(rig_worker_info(rig, 2).state, WORKER_LOST);
    assert_int_equal(rig_job_info(rig, "work").state, STATE_QUEUED);
    rig_pass(rig, SECOND_MS);
    assert_requests(rig, "hpc 2x1440m");
    assert_unharmed(rig);
}

static void a_cause_that_is_told_replaces_the_guess(void **state)
{
    struct rig *rig = plain_centre(state, "");
    rig_start_block(rig, 1, 0);
    rig_tell(rig, 1, (struct block_news){ BATCH_GONE, .cause = CAUSE_OUT_OF_MEMORY });
    assert_says(rig_why_site(rig, "hpc"), "ended it for using too much memory");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(a_time_limit_bounds_blocks_and_is_shown_with_its_source),
        RIG_TEST(a_block_is_no_smaller_than_the_least),
        RIG_TEST(least_cpus_take_more_of_a_node_and_then_more_nodes),
        RIG_TEST(a_cap_below_a_node_gets_part_of_one),
        RIG_TEST(a_miss_names_what_makes_the_block_larger_than_its_task),
        RIG_TEST(a_cap_overrides_cpus_per_node),
        RIG_TEST(part_of_a_node_is_no_help_where_nodes_count_whole),
        RIG_TEST(caps_on_all_jobs_bound_the_nodes_and_the_blocks),
        RIG_TEST(an_idle_block_that_holds_a_cap_makes_way_at_once),
        RIG_TEST(a_budget_is_shared_by_all_blocks),
        RIG_TEST(a_task_must_fit_one_kind_of_node),
        RIG_TEST(more_memory_takes_more_cpus),
        RIG_TEST(a_queue_that_demands_a_gpu_gets_one_for_any_task),
        RIG_TEST(blocks_end_before_a_reservation_if_their_tasks_fit),
        RIG_TEST(a_new_limit_replaces_the_blocks_that_break_it),
        RIG_TEST(three_refusals_lead_from_a_day_to_half_an_hour),
        RIG_TEST(a_task_beyond_a_hidden_limit_waits_for_the_user_or_a_day),
        RIG_TEST(a_lesson_outlasts_the_mount_but_not_an_edit),
        RIG_TEST(a_limit_that_is_then_told_replaces_the_guess),
        RIG_TEST(each_cause_changes_its_own_measure),
        RIG_TEST(too_many_cpus_may_be_a_charge_for_memory_too),
        RIG_TEST(a_hidden_budget_makes_blocks_smaller),
        RIG_TEST(one_block_goes_ahead_while_limits_may_be_hidden),
        RIG_TEST(a_block_that_waits_for_its_size_is_replaced_while_that_helps),
        RIG_TEST(a_block_that_waits_for_the_sites_own_keeps_its_place),
        RIG_TEST(a_probe_learns_as_other_blocks_do),
        RIG_TEST(one_job_too_many_is_not_sent_again),
        RIG_TEST(a_hidden_reservation_is_forgotten_after_an_hour),
        RIG_TEST(a_demand_for_a_key_stops_the_site_until_it_is_edited),
        RIG_TEST(a_node_that_does_not_exist_keeps_out_only_its_own_tasks),
        RIG_TEST(a_refusal_that_teaches_nothing_only_backs_off),
        RIG_TEST(a_held_block_waits_for_a_person),
        RIG_TEST(an_edit_replaces_only_the_blocks_that_it_changes),
        RIG_TEST(a_filter_that_shortens_a_block_is_quoted_and_believed),
        RIG_TEST(a_worker_with_little_time_left_is_not_taken_to_be_slow),
        RIG_TEST(a_worker_that_offers_less_corrects_the_planner),
        RIG_TEST(gpus_that_were_not_granted_are_not_asked_for_again),
        RIG_TEST(preemption_costs_nothing_even_if_it_is_told_late),
        RIG_TEST(a_node_that_is_taken_away_is_lost_at_once),
        RIG_TEST(a_cause_that_is_told_replaces_the_guess),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
