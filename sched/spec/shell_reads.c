/*
 * Finds the variables that shell text needs from its environment. It follows bash's quoting and
 * little of its grammar, and where it cannot tell, it says that nothing is needed.
 */
#include "sched/spec/text.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define MAX_DEPTH 50
#define MAX_NAMES 2000
#define MAX_LOOK_BACK 4096
#define EXPANDED "\1" /* stands in a word for text that is known only when it runs */
#define NO_END 0

/* In these lists each word has a blank on either side. */
static const char own_variables[] =
    " _ COLUMNS COMP_WORDBREAKS COPROC COPROC_PID DIRSTACK EPOCHREALTIME EPOCHSECONDS EUID FUNCNAME"
    " GROUPS HISTCMD HOSTNAME HOSTTYPE IFS LINENO LINES MACHTYPE MAPFILE OLDPWD OPTARG OPTERR"
    " OPTIND OSTYPE PATH PIPESTATUS PPID PS1 PS2 PS4 PWD RANDOM REPLY SECONDS SHELL SHELLOPTS SHLVL"
    " SRANDOM TERM UID ";
static const char search_paths[] =
    " CLASSPATH CMAKE_PREFIX_PATH CPATH LD_LIBRARY_PATH LD_PRELOAD LIBRARY_PATH MANPATH MATLABPATH"
    " PERL5LIB PKG_CONFIG_PATH PYTHONPATH R_LIBS ";
static const char before_a_command[] =
    " ! { } builtin command do elif else if then time until while ";

/* What a command does with its words. */
enum role {
    ROLE_UNKNOWN, /* its name has not come yet */
    ROLE_PLAIN,
    ROLE_TESTS,
    ROLE_EXPORTS,
    ROLE_DECLARES,
    ROLE_ASSIGNS,
    ROLE_ASSIGNS_FIRST,
    ROLE_PRINTF,
    ROLE_FUNCTION,
    ROLE_LOADS,    /* it may set any variable */
    ROLE_MAY_LOAD, /* and so may this, by its next word */
};

static const struct {
    const char *names;
    enum role role;
} roles[] = {
    { " [ [[ test case ", ROLE_TESTS },
    { " export ", ROLE_EXPORTS },
    { " local declare typeset readonly let ", ROLE_DECLARES },
    { " read getopts mapfile readarray unset wait ", ROLE_ASSIGNS },
    { " for select coproc ", ROLE_ASSIGNS_FIRST },
    { " printf ", ROLE_PRINTF },
    { " function ", ROLE_FUNCTION },
    { " source . eval module ml workon ", ROLE_LOADS },
    { " conda mamba micromamba spack pyenv nvm ", ROLE_MAY_LOAD },
};

/* What it means that a variable is read here. */
enum use {
    USE_NEEDS,
    USE_NOTHING,
    USE_TESTS, /* the text allows for its being unset */
};

struct here_document {
    char *end;
    bool is_quoted, drops_tabs;
};

struct shell_scan {
    const char *at; /* within text that ends with a NUL */
    int depth;
    enum use use;
    struct strings needed, provided;
    struct strings in_functions; /* needed, unless something is loaded before they are called */
    int braces, function_braces; /* the latter is the depth of the function's body, or 0 */
    bool has_loaded, gave_up;
    VEC(struct here_document) documents; /* that begin on the next line */
};

struct shell_command {
    enum role role;
    bool is_double_bracket, is_redirected;
    bool takes_path; /* the word before was a test of a file */
    int cases;       /* that are open, so that a ")" may end a pattern */
};

bool shell_list_has(const char *list, const char *word)
{
    size_t len = strlen(word);
    for (const char *at = list; len && (at = strstr(at, word)); at++)
        if (at > list && at[-1] == ' ' && at[len] == ' ')
            return true;
    return false;
}

static bool take(struct shell_scan *scan, const char *text)
{
    bool is_next = text_starts(scan->at, text);
    scan->at += is_next ? strlen(text) : 0;
    return is_next;
}

/* ---- Names ---- */

bool shell_owns_variable(const char *name)
{
    return shell_list_has(own_variables, name) || text_starts(name, "BASH");
}

