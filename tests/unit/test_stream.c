/* Streams that share a scheduler. */
#include "providers/link/socket.h"

#include <fcntl.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <cmocka.h>

#define A_TURN 128
#define CROWD (2 * A_TURN + 44)

struct member {
    struct stream *stream; /* NULL once closed */
    int far_end, reads;
};

struct crowd {
    uv_loop_t loop;
    struct stream_scheduler *scheduler;
    struct member members[CROWD];
};

static void on_data(void *context, struct bytes data)
{
    ((struct member *)context)->reads++;
}

static void on_ended(void *context, int code)
{
    fail_msg("a stream ended with code %d", code);
}

static void all_speak(const struct crowd *crowd)
{
    for (int i = 0; i < CROWD; i++)
        assert_int_equal(write(crowd->members[i].far_end, "x", 1), 1);
}

/* Runs one turn of the loop, and returns how many have been heard by then. */
static int turn(struct crowd *crowd)
{
    uv_run(&crowd->loop, UV_RUN_NOWAIT);
    int heard = 0;
    for (int i = 0; i < CROWD; i++)
        heard += crowd->members[i].reads > 0;
    return heard;
}

static int crowd_open(void **state)
{
    static const struct stream_events events = { on_data, on_ended };
    struct crowd *crowd = *state = test_calloc(1, sizeof *crowd);
    uv_loop_init(&crowd->loop);
    crowd->scheduler = stream_scheduler_open(&crowd->loop);
    for (struct member *member = crowd->members; member < crowd->members + CROWD; member++) {
        int ends[2];
        assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
        member->far_end = ends[1];
        member->stream = stream_open(&crowd->loop, ends[0], &events, member);
        stream_set_scheduler(member->stream, crowd->scheduler);
    }
    all_speak(crowd);
    return 0;
}

static int crowd_close(void **state)
{
    struct crowd *crowd = *state;
    for (struct member *member = crowd->members; member < crowd->members + CROWD; member++) {
        if (member->stream)
            stream_abort(member->stream);
        close(member->far_end);
    }
    stream_scheduler_close(crowd->scheduler);
    uv_run(&crowd->loop, UV_RUN_DEFAULT);
    int result = uv_loop_close(&crowd->loop);
    test_free(crowd);
    return result;
}

static void all_are_read_in_turns_though_the_first_keep_speaking(void **state)
{
    struct crowd *crowd = *state;
    assert_int_equal(turn(crowd), A_TURN);
    all_speak(crowd);
    assert_int_equal(turn(crowd), 2 * A_TURN);
    assert_int_equal(turn(crowd), CROWD);
    for (int i = 0; i < 4; i++)
        turn(crowd);
    assert_int_equal(uv_backend_timeout(&crowd->loop), -1); /* the loop may sleep again */
}

static void one_that_is_closed_while_it_waits_is_passed_over(void **state)
{
    struct crowd *crowd = *state;
    void (*const closers[])(struct stream *) = { stream_abort, stream_finish };
    turn(crowd);
    struct member *member = crowd->members;
    for (size_t i = 0; i < COUNT_OF(closers); i++) {
        while (member->reads || !member->stream)
            member++;
        shutdown(member->far_end, SHUT_WR);
        closers[i](member->stream);
        member->stream = NULL;
    }
    assert_int_equal(turn(crowd), 2 * A_TURN);
    assert_int_equal(turn(crowd), CROWD - COUNT_OF(closers));
}

static void only_so_many_may_write_in_one_turn(void **state)
{
    struct crowd *crowd = *state;
    for (int round = 0; round < 2; round++, turn(crowd)) {
        int allowed = 0;
        for (int i = 0; i < 2 * CROWD; i++)
            allowed += stream_take_write_turn(crowd->members[i % CROWD].stream);
        assert_int_equal(allowed, 4 * A_TURN);
    }
}

/* Each is written while the one before is waiting, half gone, or all gone. */
static void large_and_small_writes_keep_their_order(void **state)
{
    struct crowd *crowd = *state;
    const struct member *member = crowd->members;
    struct buf data = { 0 }, sent = { 0 }, got = { 0 };
    unsigned seed = 1;
    fcntl(member->far_end, F_SETFL, O_NONBLOCK);
    for (int round = 0; round < 40 || got.len < sent.len; round++) {
        for (int lines = round < 40 ? 60000 >> rand_r(&seed) % 4 : 0; lines; lines--)
            buf_add(&data, &(size_t){ sent.len + data.len }, sizeof(size_t));
        buf_add(&sent, data.data, data.len);
        stream_write_buf(member->stream, &data);
        assert_int_equal(data.len, 0);
        if (round % 7 == 6)
            stream_trim(member->stream);
        for (int reads = rand_r(&seed) % 5; reads; reads--) {
            turn(crowd);
            ssize_t len = read(member->far_end, buf_reserve(&got, MIB), MIB);
            buf_grew(&got, (size_t)MAX(len, 0));
        }
        assert_true(round < 10000);
    }
    assert_true(got.len == sent.len && !memcmp(got.data, sent.data, sent.len));
    buf_free(&data);
    buf_free(&sent);
    buf_free(&got);
}

#define CROWD_TEST(test) cmocka_unit_test_setup_teardown(test, crowd_open, crowd_close)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CROWD_TEST(all_are_read_in_turns_though_the_first_keep_speaking),
        CROWD_TEST(one_that_is_closed_while_it_waits_is_passed_over),
        CROWD_TEST(only_so_many_may_write_in_one_turn),
        CROWD_TEST(large_and_small_writes_keep_their_order),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
