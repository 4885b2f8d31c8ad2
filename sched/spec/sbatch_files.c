/* The names that Slurm makes of the patterns in --output, --error and --input. */
#include "sched/spec/text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define MAX_WIDTH 10
#define NO_INDEX (UINT32_MAX - 1) /* what Slurm prints for %a outside an array */

/* False if letter stands for nothing. Without facts, it adds a wildcard. */
static bool symbol_add(struct buf *name, char letter, int width, const struct sbatch_facts *facts)
{
    if (!facts) {
        bool is_symbol = letter && strchr("AabJjntNsux", letter);
        buf_puts(name, is_symbol ? "*" : "");
        return is_symbol;
    }
    bool is_array = facts->index >= 0;
    uint64_t index = is_array ? (uint64_t)facts->index : NO_INDEX;
    uint64_t number = 0;
    switch (letter) {
    case 'A':
        number = is_array ? facts->array_job_id : facts->job_id;
        break;
    case 'a':
        number = index;
        break;
    case 'b':
        number = index % 10;
        break;
    case 'J':
    case 'j':
        number = facts->job_id;
        break;
    case 'n':
    case 't':
        break;
    case 'N':
        buf_add(name, facts->host, strcspn(facts->host, "."));
        return true;
    case 's':
        buf_puts(name, "batch");
        return true;
    case 'u':
        buf_puts(name, facts->user);
        return true;
    case 'x':
        buf_puts(name, facts->job_name);
        return true;
    default:
        return false;
    }
    buf_printf(name, "%0*" PRIu64, width, number);
    return true;
}

/* Adds the symbol that starts at percent, and returns what follows it. */
static const char *percent_take(struct buf *name, const char *percent,
                                const struct sbatch_facts *facts)
{
    const char *letter = percent + 1;
    int64_t width = 0;
    digits_take(&letter, &width);
    if (symbol_add(name, *letter, (int)MIN(width, MAX_WIDTH), facts))
        return letter + 1;
    buf_puts(name, "%");
    return percent + 1 + (percent[1] == '%');
}

char *sbatch_file_name(const char *pattern, const struct sbatch_facts *facts)
{
    struct buf name = { 0 };
    /* One backslash anywhere turns all symbols off. */
    char special = strchr(pattern, '\\') ? '\\' : '%';
    buf_puts(&name, "");
    while (*pattern) {
        if (*pattern == special && special == '%') {
            pattern = percent_take(&name, pattern, facts);
            continue;
        }
        if (*pattern == special && !*++pattern)
            break;
        buf_add(&name, pattern++, 1);
    }
    return buf_take(&name);
}

char *sbatch_file_glob(const char *pattern)
{
    return sbatch_file_name(pattern, NULL);
}

bool sbatch_file_is_per_task(const char *pattern)
{
    /* The indexes end alike, since %b is shared by every tenth task. */
    char *one = sbatch_file_name(pattern, &(struct sbatch_facts){ 1, 1, 1, "", "", "" });
    char *other = sbatch_file_name(pattern, &(struct sbatch_facts){ 2, 1, 11, "", "", "" });
    bool differs = strcmp(one, other) != 0;
    free(one);
    free(other);
    return differs;
}
