/* Putting users' text, which may be any bytes, into lines, columns and pages. */
#include "fs/views/internal.h"

#include <ctype.h>
#include <locale.h>
#include <string.h>
#include <wchar.h>

#define FOLD_INDENT "    "

bool text_is_utf8(struct bytes text)
{
    size_t plain = 0;
    while (plain < text.len && isascii(text.data[plain]))
        plain++;
    if (plain == text.len)
        return true;
    json_t *string = json_stringn(text.data, text.len);
    bool is_utf8 = string != NULL;
    json_decref(string);
    return is_utf8;
}

static void byte_add_escaped(struct buf *out, const char *byte, bool is_of_utf8)
{
    if ((unsigned char)*byte > 127 && !is_of_utf8)
        buf_printf(out, "\\x%02x", (unsigned char)*byte);
    else
        buf_add_escaped(out, (struct bytes){ byte, 1 });
}

void text_add_escaped(struct buf *out, struct bytes text)
{
    if (text_is_utf8(text))
        buf_add_escaped(out, text);
    else
        for (size_t i = 0; i < text.len; i++)
            byte_add_escaped(out, &text.data[i], false);
}

static bool text_is_ascii(const char *text)
{
    while (*text && isascii(*text))
        text++;
    return !*text;
}

/* The length in bytes of as much of text as fits in *columns, which then is what is left over. */
static size_t text_fit(const char *text, int *columns)
{
    locale_t utf8 = text_is_ascii(text) ? NULL : newlocale(LC_CTYPE_MASK, "C.UTF-8", NULL);
    locale_t usual = uselocale(utf8);
    size_t len = 0;
    while (text[len]) {
        wchar_t character = L'?';
        ssize_t size = (ssize_t)mbrtowc(&character, text + len, MB_LEN_MAX, &(mbstate_t){ 0 });
        int width = wcwidth(character) < 0 ? 1 : wcwidth(character);
        if (width > *columns)
            break;
        *columns -= width;
        len += MAX(size, 1);
    }
    uselocale(usual);
    if (utf8)
        freelocale(utf8);
    return len;
}

void text_add_cell(struct buf *out, const char *text, int columns)
{
    struct buf escaped = { 0 };
    text_add_escaped(&escaped, bytes_of(text));
    int spare = columns;
    size_t len = text_fit(buf_text(&escaped), &spare);
    bool is_cut = len < escaped.len;
    if (is_cut) {
        spare = columns - 1;
        len = text_fit(buf_text(&escaped), &spare);
    }
    buf_printf(out, "%.*s%s%*s", (int)len, buf_text(&escaped), is_cut ? "~" : "", spare, "");
    buf_free(&escaped);
}

int text_add_folded(struct buf *out, const char *text)
{
    const char *indent = "";
    int rows = 0;
    for (; *text; rows++) {
        int columns = SCREEN_COLUMNS - (int)strlen(indent);
        size_t line_len = strcspn(text, "\n");
        size_t fitting = text_fit(text, &columns), len = MIN(fitting, line_len);
        const char *blank = len < line_len ? memrchr(text, ' ', len + 1) : NULL;
        if (blank)
            len = blank - text;
        buf_printf(out, "%s%.*s\n", indent, (int)len, text);
        indent = len < line_len ? FOLD_INDENT : "";
        text += len + (text[len] == ' ' || text[len] == '\n');
    }
    return rows;
}

void text_add_html(struct buf *out, const char *text)
{
    bool is_utf8 = text_is_utf8(bytes_of(text));
    for (; *text; text++) {
        if (strchr("&<>\"'\\\n\t", *text))
            buf_printf(out, "&#%d;", *text);
        else
            byte_add_escaped(out, text, is_utf8);
    }
}

json_t *text_json(const char *text)
{
    json_t *value = text ? json_string(text) : json_null();
    if (value)
        return value;
    struct buf escaped = { 0 };
    text_add_escaped(&escaped, bytes_of(text));
    value = json_string(escaped.data);
    buf_free(&escaped);
    return value;
}