static struct bytes name_at(const char *text)
{
    size_t len = 0;
    while (text[len] == '_' || isalpha((unsigned char)text[len]) ||
           (len && isdigit((unsigned char)text[len])))
        len++;
    return (struct bytes){ text, len };
}

static void name_add(struct shell_scan *scan, struct strings *list, struct bytes name)
{
    char *text = xstrndup(name.data, name.len);
    if (name.len && !strings_has(list, text))
        strings_add(list, text);
    scan->gave_up |= list->count > MAX_NAMES;
    free(text);
}

static void name_read(struct shell_scan *scan, struct bytes name)
{
    if (scan->use == USE_TESTS)
        name_add(scan, &scan->provided, name);
    else if (scan->use == USE_NEEDS && !scan->has_loaded)
        name_add(scan, scan->function_braces ? &scan->in_functions : &scan->needed, name);
}

/* One that is known, or that the word sets: `-v $DATA_PATH:/data` and `host:$OUTPATH` are not. */
static bool is_search_path(struct bytes name)
{
    const char *word = name.data;
    while (!strchr(" \t\n", word[-1]) && name.data - word < MAX_LOOK_BACK)
        word--;
    char *text = xstrndup(name.data, name.len), *setting = xasprintf("%s=", text);
    bool is_set = memmem(word, (size_t)(name.data - word), setting, strlen(setting));
    bool is_known = shell_list_has(search_paths, text);
    free(setting);
    free(text);
    return is_set || is_known;
}

/* As in `env PYTHONPATH=lib:$PYTHONPATH`. dollar is where it begins, and scan is at its end. */
static bool is_appended_to(const struct shell_scan *scan, struct bytes name, const char *dollar)
{
    bool has_colon = dollar[-(dollar[-1] == '"') - 1] == ':' || scan->at[*scan->at == '"'] == ':';
    return has_colon && is_search_path(name);
}

/* ---- Expansions and quotes ---- */

/* NOLINTBEGIN(misc-no-recursion): as the shell's grammar is, and within MAX_DEPTH */

static void commands_scan(struct shell_scan *scan, char end);
static bool special_scan(struct shell_scan *scan, bool is_quoted, struct buf *word);

/* Up to end, which is passed over. */
static void text_scan(struct shell_scan *scan, char end, bool is_quoted, struct buf *word)
{
    while (!scan->gave_up && *scan->at && *scan->at != end)
        if (!special_scan(scan, is_quoted, word))
            buf_add(word, scan->at++, 1);
    scan->gave_up |= *scan->at != end;
    scan->at += *scan->at != '\0';
}

static bool is_assigned_in_arithmetic(struct bytes name)
{
    const char *before = name.data, *after = name.data + name.len;
    while (char_is_blank(before[-1]))
        before--;
    after += strspn(after, BLANKS);
    size_t len = strspn(after, "+-*/%&|^<>");
    bool compares = after[len + (after[len] != '\0')] == '=' || (len == 1 && strchr("<>", *after));
    return (after[len] == '=' && !compares) || *after == '[' || text_starts(after, "++") ||
           text_starts(after, "--") || text_starts(before - 2, "++") ||
           text_starts(before - 2, "--");
}

/* After "((", where a bare name is a variable too. */
static void arithmetic_scan(struct shell_scan *scan, struct buf *word)
{
    int open = 2, brackets = 0;
    while (open && *scan->at && !scan->gave_up) {
        struct bytes name = name_at(scan->at);
        if (name.len && is_assigned_in_arithmetic(name))
            name_add(scan, &scan->provided, name);
        else if (name.len && !brackets && !isalnum((unsigned char)scan->at[-1]) &&
                 scan->at[-1] != '#')
            name_read(scan, name);
        scan->at += name.len;
        if (name.len || special_scan(scan, true, word))
            continue;
        char c = *scan->at++;
        open += (c == '(') - (c == ')');
        brackets += (c == '[') - (c == ']');
        scan->gave_up |= open == 1 && *scan->at != ')'; /* it was a subshell */
    }
    scan->gave_up |= open > 0;
}

