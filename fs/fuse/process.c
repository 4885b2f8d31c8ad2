/* Reads a writer's identity, directory, environment and death from /proc. */
#include "fs/fuse/internal.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define PF_SIGNALED 0x400 /* of the kernel's include/linux/sched.h */

/* ---- Which process ---- */

static int find_process(pid_t thread, pid_t *process)
{
    *process = thread;
    /* Signal 0 sends nothing: it only asks whether the thread leads its process. */
    if (thread <= 1 || syscall(SYS_tgkill, thread, thread, 0) == 0)
        return 0;
    static pid_t last; /* a program with threads tends to write many files */
    if (last && tgkill(last, thread, 0) == 0) {
        *process = last;
        return 0;
    }
    struct buf text = { 0 };
    int status = proc_read_file(thread, "status", &text);
    *process = last = (pid_t)proc_labelled_number(&text, "\nTgid:") ?: thread;
    buf_free(&text);
    return status;
}

int64_t caller_process(void *req)
{
    pid_t process;
    find_process(fuse_req_ctx(req)->pid, &process);
    return process;
}

/* Pids are used again, but never twice in one tick of one boot. */
static int number_process(pid_t process, const struct buf *stat, uint64_t *number)
{
    static char boot[40];
    struct buf text = { 0 };
    int status = 0;
    if (*boot)
        buf_puts(&text, boot);
    else if ((status = disk_read_file("/proc/sys/kernel/random/boot_id", KIB, &text)) == 0)
        memcpy(boot, buf_text(&text), MIN(text.len, sizeof boot - 1));
    buf_printf(&text, "%d %" PRIu64, process, proc_stat_field(stat, STAT_BORN_TICKS));
    unsigned char hash[crypto_generichash_BYTES_MIN];
    crypto_generichash(hash, sizeof hash, (unsigned char *)text.data, text.len, NULL, 0);
    if (status == 0)
        memcpy(number, hash, sizeof *number);
    buf_free(&text);
    /* Some containers leave the boot id out, and there no writer has a number. */
    return status == -ENOENT || status == -EACCES ? 0 : status;
}

/* stat gets the text of that file of the thread's process. */
static int identify(pid_t thread, struct buf *stat, uint64_t *number)
{
    pid_t process;
    return find_process(thread, &process) ?: proc_read_file(process, "stat", stat) ?:
               number_process(process, stat, number);
}

uint64_t caller_process_number(void *req)
{
    struct buf stat = { 0 };
    uint64_t number = 0;
    identify(fuse_req_ctx(req)->pid, &stat, &number);
    buf_free(&stat);
    return number;
}

/* ---- Whether it was killed ---- */

static bool is_unreadable(int status)
{
    return status < 0 && status != -ESRCH;
}

/*
 * When one thread calls exit, the kernel ends the others with a signal, and any of them may be the
 * one to close the files. The exit status tells that apart, unless /proc hides it.
 */
static bool thread_died_of_signal(pid_t thread)
{
    struct buf stat = { 0 };
    int status = proc_read_file(thread, "stat", &stat);
    char *cwd;
    bool is_hidden = proc_read_link(thread, "cwd", &cwd) == -ESRCH;
    bool is_killed = proc_stat_field(&stat, STAT_FLAGS) & PF_SIGNALED &&
                     (is_hidden || WIFSIGNALED(proc_stat_field(&stat, STAT_EXIT_STATUS)));
    free(cwd);
    buf_free(&stat);
    return is_killed || is_unreadable(status);
}

/*
 * A dying thread gives up its memory before its files. Asking that first is cheaper, and safer:
 * exec closes files too, under a lock for which some kernels make a reader of stat wait.
 */
bool caller_is_killed(void *req)
{
    pid_t thread = fuse_req_ctx(req)->pid;
    struct buf sizes = { 0 };
    int status = proc_read_file(thread, "statm", &sizes);
    bool is_dying = buf_text(&sizes)[0] == '0';
    buf_free(&sizes);
    return is_unreadable(status) || (is_dying && thread_died_of_signal(thread));
}

/* ---- Its program ---- */

