/*
 * Command lists and each_line files: reading their items, and comparing a job's list with its file
 * or with the list of a job that it follows.
 */
#include "sched/spec/parameters.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

#define WRITE_BUFFER_BYTES 4096
#define UNMATCHED UINT32_MAX

/* ---- Items: one task each. Nothing is copied. ---- */

bool item_reader_next(struct item_reader *reader, struct bytes *item)
{
    struct lines lines = { .rest = reader->rest, .number = reader->line };
    bool found = false;
    while (!found && lines_next(&lines, item))
        found = reader->is_command_list ? line_is_command(*item) : bytes_skip_blanks(*item).len > 0;
    if (found && reader->is_command_list)
        *item = bytes_skip_blanks(*item);
    reader->rest = lines.rest;
    reader->line = lines.number;
    return found;
}

void job_spec_set_item_count(struct job_spec *spec, uint32_t count)
{
    spec->indexes.count = 0;
    *VEC_PUSH(&spec->indexes) =
        (struct index_span){ .first = 1, .step = 1, .count = count * grid_size(&spec->grid) };
}

int job_spec_count_tasks(struct job_spec *spec, struct bytes text, bool is_command_list,
                         struct error *error)
{
    struct item_reader reader = { .rest = text, .is_command_list = is_command_list };
    const char *what = is_command_list ? "a command list" : "an each_line file";
    int rc = text_check(text, MAX_LIST_BYTES, what, error);
    if (rc < 0)
        return rc;
    uint32_t count = 0;
    struct bytes item;
    while (item_reader_next(&reader, &item)) {
        if (item.len > MAX_COMMAND_BYTES)
            return error_at(error, reader.line, E2BIG,
                            "the line is longer than the limit of 128 KiB");
        if ((uint64_t)++count * grid_size(&spec->grid) > MAX_TASKS)
            return error_at(error, reader.line, E2BIG, "a job may have at most 10,000,000 tasks");
    }
    if (!count)
        return error_at(error, 1, is_command_list ? EINVAL : ENODATA, "%s needs at least one %s",
                        what, is_command_list ? "command" : "line");
    job_spec_set_item_count(spec, count);
    return 0;
}

bool list_may_be_cut(struct bytes text)
{
    return text.len && text.len % WRITE_BUFFER_BYTES == 0 && text.data[text.len - 1] != '\n';
}

uint64_t list_digest(struct bytes text)
{
    struct item_reader reader = { .rest = text };
    uint64_t digest = 0;
    for (struct bytes item; item_reader_next(&reader, &item);)
        digest = XXH3_64bits_withSeed(item.data, item.len, digest);
    return digest | 1;
}

/* ---- Matching the items of two lists ---- */

struct list_item {
    struct bytes text;
    uint32_t position; /* in its list, counting gaps */
    uint32_t match;    /* the number of the matching item in the other list */
};

/* In the list's order, without the gaps. */
struct list_items {
    struct list_item *items;
    size_t count, cap;
    uint32_t size; /* with the gaps */
};

static struct list_items items_of(struct bytes text)
{
    struct list_items items = { 0 };
    struct item_reader reader = { .rest = text };
    for (struct bytes item; item_reader_next(&reader, &item); items.size++)
        if (*item.data)
            *VEC_PUSH(&items) = (struct list_item){ item, items.size, UNMATCHED };
    return items;
}

static int bytes_compare(struct bytes a, struct bytes b)
{
    return memcmp(a.data, b.data, MIN(a.len, b.len)) ?: COMPARE(a.len, b.len);
}

/* Matches the items that both lists begin with, and returns whether that is all of both. */
static bool items_match_start(struct list_items *a, struct list_items *b)
{
    uint32_t at = 0;
    for (; at < MIN(a->count, b->count) && !bytes_compare(a->items[at].text, b->items[at].text);
         at++)
        a->items[at].match = b->items[at].match = at;
    return at == a->count && at == b->count;
}

/* An item, or its first word. Sorting the keys of both lists puts equal ones side by side. */
struct item_key {
    struct bytes text;
    uint32_t list, number;
};

