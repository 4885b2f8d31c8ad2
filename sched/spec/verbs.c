/* The lines that are written to ctl files. */
#include "sched/spec/keys.h"
#include "sched/spec/sbatch.h"

#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define ON(object) (1U << (object))
#define ON_JOBS (ON(OBJECT_ROOT) | ON(OBJECT_JOB) | ON(OBJECT_TASK))

/* Reads what follows the verb's name from *rest. At the root, globs come after that. */
typedef int arguments_fn(struct bytes *rest, bool at_root, struct verb *verb, struct error *error);

static int argument_take(struct bytes *rest, const char *what, char **argument, struct error *error)
{
    struct buf word = { 0 };
    int rc = word_next(rest, DIALECT_SH, &word, error);
    *argument = xstrdup(buf_text(&word));
    buf_free(&word);
    if (rc == 0)
        return error_set(error, EINVAL, "%s is missing", what);
    return MIN(rc, 0);
}

static int take_priority(struct bytes *rest, bool at_root, struct verb *verb, struct error *error)
{
    verb->key = xstrdup("priority");
    int rc = argument_take(rest, "the priority", &verb->value, error);
    return rc < 0 ? rc : job_key_check_value(verb->key, verb->value, error);
}

/* "KEY VALUE", or "KEY = VALUE" as in a spec. Where no globs follow, the value needs no quotes. */
static int take_setting(struct bytes *rest, bool at_root, struct verb *verb, struct error *error)
{
    struct bytes name, entry;
    const struct spec_key *key = NULL;
    if (!list_next(rest, BLANKS "=", &name))
        return error_set(error, EINVAL, "the key is missing: write set KEY VALUE");
    bool is_option = bytes_start_with(name, "--");
    int rc = is_option ? 0 : key_resolve(&job_keys, name, &key, &entry, error);
    if (rc < 0)
        return rc;
    verb->key = is_option ? xstrndup(name.data, name.len)
                          : xasprintf("%s%s%.*s", key->name, key_is_section(key) ? "." : "",
                                      (int)entry.len, entry.data);
    *rest = bytes_skip_blanks(*rest);
    if (bytes_start_with(*rest, "=") && char_is_blank(rest->data[-1]))
        *rest = bytes_after(*rest, 1);
    if (at_root) {
        rc = argument_take(rest, "the value", &verb->value, error);
    } else {
        struct bytes value = is_option ? bytes_trim(*rest) : key_value_in(key, *rest);
        verb->value = xstrndup(value.data, value.len);
        rest->len = 0;
    }
    if (is_option)
        return rc < 0 ? rc : sbatch_change_check(verb->key, verb->value, error);
    rc = rc < 0 ? rc : job_key_check_settable(verb->key, error);
    return rc < 0 ? rc : job_key_check_value(verb->key, verb->value, error);
}

int signal_number(const char *name)
{
    int64_t number;
    struct error unused;
    if (integer_parse(name, 1, NSIG - 1, &number, &unused) == 0)
        return (int)number;
    if (strncasecmp(name, "SIG", 3) == 0)
        name += 3;
    for (int each = 1; each < NSIG; each++)
        if (signal_name(each) && strcasecmp(signal_name(each), name) == 0)
            return each;
    return 0;
}

/* Whether that word comes next. At the root it would be a glob. */
static bool word_take(struct bytes *rest, bool at_root, const char *word)
{
    struct bytes after = *rest, next;
    if (at_root || !list_next(&after, BLANKS, &next) || !names_include(word, next))
        return false;
    *rest = after;
    return true;
}

static int take_signal(struct bytes *rest, bool at_root, struct verb *verb, struct error *error)
{
    char *name;
    int rc = argument_take(rest, "the signal", &name, error);
    verb->signal = signal_number(name);
    if (rc == 0 && !verb->signal)
        rc = error_set(error, EINVAL, "%s is not a signal, such as TERM, SIGUSR1 or 9",
                       quote(name).text);
    free(name);
    if (word_take(rest, at_root, "batch"))
        verb->scope = SIGNAL_TO_COMMAND;
    else if (word_take(rest, at_root, "steps"))
        verb->scope = SIGNAL_TO_STEPS;
    return rc;
}

static int take_downstream(struct bytes *rest, bool at_root, struct verb *verb, struct error *error)
{
    verb->goes_downstream = word_take(rest, at_root, "downstream");
    return 0;
}

static int take_hold(struct bytes *rest, bool at_root, struct verb *verb, struct error *error)
{
    verb->holds = word_take(rest, at_root, "hold");
    return 0;
}

static int take_drop(struct bytes *rest, bool at_root, struct verb *verb, struct error *error)
{
    verb->may_drop = word_take(rest, at_root, "drop");
    return 0;
}