/* Past the letters come a version or a variant: bash-5.2, ksh93, zsh-static, "dash (deleted)". */
static bool names_shell(const char *path)
{
    static const char *const shells[] = { "ash",  "bash", "bsd-csh", "csh",  "dash", "elvish",
                                          "es",   "fish", "hush",    "ksh",  "lksh", "loksh",
                                          "mksh", "nu",   "oils",    "oksh", "osh",  "pdksh",
                                          "posh", "pwsh", "rbash",   "rc",   "sh",   "tcsh",
                                          "yash", "ysh",  "zsh" };
    const char *name = basename(path);
    name += *name == '-'; /* a login shell */
    for (size_t i = 0; i < COUNT_OF(shells); i++)
        if (text_starts(name, shells[i]) && strchr("0123456789-._ ", name[strlen(shells[i])]))
            return true;
    return false;
}

/* One file is many programs in busybox, and its first argument says which. */
static bool names_multicall(const char *path)
{
    return text_starts(basename(path), "busybox") || text_starts(basename(path), "toybox");
}

static char *stat_name(const struct buf *stat)
{
    const char *open = strchr(buf_text(stat), '('), *close = strrchr(buf_text(stat), ')');
    return open && close > open ? xstrndup(open + 1, close - open - 1) : xstrdup("");
}

/* A script's process has the name of the script, so the executable tells whether it is a shell. */
static int program_read(struct origin *origin, pid_t thread, const struct buf *stat)
{
    char *executable;
    int status = proc_read_link(thread, "exe", &executable);
    if (status < 0)
        return status;
    struct buf arguments = { 0 };
    const char *path = executable;
    if (names_multicall(path)) {
        status = proc_read_file(thread, "cmdline", &arguments);
        path = buf_text(&arguments);
        if (names_multicall(path) && strlen(path) < arguments.len)
            path += strlen(path) + 1;
    }
    origin->is_shell = names_shell(path);
    origin->program =
        origin->is_shell ? xstrndup(basename(path), strcspn(basename(path), " ")) : stat_name(stat);
    buf_free(&arguments);
    free(executable);
    return status;
}

/* -i, with other letters too, or any start of --interactive. */
static bool word_asks_for_prompts(const char *word)
{
    return text_starts(word, "--") ? word[2] == 'i' : *word == '-' && strchr(word, 'i');
}

/* It goes by the executable, since a script that is named rm may move things to a trash folder. */
bool caller_only_removes(void *req)
{
    pid_t thread = fuse_req_ctx(req)->pid;
    char *executable;
    if (proc_read_link(thread, "exe", &executable) < 0)
        return false;
    bool is_rm = text_equal(basename(executable), "rm");
    bool may_be =
        is_rm || names_multicall(executable) || text_equal(basename(executable), "coreutils");
    struct buf words = { 0 };
    is_rm = may_be && proc_read_file(thread, "cmdline", &words) == 0 &&
            (is_rm || text_equal(basename(buf_text(&words)), "rm"));
    for (size_t at = 0; at < words.len; at += strlen(words.data + at) + 1)
        is_rm &= !word_asks_for_prompts(words.data + at);
    buf_free(&words);
    free(executable);
    return is_rm;
}

/* ---- Its directory and environment ---- */

/*
 * rsync moves into the folder that it copies to, so a user who ran it from the home meant the home.
 * But one that ssh has started begins there whatever the user did.
 */
static int start_read(struct origin *origin, pid_t thread)
{
    static const char server[] = "\0--server";
    if (!text_equal(origin->program, "rsync"))
        return 0;
    struct buf arguments = { 0 };
    int status = proc_read_file(thread, "cmdline", &arguments);
    origin->is_start_chosen = !memmem(buf_text(&arguments), arguments.len, server, sizeof server);
    buf_free(&arguments);
    return status;
}

int caller_origin(void *req, struct origin *origin, struct error *error)
{
    pid_t thread = fuse_req_ctx(req)->pid;
    struct buf stat = { 0 };
    uint64_t process = 0;
    int status = identify(thread, &stat, &process);
    status = status ?: program_read(origin, thread, &stat);
    status = status ?: proc_read_file(thread, "environ", &origin->environment);
    /* An empty entry tells `env -i` from a process that /proc hides. */
    if (status == 0 && !origin->environment.len)
        buf_add(&origin->environment, "", 1);
    if (status == 0)
        writer_settings_add(thread, &origin->environment);
    status = status ?: proc_read_link(thread, "cwd", &origin->cwd);
    status = status ?: start_read(origin, thread);
    buf_free(&stat);
    if (status < 0)
        origin_free(origin);
    bool has_gone = status == -ESRCH && thread > 0 && kill(thread, 0) < 0 && errno == ESRCH;
    if (is_unreadable(status) || has_gone)
        return error_set(error, -status, "cannot read its writer's directory and environment: %s",
                         strerror(-status));
    origin->process = process;
    return 0;
}
