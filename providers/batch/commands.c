/*
 * Runs a submit host's commands, and puts their failures into words. Here or through ssh, bash
 * reads the text from its standard input, so it passes through no other shell's quoting.
 */
#include "providers/batch/batch.h"

#include <assert.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SLOW_MS (5 * SECOND_MS)
#define LEAST_LIMIT_MS (30 * SECOND_MS) /* Slurm takes up to 18 s to say that it is down */
#define MOST_LIMIT_MS (2 * MINUTE_MS)
#define SLOWEST_BYTES_PER_MS 10
#define QUOTED_LINES 5
#define REFUSAL_LINES 12 /* a submit filter may say much before Slurm adds its own */
#define BYTES_FOR_LINE 140

/* All that comes before it is from ssh or from the user's start-up files. */
#define MARK "pilotfs: the command starts here\n"

/* The mount, or a login shell, may have `pilotfs slurm-env` in force. Blocks are for the real
 * sbatch. */
#define WITHOUT_OWN_COMMANDS                                                       \
    "while [[ :$PATH: =~ ^(.*):[^:]*/" SLURM_FOLDER "(:.*)$ ]]; do\n"              \
    "PATH=${BASH_REMATCH[1]}${BASH_REMATCH[2]}; PATH=${PATH#:}; PATH=${PATH%%:}\n" \
    "done\n"

void shell_set(struct buf *text, const char *name, const char *value_or_null)
{
    buf_printf(text, "%s=", name);
    buf_add_shell_word(text, value_or_null ? value_or_null : "");
    buf_puts(text, "\n");
}

void shell_set_number(struct buf *text, const char *name, int64_t value)
{
    buf_printf(text, "%s=%" PRId64 "\n", name, value);
}

static void add_last_lines(struct buf *out, struct bytes text, const char *separator, size_t count)
{
    /* Only the last bytes, from the start of a character and without NULs. */
    struct buf end = { 0 };
    size_t at = text.len - MIN(text.len, count * BYTES_FOR_LINE);
    while (at && at < text.len && (text.data[at] & 0xc0) == 0x80)
        at++;
    for (; at < text.len; at++)
        buf_add(&end, text.data[at] ? &text.data[at] : "?", 1);

    char *rest = end.data;
    VEC(char *) lines = { 0 };
    for (char *line; (line = text_next_line(&rest));)
        *VEC_PUSH(&lines) = line;
    size_t first = lines.count - MIN(lines.count, count);
    for (size_t i = first; i < lines.count; i++) {
        buf_puts(out, i > first ? separator : "");
        buf_add_escaped(out, bytes_of(lines.items[i]));
    }
    free(lines.items);
    buf_free(&end);
}

void buf_add_last_lines(struct buf *out, struct bytes text, const char *separator)
{
    add_last_lines(out, text, separator, QUOTED_LINES);
}

static void add_subject(struct buf *sentence, const struct submit_host *host)
{
    buf_puts(sentence, host->tool);
    if (host->ssh_target)
        buf_printf(sentence, " on %s", host->ssh_target);
}

char *answer_nonsense(const struct submit_host *host, const struct batch_answer *answer)
{
    struct buf sentence = { 0 };
    add_subject(&sentence, host);
    if (strspn(answer->text, " \t\r\n") < answer->len) {
        buf_puts(&sentence, " gave an answer that cannot be read: ");
        buf_add_last_lines(&sentence, (struct bytes){ answer->text, answer->len }, " | ");
    } else {
        buf_puts(&sentence, " printed nothing");
    }
    return buf_take(&sentence);
}

int64_t batch_command_check_slow(struct submit_host *host)
{
    int64_t slow_at_ms = host->command_started_ms + SLOW_MS;
    if (batch_now_ms(host) < slow_at_ms)
        return slow_at_ms;
    struct buf sentence = { 0 };
    add_subject(&sentence, host);
    buf_printf(&sentence, " has not answered for over %s", duration_word(SLOW_MS).text);
    trouble_set(host, TROUBLE_SLOW, sentence.data);
    buf_free(&sentence);
    return NEVER_MS;
}

static bool drop_through_mark(struct buf *text)
{
    const char *mark = memmem(buf_text(text), text->len, MARK, strlen(MARK));
    if (mark)
        buf_drop_front(text, (size_t)(mark - text->data) + strlen(MARK));
    return mark;
}

