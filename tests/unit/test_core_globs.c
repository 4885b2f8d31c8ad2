/* Globs in dependencies, whose edges follow every change to the jobs. core_check is the judge. */
#include "tests/unit/rig.h"

#include <stdlib.h>

static const char *const names[] = { "a1", "a2", "a3", "b1", "b2", "c", "d", "a[12]" };
static const char *const globs[] = { "*", "a*", "b?", "a[12]", "*1" };

#define PICK(list, seed) (list)[rand_r(seed) % COUNT_OF(list)]

static void job_write(struct rig *rig, const char *name, unsigned *seed)
{
    static const char *const keys[] = { "after", "after_any", "after_any", "after_each" };
    struct buf text = { 0 };
    buf_puts(&text, rand_r(seed) % 4 ? "" : "hold = yes\n");
    for (int count = rand_r(seed) % 3; count > 0; count--)
        buf_printf(&text, "%s = %s\n", PICK(keys, seed),
                   rand_r(seed) % 3 ? PICK(names, seed) : PICK(globs, seed));
    rig_job(rig, name, buf_text(&text));
    buf_free(&text);
}

static void job_change_somehow(struct rig *rig, unsigned *seed)
{
    static const enum verb_kind verbs[] = { VERB_CANCEL, VERB_RELEASE, VERB_RETRY, VERB_REDO };
    const char *name = PICK(names, seed), *other = PICK(names, seed);
    struct job_info job, unused;
    struct error error;
    bool exists = core_job_named(rig->core, name, &job);
    int choice = rand_r(seed) % 4;
    if (!exists || (job.is_replaceable && choice == 0))
        job_write(rig, name, seed);
    else if (job.is_replaceable && choice == 1)
        core_job_remove(rig->core, rig->now_ms, job.id);
    else if (job.is_replaceable && choice == 2 && !core_job_named(rig->core, other, &unused))
        core_job_rename(rig->core, rig->now_ms, job.id, other);
    else
        core_job_verb(rig->core, rig->now_ms, job.id, ALL_TASKS,
                      &(struct verb){ .kind = PICK(verbs, seed) }, &error);
}

static void globs_follow_any_changes(void **state)
{
    struct rig *rig = *state;
    rig_site(rig, "hand", "provider = passive\nidle_timeout = 1000h");
    rig_join_by_hand(rig, "hand", "a", NEVER_MS);
    rig->task_ms = SECOND_MS;
    unsigned seed = 1;
    for (int step = 0; step < 20000; step++) {
        job_change_somehow(rig, &seed);
        rig_pass(rig, rand_r(&seed) % 2 * SECOND_MS);
        core_check(rig->core);
    }
    assert_true(rig_site_info(rig, "hand").tasks_run > 100);
}

int main(void)
{
    const struct CMUnitTest tests[] = { RIG_TEST(globs_follow_any_changes) };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
