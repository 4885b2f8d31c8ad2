/* Paths that must stop short of the mount. */
#include "pilotfs/system.h"
#include "tests/unit/scratch_tree.h"

#include <errno.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cmocka.h>

static void tidying_goes_by_the_text(void **state)
{
    static const char *const cases[][2] = {
        { "/", "/" },          { "/..", "/" },         { "//a//b/", "/a/b" },
        { "/a/./b/..", "/a" }, { "/a/../../b", "/b" }, { "/a/.../..b", "/a/.../..b" },
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        char *tidy = path_tidy(cases[i][0]);
        assert_string_equal(tidy, cases[i][1]);
        free(tidy);
    }
}

static void a_mount_holds_whole_names_only(void **state)
{
    assert_true(path_in_mount("/q", "/q"));
    assert_true(path_in_mount("/other/../q/jobs", "/q"));
    assert_false(path_in_mount("/queue", "/q"));
    assert_false(path_in_mount("/q/jobs/../../data", "/q"));
}

static int resolve(const char *root, const char *path, const char *expected)
{
    char *mount = xasprintf("%s/mount", root), *absolute = xasprintf("%s/%s", root, path);
    char *resolved = NULL;
    int status = path_resolve_outside(absolute, mount, &resolved);
    if (!status) {
        char *wanted = xasprintf("%s/%s", root, expected);
        assert_string_equal(resolved, wanted);
        free(wanted);
    }
    free(resolved);
    free(absolute);
    free(mount);
    return status;
}

static void resolving_follows_links_but_not_into_the_mount(void **state)
{
    static const char *const links[][2] = { { "data", "near" },
                                            { "../mount/jobs", "data/inward" },
                                            { "loop", "loop" } };
    char *root = tree_enter();
    assert_int_equal(mkdir("data", 0700), 0);
    for (size_t i = 0; i < COUNT_OF(links); i++)
        assert_int_equal(symlink(links[i][0], links[i][1]), 0);
    assert_int_equal(symlink(root, "data/far"), 0);

    assert_int_equal(resolve(root, "near/far/./near", "data"), 0);
    /* The mount does not exist, so a look at it would give ENOENT. */
    assert_int_equal(resolve(root, "near/inward/a.job", NULL), -EXDEV);
    assert_int_equal(resolve(root, "mount/../data", NULL), -EXDEV);
    assert_int_equal(resolve(root, "loop", NULL), -ELOOP);
    assert_int_equal(resolve(root, "data/missing", NULL), -ENOENT);

    tree_leave(root);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(tidying_goes_by_the_text),
        cmocka_unit_test(a_mount_holds_whole_names_only),
        cmocka_unit_test(resolving_follows_links_but_not_into_the_mount),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
