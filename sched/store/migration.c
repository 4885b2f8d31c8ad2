/*
 * From format 1 to format 2: what becomes of each row. rebuild.c reads the old database and writes
 * a new one beside it, so a migration that is cut short loses nothing. Packs stay as they are.
 *
 * A value of format 1 is its fields in a fixed order, with no tags. Each function here takes those
 * of one struct and gives them the numbers that they have in include/schema/, which never change.
 * Numbers, zigzagged or not, and lengths are written as protobuf writes them.
 */
#include "sched/store/journal.h"

#include "schema/store.h"

#include <endian.h>
#include <string.h>
#include <xxhash.h>

#define FORMAT_1_GRACE_MS 10000

struct transcoder {
    struct bytes rest; /* of the old value */
    bool is_damaged;
    struct buf *out;
    uint64_t nodes; /* of the last shape */
};

typedef void transcode_fn(struct transcoder *value);

/* ---- Reading the old encoding ---- */

static uint64_t take_failure(struct transcoder *value)
{
    value->is_damaged = true;
    value->rest.len = 0;
    return 0;
}

static uint64_t take_number(struct transcoder *value)
{
    uint64_t number = 0;
    for (unsigned shift = 0; shift < 64 && value->rest.len; shift += 7) {
        unsigned char byte = (unsigned char)*value->rest.data++;
        value->rest.len--;
        number |= (uint64_t)(byte & 0x7f) << shift;
        if (byte < 0x80)
            return number;
    }
    return take_failure(value);
}

static uint64_t take_zigzag(struct transcoder *value)
{
    uint64_t number = take_number(value);
    return number & 1 ? ~(number >> 1) : number >> 1;
}

/* Of bytes, or of items that take a byte at least. */
static size_t take_count(struct transcoder *value)
{
    uint64_t count = take_number(value);
    return count <= value->rest.len ? count : take_failure(value);
}

static struct bytes take_bytes(struct transcoder *value)
{
    size_t len = take_count(value);
    struct bytes bytes = { value->rest.data, len };
    value->rest.data += len;
    value->rest.len -= len;
    return bytes;
}

/* ---- Writing protobuf. Zero is left out, as the schema's encoders do: shapes go by their bytes.
 */

static void put_varint(struct buf *out, uint64_t number)
{
    for (; number >= 0x80; number >>= 7)
        buf_add(out, &(unsigned char){ (unsigned char)(number | 0x80) }, 1);
    buf_add(out, &(unsigned char){ (unsigned char)number }, 1);
}

static void put_tag(struct buf *out, unsigned field, ProtobufCWireType type)
{
    put_varint(out, field << 3 | type);
}

static void put_number(struct buf *out, unsigned field, uint64_t number)
{
    if (!number)
        return;
    put_tag(out, field, PROTOBUF_C_WIRE_TYPE_VARINT);
    put_varint(out, number);
}

static void put_bytes(struct buf *out, unsigned field, struct bytes bytes)
{
    put_tag(out, field, PROTOBUF_C_WIRE_TYPE_LENGTH_PREFIXED);
    put_varint(out, bytes.len);
    buf_add(out, bytes.data, bytes.len);
}

/* ---- Copying the next old fields to those with the numbers first to last ---- */

static void copy_numbers(struct transcoder *value, unsigned first, unsigned last)
{
    for (unsigned field = first; field <= last; field++)
        put_number(value->out, field, take_number(value));
}

static void copy_as_unsigned(struct transcoder *value, unsigned field)
{
    put_number(value->out, field, take_zigzag(value));
}

/* An old string included its NUL, and NULL had no bytes. */
static void copy_strings(struct transcoder *value, unsigned first, unsigned last)
{
    for (unsigned field = first; field <= last; field++) {
        struct bytes text = take_bytes(value);
        if (text.len && strnlen(text.data, text.len) != text.len - 1)
            take_failure(value);
        else if (text.len)
            put_bytes(value->out, field, (struct bytes){ text.data, text.len - 1 });
    }
}

static void copy_message(struct transcoder *value, unsigned field, transcode_fn *fields)
{
    struct buf inner = { 0 }, *outer = value->out;
    value->out = &inner;
    fields(value);
    value->out = outer;
    put_bytes(outer, field, buf_bytes(&inner));
    buf_free(&inner);
}

static void copy_list(struct transcoder *value, unsigned field, transcode_fn *fields)
{
    for (size_t count = take_count(value); count; count--)
        copy_message(value, field, fields);
}

static void copy_to_the_end(struct transcoder *value, transcode_fn *fields)
{
    while (value->rest.len)
        copy_message(value, 1, fields);
}

/* ---- The messages of common.proto ---- */

