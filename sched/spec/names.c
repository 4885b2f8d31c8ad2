/* What the name of a file in jobs/ or sites/ says that it is. */
#include "sched/spec/text.h"

#include <ctype.h>
#include <errno.h>
#include <string.h>

const char *suffix_text(enum suffix suffix)
{
    static const char *const texts[SUFFIX_COUNT] = {
        [SUFFIX_JOB] = ".job",       [SUFFIX_CMDS] = ".cmds",   [SUFFIX_SH] = ".sh",
        [SUFFIX_SBATCH] = ".sbatch", [SUFFIX_SLURM] = ".slurm",
    };
    return texts[suffix];
}

/* A job in a folder is named FOLDER/NAME. Folders do not nest. */
size_t job_folder_length(const char *name)
{
    const char *slash = strchr(name, '/');
    return slash ? (size_t)(slash - name) : 0;
}

const char *job_own_name(const char *name)
{
    const char *slash = strchr(name, '/');
    return slash ? slash + 1 : name;
}

char *job_name_beside(const char *other, const char *own_name)
{
    return xasprintf("%.*s%s", (int)(job_own_name(other) - other), other, own_name);
}

/* The length of what comes before suffix, or 0. */
static int stem_length(const char *file_name, const char *suffix)
{
    size_t len = strlen(file_name), suffix_len = strlen(suffix);
    if (len <= suffix_len || strcmp(file_name + len - suffix_len, suffix) != 0)
        return 0;
    return (int)(len - suffix_len);
}

static bool is_sed_temporary(const char *file_name)
{
    if (strlen(file_name) != strlen("sedXXXXXX") || strncmp(file_name, "sed", 3) != 0)
        return false;
    for (; *file_name; file_name++)
        if (!isalnum((unsigned char)*file_name))
            return false;
    return true;
}

bool file_name_is_draft(const char *file_name)
{
    static const char *const endings[] = { "~", ".tmp", ".part", ".filepart" };
    file_name = job_own_name(file_name);
    for (size_t i = 0; i < COUNT_OF(endings); i++)
        if (stem_length(file_name, endings[i]))
            return true;
    return file_name[0] == '.' || (file_name[0] == '#' && stem_length(file_name, "#")) ||
           is_sed_temporary(file_name);
}

int job_file_name_parse(const char *file_name, enum suffix *suffix, struct error *error)
{
    for (enum suffix each = 0; each < SUFFIX_COUNT; each++) {
        int len = stem_length(file_name, suffix_text(each));
        if (len) {
            *suffix = each;
            return len;
        }
    }
    return error_set(error, EINVAL,
                     "the name of a job file must end in .job, .cmds, .sh, .sbatch or .slurm");
}

int site_file_name_parse(const char *file_name, bool *is_swift_xml, struct error *error)
{
    int xml_len = stem_length(file_name, ".xml");
    int len = xml_len ? xml_len : stem_length(file_name, ".site");
    *is_swift_xml = xml_len > 0;
    if (!len)
        return error_set(error, EINVAL,
                         "the name of a site file must end in .site, or in .xml for Swift's");
    return len;
}
