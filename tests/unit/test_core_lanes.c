/* Which tasks are sent ahead, how many, and what takes them back. */
#include "tests/unit/rig.h"

#include "pilotfs/inspect.h"

#include <stdlib.h>
#include <string.h>

#define SITE "provider = passive\nmax_blocks = 10\npreempt_after = 2s\n"
#define FIRST_WORKER 1

/* What the first worker has been told. */
static struct {
    VEC(struct attempt_id) ahead;
    uint32_t number, messages, messages_before_lead, recalls;
    bool (*start)(struct link *, uint32_t, const struct launch *, const struct message *);
    bool (*send)(struct link *, uint32_t, const struct message *);
} lane;

static bool start_take(struct link *link, uint32_t worker, const struct launch *launch,
                       const struct message *start)
{
    if (start->kind != MESSAGE_AHEAD)
        return lane.start(link, worker, launch, start);
    lane.messages++;
    lane.number = start->lane;
    for (struct message batch = *start; batch.start.ahead.count;
         batch_advance(&batch.attempt, &batch.start))
        *VEC_PUSH(&lane.ahead) = batch.attempt;
    return true;
}

static bool order_take(struct link *link, uint32_t worker, const struct message *order)
{
    lane.recalls += order->kind == MESSAGE_RECALL;
    if (order->kind == MESSAGE_LEAD)
        lane.messages_before_lead = lane.messages;
    return lane.send(link, worker, order);
}

static int set_up(void **state)
{
    rig_set_up(state);
    struct rig *rig = *state;
    struct link_ops *ops = &rig->cluster.link_ops;
    lane = (__typeof__(lane)){ .start = ops->start, .send = ops->send };
    ops->start = start_take;
    ops->send = order_take;
    rig->node.cpus = 2;
    rig_site(rig, "lab", SITE);
    return 0;
}

static int tear_down(void **state)
{
    free(lane.ahead.items);
    return rig_tear_down(state);
}

/* The oldest running task succeeds, and the lane's first takes its room if it may. */
static void succeed(struct rig *rig, int64_t held_us, bool passes_room_on)
{
    struct rig_attempt *ended = rig->running.items;
    struct message result = { MESSAGE_RESULT, ended->id, .outcome.elapsed_ms = held_us / 1000,
                              .times = { held_us, rig->now_ms } };
    memmove(ended, ended + 1, --rig->running.count * sizeof *ended);
    if (passes_room_on) {
        result.next.id = lane.ahead.items[0];
        memmove(lane.ahead.items, lane.ahead.items + 1, --lane.ahead.count * sizeof result.next.id);
        *VEC_PUSH(&rig->running) = (struct rig_attempt){ result.next.id, .worker = FIRST_WORKER };
    }
    rig->cluster.link_events->message(rig->cluster.service, FIRST_WORKER, &result);
    rig_pass(rig, 0);
}

static void answer_recall(struct rig *rig)
{
    assert_int_equal(lane.recalls, 1);
    lane.ahead.count = lane.recalls = 0;
    struct message answer = { MESSAGE_RETURNED, .untold_count = 0, .lane = lane.number };
    rig->cluster.link_events->message(rig->cluster.service, FIRST_WORKER, &answer);
    rig_pass(rig, 0);
}

/* Returns how many tasks are ahead once the first two have ended. */
static size_t warm_up(struct rig *rig, const char *keys, int64_t held_us, int64_t delay_ms,
                      int64_t time_left_ms)
{
    rig_join_by_hand(rig, "lab", "n1", time_left_ms);
    rig_job(rig, "work", keys);
    rig_pass(rig, held_us / 1000 + delay_ms);
    succeed(rig, held_us, false);
    succeed(rig, held_us, false);
    return lane.ahead.count;
}

static void a_lane_covers_the_delay_and_is_one_message(void **state)
{
    struct rig *rig = *state;
    assert_in_range(warm_up(rig, "array = 1-100000\n", 20, 50, NEVER_MS), 1000, 2000);
    assert_int_equal(lane.messages, 1);
    assert_int_equal(lane.messages_before_lead, 0);
    assert_int_equal(rig_summary(rig).tasks[STATE_QUEUED], 100000 - 4);
    assert_int_equal(rig_job_info(rig, "work").attempts, 4);
    for (int i = 0; i < 800; i++)
        succeed(rig, 20, true);
    assert_in_range(lane.ahead.count, 2 * 2500, 16384);
}

static void tasks_that_dwarf_the_delay_get_none(void **state)
{
    assert_int_equal(warm_up(*state, "array = 1-100\n", 100 * 1000, 2, NEVER_MS), 0);
}

