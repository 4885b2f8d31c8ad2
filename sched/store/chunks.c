/* Growing sequences of bytes, kept as chunks: small ones in their row, large ones in a pack. */
#include "sched/store/journal.h"

#include <xxhash.h>

#define INLINE_BYTES 512

#define WHERE_SEQUENCE " WHERE run = ?1 AND stream = ?2 AND task = ?3 AND attempt = ?4"
#define SEQUENCE_CELLS(sequence)                                                                \
    NUMBER((sequence).attempt.run), NUMBER((sequence).stream), NUMBER((sequence).attempt.task), \
        NUMBER((sequence).attempt.number)

struct stored_chunk {
    uint64_t start, length;
    struct pack_place place; /* pack is 0 if the bytes are in the row */
};

static struct stored_chunk chunk_of_row(const struct rows *row)
{
    return (struct stored_chunk){
        .start = (uint64_t)rows_number(row, 0),
        .length = (uint64_t)rows_number(row, 1),
        .place = { (uint64_t)rows_number(row, 2), (uint64_t)rows_number(row, 3) },
    };
}

static struct stored_chunk chunks_last(struct journal *journal, struct chunk_sequence sequence)
{
    struct rows rows = db_select(&journal->db,
                                 "SELECT " CHUNK_COLUMNS " FROM chunks" WHERE_SEQUENCE
                                 " ORDER BY start DESC LIMIT 1",
                                 CELLS(SEQUENCE_CELLS(sequence)));
    struct stored_chunk last = rows_next(&rows) ? chunk_of_row(&rows) : (struct stored_chunk){ 0 };
    rows_end(&rows);
    return last;
}

uint64_t chunks_size(struct journal *journal, struct chunk_sequence sequence)
{
    struct stored_chunk last = chunks_last(journal, sequence);
    return last.start + last.length;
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

/* A power cut may have taken the bytes of chunks that are being sent again. All after them follow.
 */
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
    if (data.len <= INLINE_BYTES) {
        db_put(&journal->db, "chunks",
               CELLS(SEQUENCE_CELLS(sequence), NUMBER(offset), NUMBER(data.len), none, none,
                     BLOB(data), none));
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

void chunk_read(struct journal *journal, const struct rows *row, uint64_t offset, size_t len,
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
    struct rows rows =
        db_select(&journal->db,
                  "SELECT " CHUNK_COLUMNS " FROM chunks" WHERE_SEQUENCE
                  " AND start >= (SELECT ifnull(max(start), 0) FROM chunks" WHERE_SEQUENCE
                  " AND start <= ?5) ORDER BY start",
                  CELLS(SEQUENCE_CELLS(sequence), NUMBER(offset)));
    size_t before = out->len;
    for (size_t got = 0; got < len && rows_next(&rows); got = out->len - before)
        chunk_read(journal, &rows, offset + got, len - got, out);
    rows_end(&rows);
}
