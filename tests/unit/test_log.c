/* The bounded log behind `events` and `errors`. */
#include "sched/service/log.h"
#include "tests/unit/scratch_journal.h"

#include <stdio.h>
#include <stdlib.h>

static void add_numbered(struct log *log, uint32_t from, uint32_t to)
{
    for (uint32_t n = from; n < to; n++) {
        char line[16];
        snprintf(line, sizeof line, "%09u", n);
        log_add(log, (struct object){ OBJECT_JOB, n, 0 }, bytes_of(line));
    }
}

static void assert_selects(const struct log *log, struct object about, const char *expected)
{
    struct buf lines = { 0 };
    log_select(log, about, &lines);
    assert_string_equal(buf_text(&lines), expected);
    buf_free(&lines);
}

static void each_object_sees_its_own_lines(void **state)
{
    struct log log = { .max_bytes = KIB };
    log_add(&log, (struct object){ OBJECT_JOB, 1, 0 }, bytes_of("job"));
    log_add(&log, (struct object){ OBJECT_WORKER, 1, 0 }, bytes_of("worker"));
    log_add(&log, (struct object){ OBJECT_TASK, 1, 0 }, bytes_of("first"));
    log_add(&log, (struct object){ OBJECT_TASK, 1, 1 }, bytes_of("second"));
    log_add(&log, (struct object){ OBJECT_JOB, 1 + LOG_CHAINS, 0 }, bytes_of("same chain"));

    assert_selects(&log, (struct object){ OBJECT_JOB, 1, 0 }, "job\nfirst\nsecond\n");
    assert_selects(&log, (struct object){ OBJECT_TASK, 1, 1 }, "second\n");
    assert_selects(&log, (struct object){ OBJECT_WORKER, 1, 0 }, "worker\n");
    assert_selects(&log, (struct object){ OBJECT_BLOCK, 1, 0 }, "");
    log_free(&log);
}

static void old_lines_go_and_are_accounted_for(void **state)
{
    struct log log = { .max_bytes = KIB };
    add_numbered(&log, 0, 5000);

    assert_in_range(log.text.len, KIB / 2 - 10, KIB);
    assert_int_equal(log.dropped_bytes + log.text.len, 5000 * 10);
    assert_selects(&log, (struct object){ OBJECT_JOB, 4990, 0 }, "000004990\n");
    assert_selects(&log, (struct object){ OBJECT_JOB, 4990 - LOG_CHAINS, 0 }, "");
    log_free(&log);
}

static void a_restored_log_carries_on_where_it_was_saved(void **state)
{
    struct scratch *scratch = *state;
    for (uint32_t life = 0; life < 5; life++) {
        scratch_open(scratch);
        struct log log = { .max_bytes = KIB };
        assert_int_equal(log_restore(&log, scratch->journal), 0);
        assert_true(life == 0 || log.lines.count > 0);
        for (size_t at = 0; at < log.lines.count; at++)
            assert_int_equal(strtoul(log.text.data + 10 * at, NULL, 10),
                             life * 70 - log.lines.count + at);
        for (uint32_t n = life * 70; n < (life + 1) * 70; n += 10) {
            add_numbered(&log, n, n + 10);
            log_save(&log, &scratch->writes);
            scratch_commit(scratch);
        }
        log_free(&log);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_object_sees_its_own_lines),
        cmocka_unit_test(old_lines_go_and_are_accounted_for),
        SCRATCH_TEST(a_restored_log_carries_on_where_it_was_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
