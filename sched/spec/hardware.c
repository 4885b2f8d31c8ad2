/* The values of `cpus` and `gpus`, which need not be counts. */
#include "sched/spec/keys.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MOST_SHARERS 100

int cpus_key_parse(const char *value, void *target, struct error *error)
{
    struct needs *needs = &((struct job_spec *)target)->needs;
    needs->is_whole_node = names_match(bytes_of(value), bytes_of("all"));
    int64_t count = MAX(needs->size.cpus, 1);
    int rc = needs->is_whole_node ? 0 : integer_parse(value, 1, MAX_CPUS, &count, error);
    needs->size.cpus = (int)count;
    return rc;
}

/* Such as 1/4 or 0.25; negative if it is neither. */
static double fraction_read(const char *text)
{
    if (text[strspn(text, "0123456789./ ")])
        return -1;
    char *end;
    double number = strtod(text, &end);
    end += strspn(end, " ");
    if (*end == '/') {
        double divisor = strtod(end + 1, &end);
        number = divisor > 0 ? number / divisor : -1;
    }
    return *end || *text == '/' ? -1 : number;
}

int gpus_key_parse(const char *value, void *target, struct error *error)
{
    struct needs *needs = &((struct job_spec *)target)->needs;
    needs->gpu_parts = 0;
    if (!strpbrk(value, "./")) {
        int64_t count = 0;
        int rc = integer_parse(value, 0, MAX_GPUS, &count, error);
        needs->size.gpus = (int)count;
        return rc;
    }
    double share = fraction_read(value);
    if (share >= 0 && share <= MAX_GPUS && share == (int)share) {
        needs->size.gpus = (int)share;
        return 0;
    }
    if (share * MOST_SHARERS < 1 || share > 1)
        return error_set(error, EINVAL,
                         "%s is neither a whole number up to %d nor a share of one GPU, from 1/%d "
                         "up, such as 1/4 or 0.25",
                         quote(value).text, MAX_GPUS, MOST_SHARERS);
    needs->size.gpus = 1;
    needs->gpu_parts = (int)(share * GPU_PARTS + 1e-6); /* down, so that N shares of 1/N fit */
    return 0;
}

struct word gpu_share_word(int parts)
{
    struct word word;
    int sharers = GPU_PARTS / parts;
    if (GPU_PARTS / sharers == parts)
        snprintf(word.text, sizeof word.text, "1/%d", sharers);
    else
        snprintf(word.text, sizeof word.text, "%.3g", (double)parts / GPU_PARTS);
    return word;
}
