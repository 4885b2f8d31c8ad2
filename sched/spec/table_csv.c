/*
 * CSV and TSV, as spreadsheets save them. libcsv finds the cells. The separator and the header are
 * chosen from the first records, and the names that the job reads settle what those leave open.
 */
#include "sched/spec/parameters.h"

#include <csv.h>
#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define SEPARATORS "\t;," /* the rarest within a cell comes first */
#define SAMPLE_RECORDS 100
#define MAX_TITLE_RECORDS 20

/* ---- Records: one may span lines, within quotes ---- */

struct csv_record {
    struct strings cells;
    size_t filled; /* how many are not empty */
    int line;
};

struct csv_reader {
    struct csv_parser parser;
    struct lines lines;
    struct csv_record *record; /* NULL once it is whole */
};

static void on_cell(void *text, size_t len, void *context)
{
    struct csv_record *record = ((struct csv_reader *)context)->record;
    struct bytes cell = { len ? text : "", len };
    *VEC_PUSH(&record->cells) = xstrndup(cell.data, cell.len);
    record->filled += len > 0;
}

static void on_record(int ending, void *context)
{
    ((struct csv_reader *)context)->record = NULL;
}

static int char_is_newline(unsigned char c)
{
    return c == '\n';
}

static void reader_open(struct csv_reader *reader, struct lines lines, char separator)
{
    *reader = (struct csv_reader){ .lines = lines };
    csv_init(&reader->parser, CSV_STRICT | CSV_REPALL_NL);
    csv_set_delim(&reader->parser, (unsigned char)separator);
    csv_set_term_func(&reader->parser, char_is_newline);
}

/* A quote within a plain cell, as in 5" disk, is text. One that ends a quoted cell early is not. */
static bool reader_feed(struct csv_reader *reader, struct bytes text)
{
    struct csv_parser *parser = &reader->parser;
    for (;;) {
        text =
            bytes_after(text, csv_parse(parser, text.data, text.len, on_cell, on_record, reader));
        if (!text.len || parser->quoted || csv_error(parser) != CSV_EPARSE)
            return !text.len;
        csv_set_opts(parser, CSV_REPALL_NL);
        text = bytes_after(text, csv_parse(parser, text.data, 1, on_cell, on_record, reader));
        csv_set_opts(parser, CSV_STRICT | CSV_REPALL_NL);
    }
}

/* Returns 1, 0 at the end, or a negative errno. The caller frees the cells in any case. */
static int record_next(struct csv_reader *reader, struct csv_record *record, struct error *error)
{
    *record = (struct csv_record){ .line = reader->lines.number + 1 };
    reader->record = record;
    size_t bytes = 0;
    for (struct bytes line; reader->record && lines_next(&reader->lines, &line);) {
        bytes += line.len + 1;
        if (bytes > MAX_COMMAND_BYTES)
            return error_at(
                error, record->line, E2BIG,
                "the row is longer than the limit of 128 KiB, or a quote is not closed");
        if (!reader_feed(reader, line) || !reader_feed(reader, bytes_of("\n")))
            return error_at(error, record->line, EINVAL,
                            "a quoted cell goes on after its closing quote; within quotes, write "
                            "a quote as \"\"");
    }
    if (reader->record && bytes)
        return error_at(error, record->line, EINVAL, "a quote is not closed");
    return bytes > 0;
}

/* ---- The separator and the header ---- */

struct csv_sample {
    struct csv_record *items;
    size_t count, cap;
};

/* It ends before a fault, which is reported when the whole is read. */
static struct csv_sample sample_take(struct lines lines, char separator)
{
    struct csv_sample sample = { 0 };
    struct csv_reader reader;
    struct csv_record record = { 0 };
    struct error unused;
    reader_open(&reader, lines, separator);
    while (sample.count < SAMPLE_RECORDS && record_next(&reader, &record, &unused) > 0) {
        *VEC_PUSH(&sample) = record;
        record = (struct csv_record){ 0 };
    }
    strings_free(&record.cells);
    csv_free(&reader.parser);
    return sample;
}

static void sample_free(struct csv_sample *sample)
{
    VEC_FOREACH(record, sample)
        strings_free(&record->cells);
    free(sample->items);
}

static size_t sample_next_filled(const struct csv_sample *sample, size_t at)
{
    while (at < sample->count && !sample->items[at].filled)
        at++;
    return at;
}