static void pair_fields(struct transcoder *value)
{
    copy_strings(value, 1, 2);
}

static void amount_fields(struct transcoder *value)
{
    copy_strings(value, 1, 1);
    copy_numbers(value, 2, 2);
}

static void node_size_fields(struct transcoder *value)
{
    copy_numbers(value, 1, 3);
}

static void file_facts_fields(struct transcoder *value)
{
    copy_numbers(value, 1, 3);
}

static void usage_fields(struct transcoder *value)
{
    copy_numbers(value, 1, 2);
}

/* ---- The messages of records.proto ---- */

static void counters_record(struct transcoder *value)
{
    copy_numbers(value, 1, 5);
}

static void settings_record(struct transcoder *value)
{
    put_bytes(value->out, 1, take_bytes(value));
}

static void queue_memory_fields(struct transcoder *value)
{
    copy_strings(value, 1, 2);
    copy_numbers(value, 3, 4);
    copy_message(value, 5, node_size_fields);
    copy_message(value, 6, node_size_fields);
    copy_strings(value, 7, 8);
    copy_numbers(value, 9, 9);
}

static void host_fields(struct transcoder *value)
{
    copy_strings(value, 1, 1);
    copy_numbers(value, 2, 3);
}

/* The id of the settings stood among the site's own fields, and now stands outside them. */
static void site_record(struct transcoder *value)
{
    struct buf site = { 0 }, *record = value->out;
    value->out = &site;
    copy_strings(value, 1, 1);
    put_number(record, 1, take_number(value));
    copy_strings(value, 2, 2);
    put_bytes(&site, 3, take_bytes(value));
    copy_message(value, 4, file_facts_fields);
    copy_numbers(value, 5, 8);
    uint64_t score = htole64(take_zigzag(value));
    put_tag(&site, 9, PROTOBUF_C_WIRE_TYPE_64BIT);
    buf_add(&site, &score, sizeof score);
    copy_numbers(value, 10, 14);
    copy_as_unsigned(value, 15);
    copy_numbers(value, 16, 17);
    copy_list(value, 18, queue_memory_fields);
    value->out = record;
    put_bytes(record, 2, buf_bytes(&site));
    buf_free(&site);
    while (value->rest.len && value->rest.data[0]) /* a host with no name ends the list */
        copy_message(value, 3, host_fields);
    take_number(value);
}

static void block_record(struct transcoder *value)
{
    copy_numbers(value, 1, 3);
    copy_strings(value, 4, 5);
    copy_numbers(value, 6, 6);
    copy_message(value, 7, node_size_fields);
    copy_message(value, 8, node_size_fields);
    copy_numbers(value, 9, 17);
    copy_strings(value, 18, 20);
    copy_numbers(value, 21, 28);
    copy_as_unsigned(value, 29);
    copy_numbers(value, 30, 33);
}

static void task_fields(struct transcoder *value)
{
    copy_numbers(value, 1, 7);
}

static void edge_fields(struct transcoder *value)
{
    copy_numbers(value, 1, 1);
}

/*
 * A run's record is only numbers. An array's has eleven, a count, and that many verdicts. In a
 * plain job's, the task comes third, which puts the file's time in nanoseconds where that count is.
 */
static bool run_is_array(struct transcoder value)
{
    for (int i = 0; i < 11; i++)
        take_number(&value);
    uint64_t verdicts = take_number(&value);
    return verdicts == value.rest.len;
}

/* With no extras and no list, the core knows that the record is from format 1. */
static void run_record(struct transcoder *value)
{
    bool is_array = run_is_array(*value);
    copy_numbers(value, 1, 2);
    if (!is_array)
        copy_message(value, 3, task_fields);
    copy_numbers(value, 4, 5);
    for (int fact = 0; fact < 3; fact++) /* of its file, which its source has too */
        take_number(value);
    copy_numbers(value, 7, 8);
    copy_message(value, 9, usage_fields);
    copy_list(value, 10, edge_fields);
}

static void task_range_fields(struct transcoder *value)
{
    copy_numbers(value, 1, 1);
    copy_message(value, 2, task_fields);
}

static void page_record(struct transcoder *value)
{
    copy_to_the_end(value, task_range_fields);
}

static void worker_record(struct transcoder *value)
{
    copy_as_unsigned(value, 1);
    copy_numbers(value, 2, 2);
    copy_strings(value, 3, 4);
    copy_numbers(value, 5, 5);
    copy_message(value, 6, node_size_fields);
    copy_numbers(value, 7, 9);
    copy_as_unsigned(value, 10);
    copy_numbers(value, 11, 13);
}

