/* Tickets, calls and replies of staging. A change of layout is a new WIRE_VERSION. */
#include "providers/stage/stage.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "providers/link/codec.h"
#include "sched/base/fence.h"

static void code_sharing(struct codec *codec, struct ticket *ticket)
{
    codec_strings(codec, &ticket->shared);
    CODEC_NUMBER(codec, ticket->begun_ms);
    CODEC_BELOW(codec, ticket->keeps_shared, 2);
}

static void code_ticket(struct codec *codec, struct ticket *ticket)
{
    codec_attempt(codec, &ticket->attempt);
    codec_text(codec, &ticket->job);
    CODEC_NUMBER(codec, ticket->index);
    CODEC_NUMBER(codec, ticket->submitted_ms);
    codec_text(codec, &ticket->directory);
    codec_strings(codec, &ticket->stage_in);
    codec_strings(codec, &ticket->stage_out);
    if (codec->out || codec->in.rest.len) /* a ticket in a spool of version 1 ends here */
        code_sharing(codec, ticket);
}

/* What only a worker can fill in, such as its host's name, becomes a wildcard. */
static void shared_outputs_list(struct strings *shared, const struct launch *launch,
                                const struct task_paths *paths)
{
    const struct sbatch_spec *sbatch = &launch->spec->sbatch;
    for (int stream = 0; stream < 2; stream++) {
        if (!launch_shares_output(launch, stream))
            continue;
        *VEC_PUSH(shared) = paths->outputs[stream]
                                ? xstrdup(paths->outputs[stream])
                                : sbatch_file_glob(stream ? sbatch->error : sbatch->output);
    }
}

/* One secret seals tickets and inputs; the first byte keeps one from passing as the other. */
#define SEALED_TICKET "t"
#define SEALED_INPUT "i"

void ticket_issue_for(const struct key *secret, const struct launch *launch,
                      struct attempt_id attempt, const struct start *start, struct buf *out)
{
    if (!launch->spec->stage_in.count && !launch->spec->stage_out.count)
        return;
    struct task_paths paths;
    struct error error;
    /* The worker fills in the same paths, and fails a task whose item leads out of one. */
    if (task_paths_fill_in(&paths, launch, start->index, start->item, &error) == 0) {
        struct ticket ticket = { .attempt = attempt,
                                 .job = launch->job,
                                 .index = start->index,
                                 .submitted_ms = launch->submitted_ms,
                                 .begun_ms = launch->begun_ms,
                                 .keeps_shared = launch->spec->sbatch.append,
                                 .directory = paths.cwd,
                                 .stage_in = paths.stage_in,
                                 .stage_out = paths.stage_out };
        shared_outputs_list(&ticket.shared, launch, &paths);
        size_t begun = out->len;
        buf_puts(out, SEALED_TICKET);
        code_ticket(&(struct codec){ .out = out }, &ticket);
        key_add_tag(secret, (struct bytes){ out->data + begun, out->len - begun }, out);
        strings_free(&ticket.shared);
    }
    task_paths_free(&paths);
}

struct bytes ticket_seal(struct bytes sealed)
{
    return (struct bytes){ sealed.data + sealed.len - sizeof(struct key), sizeof(struct key) };
}

bool ticket_open(struct bytes sealed, const struct key *secret, struct ticket *ticket)
{
    if (sealed.len <= sizeof *secret || sealed.data[0] != SEALED_TICKET[0])
        return false;
    struct bytes text = { sealed.data, sealed.len - sizeof *secret };
    if (secret && !key_made_tag(secret, text, ticket_seal(sealed)))
        return false;
    struct codec codec = { .in.rest = { text.data + 1, text.len - 1 } };
    *ticket = (struct ticket){ 0 };
    code_ticket(&codec, ticket);
    if (!codec_is_whole(&codec))
        ticket_free(ticket);
    return codec_is_whole(&codec);
}

void ticket_free(struct ticket *ticket)
{
    strings_free(&ticket->stage_in);
    strings_free(&ticket->stage_out);
    strings_free(&ticket->shared);
}