static bool record_is_read(const struct table *table, const struct csv_record *record)
{
    VEC_FOREACH(cell, &record->cells)
        if (table_reads_heading(table, *cell))
            return true;
    return false;
}

/* Excel writes and heeds such a first line. Returns 0 if there is none. */
static char separator_take_stated(struct lines *lines)
{
    struct lines ahead = *lines;
    struct bytes line;
    if (!lines_next(&ahead, &line))
        return 0;
    line = bytes_unquote(line);
    if (line.len < strlen("sep=,") || strncasecmp(line.data, "sep=", strlen("sep=")) != 0)
        return 0;
    *lines = ahead;
    line = bytes_after(line, strlen("sep="));
    return bytes_start_with(line, "\\t") ? '\t' : *line.data;
}

/* It is the one that splits the most records. */
static char separator_choose(const struct table *table, struct lines lines)
{
    const char *suffix = strrchr(table->spec->each_row, '.');
    char usual = suffix && strcasecmp(suffix, ".tsv") == 0 ? '\t' : ',', best = usual;
    size_t most = 0;
    for (const char *separator = SEPARATORS; *separator; separator++) {
        struct csv_sample sample = sample_take(lines, *separator);
        size_t split = 0, first = sample_next_filled(&sample, 0);
        VEC_FOREACH(record, &sample)
            split += record->cells.count > 1;
        bool is_one_column = first < sample.count && sample.items[first].cells.count == 1 &&
                             record_is_read(table, &sample.items[first]);
        if (split > most && !is_one_column) {
            most = split;
            best = *separator;
        }
        sample_free(&sample);
    }
    return best;
}

static bool record_is_title(const struct table *table, const struct csv_sample *sample, size_t at)
{
    const struct csv_record *record = &sample->items[at];
    size_t next = sample_next_filled(sample, at + 1), wide = next;
    /* numpy writes a header as a comment. */
    if (text_starts(record->cells.items[0], "# "))
        return next == sample->count || record->filled < 2 || !record_is_read(table, record) ||
               record->cells.count != sample->items[next].cells.count ||
               record_is_read(table, &sample->items[next]);
    while (wide < sample->count && sample->items[wide].filled < 2)
        wide++;
    if (wide == sample->count || record_is_read(table, record))
        return false;
    return record->filled == 1 || (next > at + 1 && sample->items[next].filled > record->filled);
}

static bool record_has_number(const struct csv_record *record)
{
    VEC_FOREACH(cell, &record->cells)
        if (isdigit((unsigned char)**cell))
            return true;
    return false;
}

/*
 * A later record with names that the job reads, if it is set apart from the first or that cannot be
 * a header; else first.
 */
static size_t header_find_by_names(const struct table *table, const struct csv_sample *sample,
                                   size_t first)
{
    const struct csv_record *records = sample->items;
    bool is_apart = records[first].filled == 1 || record_has_number(&records[first]);
    for (size_t at = first; at < MIN(sample->count, first + MAX_TITLE_RECORDS); at++) {
        is_apart |= !records[at].filled;
        if (record_is_read(table, &records[at]))
            return is_apart || records[at].filled != records[first].filled ? at : first;
    }
    return first;
}

/* Whether a word on top is a title, or the heading of a table's only column, only the job tells. */
static int header_check_certain(const struct table *table, const struct csv_sample *sample,
                                size_t header, struct error *error)
{
    size_t first = sample_next_filled(sample, 0);
    const struct csv_record *top = &sample->items[first];
    if (record_is_read(table, &sample->items[header]) || top->cells.count > 1)
        return 0;
    const char *text = top->cells.items[0];
    bool is_apart = sample_next_filled(sample, first + 1) > first + 1 &&
                    sample_next_filled(sample, first + 1) < sample->count;
    if (header == first ? is_apart : !is_apart && variable_name_is_valid(bytes_of(text)))
        return error_at(error, top->line, EINVAL, "%s may be a title or the header: remove %s",
                        quote(text).text,
                        is_apart ? "it, or the empty row below it"
                                 : "it, or put quotes around the cells below it");
    return 0;
}

