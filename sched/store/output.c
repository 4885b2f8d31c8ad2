/*
 * Captured output, by attempt and joined over a run's tasks. It is kept as chunks, as lists are:
 * small ones in their row, large ones in a pack. A small first piece, which is all that most tasks
 * print, is instead a head, and shares a batch with its neighbours'. The table retries says which
 * attempt of a task is its latest, and totals adds up the latest attempts of each group of tasks,
 * so that a size or a seek looks at the tasks of one group only.
 */
#include "sched/store/journal.h"

#include <xxhash.h>

#define INLINE_BYTES 512

/* A list in a pack costs its submission a sync. */
#define INLINE_LIST_BYTES (16 * KIB)

/* The columns that chunk_read needs first in its row. */
#define CHUNK_COLUMNS "start, length, pack, at, data, pack_sum"

#define WHERE_SEQUENCE " WHERE run = ?1 AND stream = ?2 AND task = ?3 AND attempt = ?4"
#define SEQUENCE_CELLS(sequence)                                                                \
    NUMBER((sequence).attempt.run), NUMBER((sequence).stream), NUMBER((sequence).attempt.task), \
        NUMBER((sequence).attempt.number)

struct stored_chunk {
    uint64_t start, length;
    struct pack_place place; /* pack is 0 if the bytes are in the row */
};

/* ---- Groups ---- */

static uint32_t group_first(uint32_t task)
{
    return task - task % GROUP_TASKS;
}

static void group_flush(struct journal *journal)
{
    struct task_group *group = &journal->group;
    for (enum stream stream = STREAM_STDOUT; stream <= STREAM_STDERR; group->grew[stream++] = 0)
        if (group->grew[stream])
            db_run(&journal->db,
                   "INSERT INTO totals VALUES (?1, ?2, ?3, ?4, checksum(?1, ?2, ?3, ?4))"
                   " ON CONFLICT (run, stream, task) DO UPDATE SET bytes = bytes + ?4,"
                   " sum = checksum(?1, ?2, ?3, bytes + ?4)",
                   CELLS(NUMBER(group->run), NUMBER(stream), NUMBER(group->first),
                         NUMBER(group->grew[stream])));
}

static struct task_group *group_of(struct journal *journal, struct attempt_id id)
{
    struct task_group *group = &journal->group;
    uint32_t first = group_first(id.task);
    if (group->run == id.run && group->first == first)
        return group;
    group_flush(journal);
#define IN_GROUP " WHERE run = ?1 AND task >= ?2 AND task < ?3"
    struct rows rows =
        db_select(&journal->db,
                  "SELECT EXISTS (SELECT 1 FROM chunks" IN_GROUP " AND stream = 0)"
                  " OR EXISTS (SELECT 1 FROM chunks" IN_GROUP " AND stream = 1),"
                  " EXISTS (SELECT 1 FROM retries" IN_GROUP ")",
                  CELLS(NUMBER(id.run), NUMBER(first), NUMBER((int64_t)first + GROUP_TASKS)));
    *group = (struct task_group){ 0 };
    if (rows_next(&rows))
        *group = (struct task_group){ id.run, first, .has_chunks = rows_number(&rows, 0),
                                      .has_retries = rows_number(&rows, 1) };
    rows_end(&rows);
    return group;
}

/* ---- Heads: the two streams of an attempt stand side by side ---- */

static struct attempt_id head_key(struct chunk_sequence sequence)
{
    sequence.attempt.number = 2 * sequence.attempt.number + (uint32_t)sequence.stream;
    return sequence.attempt;
}

static struct bytes head_get(struct journal *journal, struct chunk_sequence sequence)
{
    return sequence.stream == STREAM_LIST
               ? bytes_of("")
               : batch_get(&journal->db, &journal->heads, head_key(sequence));
}

