/* Comparing and trimming strings. */
#include "pilotfs/base.h"

#include <string.h>

#define SPACES " \t\r\n"

bool text_equal(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

bool text_starts(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

char *text_trim(char *text)
{
    text += strspn(text, SPACES);
    size_t len = strlen(text);
    while (len && strchr(SPACES, text[len - 1]))
        len--;
    text[len] = '\0';
    return text;
}
