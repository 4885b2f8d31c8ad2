/* Reads the options that a site or a script gives sbatch, since they decide which limits apply. */
#include "providers/drivers/slurm.h"

#include <stdlib.h>
#include <string.h>

static char *unquoted(const char *value)
{
    size_t len = strlen(value);
    bool is_quoted = len > 1 && strchr("\"'", value[0]) && value[len - 1] == value[0];
    return is_quoted ? xstrndup(value + 1, len - 2) : xstrdup(value);
}

/* -pNAME, -p NAME, --partition=NAME or --partition NAME */
char *slurm_site_directive(const struct block_request *request, const char *spellings)
{
    char *text = xstrdup(request->directives ? request->directives : ""), *rest = text;
    char *found = NULL;
    for (char *word; *(word = text_next_word(&rest));) {
        if (word[0] != '-' || !word[1])
            continue;
        bool is_long = word[1] == '-';
        size_t len = is_long ? strcspn(word, "=") : 2;
        char *option = xstrndup(word, len);
        if (text_is_among(option, spellings)) {
            free(found);
            found = unquoted(word[len] ? word + len + is_long : text_next_word(&rest));
        }
        free(option);
    }
    free(text);
    return found;
}

char *slurm_directive(const struct block_request *request, const char *spellings)
{
    VEC_FOREACH(option, &request->routed) {
        char *word = xasprintf("--%s", option->name);
        bool is_it = text_is_among(word, spellings);
        free(word);
        if (is_it)
            return xstrdup(option->value ?: "");
    }
    return slurm_site_directive(request, spellings);
}

char *slurm_choice(const struct slurm_survey *survey, const struct block_request *request,
                   const char *spellings, const char *key, const char *variable)
{
    char *directive = slurm_directive(request, spellings);
    if (directive)
        return directive;
    return xstrdup(key ? key : pairs_get(&survey->settings, variable));
}
