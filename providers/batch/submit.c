/*
 * Submits each block once. A submission that fails, or that a crash cuts off, may still have made
 * its job. So it saves its answer in a file, under a lock that outlasts the mount; and before any
 * repeat that file is read, then the batch system is asked for the job's name.
 */
#include "providers/batch/batch.h"

#include <stdlib.h>
#include <string.h>

#define MOST_OVERDRAWN 6
#define LISTING_LASTS_MS (5 * MINUTE_MS)

/* ---- Listing the queues, which directives depend on ---- */

static void give_facts(struct submit_host *host)
{
    struct providers *providers = host->providers;
    bool is_news = host->has_listing && host == host->site->current;
    if (host->wants_listing || !(host->owes_facts || is_news))
        return;
    host->owes_facts = false;
    VEC(struct queue_facts) facts = { 0 };
    if (host->driver->describe_queue) {
        VEC_FOREACH(queue, &host->queues) {
            struct queue_facts *told = VEC_PUSH(&facts);
            facts.count -= !host->driver->describe_queue(&host->listing, queue, told);
            told->position = (int)(queue - host->queues.items) + 1;
        }
    } else {
        VEC_FOREACH(queue, &host->listing.queues)
            *VEC_PUSH(&facts) = *queue;
    }
    providers->events.site_learned(providers->context, host->site->id, facts.items, facts.count);
    free(facts.items);
}

/* Budgets are spent and reservations are made, and nothing says so. */
void listing_renew_if_old(struct submit_host *host)
{
    host->wants_listing |= host->traits->is_batch && host->listed_ms &&
                           batch_now_ms(host) > host->listed_ms + LISTING_LASTS_MS;
}

static bool keep_listing(struct submit_host *host, const char *text)
{
    struct queue_listing listing = { 0 };
    char *copy = xstrdup(text);
    bool is_read = !host->driver->parse_queues || host->driver->parse_queues(copy, &listing);
    free(copy);
    queue_listing_free(is_read ? &host->listing : &listing);
    if (is_read)
        host->listing = listing;
    host->has_listing |= is_read;
    return is_read;
}

static void on_queues_listed(struct submit_host *host, struct batch_answer *answer)
{
    char *trouble = xstrdup(answer->failure);
    if (!trouble && !keep_listing(host, answer->text))
        trouble = answer_nonsense(host, answer);
    host->listed_ms = batch_now_ms(host);
    trouble_set(host, TROUBLE_QUEUES, trouble);
    free(trouble);
    give_facts(host);
}

bool list_queues_step(struct submit_host *host)
{
    const struct driver_command *command = &host->driver->list_queues;
    if (!host->wants_listing)
        return false;
    host->wants_listing = false;
    if (command->text) {
        struct buf body = { 0 };
        buf_puts(&body, command->text);
        batch_command_run(host, command->tool, &body, bytes_of(""), on_queues_listed);
    } else {
        keep_listing(host, "");
        give_facts(host);
    }
    return true;
}

/* ---- Holding back blocks whose workers the mount has no descriptors for ---- */

/* Behind a relay, a worker needs no descriptor of its own. */
static bool pilot_will_connect(const struct pilot *pilot)
{
    bool is_sent = pilot->stage == PILOT_MAYBE_SENT || pilot->stage == PILOT_SOUGHT ||
                   pilot->stage == PILOT_LISTED;
    return is_sent && !pilot->is_cancelled && !pilot->host->ssh_target;
}

static int64_t nodes_sent(const struct providers *providers, bool only_without_workers)
{
    int64_t nodes = 0;
    const struct provider_site *site;
    const struct submit_host *host;
    const struct pilot *pilot;
    TAILQ_FOREACH(site, &providers->sites, entry)
        TAILQ_FOREACH(host, &site->hosts, entry)
            TAILQ_FOREACH(pilot, &host->pilots, entry)
                if (pilot_will_connect(pilot) && (!only_without_workers || pilot->lacks_worker))
                    nodes += pilot->request.nodes;
    return nodes;
}

