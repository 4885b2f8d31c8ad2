/* Stores the value of a key in the field that its table names. */
#include "sched/spec/keys.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_AMOUNT 1000000000

static bool is_none(const struct key *key, const char *value)
{
    return key->may_be_none && names_include("none", bytes_of(value));
}

static int store_integer(const struct key *key, const char *value, int *field, struct error *error)
{
    int64_t number = 0;
    int rc = is_none(key, value)
                 ? 0
                 : integer_parse(value, (int64_t)key->min, (int64_t)key->max, &number, error);
    *field = (int)number;
    return rc;
}

static int store_real(const struct key *key, const char *value, double *field, struct error *error)
{
    if (!is_none(key, value))
        return real_parse(value, key->min, key->max, field, error);
    *field = key->min > 0 ? 0 : -1;
    return 0;
}

static int store_duration(const struct key *key, const char *value, int64_t *field,
                          struct error *error)
{
    *field = 0;
    if (is_none(key, value))
        return 0;
    int rc = duration_parse(value, strstr(key->name, "walltime") != NULL, field, error);
    if (rc == 0 && *field < (int64_t)key->min)
        return error_set(error, EINVAL, "%s is less than %s%s", quote(value).text,
                         duration_word((int64_t)key->min).text,
                         key->may_be_none ? "; for no limit write none" : "");
    return rc;
}

static int store_size(const struct key *key, const char *value, int64_t *field, struct error *error)
{
    int rc = size_parse(value, field, error);
    if (rc == 0 && *field && *field < (int64_t)key->min)
        return error_set(error, EINVAL, "%s is less than %s: give a unit, as in 512M or 4G",
                         quote(value).text, size_word((int64_t)key->min).text);
    return rc;
}

static int store_text(const struct key *key, const char *value, char **field, struct error *error)
{
    char *text = *field ? xasprintf("%s\n%s", *field, value) : xstrdup(value);
    free(*field);
    *field = text;
    if (strlen(text) > MAX_COMMAND_BYTES)
        return error_set(error, E2BIG, "it is longer than the limit of 128 KiB");
    return key->check ? key->check(text, error) : 0;
}

static int store_list(const struct key *key, const char *value, struct strings *field,
                      struct error *error)
{
    struct bytes rest = bytes_of(value), item;
    int rc = 0;
    while (rc == 0 && list_next(&rest, ",", &item)) {
        char *text = *VEC_PUSH(field) = xstrndup(item.data, item.len);
        rc = key->check ? key->check(text, error) : 0;
    }
    return rc;
}

static int store_choices(const char *entry, const char *value, struct pairs *field,
                         struct error *error)
{
    struct buf choices = { 0 };
    struct bytes rest = bytes_of(value), item;
    bool is_whole = true;
    while (list_next(&rest, ",", &item)) {
        bool is_negated = item.data[0] == '!';
        item = bytes_trim(bytes_after(item, is_negated));
        is_whole &= item.len > 0;
        buf_printf(&choices, "%s%s%.*s", choices.len ? "," : "", is_negated ? "!" : "",
                   (int)item.len, item.data);
    }
    is_whole &= choices.len > 0;
    pairs_set(field, entry, buf_text(&choices));
    buf_free(&choices);
    return is_whole ? 0 : error_set(error, EINVAL, "expected values such as r1, r2 or !n7");
}

static int store_amount(const struct key *key, const char *entry, const char *value,
                        struct amounts *field, struct error *error)
{
    int64_t amount = 0;
    int rc = integer_parse(value, (int64_t)key->min, MAX_AMOUNT, &amount, error);
    amounts_set(field, entry, amount);
    return rc;
}

