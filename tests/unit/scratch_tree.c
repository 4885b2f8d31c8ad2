/* Files for tests. */
#include "tests/unit/scratch_tree.h"

#include <dirent.h>
#include <ftw.h>
#include <libgen.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "pilotfs/system.h"

char *tree_enter(void)
{
    char root[] = "/tmp/pilotfs-unit-XXXXXX";
    assert_non_null(mkdtemp(root));
    assert_int_equal(chdir(root), 0);
    return realpath(root, NULL);
}

static int remove_one(const char *path, const struct stat *facts, int kind, struct FTW *where)
{
    return remove(path);
}

void tree_leave(char *root)
{
    assert_int_equal(chdir("/"), 0);
    assert_int_equal(nftw(root, remove_one, 16, FTW_DEPTH | FTW_PHYS), 0);
    free(root);
}

void tree_put(const char *path, const char *text)
{
    char *copy = xstrdup(path);
    assert_int_equal(disk_make_dirs(dirname(copy), 0755), 0);
    free(copy);
    FILE *file = fopen(path, "we");
    assert_non_null(file);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

void assert_file_holds(const char *path, const char *text)
{
    struct buf content = { 0 };
    assert_int_equal(disk_read_file(path, GIB, &content), 0);
    assert_int_equal(content.len, strlen(text));
    assert_true(strcmp(buf_text(&content), text) == 0);
    buf_free(&content);
}

void assert_folder_holds(const char *path, const char *names)
{
    struct dirent **list;
    struct buf found = { 0 };
    int count = scandir(path, &list, NULL, alphasort);
    assert_true(count >= 0);
    for (int i = 0; i < count; i++) {
        if (strcmp(list[i]->d_name, ".") != 0 && strcmp(list[i]->d_name, "..") != 0)
            buf_printf(&found, "%s ", list[i]->d_name);
        free(list[i]);
    }
    free(list);
    assert_string_equal(buf_text(&found), names);
    buf_free(&found);
}

mode_t tree_mode(const char *path)
{
    struct stat facts;
    assert_int_equal(lstat(path, &facts), 0);
    return facts.st_mode & ALLPERMS;
}
