/*
 * Reads the ends of pilots' logs: for the last words of those that ended or have no worker yet, and
 * to keep a copy of those on other hosts, so that reading `log` never needs ssh.
 */
#include "providers/batch/batch.h"

#include <stdlib.h>
#include <string.h>

bool logs_are_quoted(const struct pilot *pilot)
{
    return pilot->is_told && pilot->news.state == BATCH_RUNNING && pilot->lacks_worker &&
           !pilot->news.cause;
}

static bool has_text(const char *log)
{
    return log && log[strspn(log, " \t\r\n")];
}

static void finish(struct pilot *pilot, const char *log)
{
    struct block_news news = block_news_copy(&pilot->news), last = news;
    struct buf words = { 0 };
    buf_puts(&words, pilot->news.words ? pilot->news.words : "");
    if (has_text(log)) {
        buf_puts(&words, words.len ? "; its log ends:\n" : "");
        buf_add_last_lines(&words, bytes_of(log), "\n");
        if (pilot->news.state == BATCH_QUEUED) /* it came and went between two polls */
            pilot_tell(pilot, (struct block_news){ .state = BATCH_RUNNING });
    } else if (log && pilot->batch_id && !pilot->is_cancelled && !news.cause &&
               !pilot->had_worker && !pilot->host->driver->starts_at_once) {
        const struct submit_host *host = pilot->host;
        const char *folder = host->ssh_target ? host->remote_folder : host->providers->folder;
        buf_printf(&words, "%sits log is empty: it never ran, or its node cannot write to %s",
                   words.len ? "; " : "", folder ? folder : "work_directory");
        buf_printf(&words,
                   "; if nodes do not see that folder, %s one that they do, such as on scratch",
                   host->ssh_target ? "set work_directory to" : "mount with --state in");
        last.cause = CAUSE_NO_LOG;
    }
    last.words = words.len ? words.data : NULL;
    pilot_finish(pilot, last);
    block_news_free(&news);
    buf_free(&words);
}

/* Each log is followed by a NUL. */
static void on_logs(struct submit_host *host, struct batch_answer *answer)
{
    const char *next = answer->text, *end = answer->text + answer->len;
    for (struct pilot *pilot; (pilot = pilot_next_asked(host));) {
        const char *nul = memchr(next, '\0', (size_t)(end - next));
        const char *log = nul ? next : NULL;
        next = nul ? nul + 1 : end;
        if (log && host->ssh_target)
            block_files_save(host->providers, pilot->block, ".log", bytes_of(log));
        if (pilot->stage == PILOT_ENDED) {
            finish(pilot, log);
        } else if (has_text(log) && logs_are_quoted(pilot)) {
            struct buf words = { 0 };
            buf_add_last_lines(&words, bytes_of(log), "\n");
            struct block_news news = pilot->news;
            news.words = words.data;
            pilot_tell(pilot, news);
            buf_free(&words);
        }
    }
}

bool logs_step(struct submit_host *host)
{
    struct buf body = { 0 };
    struct pilot *pilot;
    TAILQ_FOREACH(pilot, &host->pilots, entry) {
        bool has_ended = pilot->stage == PILOT_ENDED;
        pilot->is_asked = has_ended || (host->wants_logs && pilot->stage == PILOT_LISTED &&
                                        pilot->news.state == BATCH_RUNNING);
        if (!pilot->is_asked)
            continue;
        uint32_t block = pilot->block;
        buf_printf(&body, "tail -qc %d %u.out %u.log 2>/dev/null | tr -d '\\0'; printf '\\0'\n",
                   (int)MAX_LOG_BYTES, block, block);
        if (has_ended && host->ssh_target)
            buf_printf(&body, "rm -f %u.*\n", block);
    }
    host->wants_logs = false;
    if (!body.len)
        return false;
    batch_command_run(host, "reading logs", &body, bytes_of(""), on_logs);
    return true;
}