static void inline_chunk_put(struct db *db, struct chunk_sequence sequence, uint64_t offset,
                             struct bytes data)
{
    const struct cell none = { 0 };
    db_put(db, "chunks",
           CELLS(SEQUENCE_CELLS(sequence), NUMBER(offset), NUMBER(data.len), none, none, BLOB(data),
                 none));
}

static int head_dissolve(void *db, struct attempt_id key, struct bytes head)
{
    struct chunk_sequence sequence = { { key.run, key.task, key.number / 2 },
                                       (int)(key.number % 2) };
    inline_chunk_put(db, sequence, 0, head);
    return 0;
}

void heads_dissolve(struct journal *journal)
{
    struct db *db = &journal->db;
    batches_walk(db, BATCHES_OF_HEADS, (struct attempt_id){ 0 }, LAST_ATTEMPT, head_dissolve, db);
    db_run(db, "DELETE FROM heads", NULL);
}

void output_flush(struct journal *journal)
{
    batch_flush(&journal->db, &journal->heads);
    group_flush(journal);
}

/* ---- Chunks ---- */

static struct stored_chunk chunk_of_row(const struct rows *row)
{
    return (struct stored_chunk){
        .start = (uint64_t)rows_number(row, 0),
        .length = (uint64_t)rows_number(row, 1),
        .place = { (uint64_t)rows_number(row, 2), (uint64_t)rows_number(row, 3) },
    };
}

static bool may_have_chunks(struct journal *journal, struct chunk_sequence sequence)
{
    return sequence.stream == STREAM_LIST || group_of(journal, sequence.attempt)->has_chunks;
}

static uint64_t chunks_size(struct journal *journal, struct chunk_sequence sequence)
{
    int64_t end = 0;
    if (may_have_chunks(journal, sequence))
        end = db_number(&journal->db,
                        "SELECT start + length FROM chunks" WHERE_SEQUENCE
                        " ORDER BY start DESC LIMIT 1",
                        CELLS(SEQUENCE_CELLS(sequence)));
    return end ? (uint64_t)end : head_get(journal, sequence).len;
}

/* Gives the bytes of the row's chunk, or none if they are missing or damaged. */
static struct bytes chunk_load(struct journal *journal, const struct rows *row)
{
    struct stored_chunk chunk = chunk_of_row(row);
    if (!chunk.place.pack)
        return rows_bytes(row, 4).len == chunk.length ? rows_bytes(row, 4) : bytes_of("");
    uint64_t sum = (uint64_t)rows_number(row, 5);
    struct buf *data = &journal->chunk;
    if (journal->chunk_sum != sum || data->len != chunk.length) {
        buf_clear(data);
        if (!packs_read(&journal->packs, chunk.place, chunk.length, data) ||
            XXH3_64bits(data->data, data->len) != sum)
            buf_clear(data);
        journal->chunk_sum = sum;
    }
    return buf_bytes(data);
}

/* A power cut may have taken chunks that are being sent again, with all that came after them. */
static void chunks_drop_damaged(struct journal *journal, struct chunk_sequence sequence,
                                uint64_t from, uint64_t to)
{
    struct rows rows = db_select(&journal->db,
                                 "SELECT " CHUNK_COLUMNS " FROM chunks" WHERE_SEQUENCE
                                 " AND start >= ?5 AND start < ?6 ORDER BY start",
                                 CELLS(SEQUENCE_CELLS(sequence), NUMBER(from), NUMBER(to)));
    uint64_t damaged = to;
    while (damaged == to && rows_next(&rows))
        if (!chunk_load(journal, &rows).len)
            damaged = chunk_of_row(&rows).start;
    rows_end(&rows);
    if (damaged < to)
        db_run(&journal->db, "DELETE FROM chunks" WHERE_SEQUENCE " AND start >= ?5",
               CELLS(SEQUENCE_CELLS(sequence), NUMBER(damaged)));
}

