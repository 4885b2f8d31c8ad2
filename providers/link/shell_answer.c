/* Asks a program of the node's own, for what a static worker or its variables cannot tell. */
#include "pilotfs/wire.h"

#include <stdio.h>

char *shell_answer(const char *script, int seconds)
{
    struct buf command = { 0 }, answer = { 0 };
    buf_printf(&command, "exec </dev/null 2>/dev/null; exec timeout -s KILL %d sh -c ", seconds);
    buf_add_shell_word(&command, script);
    FILE *pipe = popen(command.data, "re"); /* NOLINT(cert-env33-c): a shell is what is wanted */
    for (size_t len = 1; pipe && len; buf_grew(&answer, len))
        len = fread(buf_reserve(&answer, 4 * KIB), 1, 4 * KIB, pipe);
    if (pipe)
        pclose(pipe);
    buf_free(&command);
    return buf_take(&answer);
}
