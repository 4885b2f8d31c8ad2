/*
 * Makes sure that a submit host's workers can start and reach the mount. Here, that is the site's
 * join file. On another host, it is a copy of the worker and a relay, kept up while there are
 * pilots.
 */
#include "providers/batch/batch.h"

#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define FIRST_RETRY_MS SECOND_MS
#define LAST_RETRY_MS MINUTE_MS

struct word name_by_content(const char *stem, struct bytes content)
{
    uint64_t hash[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
    crypto_generichash((unsigned char *)hash, sizeof hash, (const unsigned char *)content.data,
                       content.len, NULL, 0);
    struct word name;
    snprintf(name.text, sizeof name.text, "%s-%016" PRIx64, stem, hash[0]);
    return name;
}

/* Its workers find the relay through it, so it is unique to the host and the same at each mount. */
static struct word remote_join_name(const struct submit_host *host)
{
    return name_by_content("join", bytes_of(host->key));
}

char *access_join_path(const struct submit_host *host)
{
    if (!host->ssh_target)
        return link_join_path(host->providers->link, host->site->id);
    return xasprintf("%s/%s", host->remote_folder, remote_join_name(host).text);
}

char *access_worker_path(const struct submit_host *host)
{
    if (!host->ssh_target)
        return xstrdup(host->providers->worker_path);
    return xasprintf("%s/%s", host->remote_folder, host->providers->worker_name.text);
}

char *access_program_path(const struct submit_host *host)
{
    if (!host->ssh_target)
        return NULL;
    return xasprintf("%s/%s", host->remote_folder, host->providers->program_name.text);
}

static void access_succeed(struct submit_host *host)
{
    host->access = ACCESS_READY;
    trouble_set(host, TROUBLE_ACCESS, NULL);
    submit_host_wake(host);
}

static void access_fail(struct submit_host *host, const char *why)
{
    bool was_ready = host->access == ACCESS_READY;
    int64_t now_ms = batch_now_ms(host);
    if (now_ms > host->access_retry_ms + 2 * LAST_RETRY_MS)
        host->access_gap_ms = 0;
    host->access_gap_ms = MIN(MAX(2 * host->access_gap_ms, FIRST_RETRY_MS), LAST_RETRY_MS);
    host->access_retry_ms = now_ms + host->access_gap_ms;
    host->access = ACCESS_NONE;
    string_replace(&host->remote_folder, NULL);
    trouble_set(host, TROUBLE_ACCESS, why);
    submit_host_wake(host);
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry)
        if (pilot->stage == PILOT_UNSENT && !was_ready)
            pilot_refuse(pilot, why);
}

/* ---- Here ---- */

static void on_published(void *host, const char *failure)
{
    if (failure)
        access_fail(host, failure);
    else
        access_succeed(host);
}

/* A local worker that an earlier mount started on another login node cannot use a Unix socket. */
static bool host_needs_tcp(const struct submit_host *host)
{
    if (host->ssh_target || !host->traits->runs_here)
        return !host->ssh_target;
    const struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry)
        if (pilot->batch_id && !host->driver->pid_here(pilot->batch_id))
            return true;
    return false;
}

static bool host_has_spare(const struct submit_host *host)
{
    return !host->ssh_target && !host->providers->worker_problem;
}

/* A spare copy of the worker. A block that starts at once needs it only if the worker has gone. */
void access_add_spare_making(const struct submit_host *host, struct buf *body)
{
    const struct providers *providers = host->providers;
    if (!host_has_spare(host))
        return;
    shell_set(body, "worker", providers->worker_path);
    shell_set(body, "spare", providers->worker_name.text);
    buf_printf(
        body,
        "[ -x \"$spare\" ] || %s{\n"
        "    cat /proc/%d/fd/%d >\"$spare.$$\" && chmod 700 \"$spare.$$\" &&\n"
        "        mv \"$spare.$$\" \"$spare\" || rm -f \"$spare.$$\"\n"
        "}\n"
        "[ -x \"$worker\" ] || [ -x \"$spare\" ] || {\n"
        "    echo \"$worker has gone, and no copy of it can be run in $PWD: put it back, or\""
        " 'mount again from where pilotfs is now' >&2\n"
        "    exit 126\n"
        "}\n",
        host->driver->starts_at_once ? "[ -x \"$worker\" ] || " : "", getpid(),
        providers->worker_fd);
}

void access_add_spare_use(const struct submit_host *host, struct buf *script)
{
    if (host_has_spare(host))
        buf_printf(script,
                   "pilotfs_spare=${pilotfs_files%%/*}/%s\n"
                   "[ -x \"$pilotfs_worker\" ] || [ ! -x \"$pilotfs_spare\" ] ||"
                   " pilotfs_worker=$pilotfs_spare\n",
                   host->providers->worker_name.text);
}

/* ---- On another host ---- */

static void on_relay_up(void *context)
{
    struct submit_host *host = context;
    host->relay_is_up = true;
    if (host->remote_folder)
        access_succeed(host);
}

static void on_relay_down(void *context, const char *why)
{
    struct submit_host *host = context;
    host->relay = NULL;
    host->relay_is_up = false;
    if (!host->remote_folder)
        return; /* it was opened before the worker was known to be there, and will be again */
    char *sentence = xasprintf("the relay on %s is down: %s", host->ssh_target, why);
    access_fail(host, sentence);
    free(sentence);
}

