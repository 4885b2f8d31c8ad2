/* The table that the service calls. Each call finds a submit host or a pilot, and sets flags. */
#include "providers/batch/batch.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <limits.h>
#include <sodium.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FOLLOW_UPS 3 /* a batch job outlasts its last worker by a few seconds */

/* ---- Start and stop ---- */

/* The tag is made once for a state directory, and is in the names of all its batch jobs. */
static int load_tag(struct providers *providers)
{
    const size_t len = sizeof providers->tag - 1;
    char *path = xasprintf("%s/tag", providers->folder);
    struct buf text = { 0 };
    int status = disk_read_file(path, len, &text);
    if (status == -ENOENT) {
        buf_printf(&text, "%08x", randombytes_random());
        status = disk_make_dirs(providers->folder, 0700);
        if (status == 0)
            status = disk_replace_file(path, buf_bytes(&text));
    }
    if (status == 0 && strspn(buf_text(&text), "0123456789abcdef") != len)
        status = -EBADMSG;
    if (status == 0)
        memcpy(providers->tag, text.data, len + 1);
    buf_free(&text);
    free(path);
    return status;
}

/* It is read now, so that an upgrade while this mount runs does not send out another version. */
static void load_worker(struct providers *providers)
{
    char self[PATH_MAX] = "";
    size_t len = sizeof self;
    uv_exepath(self, &len);
    char *own = xstrdup(self), *folder = dirname(self);
    providers->program_path = xasprintf("%s/pilotfs", folder);
    if (access(providers->program_path, X_OK) < 0)
        string_replace(&providers->program_path, own);
    free(own);
    providers->worker_path = xasprintf("%s/pilotfs-worker", folder);
    int fd = providers->worker_fd = open(providers->worker_path, O_RDONLY | O_CLOEXEC);
    int status = fd < 0 ? -errno : disk_read_rest(fd, GIB, &providers->worker);
    if (status < 0)
        providers->worker_problem =
            xasprintf("cannot read %s: %s", providers->worker_path, strerror(-status));
    providers->worker_name = name_by_content("pilotfs-worker", buf_bytes(&providers->worker));
}

static void providers_close(struct providers *providers)
{
    struct provider_site *site, *next_site;
    TAILQ_FOREACH_SAFE(site, &providers->sites, entry, next_site)
        provider_site_free(providers, site);
    work_queue_finish(providers->file_queue);
    strings_free(&providers->env);
    buf_free(&providers->worker);
    if (providers->worker_fd >= 0)
        close(providers->worker_fd);
    free(providers->worker_problem);
    free(providers->worker_path);
    free(providers->program_path);
    free(providers->folder);
    free(providers);
}

static int providers_open(uv_loop_t *loop, const struct provider_options *options,
                          const struct provider_events *events, void *context,
                          struct providers **result, struct error *error)
{
    struct providers *providers = xmalloc(sizeof *providers);
    *providers = (struct providers){
        .loop = loop,
        .link = options->link,
        .events = *events,
        .context = context,
        .file_queue = work_queue_open(loop),
        .worker_fd = -1,
        .folder = xasprintf("%s/" BLOCKS_FOLDER, options->state_dir),
    };
    TAILQ_INIT(&providers->sites);
    int status = load_tag(providers);
    if (status < 0) {
        bool is_damaged = status == -EBADMSG || status == -EFBIG;
        error_set(error, -status, "cannot use %s/tag: %s", providers->folder,
                  is_damaged ? "it is damaged; it must hold the TAG of batch jobs named "
                               "pilotfs-TAG-ID, or be removed if there are none"
                             : strerror(-status));
        providers_close(providers);
        return status;
    }
    strings_add(&providers->env, "PWD=/");
    for (char **variable = environ; *variable; variable++)
        if (!text_starts(*variable, "PWD=") && !text_starts(*variable, "OLDPWD="))
            strings_add(&providers->env, *variable);
    load_worker(providers);
    *result = providers;
    return 0;
}

/* ---- Sites ---- */

static struct provider_site *find_site(const struct providers *providers, uint32_t id)
{
    struct provider_site *site;
    TAILQ_FOREACH(site, &providers->sites, entry)
        if (site->id == id)
            return site;
    return NULL;
}

static struct provider_site *site_for(struct providers *providers, uint32_t id, const char *name)
{
    struct provider_site *site = find_site(providers, id);
    if (site)
        return site;
    site = xmalloc(sizeof *site);
    *site = (struct provider_site){ .id = id, .name = xstrdup(name) };
    TAILQ_INIT(&site->hosts);
    TAILQ_INSERT_TAIL(&providers->sites, site, entry);
    return site;
}

