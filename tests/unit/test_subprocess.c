/* The runner of commands, against real commands that misbehave. */
#include "pilotfs/system.h"

#include <errno.h>
#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#include <cmocka.h>

static void keep(void *context, struct subprocess_result *result)
{
    *(struct subprocess_result *)context = *result;
    *result = (struct subprocess_result){ 0 };
}

static struct subprocess_result run_argv(char **argv, struct buf input, int64_t limit_ms)
{
    uv_loop_t loop;
    struct subprocess_result result = { .status = -1 };
    uv_loop_init(&loop);
    subprocess_start(
        &loop, &(struct subprocess_options){ .argv = argv, .input = input, .limit_ms = limit_ms },
        keep, &result);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    return result;
}

static struct subprocess_result run_text(char *text, struct buf input, int64_t limit_ms)
{
    return run_argv((char *[]){ "sh", "-c", text, NULL }, input, limit_ms);
}

static void expect_end(struct subprocess_result result, enum subprocess_end end, int status)
{
    assert_int_equal(result.end, end);
    assert_int_equal(result.status, status);
    buf_free(&result.output);
    buf_free(&result.errors);
}

static struct buf zeros(size_t len)
{
    struct buf buf = { 0 };
    memset(buf_reserve(&buf, len), 0, len);
    buf_grew(&buf, len);
    return buf;
}

static void all_input_and_output_pass(void **state)
{
    struct subprocess_result result =
        run_text("cat; echo oh >&2; exit 3", zeros(3 * MIB), MINUTE_MS);
    assert_int_equal(result.output.len, 3 * MIB);
    assert_string_equal(buf_text(&result.errors), "oh\n");
    expect_end(result, SUBPROCESS_EXITED, 3);
}

static void input_need_not_be_read(void **state)
{
    expect_end(run_text("exit 4", zeros(3 * MIB), MINUTE_MS), SUBPROCESS_EXITED, 4);
}

/* The child lives for as long as the runner holds the other end of its output. */
static void a_child_that_holds_the_output_is_not_waited_for(void **state)
{
    expect_end(run_text("while echo .; do sleep 0.1; done &", zeros(0), MINUTE_MS),
               SUBPROCESS_EXITED, 0);
}

static void a_hung_command_is_killed(void **state)
{
    expect_end(run_text("trap '' TERM; sleep 600", zeros(0), 50), SUBPROCESS_TIMED_OUT,
               128 + SIGKILL);
}

static void endless_output_is_cut_off(void **state)
{
    expect_end(run_text("exec cat /dev/zero", zeros(0), MINUTE_MS), SUBPROCESS_OVERFLOWED,
               128 + SIGKILL);
}

static void a_missing_program_gives_its_errno(void **state)
{
    expect_end(run_argv((char *[]){ "/no/such/program", NULL }, zeros(1), MINUTE_MS),
               SUBPROCESS_UNSTARTED, -ENOENT);
}

/* Sends one line, and gives the command only a moment after that. */
static void expect_last_words(char **argv, const char *words, enum subprocess_end end, int status)
{
    uv_loop_t loop;
    struct subprocess_result result = { .status = -1 };
    int fd;
    uv_loop_init(&loop);
    struct subprocess_options options = { .argv = argv, .socket = &fd };
    subprocess_expect_end(subprocess_start(&loop, &options, keep, &result));
    assert_int_equal(write(fd, "hi\n", 3), end == SUBPROCESS_UNSTARTED ? -1 : 3);
    uv_run(&loop, UV_RUN_DEFAULT);
    assert_int_equal(uv_loop_close(&loop), 0);
    close(fd);
    assert_string_equal(buf_text(&result.errors), words);
    expect_end(result, end, status);
}

static void a_command_on_a_socket_leaves_its_last_words(void **state)
{
    expect_last_words((char *[]){ "sh", "-c", "read a; printf \"$a\\r\\nyou\\n\" >&2", NULL },
                      "hi you", SUBPROCESS_EXITED, 0);
    expect_last_words((char *[]){ "sh", "-c", "read a; exit 3", NULL }, "exit code 3",
                      SUBPROCESS_EXITED, 3);
    expect_last_words((char *[]){ "sleep", "600", NULL }, "", SUBPROCESS_TIMED_OUT, 128 + SIGKILL);
    expect_last_words((char *[]){ "/no/such", NULL },
                      "cannot run /no/such: No such file or directory", SUBPROCESS_UNSTARTED,
                      -ENOENT);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_input_and_output_pass),
        cmocka_unit_test(input_need_not_be_read),
        cmocka_unit_test(a_child_that_holds_the_output_is_not_waited_for),
        cmocka_unit_test(a_hung_command_is_killed),
        cmocka_unit_test(endless_output_is_cut_off),
        cmocka_unit_test(a_missing_program_gives_its_errno),
        cmocka_unit_test(a_command_on_a_socket_leaves_its_last_words),
    };
    signal(SIGPIPE, SIG_IGN);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
