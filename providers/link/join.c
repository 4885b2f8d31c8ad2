/* The text of a join file. Users copy and edit it, so it is read as leniently as a spec. */
#include "providers/link/connection.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

#include "pilotfs/system.h"

#define MAX_JOIN_BYTES (64 * KIB)
#define BYTE_ORDER_MARK "\xef\xbb\xbf"

static bool starts_comment(const char *text, const char *at)
{
    return (*at == '#' || *at == ';') && (at == text || isblank((unsigned char)at[-1]));
}

/* What a line would lose or be broken by is written as \xNN. */
static void add_line(struct buf *out, const char *key, const char *value)
{
    buf_printf(out, "%s = ", key);
    for (const char *c = value; *c; c++) {
        bool is_outer_blank = *c == ' ' && (c == value || !c[1]);
        if ((unsigned char)*c < ' ' || *c == '\\' || is_outer_blank || starts_comment(value, c))
            buf_printf(out, "\\x%02x", (unsigned char)*c);
        else
            buf_add(out, c, 1);
    }
    buf_puts(out, "\n");
}

void join_format(const struct join *join, struct buf *out)
{
    char hex[2 * sizeof join->key + 1];
    buf_puts(out,
             "# For pilotfs-worker --join. Keep it secret: whoever holds it is given tasks.\n");
    add_line(out, "site", join->site);
    add_line(out, "key", sodium_bin2hex(hex, sizeof hex, join->key.bytes, sizeof join->key));
    VEC_FOREACH(address, &join->addresses)
        add_line(out, "address", *address);
    add_line(out, "spool", join->spool_dir);
    if (join->original)
        add_line(out, "original", join->original);
}

static char *cut_comment(char *line)
{
    char *end = line;
    while (*end && !starts_comment(line, end))
        end++;
    *end = '\0';
    return line;
}

static char *unescape(char *text)
{
    char *to = text;
    for (const char *from = text; *from; to++) {
        bool is_escape = text_starts(from, "\\x") && isxdigit((unsigned char)from[2]) &&
                         isxdigit((unsigned char)from[3]);
        if (is_escape)
            *to = (char)strtol((char[]){ from[2], from[3], '\0' }, NULL, 16);
        else
            *to = *from;
        from += is_escape ? 4 : 1;
    }
    *to = '\0';
    return text;
}

static bool key_parse(const char *hex, struct crypto_key *key)
{
    return strlen(hex) == 2 * sizeof *key &&
           sodium_hex2bin(key->bytes, sizeof *key, hex, strlen(hex), NULL, NULL, NULL) == 0;
}

/* No message quotes the line, which may hold the key. */
static int parse_line(char *line, int number, struct join *join, struct error *error)
{
    char *equals = strchr(line, '=');
    if (!*line)
        return 0;
    if (!equals)
        return error_at(error, number, EINVAL, "expected key = value");
    *equals = '\0';
    const char *key = text_trim(line), *value = unescape(text_trim(equals + 1));
    if (strcasecmp(key, "site") == 0)
        string_replace(&join->site, value);
    else if (strcasecmp(key, "address") == 0)
        strings_add(&join->addresses, value);
    else if (strcasecmp(key, "spool") == 0)
        string_replace(&join->spool_dir, value);
    else if (strcasecmp(key, "original") == 0)
        string_replace(&join->original, value);
    else if (strcasecmp(key, "key") != 0)
        return error_at(error, number, EINVAL,
                        "a join file has only site, key, address, spool and original");
    else if (!key_parse(value, &join->key))
        return error_at(error, number, EINVAL, "the key is not %zu hexadecimal digits",
                        2 * sizeof join->key);
    return 0;
}

static const char *missing_key(const struct join *join)
{
    if (sodium_is_zero(join->key.bytes, sizeof join->key))
        return "key";
    if (!join->site)
        return "site";
    if (!join->spool_dir)
        return "spool";
    return join->addresses.count ? NULL : "address";
}

int join_parse(struct bytes text, struct join *join, struct error *error)
{
    char *copy = xstrndup(text.data, text.len), *rest = copy;
    int result = 0;
    *join = (struct join){ 0 };
    if (text_starts(rest, BYTE_ORDER_MARK))
        rest += strlen(BYTE_ORDER_MARK);
    for (int number = 1; rest && result == 0; number++)
        result = parse_line(text_trim(cut_comment(strsep(&rest, "\n"))), number, join, error);
    if (result == 0 && missing_key(join))
        result = error_set(error, EINVAL, "it has no %s; copy all of sites/NAME/join",
                           missing_key(join));
    if (result < 0)
        join_free(join);
    free(copy);
    return result;
}

int join_read(const char *path, struct join *join, struct error *error)
{
    struct buf text = { 0 };
    int result = disk_read_file(path, MAX_JOIN_BYTES, &text);
    if (result < 0)
        error_set(error, -result, "cannot read the join file %s: %s", path, strerror(-result));
    else if ((result = join_parse(buf_bytes(&text), join, error)) < 0)
        error_place(error, "", path);
    buf_free(&text);
    return result;
}

void join_free(struct join *join)
{
    free(join->site);
    strings_free(&join->addresses);
    free(join->spool_dir);
    free(join->original);
    *join = (struct join){ 0 };
}
