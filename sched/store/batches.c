/* Batches: reading, adding to and splitting the rows that keep several attempts together. */
#include "sched/store/batches.h"

#include "sched/store/db.h"
#include "schema/batches.h"

#include <assert.h>
#include <stdlib.h>
#include <string.h>

#define NUMBERS_AN_ENTRY 3
#define NO_PLACE UINT64_MAX

/* SQLite gives a row of over 1,000 bytes a page of its own, however little of that it fills. */
#define ROW_BYTES 900
#define MAX_OPEN_BYTES (64 * KIB)

struct batch_entry {
    uint64_t place;
    size_t at, len; /* in values */
};

#define QUERIES(table)                                                              \
    {                                                                               \
        table,                                                                      \
            "SELECT * FROM " table " WHERE run = ?1 AND (task, number) <= (?2, ?3)" \
            " ORDER BY task DESC, number DESC LIMIT 1",                             \
            "SELECT * FROM " table " WHERE run = ?1 AND (task, number) > (?2, ?3)"  \
            " ORDER BY task, number LIMIT 1",                                       \
            "SELECT * FROM " table " WHERE (run, task, number) >= (?, ?, ?)"        \
            " AND (run, task, number) <= (?, ?, ?) ORDER BY run, task, number"      \
    }

static const struct {
    const char *name, *holder, *next, *between;
} queries[BATCH_TABLES] = {
    [BATCHES_OF_REPORTS] = QUERIES("attempts"),
    [BATCHES_OF_HEADS] = QUERIES("heads"),
};

/* SQLite's numbers are signed. */
#define KEY_CELLS(id) NUMBER(MIN((id).run, INT64_MAX)), NUMBER((id).task), NUMBER((id).number)

static uint64_t place_of(struct attempt_id id)
{
    return (uint64_t)id.task << 32 | id.number;
}

static struct attempt_id id_at(uint64_t run, uint64_t place)
{
    return (struct attempt_id){ run, (uint32_t)(place >> 32), (uint32_t)place };
}

/* ---- Reading rows ---- */

static struct attempt_id row_key(const struct rows *row)
{
    return (struct attempt_id){ (uint64_t)rows_number(row, 0), (uint32_t)rows_number(row, 1),
                                (uint32_t)rows_number(row, 2) };
}

static int row_walk(const struct rows *row, batch_entry_fn *each, void *context)
{
    struct batch_row stored = { 0 };
    struct arena arena;
    arena_init(&arena);
    bool is_sound = batch_row_decode(rows_bytes(row, 3), &stored, &arena) &&
                    stored.count % NUMBERS_AN_ENTRY == 0;
    struct attempt_id id = row_key(row);
    int result = 0;
    for (size_t i = 0, at = 0; is_sound && !result && i < stored.count; i += NUMBERS_AN_ENTRY) {
        size_t len = stored.numbers[i + 2];
        id.task += stored.numbers[i];
        id.number = stored.numbers[i + 1];
        is_sound = len <= stored.values.len - at;
        if (is_sound)
            result = each(context, id, (struct bytes){ stored.values.data + at, len });
        at += len;
    }
    if (!is_sound)
        db_damaged(row->db, "a batch of attempts cannot be read");
    arena_free(&arena);
    return result;
}

struct batches_walk {
    struct attempt_id first, last;
    batch_entry_fn *each;
    void *context;
};

static int id_compare(struct attempt_id a, struct attempt_id b)
{
    return COMPARE(a.run, b.run) ?: COMPARE(place_of(a), place_of(b));
}

static int entry_offer(void *context, struct attempt_id id, struct bytes value)
{
    const struct batches_walk *walk = context;
    bool is_wanted = id_compare(id, walk->first) >= 0 && id_compare(id, walk->last) <= 0;
    return is_wanted ? walk->each(walk->context, id, value) : 0;
}

int batches_walk(struct db *db, enum batch_table table, struct attempt_id first,
                 struct attempt_id last, batch_entry_fn *each, void *context)
{
    struct batches_walk walk = { first, last, each, context };
    struct rows rows = db_select(db, queries[table].holder, CELLS(KEY_CELLS(first)));
    if (rows_next(&rows))
        first = row_key(&rows);
    rows_end(&rows);
    rows = db_select(db, queries[table].between, CELLS(KEY_CELLS(first), KEY_CELLS(last)));
    int result = 0;
    while (!result && rows_next(&rows))
        result = row_walk(&rows, entry_offer, &walk);
    rows_end(&rows);
    return result;
}

/* ---- Writing rows ---- */

static size_t entry_bytes(const struct batch_entry *entry)
{
    return entry->len + NUMBERS_AN_ENTRY + 1;
}