static void open_relay(struct submit_host *host)
{
    static const struct relay_events events = { .up = on_relay_up, .down = on_relay_down };
    struct strings argv = { 0 };
    VEC_FOREACH(word, &host->ssh)
        strings_add(&argv, *word);
    *VEC_PUSH(&argv) =
        xasprintf("cd %s && exec ./%s --relay", host->folder, host->providers->worker_name.text);
    struct word join_name = remote_join_name(host);
    struct relay_options options = {
        .argv = argv.items,
        .site = host->site->name,
        .join_path = join_name.text,
        .loopback_only = host->traits->has_host_list,
    };
    host->relay = link_relay_open(host->providers->link, &options, &events, host);
    strings_free(&argv);
}

static void install(struct submit_host *host, bool with_worker);

/* The answer is the folder, or nothing if the worker is not there. */
static void on_installed(struct submit_host *host, struct batch_answer *answer)
{
    if (answer->failure) {
        access_fail(host, answer->failure);
        return;
    }
    if (!answer->len) {
        install(host, true);
        return;
    }
    string_replace(&host->remote_folder, answer->text);
    if (host->relay_is_up)
        access_succeed(host);
    else if (!relay_has_descriptors(host))
        access_fail(host, host->troubles[TROUBLE_DESCRIPTORS]);
    else if (!host->relay)
        open_relay(host);
}

/*
 * pilotfs goes with the worker, for tasks that submit. Few mounts have other hosts, so it is read
 * only when one needs it. If it cannot be, the copy is empty, and the worker passes over that.
 */
static void install(struct submit_host *host, bool with_worker)
{
    struct providers *providers = host->providers;
    struct buf programs = { 0 }, body = { 0 };
    if ((with_worker || !*providers->program_name.text) &&
        disk_read_file(providers->program_path, GIB, &programs) < 0)
        buf_clear(&programs);
    if (with_worker || !*providers->program_name.text)
        providers->program_name = name_by_content("pilotfs", buf_bytes(&programs));
    shell_set(&body, "worker", providers->worker_name.text);
    shell_set(&body, "program", providers->program_name.text);
    if (with_worker) {
        shell_set_number(&body, "program_bytes", (int64_t)programs.len);
        buf_add(&programs, providers->worker.data, providers->worker.len);
        shell_set_number(&body, "bytes", (int64_t)programs.len);
        buf_puts(&body, "part=$(mktemp \"$worker.XXXXXX\") || exit\n"
                        "trap 'rm -f \"$part\"{,.1,.2}' EXIT\n"
                        "cat >\"$part\" && [ \"$(wc -c <\"$part\")\" = \"$bytes\" ] &&\n"
                        "    head -c \"$program_bytes\" \"$part\" >\"$part.1\" &&\n"
                        "    tail -c \"+$((program_bytes + 1))\" \"$part\" >\"$part.2\" &&\n"
                        "    chmod 700 \"$part.2\" && \"./$part.2\" --version >/dev/null || exit\n"
                        "[ ! -s \"$part.1\" ] || chmod 700 \"$part.1\"\n"
                        "mv -n \"$part.1\" \"$program\"; mv -n \"$part.2\" \"$worker\"\n"
                        "[ -e \"$program\" ] && [ -x \"$worker\" ] || exit\n");
    }
    buf_puts(&body, "[ ! -x \"$worker\" ] || [ ! -e \"$program\" ] || printf %s \"$PWD\"");
    batch_command_run(host, "putting the worker", &body,
                      with_worker ? buf_bytes(&programs) : bytes_of(""), on_installed);
    buf_free(&programs);
}

void access_resume(struct submit_host *host)
{
    if (host->ssh_target && !host->relay && relay_has_descriptors(host))
        open_relay(host);
}

void access_end(struct submit_host *host)
{
    if (host->relay)
        link_relay_close(host->relay);
    host->relay = NULL;
    host->relay_is_up = false;
    host->access = ACCESS_NONE;
    string_replace(&host->remote_folder, NULL);
}

/* ---- When ---- */

int64_t access_due_ms(const struct submit_host *host)
{
    if (host->access != ACCESS_NONE)
        return NEVER_MS;
    const struct pilot *pilot;
    bool is_needed = !host->ssh_target && !host->traits->has_host_list;
    TAILQ_FOREACH(pilot, &host->pilots, entry)
        is_needed |= pilot->stage != PILOT_REFUSED;
    return is_needed ? host->access_retry_ms : NEVER_MS;
}

bool access_step(struct submit_host *host)
{
    if (batch_now_ms(host) < access_due_ms(host))
        return false;
    host->access = ACCESS_PENDING;
    if (!host->ssh_target) {
        bool needs_tcp = false;
        struct submit_host *other;
        TAILQ_FOREACH(other, &host->site->hosts, entry)
            needs_tcp |= host_needs_tcp(other);
        link_publish(host->providers->link, host->site->id, host->site->name, needs_tcp,
                     on_published, host);
    } else if (host->providers->worker_problem) {
        access_fail(host, host->providers->worker_problem);
    } else {
        install(host, false);
    }
    return true;
}