static const struct verb_form {
    const char *name, *arguments;
    enum verb_kind kind;
    unsigned objects;
    arguments_fn *take;
    const char *meaning;
} forms[] = {
    { "cancel", "", VERB_CANCEL, ON_JOBS, NULL, "end what has not ended" },
    { "hold", "", VERB_HOLD, ON_JOBS, NULL, "start no more tasks until released" },
    { "release", "", VERB_RELEASE, ON_JOBS, NULL, "let held tasks start" },
    { "retry", "", VERB_RETRY, ON_JOBS, NULL, "run again what failed or was cancelled" },
    { "redo", "", VERB_REDO, ON(OBJECT_ROOT), NULL,
      "run again what is done or stale; with no glob, all that is stale" },
    { "redo", " [downstream]", VERB_REDO, ON(OBJECT_JOB) | ON(OBJECT_TASK), take_downstream,
      "run again what is done or stale, and perhaps all that depends on it" },
    { "requeue", "", VERB_REQUEUE, ON(OBJECT_ROOT), NULL,
      "start again what is running or has ended" },
    { "requeue", " [hold]", VERB_REQUEUE, ON(OBJECT_JOB) | ON(OBJECT_TASK), take_hold,
      "start again what is running or has ended, perhaps only once released" },
    { "accept", "", VERB_ACCEPT, ON_JOBS, NULL, "take what is stale or failed as done" },
    { "update", " [drop]", VERB_UPDATE, ON(OBJECT_JOB), take_drop,
      "read its each_line file again; drop lets tasks go that are done" },
    { "priority", " N", VERB_SET, ON_JOBS, take_priority, "higher runs first" },
    { "set", " KEY VALUE", VERB_SET, ON_JOBS, take_setting, "change a key for attempts to come" },
    { "signal", " SIG", VERB_SIGNAL, ON_JOBS, take_signal, "send a signal to what is running" },
    { "remove", "", VERB_REMOVE, ON(OBJECT_ROOT), NULL, "forget ended jobs and their output" },
    { "drain", "", VERB_DRAIN, ON(OBJECT_WORKER) | ON(OBJECT_BLOCK), NULL,
      "finish running tasks, take no more, and leave" },
    { "stop", "", VERB_STOP, ON(OBJECT_WORKER), NULL, "leave now; running tasks are lost" },
    { "cancel", "", VERB_CANCEL, ON(OBJECT_BLOCK), NULL, "end now; running tasks are lost" },
    { "pause", "", VERB_PAUSE, ON(OBJECT_SITE), NULL, "request no blocks and start no tasks" },
    { "resume", "", VERB_RESUME, ON(OBJECT_SITE), NULL, "end a pause or a back-off" },
    { "probe", "", VERB_PROBE, ON(OBJECT_SITE), NULL, "try one small block, and report in why" },
};

void verbs_describe(enum object_kind object, struct buf *out)
{
    const char *globs = object == OBJECT_ROOT     ? " GLOB..."
                        : object == OBJECT_FOLDER ? " [GLOB...]"
                                                  : "";
    object = object == OBJECT_FOLDER ? OBJECT_ROOT : object;
    for (const struct verb_form *form = forms; form < forms + COUNT_OF(forms); form++) {
        if (!(form->objects & ON(object)))
            continue;
        int padding = 19 - (int)(strlen(form->name) + strlen(form->arguments));
        buf_printf(out, "%s%s%s%*s%s\n", form->name, form->arguments, globs, padding, "",
                   form->meaning);
    }
}

static int form_find(enum object_kind object, struct bytes name, const struct verb_form **found,
                     struct error *error)
{
    struct buf names = { 0 };
    *found = NULL;
    for (const struct verb_form *form = forms; form < forms + COUNT_OF(forms); form++) {
        if (!(form->objects & ON(object)))
            continue;
        if (names_include(form->name, name))
            *found = form;
        buf_printf(&names, "%s%s", names.len ? ", " : "", form->name);
    }
    int rc = *found ? 0
                    : error_set(error, EINVAL, "unknown verb %s; here the verbs are %s",
                                quote_bytes(name).text, buf_text(&names));
    buf_free(&names);
    return rc;
}

static int form_read(const struct verb_form *form, enum object_kind object, struct bytes rest,
                     struct verb *verb, struct error *error)
{
    bool at_root = object == OBJECT_ROOT || object == OBJECT_FOLDER;
    verb->kind = form->kind;
    int rc = form->take ? form->take(&rest, at_root, verb, error) : 0;
    if (rc == 0)
        rc = words_split_as(rest, DIALECT_GLOB, &verb->globs, error);
    if (object == OBJECT_FOLDER && !verb->globs.count && verb->kind != VERB_REDO &&
        verb->kind != VERB_REMOVE)
        strings_add(&verb->globs, "*");
    if (rc == 0 && at_root && !verb->globs.count && verb->kind != VERB_REDO)
        return error_set(error, EINVAL, "name the jobs, as in: %s%s sweep-*", form->name,
                         form->arguments);
    if (rc == 0 && !at_root && verb->globs.count)
        return error_set(error, EINVAL, "unexpected %s after %s%s",
                         quote(verb->globs.items[0]).text, form->name, form->arguments);
    return rc;
}

int verb_parse(enum object_kind object, struct bytes line, struct verb *verb, struct error *error)
{
    *verb = (struct verb){ 0 };
    if (line.len > MAX_SPEC_BYTES || (line.len && memchr(line.data, 0, line.len)))
        return error_set(error, EINVAL, "a verb is a line of text of at most 1 MiB");
    struct lines lines = { .rest = line };
    struct bytes name = { 0 };
    const struct verb_form *form;
    if (lines_next(&lines, &line))
        list_next(&line, BLANKS, &name);
    int rc = form_find(object == OBJECT_FOLDER ? OBJECT_ROOT : object, name, &form, error);
    if (form)
        rc = form_read(form, object, line, verb, error);
    if (rc < 0)
        verb_free(verb);
    return rc;
}

void verb_free(struct verb *verb)
{
    free(verb->key);
    free(verb->value);
    strings_free(&verb->globs);
    *verb = (struct verb){ 0 };
}
