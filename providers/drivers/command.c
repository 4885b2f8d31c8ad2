/* The `command` provider: the site's own submit, poll and cancel commands. */
#include "providers/drivers/driver.h"

#include <string.h>
#include <strings.h>

#define MAX_ID_BYTES 200

const char *plain_parse_id(char *text)
{
    const char *id = text_last_line(text);
    return *id && strlen(id) <= MAX_ID_BYTES && !strpbrk(id, " \t") ? id : NULL;
}

static bool parse_state(const char *word, enum batch_state *state)
{
    static const char *const names[] = {
        [BATCH_QUEUED] = "queued",
        [BATCH_RUNNING] = "running",
        [BATCH_REFUSED] = "refused",
        [BATCH_GONE] = "gone",
    };
    for (*state = 0; *state < COUNT_OF(names); ++*state)
        if (strcasecmp(word, names[*state]) == 0)
            return true;
    return false;
}

/* ID STATE [WORDS...] */
bool plain_parse_poll(char *text, struct batch_job_list *jobs)
{
    for (char *line; (line = text_next_line(&text));) {
        const char *id = text_next_word(&line);
        enum batch_state state;
        if (!parse_state(text_next_word(&line), &state))
            return false;
        batch_jobs_add(jobs, id, NULL, state)->words = *line ? xstrdup(line) : NULL;
    }
    return true;
}

const struct driver command_driver = {
    .submit = { "the submit command",
                "PILOTFS_NAME=$name PILOTFS_QUEUE=$queue PILOTFS_ACCOUNT=$account"
                " PILOTFS_NODES=$nodes PILOTFS_CPUS_PER_NODE=$cpus PILOTFS_GPUS_PER_NODE=$gpus"
                " PILOTFS_MEGABYTES_PER_NODE=$megabytes PILOTFS_SECONDS=$seconds"
                " PILOTFS_HOST=$wanted_host PILOTFS_QOS=$qos PILOTFS_CONSTRAINT=$constraint"
                " PILOTFS_GPU_TYPE=$gpu_type"
                " bash -c \"$site_submit\" submit \"$PWD/$script\"" },
    .poll = { "the poll command", "[ $# = 0 ] || bash -c \"$site_poll\" poll \"$@\"" },
    .cancel = { "the cancel command", "bash -c \"$site_cancel\" cancel \"$@\"" },
    .writes_own_log = true,
    .parse_id = plain_parse_id,
    .parse_poll = plain_parse_poll,
};
