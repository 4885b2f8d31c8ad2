/*
 * The mount's side of staging. It trusts nothing in a call but its own seals.
 *
 * Results are written as drafts in a hidden folder of the job's directory, and are renamed into
 * place once all are whole and synced. Each is marked with its task, in an extended attribute.
 * Within this file, -ERESTART stands for STAGE_ANEW.
 */
#include "pilotfs/system.h"
#include "providers/stage/stage.h"
#include "schema/wire.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <time.h>
#include <unistd.h>

/* ---- The holding folder ---- */

#define FOLDER_FLAGS (O_RDONLY | O_DIRECTORY | O_CLOEXEC)

/*
 * The hidden folder, in a job's directory, that holds one attempt's results until all are whole.
 * Each has a link in the ledger while it exists, so that a mount finds what the last one left.
 */
struct holding_folder {
    const struct stage_order *order;
    int root, folder; /* the job's directory, and the hidden folder in it */
};

static struct word holding_name(const struct stage_order *order)
{
    struct word name;
    snprintf(name.text, sizeof name.text, STAGE_FOLDER_PREFIX "%016" PRIx64, order->ticket.id);
    return name;
}

/* A full state disk is no reason to fail a task: at worst, a crash leaves the folder behind. */
static void ledger_add(const struct stage_order *order, const char *name)
{
    char *path = xasprintf("%s/%s", order->ledger, name);
    disk_make_dirs(order->ledger, S_IRWXU);
    (void)!symlink(order->ticket.directory, path);
    free(path);
}

/* Makes both folders if need be. -EXDEV: they would be in the mount. Close it even on failure. */
static int holding_open(struct holding_folder *holding, const struct stage_order *order)
{
    const char *directory = order->ticket.directory;
    struct word name = holding_name(order);
    *holding = (struct holding_folder){ .order = order, .root = -1, .folder = -1 };
    if (stage_path_in_mount(directory, order->mount_path))
        return -EXDEV;
    int result = access(directory, F_OK) < 0 ? disk_make_dirs(directory, ACCESSPERMS) : 0;
    if (result < 0)
        return result;
    if ((holding->root = open(directory, FOLDER_FLAGS)) < 0)
        return -errno;
    if (faccessat(holding->root, name.text, F_OK, 0) < 0) {
        ledger_add(order, name.text);
        if (mkdirat(holding->root, name.text, S_IRWXU) < 0)
            return -errno;
    }
    holding->folder = openat(holding->root, name.text, FOLDER_FLAGS | O_NOFOLLOW);
    return holding->folder < 0 ? -errno : 0;
}

static void drafts_remove(const char *path)
{
    int folder = open(path, FOLDER_FLAGS | O_NOFOLLOW);
    DIR *drafts = folder < 0 ? NULL : fdopendir(folder);
    if (!drafts) {
        if (folder >= 0)
            close(folder);
        return;
    }
    for (const struct dirent *draft; (draft = readdir(drafts));)
        unlinkat(folder, draft->d_name, 0);
    closedir(drafts);
    rmdir(path);
}

static void holding_discard(const struct stage_order *order, const char *directory,
                            const char *name)
{
    char *path = xasprintf("%s/%s", directory, name);
    char *link = xasprintf("%s/%s", order->ledger, name);
    if (!stage_path_in_mount(directory, order->mount_path))
        drafts_remove(path);
    unlink(link);
    free(link);
    free(path);
}

/* ---- Receipts, and sweeping up ---- */

/*
 * A receipt names the shared files that an attempt's output has been added to, so that a stage-out
 * which is repeated adds nothing twice. It is in the ledger. Each name has a NUL on either side.
 */
#define RECEIPT_PREFIX "receipt-"
#define KEPT_SECONDS ((time_t)30 * 24 * 3600)

static char *receipt_path(const struct stage_order *order)
{
    return xasprintf("%s/" RECEIPT_PREFIX "%016" PRIx64, order->ledger, order->ticket.id);
}

static int receipt_open(const struct stage_order *order, int flags)
{
    char *path = receipt_path(order);
    int fd = open(path, flags | O_CLOEXEC, 0600);
    free(path);
    return fd;
}

