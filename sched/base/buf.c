/* Growing buffers. */
#include "pilotfs/base.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

struct bytes bytes_of(const char *text)
{
    return (struct bytes){ text, strlen(text) };
}

char *buf_reserve(struct buf *buf, size_t more)
{
    if (!buf->data || buf->cap - buf->len <= more) {
        buf->cap = MAX(2 * buf->cap, buf->len + MAX(more + 1, 64));
        buf->data = xrealloc(buf->data, buf->cap);
        buf->data[buf->len] = '\0';
    }
    return buf->data + buf->len;
}

void buf_grew(struct buf *buf, size_t added)
{
    buf->len += added;
    buf->data[buf->len] = '\0';
}

void buf_add(struct buf *buf, const void *data, size_t len)
{
    char *end = buf_reserve(buf, len);
    if (len)
        memcpy(end, data, len);
    buf_grew(buf, len);
}

void buf_puts(struct buf *buf, const char *text)
{
    buf_add(buf, text, strlen(text));
}

void buf_printf(struct buf *buf, const char *format, ...)
{
    for (size_t need = 0;;) {
        char *end = buf_reserve(buf, need);
        size_t room = buf->cap - buf->len;
        va_list args;
        va_start(args, format);
        int len = vsnprintf(end, room, format, args);
        va_end(args);
        need = (size_t)MAX(len, 0);
        if (need < room) {
            buf_grew(buf, need);
            return;
        }
    }
}

void buf_add_shell_word(struct buf *buf, const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"
                                "0123456789_-+./:,@";
    if (*text && !text[strspn(text, plain)]) {
        buf_puts(buf, text);
        return;
    }
    buf_puts(buf, "'");
    for (; *text; text++) {
        if (*text == '\'')
            buf_puts(buf, "'\\''");
        else
            buf_add(buf, text, 1);
    }
    buf_puts(buf, "'");
}

void buf_add_escaped(struct buf *buf, struct bytes text)
{
    static const char special[] = "\\\t\n\r", letters[] = "\\tnr";
    size_t done = 0;
    for (size_t i = 0; i < text.len; i++) {
        unsigned char c = (unsigned char)text.data[i];
        if (c >= ' ' && c != '\\' && c != 0x7f)
            continue;
        buf_add(buf, text.data + done, i - done);
        done = i + 1;
        const char *found = c ? strchr(special, c) : NULL;
        if (found)
            buf_printf(buf, "\\%c", letters[found - special]);
        else
            buf_printf(buf, "\\x%02x", c);
    }
    if (done < text.len)
        buf_add(buf, text.data + done, text.len - done);
}

void buf_drop_front(struct buf *buf, size_t len)
{
    if (!len)
        return;
    buf->len -= len;
    memmove(buf->data, buf->data + len, buf->len + 1);
}

void buf_clear(struct buf *buf)
{
    buf_drop_front(buf, buf->len);
}

const char *buf_text(const struct buf *buf)
{
    return buf->data ? buf->data : "";
}

struct bytes buf_bytes(const struct buf *buf)
{
    return (struct bytes){ buf_text(buf), buf->len };
}

char *buf_take(struct buf *buf)
{
    char *text = buf->data ? buf->data : xstrdup("");
    *buf = (struct buf){ 0 };
    return text;
}

void buf_free(struct buf *buf)
{
    free(buf->data);
    *buf = (struct buf){ 0 };
}