/* After "${". */
static void braces_scan(struct shell_scan *scan, bool is_quoted, struct buf *word)
{
    const char *dollar = scan->at - 2;
    enum use outer = scan->use;
    take(scan, "#");
    struct bytes name = name_at(scan->at);
    scan->at += name.len;
    char sign = scan->at[*scan->at == ':'];
    bool has_fallback = sign && strchr("-+=?", sign);
    if (has_fallback && (outer == USE_TESTS || sign == '=' || sign == '?'))
        name_add(scan, &scan->provided, name);
    /* The environment holds no arrays. */
    bool is_needed = name.len && !has_fallback && *scan->at != '[';
    if (!is_needed && outer == USE_NEEDS)
        scan->use = USE_NOTHING;
    text_scan(scan, '}', is_quoted, word);
    scan->use = outer;
    if (is_needed && !is_appended_to(scan, name, dollar))
        name_read(scan, name);
}

static void dollar_scan(struct shell_scan *scan, bool is_quoted, struct buf *word)
{
    const char *dollar = scan->at++;
    struct bytes name = name_at(scan->at);
    if (take(scan, "((")) {
        arithmetic_scan(scan, word);
    } else if (take(scan, "(")) {
        commands_scan(scan, ')');
    } else if (take(scan, "{")) {
        braces_scan(scan, is_quoted, word);
    } else if (!is_quoted && take(scan, "'")) {
        while (*scan->at && *scan->at != '\'')
            scan->at += 1 + (scan->at[0] == '\\' && scan->at[1]);
        scan->gave_up |= !take(scan, "'");
    } else if (name.len) {
        scan->at += name.len;
        if (!is_appended_to(scan, name, dollar))
            name_read(scan, name);
    } else if (*scan->at && strchr("$#", *scan->at)) {
        scan->at++;
    }
}

/* Takes an escape, a quotation or an expansion, if one is next. */
static bool special_scan(struct shell_scan *scan, bool is_quoted, struct buf *word)
{
    if (!strchr(is_quoted ? "\\$`\"" : "\\$`\"'", *scan->at))
        return false;
    scan->gave_up |= ++scan->depth > MAX_DEPTH;
    if (scan->gave_up || take(scan, "\\\n")) {
        /* There is nothing to add. */
    } else if (take(scan, "\\")) {
        buf_add(word, scan->at, *scan->at != '\0');
        scan->at += *scan->at != '\0';
    } else if (take(scan, "'")) {
        size_t len = strcspn(scan->at, "'");
        buf_add(word, scan->at, len);
        scan->at += len;
        scan->gave_up |= !take(scan, "'");
    } else if (take(scan, "\"")) {
        text_scan(scan, '"', true, word);
    } else if (take(scan, "`")) {
        buf_puts(word, EXPANDED);
        commands_scan(scan, '`');
    } else {
        buf_puts(word, EXPANDED);
        dollar_scan(scan, is_quoted, word);
    }
    scan->depth--;
    return true;
}

/* Gives it without its quotes. */
static void word_scan(struct shell_scan *scan, char end, struct buf *word)
{
    buf_clear(word);
    while (!scan->gave_up && !strchr(" \t\n;&|()<>", *scan->at) && *scan->at != end)
        if (!special_scan(scan, false, word))
            buf_add(word, scan->at++, 1);
}

/* ---- Here-documents ---- */

/* After "<<". */
static void document_announce(struct shell_scan *scan, char end, struct buf *word)
{
    bool drops_tabs = take(scan, "-");
    scan->at += strspn(scan->at, BLANKS);
    const char *start = scan->at;
    word_scan(scan, end, word);
    *VEC_PUSH(&scan->documents) =
        (struct here_document){ xstrdup(buf_text(word)), (size_t)(scan->at - start) != word->len,
                                drops_tabs };
}

static void document_scan(struct shell_scan *scan, struct here_document document, struct buf *word)
{
    size_t len = strlen(document.end);
    while (*scan->at && !scan->gave_up) {
        scan->at += document.drops_tabs ? strspn(scan->at, "\t") : 0;
        bool is_end = text_starts(scan->at, document.end) && strchr("\n", scan->at[len]);
        while (*scan->at && *scan->at != '\n' && !scan->gave_up)
            if (document.is_quoted || *scan->at == '"' || !special_scan(scan, true, word))
                scan->at++;
        take(scan, "\n");
        if (is_end)
            return;
    }
}

