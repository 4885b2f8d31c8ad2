/*
 * O_APPEND alone loses data on NFS, where each node has its own idea of a file's end. Taking a lock
 * makes a node ask anew, and giving it up writes the data out.
 *
 * The file has a note of the runs that have begun it, so no node needs to be the first and no two
 * clocks need to agree. Each line is a sign, a hash of the job's name, and the run.
 */
#include "providers/stage/stage.h"

#include "pilotfs/system.h"

#include <errno.h>
#include <inttypes.h>
#include <sodium.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/xattr.h>
#include <unistd.h>

#define NOTE_ATTRIBUTE "user.pilotfs.runs"
#define NOTE_LINES 16
#define JOB_BYTES 17 /* of a line, with its sign */
#define LINE_BYTES 35
#define SIGN_PRESENT '+' /* that run's output is in the file */
#define SIGN_GONE '-'

struct runs_note {
    int beside; /* its own file, or -1 if it is an attribute */
    char text[NOTE_LINES * LINE_BYTES + 1];
};

/* Some file systems have no locks. Those that clusters use, such as Lustre, append safely. */
static void lock_set(int fd, short type)
{
    while (fcntl(fd, F_SETLKW, &(struct flock){ .l_type = type }) < 0 && errno == EINTR)
        continue;
}

void shared_file_take(int fd)
{
    lock_set(fd, F_WRLCK);
}

void shared_file_release(int fd)
{
    lock_set(fd, F_UNLCK);
}

static int note_read(struct runs_note *note, int fd, int folder, const char *path)
{
    *note = (struct runs_note){ .beside = -1 };
    if (fgetxattr(fd, NOTE_ATTRIBUTE, note->text, sizeof note->text - 1) >= 0)
        return 0;
    /* A file system may answer that there is none, and yet be unable to keep one. */
    if (errno == ENODATA && fsetxattr(fd, NOTE_ATTRIBUTE, "", 0, 0) == 0)
        return 0;
    const char *leaf = basename(path);
    char *name = xasprintf("%.*s" SHARED_NOTE_PREFIX "%.200s", (int)(leaf - path), path, leaf);
    note->beside = openat(folder, name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, DEFFILEMODE);
    bool is_read = note->beside >= 0 && read(note->beside, note->text, sizeof note->text - 1) >= 0;
    int result = is_read ? 0 : -errno;
    free(name);
    return result;
}

/* The newest line is the first, and the oldest drops out. */
static int note_add(struct runs_note *note, int fd, const char *line)
{
    memmove(note->text + LINE_BYTES, note->text, sizeof note->text - 1 - LINE_BYTES);
    memcpy(note->text, line, LINE_BYTES);
    struct bytes text = bytes_of(note->text);
    if (note->beside >= 0)
        return disk_write_at(note->beside, text, 0);
    return fsetxattr(fd, NOTE_ATTRIBUTE, text.data, text.len, 0) < 0 ? -errno : 0;
}

static int64_t written_ms(int fd)
{
    struct stat facts = { 0 };
    fstat(fd, &facts);
    return facts.st_mtim.tv_sec * SECOND_MS + facts.st_mtim.tv_nsec / MILLISECOND_NS;
}

/* Touching the file shows how far its server's clock is ahead. */
static bool is_written_since(int fd, int64_t since_ms)
{
    int64_t last_ms = written_ms(fd);
    if (last_ms < since_ms || futimens(fd, NULL) < 0)
        return last_ms >= since_ms;
    int64_t touched_ms = written_ms(fd);
    int64_t lead_ms = MAX(touched_ms - clock_read_ms(CLOCK_REALTIME), 0);
    return last_ms <= touched_ms && last_ms - lead_ms >= since_ms;
}

static struct word line_of(const struct sharing_run *run)
{
    uint64_t hash[crypto_generichash_BYTES_MIN / sizeof(uint64_t)];
    crypto_generichash((void *)hash, sizeof hash, (const void *)run->job, strlen(run->job), NULL,
                       0);
    struct word line;
    snprintf(line.text, sizeof line.text, "%c%016" PRIx64 " %016" PRIx64 "\n", SIGN_PRESENT,
             hash[0], (uint64_t)run->begun_ms);
    return line;
}

static int run_begin(struct runs_note *note, int fd, const struct sharing_run *run)
{
    struct word line = line_of(run);
    if (strstr(note->text, line.text + 1))
        return 0;
    bool holds_earlier_run = memmem(note->text, strlen(note->text), line.text, JOB_BYTES);
    if (holds_earlier_run || !is_written_since(fd, run->submitted_ms)) {
        if (ftruncate(fd, 0) < 0)
            return -errno;
        for (char *sign; (sign = strchr(note->text, SIGN_PRESENT));)
            *sign = SIGN_GONE;
    }
    return note_add(note, fd, line.text);
}

int shared_file_begin(int fd, int folder, const char *path, const struct sharing_run *run)
{
    struct runs_note note;
    int result = note_read(&note, fd, folder, path);
    if (result == 0)
        result = run_begin(&note, fd, run);
    if (note.beside >= 0 && close(note.beside) < 0 && result == 0)
        result = -errno;
    return result;
}
