/* Errors as sentences for the user. */
#include "pilotfs/base.h"

#include <stdio.h>
#include <stdlib.h>

/* Formats into a copy, so that the old sentence may be an argument of the new one. */
static void error_fill(struct error *error, int line, const char *format, va_list args)
{
    struct error filled = { .line = line };
    vsnprintf(filled.text, sizeof filled.text, format, args);
    *error = filled;
}

int error_set(struct error *error, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_fill(error, 0, format, args);
    va_end(args);
    return -code;
}

int error_at(struct error *error, int line, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    error_fill(error, line, format, args);
    va_end(args);
    return -code;
}

char *problem_text(const char *path, const struct error *error)
{
    if (!error->line)
        return xasprintf("%s: %s", path, error->text);
    return xasprintf("%s:%d: %s", path, error->line, error->text);
}

void error_place(struct error *error, const char *before, const char *path)
{
    char *problem = problem_text(path, error);
    error_set(error, 0, "%s%s", before, problem);
    free(problem);
}
