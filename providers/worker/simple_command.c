/* Reads a simple command, and expands its words as bash would. Each false means "ask bash". */
#include "providers/worker/simple_command.h"
#include "providers/worker/recipe.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define BLANKS " \t"
#define SEPARATORS " \t\n" /* bash takes no IFS from its environment */
#define WORD_ENDS SEPARATORS "<>&"
#define DIGITS "0123456789"
#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ_" DIGITS
#define PLAIN_CHARACTERS NAME_CHARACTERS "-+./:,@%=^#"
#define PATTERN_CHARACTERS "*?[\\"
#define BASH_MARKERS "\1\177" /* it uses them itself, and some versions lose them */
#define LONGEST_OWN_NAME 24

/* ---- Variables ---- */

bool variable_concerns_bash(const char *name)
{
    /* It sets these only if it is given none. */
    static const char *const kept[] = { "COLUMNS", "HOSTNAME", "HOSTTYPE", "LINES", "MACHTYPE",
                                        "OSTYPE",  "PATH",     "PWD",      "SHELL", "TERM" };
    char word[LONGEST_OWN_NAME + 1] = "";
    size_t len = (size_t)(strchrnul(name, '=') - name);
    /* This is asked of every variable of every task, and only these of bash's have a "_". */
    if (len > 1 && memchr(name, '_', len) && !text_starts(name, "BASH") &&
        !text_starts(name, "POSIX") && !text_starts(name, "COMP_"))
        return false;
    memcpy(word, name, MIN(len, LONGEST_OWN_NAME));
    if (!shell_owns_variable(word))
        return text_starts(word, "POSIX") || text_equal(word, "EXECIGNORE");
    for (size_t i = 0; i < COUNT_OF(kept); i++)
        if (text_equal(word, kept[i]))
            return false;
    return true;
}

struct reader {
    const char *at;
    const struct words *env;
    struct simple_command *command;
    struct strings *fields; /* where words go */
    bool splits;
    struct buf word;
    bool has_word; /* if only an empty one, as "" gives */
};

/* NULL if only bash knows it. */
static const char *value_find(const struct reader *reader, const char *name)
{
    const struct strings *assigned = &reader->command->assignments;
    if (variable_concerns_bash(name) ||
        env_get(&(struct words){ (const char **)assigned->items, assigned->count, 0 }, name))
        return NULL;
    const char *value = env_get(reader->env, name);
    if (value)
        return strpbrk(value, BASH_MARKERS) ? NULL : value;
    /* The last two are set by a task's BASH_START_FILE. */
    bool is_set = shell_owns_variable(name) || *name == '_' || text_equal(name, TASK_PID_VARIABLE);
    return is_set ? NULL : "";
}

static size_t name_length(const char *text)
{
    return strspn(text, DIGITS) ? 0 : strspn(text, NAME_CHARACTERS);
}

static bool is_ascii(char c)
{
    return (unsigned char)c < 0x80;
}

/* After "$". In some locales, a name goes on with letters that are not ASCII. */
static const char *variable_read(struct reader *reader)
{
    bool has_braces = *reader->at == '{';
    const char *start = reader->at + has_braces, *end = start + name_length(start);
    if (end == start || (has_braces ? *end != '}' : !is_ascii(*end)))
        return NULL;
    reader->at = end + has_braces;
    char *name = xstrndup(start, (size_t)(end - start));
    const char *value = value_find(reader, name);
    free(name);
    return value;
}

/* ---- Words ---- */

static void word_add(struct reader *reader, const char *text, size_t len)
{
    buf_add(&reader->word, text, len);
    reader->has_word = true;
}

static void word_end(struct reader *reader)
{
    if (reader->has_word)
        *VEC_PUSH(reader->fields) = buf_take(&reader->word);
    reader->has_word = false;
}

static bool quoted_add(struct reader *reader, const char *value)
{
    if (value)
        word_add(reader, value, strlen(value));
    return value;
}

