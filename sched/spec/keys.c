/* Keys and their settings: finding a key, noting what a file sets, and storing it in its field. */
#include "sched/spec/keys.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ENTRY_NAME 128
#define MAX_AMOUNT 1000000000

/* ---- Finding a key, or the one that was probably meant ---- */

const struct spec_key *key_find(const struct key_table *table, struct bytes name)
{
    const struct spec_key *end = table->keys + table->count;
    for (const struct spec_key *key = table->keys; key < end; key++)
        if (names_match(bytes_of(key->name), name))
            return key;
    for (const struct spec_key *key = table->keys; key < end; key++)
        if (names_include(key->aliases, name))
            return key;
    return NULL;
}

struct letters {
    int at[40], count;
};

static struct letters letters_of(struct bytes name)
{
    struct letters letters = { 0 };
    for (size_t i = 0; i < name.len && letters.count < (int)COUNT_OF(letters.at); i++)
        if (isalnum((unsigned char)name.data[i]))
            letters.at[letters.count++] = tolower((unsigned char)name.data[i]);
    return letters;
}

/* Letters added, dropped, changed or swapped with the next. */
static int edit_distance(struct letters a, struct letters b)
{
    int cost[COUNT_OF(a.at) + 1][COUNT_OF(b.at) + 1] = { 0 };
    for (int i = 0; i <= a.count; i++)
        for (int j = 0; j <= b.count; j++) {
            int best = i + j;
            if (i && j) {
                best = MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = MIN(best, cost[i - 1][j - 1] + (a.at[i - 1] != b.at[j - 1]));
            }
            if (i > 1 && j > 1 && a.at[i - 1] == b.at[j - 2] && a.at[i - 2] == b.at[j - 1])
                best = MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    return cost[a.count][b.count];
}

/* A slip of the fingers leaves most of a word as it was. */
static bool is_slip(int distance, struct letters a, struct letters b)
{
    return distance <= 3 && 4 * distance <= MAX(a.count, b.count) + (a.count == b.count);
}

const struct spec_key *key_nearest(const struct key_table *table, struct bytes name, bool section)
{
    const struct spec_key *nearest = NULL;
    int best = INT_MAX;
    for (const struct spec_key *key = table->keys; key < table->keys + table->count; key++) {
        const char *spellings[] = { key->name, key->aliases, key->mistakes };
        for (size_t i = 0; i < COUNT_OF(spellings) && key_is_section(key) == section; i++) {
            struct bytes rest = bytes_of(spellings[i] ? spellings[i] : ""), each;
            while (list_next(&rest, BLANKS, &each)) {
                int distance = edit_distance(letters_of(each), letters_of(name));
                if (distance < best && is_slip(distance, letters_of(each), letters_of(name))) {
                    best = distance;
                    nearest = key;
                }
            }
        }
    }
    return nearest;
}

int key_resolve(const struct key_table *table, struct bytes name, const struct spec_key **key,
                struct bytes *entry, struct error *error)
{
    const char *dot = name.len ? memchr(name.data, '.', name.len) : NULL;
    struct bytes head = { name.data, dot ? (size_t)(dot - name.data) : name.len };
    *entry = bytes_after(name, head.len + (dot != NULL));
    *key = key_find(table, head);
    if (*key && key_is_section(*key) == (dot != NULL))
        return 0;
    if (*key && !dot)
        return error_set(error, EINVAL,
                         "%s is a section: write [%s] above its entries, or %s.NAME = value",
                         (*key)->name, (*key)->name, (*key)->name);
    const struct spec_key *nearest = key_nearest(table, head, dot != NULL);
    if (!nearest)
        return error_set(error, EINVAL, "unknown key %s", quote_bytes(name).text);
    return error_set(error, EINVAL, "unknown key %s; did you mean \"%s%s\"?",
                     quote_bytes(name).text, nearest->name, dot ? ".NAME" : "");
}

struct bytes key_value_in(const struct spec_key *key, struct bytes rest)
{
    if (key->type == KEY_SHELL_TEXT)
        return bytes_skip_blanks(rest);
    if (key->is_raw)
        return bytes_trim(rest);
    rest = value_without_comment(rest);
    return key->type == KEY_WORDS || key->type == KEY_LIST ? rest : bytes_unquote(rest);
}

/* ---- The settings that a file or a list of changes makes ---- */

static bool entry_is_valid(struct bytes name, bool is_variable)
{
    for (size_t i = 0; i < name.len; i++) {
        unsigned char c = (unsigned char)name.data[i];
        if (!isalnum(c) && c != '_' && (is_variable || (c != '-' && c != '.' && c < 0x80)))
            return false;
    }
    return name.len && name.len <= MAX_ENTRY_NAME &&
           !(is_variable && isdigit((unsigned char)name.data[0]));
}

bool variable_name_is_valid(struct bytes name)
{
    return entry_is_valid(name, true);
}

int settings_add(struct key_settings *settings, struct setting setting, struct bytes entry,
                 struct bytes value, struct error *error)
{
    if (key_is_section(setting.key)) {
        if (!entry_is_valid(entry, setting.key->type == KEY_VARIABLES))
            return error_set(error, EINVAL,
                             "%s cannot be a name in [%s]: use up to %d letters, digits and _",
                             quote_bytes(entry).text, setting.key->name, MAX_ENTRY_NAME);
        setting.entry = xstrndup(entry.data, entry.len);
        if (setting.key->type != KEY_VARIABLES)
            entry_fold(setting.entry);
    }
    setting.value = xstrndup(value.data, value.len);
    *VEC_PUSH(&settings->list) = setting;
    return 0;
}

int settings_line(const struct key_settings *settings, int queue, const char *name)
{
    int line = 0;
    VEC_FOREACH(setting, &settings->list)
        if (setting->queue == queue && strcmp(setting->key->name, name) == 0)
            line = setting->line;
    return line;
}

int settings_line_with(const struct key_settings *settings, const char *name, const char *text)
{
    VEC_FOREACH(setting, &settings->list)
        if (strcmp(setting->key->name, name) == 0 && strstr(setting->value, text))
            return setting->line;
    return 0;
}

int rules_check(const struct rule *rules, size_t count, const struct key_settings *settings,
                int queue, struct error *error)
{
    for (const struct rule *rule = rules; rule < rules + count; rule++) {
        if (!rule->is_broken)
            continue;
        int line = settings_line(settings, queue, rule->key);
        if (!line)
            line = settings_line(settings, 0, rule->key);
        return error_at(error, MAX(line, 1), EINVAL, "%s", rule->cause);
    }
    return 0;
}

void settings_free(struct key_settings *settings)
{
    VEC_FOREACH(setting, &settings->list) {
        free(setting->entry);
        free(setting->value);
    }
    free(settings->list.items);
    strings_free(&settings->queues);
    strings_free(&settings->notes);
}

/* ---- Storing a value in the field that its key names ---- */

static bool is_none(const struct spec_key *key, const char *value)
{
    return key->may_be_none && names_include("none", bytes_of(value));
}

static int store_integer(const struct spec_key *key, const char *value, int *field,
                         struct error *error)
{
    int64_t number = 0;
    int rc = is_none(key, value)
                 ? 0
                 : integer_parse(value, (int64_t)key->min, (int64_t)key->max, &number, error);
    *field = (int)number;
    return rc;
}

static int store_real(const struct spec_key *key, const char *value, double *field,
                      struct error *error)
{
    if (!is_none(key, value))
        return real_parse(value, key->min, key->max, field, error);
    *field = key->min > 0 ? 0 : -1;
    return 0;
}

static int store_duration(const struct spec_key *key, const char *value, int64_t *field,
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

static int store_size(const struct spec_key *key, const char *value, int64_t *field,
                      struct error *error)
{
    int rc = size_parse(value, field, error);
    if (rc == 0 && *field && *field < (int64_t)key->min)
        return error_set(error, EINVAL, "%s is less than %s: give a unit, as in 512M or 4G",
                         quote(value).text, size_word((int64_t)key->min).text);
    return rc;
}

static int store_measure(const struct spec_key *key, const char *value, int64_t *field,
                         struct error *error)
{
    return (key->type == KEY_SIZE ? store_size : store_duration)(key, value, field, error);
}

static bool text_is_bare_number(const char *text)
{
    return !text[strspn(text, DIGITS ".")];
}

static int range_parse(const struct spec_key *key, const char *low, const char *high,
                       struct need_range *range, struct error *error)
{
    if (!*low || !*high || *high == '.' || text_is_bare_number(low) != text_is_bare_number(high))
        return error_set(error, EINVAL, "expected LOW..HIGH with a unit on each, as in %s",
                         key->type == KEY_SIZE ? "4G..32G" : "10m..4h");
    int rc = store_measure(key, low, &range->least, error)
                 ?: store_measure(key, high, &range->most, error);
    if (rc == 0 && (!range->least || range->most < range->least))
        return error_set(error, EINVAL, "a range must go up from more than 0 to a limit");
    return rc;
}

static int store_measure_or_range(const struct spec_key *key, const char *value, void *target,
                                  struct error *error)
{
    int64_t *field = (void *)((char *)target + key->offset);
    if (!key->range_offset)
        return store_measure(key, value, field, error);
    struct need_range *range = (void *)((char *)target + key->range_offset);
    *range = (struct need_range){ 0 };
    const char *dots = strstr(value, "..");
    if (!dots)
        return store_measure(key, value, field, error);
    char *low = xstrndup(value, (size_t)(dots - value)), *high = xstrdup(dots + 2);
    int rc = range_parse(key, text_trim(low), text_trim(high), range, error);
    *field = range->least;
    free(low);
    free(high);
    return rc;
}

static int store_text(const struct spec_key *key, const char *value, char **field,
                      struct error *error)
{
    char *text = *field ? xasprintf("%s\n%s", *field, value) : xstrdup(value);
    free(*field);
    *field = text;
    if (strlen(text) > MAX_COMMAND_BYTES)
        return error_set(error, E2BIG, "it is longer than the limit of 128 KiB");
    return key->check ? key->check(text, error) : 0;
}

static int store_list(const struct spec_key *key, const char *value, struct strings *field,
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

static int store_amount(const struct spec_key *key, const char *entry, const char *value,
                        struct amounts *field, struct error *error)
{
    int64_t amount = 0;
    int rc = integer_parse(value, (int64_t)key->min, MAX_AMOUNT, &amount, error);
    amounts_set(field, entry, amount);
    return rc;
}

static int store(const struct spec_key *key, const char *entry, const char *value, void *target,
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
    case KEY_SIZE:
        return store_measure_or_range(key, value, target, error);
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

static bool key_adds_up(const struct spec_key *key)
{
    return key->adds_up || key->type == KEY_LIST || key->type == KEY_WORDS;
}

int key_apply(const struct spec_key *key, const char *entry, const char *value, void *target,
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
    for (const struct spec_key *key = table->keys; key < table->keys + table->count; key++)
        if (key->fallback)
            store(key, NULL, key->fallback, target, &unused);
}

/* Forgets what an earlier layer gave a key whose values would otherwise add up. */
static void key_clear(const struct spec_key *key, void *target)
{
    void *field = (char *)target + key->offset;
    if ((key->type == KEY_TEXT || key->type == KEY_SHELL_TEXT) && *(char **)field)
        string_replace(field, NULL);
    else if ((key->type == KEY_WORDS || key->type == KEY_LIST) && ((struct strings *)field)->items)
        strings_free(field);
}

void keys_free(const struct key_table *table, void *target)
{
    for (const struct spec_key *key = table->keys; key < table->keys + table->count; key++) {
        void *field = (char *)target + key->offset;
        if (key->type == KEY_AMOUNTS)
            amounts_free(field);
        else if (key_is_section(key))
            pairs_free(field);
        else
            key_clear(key, target);
    }
}

/* ---- Layers ---- */

/* The keys and entries that one layer has set so far. */
struct layer {
    const struct setting *first[MAX_KEYS];
    const struct setting *entries[MAX_ENTRIES];
    size_t entry_count;
};

static int layer_apply(struct layer *layer, size_t position, const struct setting *setting,
                       void *target, struct error *error)
{
    const struct spec_key *key = setting->key;
    const struct setting *earlier = setting->entry ? NULL : layer->first[position];
    for (size_t i = 0; setting->entry && !earlier && i < layer->entry_count; i++)
        if (layer->entries[i]->key == key && strcmp(layer->entries[i]->entry, setting->entry) == 0)
            earlier = layer->entries[i];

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

int settings_apply(const struct key_table *table, const struct key_settings *settings, int queue,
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
