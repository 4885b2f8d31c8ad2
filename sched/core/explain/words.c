/* What all explanations are built from: sentences, quotations, lists and amounts. */
#include "sched/core/explain/explain.h"

#include <ctype.h>
#include <stdarg.h>

#define MAX_QUOTED_LINES 12

/* Users' names may hold newlines and terminal controls, which must not act as such. */
static void controls_blank(char *text, size_t len)
{
    for (size_t i = 0; i < len; i++)
        if (iscntrl((unsigned char)text[i]))
            text[i] = ' ';
}

void sentence_end(struct buf *out, size_t start)
{
    if (out->len == start)
        return;
    controls_blank(out->data + start, out->len - start);
    out->data[start] = (char)toupper((unsigned char)out->data[start]);
    buf_puts(out, out->data[out->len - 1] == '.' ? "\n" : ".\n");
}

void say(struct buf *out, const char *format, ...)
{
    size_t start = out->len;
    va_list arguments;
    va_start(arguments, format);
    char *text = xvasprintf(format, arguments);
    va_end(arguments);
    buf_puts(out, text);
    free(text);
    sentence_end(out, start);
}

static const char *last_lines(const char *text, size_t len, int most)
{
    while (len && (text[len - 1] != '\n' || --most))
        len--;
    return text + len;
}

/* Another program's words, indented. Of many lines the last are kept: they tell how it ended. */
void quote_words(struct buf *out, const char *introduction, const char *words)
{
    size_t len = words ? strlen(words) : 0;
    while (len && isspace((unsigned char)words[len - 1]))
        len--;
    if (!len)
        return;
    buf_printf(out, "%s:\n", introduction);
    for (const char *line = last_lines(words, len, MAX_QUOTED_LINES); line < words + len;) {
        size_t line_len = MIN(strcspn(line, "\n"), (size_t)(words + len - line));
        buf_puts(out, "    ");
        buf_add(out, line, line_len);
        controls_blank(out->data + out->len - line_len, line_len);
        buf_puts(out, "\n");
        line += line_len + 1;
    }
}

/* What comes before an item of "a, b and c". */
void series_separate(struct buf *out, size_t position, size_t count, const char *conjunction)
{
    if (position && position + 1 < count)
        buf_puts(out, ", ");
    else if (position)
        buf_printf(out, " %s ", conjunction);
}

void names_clause(struct buf *out, const struct strings *names, const char *conjunction)
{
    for (size_t i = 0; i < names->count; i++) {
        series_separate(out, i, names->count, conjunction);
        buf_puts(out, names->items[i]);
    }
}

/* resource is as a veto names it. */
void amount_clause(struct buf *out, const char *resource, int64_t amount)
{
    if (!amount)
        buf_puts(out, "no ");
    else if (strcmp(resource, "memory") == 0)
        buf_printf(out, "%s of ", size_word(amount).text);
    else
        buf_printf(out, "%" PRId64 " ", amount);
    if (strcmp(resource, "cpus") == 0)
        buf_printf(out, "cpu%s", plural(amount));
    else if (strcmp(resource, "gpus") == 0)
        buf_printf(out, "GPU%s", plural(amount));
    else if (strcmp(resource, "nodes") == 0)
        buf_printf(out, "node%s", plural(amount));
    else if (strcmp(resource, "jobs") == 0)
        buf_printf(out, "job%s", plural(amount));
    else
        buf_puts(out, resource);
}

static void amounts_clause(struct buf *out, struct node_size size, const struct amounts *named)
{
    struct amounts all = { 0 };
    amounts_set(&all, "cpus", size.cpus);
    if (size.memory_bytes)
        amounts_set(&all, "memory", size.memory_bytes);
    if (size.gpus)
        amounts_set(&all, "gpus", size.gpus);
    VEC_FOREACH(amount, named)
        amounts_set(&all, amount->name, amount->value);
    for (size_t i = 0; i < all.count; i++) {
        series_separate(out, i, all.count, "and");
        amount_clause(out, all.items[i].name, all.items[i].value);
    }
    amounts_free(&all);
}

void size_clause(struct buf *out, struct node_size size)
{
    amounts_clause(out, size, &(struct amounts){ 0 });
}

void needs_clause(struct buf *out, const struct needs *needs)
{
    if (needs->is_whole_node)
        buf_puts(out, "a whole node with at least ");
    amounts_clause(out, needs->size, &needs->resources);
    if (needs->gpu_parts)
        buf_printf(out, " (%s of that GPU)", gpu_share_word(needs->gpu_parts).text);
    if (needs->nodes > 1)
        buf_printf(out, " on each of %d nodes", needs->nodes);
    if (needs->walltime_ms)
        buf_printf(out, " for %s", duration_word(needs->walltime_ms).text);
}

const char *is_are(uint64_t count)
{
    return count == 1 ? "is" : "are";
}
