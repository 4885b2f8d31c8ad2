/* Reading what batch commands print. */
#include "providers/drivers/driver.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define BLANKS " \t\r\n"
#define DIGITS "0123456789"
#define MAX_COUNT 100000000 /* leaves room for sums and units */

char *text_next_line(char **rest)
{
    while (*rest) {
        char *line = text_trim(strsep(rest, "\n"));
        if (*line)
            return line;
    }
    return NULL;
}

char *text_next_word(char **rest)
{
    char *word = *rest + strspn(*rest, BLANKS);
    char *end = word + strcspn(word, BLANKS);
    *rest = end + strspn(end, BLANKS);
    *end = '\0';
    return word;
}

char *text_last_line(char *text)
{
    text = text_trim(text);
    char *newline = strrchr(text, '\n');
    return newline ? text_trim(newline) : text;
}

bool text_is_number(const char *text)
{
    return *text && !text[strspn(text, DIGITS)];
}

bool text_is_among(const char *word, const char *words)
{
    while (*words) {
        size_t len = strcspn(words, " ");
        if (len == strlen(word) && strncmp(words, word, len) == 0)
            return true;
        words += len + strspn(words + len, " ");
    }
    return false;
}

int text_count(const char *text)
{
    long count = strspn(text, DIGITS) ? strtol(text, NULL, 10) : 0;
    return (int)MIN(count, MAX_COUNT);
}

bool text_split(char *line, char separator, char **fields, size_t count)
{
    for (size_t i = 0; i + 1 < count; i++) {
        char *end = strchr(line, separator);
        if (!end)
            return false;
        *end = '\0';
        fields[i] = text_trim(line);
        line = end + 1;
    }
    fields[count - 1] = text_trim(line);
    return true;
}

int64_t clock_parse_ms(const char *text)
{
    int64_t days = 0, seconds = 0;
    size_t len = strspn(text, DIGITS);
    if (len && text[len] == '-') {
        days = text_count(text);
        text += len + 1;
    }
    for (int part = 0; part < 3 && (len = strspn(text, DIGITS)); part++) {
        seconds = seconds * 60 + text_count(text);
        if (text[len] != ':')
            return days * DAY_MS + seconds * SECOND_MS;
        text += len + 1;
    }
    return 0;
}

struct word clock_word(int64_t ms)
{
    int64_t seconds = howmany(ms, SECOND_MS);
    struct word word;
    snprintf(word.text, sizeof word.text, "%02" PRId64 ":%02d:%02d", seconds / 3600,
             (int)(seconds / 60 % 60), (int)(seconds % 60));
    return word;
}

struct batch_verdict phrases_judge(const struct phrase *phrases, const char *text)
{
    while (phrases->words && !strstr(text, phrases->words))
        phrases++;
    return phrases->verdict;
}

static bool kind_holds(const struct node_kind *kind, struct node_size least)
{
    return kind->size.cpus >= least.cpus && kind->size.gpus >= least.gpus &&
           (!kind->size.memory_bytes || kind->size.memory_bytes >= least.memory_bytes);
}

static int64_t kind_merit(const struct node_kind *kind, int nodes)
{
    bool is_enough = kind->count >= nodes, has_no_gpus = !kind->size.gpus;
    return ((int64_t)(2 * is_enough + has_no_gpus) << 32) + kind->count;
}

const struct node_kind *queue_usual_kind(const struct queue_facts *queue, struct node_size least,
                                         int nodes)
{
    const struct node_kind *best = NULL;
    for (size_t i = 0; queue && i < queue->kind_count; i++) {
        const struct node_kind *kind = &queue->kinds[i];
        if (kind_holds(kind, least) && (!best || kind_merit(kind, nodes) > kind_merit(best, nodes)))
            best = kind;
    }
    return best;
}

void queue_loosen_limits(struct queue_facts *any, const struct queue_facts *one, bool is_first)
{
    for (enum limit_kind kind = 0; kind < LIMIT_KINDS; kind++) {
        int64_t value = one->limits[kind].value, old = any->limits[kind].value;
        if (is_first || (limit_is_least(kind) ? value < old : old && (!value || value > old)))
            any->limits[kind] = one->limits[kind];
    }
}