static void providers_site_change(struct providers *providers, const struct site_info *info)
{
    struct provider_site *site = find_site(providers, info->id);
    if (site && site->current) {
        site->current->owes_facts = false;
        submit_host_wake(site->current);
        site->current = NULL;
    }
    if (info->is_removed || !info->spec)
        return;
    site = site_for(providers, info->id, info->name);
    struct submit_host *host = site->current =
        submit_host_for(providers, site, info->spec, NULL, NULL);
    host->poll_interval_ms = info->spec->poll_interval_ms;
    submit_host_set_queues(host, info->spec);
    host->wants_listing = host->owes_facts = true;
    host->access_retry_ms = 0;
    submit_host_wake(host);
}

/* ---- Blocks ---- */

static struct pilot *find_pilot(const struct providers *providers, uint32_t block)
{
    struct provider_site *site;
    struct submit_host *host;
    struct pilot *pilot;
    TAILQ_FOREACH(site, &providers->sites, entry)
        TAILQ_FOREACH(host, &site->hosts, entry)
            TAILQ_FOREACH(pilot, &host->pilots, entry)
                if (pilot->block == block)
                    return pilot;
    return NULL;
}

static void providers_block_change(struct providers *providers, const struct block_info *block)
{
    struct pilot *pilot = find_pilot(providers, block->id);
    if (!pilot)
        return;
    pilot->lacks_worker = block->state <= BLOCK_RUNNING && !block->workers;
    pilot->had_worker |= block->workers > 0;
    pilot->runs_tasks = block->tasks_running;
    shrink_note_block(pilot, block);
}

static struct pilot *pilot_for(struct providers *providers, const struct block_info *block,
                               enum pilot_stage stage)
{
    struct pilot *pilot = find_pilot(providers, block->id);
    if (!pilot) {
        struct provider_site *site = site_for(providers, block->site, block->site_name);
        const struct queue_route *routed = block->queue_spec->routed;
        const char *cluster = routed ? routed->route.cluster : NULL;
        pilot = pilot_new(submit_host_for(providers, site, block->site_spec, block->host, cluster),
                          block, stage);
    }
    providers_block_change(providers, block);
    submit_host_wake(pilot->host);
    return pilot;
}

/* For a block that an earlier mount asked for. */
static struct pilot *pilot_resume(struct providers *providers, const struct block_info *block)
{
    struct pilot *pilot = pilot_for(providers, block, PILOT_MAYBE_SENT);
    if (pilot->stage != PILOT_MAYBE_SENT || pilot->is_asked)
        return pilot;
    if (block->is_by_hand || !block->is_at_provider) {
        pilot->stage = PILOT_REFUSED;
    } else if (block->batch_id) {
        pilot_list(pilot, block->batch_id);
        pilot->host->poll_due_ms = 0;
    } else if (block->state != BLOCK_SUBMITTING) {
        pilot->news.state = BATCH_RUNNING; /* a worker joined before the submission had answered */
    }
    return pilot;
}

static void providers_submit(struct providers *providers, const struct block_info *block,
                             bool repeated)
{
    pilot_for(providers, block, repeated ? PILOT_MAYBE_SENT : PILOT_UNSENT);
}

static void providers_adopt(struct providers *providers, const struct block_info *block)
{
    if (!block->is_by_hand)
        access_resume(pilot_resume(providers, block)->host);
}

static void providers_cancel(struct providers *providers, const struct block_info *block)
{
    pilot_resume(providers, block)->is_cancelled = true;
}

static void providers_poll_soon(struct providers *providers, uint32_t block)
{
    struct pilot *pilot = find_pilot(providers, block);
    if (!pilot || pilot->exit_watch)
        return;
    pilot->follow_ups = FOLLOW_UPS;
    poll_hurry(pilot->host);
}

const struct provider_ops provider_ops = {
    .open = providers_open,
    .close = providers_close,
    .site_change = providers_site_change,
    .submit = providers_submit,
    .adopt = providers_adopt,
    .cancel = providers_cancel,
    .block_change = providers_block_change,
    .forget = block_files_remove,
    .poll_soon = providers_poll_soon,
    .read_script = block_files_read_script,
    .read_log = block_files_read_log,
    .read_unserved = block_files_read_unserved,
    .has_allocation = allocation_exists,
};
