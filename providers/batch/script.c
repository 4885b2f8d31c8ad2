/*
 * A pilot's script: directives, then the site's `setup`, then the worker. For several nodes the
 * script starts itself again on each, with the deadline as its argument, so that `setup` runs on
 * every node and nothing depends on what a launcher passes on.
 */
#include "providers/batch/batch.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define LONGEST_LAUNCH_SECONDS 900

/* A batch job of the scheduler's own ends when its grant says, which must be sooner than this. */
#define LONGEST_ALLOCATION_MS (365 * DAY_MS)

static int64_t pilot_longest_ms(const struct pilot *pilot)
{
    return pilot->request.walltime_ms
               ?: pilot->host->traits->is_own_job ? LONGEST_ALLOCATION_MS
                                                  : 0;
}

static bool pilot_has_grant(const struct pilot *pilot)
{
    return pilot->host->traits->is_batch || pilot->host->traits->is_own_job;
}

static void add_paths(struct buf *out, const struct pilot *pilot)
{
    const struct submit_host *host = pilot->host;
    const char *sites_worker = pilot->request.worker;
    char *worker = sites_worker ? xstrdup(sites_worker) : access_worker_path(host);
    char *join = access_join_path(host);
    char *stem = xasprintf(
        "%s/%u", host->ssh_target ? host->remote_folder : host->providers->folder, pilot->block);
    shell_set(out, "pilotfs_worker", worker);
    shell_set(out, "pilotfs_join", join);
    shell_set(out, "pilotfs_files", stem);
    if (!sites_worker)
        access_add_spare_use(host, out);
    char *program = sites_worker ? NULL : access_program_path(host);
    if (program) {
        buf_puts(out, "export ");
        shell_set(out, PROGRAM_VARIABLE, program);
    }
    free(program);
    if (host->driver->writes_own_log)
        buf_puts(out, "exec >>\"$pilotfs_files.log\" 2>&1\n");
    buf_puts(out, "export HOME=${HOME:-~}\ncd || cd /\n");
    free(worker);
    free(join);
    free(stem);
}

/*
 * A step of the wall clock shows as a change in the time of boot. The deadline that a launcher
 * passes on is by another node's clock, and is taken only if it can be true by this one's.
 */
static void add_deadline(struct buf *out, int64_t seconds)
{
    buf_printf(out,
               "pilotfs_booted() { local up; read -r up </proc/uptime;"
               " echo $(($(date +%%s) - ${up%%%%.*})); }\n"
               "pilotfs_boot=$(pilotfs_booted) pilotfs_deadline=$(($(date +%%s) + %" PRId64 "))\n"
               "((${1:-0} > pilotfs_deadline || ${1:-0} < pilotfs_deadline - %d)) ||"
               " pilotfs_deadline=$1\n",
               seconds, LONGEST_LAUNCH_SECONDS);
}

static void add_launch(struct buf *out, const struct pilot_script *script)
{
    const struct block_request *request = script->request;
    if (!request->launcher &&
        ((request->nodes == 1 && !script->launches_one_node) || !script->launch))
        return;
    buf_puts(out, "if [ $# = 0 ]; then\n"
                  "pilot=(/bin/bash \"$pilotfs_files.sh\" \"$pilotfs_deadline\""
                  " \"${pilotfs_grant:-none}\")\n");
    if (request->launcher) {
        char *launcher = xstrdup(request->launcher);
        buf_printf(out, "%s \"${pilot[@]}\"\n", text_trim(launcher));
        free(launcher);
    } else {
        buf_printf(out, "%s\n", script->launch);
    }
    buf_puts(out, "exit\nfi\n");
}

static void add_setup(struct buf *out, const char *setup)
{
    buf_printf(out,
               "PILOTFS_BEFORE_SETUP=$(\"$pilotfs_worker\" --describe-env)\n"
               "export PILOTFS_BEFORE_SETUP\n"
               "\n%s\n\n"
               "pilotfs_status=$?\n"
               "if [ $pilotfs_status != 0 ]; then\n"
               "    echo \"the last command of setup ended with exit code $pilotfs_status\" >&2\n"
               "    exit $pilotfs_status\n"
               "fi\n",
               setup);
}

static void add_worker(struct buf *out, const struct pilot *pilot,
                       const struct pilot_script *script)
{
    if (pilot_longest_ms(pilot)) /* up to 2 seconds come of rounding */
        buf_puts(out, "pilotfs_step=$(($(pilotfs_booted) - pilotfs_boot))\n"
                      "((${pilotfs_step#-} > 2)) || pilotfs_step=0\n");
    if (script->threads_per_cpu > 1)
        buf_printf(out, "PILOTFS_THREADS_PER_CORE=%d ", script->threads_per_cpu);
    if (pilot_has_grant(pilot))
        buf_puts(out, "PILOTFS_GRANT=$pilotfs_grant ");
    buf_printf(out, "exec \"$pilotfs_worker\" --join \"$pilotfs_join\" --block %u", pilot->block);
    if (pilot_longest_ms(pilot))
        buf_puts(out, " --deadline $((pilotfs_deadline + pilotfs_step))");
    if (script->is_whole_node)
        buf_puts(out, " --whole-node");
    if (script->cpus)
        buf_printf(out, " --cpus %d", script->cpus);
    if (pilot->host->traits->has_host_list) {
        buf_puts(out, " --host ");
        const char *at = strrchr(pilot->host->ssh_target, '@');
        buf_add_shell_word(out, at ? at + 1 : pilot->host->ssh_target);
    }
    buf_puts(out, "\n");
}

int script_write(const struct pilot *pilot, struct buf *out, struct error *error)
{
    const struct driver *driver = pilot->host->driver;
    const struct block_request *request = &pilot->request;
    struct pilot_script script = {
        .request = request,
        .listing = &pilot->host->listing,
        .block = pilot->block,
        .prefix = driver->prefix ? driver->prefix : "#",
    };
    int status = script_add_directives(&script, driver, error);
    buf_printf(out, "#!/bin/bash\n%s", buf_text(&script.directives));
    buf_free(&script.directives);
    add_paths(out, pilot);
    if (pilot_longest_ms(pilot))
        add_deadline(out, howmany(pilot_longest_ms(pilot), SECOND_MS));
    if (pilot_has_grant(pilot)) /* the batch system is asked once, on the first node */
        buf_puts(out, "pilotfs_grant=${2-$(\"$pilotfs_worker\" --describe-grant "
                      "\"${pilotfs_deadline:-0}\" 2>/dev/null)}\n");
    add_launch(out, &script);
    if (request->setup)
        add_setup(out, request->setup);
    add_worker(out, pilot, &script);
    return status;
}