static struct buf entry_of(const char *name)
{
    struct buf entry = { 0 };
    buf_add(&entry, "", 1);
    buf_add(&entry, name, strlen(name) + 1);
    return entry;
}

static bool receipt_has(const struct stage_order *order, const char *name)
{
    int fd = receipt_open(order, O_RDONLY);
    if (fd < 0)
        return false;
    struct buf names = { 0 }, entry = entry_of(name);
    bool has = disk_read_at(fd, MIB, 0, &names) == 0 && names.len &&
               memmem(names.data, names.len, entry.data, entry.len);
    buf_free(&names);
    buf_free(&entry);
    close(fd);
    return has;
}

/* A full state disk is no reason to fail a task whose output is in place. */
static void receipt_add(const struct stage_order *order, const char *name)
{
    int fd = receipt_open(order, O_WRONLY | O_CREAT | O_APPEND);
    if (fd < 0)
        return;
    struct buf entry = entry_of(name);
    (void)!write(fd, entry.data, entry.len);
    buf_free(&entry);
    close(fd);
}

void stage_sweep_attempt(const struct stage_order *order)
{
    char *receipt = receipt_path(order);
    holding_discard(order, order->ticket.directory, holding_name(order).text);
    unlink(receipt);
    free(receipt);
}

/* A recent receipt stays, since its worker may yet repeat the stage-out to this mount. */
void stage_sweep_all(const struct stage_order *order)
{
    DIR *ledger = opendir(order->ledger);
    if (!ledger)
        return;
    for (const struct dirent *each; (each = readdir(ledger));) {
        char directory[PATH_MAX] = "";
        struct stat facts;
        if (text_starts(each->d_name, STAGE_FOLDER_PREFIX) &&
            readlinkat(dirfd(ledger), each->d_name, directory, sizeof directory - 1) > 0)
            holding_discard(order, directory, each->d_name);
        if (text_starts(each->d_name, RECEIPT_PREFIX) &&
            fstatat(dirfd(ledger), each->d_name, &facts, 0) == 0 &&
            facts.st_mtime < time(NULL) - KEPT_SECONDS)
            unlinkat(dirfd(ledger), each->d_name, 0);
    }
    closedir(ledger);
}

/* ---- Results ---- */

#define MARK_NAME "user.pilotfs.task"
#define FILE_FLAGS (O_NOFOLLOW | O_NONBLOCK | O_CLOEXEC)

struct task_mark {
    char text[NAME_MAX + 40];
};

static struct task_mark mark_of(const struct ticket *ticket)
{
    struct task_mark mark;
    snprintf(mark.text, sizeof mark.text, "task %" PRId64 " of job %s", ticket->index, ticket->job);
    return mark;
}

static int results_fail(const struct stage_order *order, const char *name, int code,
                        struct error *error)
{
    const char *cause = code == EXDEV      ? "it is inside the mount"
                        : code == ERESTART ? "the transfer was broken off too often"
                        : code == ENOTDIR  ? "a file or a link stands where a folder must be"
                                           : strerror(code);
    return error_set(error, code, "stage_out: %s/%s: %s", order->ticket.directory, name, cause);
}

static struct word draft_name(const struct holding_folder *holding, uint64_t number)
{
    struct word name;
    snprintf(name.text, sizeof name.text, "%" PRIx64 "-%" PRIu64, holding->order->epoch, number);
    return name;
}

static int draft_open(const struct holding_folder *holding, uint64_t number, int flags)
{
    int fd = openat(holding->folder, draft_name(holding, number).text, flags | FILE_FLAGS, 0600);
    return fd >= 0 ? fd : errno == ENOENT && !(flags & O_CREAT) ? -ERESTART : -errno;
}

static int draft_write(const struct holding_folder *holding, uint64_t number, int64_t offset,
                       struct bytes data)
{
    if (offset == 0)
        unlinkat(holding->folder, draft_name(holding, number).text, 0);
    int fd = draft_open(holding, number, O_WRONLY | (offset ? 0 : O_CREAT));
    if (fd < 0)
        return fd;
    int result = lseek(fd, 0, SEEK_END) < offset ? -ERESTART : disk_write_at(fd, data, offset);
    /* Starts the writing now, so that the last sync does not hold up other tasks' files. */
    sync_file_range(fd, offset, (off_t)data.len, SYNC_FILE_RANGE_WRITE);
    return close(fd) < 0 && result == 0 ? -errno : result;
}