/* Gives the line on which the header starts. */
static int header_find(const struct table *table, struct lines lines, char separator, int *line,
                       struct error *error)
{
    struct csv_sample sample = sample_take(lines, separator);
    size_t at = sample_next_filled(&sample, 0);
    while (at < sample.count && record_is_title(table, &sample, at))
        at = sample_next_filled(&sample, at + 1);
    int rc = 0;
    *line = 0;
    if (at < sample.count) {
        at = header_find_by_names(table, &sample, at);
        *line = sample.items[at].line;
        rc = header_check_certain(table, &sample, at, error);
    } else if (sample.count) {
        *line = sample.items[sample.count - 1].line + 1;
    }
    sample_free(&sample);
    return rc;
}

/* ---- Rows ---- */

/* A column with no heading is passed over, as long as it is empty. */
static struct strings cells_of_columns(const struct csv_record *header,
                                       const struct csv_record *record)
{
    struct strings cells = { 0 };
    for (size_t i = 0; i < MIN(header->cells.count, record->cells.count); i++)
        if (*header->cells.items[i])
            *VEC_PUSH(&cells) = record->cells.items[i];
    return cells;
}

/* A heading that holds names which the job reads is several, with some other separator. */
static int heading_check_single(const struct table *table, const char *heading, struct error *error)
{
    bool is_several = strchr(heading, '|');
    char *copy = xstrdup(heading);
    for (char *rest = copy, *word; (word = strsep(&rest, " :"));)
        is_several |= table_reads_heading(table, word) && !table_reads_heading(table, heading);
    free(copy);
    if (is_several)
        return error_set(error, EINVAL,
                         "%s is one column: separate cells by commas, semicolons or tabs",
                         quote(heading).text);
    return 0;
}

static int header_take(struct table *table, const struct csv_record *header, struct error *error)
{
    struct strings headings = cells_of_columns(header, header);
    int rc = headings.count == 1 ? heading_check_single(table, *headings.items, error) : 0;
    rc = rc ?: table_take_header(table, &headings, error);
    free(headings.items);
    return rc;
}

static int row_check(const struct csv_record *header, const struct csv_record *record,
                     size_t columns_given, struct error *error)
{
    size_t count = record->cells.count, headed = header->cells.count;
    bool is_ragged = columns_given < header->filled;
    for (size_t i = 0; i < count && !is_ragged; i++) {
        if (i < headed && !*header->cells.items[i] && *record->cells.items[i])
            return error_set(error, EINVAL,
                             "column %zu has no name in the header, on line %d: name it%s", i + 1,
                             header->line,
                             i ? ""
                               : ", or save the table without row names, by index=False in pandas "
                                 "or row.names=FALSE in R");
        is_ragged = i >= headed && *record->cells.items[i];
    }
    if (is_ragged)
        return error_set(error, EINVAL, "the row has %zu cell%s, and the header on line %d has %zu",
                         count, plural((int64_t)count), header->line, headed);
    return 0;
}

/* Tables that were joined with cat have it again. */
static bool record_repeats_header(const struct csv_record *header, const struct csv_record *record)
{
    bool is_same = header->filled > 1 && record->cells.count == header->cells.count;
    for (size_t i = 0; is_same && i < record->cells.count; i++)
        is_same = strcmp(header->cells.items[i], record->cells.items[i]) == 0;
    return is_same;
}

static int row_take(struct table *table, const struct csv_record *header,
                    const struct csv_record *record, struct error *error)
{
    if (record_repeats_header(header, record))
        return 0;
    struct strings cells = cells_of_columns(header, record);
    int rc = row_check(header, record, cells.count, error) ?: table_take_row(table, &cells, error);
    free(cells.items);
    return rc;
}

int table_read_csv(struct table *table, struct bytes text, struct error *error)
{
    struct lines lines = { .rest = text };
    char separator = (char)(separator_take_stated(&lines) ?: separator_choose(table, lines));
    int header_line;
    int rc = header_find(table, lines, separator, &header_line, error);
    struct csv_reader reader;
    struct csv_record header = { 0 }, record;
    reader_open(&reader, lines, separator);
    for (int more = 1; more > 0 && rc == 0; strings_free(&record.cells)) {
        more = record_next(&reader, &record, error);
        if (more <= 0 || !record.filled || record.line < header_line) {
            rc = MIN(more, 0);
            continue;
        }
        if (header.line) {
            rc = row_take(table, &header, &record, error);
        } else {
            header = record;
            record.cells = (struct strings){ 0 };
            rc = header_take(table, &header, error);
        }
        if (rc < 0)
            error->line = record.line;
    }
    strings_free(&header.cells);
    csv_free(&reader.parser);
    return rc;
}