static bool unquoted_add(struct reader *reader, const char *value)
{
    if (!value || !reader->splits)
        return quoted_add(reader, value);
    if (strpbrk(value, PATTERN_CHARACTERS))
        return false;
    for (size_t len; *value; value += MAX(len, 1)) {
        if ((len = strcspn(value, SEPARATORS)))
            word_add(reader, value, len);
        else
            word_end(reader);
    }
    return true;
}

/* After a backslash. In Shift JIS and its like, that may be the second byte of a character. */
static bool escape_read(struct reader *reader, bool is_quoted)
{
    if (strchr("\n", *reader->at) || !is_ascii(reader->at[-2]))
        return false;
    if (is_quoted && !strchr("$`\"\\", *reader->at))
        word_add(reader, "\\", 1);
    word_add(reader, reader->at++, 1);
    return true;
}

static bool double_quotes_read(struct reader *reader)
{
    for (;;) {
        size_t len = strcspn(reader->at, "\"$`\\");
        word_add(reader, reader->at, len);
        char special = reader->at[len];
        reader->at += len + 1;
        bool goes_on = special == '$' ? quoted_add(reader, variable_read(reader))
                                      : special == '\\' && escape_read(reader, true);
        if (!goes_on)
            return special == '"';
    }
}

static bool single_quotes_read(struct reader *reader)
{
    const char *end = strchrnul(reader->at, '\'');
    word_add(reader, reader->at, (size_t)(end - reader->at));
    reader->at = end + 1;
    return *end;
}

static bool piece_read(struct reader *reader)
{
    size_t len = is_ascii(*reader->at) ? strspn(reader->at, PLAIN_CHARACTERS) : 1;
    if (len) {
        word_add(reader, reader->at, len);
        reader->at += len;
        return true;
    }
    reader->command->is_plain = false;
    switch (*reader->at++) {
    case '\'':
        return single_quotes_read(reader);
    case '"':
        return double_quotes_read(reader);
    case '\\':
        return escape_read(reader, false);
    case '$':
        return unquoted_add(reader, variable_read(reader));
    default:
        return false;
    }
}

/* Adds to fields all that the next word gives, which may be nothing. */
static bool word_read(struct reader *reader, struct strings *fields, bool splits)
{
    reader->fields = fields;
    reader->splits = splits;
    if (*reader->at == '#' || strchr(WORD_ENDS, *reader->at))
        return false;
    if (text_starts(reader->at, "~/")) {
        const char *home = value_find(reader, "HOME");
        if (!home || *home != '/' || !quoted_add(reader, home))
            return false;
        reader->command->is_plain = false;
        reader->at++;
    }
    while (!strchr(WORD_ENDS, *reader->at))
        if (!piece_read(reader))
            return false;
    word_end(reader);
    return true;
}

/* ---- The parts of a command ---- */

static bool take(struct reader *reader, const char *text)
{
    bool is_next = text_starts(reader->at, text);
    reader->at += is_next ? strlen(text) : 0;
    return is_next;
}

static void blanks_skip(struct reader *reader)
{
    do
        reader->at += strspn(reader->at, BLANKS);
    while (take(reader, "\\\n"));
}

static bool standard_fd_take(struct reader *reader, int *fd)
{
    if (strspn(reader->at, DIGITS) != 1 || *reader->at - '0' >= STANDARD_FD_COUNT)
        return false;
    *fd = *reader->at++ - '0';
    return true;
}

/* bash gives some of these names meanings of its own, and others stand for open descriptors. */
static bool is_ordinary_path(const char *path)
{
    return text_equal(path, "/dev/null") || text_starts(path, "/dev/shm/") ||
           !(text_starts(path, "/dev/") || text_starts(path, "/proc/"));
}

/* Digits just before another redirection would be that one's. */
static bool is_redirection(const char *text)
{
    text += strspn(text, DIGITS);
    return *text == '<' || *text == '>';
}