static int drafts_write(const struct holding_folder *holding, const struct stage_call *call)
{
    if (!call->files.count)
        return draft_write(holding, call->number, call->offset, call->data);
    struct bytes rest = call->data;
    int result = 0;
    for (size_t i = 0; i < call->files.count && result == 0; i++) {
        const struct staged_file *file = &call->files.items[i];
        struct bytes content = { rest.data, (size_t)file->size };
        if (content.len > rest.len)
            return -EBADMSG;
        if (!S_ISDIR(file->mode))
            result = draft_write(holding, call->number + i, 0, content);
        rest = (struct bytes){ rest.data + content.len, rest.len - content.len };
    }
    return result;
}

/* Without extended attributes, the time of a file's last change is all there is to go by. */
static int draft_mark(const struct holding_folder *holding, const struct staged_file *file,
                      size_t number)
{
    int fd = draft_open(holding, number, O_WRONLY);
    if (fd < 0)
        return fd;
    struct task_mark mark = mark_of(&holding->order->ticket);
    fsetxattr(fd, MARK_NAME, mark.text, strlen(mark.text), 0);
    int result = 0;
    if (lseek(fd, 0, SEEK_END) != file->size)
        result = -ERESTART;
    else if (fchmod(fd, (file->mode & ACCESSPERMS) | S_IRUSR) < 0)
        result = -errno;
    close(fd);
    return result;
}

/* All are marked before any is synced, so that one commit of the disk's journal serves for all. */
static int draft_sync(const struct holding_folder *holding, const struct staged_file *file,
                      size_t number)
{
    int fd = draft_open(holding, number, O_RDONLY);
    if (fd < 0)
        return fd;
    bool is_whole =
        (file->mode & S_IRUSR || fchmod(fd, file->mode & ACCESSPERMS) == 0) && fsync(fd) == 0;
    int result = is_whole ? 0 : -errno;
    close(fd);
    return result;
}

static bool files_are_equal(int a, int b)
{
    struct buf left = { 0 }, right = { 0 };
    bool are_equal;
    int64_t offset = 0;
    do {
        buf_clear(&left);
        buf_clear(&right);
        are_equal = disk_read_at(a, STAGE_CHUNK_BYTES, offset, &left) == 0 &&
                    disk_read_at(b, STAGE_CHUNK_BYTES, offset, &right) == 0 &&
                    left.len == right.len && memcmp(left.data, right.data, left.len) == 0;
        offset += STAGE_CHUNK_BYTES;
    } while (are_equal && left.len);
    buf_free(&left);
    buf_free(&right);
    return are_equal;
}

enum claim {
    CLAIM_NONE,  /* the name is free, or may be taken */
    CLAIM_EQUAL, /* another's file, with the very same content */
    CLAIM_OTHER,
};

/* A task replaces its own earlier results, and unmarked files that are older than its job. */
static enum claim claim_on(const struct holding_folder *holding, size_t number, int parent,
                           const char *leaf, struct task_mark *mark)
{
    const struct ticket *ticket = &holding->order->ticket;
    struct stat facts;
    if (fstatat(parent, leaf, &facts, AT_SYMLINK_NOFOLLOW) < 0)
        return CLAIM_NONE;
    int old = S_ISREG(facts.st_mode) ? openat(parent, leaf, O_RDONLY | FILE_FLAGS) : -1;
    bool is_marked = old >= 0 && fgetxattr(old, MARK_NAME, mark->text, sizeof mark->text - 1) > 0;
    int64_t changed_ms = facts.st_ctim.tv_sec * SECOND_MS + facts.st_ctim.tv_nsec / MILLISECOND_NS;
    bool is_free = is_marked ? strcmp(mark->text, mark_of(ticket).text) == 0
                             : changed_ms <= ticket->submitted_ms;
    int new = is_free || old < 0 ? -1 : draft_open(holding, number, O_RDONLY);
    bool is_equal = new >= 0 && files_are_equal(old, new);
    if (new >= 0)
        close(new);
    if (old >= 0)
        close(old);
    return is_free ? CLAIM_NONE : is_equal ? CLAIM_EQUAL : CLAIM_OTHER;
}

