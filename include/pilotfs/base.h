/* Small helpers for every folder: memory, errors, buffers, lists and text. None does I/O. */
#ifndef PILOTFS_BASE_H
#define PILOTFS_BASE_H

#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/param.h>

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define CONTAINER_OF(pointer, type, member) ((type *)((char *)(pointer)-offsetof(type, member)))
#define COMPARE(a, b) (((a) > (b)) - ((a) < (b))) /* for qsort: ascending */
#define PRINTF_LIKE(format_at) __attribute__((format(printf, format_at, (format_at) + 1)))

#define SECOND_MS INT64_C(1000)
#define MINUTE_MS (60 * SECOND_MS)
#define HOUR_MS (60 * MINUTE_MS)
#define DAY_MS (24 * HOUR_MS)
#define NEVER_MS INT64_MAX

#define MILLISECOND_NS INT64_C(1000000)
#define SECOND_NS (SECOND_MS * MILLISECOND_NS)

#define KIB INT64_C(1024)
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)

/*
 * Chunks of output come and go by the megabyte, and giving each back would cost its page faults. So
 * the heap keeps up to kept_bytes of those, and anything larger goes back to the system as soon as
 * it is freed.
 */
void heap_set_limits(int kept_bytes);

/* Allocation that aborts when memory runs out. The journal makes that a safe way to fail. */
void *xmalloc(size_t size) __attribute__((returns_nonnull));
void *xcalloc(size_t count, size_t size) __attribute__((returns_nonnull));
void *xrealloc(void *old, size_t size) __attribute__((returns_nonnull));
char *xstrdup(const char *text); /* NULL gives NULL */
char *xstrndup(const char *text, size_t len) __attribute__((returns_nonnull));
char *xasprintf(const char *format, ...) PRINTF_LIKE(1) __attribute__((returns_nonnull));
char *xvasprintf(const char *format, va_list args) __attribute__((returns_nonnull));

/* Frees *slot and puts a copy of text, which may be NULL, in its place. */
void string_replace(char **slot, const char *text);

bool text_equal(const char *a, const char *b); /* either may be NULL */
bool text_starts(const char *text, const char *start);
char *text_trim(char *text); /* cuts blanks and line ends off both sides, in place */

/* "TERM" for SIGTERM, or NULL for a number that has no name. */
const char *signal_name(int number);

/* A sentence for the user. line is 0 unless the cause is a line of a file. */
struct error {
    int line;
    char text[500];
};

/* Both fill in *error and return -code, so that a failure is one statement. */
int error_set(struct error *error, int code, const char *format, ...) PRINTF_LIKE(3);
int error_at(struct error *error, int line, int code, const char *format, ...) PRINTF_LIKE(4);

/* "path:line: cause", or "path: cause" if it has no line. The caller frees it. */
char *problem_text(const char *path, const struct error *error);

/* For a fault in another file than the caller's: the sentence becomes before and that text. */
void error_place(struct error *error, const char *before, const char *path);

/* Borrowed bytes, with no promise of a NUL after them. */
struct bytes {
    const char *data;
    size_t len;
};

struct bytes bytes_of(const char *text);
size_t text_cut_len(struct bytes text, size_t most_bytes); /* what fits, in whole characters */

/* A growing buffer; zero is empty. Once anything has been added, data[len] is NUL. */
struct buf {
    char *data;
    size_t len, cap;
};

char *buf_reserve(struct buf *buf, size_t more); /* room at the end; buf_grew claims it */
void buf_grew(struct buf *buf, size_t added);
void buf_add(struct buf *buf, const void *data, size_t len);
void buf_puts(struct buf *buf, const char *text);
void buf_printf(struct buf *buf, const char *format, ...) PRINTF_LIKE(2);
void buf_add_shell_word(struct buf *buf, const char *text); /* sh reads back exactly text */
void buf_add_escaped(struct buf *buf, struct bytes text);   /* \\, \t, \n, \r, \xNN: one line */
void buf_drop_front(struct buf *buf, size_t len);
void buf_clear(struct buf *buf);
const char *buf_text(const struct buf *buf); /* "" when empty */
struct bytes buf_bytes(const struct buf *buf);
char *buf_take(struct buf *buf); /* the caller frees it; buf is left empty */
void buf_free(struct buf *buf);

/* A growing array; zero is empty. VEC_PUSH gives a pointer to a new, zeroed last item. */
#define VEC(type)          \
    struct {               \
        type *items;       \
        size_t count, cap; \
    }
#define VEC_PUSH(vec)                                                              \
    ((__typeof__((vec)->items))vec_push(&(vec)->items, &(vec)->count, &(vec)->cap, \
                                        sizeof *(vec)->items))
#define VEC_FOREACH(item, vec)                           \
    for (__typeof__(*(vec)->items) *item = (vec)->items; \
         item && item < (vec)->items + (vec)->count; item++)
/* In a vector that is sorted by `member`: the position of the first item with `key` or more. */
#define VEC_POSITION(vec, member, key)                \
    ({                                                \
        size_t low_ = 0, high_ = (vec)->count;        \
        while (low_ < high_) {                        \
            size_t middle_ = (low_ + high_) / 2;      \
            if ((vec)->items[middle_].member < (key)) \
                low_ = middle_ + 1;                   \
            else                                      \
                high_ = middle_;                      \
        }                                             \
        low_;                                         \
    })
void *vec_push(void *items, size_t *count, size_t *cap, size_t size)
    __attribute__((returns_nonnull));

/* Lists that own their strings; zero is empty. Setting a name again replaces its value. */
struct strings {
    char **items; /* ends with NULL unless empty, so it serves as an argv */
    size_t count, cap;
};

void strings_add(struct strings *list, const char *text);
bool strings_has(const struct strings *list, const char *text);
void strings_free(struct strings *list);

struct pair {
    char *name, *value;
};

struct pairs {
    struct pair *items;
    size_t count, cap;
};

void pairs_set(struct pairs *list, const char *name, const char *value);
const char *pairs_get(const struct pairs *list, const char *name); /* NULL if absent */
void pairs_free(struct pairs *list);

struct amount {
    char *name;
    int64_t value;
};

struct amounts {
    struct amount *items;
    size_t count, cap;
};

void amounts_set(struct amounts *list, const char *name, int64_t value);
int64_t amounts_get(const struct amounts *list, const char *name); /* 0 if absent */
void amounts_free(struct amounts *list);

/* Short text by value, to be used within the statement: printf("%s", duration_word(ms).text). */
struct word {
    char text[40];
};

struct word duration_word(int64_t ms); /* 250ms, 1.5s, 52m, 1h2m, 2d3h: the job spec reads it */
struct word size_word(int64_t bytes);  /* 512, 4K, 1.5G: likewise */
struct word time_word(int64_t ms);     /* RFC 3339 in UTC, with milliseconds */
const char *plural(int64_t count);     /* "s" unless count is 1 */

#endif