static void chunks_put(struct journal *journal, struct chunk_sequence sequence, uint64_t offset,
                       struct bytes data)
{
    const struct cell none = { 0 };
    bool is_list = sequence.stream == STREAM_LIST;
    bool is_small = data.len <= (is_list ? INLINE_LIST_BYTES : INLINE_BYTES);
    if (is_small && !is_list && !offset) {
        batch_put(&journal->db, &journal->heads, head_key(sequence), data);
        return;
    }
    if (!is_list)
        group_of(journal, sequence.attempt)->has_chunks = true;
    if (is_small) {
        inline_chunk_put(&journal->db, sequence, offset, data);
        return;
    }
    struct pack_place place = packs_append(&journal->packs, data);
    for (size_t done = 0, len; done < data.len; done += len) {
        len = MIN(data.len - done, MAX_CHUNK_BYTES);
        db_put(&journal->db, "chunks",
               CELLS(SEQUENCE_CELLS(sequence), NUMBER(offset + done), NUMBER(len),
                     NUMBER(place.pack), NUMBER(place.at + done), none,
                     NUMBER(XXH3_64bits(data.data + done, len))));
    }
}

int64_t chunks_append(struct journal *journal, struct chunk_sequence sequence, uint64_t offset,
                      struct bytes data)
{
    if (!data.len || offset > INT64_MAX / 2)
        return 0;
    uint64_t before = chunks_size(journal, sequence), size = before, end = offset + data.len;
    if (offset < size) {
        chunks_drop_damaged(journal, sequence, offset, end);
        size = chunks_size(journal, sequence);
    }
    uint64_t start = MAX(offset, size);
    if (start < end)
        chunks_put(journal, sequence, start,
                   (struct bytes){ data.data + (start - offset), end - start });
    return (int64_t)(MAX(size, end) - before);
}

/* Adds the sequence's bytes from offset to the end of the row's chunk, or the first len of them. */
static void chunk_read(struct journal *journal, const struct rows *row, uint64_t offset, size_t len,
                       struct buf *out)
{
    struct stored_chunk chunk = chunk_of_row(row);
    if (offset >= chunk.start + chunk.length)
        return;
    struct bytes data = offset < chunk.start ? bytes_of("") : chunk_load(journal, row);
    if (data.len)
        buf_add(out, data.data + (offset - chunk.start),
                MIN(len, data.len - (offset - chunk.start)));
    else
        journal_lacks(journal, "a piece of output, or of a list");
}

void chunks_read(struct journal *journal, struct chunk_sequence sequence, uint64_t offset,
                 size_t len, struct buf *out)
{
    size_t before = out->len;
    struct bytes head = offset < INLINE_BYTES ? head_get(journal, sequence) : bytes_of("");
    if (offset < head.len)
        buf_add(out, head.data + offset, MIN(len, head.len - offset));
    if (!may_have_chunks(journal, sequence))
        return;
    struct rows rows =
        db_select(&journal->db,
                  "SELECT " CHUNK_COLUMNS " FROM chunks" WHERE_SEQUENCE
                  " AND start >= (SELECT ifnull(max(start), 0) FROM chunks" WHERE_SEQUENCE
                  " AND start <= ?5) ORDER BY start",
                  CELLS(SEQUENCE_CELLS(sequence), NUMBER(offset)));
    for (size_t got; (got = out->len - before) < len && rows_next(&rows);)
        chunk_read(journal, &rows, offset + got, len - got, out);
    rows_end(&rows);
}

/* ---- Writing ---- */

static struct chunk_sequence latest_sequence(struct journal *journal, uint64_t run, uint32_t task,
                                             enum stream stream)
{
    struct attempt_id id = { run, task, 1 };
    if (group_of(journal, id)->has_retries)
        id.number = (uint32_t)db_number(&journal->db,
                                        "SELECT number FROM retries WHERE run = ? AND task = ?",
                                        CELLS(NUMBER(run), NUMBER(task)))
                        ?: 1;
    return (struct chunk_sequence){ id, (int)stream };
}