/* A result whose name is taken is kept under another, so that the work is not lost. */
static int file_keep_beside(const struct holding_folder *holding, size_t number, int parent,
                            const char *leaf, const char *mark, struct error *error)
{
    const struct stage_order *order = holding->order;
    char *beside =
        xasprintf("%.150s.from-%.60s-%" PRId64, leaf, order->ticket.job, order->ticket.index);
    bool is_kept = renameat(holding->folder, draft_name(holding, number).text, parent, beside) == 0;
    error_set(error, EEXIST, "stage_out: %s/%s %s%s, so it was not replaced%s%s",
              order->ticket.directory, order->call.files.items[number].name,
              *mark ? "is the output of " : "has been written since the job was submitted", mark,
              is_kept ? "; this task's file is beside it as " : "", is_kept ? beside : "");
    free(beside);
    return -EEXIST;
}

static int draft_copy(int draft, int shared)
{
    struct buf chunk = { 0 };
    int result = 0;
    int64_t end = lseek(shared, 0, SEEK_END), offset = 0;
    do {
        buf_clear(&chunk);
        result = disk_read_at(draft, STAGE_CHUNK_BYTES, offset, &chunk);
        if (result == 0)
            result = disk_write_at(shared, buf_bytes(&chunk), end + offset);
        offset += (int64_t)chunk.len;
    } while (result == 0 && chunk.len);
    buf_free(&chunk);
    return result == 0 && fsync(shared) < 0 ? -errno : result;
}

static int shared_add(const struct ticket *ticket, int draft, int parent, const char *leaf)
{
    int shared = openat(parent, leaf, SHARED_FILE_FLAGS | O_NOFOLLOW, DEFFILEMODE);
    if (shared < 0)
        return -errno;
    struct sharing_run run = { ticket->job, ticket->begun_ms, ticket->submitted_ms };
    shared_file_take(shared);
    int result = ticket->keeps_shared ? 0 : shared_file_begin(shared, parent, leaf, &run);
    if (result == 0)
        result = draft_copy(draft, shared);
    shared_file_release(shared);
    close(shared);
    return result;
}

/* Each task brings its own part of a shared output file, and again if it missed the reply. */
static int file_append(const struct holding_folder *holding, size_t number, int parent,
                       const char *leaf)
{
    const struct stage_order *order = holding->order;
    const char *name = order->call.files.items[number].name;
    if (receipt_has(order, name))
        return 0;
    int draft = draft_open(holding, number, O_RDONLY);
    if (draft < 0)
        return draft;
    int result = shared_add(&order->ticket, draft, parent, leaf);
    if (result == 0)
        receipt_add(order, name);
    close(draft);
    return result;
}

static int file_place(const struct holding_folder *holding, size_t number, int parent,
                      const char *leaf, struct error *error)
{
    const struct stage_order *order = holding->order;
    const char *name = order->call.files.items[number].name;
    if (walk_could_name(&order->ticket.shared, name)) {
        int result = file_append(holding, number, parent, leaf);
        return result < 0 ? results_fail(order, name, -result, error) : 0;
    }
    struct task_mark mark = { "" };
    enum claim claim = claim_on(holding, number, parent, leaf, &mark);
    if (claim == CLAIM_OTHER)
        return file_keep_beside(holding, number, parent, leaf, mark.text, error);
    if (claim == CLAIM_NONE &&
        renameat(holding->folder, draft_name(holding, number).text, parent, leaf) < 0)
        return results_fail(order, name, errno, error);
    return 0;
}

/* A folder that is there already keeps its mode. */
static int folder_place(const struct staged_file *folder, int parent, const char *leaf)
{
    if (mkdirat(parent, leaf, S_IRWXU) < 0)
        return errno == EEXIST ? 0 : -errno;
    return fchmodat(parent, leaf, (folder->mode & ACCESSPERMS) | S_IRWXU, 0) < 0 ? -errno : 0;
}

