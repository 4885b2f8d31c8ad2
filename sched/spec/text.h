/* Lines, words and numbers: what all the parsers of this folder read text with. */
#ifndef SCHED_SPEC_TEXT_H
#define SCHED_SPEC_TEXT_H

#include "pilotfs/spec.h"

#define BLANKS " \t"
#define DIGITS "0123456789"
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

/* ---- Lines ---- */

/* Refuses what is too large or is not text. what names it, as in "a job spec". */
int text_check(struct bytes text, int64_t max_bytes, const char *what, struct error *error);

struct lines {
    struct bytes rest;
    int number; /* of the line last given */
};

/* Gives the next line, without its ending and without a byte-order mark. */
bool lines_next(struct lines *lines, struct bytes *line);
int line_number_at(struct bytes text, const char *at);

/* Whether a script or a command list would run this line: it is neither blank nor a comment. */
bool line_is_command(struct bytes line);

bool char_is_blank(char c);
struct bytes bytes_after(struct bytes text, size_t len);
struct bytes bytes_skip_blanks(struct bytes text);
struct bytes bytes_trim(struct bytes text);
struct bytes bytes_unquote(struct bytes text); /* drops a pair of quotes around the whole */
bool bytes_start_with(struct bytes text, const char *prefix);
bool bytes_equal(struct bytes a, struct bytes b);

/* Equal but for case, "_" and "-". */
bool names_match(struct bytes a, struct bytes b);

/* Spells a resource or an attribute in the one way that jobs and sites then agree on. */
void entry_fold(char *name);

/* Whether name matches one of the blank-separated names, which may be NULL. */
bool names_include(const char *names, struct bytes name);

/* A user's text for a sentence: in quotes, on one line, and cut short. Used like struct word. */
struct quoted {
    char text[100];
};

struct quoted quote(const char *text);
struct quoted quote_bytes(struct bytes text);

/* ---- Words ---- */

enum dialect {
    DIALECT_SH,
    DIALECT_SBATCH, /* # starts a comment within a word too, and \ works within any quotes */
    DIALECT_GLOB,   /* there are no comments, and \ is kept for fnmatch */
};

/* Puts the next word of *rest in word. Returns 1, 0 at the end, or -EINVAL for an open quote. */
int word_next(struct bytes *rest, enum dialect dialect, struct buf *word, struct error *error);
int words_split_as(struct bytes text, enum dialect dialect, struct strings *words,
                   struct error *error);

/* Gives the next item up to one of the separators, trimmed. Empty ones are passed over. */
bool list_next(struct bytes *rest, const char *separators, struct bytes *item);
bool list_next_quoted(struct bytes *rest, const char *separators,
                      struct bytes *item); /* as written */

/* The value without a comment at its end. */
struct bytes value_without_comment(struct bytes value);

/* ---- Paths ---- */

/* Gives the name within the next placeholder of a path, which may be NULL. */
bool placeholder_next(const char **rest, struct bytes *name);
bool placeholder_is_built_in(struct bytes name); /* job, index or item */

/* Both give NULL if there is none. */
const char *placeholder_value(const struct path_facts *facts, struct bytes name, struct word *room);
const char *variable_value(struct bytes variables, struct bytes name);

/* ---- Routes ---- */

int route_value_check(const char *value, struct error *error); /* value may be NULL */

/* ---- Numbers ---- */

/* Reads digits and moves past them. False if there are none, or more than 15. */
bool digits_take(const char **cursor, int64_t *value);

/* Reads up to three numbers with ":" between, after an optional "DAYS-". */
struct clock {
    int64_t days; /* negative if not given */
    int64_t fields[3];
    int count;
};

bool clock_parse(const char *text, struct clock *clock);

/* Each field counts a sixtieth of the one before. Stops just above MAX_DURATION_MS. */
int64_t clock_ms(const struct clock *clock, int64_t first_unit_ms);

#define MAX_DURATION_MS (3650 * DAY_MS)
#define MAX_SIZE_BYTES (MIB * GIB)
#define MAX_CPUS 100000
#define MAX_NODES 100000

int signal_number(const char *name); /* "TERM", "SIGTERM" or "15"; 0 if it is none */
int integer_parse(const char *text, int64_t min, int64_t max, int64_t *value, struct error *error);
int real_parse(const char *text, double min, double max, double *value, struct error *error);
int flag_parse(const char *text, bool *value, struct error *error);

/* Replaces *indexes with those of "1-9:2,20%4". *max_running is 0 without a "%". */
int indexes_parse(const char *text, struct indexes *indexes, int *max_running, struct error *error);

/* Checks an each_line file or a command list, and gives spec the tasks of its lines. */
int job_spec_count_tasks(struct job_spec *spec, struct bytes text, bool is_command_list,
                         struct error *error);

#endif
