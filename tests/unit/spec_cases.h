/* Tables of texts, and of what a parser must make of each. */
#ifndef TESTS_UNIT_SPEC_CASES_H
#define TESTS_UNIT_SPEC_CASES_H

#include "pilotfs/spec.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

/*
 * A text that parses is described by the fields that differ from their defaults, and that must
 * equal expected. One that does not is described as "ERRNO LINE: cause", and there expected need
 * only be the start.
 */
struct spec_case {
    const char *text, *expected;
};

typedef void describe_fn(const char *text, struct buf *out);

void cases_run(describe_fn *describe, const struct spec_case *cases, size_t count);
#define CASES(describe, ...)                              \
    do {                                                  \
        const struct spec_case cases[] = { __VA_ARGS__ }; \
        cases_run(describe, cases, COUNT_OF(cases));      \
    } while (0)

/* Describes the failure and returns true, if rc is one. */
bool describe_failure(int rc, const struct error *error, struct buf *out);

/* Each adds " name=value", unless the value is the usual one or empty. */
void describe_number(struct buf *out, const char *name, double value, double usual);
void describe_text(struct buf *out, const char *name, const char *value);
void describe_strings(struct buf *out, const char *name, const struct strings *list);
void describe_pairs(struct buf *out, const char *name, const struct pairs *list);
void describe_amounts(struct buf *out, const char *name, const struct amounts *list);

void describe_job(enum suffix suffix, const char *text, const struct pairs *changes,
                  struct buf *out);

/* head, then count copies of piece, then tail. The caller frees it. */
char *text_repeat(const char *head, const char *piece, size_t count, const char *tail);

#endif