static bool next_is_sibling(const struct staged_files *files, size_t number, size_t parent_len)
{
    const char *next = number + 1 < files->count ? files->items[number + 1].name : NULL;
    return next && strncmp(next, files->items[number].name, parent_len) == 0 &&
           !strchr(next + parent_len, '/');
}

static int result_place(const struct holding_folder *holding, size_t number, struct error *error)
{
    const struct stage_order *order = holding->order;
    const struct staged_file *file = &order->call.files.items[number];
    const char *leaf;
    int result, parent = stage_open_parent(holding->root, file->name, &leaf);
    if (parent < 0)
        return results_fail(order, file->name, -parent, error);
    if (!S_ISDIR(file->mode))
        result = file_place(holding, number, parent, leaf, error);
    else if ((result = folder_place(file, parent, leaf)) < 0)
        results_fail(order, file->name, -result, error);
    if (!next_is_sibling(&order->call.files, number, (size_t)(leaf - file->name)))
        fsync(parent);
    close(parent);
    return result;
}

static int result_prepare(const struct holding_folder *holding, size_t number, struct error *error)
{
    const struct stage_order *order = holding->order;
    const struct staged_file *file = &order->call.files.items[number];
    if (!walk_could_name(&order->ticket.stage_out, file->name))
        return error_set(error, EACCES, "stage_out: the worker sent %s, which was not asked for",
                         file->name);
    char *path = xasprintf("%s/%s", order->ticket.directory, file->name);
    int result = stage_path_in_mount(path, order->mount_path) ? -EXDEV : 0;
    free(path);
    if (result == 0 && !S_ISDIR(file->mode))
        result = draft_mark(holding, file, number);
    return result < 0 ? results_fail(order, file->name, -result, error) : 0;
}

/* One result that cannot be placed does not cost the others; the first cause is reported. */
static int files_place(const struct holding_folder *holding, struct error *error)
{
    const struct staged_file *files = holding->order->call.files.items;
    size_t count = holding->order->call.files.count;
    int result = 0;
    for (size_t i = 0; i < count; i++)
        if ((result = result_prepare(holding, i, error)) < 0)
            return result;
    for (size_t i = 0; i < count; i++)
        if (!S_ISDIR(files[i].mode) && (result = draft_sync(holding, &files[i], i)) < 0)
            return results_fail(holding->order, files[i].name, -result, error);
    for (size_t i = 0; i < count; i++) {
        struct error later;
        int placed = result_place(holding, i, result < 0 ? &later : error);
        result = result < 0 ? result : placed;
    }
    return result;
}

/* Writes a chunk or a batch of results, or puts all in place. */
static int results_take(const struct stage_order *order, struct error *error)
{
    struct holding_folder holding;
    int result = holding_open(&holding, order);
    if (result == 0 && order->call.verb == STAGE_WRITE)
        result = drafts_write(&holding, &order->call);
    if (result < 0)
        results_fail(order, "", -result, error);
    else if (order->call.verb == STAGE_PLACE)
        result = files_place(&holding, error);
    if (holding.folder >= 0)
        close(holding.folder);
    if (holding.root >= 0)
        close(holding.root);
    if (order->call.verb == STAGE_PLACE)
        holding_discard(order, order->ticket.directory, holding_name(order).text);
    return result;
}

/* ---- Inputs, and the answer to a call ---- */

/* The seal of an input covers all that shows that the file has changed. */
static struct crypto_key input_seal(const struct stage_order *order,
                                    const struct staged_file *input)
{
    char *identity = xasprintf("i%" PRId64 " %" PRId64 " %" PRId64 " %s", input->size,
                               input->mtime_ns, input->ctime_ns, input->source);
    struct crypto_key seal = key_hash(&order->secret, identity, strlen(identity));
    free(identity);
    return seal;
}