static int key_compare(const void *first, const void *second)
{
    const struct item_key *a = first, *b = second;
    return bytes_compare(a->text, b->text) ?: COMPARE(a->list, b->list) ?: COMPARE(a->number, b->number);
}

/*
 * Matches the items that have no match yet: those that are equal, in order, or else those with a
 * first word that stands once in each list. Returns the first text that is in a list twice.
 */
static struct bytes items_match(struct list_items *lists[2], bool by_first_word)
{
    VEC(struct item_key) keys = { 0 };
    for (uint32_t list = 0; list < 2; list++) {
        for (uint32_t number = 0; number < lists[list]->count; number++) {
            struct bytes text = lists[list]->items[number].text, rest = text;
            if (by_first_word && line_is_row(text))
                text = row_key(text);
            else if (by_first_word)
                list_next(&rest, BLANKS, &text);
            *VEC_PUSH(&keys) = (struct item_key){ text, list, number };
        }
    }
    if (keys.count)
        qsort(keys.items, keys.count, sizeof *keys.items, key_compare);
    struct bytes repeated = { 0 };
    for (size_t first = 0, middle, end; first < keys.count; first = end) {
        struct bytes text = keys.items[first].text;
        for (middle = end = first; end < keys.count && !bytes_compare(keys.items[end].text, text);
             end++)
            middle += keys.items[end].list == 0;
        bool repeats = middle - first > 1 || end - middle > 1;
        if (repeats && !repeated.data)
            repeated = text;
        for (size_t a = first, b = middle; a < middle && b < end && !(repeats && by_first_word);
             a++, b++) {
            struct list_item *one = &lists[0]->items[keys.items[a].number];
            struct list_item *other = &lists[1]->items[keys.items[b].number];
            if (one->match == UNMATCHED && other->match == UNMATCHED) {
                one->match = keys.items[b].number;
                other->match = keys.items[a].number;
            }
        }
    }
    free(keys.items);
    return repeated;
}

static size_t items_unmatched(const struct list_items *items)
{
    size_t count = 0;
    VEC_FOREACH(item, items)
        count += item->match == UNMATCHED;
    return count;
}

/* ---- A list and its file ---- */

static bool lines_are_alike(struct bytes a, struct bytes b)
{
    return bytes_equal(a, b) || rows_are_alike(a, b);
}

/* Adds the next line, as if each had one task. Either item may be NULL. */
static void edit_add(struct list_edit *edit, uint32_t old_size, const struct list_item *old,
                     const struct list_item *new)
{
    if (old && !new)
        *VEC_PUSH(&edit->dropped) = edit->size;
    else if (new && edit->size < old_size && (!old || !lines_are_alike(old->text, new->text)))
        *VEC_PUSH(&edit->changed) = edit->size;
    edit->is_reordered |= new &&new->position != edit->size;
    struct bytes line = new ? new->text : LIST_GAP;
    buf_add(&edit->text, line.data, line.len);
    buf_puts(&edit->text, new ? "\n" : "");
    edit->size++;
}

static void positions_widen(struct positions *lines, uint32_t width)
{
    struct positions tasks = { 0 };
    VEC_FOREACH(line, lines)
        for (uint32_t i = 0; i < width; i++)
            *VEC_PUSH(&tasks) = *line * width + i;
    free(lines->items);
    *lines = tasks;
}