static void documents_scan(struct shell_scan *scan, struct buf *word)
{
    __auto_type documents = scan->documents;
    memset(&scan->documents, 0, sizeof scan->documents);
    VEC_FOREACH(document, &documents) {
        document_scan(scan, *document, word);
        free(document->end);
    }
    free(documents.items);
}

/* ---- Commands ---- */

static bool is_assignment(const char *word)
{
    const char *after = word + name_at(word).len;
    return after > word && (*after == '=' || *after == '[' || text_starts(after, "+="));
}

static void function_begin(struct shell_scan *scan, struct shell_command *command)
{
    if (!scan->function_braces)
        scan->function_braces = scan->braces + 1;
    command->role = ROLE_UNKNOWN;
}

static void first_word_take(struct shell_scan *scan, struct shell_command *command,
                            const char *word)
{
    if (is_assignment(word)) {
        name_add(scan, &scan->provided, name_at(word));
        return;
    }
    scan->braces += text_equal(word, "{") - text_equal(word, "}");
    if (text_equal(word, "}") && scan->braces < scan->function_braces)
        scan->function_braces = 0;
    if (shell_list_has(before_a_command, word))
        return;
    command->cases += text_equal(word, "case") - (text_equal(word, "esac") && command->cases);
    command->is_double_bracket = text_equal(word, "[[");
    command->role = ROLE_PLAIN;
    for (size_t i = 0; i < COUNT_OF(roles); i++)
        if (shell_list_has(roles[i].names, word))
            command->role = roles[i].role;
    scan->has_loaded |= command->role == ROLE_LOADS;
}

static void assigned_word_take(struct shell_scan *scan, enum role role, const char *word)
{
    const char *name = word + strspn(word, "+-");
    if (role != ROLE_EXPORTS || is_assignment(name))
        name_add(scan, &scan->provided, name_at(name));
    /* As in `export $(cat .env)`, and not as in `wait $!`. */
    scan->has_loaded |= role != ROLE_ASSIGNS && name[name_at(name).len] == EXPANDED[0];
}

static void word_take(struct shell_scan *scan, struct shell_command *command, const char *word)
{
    if (word[0] == '{' && text_equal(word + 1 + name_at(word + 1).len, "}") &&
        strchr("<>", *scan->at))
        name_add(scan, &scan->provided, name_at(word + 1)); /* exec {fd}>file */
    switch (command->role) {
    case ROLE_UNKNOWN:
        first_word_take(scan, command, word);
        break;
    case ROLE_TESTS:
        if (!command->takes_path)
            name_add(scan, &scan->provided, name_at(word)); /* -v NAME */
        command->takes_path = shell_list_has(" -d -e -f -r -s -w -x -L ", word);
        command->is_double_bracket &= !text_equal(word, "]]");
        if (command->cases && text_equal(word, "in"))
            command->role = ROLE_PLAIN;
        break;
    case ROLE_ASSIGNS_FIRST:
        assigned_word_take(scan, command->role, word);
        command->role = ROLE_PLAIN;
        break;
    case ROLE_EXPORTS:
    case ROLE_DECLARES:
    case ROLE_ASSIGNS:
        assigned_word_take(scan, command->role, word);
        break;
    case ROLE_PRINTF:
        command->role = text_equal(word, "-v") ? ROLE_ASSIGNS_FIRST : ROLE_PLAIN;
        break;
    case ROLE_FUNCTION:
        function_begin(scan, command);
        break;
    case ROLE_MAY_LOAD:
        scan->has_loaded |= shell_list_has(" activate load shell use ", word);
        break;
    case ROLE_PLAIN:
    case ROLE_LOADS:
        break;
    }
}