static char *failure_sentence(const struct submit_host *host,
                              const struct subprocess_result *result, bool began)
{
    struct buf sentence = { 0 };
    if (began)
        add_subject(&sentence, host);
    else if (host->ssh_target)
        buf_printf(&sentence, "`ssh` to %s", host->ssh_target);
    else
        buf_puts(&sentence, "`bash`");

    int64_t seconds = (batch_now_ms(host) - host->command_started_ms) / SECOND_MS;
    switch (result->end) {
    case SUBPROCESS_EXITED:
        buf_printf(&sentence, " failed with exit code %d", result->status);
        break;
    case SUBPROCESS_UNSTARTED:
        buf_printf(&sentence, " cannot be run: %s", strerror(-result->status));
        break;
    case SUBPROCESS_TIMED_OUT:
        buf_printf(&sentence, " did not answer in %s", duration_word(seconds * SECOND_MS).text);
        break;
    case SUBPROCESS_OVERFLOWED:
        buf_printf(&sentence, " printed more than %s", size_word(MAX_SUBPROCESS_OUTPUT_BYTES).text);
        break;
    }
    const struct buf *said = result->errors.len ? &result->errors : &result->output;
    if (said->len) {
        buf_puts(&sentence, ": ");
        add_last_lines(&sentence, buf_bytes(said), " | ",
                       host->tool == host->driver->submit.tool ? REFUSAL_LINES : QUOTED_LINES);
    }
    if (began && result->end == SUBPROCESS_EXITED && result->status == EXIT_NOT_FOUND)
        buf_printf(&sentence, " (commands are looked for on the PATH %s)",
                   host->ssh_target ? "of a login shell there" : "that `pilotfs mount` was given");
    return buf_take(&sentence);
}

static void on_done(void *context, struct subprocess_result *result)
{
    struct submit_host *host = context;
    bool began = drop_through_mark(&result->output);
    drop_through_mark(&result->errors);
    bool exited = result->end == SUBPROCESS_EXITED;
    bool worked = began && exited && result->status == 0;
    char *failure = worked ? NULL : failure_sentence(host, result, began);
    struct batch_answer answer = {
        .text = buf_text(&result->output),
        .len = result->output.len,
        .errors = buf_text(&result->errors),
        .failure = failure,
        .is_tool_missing = began && exited &&
                           (result->status == EXIT_CANNOT_RUN || result->status == EXIT_NOT_FOUND),
    };
    answer.never_ran = answer.is_tool_missing || (!began && result->end != SUBPROCESS_TIMED_OUT);
    host->command = NULL;
    descriptors_count(USE_COMMAND, -SUBPROCESS_DESCRIPTORS);
    host->take(host, &answer);
    trouble_set(host, TROUBLE_SLOW, NULL);
    submit_host_wake(host);
    free(failure);
}

/* One compound command, so that a text that was cut short runs nothing. ~/.bash_logout is muted. */
static struct buf whole_text(const struct submit_host *host, const struct buf *body,
                             struct bytes input)
{
    struct buf text = { 0 };
    if (!host->ssh_target) /* blocks, and so their tasks, get the limit that the mount was given */
        buf_printf(&text, "ulimit -Sn %" PRId64 " 2>/dev/null\n", descriptors_raise_limit());
    buf_printf(&text,
               "{\n"
               "set +Cefu\n"
               "(\n" WITHOUT_OWN_COMMANDS "printf '" MARK "'; printf '" MARK "' >&2\n"
               "folder=%s\n"
               "cd \"$folder\" 2>/dev/null || { mkdir -p -m 700 \"$folder\" && cd \"$folder\"; } ||"
               " exit %d\n"
               "%s%s\n"
               ")\n"
               "status=$?\n"
               "exec >/dev/null 2>&1\n"
               "exit $status\n"
               "}%s\n",
               host->folder, EXIT_CANNOT_RUN, host->variables, buf_text(body),
               input.len ? "" : " </dev/null");
    buf_add(&text, input.data, input.len);
    return text;
}

void batch_command_run(struct submit_host *host, const char *tool, struct buf *body,
                       struct bytes input, answer_fn *take)
{
    assert(!host->command);
    struct strings argv = { 0 };
    VEC_FOREACH(word, &host->ssh)
        strings_add(&argv, *word);
    /* A login shell there, since that is what puts a batch system on the PATH. */
    strings_add(&argv, "bash");
    if (host->ssh_target)
        strings_add(&argv, "-l");
    else
        strings_add(&argv, "--norc"); /* on a socket, bash takes itself for a remote shell */
    strings_add(&argv, "-s");
    struct subprocess_options options = {
        .argv = argv.items,
        .env = host->providers->env.items,
        .cwd = "/",
        .input = whole_text(host, body, input),
        .limit_ms = MIN(MAX(host->poll_interval_ms, LEAST_LIMIT_MS), MOST_LIMIT_MS) +
                    (int64_t)input.len / SLOWEST_BYTES_PER_MS,
    };
    descriptors_count(USE_COMMAND, SUBPROCESS_DESCRIPTORS);
    host->tool = tool;
    host->take = take;
    host->command_started_ms = batch_now_ms(host);
    host->command = subprocess_start(host->providers->loop, &options, on_done, host);
    strings_free(&argv);
    buf_free(body);
}