/* If it does not, the trouble is noted, and the step is tried again in a while. */
static bool mount_has_descriptors(struct submit_host *host, int64_t wanted)
{
    const struct providers *providers = host->providers;
    int64_t most = wanted + nodes_sent(providers, false);
    int64_t left = providers->events.free_descriptors(providers->context, most);
    bool is_allowed = left >= most || left >= wanted + nodes_sent(providers, true);
    trouble_set(host, TROUBLE_DESCRIPTORS,
                is_allowed ? NULL : providers->events.descriptor_shortage(providers->context));
    return is_allowed;
}

/* Running tasks depend on the relay to their blocks, so it may dip into the reserve. */
bool relay_has_descriptors(struct submit_host *host)
{
    bool may_overdraw = pilot_first_at(host, PILOT_LISTED) &&
                        descriptors_left(USE_LINK) - RELAY_DESCRIPTORS >= -MOST_OVERDRAWN;
    return host->relay || may_overdraw || mount_has_descriptors(host, RELAY_DESCRIPTORS);
}

/* ---- The saved answer ---- */

/* Where flock is missing or the file system has no locks, the lookup by name is the only guard. */
#define LOCK "exec 9>>\"$log\" || exit 126\nflock -w 20 9 2>/dev/null\n"

static void set_files(struct buf *body, const struct pilot *pilot)
{
    buf_printf(body, "stem=%u\nscript=$stem.sh log=$stem.log\n", pilot->block);
}

static bool take_id(struct pilot *pilot, const char *text)
{
    const struct driver *driver = pilot->host->driver;
    char *copy = xstrdup(text);
    const char *id = driver->parse_id(copy);
    if (id) {
        pilot_list(pilot, id);
        enum batch_state state = driver->starts_at_once ? BATCH_RUNNING : BATCH_QUEUED;
        pilot_tell(pilot, (struct block_news){ .state = state });
        trouble_set(pilot->host, TROUBLE_SUBMIT, NULL);
    }
    free(copy);
    return id;
}

static void on_saved_answer(struct submit_host *host, struct batch_answer *answer)
{
    struct pilot *pilot = pilot_next_asked(host);
    if (answer->failure || !take_id(pilot, answer->text))
        pilot->stage = PILOT_SOUGHT;
    poll_hurry(host);
}

bool saved_answer_step(struct submit_host *host)
{
    struct pilot *pilot = pilot_first_at(host, PILOT_MAYBE_SENT);
    if (!pilot)
        return false;
    struct buf body = { 0 };
    set_files(&body, pilot);
    buf_puts(&body, LOCK "cat \"$stem.answer\"");
    pilot->is_asked = true;
    batch_command_run(host, "reading an earlier submission", &body, bytes_of(""), on_saved_answer);
    return true;
}

/* ---- Submitting ---- */

static void read_remarks(struct pilot *pilot, const struct batch_answer *answer)
{
    const struct driver *driver = pilot->host->driver;
    struct buf notice = { 0 };
    pilot->refusal = (struct batch_verdict){ 0 };
    if (!answer->failure && pilot->host->traits->is_batch)
        buf_add_last_lines(&notice, bytes_of(answer->errors), " | ");
    else if (answer->failure && driver->judge_refusal)
        pilot->refusal = driver->judge_refusal(answer->failure, &pilot->request);
    string_replace(&pilot->notice, notice.len ? notice.data : NULL);
    buf_free(&notice);
}

static void on_submitted(struct submit_host *host, struct batch_answer *answer)
{
    struct pilot *pilot = pilot_next_asked(host);
    const char *fatal = host->driver->fatal_words;
    read_remarks(pilot, answer);
    if (answer->never_ran || (answer->failure && fatal && strstr(answer->failure, fatal))) {
        pilot_refuse(pilot, answer->failure);
    } else if (answer->failure || !take_id(pilot, answer->text)) {
        free(pilot->failure);
        pilot->failure = answer->failure ? xstrdup(answer->failure) : answer_nonsense(host, answer);
        trouble_set(host, TROUBLE_SUBMIT, pilot->failure);
    }
}

