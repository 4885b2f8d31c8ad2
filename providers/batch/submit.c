/*
 * Submits each block once. A submission that fails, or that a crash cuts off, may still have made
 * its job. So it saves its answer in a file, under a lock that outlasts the mount; and before any
 * repeat that file is read, then the batch system is asked for the job's name.
 */
#include "pilotfs/system.h"
#include "providers/batch/place.h"

#include <stdlib.h>
#include <string.h>

/* Where flock is missing or the file system has no locks, the lookup by name is the only guard. */
#define LOCK "exec 9>>\"$log\" || exit 126\nflock -w 20 9 2>/dev/null\n"

static void set_files(struct buf *body, const struct pilot *pilot)
{
    buf_printf(body, "stem=%u\nscript=$stem.sh log=$stem.log\n", pilot->block);
}

static bool take_id(struct pilot *pilot, const char *text)
{
    const struct driver *driver = pilot->place->driver;
    char *copy = xstrdup(text);
    const char *id = driver->parse_id(copy);
    if (id) {
        pilot_list(pilot, id);
        pilot_tell(pilot, driver->starts_at_once ? BATCH_RUNNING : BATCH_QUEUED, NULL);
        place_set_trouble(pilot->place, TROUBLE_SUBMIT, NULL);
    }
    free(copy);
    return id;
}

/* ---- After a doubtful submission ---- */

static void on_recalled(struct place *place, struct answer *answer)
{
    struct pilot *pilot = place_asked_pilot(place);
    if (answer->failure || !take_id(pilot, answer->text))
        pilot->stage = PILOT_SOUGHT;
    poll_hurry(place);
}

bool recall_step(struct place *place)
{
    struct pilot *pilot = place_pilot_at(place, PILOT_DOUBTFUL);
    if (!pilot)
        return false;
    struct buf body = { 0 };
    set_files(&body, pilot);
    buf_puts(&body, LOCK "cat \"$stem.answer\"");
    pilot->is_asked = true;
    place_run(place, "reading an earlier submission", &body, bytes_of(""), on_recalled);
    return true;
}

/* ---- Submitting ---- */

static void on_submitted(struct place *place, struct answer *answer)
{
    struct pilot *pilot = place_asked_pilot(place);
    const char *fatal = place->driver->fatal_words;
    if (answer->never_ran || (answer->failure && fatal && strstr(answer->failure, fatal))) {
        pilot_refuse(pilot, answer->failure);
    } else if (answer->failure || !take_id(pilot, answer->text)) {
        free(pilot->failure);
        pilot->failure =
            answer->failure ? xstrdup(answer->failure) : answer_nonsense(place, answer);
        place_set_trouble(place, TROUBLE_SUBMIT, pilot->failure);
    }
}

static void set_request(struct buf *body, const struct pilot *pilot)
{
    const struct request *request = &pilot->request;
    struct node_size node = request_node(request);
    shell_set(body, "name", pilot->name);
    shell_set(body, "queue", request->queue);
    shell_set(body, "account", request->account);
    shell_set(body, "wanted_host", request->host);
    shell_set_number(body, "nodes", request->nodes);
    shell_set_number(body, "cpus", request->ask.cpus);
    shell_set_number(body, "gpus", node.gpus);
    shell_set_number(body, "megabytes", howmany(node.memory_bytes, MIB));
    shell_set_number(body, "seconds", howmany(request->walltime_ms, SECOND_MS));
}

static void send_script(struct pilot *pilot, const struct buf *script)
{
    struct place *place = pilot->place;
    struct buf body = { 0 };
    set_files(&body, pilot);
    set_request(&body, pilot);
    access_add_spare_making(place, &body);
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
               place->driver->submit.text);
    if (place->host)
        files_save(place->providers->files, pilot->block, ".sh", buf_bytes(script));
    pilot->stage = PILOT_DOUBTFUL;
    pilot->is_asked = true;
    place_run(place, place->driver->submit.tool, &body, bytes_of(""), on_submitted);
}

/* While one submission is in doubt the batch system may be down, so the others wait. */
bool submit_step(struct place *place)
{
    struct pilot *pilot = place_pilot_at(place, PILOT_UNSENT);
    if (!pilot || place->access != ACCESS_READY || place_pilot_at(place, PILOT_SOUGHT))
        return false;
    if (pilot->is_cancelled || pilot->state == BATCH_RUNNING) { /* or it ran, and was not found */
        pilot_finish(pilot, NULL);
        return true;
    }
    if (!place->has_survey && !pilot->had_survey) {
        pilot->had_survey = place->wants_survey = true;
        return true;
    }
    if (!seats_allow_block(pilot)) {
        if (pilot->request.nodes <= descriptors_share(USE_LINK))
            return false;
        pilot_refuse(pilot, place->troubles[TROUBLE_SEATS]);
        return true;
    }
    struct buf script = { 0 };
    struct error error;
    const char *unsurveyed = place->has_survey ? NULL : place->troubles[TROUBLE_SURVEY];
    if (script_write(pilot, &script, &error) < 0)
        pilot_refuse(pilot, unsurveyed ? unsurveyed : error.text);
    else
        send_script(pilot, &script);
    buf_free(&script);
    return true;
}