static int store(const struct key *key, const char *entry, const char *value, void *target,
                 struct error *error)
{
    void *field = (char *)target + key->offset;
    switch (key->type) {
    case KEY_FLAG:
        return flag_parse(value, field, error);
    case KEY_INTEGER:
        return store_integer(key, value, field, error);
    case KEY_REAL:
        return store_real(key, value, field, error);
    case KEY_DURATION:
        return store_duration(key, value, field, error);
    case KEY_SIZE:
        return store_size(key, value, field, error);
    case KEY_TEXT:
    case KEY_SHELL_TEXT:
        return store_text(key, value, field, error);
    case KEY_WORDS:
        return words_split(value, field, error);
    case KEY_LIST:
        return store_list(key, value, field, error);
    case KEY_CUSTOM:
        return key->parse(value, target, error);
    case KEY_VARIABLES:
    case KEY_ATTRIBUTES:
        pairs_set(field, entry, value);
        return 0;
    case KEY_CHOICES:
        return store_choices(entry, value, field, error);
    case KEY_AMOUNTS:
        return store_amount(key, entry, value, field, error);
    }
    abort();
}

static bool key_adds_up(const struct key *key)
{
    return key->adds_up || key->type == KEY_LIST || key->type == KEY_WORDS;
}

int key_apply(const struct key *key, const char *entry, const char *value, void *target,
              struct error *error)
{
    bool may_be_empty = key_adds_up(key) || key->type == KEY_VARIABLES;
    int rc = *value || may_be_empty ? store(key, entry, value, target, error)
                                    : error_set(error, EINVAL, "the value is missing");
    if (rc < 0)
        return error_set(error, -rc, "%s%s%s: %s", key->name, entry ? "." : "", entry ? entry : "",
                         error->text);
    return 0;
}

void keys_apply_defaults(const struct key_table *table, void *target)
{
    struct error unused;
    for (const struct key *key = table->keys; key < table->keys + table->count; key++)
        if (key->fallback)
            store(key, NULL, key->fallback, target, &unused);
}

/* Forgets what an earlier layer gave a key whose values would otherwise add up. */
static void key_clear(const struct key *key, void *target)
{
    void *field = (char *)target + key->offset;
    if (key->type == KEY_TEXT || key->type == KEY_SHELL_TEXT)
        string_replace(field, NULL);
    else if (key->type == KEY_WORDS || key->type == KEY_LIST)
        strings_free(field);
}

void keys_free(const struct key_table *table, void *target)
{
    for (const struct key *key = table->keys; key < table->keys + table->count; key++) {
        void *field = (char *)target + key->offset;
        if (key->type == KEY_AMOUNTS)
            amounts_free(field);
        else if (key_is_section(key))
            pairs_free(field);
        else
            key_clear(key, target);
    }
}

/* The keys and entries that one layer has set so far. */
struct layer {
    const struct setting *first[MAX_KEYS];
    const struct setting *entries[MAX_ENTRIES];
    size_t entry_count;
};

static const struct setting *layer_find_entry(const struct layer *layer,
                                              const struct setting *setting)
{
    for (size_t i = 0; i < layer->entry_count; i++)
        if (layer->entries[i]->key == setting->key &&
            strcmp(layer->entries[i]->entry, setting->entry) == 0)
            return layer->entries[i];
    return NULL;
}

static int layer_apply(struct layer *layer, size_t position, const struct setting *setting,
                       void *target, struct error *error)
{
    const struct key *key = setting->key;
    const struct setting *earlier =
        setting->entry ? layer_find_entry(layer, setting) : layer->first[position];
    /* Changes have no lines, and the later of two wins. */
    if (earlier && earlier->line && !key_adds_up(key))
        return error_set(error, EINVAL, "%s is already set on line %d",
                         setting->entry ? setting->entry : key->name, earlier->line);
    if (setting->entry && layer->entry_count == MAX_ENTRIES)
        return error_set(error, E2BIG, "the sections may hold at most 1,000 entries in all");
    if (setting->entry)
        layer->entries[layer->entry_count++] = setting;
    if (!earlier || !earlier->line)
        key_clear(key, target);
    layer->first[position] = setting;
    return key_apply(key, setting->entry, setting->value, target, error);
}

int settings_apply(const struct key_table *table, const struct settings *settings, int queue,
                   void *target, struct error *error)
{
    struct layer layer;
    memset(layer.first, 0, sizeof layer.first);
    layer.entry_count = 0;
    VEC_FOREACH(setting, &settings->list) {
        if (setting->queue != queue)
            continue;
        int rc = layer_apply(&layer, setting->key - table->keys, setting, target, error);
        if (rc < 0) {
            error->line = setting->line;
            return rc;
        }
    }
    return 0;
}