/* A pattern of stage_out may also match other tasks' results, and output files that all share. */
static bool is_anothers_result(const struct ticket *ticket, const struct staged_file *file)
{
    struct task_mark mark = { 0 };
    if (!S_ISREG(file->mode) || walk_could_name(&ticket->stage_in, file->name))
        return false;
    return walk_could_name(&ticket->shared, file->name) ||
           (getxattr(file->source, MARK_NAME, mark.text, sizeof mark.text - 1) > 0 &&
            strcmp(mark.text, mark_of(ticket).text) != 0);
}

static int inputs_list(const struct stage_order *order, struct file_walk *walk, struct buf *seals,
                       struct error *error)
{
    const struct ticket *ticket = &order->ticket;
    walk->optional = ticket->continues ? &ticket->stage_out : NULL;
    int result = walk_run(walk, &ticket->stage_in, error);
    if (result < 0)
        return result;
    size_t kept = 0;
    VEC_FOREACH(input, &walk->files)
        if (!ticket->continues || !is_anothers_result(ticket, input))
            walk->files.items[kept++] = *input;
    walk->files.count = kept;
    buf_reserve(seals, walk->files.count * TAG_BYTES);
    VEC_FOREACH(input, &walk->files) {
        struct crypto_key seal = input_seal(order, input);
        input->seal = (struct bytes){ seals->data + seals->len, TAG_BYTES };
        buf_add(seals, &seal, TAG_BYTES);
    }
    return 0;
}

static bool input_is_sealed(const struct stage_order *order, const struct staged_file *input)
{
    struct crypto_key seal = input_seal(order, input);
    return input->seal.len == TAG_BYTES && sodium_memcmp(&seal, input->seal.data, TAG_BYTES) == 0;
}

static int input_read_chunk(const struct stage_order *order, const struct staged_file *input,
                            int fd, struct buf *data)
{
    struct stat facts;
    struct staged_file now = *input;
    int64_t len = MIN(MAX(input->size - order->call.offset, 0), STAGE_CHUNK_BYTES);
    int result = disk_read_at(fd, (size_t)len, order->call.offset, data);
    if (result < 0)
        return result;
    if (fstat(fd, &facts) < 0)
        return -errno;
    staged_file_set_facts(&now, &facts);
    return input_is_sealed(order, &now) ? 0 : -ERESTART;
}

static int input_read(const struct stage_order *order, const struct staged_file *input,
                      struct buf *data, struct error *error)
{
    if (!input_is_sealed(order, input))
        return error_set(error, EACCES, "stage_in: the worker asked for a file that is no input");
    if (data->len + (size_t)MIN(input->size, STAGE_CHUNK_BYTES) > STAGE_BATCH_BYTES)
        return error_set(error, E2BIG, "stage_in: the worker asked for too much at once");
    int fd = open(input->source, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int result = fd < 0 ? -errno : input_read_chunk(order, input, fd, data);
    if (fd >= 0)
        close(fd);
    if (result < 0)
        error_set(error, -result, "stage_in: %s: %s", input->source,
                  result == -ERESTART ? "it keeps changing while it is sent" : strerror(-result));
    return result;
}

void stage_serve(const struct stage_order *order, struct buf *reply)
{
    struct file_walk walk = { .direction = STAGE_IN,
                              .directory = order->ticket.directory,
                              .mount_path = order->mount_path };
    struct buf seals = { 0 }, data = { 0 };
    struct error error;
    int result = 0;
    switch (order->call.verb) {
    case STAGE_LIST:
        result = inputs_list(order, &walk, &seals, &error);
        break;
    case STAGE_READ:
        for (size_t i = 0; i < order->call.files.count && result == 0; i++)
            result = input_read(order, &order->call.files.items[i], &data, &error);
        break;
    case STAGE_WRITE:
    case STAGE_PLACE:
        result = results_take(order, &error);
        break;
    }
    struct stage_reply answer = { STAGE_DONE, walk.files, buf_bytes(&data) };
    if (result < 0)
        answer = (struct stage_reply){ .answer = result == -ERESTART ? STAGE_ANEW : STAGE_FAILED,
                                       .data = bytes_of(error.text) };
    stage_reply_encode(&answer, reply);
    walk_free(&walk);
    buf_free(&seals);
    buf_free(&data);
}