static void code_identity(struct codec *codec, struct entry *entry)
{
    codec_text(codec, &entry->source);
    CODEC_BELOW(codec, entry->size, INT64_MAX / 2);
    CODEC_NUMBER(codec, entry->mtime_ns);
    CODEC_NUMBER(codec, entry->ctime_ns);
}

void entry_add_identity(const struct entry *entry, struct buf *out)
{
    struct entry copy = *entry;
    buf_puts(out, SEALED_INPUT);
    code_identity(&(struct codec){ .out = out }, &copy);
}

bool entry_name_is_safe(const char *name)
{
    for (;; name++) {
        size_t len = strcspn(name, "/");
        if (len <= 2 && strspn(name, ".") == len)
            return false;
        name += len;
        if (!*name)
            return true;
    }
}

static void code_entries(struct codec *codec, struct entries *entries)
{
    size_t count = codec_count(codec, entries->count);
    for (size_t i = 0; i < count && !codec->in.bad; i++) {
        struct entry entry = codec->out ? entries->items[i] : (struct entry){ 0 };
        codec_text(codec, &entry.name);
        CODEC_NUMBER(codec, entry.mode);
        code_identity(codec, &entry);
        codec_bytes(codec, &entry.seal);
        if (codec->out)
            continue;
        *VEC_PUSH(entries) = entry;
        codec->in.bad |= !entry_name_is_safe(entry.name);
    }
}

static void code_call(struct codec *codec, struct stage_call *call)
{
    CODEC_BELOW(codec, call->verb, STAGE_PLACE + 1);
    codec_bytes(codec, &call->ticket);
    code_entries(codec, &call->entries);
    CODEC_NUMBER(codec, call->number);
    CODEC_BELOW(codec, call->offset, INT64_MAX / 2);
    codec_bytes(codec, &call->data);
}

static void code_reply(struct codec *codec, struct stage_reply *reply)
{
    CODEC_BELOW(codec, reply->answer, STAGE_BUSY + 1);
    code_entries(codec, &reply->entries);
    codec_bytes(codec, &reply->data);
}

static bool keep_if_whole(const struct codec *codec, struct entries *entries)
{
    if (codec_is_whole(codec))
        return true;
    free(entries->items);
    *entries = (struct entries){ 0 };
    return false;
}

void stage_call_pack(const struct stage_call *call, struct buf *out)
{
    struct stage_call copy = *call;
    code_call(&(struct codec){ .out = out }, &copy);
}

bool stage_call_unpack(struct bytes packed, struct stage_call *call)
{
    struct codec codec = { .in.rest = packed };
    *call = (struct stage_call){ 0 };
    code_call(&codec, call);
    return keep_if_whole(&codec, &call->entries);
}

void stage_reply_pack(const struct stage_reply *reply, struct buf *out)
{
    struct stage_reply copy = *reply;
    code_reply(&(struct codec){ .out = out }, &copy);
}

bool stage_reply_unpack(struct bytes packed, struct stage_reply *reply)
{
    struct codec codec = { .in.rest = packed };
    *reply = (struct stage_reply){ 0 };
    code_reply(&codec, reply);
    return keep_if_whole(&codec, &reply->entries);
}

bool stage_path_in_mount(const char *path, const char *fence)
{
    char *resolved;
    int result = fence ? path_resolve_outside(path, fence, &resolved) : -ENOENT;
    if (result == 0)
        free(resolved);
    return result == -EXDEV;
}

/* Closes parent. */
static int descend(int parent, const char *name, size_t len)
{
    char *folder = xstrndup(name, len);
    int made = mkdirat(parent, folder, ACCESSPERMS) < 0 ? errno : 0;
    int fd = openat(parent, folder, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (fd < 0)
        fd = errno == ENOENT && made ? -made : -errno;
    close(parent);
    free(folder);
    return fd;
}

int stage_open_parent(int root, const char *name, const char **leaf)
{
    int fd = fcntl(root, F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        fd = -errno;
    for (const char *slash; fd >= 0 && (slash = strchr(name, '/')); name = slash + 1)
        fd = descend(fd, name, (size_t)(slash - name));
    *leaf = name;
    return fd;
}