static void shape_key_fields(struct transcoder *value)
{
    copy_numbers(value, 1, 2);
    copy_message(value, 3, node_size_fields);
    value->nodes = take_number(value);
    put_number(value->out, 4, value->nodes);
    for (unsigned field = 5; field <= 6; field++) /* sites and queues */
        for (size_t count = take_count(value); count; count--)
            copy_strings(value, field, field);
    copy_strings(value, 7, 7);
    copy_list(value, 8, amount_fields);
    copy_list(value, 9, amount_fields);
    copy_list(value, 10, pair_fields);
    copy_numbers(value, 11, 16);
    if (value->rest.len) /* ranks */
        copy_numbers(value, 17, 20);
    put_number(value->out, 21, FORMAT_1_GRACE_MS);
}

static void saved_attempt_fields(struct transcoder *value)
{
    copy_as_unsigned(value, 1);
    copy_numbers(value, 2, 3);
    struct transcoder shape = { .rest = take_bytes(value), .out = value->out };
    if (shape.rest.len) { /* else it is that of the attempt before */
        copy_message(&shape, 4, shape_key_fields);
        value->nodes = shape.nodes;
        value->is_damaged |= shape.is_damaged;
    }
    copy_as_unsigned(value, 5);
    for (uint64_t node = 1; node < value->nodes && value->rest.len; node++) {
        put_tag(value->out, 6, PROTOBUF_C_WIRE_TYPE_VARINT); /* even 0, for a peer that has gone */
        put_varint(value->out, take_number(value));
    }
    copy_numbers(value, 7, 10);
}

static void attempts_record(struct transcoder *value)
{
    copy_to_the_end(value, saved_attempt_fields);
}

/* ---- Other values ---- */

static void change_fields(struct transcoder *value)
{
    struct transcoder ahead = *value;
    struct bytes name = take_bytes(&ahead), text = take_bytes(&ahead);
    value->is_damaged |= !name.len || !text.len;
    pair_fields(value);
}

static void changed_keys(struct transcoder *value)
{
    copy_to_the_end(value, change_fields);
}

static void log_piece(struct transcoder *value)
{
    struct buf numbers = { 0 }, text = { 0 };
    while (value->rest.len) {
        for (int i = 0; i < 3; i++)
            put_varint(&numbers, take_number(value));
        struct bytes line = take_bytes(value);
        put_varint(&numbers, line.len + 1);
        buf_add(&text, line.data, line.len);
        buf_puts(&text, "\n");
    }
    put_bytes(value->out, 1, buf_bytes(&numbers));
    put_bytes(value->out, 2, buf_bytes(&text));
    buf_free(&numbers);
    buf_free(&text);
}

/* Returns whether the old value was whole. */
static bool value_migrate(struct bytes old, transcode_fn *fields, struct buf *out)
{
    struct transcoder value = { .rest = old, .out = out };
    fields(&value);
    return !value.is_damaged && !value.rest.len;
}

/* ---- Rows. Format 1 has no checksums, so a row is sound if the readers would not refuse it. ----
 */

static const char *cell_text(struct cell cell)
{
    return cell.type == CELL_TEXT ? cell.bytes.data : NULL;
}

static bool source_migrate(struct journal *journal, const struct cell *row)
{
    if (!cell_text(row[2]) || (uint64_t)row[3].number >= SUFFIX_COUNT ||
        (uint64_t)row[11].number > MAX_TASKS)
        return false;
    struct source source = {
        .run = (uint64_t)row[0].number,
        .previous = (uint64_t)row[1].number,
        .name = cell_text(row[2]),
        .suffix = (enum suffix)row[3].number,
        .file = { row[4].number, (uint32_t)row[5].number, (uint16_t)row[6].number },
        .submitted_ms = row[7].number,
        .problem = cell_text(row[8]),
        .cwd = cell_text(row[9]),
        .is_whole = row[10].number,
        .item_count = (uint32_t)row[11].number,
    };
    struct buf facts = { 0 };
    source_facts_encode(&source, &facts);
    journal_put_source_row(journal, &source, row[12].number, row[13].bytes, buf_bytes(&facts));
    buf_free(&facts);
    return true;
}

