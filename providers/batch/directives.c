/* The directives of a pilot's script: the driver's, unless the site's own override them. */
#include "providers/drivers/driver.h"

#include <ctype.h>
#include <errno.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

static bool is_option_character(char c)
{
    return isalnum((unsigned char)c) || c == '-' || c == '_';
}

static bool mentions(const char *text, struct bytes option)
{
    bool is_letter = option.len == 2 && option.data[0] == '-'; /* its value may follow at once */
    for (const char *at = text; *at; at++)
        if (strncasecmp(at, option.data, option.len) == 0 &&
            (*at != '-' || strncmp(at, option.data, option.len) == 0) &&
            (at == text || !is_option_character(at[-1])) &&
            (is_letter || !is_option_character(at[option.len])))
            return true;
    return false;
}

bool script_overrides(const struct script *script, const char *spellings)
{
    const char *directives = script->request->directives;
    while (directives && *spellings) {
        struct bytes option = { spellings, strcspn(spellings, " ") };
        if (mentions(directives, option))
            return true;
        spellings += option.len + strspn(spellings + option.len, " ");
    }
    return false;
}

void script_direct(struct script *script, const char *spellings, const char *format, ...)
{
    if (script_overrides(script, spellings))
        return;
    va_list args;
    va_start(args, format);
    char *directive = xvasprintf(format, args);
    va_end(args);
    buf_printf(&script->directives, "%s %s\n", script->prefix, directive);
    free(directive);
}

/* Every line is a comment to bash, whatever it holds. */
static void add_own_directives(struct script *script)
{
    char *text = xstrdup(script->request->directives), *rest = text;
    for (char *line; (line = text_next_line(&rest));)
        if (*line == '#')
            buf_printf(&script->directives, "%s\n", line);
        else
            buf_printf(&script->directives, "%s %s\n", script->prefix, line);
    free(text);
}

/* Batch systems differ in how they quote, and none has names that need it. */
static int check_name(const char *key, const char *name, struct error *error)
{
    for (const char *at = name; at && *at; at++)
        if ((unsigned char)*at <= ' ' || strchr("\"'\\#$`;", *at))
            return error_set(error, EINVAL,
                             "the %s \"%s\" has a blank, a quote or one of \\#$`; and cannot go in "
                             "a directive: write it under `directives`",
                             key, name);
    return 0;
}

int script_shape(struct script *script, const struct driver *driver, struct error *error)
{
    int status = 0;
    if (driver->shape && (status = check_name("queue", script->request->queue, error)) == 0 &&
        (status = check_name("account", script->request->account, error)) == 0 &&
        (status = check_name("host", script->request->host, error)) == 0)
        status = driver->shape(script, error);
    add_own_directives(script);
    return status;
}
