/* Turns a state directory of format 1 into one of format 2. */
#include "sched/store/journal.h"

void migrate_from_format_1(struct journal *journal)
{
    struct db *db = &journal->db;
    if (db_number(db, "SELECT 1 FROM pragma_table_info('sources') WHERE name = 'writer'", NULL))
        return;
    db_script(db, "BEGIN;"
                  "ALTER TABLE sources ADD writer INT; ALTER TABLE sources ADD program TEXT;"
                  "ALTER TABLE sources ADD is_shell INT; ALTER TABLE sources ADD submitted_as TEXT;"
                  "ALTER TABLE sources ADD is_list_cut INT;"
                  "UPDATE records SET value = CAST(value || zeroblob(1) AS BLOB) WHERE kind = 4;"
                  "ALTER TABLE attempts ADD is_shortage INT;"
                  "ALTER TABLE attempts ADD is_output_cut INT");
    db_end_transaction(db);
}
