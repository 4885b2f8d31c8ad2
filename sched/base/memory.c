/* Allocation that cannot fail, growing arrays, and short lists of strings, pairs and amounts. */
#include "pilotfs/base.h"

#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void heap_set_limits(int kept_bytes)
{
    mallopt(M_MMAP_THRESHOLD, 2 * MIB);
    mallopt(M_TRIM_THRESHOLD, kept_bytes);
}

static void *checked(void *memory)
{
    if (!memory) {
        fputs("pilotfs: out of memory\n", stderr);
        abort();
    }
    return memory;
}

void *xmalloc(size_t size)
{
    return checked(malloc(MAX(size, 1)));
}

void *xcalloc(size_t count, size_t size)
{
    return checked(calloc(MAX(count, 1), size));
}

void *xrealloc(void *old, size_t size)
{
    return checked(realloc(old, MAX(size, 1)));
}

char *xstrdup(const char *text)
{
    return text ? checked(strdup(text)) : NULL;
}

char *xstrndup(const char *text, size_t len)
{
    return checked(strndup(len ? text : "", len));
}

char *xvasprintf(const char *format, va_list args)
{
    char *text;
    return checked(vasprintf(&text, format, args) < 0 ? NULL : text);
}

char *xasprintf(const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *text = xvasprintf(format, args);
    va_end(args);
    return text;
}

void string_replace(char **slot, const char *text)
{
    char *copy = xstrdup(text);
    free(*slot);
    *slot = copy;
}

/* ---- Arrays and lists ---- */

/* Keeps one zeroed item past the last, which ends a list of strings. */
void *vec_push(void *items, size_t *count, size_t *cap, size_t size)
{
    char *array;
    memcpy(&array, items, sizeof array);
    if (*count + 2 > *cap) {
        *cap = MAX(2 * *cap, *count + 2);
        array = xrealloc(array, *cap * size);
        memcpy(items, &array, sizeof array);
    }
    return memset(array + (*count)++ * size, 0, 2 * size);
}

void strings_add(struct strings *list, const char *text)
{
    *VEC_PUSH(list) = xstrdup(text);
}

bool strings_has(const struct strings *list, const char *text)
{
    VEC_FOREACH(item, list)
        if (strcmp(*item, text) == 0)
            return true;
    return false;
}

void strings_free(struct strings *list)
{
    VEC_FOREACH(item, list)
        free(*item);
    free(list->items);
    *list = (struct strings){ 0 };
}

static struct pair *pairs_find(const struct pairs *list, const char *name)
{
    VEC_FOREACH(pair, list)
        if (strcmp(pair->name, name) == 0)
            return pair;
    return NULL;
}

void pairs_set(struct pairs *list, const char *name, const char *value)
{
    struct pair *pair = pairs_find(list, name);
    if (!pair) {
        pair = VEC_PUSH(list);
        pair->name = xstrdup(name);
    }
    string_replace(&pair->value, value);
}

const char *pairs_get(const struct pairs *list, const char *name)
{
    const struct pair *pair = pairs_find(list, name);
    return pair ? pair->value : NULL;
}

void pairs_free(struct pairs *list)
{
    VEC_FOREACH(pair, list) {
        free(pair->name);
        free(pair->value);
    }
    free(list->items);
    *list = (struct pairs){ 0 };
}

static struct amount *amounts_find(const struct amounts *list, const char *name)
{
    VEC_FOREACH(amount, list)
        if (strcmp(amount->name, name) == 0)
            return amount;
    return NULL;
}

void amounts_set(struct amounts *list, const char *name, int64_t value)
{
    struct amount *amount = amounts_find(list, name);
    if (!amount) {
        amount = VEC_PUSH(list);
        amount->name = xstrdup(name);
    }
    amount->value = value;
}

int64_t amounts_get(const struct amounts *list, const char *name)
{
    const struct amount *amount = amounts_find(list, name);
    return amount ? amount->value : 0;
}

void amounts_free(struct amounts *list)
{
    VEC_FOREACH(amount, list)
        free(amount->name);
    free(list->items);
    *list = (struct amounts){ 0 };
}
