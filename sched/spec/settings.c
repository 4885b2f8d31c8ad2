/* The settings that a file or a list of changes makes, before they are applied. */
#include "sched/spec/keys.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define MAX_ENTRY_NAME 128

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

int settings_add(struct settings *settings, struct setting place, struct bytes entry,
                 struct bytes value, struct error *error)
{
    if (key_is_section(place.key)) {
        if (!entry_is_valid(entry, place.key->type == KEY_VARIABLES))
            return error_set(error, EINVAL,
                             "%s cannot be a name in [%s]: use up to %d letters, digits and _",
                             quote_bytes(entry).text, place.key->name, MAX_ENTRY_NAME);
        place.entry = xstrndup(entry.data, entry.len);
        if (place.key->type != KEY_VARIABLES)
            entry_fold(place.entry);
    }
    place.value = xstrndup(value.data, value.len);
    *VEC_PUSH(&settings->list) = place;
    return 0;
}

int settings_line(const struct settings *settings, int queue, const char *name)
{
    int line = 0;
    VEC_FOREACH(setting, &settings->list)
        if (setting->queue == queue && strcmp(setting->key->name, name) == 0)
            line = setting->line;
    return line;
}

int settings_line_with(const struct settings *settings, const char *name, const char *text)
{
    VEC_FOREACH(setting, &settings->list)
        if (strcmp(setting->key->name, name) == 0 && strstr(setting->value, text))
            return setting->line;
    return 0;
}

int rules_check(const struct rule *rules, size_t count, const struct settings *settings, int queue,
                struct error *error)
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

void settings_free(struct settings *settings)
{
    VEC_FOREACH(setting, &settings->list) {
        free(setting->entry);
        free(setting->value);
    }
    free(settings->list.items);
    strings_free(&settings->queues);
    strings_free(&settings->notes);
}