static void set_request(struct buf *body, const struct pilot *pilot)
{
    const struct block_request *request = &pilot->request;
    struct node_size node = request_node(request);
    shell_set(body, "name", pilot->name);
    shell_set(body, "queue", request->queue);
    shell_set(body, "account", request->account);
    shell_set(body, "qos", request->qos);
    shell_set(body, "constraint", request->constraint);
    shell_set(body, "gpu_type", request->gpu_type);
    shell_set(body, "wanted_host", request->host);
    shell_set_number(body, "nodes", request->nodes);
    shell_set_number(body, "cpus", request->ask.cpus);
    shell_set_number(body, "gpus", node.gpus);
    shell_set_number(body, "megabytes", howmany(node.memory_bytes, MIB));
    shell_set_number(body, "seconds", howmany(request->walltime_ms, SECOND_MS));
}

/* By this a worker tells the variables that the batch system sets from those that it passes on. */
static void describe_variables(struct buf *body, const struct submit_host *host)
{
    char *worker = access_worker_path(host);
    shell_set(body, "describer", worker);
    buf_puts(body, "[ -x \"$describer\" ] || describer=./$spare\n"
                   "export PILOTFS_AT_SUBMIT=$(\"$describer\" --describe-env 2>/dev/null)\n");
    free(worker);
}

static void send_script(struct pilot *pilot, const struct buf *script)
{
    struct submit_host *host = pilot->host;
    struct buf body = { 0 };
    set_files(&body, pilot);
    set_request(&body, pilot);
    access_add_spare_making(host, &body);
    if (host->traits->is_batch)
        describe_variables(&body, host);
    shell_set(&body, "text", buf_text(script));
    buf_printf(&body,
               LOCK "if [ ! -s \"$stem.answer\" ]; then\n"
                    "    printf %%s \"$text\" >\"$script\" && chmod +x \"$script\" || exit 126\n"
                    "    (\n%s\n    ) >\"$stem.part\" 9>&- || {\n"
                    "        status=$?; cat \"$stem.part\"; exit $status\n"
                    "    }\n"
                    "    mv \"$stem.part\" \"$stem.answer\"\n"
                    "fi\n"
                    "cat \"$stem.answer\"",
               host->driver->submit.text);
    if (host->ssh_target)
        block_files_save(host->providers, pilot->block, ".sh", buf_bytes(script));
    pilot->stage = PILOT_MAYBE_SENT;
    pilot->is_asked = true;
    batch_command_run(host, host->driver->submit.tool, &body, bytes_of(""), on_submitted);
}

/* While one submission is in doubt the batch system may be down, so the others wait. */
bool submit_step(struct submit_host *host)
{
    struct pilot *pilot = pilot_first_at(host, PILOT_UNSENT);
    if (!pilot || host->access != ACCESS_READY || pilot_first_at(host, PILOT_SOUGHT))
        return false;
    if (pilot->is_cancelled ||
        pilot->news.state == BATCH_RUNNING) { /* it ran, and has ended since */
        pilot_finish(pilot, (struct block_news){ 0 });
        return true;
    }
    listing_renew_if_old(host);
    if (host->wants_listing)
        return true;
    if (!host->has_listing && !pilot->had_listing) {
        pilot->had_listing = host->wants_listing = true;
        return true;
    }
    if (!host->ssh_target && !mount_has_descriptors(host, pilot->request.nodes)) {
        if (pilot->request.nodes <= descriptors_share(USE_LINK))
            return false;
        pilot_refuse(pilot, host->troubles[TROUBLE_DESCRIPTORS]);
        return true;
    }
    struct buf script = { 0 };
    struct error error;
    const char *listing_failure = host->has_listing ? NULL : host->troubles[TROUBLE_QUEUES];
    if (script_write(pilot, &script, &error) == 0) {
        send_script(pilot, &script);
    } else {
        if (!listing_failure && host->driver->judge_refusal)
            pilot->refusal = host->driver->judge_refusal(error.text, &pilot->request);
        pilot_refuse(pilot, listing_failure ? listing_failure : error.text);
    }
    buf_free(&script);
    return true;
}
