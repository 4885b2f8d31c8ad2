/* Growing sequences of bytes, kept as chunks: small ones in their row, large ones in a pack. */
#include "sched/store/journal.h"

#include <string.h>

#define INLINE_BYTES 512

#define WHERE_SEQUENCE " WHERE run = ?1 AND stream = ?2 AND task = ?3 AND attempt = ?4"
#define SEQUENCE_CELLS(sequence)                                                                \
    NUMBER((sequence).attempt.run), NUMBER((sequence).stream), NUMBER((sequence).attempt.task), \
        NUMBER((sequence).attempt.number)

struct chunk {
    uint64_t start, length;
    struct place place; /* pack is 0 if the bytes are in the row */
};

static struct chunk chunk_of_row(const struct rows *row)
{
    return (struct chunk){
        .start = (uint64_t)rows_number(row, 0),
        .length = (uint64_t)rows_number(row, 1),
        .place = { (uint64_t)rows_number(row, 2), (uint64_t)rows_number(row, 3) },
    };
}

static struct chunk chunks_last(struct journal *journal, struct sequence sequence)
{
    struct rows rows = db_select(&journal->db,
                                 "SELECT " CHUNK_COLUMNS " FROM chunks" WHERE_SEQUENCE
                                 " ORDER BY start DESC LIMIT 1",
                                 CELLS(SEQUENCE_CELLS(sequence)));
    struct chunk last = rows_next(&rows) ? chunk_of_row(&rows) : (struct chunk){ 0 };
    rows_end(&rows);
    return last;
}

uint64_t chunks_size(struct journal *journal, struct sequence sequence)
{
    struct chunk last = chunks_last(journal, sequence);
    return last.start + last.length;
}

static void chunk_put_packed(struct journal *journal, struct sequence sequence, struct chunk last,
                             uint64_t offset, struct bytes data)
{
    struct place place = packs_append(&journal->packs, data);
    bool continues = place.pack == last.place.pack && place.at == last.place.at + last.length &&
                     offset == last.start + last.length;
    if (continues)
        db_run(&journal->db,
               "UPDATE chunks SET length = length + ?6" WHERE_SEQUENCE " AND start = ?5",
               CELLS(SEQUENCE_CELLS(sequence), NUMBER(last.start), NUMBER(data.len)));
    else
        db_run(&journal->db, "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, ?, ?, NULL)",
               CELLS(SEQUENCE_CELLS(sequence), NUMBER(offset), NUMBER(data.len), NUMBER(place.pack),
                     NUMBER(place.at)));
}

uint64_t chunks_append(struct journal *journal, struct sequence sequence, uint64_t offset,
                       struct bytes data)
{
    struct chunk last = chunks_last(journal, sequence);
    uint64_t size = last.start + last.length, end = offset + data.len;
    if (!data.len || end <= size || offset > INT64_MAX / 2)
        return 0;
    if (offset < size) {
        data = (struct bytes){ data.data + (size - offset), end - size };
        offset = size;
    }
    if (data.len > INLINE_BYTES)
        chunk_put_packed(journal, sequence, last, offset, data);
    else
        db_run(&journal->db, "INSERT INTO chunks VALUES (?, ?, ?, ?, ?, ?, NULL, NULL, ?)",
               CELLS(SEQUENCE_CELLS(sequence), NUMBER(offset), NUMBER(data.len), BLOB(data)));
    return end - size;
}

void chunk_read(struct journal *journal, const struct rows *row, uint64_t offset, size_t len,
                struct buf *out)
{
    struct chunk chunk = chunk_of_row(row);
    size_t gap = offset < chunk.start ? MIN(len, chunk.start - offset) : 0;
    memset(buf_reserve(out, gap), 0, gap);
    buf_grew(out, gap);
    if (len == gap || offset + gap >= chunk.start + chunk.length)
        return;

    uint64_t skip = offset + gap - chunk.start;
    len = MIN(len - gap, chunk.length - skip);
    struct bytes data = rows_bytes(row, 4);
    if (chunk.place.pack)
        packs_read(&journal->packs, (struct place){ chunk.place.pack, chunk.place.at + skip }, len,
                   out);
    else if (data.len == chunk.length)
        buf_add(out, data.data + skip, len);
    else
        db_damaged(&journal->db, "a piece of output has the wrong length");
}

void chunks_read(struct journal *journal, struct sequence sequence, uint64_t offset, size_t len,
                 struct buf *out)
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