static void tasks_that_must_not_run_twice_get_none(void **state)
{
    assert_int_equal(warm_up(*state, "array = 1-100\nrerun = no\n", 1000, 50, NEVER_MS), 0);
}

static void none_is_sent_that_the_lease_would_leave_too_little_time(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "lab", SITE "reserve = 1m\n");
    assert_int_equal(
        warm_up(rig, "array = 1-100\nwalltime = 10m\n", 1000, 50, 11 * MINUTE_MS + 200), 0);
    assert_int_equal(rig->running.count, 2);
}

static void a_lane_that_stands_still_is_taken_back(void **state)
{
    struct rig *rig = *state;
    assert_true(warm_up(rig, "array = 1-100\n", 1000, 1, NEVER_MS));
    rig_pass(rig, 200);
    assert_int_equal(lane.recalls, 0);
    rig_pass(rig, 300);
    answer_recall(rig);
    assert_int_equal(lane.ahead.count, 0);
}

static void room_elsewhere_takes_it_back_at_once(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(warm_up(rig, "array = 1-10\n", 1000, 50, NEVER_MS), 6);
    rig_join_by_hand(rig, "lab", "n2", NEVER_MS);
    assert_int_equal(rig->running.count, 2);
    answer_recall(rig);
    assert_int_equal(rig->running.count, 4);
    assert_int_equal(lane.ahead.count, 2); /* its share of the rest */
}

static void only_a_job_that_comes_first_and_could_run_there_takes_it_back(void **state)
{
    struct rig *rig = *state;
    assert_true(warm_up(rig, "array = 1-100\n", 1000, 50, NEVER_MS));
    rig_job(rig, "later", "memory = 1G\n");
    rig_job(rig, "huge", "priority = 1\ncpus = 3\n");
    assert_int_equal(lane.recalls, 0);
    rig_job(rig, "urgent", "priority = 1\n");
    answer_recall(rig);
    succeed(rig, 1000, false);
    assert_int_equal(rig_job_info(rig, "urgent").state, STATE_RUNNING);
}

static void a_wide_task_gets_its_reservation_beside_a_lane_that_never_ends(void **state)
{
    struct rig *rig = *state;
    assert_true(warm_up(rig, "array = 1-100000\n", 40 * 1000, 1, NEVER_MS));
    rig_job(rig, "wide", "cpus = 2\n");
    int64_t since_ms = rig->now_ms;
    while (!lane.recalls && rig->now_ms < since_ms + MINUTE_MS) {
        rig_pass(rig, 20);
        succeed(rig, 40 * 1000, lane.ahead.count > 0);
    }
    assert_in_range(rig->now_ms - since_ms, 2 * SECOND_MS, 3 * SECOND_MS);
    answer_recall(rig);
    succeed(rig, 1000, false);
    assert_says(buf_text(&rig->log), "reserved");
    assert_int_equal(lane.ahead.count, 0);
}

static void a_paused_site_gives_its_lanes_back(void **state)
{
    struct rig *rig = *state;
    assert_true(warm_up(rig, "array = 1-100\n", 1000, 50, NEVER_MS));
    rig_site_verb(rig, "lab", "pause");
    uint64_t ticket = core_lanes_review(rig->core, rig->now_ms);
    rig_pass(rig, 0);
    assert_true(core_lanes_may_begin(rig->core, rig->now_ms, ticket));
    answer_recall(rig);
    assert_false(core_lanes_may_begin(rig->core, rig->now_ms, ticket));
}

static void a_cancel_waits_to_hear_which_had_begun(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(warm_up(rig, "array = 1-10\n", 1000, 50, NEVER_MS), 6);
    rig->is_deaf = true;
    rig_job_verb(rig, "work", "cancel");
    struct buf why = { 0 };
    core_explain_job(rig->core, rig->now_ms, rig_job_info(rig, "work").run, 9, &why);
    assert_says(buf_text(&why), "cancelled once that worker has said whether it began");
    buf_free(&why);
    for (int i = 0; i < 3; i++)
        succeed(rig, 1000, i == 0);
    answer_recall(rig);
    struct job_info job = rig_job_info(rig, "work");
    assert_int_equal(job.state, STATE_CANCELLED);
    assert_int_equal(job.tasks[STATE_DONE], 5);
    assert_int_equal(job.attempts, 5);
}

