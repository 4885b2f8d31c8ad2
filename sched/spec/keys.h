/*
 * One table of keys for jobs and one for sites drive parsing, defaults, aliases and suggestions.
 * A file is read into settings, which are then applied to a struct in layers: later ones win.
 */
#ifndef SCHED_SPEC_KEYS_H
#define SCHED_SPEC_KEYS_H

#include "sched/spec/text.h"

enum key_type {
    KEY_FLAG,       /* bool */
    KEY_INTEGER,    /* int, from min to max */
    KEY_REAL,       /* double, from min to max */
    KEY_DURATION,   /* int64_t, at least min */
    KEY_SIZE,       /* int64_t, 0 or at least min */
    KEY_TEXT,       /* char * */
    KEY_SHELL_TEXT, /* char *: the rest of its line, and the deeper-indented lines below */
    KEY_WORDS,      /* struct strings, as sh splits them */
    KEY_LIST,       /* struct strings, from items with commas between */
    KEY_CUSTOM,     /* whatever parse makes of it */

    /* Sections, whose entries the user names. */
    KEY_VARIABLES,  /* struct pairs: names keep their case, and a value is the rest of its line */
    KEY_ATTRIBUTES, /* struct pairs */
    KEY_CHOICES,    /* struct pairs, each value a list */
    KEY_AMOUNTS,    /* struct amounts, at least min */
};

struct spec_key {
    const char *name;
    const char *aliases;  /* accepted too; blanks between */
    const char *mistakes; /* not accepted, but this is the key to suggest for them */
    size_t offset;
    size_t range_offset;  /* of a struct need_range, if a size or duration may be LOW..HIGH */
    const char *fallback; /* the default, as a user would write it */
    double min, max;
    int (*parse)(const char *value, void *target, struct error *error);
    int (*check)(const char *text, struct error *error); /* of the text, or of each list item */
    enum key_type type;
    bool may_be_none; /* "none" gives 0, or -1 where min lets the user write 0 */
    bool adds_up;     /* a second line of shell text adds to the first, as with lists */
    bool is_path;     /* it may hold placeholders */
    bool is_raw;      /* the value is the rest of its line */
    bool is_fixed;    /* of a job: `set` cannot change it. Of a site: a queue cannot. */
};

#define MAX_KEYS 64

/* The entries of a section are searched in order, also whenever a task is matched. */
#define MAX_ENTRIES 1000

struct key_table {
    const char *section; /* the optional header of the main keys */
    bool has_queues;
    const struct spec_key *keys;
    size_t count;
};

extern const struct key_table job_keys, site_keys;

static inline bool key_is_section(const struct spec_key *key)
{
    return key->type >= KEY_VARIABLES;
}

const struct spec_key *key_find(const struct key_table *table, struct bytes name); /* or NULL */

/* The nearest section, or the nearest key that is not one; NULL if none is near. */
const struct spec_key *key_nearest(const struct key_table *table, struct bytes name, bool section);

/* Finds "walltime", or "env.NAME" and sets *entry to NAME. Suggests another if there is none. */
int key_resolve(const struct key_table *table, struct bytes name, const struct spec_key **key,
                struct bytes *entry, struct error *error);

/* The value that key has if rest is what follows its "=", leaving further lines aside. */
struct bytes key_value_in(const struct spec_key *key, struct bytes rest);

struct setting {
    const struct spec_key *key;
    char *entry; /* for a section, the name within it */
    char *value;
    int line;
    int queue; /* 0 at the top; else the position of its [queue NAME], from 1 */
};

struct key_settings {
    VEC(struct setting) list;
    struct strings queues;
    struct strings notes; /* on lines that may not mean what their author thinks */
};

/* Both add to *settings, which the caller frees. Of a script, only #PILOTFS lines are read. */
int settings_read(const struct key_table *table, struct bytes text, bool is_script,
                  struct key_settings *settings, struct error *error);
int settings_add(struct key_settings *settings, struct setting setting, struct bytes entry,
                 struct bytes value, struct error *error);
void settings_free(struct key_settings *settings);

bool variable_name_is_valid(struct bytes name);

/* What follows "#PILOTFS", if line is such a directive. */
bool line_is_directive(struct bytes line, struct bytes *rest);

/* The line on which that queue, or the top, last sets the key called name; 0 if it does not. */
int settings_line(const struct key_settings *settings, int queue, const char *name);

/* The first line on which the key called name has text within its value; 0 if there is none. */
int settings_line_with(const struct key_settings *settings, const char *name, const char *text);

/* Something that keys must not do together. */
struct rule {
    bool is_broken;
    const char *key; /* whose line is to blame */
    const char *cause;
};

int rules_check(const struct rule *rules, size_t count, const struct key_settings *settings,
                int queue, struct error *error);

/* The table's offsets are within target. A failure may leave things in it to free. */
void keys_apply_defaults(const struct key_table *table, void *target);
void keys_free(const struct key_table *table, void *target); /* but for KEY_CUSTOM fields */
int key_apply(const struct spec_key *key, const char *entry, const char *value, void *target,
              struct error *error);
int settings_apply(const struct key_table *table, const struct key_settings *settings, int queue,
                   void *target, struct error *error);

int cpus_key_parse(const char *value, void *target, struct error *error);
int gpus_key_parse(const char *value, void *target, struct error *error);

/* Whether the key of that name could have that value. */
int job_key_check_value(const char *name, const char *value, struct error *error);
int site_key_check_value(const struct spec_key *key, const char *value, struct error *error);

int dependency_check(const char *written, struct error *error);

#endif