static struct chunk_sequence output_sequence(struct journal *journal, struct attempt_id id,
                                             enum stream stream)
{
    if (id.number > 1)
        id.number =
            MIN(id.number, latest_sequence(journal, id.run, id.task, stream).attempt.number);
    return (struct chunk_sequence){ id, (int)stream };
}

static void total_add(struct journal *journal, struct chunk_sequence latest, int64_t bytes)
{
    if (!bytes)
        return;
    if (latest.attempt.run == journal->bookmark.run && latest.attempt.task < journal->bookmark.task)
        journal->bookmark.run = 0;
    group_of(journal, latest.attempt)->grew[latest.stream] += bytes;
}

/* Makes id the task's latest attempt, unless there is a later one. Returns whether it is. */
static bool attempt_make_latest(struct journal *journal, struct attempt_id id)
{
    struct chunk_sequence old = latest_sequence(journal, id.run, id.task, STREAM_STDOUT);
    if (id.number <= old.attempt.number)
        return id.number == old.attempt.number;
    for (; old.stream <= STREAM_STDERR; old.stream++)
        total_add(journal, old, -(int64_t)chunks_size(journal, old));
    db_put(&journal->db, "retries", CELLS(NUMBER(id.run), NUMBER(id.task), NUMBER(id.number)));
    group_of(journal, id)->has_retries = true;
    return true;
}

static void attempt_begin(struct journal *journal, const struct store_write *write,
                          struct bytes none)
{
    if (journal_has_run(journal, write->id.run))
        attempt_make_latest(journal, write->id);
}

void writes_begin_attempt(struct writes *writes, struct attempt_id id)
{
    if (id.number > 1)
        writes_add(writes, (struct store_write){ attempt_begin, id, .is_of_task = true });
}

static void output_put(struct journal *journal, const struct store_write *write, struct bytes data)
{
    journal->held_bytes += data.len;
    if (!journal_has_run(journal, write->id.run))
        return;
    struct chunk_sequence sequence = { write->id, (int)write->output.stream };
    if (write->id.number == LATEST_OUTPUT)
        sequence = output_sequence(journal, write->id, write->output.stream);
    bool is_latest = attempt_make_latest(journal, sequence.attempt);
    int64_t grew = chunks_append(journal, sequence, write->output.offset, data);
    if (is_latest)
        total_add(journal, sequence, grew);
}

void writes_put_output(struct writes *writes, struct attempt_id id, enum stream stream,
                       uint64_t offset, struct bytes data)
{
    buf_add(&writes->bytes, data.data, data.len);
    writes_add(writes, (struct store_write){ output_put, id, .is_of_task = true,
                                             .output = { stream, offset } });
}

void writes_drop_output(struct writes *writes, uint32_t job)
{
    VEC_FOREACH(write, &writes->list)
        if (write->apply == output_put && run_job(write->id.run) == job)
            write->apply = NULL;
}

/* ---- Reading ---- */

/* Its tasks may be shown as ended, so the part that is stored must not pass for the whole. */
static void output_check_stored(struct journal *journal, uint64_t run)
{
    if (!journal->unstored)
        return;
    VEC_FOREACH(write, &journal->unstored->list)
        if (write->apply == output_put && write->id.run == run)
            db_fail(&journal->db, journal->unstored_code, "write to");
}

int journal_output_size(struct journal *journal, struct attempt_id id, enum stream stream,
                        uint64_t *size)
{
    output_check_stored(journal, id.run);
    *size = chunks_size(journal, output_sequence(journal, id, stream));
    return db_status(&journal->db);
}

int journal_read_output(struct journal *journal, struct attempt_id id, enum stream stream,
                        uint64_t offset, size_t len, struct buf *out)
{
    chunks_read(journal, output_sequence(journal, id, stream), offset, len, out);
    return db_status(&journal->db);
}

