/*
 * From format 1 to format 2: what becomes of each row. rebuild.c reads the old database and writes
 * a new one beside it, so a migration that is cut short loses nothing. Packs stay as they are.
 */
#include "sched/store/rebuild.h"

#include <xxhash.h>

/* ---- Values: each adds to out what format 2 stores for a value of format 1 ---- */

static void record_migrate(enum record_kind kind, struct bytes value, struct buf *out)
{
    buf_add(out, value.data, value.len);
    if (kind == RECORD_RUN)
        pack_uint(out, 0); /* nothing is known of where its result came from */
}

static void log_piece_migrate(struct bytes piece, struct buf *out)
{
    buf_add(out, piece.data, piece.len);
}

static void changes_migrate(struct bytes pairs, struct buf *out)
{
    buf_add(out, pairs.data, pairs.len);
}

/* ---- Rows ---- */

const char *migration_columns(enum table_id table)
{
    static const char *const columns[TABLE_COUNT] = {
        [TABLE_SOURCES] = "*, 0, NULL, 0, NULL, 0, 0",
        [TABLE_ATTEMPTS] = "*, 0, 0",
        [TABLE_CHUNKS] = "*, NULL",
    };
    return columns[table] ?: "*";
}

/* A chunk in a pack could be of any length, and had no checksum. */
static void chunk_migrate(struct journal *journal, struct cell *row)
{
    struct db *db = &journal->db;
    struct packs packs;
    struct buf piece = { 0 };
    packs_open_for_reading(&packs, db, journal->directory);
    for (int64_t left = row[5].number, len; left > 0 && !db->status; left -= len) {
        len = MIN(left, MAX_CHUNK_BYTES);
        buf_clear(&piece);
        bool is_there =
            packs_read(&packs, (struct place){ (uint64_t)row[6].number, (uint64_t)row[7].number },
                       (size_t)len, &piece);
        row[5] = NUMBER(len);
        row[9] = is_there ? NUMBER(XXH3_64bits(piece.data, piece.len)) : (struct cell){ 0 };
        db_put(db, &tables[TABLE_CHUNKS], row);
        row[4] = NUMBER((uint64_t)row[4].number + (uint64_t)len);
        row[7] = NUMBER((uint64_t)row[7].number + (uint64_t)len);
    }
    packs_close(&packs);
    buf_free(&piece);
}

void migration_put(struct rebuild *rebuild, enum table_id table, struct cell *row)
{
    if (table == TABLE_CHUNKS && row[6].number) {
        chunk_migrate(rebuild->journal, row);
        return;
    }
    struct buf value = { 0 };
    if (table == TABLE_RECORDS) {
        record_migrate((enum record_kind)row[0].number, row[3].bytes, &value);
        row[3] = BLOB(buf_bytes(&value));
    } else if (table == TABLE_LOGS) {
        log_piece_migrate(row[2].bytes, &value);
        row[2] = BLOB(buf_bytes(&value));
    } else if (table == TABLE_CHANGES) {
        changes_migrate(row[2].bytes, &value);
        row[2] = BLOB(buf_bytes(&value));
    }
    db_put(&rebuild->journal->db, &tables[table], row);
    buf_free(&value);
}
