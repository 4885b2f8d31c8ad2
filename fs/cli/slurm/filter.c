/* Slurm's states, and the options that choose among jobs. */
#include "fs/cli/slurm/internal.h"

#include <strings.h>

/* After our own come those that a tool may ask for, and that no task is ever in. */
static const char *const state_names[][2] = {
    [SLURM_PENDING] = { "PENDING", "PD" },
    [SLURM_RUNNING] = { "RUNNING", "R" },
    [SLURM_COMPLETED] = { "COMPLETED", "CD" },
    [SLURM_CANCELLED] = { "CANCELLED", "CA" },
    [SLURM_FAILED] = { "FAILED", "F" },
    [SLURM_TIMEOUT] = { "TIMEOUT", "TO" },
    [SLURM_NODE_FAIL] = { "NODE_FAIL", "NF" },
    [SLURM_OUT_OF_MEMORY] = { "OUT_OF_MEMORY", "OOM" },
    { "SUSPENDED", "S" },
    { "PREEMPTED", "PR" },
    { "BOOT_FAIL", "BF" },
    { "DEADLINE", "DL" },
    { "COMPLETING", "CG" },
    { "CONFIGURING", "CF" },
    { "RESIZING", "RS" },
    { "RESV_DEL_HOLD", "RD" },
    { "REQUEUED", "RQ" },
    { "REQUEUE_FED", "RF" },
    { "REQUEUE_HOLD", "RH" },
    { "REVOKED", "RV" },
    { "SIGNALING", "SI" },
    { "SPECIAL_EXIT", "SE" },
    { "STAGE_OUT", "SO" },
    { "STOPPED", "ST" },
};

enum slurm_state slurm_state_of(const struct slurm_row *row)
{
    if (!state_is_ended(row->state))
        return row->state == STATE_RUNNING ? SLURM_RUNNING : SLURM_PENDING;
    if (row->state == STATE_DONE || row->state == STATE_STALE)
        return SLURM_COMPLETED;
    if (row->state == STATE_CANCELLED || row->reason == REASON_DEPENDENCY)
        return SLURM_CANCELLED;
    if (row->reason == REASON_TIMEOUT)
        return SLURM_TIMEOUT;
    if (row->reason == REASON_MEMORY)
        return SLURM_OUT_OF_MEMORY;
    return row->reason == REASON_LOST ? SLURM_NODE_FAIL : SLURM_FAILED;
}

const char *slurm_state_name(enum slurm_state state, bool is_short)
{
    return state_names[state][is_short];
}

static uint32_t states_named(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(state_names); i++)
        if (strcasecmp(name, state_names[i][0]) == 0 || strcasecmp(name, state_names[i][1]) == 0)
            return 1U << i;
    return strcasecmp(name, "all") == 0 ? ALL_STATES : 0;
}

static int states_read(const struct invocation *call, const char *list, uint32_t *states)
{
    struct strings names = { 0 };
    int status = EXIT_SUCCESS;
    commas_split(list, &names);
    VEC_FOREACH(name, &names) {
        *states |= states_named(*name);
        if (!states_named(*name))
            status = slurm_fail(call, "Invalid job state specified: %s", *name);
    }
    strings_free(&names);
    return status;
}

struct filter_test {
    const struct field *field;
    struct strings wanted;
};

static void value_user_and_uid(const struct slurm_task *task, struct buf *out)
{
    value_user(task, out);
    buf_puts(out, ",");
    value_uid(task, out);
}

/* Each is named after its option. A queue is one cluster, so --clusters leaves nothing out. */
static const struct field tested[] = {
    { "name", .value = value_name },
    { "user", .value = value_user_and_uid },
    { "partition", .value = value_partition },
    { "nodelist", .value = value_hosts },
    { "account", .option = "account" },
    { "qos", .option = "qos" },
    { "wckey", .option = "wckey" },
    { "reservation", .option = "reservation" },
};

static int test_add(const struct invocation *call, const struct field *field,
                    struct task_filter *filter)
{
    struct filter_test test = { .field = field };
    struct error error;
    int status = 0;
    VEC_FOREACH(option, &call->options) {
        if (!text_equal(option->name, field->name))
            continue;
        if (field->value == value_hosts)
            status = status ?: slurm_hosts_expand(option->value, &test.wanted, &error);
        else
            commas_split(option->value, &test.wanted);
        if (field->value == value_name)
            strings_add(&test.wanted, option->value);
    }
    /* An empty value matches nothing, so that scancel -p "$UNSET" cancels nothing. */
    if (option_is_given(call, field->name))
        *VEC_PUSH(&filter->tests) = test;
    return status < 0 ? slurm_fail(call, "--%s: %s", field->name, error.text) : EXIT_SUCCESS;
}

int filter_make(const struct invocation *call, uint32_t default_states, struct task_filter *filter)
{
    const char *states = option_value(call, "state");
    *filter = (struct task_filter){ .states = states ? 0 : default_states };
    int status = states_read(call, states, &filter->states);
    for (size_t i = 0; i < COUNT_OF(tested) && !status; i++)
        status = test_add(call, &tested[i], filter);
    return status;
}

static bool test_passes(const struct filter_test *test, const struct slurm_task *task)
{
    struct buf value = { 0 };
    field_add(test->field, task, &value);
    const char *separators = test->field->value == value_name ? "" : ",";
    bool passes = false;
    for (char *rest = value.data, *word; !passes && (word = strsep(&rest, separators));)
        passes = strings_has(&test->wanted, word);
    buf_free(&value);
    return passes;
}

bool filter_passes(const struct task_filter *filter, const struct slurm_task *task)
{
    VEC_FOREACH(test, &filter->tests)
        if (!test_passes(test, task))
            return false;
    return filter->states >> slurm_state_of(task->row) & 1;
}

void filter_free(struct task_filter *filter)
{
    VEC_FOREACH(test, &filter->tests)
        strings_free(&test->wanted);
    free(filter->tests.items);
}
