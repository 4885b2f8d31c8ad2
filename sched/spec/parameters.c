/* Checks a job's parameters against its keys, and turns the file of its list into lines to keep. */
#include "sched/spec/parameters.h"

#include <errno.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>

/* What a shell, a loader, a common runtime or a batch system goes by. */
static const char taken_variables[] =
    "PATH HOME USER LOGNAME SHELL PWD OLDPWD TMPDIR TMP TEMP TERM TZ LANG LANGUAGE LC_* HOSTNAME "
    "DISPLAY _ IFS ENV CDPATH GLOBIGNORE SHELLOPTS SHLVL PS[0-4] OPTARG OPTIND RANDOM SRANDOM "
    "SECONDS LINENO UID EUID PPID GROUPS FUNCNAME PIPESTATUS EPOCH*TIME EPOCHSECONDS BASH BASH_* "
    "BASHOPTS BASHPID LD_* GCONV_PATH GLIBC_TUNABLES LIBRARY_PATH CPATH MANPATH MODULEPATH "
    "PYTHON* VIRTUAL_ENV CONDA_* PERL5* RUBYLIB RUBYOPT NODE_OPTIONS NODE_PATH R_HOME R_LIBS* "
    "JAVA_* CLASSPATH XDG_* SSH_* KRB5* http_proxy https_proxy HTTP_PROXY HTTPS_PROXY "
    "OMP_NUM_THREADS *_VISIBLE_DEVICES PILOTFS_* SLURM_* PBS_* LSB_* SGE_* PMI_* PMIX_*";

int variable_check_free(const struct job_spec *spec, const char *name, struct error *error)
{
    if (pairs_get(&spec->env, name))
        return error_set(error, EINVAL, "%s is also set under [env]", name);
    char patterns[sizeof taken_variables];
    memcpy(patterns, taken_variables, sizeof patterns);
    for (char *rest = patterns, *pattern; (pattern = strsep(&rest, " "));)
        if (fnmatch(pattern, name, 0) == 0)
            return error_set(error, EINVAL,
                             "%s would replace the variable of that name, which programs depend "
                             "on: rename it",
                             name);
    return 0;
}

/* ---- Placeholders ---- */

struct placeholder_use {
    const char *key, *text; /* the value that it stands in */
    struct bytes name;
};

struct placeholder_uses {
    struct placeholder_use *items;
    size_t count, cap;
};

static struct placeholder_uses placeholders_find(const struct job_spec *spec)
{
    struct placeholder_uses uses = { 0 };
    for (const struct spec_key *key = job_keys.keys; key < job_keys.keys + job_keys.count; key++) {
        if (!key->is_path)
            continue;
        void *field = (char *)spec + key->offset;
        struct strings paths = key->type == KEY_LIST
                                   ? *(struct strings *)field
                                   : (struct strings){ .items = field, .count = 1 };
        VEC_FOREACH(path, &paths) {
            struct bytes name;
            for (const char *rest = *path; placeholder_next(&rest, &name);)
                *VEC_PUSH(&uses) = (struct placeholder_use){ key->name, *path, name };
        }
    }
    for (enum varied_need need = 0; need < VARIED_COUNT; need++)
        if (spec->varied[need])
            *VEC_PUSH(&uses) =
                (struct placeholder_use){ need_key(need), "", bytes_of(spec->varied[need]) };
    return uses;
}

void job_spec_note_reads(struct job_spec *spec, struct bytes shell_text)
{
    shell_text_needs(shell_text, &spec->reads);
    struct placeholder_uses uses = placeholders_find(spec);
    VEC_FOREACH(use, &uses)
        if (!placeholder_is_built_in(use->name))
            *VEC_PUSH(&spec->reads) = xstrndup(use->name.data, use->name.len);
    free(uses.items);
}

static int placeholder_refuse(struct bytes name, struct bytes variables, struct error *error)
{
    struct buf known = { 0 };
    struct bytes variable;
    for (const char *value; known.len < 200 && variable_next(&variables, &variable, &value);)
        buf_printf(&known, "{%.*s}, ", (int)variable.len, variable.data);
    char *braced = xasprintf("{%.*s}", (int)name.len, name.data);
    error_set(error, EINVAL,
              "%s is not %s%s{job}, {index} or {item}; for a brace itself write {{ or }}",
              quote(braced).text, buf_text(&known), variables.len ? "..., " : "");
    free(braced);
    buf_free(&known);
    return -EINVAL;
}

static int placeholder_check(const struct job_spec *spec, const struct placeholder_use *use,
                             struct bytes variables, struct error *error)
{
    struct bytes name = use->name;
    const char *value = variable_value(variables, name);
    bool is_item = bytes_equal(name, bytes_of("item"));
    if (!placeholder_is_built_in(name))
        return value ? 0 : placeholder_refuse(name, variables, error);
    bool is_first_column = spec->each_row && value == variables.data + name.len + 1;
    if (value && !(is_item && is_first_column))
        return error_set(error, EINVAL,
                         "{%.*s} could be the task's own or the parameter of that name: rename the "
                         "parameter",
                         (int)name.len, name.data);
    if (is_item && !spec->each_line && !spec->each_row)
        return error_set(error, EINVAL,
                         "{item} is a line of each_line or the first column of each_row, and this "
                         "job has neither; use {index}");
    return 0;
}

int placeholders_check_all(const struct job_spec *spec, struct bytes variables,
                           const struct key_settings *settings, struct error *error)
{
    struct placeholder_uses uses = placeholders_find(spec);
    int rc = 0;
    for (size_t i = 0; i < uses.count && rc == 0; i++) {
        const struct placeholder_use *use = &uses.items[i];
        struct error cause;
        if (placeholder_check(spec, use, variables, &cause) < 0)
            rc = error_at(error, settings ? settings_line_with(settings, use->key, use->text) : 0,
                          EINVAL, "%s: %s", use->key, cause.text);
    }
    free(uses.items);
    return rc;
}

int job_spec_check_placeholders(const struct job_spec *spec, struct bytes variables,
                                struct error *error)
{
    return placeholders_check_all(spec, variables, NULL, error);
}

/* ---- The file of a list ---- */

const char *job_spec_list_key(const struct job_spec *spec)
{
    return spec->each_row ? "each_row" : "each_line";
}

int list_from_file(const struct job_spec *spec, struct bytes file, struct buf *rows,
                   uint32_t *count, struct error *error)
{
    struct table table = { .spec = spec, .rows = rows };
    struct job_spec counted = { .grid = spec->grid };
    int rc = spec->each_row ? table_read(&table, file, error)
                            : job_spec_count_tasks(&counted, file, false, error);
    *count = spec->each_row ? table.count : indexes_size(&counted.indexes) / grid_size(&spec->grid);
    free(counted.indexes.items);
    strings_free(&table.names);
    return rc;
}

int job_spec_count_items(struct job_spec *spec, const char *job, struct bytes file,
                         struct error *error)
{
    struct buf rows = { 0 };
    uint32_t count;
    int rc = list_from_file(spec, file, &rows, &count, error);
    if (rc == 0) {
        job_spec_set_item_count(spec, count);
        rc = job_spec_classify(spec, job, spec->each_row ? buf_bytes(&rows) : file, error);
    }
    buf_free(&rows);
    return rc;
}
