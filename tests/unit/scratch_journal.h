/* State directories for tests, and their contents as text that can be compared. */
#ifndef TESTS_UNIT_SCRATCH_JOURNAL_H
#define TESTS_UNIT_SCRATCH_JOURNAL_H

#include "pilotfs/store.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

struct scratch {
    char *root, *state;
    struct journal *journal; /* NULL while closed */
    struct writes writes;
};

/* cmocka fixtures: *state is a struct scratch whose journal is not yet open. */
int scratch_setup(void **state);
int scratch_teardown(void **state);
#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, scratch_setup, scratch_teardown)

void scratch_open(struct scratch *scratch); /* closes it first if it is open */
void scratch_close(struct scratch *scratch);
void scratch_empty(struct scratch *scratch);
void scratch_commit(struct scratch *scratch); /* its writes, which it then clears */
void scratch_tidy(struct scratch *scratch);
int64_t scratch_disk_bytes(const struct scratch *scratch);

/* Runs shell text in the state directory, and asserts that it succeeds. */
void scratch_shell(const struct scratch *scratch, const char *script);

struct source plain_source(uint64_t run, const char *name);

/* len bytes that differ from place to place and with the seed. The caller frees them. */
char *pattern_new(size_t len, unsigned seed);

/* All that the readers give, a line a thing; bytes stand as their length and hash. */
char *journal_describe(struct journal *journal);

#endif
