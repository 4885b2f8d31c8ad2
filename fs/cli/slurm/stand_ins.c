/*
 * sinfo, sacctmgr and sshare, for a machine with no Slurm. They answer what tools ask before they
 * submit, from the sites' files: which partitions there are, and which accounts.
 */
#include "fs/cli/slurm/internal.h"

#include <strings.h>

static int sinfo_line_add(const struct invocation *call, const char *format,
                          const struct slurm_partition *partition, struct buf *out)
{
    for (const char *at = format; *at; at++) {
        if (*at != '%') {
            buf_add(out, at, 1);
            continue;
        }
        char *letter;
        bool is_right = at[1] == '.';
        long width = strtol(at + 1 + is_right, &letter, 10);
        size_t start = out->len;
        if (!*letter || !strchr("PRal", *letter))
            return slurm_fail(call, "the field %%%c is not supported by pilotfs", *letter);
        if (*letter == 'a')
            buf_puts(out, partition ? "up" : "AVAIL");
        else if (*letter == 'l' && partition && partition->max_time_ms)
            clock_text_add(out, partition->max_time_ms);
        else if (*letter == 'l')
            buf_puts(out, partition ? "infinite" : "TIMELIMIT");
        else
            buf_puts(out, partition ? partition->name : "PARTITION");
        if (*letter == 'P' && partition && text_equal(partition->name, SLURM_NO_NAME))
            buf_puts(out, "*");
        cell_pad(out, start, (int)MIN(labs(width), 1000) * (is_right ? 1 : -1));
        at = letter;
    }
    buf_puts(out, "\n");
    return EXIT_SUCCESS;
}

int sinfo_run(struct invocation *call)
{
    static const struct option options[] = { { "format", required_argument, NULL, 'o' },
                                             { "noheader", no_argument, NULL, 'h' },
                                             { "partition", required_argument, NULL, 'p' },
                                             HELP_OPTIONS };
    real_become(call);
    command_line_read(call, options);
    if (help_show(call))
        return EXIT_SUCCESS;
    if (call->fault)
        return slurm_fail(call, "%s", call->fault);
    const char *format = option_value(call, "format") ?: "%9P %.5a %.10l";
    struct job_listing listing;
    struct strings wanted = { 0 };
    struct buf out = { 0 };
    commas_split(option_value(call, "partition"), &wanted);
    int status = partitions_fetch(call, &listing);
    if (!status && !option_is_given(call, "noheader"))
        status = sinfo_line_add(call, format, NULL, &out);
    VEC_FOREACH(partition, &listing.partitions)
        if (!status && partition->name && (!wanted.count || strings_has(&wanted, partition->name)))
            status = sinfo_line_add(call, format, partition, &out);
    if (!status)
        fputs(buf_text(&out), stdout);
    buf_free(&out);
    strings_free(&wanted);
    listing_free(&listing);
    return status;
}

static int accounts_print(struct invocation *call, const char *format)
{
    if (help_show(call))
        return EXIT_SUCCESS;
    if (call->fault)
        return slurm_fail(call, "%s", call->fault);
    if (!format || strncasecmp(format, "account", strlen("account")) != 0 || strchr(format, ','))
        return slurm_fail(call, "there is no Slurm here, and pilotfs answers only: %s %s",
                          call->name, call->usage);
    struct job_listing listing;
    struct strings accounts = { 0 };
    int status = partitions_fetch(call, &listing);
    if (!status && !option_is_given(call, "noheader"))
        puts("Account");
    VEC_FOREACH(partition, &listing.partitions) {
        if (partition->account && !strings_has(&accounts, partition->account)) {
            strings_add(&accounts, partition->account);
            puts(partition->account);
        }
    }
    strings_free(&accounts);
    listing_free(&listing);
    return status;
}

int sacctmgr_run(struct invocation *call)
{
    static const struct option options[] = { { "associations", no_argument, NULL, 's' },
                                             { "noheader", no_argument, NULL, 'n' },
                                             { "parsable2", no_argument, NULL, 'P' },
                                             HELP_OPTIONS };
    real_become(call);
    command_line_read(call, options);
    const char *format = NULL, *subcommand = call->operands.count ? call->operands.items[0] : NULL;
    VEC_FOREACH(word, &call->operands)
        if (strncasecmp(*word, "format=", strlen("format=")) == 0)
            format = *word + strlen("format=");
    bool is_listing = text_equal(subcommand, "list") || text_equal(subcommand, "show");
    return accounts_print(call, is_listing ? format : NULL);
}

int sshare_run(struct invocation *call)
{
    static const struct option options[] = { { "format", required_argument, NULL, 'o' },
                                             { "noheader", no_argument, NULL, 'n' },
                                             { "parsable2", no_argument, NULL, 'P' },
                                             { "Users", no_argument, NULL, 'U' },
                                             HELP_OPTIONS };
    real_become(call);
    command_line_read(call, options);
    return accounts_print(call, option_value(call, "format") ?: "account");
}
