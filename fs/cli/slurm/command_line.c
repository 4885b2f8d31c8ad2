/* The options and the ids of the commands that list and change jobs. */
#include "fs/cli/slurm/internal.h"

#include <ctype.h>

#define OPERAND 1 /* what getopt_long gives for one */

/* The "-" has operands come in order, which leaves argv as it was typed. */
static char *letters_of(const struct option *options)
{
    struct buf letters = { 0 };
    buf_puts(&letters, "-:");
    for (; options->name; options++)
        if (options->val < LONG_ONLY)
            buf_printf(&letters, "%c%.*s", options->val, options->has_arg, "::");
    return buf_take(&letters);
}

static void fault_note(struct invocation *call, const char *word, bool lacks_value)
{
    const char *problem = lacks_value ? "needs a value" : "is not supported by pilotfs";
    if (call->fault)
        return;
    if (text_starts(word, "--"))
        call->fault = xasprintf("the option %s %s", word, problem);
    else
        call->fault = xasprintf("the option -%c %s", optopt, problem);
}

void command_line_read(struct invocation *call, const struct option *options)
{
    int argc = 0;
    while (call->argv[argc])
        argc++;
    char *letters = letters_of(options);
    for (int val, at = 1; (val = getopt_long(argc, call->argv, letters, options, NULL)) != -1;
         at = optind) {
        const struct option *option = options;
        while (option->name && option->val != val)
            option++;
        if (val == OPERAND)
            strings_add(&call->operands, optarg);
        else if (option->name)
            slurm_options_add(&call->options, option->name, optarg);
        else
            fault_note(call, call->argv[at], val == ':');
    }
    while (optind < argc)
        strings_add(&call->operands, call->argv[optind++]);
    free(letters);
}

bool option_is_given(const struct invocation *call, const char *name)
{
    return slurm_options_find(&call->options, name) != NULL;
}

const char *option_value(const struct invocation *call, const char *name)
{
    return slurm_options_value(&call->options, name);
}

void option_default(struct invocation *call, const char *name, const char *variable)
{
    const char *value = getenv(variable);
    if (value && *value && !option_is_given(call, name))
        slurm_options_add(&call->options, name, value);
}

void commas_split(const char *text, struct strings *words)
{
    while (text && *(text += strspn(text, ","))) {
        size_t len = 0;
        for (bool in_brackets = false; text[len] && (in_brackets || text[len] != ','); len++)
            in_brackets = text[len] == '[' || (in_brackets && text[len] != ']');
        char *word = xstrndup(text, len);
        strings_add(words, word);
        free(word);
        text += len;
    }
}

static bool number_take(const char **text, int64_t *number)
{
    char *end;
    if (!isdigit((unsigned char)**text))
        return false;
    *number = strtoll(*text, &end, 10);
    *text = end;
    return *number < INT64_MAX;
}

/* "1-5,7,9-15:2%4]", as squeue shows the tasks of an array. */
static bool ranges_read(struct invocation *call, uint32_t id, const char *text)
{
    for (char separator = ','; separator == ','; separator = *text++) {
        int64_t first, last, step = 1;
        if (!number_take(&text, &first))
            return false;
        last = first;
        if ((*text == '-' && (text++, !number_take(&text, &last))) ||
            (*text == ':' && (text++, !number_take(&text, &step))) || !step || last < first ||
            (last - first) / step >= MAX_TASKS - (int64_t)call->question.targets.count)
            return false;
        for (int64_t i = 0; i <= (last - first) / step; i++)
            *VEC_PUSH(&call->question.targets) = (struct slurm_target){ id, first + i * step };
    }
    text--;
    if (*text == '%')
        text += 1 + strspn(text + 1, "0123456789");
    return strcmp(text, "]") == 0;
}

static bool id_read(struct invocation *call, const char *word)
{
    const char *rest = word;
    int64_t id, index = NO_INDEX;
    if (!number_take(&rest, &id))
        return false;
    call->ids_given++;
    if (!slurm_id_is_ours((uint64_t)id)) {
        strings_add(&call->foreign_ids, word);
        return !*rest || strchr("_.+", *rest);
    }
    if (text_equal(rest, "_*"))
        rest += 2;
    if (text_starts(rest, "_["))
        return ranges_read(call, (uint32_t)id, rest + 2);
    if (*rest == '_' && (rest++, !number_take(&rest, &index)))
        return false;
    *VEC_PUSH(&call->question.targets) = (struct slurm_target){ (uint32_t)id, index };
    return !*rest;
}

bool ids_read(struct invocation *call, const char *text)
{
    struct strings words = { 0 };
    commas_split(text, &words);
    bool is_valid = true;
    VEC_FOREACH(word, &words)
        is_valid = is_valid && id_read(call, *word);
    strings_free(&words);
    return is_valid;
}
