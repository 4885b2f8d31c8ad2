/* The manual has a row for every key and honoured #SBATCH option, and states their defaults. */
#include "pilotfs/system.h"
#include "sched/spec/keys.h"
#include "sched/spec/sbatch.h"
#include "tests/unit/spec_cases.h"

#include <stdlib.h>
#include <string.h>

/* The second cell of the table row whose first cell holds the name, in backquotes. */
static char *page_cell(const char *path, const char *before, struct bytes name, const char *after)
{
    struct buf page = { 0 };
    assert_int_equal(disk_read_file(path, MIB, &page), 0);
    char *wanted = xasprintf("`%s%.*s%s`", before, (int)name.len, name.data, after), *cell = NULL;
    for (char *rest = page.data, *line; !cell && (line = strsep(&rest, "\n"));) {
        const char *margin = strsep(&line, "|"), *first = strsep(&line, "|");
        if (!*margin && line && strstr(first, wanted))
            cell = xstrndup(line, strcspn(line, "|"));
    }
    if (!cell)
        fail_msg("%s has no row for %s", path, wanted);
    free(wanted);
    buf_free(&page);
    return cell;
}

static void key_check(const struct spec_key *key, const char *path)
{
    bool is_section = key_is_section(key);
    char *cell = page_cell(path, is_section ? "[" : "", bytes_of(key->name), is_section ? "]" : "");
    if (key->fallback) {
        char *expected = xasprintf(" `%s` ", key->fallback);
        assert_string_equal(cell, expected);
        free(expected);
    }
    free(cell);
    struct bytes rest = bytes_of(key->aliases ? key->aliases : ""), alias;
    while (list_next(&rest, BLANKS, &alias))
        free(page_cell(path, "", alias, ""));
}

static void every_job_key_is_documented(void **state)
{
    for (size_t i = 0; i < job_keys.count; i++)
        key_check(&job_keys.keys[i], "docs/jobs.md");
}

static void every_site_key_is_documented(void **state)
{
    for (size_t i = 0; i < site_keys.count; i++)
        key_check(&site_keys.keys[i], "docs/sites.md");
}

static void every_honoured_option_is_documented(void **state)
{
    for (const struct sbatch_meaning *option = sbatch_meanings; option->name; option++)
        if (option->apply)
            free(page_cell("docs/jobs.md", "--", bytes_of(option->name), ""));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_job_key_is_documented),
        cmocka_unit_test(every_site_key_is_documented),
        cmocka_unit_test(every_honoured_option_is_documented),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