static void row_put(struct db *db, const struct batch *batch, const struct batch_entry *first,
                    const struct batch_entry *end)
{
    uint32_t numbers[ROW_BYTES];
    struct batch_row row = { .numbers = numbers };
    struct buf values = { 0 }, encoded = { 0 };
    buf_reserve(&values, ROW_BYTES);
    struct attempt_id key = id_at(batch->run, first->place), before = key;
    for (const struct batch_entry *entry = first; entry < end; entry++) {
        struct attempt_id id = id_at(batch->run, entry->place);
        numbers[row.count++] = id.task - before.task;
        numbers[row.count++] = id.number;
        numbers[row.count++] = (uint32_t)entry->len;
        buf_add(&values, batch->values.data + entry->at, entry->len);
        before = id;
    }
    row.values = buf_bytes(&values);
    batch_row_encode(&row, &encoded);
    db_put(db, queries[batch->table].name, CELLS(KEY_CELLS(key), BLOB(buf_bytes(&encoded))));
    buf_free(&values);
    buf_free(&encoded);
}

/* A run's last rows are filled. Others are split evenly, as more may yet come between them. */
static size_t batch_row_bytes(const struct batch *batch)
{
    if (batch->until == NO_PLACE)
        return ROW_BYTES;
    size_t total = 0;
    VEC_FOREACH(entry, &batch->entries)
        total += entry_bytes(entry);
    return total <= ROW_BYTES || total > (size_t)2 * ROW_BYTES ? ROW_BYTES : 2 * ROW_BYTES / 3;
}

void batch_flush(struct db *db, struct batch *batch)
{
    if (!batch->is_changed)
        return;
    assert(batch->entries.items && batch->entries.count);
    const struct batch_entry *first = batch->entries.items, *end = first + batch->entries.count;
    size_t most = batch_row_bytes(batch), bytes = 0;
    for (const struct batch_entry *entry = first; entry < end; bytes += entry_bytes(entry++)) {
        if (entry > first && bytes + entry_bytes(entry) > most) {
            row_put(db, batch, first, entry);
            first = entry;
            bytes = 0;
        }
    }
    row_put(db, batch, first, end);
    batch->is_changed = false;
    batch->from = first->place;
    batch->is_open = first == batch->entries.items && batch->values.len <= MAX_OPEN_BYTES;
}

/* ---- The stretch in memory ---- */

static int entry_append(void *context, struct attempt_id id, struct bytes value)
{
    struct batch *batch = context;
    *VEC_PUSH(&batch->entries) = (struct batch_entry){ place_of(id), batch->values.len, value.len };
    buf_add(&batch->values, value.data, value.len);
    return 0;
}

static void batch_open(struct db *db, struct batch *batch, struct attempt_id id)
{
    batch_flush(db, batch);
    batch->entries.count = 0;
    buf_clear(&batch->values);
    batch->run = id.run;
    batch->from = 0;
    const struct cell *key = CELLS(KEY_CELLS(id));
    struct rows rows = db_select(db, queries[batch->table].holder, key);
    if (rows_next(&rows)) {
        batch->from = place_of(row_key(&rows));
        row_walk(&rows, entry_append, batch);
    }
    rows_end(&rows);
    rows = db_select(db, queries[batch->table].next, key);
    batch->until = rows_next(&rows) ? place_of(row_key(&rows)) : NO_PLACE;
    rows_end(&rows);
    batch->is_open = !db->status;
}

/* Gives the number of the first entry that is not before id. */
static size_t batch_seek(struct db *db, struct batch *batch, struct attempt_id id)
{
    uint64_t place = place_of(id);
    if (!batch->is_open || batch->run != id.run || place < batch->from || place >= batch->until)
        batch_open(db, batch, id);
    size_t at = batch->entries.count;
    while (at && batch->entries.items[at - 1].place >= place)
        at--;
    return at;
}

static bool batch_has_at(const struct batch *batch, size_t at, struct attempt_id id)
{
    return at < batch->entries.count && batch->entries.items[at].place == place_of(id);
}

struct bytes batch_get(struct db *db, struct batch *batch, struct attempt_id id)
{
    size_t at = batch_seek(db, batch, id);
    if (!batch_has_at(batch, at, id))
        return bytes_of("");
    const struct batch_entry *entry = &batch->entries.items[at];
    return (struct bytes){ batch->values.data + entry->at, entry->len };
}

uint32_t batch_next_task(struct db *db, struct batch *batch, uint64_t run, uint32_t task)
{
    size_t at = batch_seek(db, batch, (struct attempt_id){ run, task, 0 });
    return id_at(run, at < batch->entries.count ? batch->entries.items[at].place : batch->until)
        .task;
}

void batch_put(struct db *db, struct batch *batch, struct attempt_id id, struct bytes value)
{
    size_t at = batch_seek(db, batch, id), later = batch->entries.count - at;
    bool is_there = batch_has_at(batch, at, id);
    entry_append(batch, id, value);
    struct batch_entry *entries = batch->entries.items, added = entries[at + later];
    if (is_there)
        batch->entries.count--;
    else
        memmove(entries + at + 1, entries + at, later * sizeof *entries);
    entries[at] = added;
    batch->is_changed = true;
    if (batch->values.len > MAX_OPEN_BYTES)
        batch_flush(db, batch);
}

void batch_close(struct batch *batch)
{
    free(batch->entries.items);
    buf_free(&batch->values);
    *batch = (struct batch){ .table = batch->table };
}