static bool attempt_migrate(struct journal *journal, const struct cell *row)
{
    if (row[0].number < 0 || (uint64_t)row[3].number >= STATE_COUNT ||
        (uint64_t)row[5].number >= REASON_COUNT)
        return false;
    struct attempt_report report = {
        .state = (enum state)row[3].number,
        .preempted = row[4].number,
        .outcome.reason = (enum reason)row[5].number,
        .outcome.exit = (int)row[6].number,
        .outcome.elapsed_ms = row[7].number,
        .outcome.usage = { .cpu_ms = row[8].number, .max_rss_bytes = row[9].number },
        .outcome.detail = cell_text(row[10]),
        .started_ms = row[11].number,
        .ended_ms = row[12].number,
        .worker = (uint32_t)row[13].number,
        .block = (uint32_t)row[14].number,
        .cpus = (int)(row[15].number & INT32_MAX),
        .nodes = (int)(row[16].number & INT32_MAX),
        .site = cell_text(row[17]),
        .host = cell_text(row[18]),
    };
    struct buf value = { 0 };
    attempt_report_encode(&report, &value);
    struct attempt_id id = { (uint64_t)row[0].number, (uint32_t)row[1].number,
                             (uint32_t)row[2].number };
    batch_put(&journal->db, &journal->reports, id, buf_bytes(&value));
    buf_free(&value);
    return true;
}

/* A chunk in a pack could be of any length, and had no checksum. */
static void packed_chunk_migrate(struct journal *journal, const struct cell *row)
{
    struct db *db = &journal->db;
    struct packs packs;
    struct buf piece = { 0 };
    const struct cell none = { 0 };
    uint64_t start = (uint64_t)row[4].number, length = (uint64_t)row[5].number;
    packs_open(&packs, db, journal->directory);
    for (uint64_t done = 0, len; done < length && !db->status; done += len) {
        struct pack_place place = { (uint64_t)row[6].number, (uint64_t)row[7].number + done };
        len = MIN(length - done, MAX_CHUNK_BYTES);
        buf_clear(&piece);
        bool is_there = packs_read(&packs, place, len, &piece);
        db_put(db, "chunks",
               CELLS(row[0], row[1], row[2], row[3], NUMBER(start + done), NUMBER(len), row[6],
                     NUMBER(place.at), none,
                     is_there ? NUMBER(XXH3_64bits(piece.data, piece.len)) : none));
    }
    packs_close(&packs);
    buf_free(&piece);
}

/* One that cannot be read stays so, and the mount then says what that costs. */
static void record_migrate(struct db *db, const struct cell *row)
{
    static transcode_fn *const kinds[] = {
        [RECORD_COUNTERS] = counters_record, [RECORD_SETTINGS] = settings_record,
        [RECORD_SITE] = site_record,         [RECORD_BLOCK] = block_record,
        [RECORD_RUN] = run_record,           [RECORD_PAGE] = page_record,
        [RECORD_WORKER] = worker_record,     [RECORD_ATTEMPTS] = attempts_record,
    };
    struct buf value = { 0 };
    bool is_whole = (uint64_t)row[0].number < COUNT_OF(kinds) &&
                    value_migrate(row[3].bytes, kinds[row[0].number], &value);
    db_put(db, "records",
           CELLS(row[0], row[1], row[2], BLOB(is_whole ? buf_bytes(&value) : bytes_of("\xff"))));
    buf_free(&value);
}

/* For changes and logs, which have two numbers and a value. */
static bool keyed_value_migrate(struct db *db, const char *table, const struct cell *row,
                                transcode_fn *fields)
{
    struct buf value = { 0 };
    bool is_whole = value_migrate(row[2].bytes, fields, &value);
    if (is_whole)
        db_put(db, table, CELLS(row[0], row[1], BLOB(buf_bytes(&value))));
    buf_free(&value);
    return is_whole;
}

bool migration_put(struct journal *journal, const char *table, const struct cell *row)
{
    struct db *db = &journal->db;
    if (!strcmp(table, "sources"))
        return source_migrate(journal, row);
    if (!strcmp(table, "attempts"))
        return attempt_migrate(journal, row);
    if (!strcmp(table, "changes"))
        return keyed_value_migrate(db, table, row, changed_keys);
    if (!strcmp(table, "logs"))
        return keyed_value_migrate(db, table, row, log_piece);
    bool is_chunk = !strcmp(table, "chunks");
    if (is_chunk && (uint64_t)row[5].number > UINT32_MAX)
        return false;
    if (is_chunk && row[6].number)
        packed_chunk_migrate(journal, row);
    else if (!strcmp(table, "records"))
        record_migrate(db, row);
    else
        db_put(db, table, row); /* the cells past the old columns are NULL */
    return true;
}

/* SQLite's header says how many bytes each page keeps free, which only format 1 left at 0. */
int format_of_database(const struct journal *journal)
{
    const size_t reserve_at = 20;
    struct buf head = { 0 };
    small_file_read(journal->directory, DATABASE, &head);
    bool is_first =
        head.len > reserve_at && !strcmp(head.data, "SQLite format 3") && !head.data[reserve_at];
    buf_free(&head);
    return is_first ? 1 : STATE_FORMAT;
}
