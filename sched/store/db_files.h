/*
 * The files under SQLite. The log is a kept file. Each page of the database ends with a checksum,
 * which covers what no row's can: the schema, and where the rows are.
 */
#ifndef SCHED_STORE_DB_FILES_H
#define SCHED_STORE_DB_FILES_H

#include "sched/store/kept_file.h"

#include <sqlite3.h>

#define DB_PAGE_BYTES 4096
#define DB_PAGE_SUM_BYTES 8

enum page_care {
    PAGES_CHECKED,   /* reading a damaged page fails */
    PAGES_FORGIVEN,  /* it is given as it is, so that its sound rows can be saved */
    PAGES_UNCHECKED, /* they have no checksums, as in format 1 */
};

struct db_files {
    sqlite3_vfs vfs;
    struct word name;
    enum page_care care;
    int pages_mended, pages_damaged;
    uint64_t last_damaged_end; /* of the page that last could not be mended */
    struct kept_file *log;     /* NULL until SQLite opens it */
    uint64_t log_mark;         /* see db_files_mark_log */
};

int db_files_create(int directory, const char *name); /* an empty database with room for sums */
void db_files_register(struct db_files *files, enum page_care care);
void db_files_unregister(struct db_files *files);

/* Notes where the next commit begins, unless there is a mark already. */
void db_files_mark_log(struct db_files *files);
void db_files_unmark_log(struct db_files *files);

/* Takes the commits from the mark on off the disk, until the next sync. */
void db_files_withdraw_log(struct db_files *files);

#endif