static bool target_read(struct reader *reader, int fd, int flags)
{
    struct strings fields = { 0 };
    blanks_skip(reader);
    bool is_read = !is_redirection(reader->at) && word_read(reader, &fields, true) &&
                   fields.count == 1 && is_ordinary_path(fields.items[0]);
    if (is_read)
        *VEC_PUSH(&reader->command->redirections) =
            (struct redirection){ .fd = fd, .path = xstrdup(fields.items[0]), .flags = flags };
    strings_free(&fields);
    return is_read;
}

static void copy_add(struct reader *reader, int fd, int source)
{
    *VEC_PUSH(&reader->command->redirections) = (struct redirection){ .fd = fd, .source = source };
}

static bool redirection_read(struct reader *reader)
{
    int fd = *reader->at == '<' ? STDIN_FILENO : STDOUT_FILENO, source;
    bool is_both = take(reader, "&");
    reader->command->is_plain = false;
    standard_fd_take(reader, &fd);
    if (take(reader, "<"))
        return target_read(reader, fd, O_RDONLY);
    if (!is_both && take(reader, ">&")) {
        if (!standard_fd_take(reader, &source) || !strchr(SEPARATORS, *reader->at))
            return false;
        copy_add(reader, fd, source);
        return true;
    }
    if (!take(reader, ">") ||
        !target_read(reader, fd, O_WRONLY | O_CREAT | (take(reader, ">") ? O_APPEND : O_TRUNC)))
        return false;
    if (is_both)
        copy_add(reader, STDERR_FILENO, STDOUT_FILENO);
    return true;
}

/* bash itself takes up a new locale, and says if there is no such one. */
static bool assignment_read(struct reader *reader)
{
    char *name = xstrndup(reader->at, name_length(reader->at));
    bool is_idle = !variable_concerns_bash(name) && !shell_owns_variable(name) &&
                   !text_starts(name, "LC_") && !text_equal(name, "LANG");
    free(name);
    reader->command->is_plain = false;
    return is_idle && word_read(reader, &reader->command->assignments, false);
}

/* Passes over lines that are blank or comments, and gives how many. */
static int comments_skip(struct reader *reader)
{
    for (int lines = 0;; lines++) {
        reader->at += strspn(reader->at, BLANKS);
        if (*reader->at == '#')
            reader->at = strchrnul(reader->at, '\n');
        if (!take(reader, "\n"))
            return lines;
    }
}

static bool parts_read(struct reader *reader)
{
    bool has_words = false, is_read = true;
    for (blanks_skip(reader); !strchr("\n#", *reader->at); blanks_skip(reader)) {
        size_t len = has_words ? 0 : name_length(reader->at);
        if (is_redirection(reader->at) || text_starts(reader->at, "&>"))
            is_read = redirection_read(reader);
        else if (len && reader->at[len] == '=')
            is_read = assignment_read(reader);
        else
            is_read = has_words = word_read(reader, &reader->command->argv, true);
        if (!is_read)
            return false;
    }
    return reader->command->argv.count;
}

bool simple_command_read(struct simple_command *command, const char *text, bool is_script,
                         const struct words *env)
{
    char *padded = xasprintf(" %s", text); /* so that there is a byte before each */
    struct reader reader = { .at = padded + 1, .env = env, .command = command };
    *command = (struct simple_command){ .is_plain = !is_script,
                                        .line = 1 + (is_script ? comments_skip(&reader) : 0) };
    bool is_simple = !strpbrk(text, BASH_MARKERS) && parts_read(&reader);
    if (is_simple && is_script)
        comments_skip(&reader);
    is_simple = is_simple && !*reader.at;
    buf_free(&reader.word);
    free(padded);
    return is_simple;
}

void simple_command_free(struct simple_command *command)
{
    strings_free(&command->argv);
    strings_free(&command->assignments);
    VEC_FOREACH(redirection, &command->redirections)
        free(redirection->path);
    free(command->redirections.items);
}
