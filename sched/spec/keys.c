/* Finds a key in its table, or the one that was probably meant. */
#include "sched/spec/keys.h"

#include <ctype.h>
#include <errno.h>
#include <limits.h>
#include <string.h>

const struct key *key_find(const struct key_table *table, struct bytes name)
{
    const struct key *end = table->keys + table->count;
    for (const struct key *key = table->keys; key < end; key++)
        if (names_match(bytes_of(key->name), name))
            return key;
    for (const struct key *key = table->keys; key < end; key++)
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

static int distance_to_any(const char *names, struct bytes name)
{
    int best = INT_MAX;
    struct bytes rest = bytes_of(names ? names : ""), each;
    while (list_next(&rest, BLANKS, &each)) {
        int distance = edit_distance(letters_of(each), letters_of(name));
        best = MIN(best, distance);
    }
    return best;
}

const struct key *key_nearest(const struct key_table *table, struct bytes name, bool section)
{
    const struct key *nearest = table->keys;
    int best = INT_MAX;
    for (const struct key *key = table->keys; key < table->keys + table->count; key++) {
        const char *spellings[] = { key->name, key->aliases, key->mistakes };
        for (size_t i = 0; i < COUNT_OF(spellings) && key_is_section(key) == section; i++) {
            int distance = distance_to_any(spellings[i], name);
            if (distance < best) {
                best = distance;
                nearest = key;
            }
        }
    }
    return nearest;
}

int key_resolve(const struct key_table *table, struct bytes name, const struct key **key,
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
    return error_set(error, EINVAL, "unknown key %s; did you mean \"%s%s\"?",
                     quote_bytes(name).text, key_nearest(table, head, dot != NULL)->name,
                     dot ? ".NAME" : "");
}

struct bytes key_value_in(const struct key *key, struct bytes rest)
{
    if (key->type == KEY_SHELL_TEXT)
        return bytes_skip_blanks(rest);
    if (key->is_raw)
        return bytes_trim(rest);
    rest = value_without_comment(rest);
    return key->type == KEY_WORDS || key->type == KEY_LIST ? rest : bytes_unquote(rest);
}