/* Moves the mark on over whole groups, as far as it can without passing end or offset. */
static void bookmark_skip_groups(struct journal *journal, struct bookmark *mark, uint32_t end,
                                 uint64_t offset)
{
    struct rows rows = db_select(&journal->db,
                                 "SELECT task, bytes FROM totals WHERE run = ? AND stream = ?"
                                 " AND task >= ? AND task < ? ORDER BY task",
                                 CELLS(NUMBER(mark->run), NUMBER(mark->stream), NUMBER(mark->task),
                                       NUMBER(group_first(end))));
    mark->task = group_first(end);
    while (rows_next(&rows)) {
        uint64_t bytes = (uint64_t)rows_number(&rows, 1);
        if (mark->offset + bytes > offset) {
            mark->task = (uint32_t)rows_number(&rows, 0);
            break;
        }
        mark->offset += bytes;
    }
    rows_end(&rows);
}

/* The first task from the mark's on, and below end, that may have output; else end. */
static uint32_t task_with_output(struct journal *journal, const struct bookmark *mark, uint32_t end)
{
    uint32_t with_head = batch_next_task(&journal->db, &journal->heads, mark->run, mark->task);
    end = MIN(end, with_head);
    if (end <= mark->task)
        return end;
    return (uint32_t)db_number(
        &journal->db,
        "SELECT ifnull(min(task), ?4) FROM chunks WHERE run = ?1 AND stream = ?2"
        " AND task >= ?3 AND task < ?4",
        CELLS(NUMBER(mark->run), NUMBER(mark->stream), NUMBER(mark->task), NUMBER(end)));
}

/* Likewise over tasks. Returns whether it stopped at the one that holds offset. */
static bool bookmark_skip_tasks(struct journal *journal, struct bookmark *mark, uint32_t end,
                                uint64_t offset)
{
    for (; !journal->db.status && (mark->task = task_with_output(journal, mark, end)) < end;
         mark->task++) {
        uint64_t bytes =
            chunks_size(journal, latest_sequence(journal, mark->run, mark->task, mark->stream));
        if (mark->offset + bytes > offset)
            return true;
        mark->offset += bytes;
    }
    return false;
}

/* Finds the task that holds offset, or else end. A reader that goes on starts at its last place. */
static struct bookmark joined_seek(struct journal *journal, uint64_t run, uint32_t end,
                                   enum stream stream, uint64_t offset)
{
    struct bookmark mark = journal->bookmark;
    if (mark.run != run || mark.stream != stream || mark.offset > offset || mark.task > end)
        mark = (struct bookmark){ .run = run, .stream = stream };
    uint32_t group_end = (uint32_t)MIN(roundup((uint64_t)mark.task, GROUP_TASKS), end);
    if (bookmark_skip_tasks(journal, &mark, group_end, offset) || mark.task == end)
        return mark;
    bookmark_skip_groups(journal, &mark, end, offset);
    bookmark_skip_tasks(journal, &mark, end, offset);
    return mark;
}

int journal_joined_size(struct journal *journal, uint64_t run, uint32_t end, enum stream stream,
                        uint64_t *size)
{
    output_check_stored(journal, run);
    *size = joined_seek(journal, run, end, stream, UINT64_MAX).offset;
    return db_status(&journal->db);
}

int journal_read_joined(struct journal *journal, uint64_t run, uint32_t end, enum stream stream,
                        uint64_t offset, size_t len, struct buf *out)
{
    for (size_t got = 1; got && len; offset += got, len -= got) {
        struct bookmark mark = joined_seek(journal, run, end, stream, offset);
        if (journal->db.status || mark.task >= end)
            break;
        journal->bookmark = mark;
        size_t before = out->len;
        chunks_read(journal, latest_sequence(journal, run, mark.task, stream), offset - mark.offset,
                    len, out);
        got = out->len - before;
    }
    return db_status(&journal->db);
}