/* As when a power cut has taken the record that it left the lane, and was started directly. */
static void a_task_that_a_hello_lists_and_no_result_names_runs_anew(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(warm_up(rig, "array = 1-10\n", 1000, 50, NEVER_MS), 6);
    struct attempt_id listed[] = { rig->running.items[0].id, rig->running.items[1].id,
                                   lane.ahead.items[0] };
    core_worker_away(rig->core, rig->now_ms, FIRST_WORKER);
    rig_pass(rig, 0);
    lane.recalls = 0;
    cluster_say_hello(&rig->cluster, (struct worker_hello){
                                         rig->cluster.last_token, .site = "lab", .host = "n1",
                                         .size = rig->node, .time_left_ms = NEVER_MS,
                                         .attempts = listed, .attempt_count = COUNT_OF(listed) });
    rig_pass(rig, 0);
    answer_recall(rig);
    assert_int_equal(lane.ahead.count, 6);
    assert_int_equal(lane.ahead.items[0].task, listed[2].task);
    assert_int_equal(lane.ahead.items[0].number, 2);
}

static void tasks_in_a_lane_still_call_for_a_block(void **state)
{
    struct rig *rig = *state;
    assert_int_equal(warm_up(rig, "array = 1-10\nwalltime = 1h\n", 1000, 50, NEVER_MS), 6);
    core_worker_away(rig->core, rig->now_ms, FIRST_WORKER);
    rig_site(rig, "batch", "provider = slurm\n");
    assert_says(rig_requests(rig), "batch");
}

static void add_job_with(struct rig *rig, int number, int mib)
{
    char *name = xasprintf("j%d", number);
    char *keys = xasprintf("memory = %dM\nwalltime = %dm\n", mib, 100 - number);
    rig_job(rig, name, keys);
    free(name);
    free(keys);
}

static void jobs_with_their_own_needs_share_a_lane_as_far_as_memory_allows(void **state)
{
    struct rig *rig = *state;
    for (int number = 0; number < 30; number++)
        add_job_with(rig, number, number == 9 ? 9000 : 1000 + number); /* two would not fit */
    rig_join_by_hand(rig, "lab", "n1", NEVER_MS);
    for (int i = 0; i < 2; i++) {
        rig_pass(rig, 50);
        succeed(rig, 1000, false);
    }
    assert_int_equal(lane.ahead.count, 5);
    for (size_t i = 0; i < lane.ahead.count; i++)
        assert_int_equal(run_job(lane.ahead.items[i].run), rig_job_info(rig, "j4").id + i);
    succeed(rig, 1000, true);
    assert_int_equal(rig_job_info(rig, "j4").state, STATE_RUNNING);
    assert_int_equal(rig_job_info(rig, "j9").state, STATE_QUEUED);
}

static void tasks_with_keys_of_their_own_get_none(void **state)
{
    struct rig *rig = *state;
    rig_job(rig, "work", "array = 1-40\n");
    struct job_spec spec;
    struct error error;
    assert_int_equal(job_spec_parse(SUFFIX_JOB, bytes_of("command = other\n"), NULL, &spec, &error),
                     0);
    for (uint32_t task = 0; task < 40; task++)
        core_job_change(rig->core, rig->now_ms, rig_job_info(rig, "work").run, task, &spec);
    job_spec_free(&spec);
    rig_join_by_hand(rig, "lab", "n1", NEVER_MS);
    for (int i = 0; i < 4; i++) {
        rig_pass(rig, 50);
        succeed(rig, 1000, false);
    }
    assert_int_equal(lane.ahead.count, 0);
}

#define LANE_TEST(test) cmocka_unit_test_setup_teardown(test, set_up, tear_down)

int main(void)
{
    const struct CMUnitTest tests[] = {
        LANE_TEST(a_lane_covers_the_delay_and_is_one_message),
        LANE_TEST(tasks_that_dwarf_the_delay_get_none),
        LANE_TEST(tasks_that_must_not_run_twice_get_none),
        LANE_TEST(none_is_sent_that_the_lease_would_leave_too_little_time),
        LANE_TEST(a_lane_that_stands_still_is_taken_back),
        LANE_TEST(room_elsewhere_takes_it_back_at_once),
        LANE_TEST(only_a_job_that_comes_first_and_could_run_there_takes_it_back),
        LANE_TEST(a_wide_task_gets_its_reservation_beside_a_lane_that_never_ends),
        LANE_TEST(a_paused_site_gives_its_lanes_back),
        LANE_TEST(a_cancel_waits_to_hear_which_had_begun),
        LANE_TEST(a_task_that_a_hello_lists_and_no_result_names_runs_anew),
        LANE_TEST(tasks_in_a_lane_still_call_for_a_block),
        LANE_TEST(tasks_with_keys_of_their_own_get_none),
        LANE_TEST(jobs_with_their_own_needs_share_a_lane_as_far_as_memory_allows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
