/* The cells of the tables that pilotfs writes. A spreadsheet must take a user's text as text. */
#include "fs/views/internal.h"

#include <stdlib.h>
#include <string.h>

static bool cell_is_formula(const char *text)
{
    text += strspn(text, " \t\r\n");
    if (!*text || !strchr("=+-@", *text))
        return false;
    char *end;
    (void)strtod(text, &end);
    return end == text || *end;
}

/* LibreOffice offers to split a table at commas and semicolons too. */
static bool cell_needs_quotes(const char *text, enum cell_style style)
{
    if (strstr(text, ",=") || strstr(text, ";="))
        return true;
    return style == CELL_EXACT ? strpbrk(text, "\"\t\r\n") != NULL : text[strspn(text, " ")] == '"';
}

static bool cell_is_printable(struct bytes text)
{
    bool is_ascii = true;
    for (size_t i = 0; i < text.len; i++) {
        unsigned char c = (unsigned char)text.data[i];
        if ((c < ' ' && c != '\t' && c != '\n') || c == 127)
            return false;
        is_ascii &= c < 127;
    }
    return is_ascii || text_is_utf8(text);
}

void table_add_cell(struct buf *out, struct bytes text, enum cell_style style)
{
    if (!text.len)
        return;
    struct buf cell = { 0 };
    if (style == CELL_EXACT && cell_is_printable(text))
        buf_add(&cell, text.data, text.len);
    else
        text_add_escaped(&cell, text);
    bool is_quoted = cell_needs_quotes(cell.data, style);
    buf_puts(out, is_quoted ? "\"" : "");
    buf_puts(out, cell_is_formula(cell.data) ? "'" : "");
    const char *rest = cell.data;
    for (const char *quote; is_quoted && (quote = strchr(rest, '"')); rest = quote + 1)
        buf_printf(out, "%.*s\"\"", (int)(quote - rest), rest);
    buf_puts(out, rest);
    buf_puts(out, is_quoted ? "\"" : "");
    buf_free(&cell);
}
