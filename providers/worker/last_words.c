/* The mount never sees output that goes to a file, so the shepherd tells how a failed task's ends.
 */
#include "pilotfs/failure_message.h"
#include "pilotfs/system.h"
#include "providers/worker/shepherd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

void last_words_watch(struct last_words *words, const struct recipe *recipe)
{
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        const char *name = recipe->output_paths[stream];
        if (!name || text_equal(name, OUTPUT_AS_STDOUT) ||
            (stream && text_equal(name, recipe->output_paths[0])))
            continue;
        struct output_end *end = &words->streams[stream];
        struct stat facts;
        end->path = *name == '/' ? xstrdup(name) : xasprintf("%s/%s", recipe->cwd, name);
        end->start = recipe->append && stat(end->path, &facts) == 0 ? facts.st_size : 0;
    }
}

void output_end_note(struct output_end *end, struct bytes text)
{
    size_t len = MIN(text.len, FAILURE_TAIL_BYTES);
    buf_add(&end->text, text.data + text.len - len, len);
    buf_drop_front(&end->text, end->text.len - MIN(end->text.len, FAILURE_TAIL_BYTES));
}

static void output_end_read(struct output_end *end)
{
    int file =
        !end->path || path_is_special(end->path) ? -1 : open(end->path, O_RDONLY | O_CLOEXEC);
    if (file < 0)
        return;
    off_t size = lseek(file, 0, SEEK_END), from = MAX(size - FAILURE_TAIL_BYTES, end->start);
    if (from < size)
        disk_read_at(file, (size_t)(size - from), from, &end->text);
    close(file);
}

static char *message_find(struct last_words *words, enum reason reason)
{
    struct output_end *out = &words->streams[0], *errors = &words->streams[1];
    output_end_read(errors);
    if (errors->text.len)
        return failure_message_pick(buf_text(&errors->text), reason == REASON_EXIT);
    output_end_read(out);
    return failure_message_pick(buf_text(&out->text), false);
}

void last_words_tell(struct last_words *words, struct shepherd_notice *end)
{
    enum reason reason = end->outcome.reason;
    bool is_wanted = (reason == REASON_EXIT || reason == REASON_SIGNAL) && !end->detail.text[0];
    char *message = is_wanted ? message_find(words, reason) : NULL;
    if (message)
        error_set(&end->detail, 0, FAILURE_IN_FILE "%s", message);
    free(message);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        free(words->streams[stream].path);
        buf_free(&words->streams[stream].text);
    }
    *words = (struct last_words){ 0 };
}
