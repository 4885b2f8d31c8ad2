/* Finds out whether systemd will end this process when its user logs out. */
#include "fs/cli/cli.h"
#include "pilotfs/system.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <uv.h>

#define LOGIND "org.freedesktop.login1"
#define LOGIND_PATH "/org/freedesktop/login1"
#define LOGIND_PATIENCE_MS (2 * SECOND_MS)

static void on_answer(void *context, struct subprocess_result *result)
{
    if (result->end == SUBPROCESS_EXITED && result->status == 0)
        buf_add(context, buf_text(&result->output), strcspn(buf_text(&result->output), "\n"));
}

/*
 * logind is asked, since its files do not show the defaults that it was built with. An answer is a
 * line such as `b true`, `s "ann"` or `as 2 "ann" "bo"`, and is empty if there is none.
 */
static char *logind_ask(const char *path, const char *interface, const char *property)
{
    const char *argv[] = { "busctl", "get-property", LOGIND, path, interface, property, NULL };
    struct subprocess_options options = { .argv = (char **)argv, .limit_ms = LOGIND_PATIENCE_MS };
    struct buf answer = { 0 };
    uv_loop_t loop;
    if (uv_loop_init(&loop) == 0) {
        subprocess_start(&loop, &options, on_answer, &answer);
        uv_run(&loop, UV_RUN_DEFAULT);
        uv_loop_close(&loop);
    }
    return answer.data ?: xstrdup("");
}

static char *ask_of_user(const char *property)
{
    char path[64];
    snprintf(path, sizeof path, LOGIND_PATH "/user/_%u", getuid());
    return logind_ask(path, LOGIND ".User", property);
}

static char *ask_of_manager(const char *property)
{
    return logind_ask(LOGIND_PATH, LOGIND ".Manager", property);
}

/* By the rules of logind.conf(5), where the lists of users come before KillUserProcesses. */
static bool session_is_killed(void)
{
    char *name = ask_of_user("Name");
    const char *quoted = strchr(name, '"');
    bool is_killed = false;
    if (quoted) {
        char *spared = ask_of_manager("KillExcludeUsers"), *only = ask_of_manager("KillOnlyUsers"),
             *all = ask_of_manager("KillUserProcesses");
        bool is_spared = strchr(spared, '"') ? !!strstr(spared, quoted) : getuid() == 0;
        is_killed =
            !is_spared && (strchr(only, '"') ? !!strstr(only, quoted) : text_equal(all, "b true"));
        free(spared);
        free(only);
        free(all);
    }
    free(name);
    return is_killed;
}

static bool user_manager_ends(void)
{
    char *lingers = ask_of_user("Linger");
    bool ends = text_equal(lingers, "b false");
    free(lingers);
    return ends;
}

void logout_warn(void)
{
    struct buf groups = { 0 };
    proc_read_file(getpid(), "cgroup", &groups);
    if (strstr(buf_text(&groups), ".slice/session-") && session_is_killed())
        fputs(
            "pilotfs: warning: this machine kills your processes when you log out "
            "(KillUserProcesses), and that stops the mount. To outlive the login, run `loginctl "
            "enable-linger` once, and mount with `systemd-run --user --scope pilotfs mount ...`\n",
            stderr);
    else if (strstr(buf_text(&groups), ".slice/user@") && user_manager_ends())
        fputs("pilotfs: warning: systemd stops the mount when your last login ends. To keep it, "
              "run `loginctl enable-linger`\n",
              stderr);
    buf_free(&groups);
}
