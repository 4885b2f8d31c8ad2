/* Putting users' text, which may be any bytes, into lines, columns and pages. */
#ifndef PILOTFS_FS_VIEWS_TEXT_H
#define PILOTFS_FS_VIEWS_TEXT_H

#include "pilotfs/base.h"

#include <jansson.h>

#define SCREEN_COLUMNS 80

/* As buf_add_escaped; and in text that is not UTF-8, every byte above 127 is \xNN too. */
void text_add_escaped(struct buf *out, struct bytes text);

/* Escaped, and padded or cut to fill that many columns of a terminal. */
void text_add_cell(struct buf *out, const char *text, int columns);

/* Each line of text, folded to the screen with a hanging indent. Returns the rows. */
int text_add_folded(struct buf *out, const char *text);

/* As the content of an element. Newlines and backslashes are kept. */
void text_add_html(struct buf *out, const char *text);

/* JSON has no way to hold bytes that are not UTF-8, so such text is escaped. NULL gives null. */
json_t *text_json(const char *text);

#endif
