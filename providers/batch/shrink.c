/*
 * Gives nodes of running pilots back. A pilot gets one command for each poll at most, and a
 * worker's leaving hurries the poll. So nodes that idle together go together, and a failure is
 * tried again.
 */
#include "providers/batch/batch.h"

#define LONGEST_PAUSE_MS (10 * MINUTE_MS)

static bool shrink_is_due(const struct pilot *pilot)
{
    return pilot->stage == PILOT_LISTED && !pilot->is_cancelled &&
           pilot->shrink.listed > pilot->shrink.returned &&
           pilot->host->polled_ms >= pilot->shrink.due_ms;
}

static void on_shrunk(struct submit_host *host, struct batch_answer *answer)
{
    struct pilot *pilot = pilot_next_asked(host);
    if (!pilot)
        return;
    int64_t pause_ms = MIN(2 * pilot->shrink.pause_ms + SECOND_MS, LONGEST_PAUSE_MS);
    pilot->shrink.pause_ms = answer->failure ? pause_ms : 0;
    pilot->shrink.due_ms = batch_now_ms(host) + pilot->shrink.pause_ms;
    if (!answer->failure)
        pilot->shrink.returned = pilot->shrink.asked;
    struct providers *providers = host->providers;
    providers->events.block_shrunk(providers->context, pilot->block, pilot->shrink.asked,
                                   answer->failure);
}

bool shrink_step(struct submit_host *host)
{
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry)
        if (shrink_is_due(pilot))
            break;
    if (!pilot || !host->driver->shrink.text)
        return false;
    pilot->is_asked = true;
    pilot->shrink.asked = pilot->shrink.listed;
    struct buf body = { 0 };
    shell_set(&body, "id", pilot->batch_id);
    shell_set_number(&body, "block", pilot->block);
    shell_set(&body, "hosts", pilot->shrink.hosts);
    buf_puts(&body, host->driver->shrink.text);
    batch_command_run(host, host->driver->shrink.tool, &body, bytes_of(""), on_shrunk);
    return true;
}

void shrink_note_block(struct pilot *pilot, const struct block_info *block)
{
    if (block->nodes_listed == pilot->shrink.listed)
        return;
    string_replace(&pilot->shrink.hosts, block->returned_hosts);
    pilot->shrink.listed = block->nodes_listed;
    pilot->shrink.returned = MAX(pilot->shrink.returned, block->nodes_returned);
    submit_host_wake(pilot->host);
}