int list_edit_make(struct bytes kept, struct bytes file, uint32_t width, bool renumbers,
                   struct list_edit *edit, struct error *error)
{
    struct list_items old = items_of(kept), new = items_of(file);
    *edit = (struct list_edit){ .was_missing = !old.count };
    renumbers |= edit->was_missing;
    if (!renumbers && !items_match_start(&old, &new) && items_unmatched(&old)) {
        items_match((struct list_items *[]){ &old, &new }, false);
        if (items_unmatched(&old) && items_unmatched(&new))
            items_match((struct list_items *[]){ &old, &new }, true);
    }
    for (size_t next = 0; edit->size < old.size;) {
        bool is_gap = next == old.count || old.items[next].position != edit->size;
        const struct list_item *item = is_gap ? NULL : &old.items[next++];
        uint32_t match = renumbers ? edit->size : item ? item->match : UNMATCHED;
        edit_add(edit, old.size, item, match < new.count ? &new.items[match] : NULL);
    }
    VEC_FOREACH(item, &new)
        if (renumbers ? item->position >= old.size : item->match == UNMATCHED)
            edit_add(edit, old.size, NULL, item);
    free(old.items);
    free(new.items);
    if ((uint64_t)edit->size * width <= MAX_TASKS && edit->text.len <= MAX_LIST_BYTES) {
        edit->lines = edit->size;
        edit->size *= width;
        positions_widen(&edit->changed, width);
        positions_widen(&edit->dropped, width);
        return 0;
    }
    list_edit_free(edit);
    return error_set(error, E2BIG,
                     "a list may have at most 10,000,000 tasks and 1 GiB, with those dropped");
}

void list_edit_free(struct list_edit *edit)
{
    free(edit->changed.items);
    free(edit->dropped.items);
    buf_free(&edit->text);
    *edit = (struct list_edit){ 0 };
}

/* ---- Two lists ---- */

static void task_map_add(struct task_map *map, uint32_t from, uint32_t to)
{
    struct task_span *last = map->count ? &map->items[map->count - 1] : NULL;
    if (last && last->from + last->count == from && last->to + last->count == to)
        last->count++;
    else
        *VEC_PUSH(map) = (struct task_span){ from, to, 1 };
}

static int pairing_check(const struct list_items *own, const struct list_items *theirs,
                         struct bytes repeated, const char *their_name, struct error *error)
{
    VEC_FOREACH(item, own)
        if (!repeated.data && item->match == UNMATCHED)
            return error_set(error, EINVAL,
                             "after_each: item %s, of task %u, is not in the list of job %s, and "
                             "others are; list only items of that job, or none of them",
                             quote_bytes(item->text).text, item->position + 1, their_name);
    if (!repeated.data)
        return 0;
    size_t at = 0;
    while (at < MIN(own->count, theirs->count) &&
           !bytes_compare(own->items[at].text, theirs->items[at].text))
        at++;
    return error_set(error, EINVAL,
                     "after_each: item %s is listed twice, so the list must be that of job %s, but "
                     "item %zu is %s here and %s there",
                     quote_bytes(repeated).text, their_name, at + 1,
                     at < own->count ? quote_bytes(own->items[at].text).text : "missing",
                     at < theirs->count ? quote_bytes(theirs->items[at].text).text : "missing");
}

static bool items_are_rows(const struct list_items *items)
{
    return items->count && line_is_row(items->items->text);
}

static void items_cut_to_keys(struct list_items *items)
{
    VEC_FOREACH(item, items)
        *item = (struct list_item){ row_key(item->text), item->position, UNMATCHED };
}

/* Rows pair as wholes if they can, since their items may repeat. */
static bool rows_match(struct list_items *own, struct list_items *theirs)
{
    if (!items_are_rows(own) && !items_are_rows(theirs))
        return false;
    if (items_match_start(own, theirs) ||
        (!items_match((struct list_items *[]){ own, theirs }, false).data && !items_unmatched(own)))
        return true;
    items_cut_to_keys(own);
    items_cut_to_keys(theirs);
    return false;
}

int lines_pair(struct bytes own_text, struct bytes their_text, const char *their_name,
               struct task_map *map, struct error *error)
{
    struct list_items own = items_of(own_text), theirs = items_of(their_text);
    int status = 0;
    if (!rows_match(&own, &theirs) && !items_match_start(&own, &theirs)) {
        struct bytes repeated = items_match((struct list_items *[]){ &own, &theirs }, false);
        if (items_unmatched(&own) < own.count)
            status = pairing_check(&own, &theirs, repeated, their_name, error);
    }
    *map = (struct task_map){ 0 };
    VEC_FOREACH(item, &own)
        if (!status && item->match < theirs.count)
            task_map_add(map, item->position, theirs.items[item->match].position);
    free(own.items);
    free(theirs.items);
    return status;
}