static void next_word_scan(struct shell_scan *scan, struct shell_command *command, char end,
                           struct buf *word)
{
    enum use outer = scan->use;
    /* A test of a file neither needs the variable, nor allows for its being unset. */
    if (command->role == ROLE_TESTS)
        scan->use = command->takes_path ? USE_NOTHING : USE_TESTS;
    word_scan(scan, end, word);
    scan->use = outer;
    bool is_descriptor = isdigit((unsigned char)*buf_text(word)) && strchr("<>", *scan->at);
    if (!command->is_redirected && !is_descriptor)
        word_take(scan, command, buf_text(word));
    command->is_redirected = false;
}

/* After "(". */
static void parenthesis_scan(struct shell_scan *scan, struct shell_command *command,
                             struct buf *word)
{
    enum use outer = scan->use;
    bool is_array = scan->at[-2] == '=';
    command->is_redirected = false;
    if (take(scan, "(")) {
        scan->use = USE_TESTS;
        arithmetic_scan(scan, word);
        scan->use = outer;
        command->role = ROLE_UNKNOWN;
    } else if (!is_array && take(scan, ")")) {
        function_begin(scan, command);
    } else {
        commands_scan(scan, ')');
        if (command->cases)
            command->role = ROLE_UNKNOWN;
    }
}

static void token_scan(struct shell_scan *scan, struct shell_command *command, char end,
                       struct buf *word)
{
    char c = *scan->at;
    if (take(scan, "\\\n") || take(scan, " ") || take(scan, "\t"))
        return;
    if (command->is_double_bracket && strchr("\n&|()<>", c)) {
        scan->at++;
    } else if (c == '#') {
        scan->at += strcspn(scan->at, end == '`' ? "\n`" : "\n");
    } else if (!text_starts(scan->at, "<<<") && take(scan, "<<")) {
        document_announce(scan, end, word);
    } else if (c == '<' || c == '>' || text_starts(scan->at, "&>")) {
        scan->at += strspn(scan->at, "<>&|");
        command->is_redirected = true;
    } else if (take(scan, "(")) {
        parenthesis_scan(scan, command, word);
    } else if (strchr("\n;&|)", c)) {
        scan->at++;
        *command = (struct shell_command){ .cases = command->cases };
        if (c == '\n')
            documents_scan(scan, word);
    } else {
        next_word_scan(scan, command, end, word);
    }
}

/* Up to end, which is passed over. */
static void commands_scan(struct shell_scan *scan, char end)
{
    struct shell_command command = { 0 };
    struct buf word = { 0 };
    enum use outer = scan->use;
    if (outer == USE_TESTS) /* `[ -n "$(ls $X)" ]` tests what ls says, and not X */
        scan->use = USE_NEEDS;
    scan->gave_up |= ++scan->depth > MAX_DEPTH;
    while (*scan->at && !scan->gave_up &&
           (*scan->at != end || (end == ')' && (command.cases || command.is_double_bracket))))
        token_scan(scan, &command, end, &word);
    scan->gave_up |= *scan->at != end;
    scan->at += *scan->at != '\0';
    scan->depth--;
    scan->use = outer;
    buf_free(&word);
}

/* NOLINTEND(misc-no-recursion) */

static void names_keep(const struct shell_scan *scan, const struct strings *read,
                       struct strings *names)
{
    VEC_FOREACH(name, read)
        if (!strings_has(&scan->provided, *name) && !strings_has(names, *name) &&
            !shell_owns_variable(*name))
            strings_add(names, *name);
}

void shell_text_needs(struct bytes text, struct strings *names)
{
    /* The blank lines let the scan look a little way back from anywhere. */
    struct buf padded = { 0 };
    buf_puts(&padded, "\n\n");
    buf_add(&padded, text.data, text.len);
    struct shell_scan scan = { .at = padded.data + 2 };
    commands_scan(&scan, NO_END);
    if (!scan.gave_up)
        names_keep(&scan, &scan.needed, names);
    if (!scan.gave_up && !scan.has_loaded)
        names_keep(&scan, &scan.in_functions, names);
    VEC_FOREACH(document, &scan.documents)
        free(document->end);
    free(scan.documents.items);
    strings_free(&scan.needed);
    strings_free(&scan.provided);
    strings_free(&scan.in_functions);
    buf_free(&padded);
}
