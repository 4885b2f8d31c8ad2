/*
 * The lease needs neither locks nor agreeing clocks, since the directory may be on NFS or Lustre
 * and its users on different hosts. It is the file lease.N with the greatest N. It names its
 * holder, who touches it while it lives and sets its time to 0 on leaving. Taking over is creating
 * lease.N+1, which only one process can do, and removing the older ones, which is how a stalled
 * holder finds out.
 */
#include "sched/store/journal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define PREFIX "lease."
#define LOCK_FILE "lock"
#define LOOK_AGAIN_MS 20
#define DYING_MS (2 * SECOND_MS) /* a killed process takes a moment to end */

/* A lease that looks this old is still watched for one renewal, in case the clock is wrong. */
#define LONG_DEAD_MS (10 * MINUTE_MS)
#define SHORT_WATCH_MS (LEASE_RENEW_MS + 2 * SECOND_MS)

struct lease_holder {
    char host[256];
    char pid_space[80]; /* the boot and the pid namespace */
    int pid;
    unsigned long long birth; /* tells it from a later process with that pid */
    char mount_path[PATH_MAX];
    struct timespec touched;
};

/* The birth is 0 if there is no such process, or none of its threads can still write. */
static int process_birth(const char *pid, unsigned long long *birth)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/stat", pid);
    struct buf text = { 0 };
    int status = small_file_read(AT_FDCWD, path, &text);
    const char *name_end = strrchr(buf_text(&text), ')');
    bool is_gone = !name_end ||
                   (strncmp(name_end, ") Z", 3) == 0 && proc_stat_field(&text, STAT_THREADS) <= 1);
    *birth = is_gone ? 0 : proc_stat_field(&text, STAT_BORN_TICKS) + 1;
    buf_free(&text);
    return status == -ENOENT || status == -ESRCH ? 0 : status;
}

static int holder_of_self(struct lease_holder *self)
{
    *self = (struct lease_holder){ .pid = getpid() };
    gethostname(self->host, sizeof self->host - 1);
    struct buf boot = { 0 };
    struct stat space = { 0 };
    int status = small_file_read(AT_FDCWD, "/proc/sys/kernel/random/boot_id", &boot);
    stat("/proc/self/ns/pid", &space);
    snprintf(self->pid_space, sizeof self->pid_space, "%.36s/%ju", buf_text(&boot),
             (uintmax_t)space.st_ino);
    buf_free(&boot);
    return status && status != -ENOENT ? status : process_birth("self", &self->birth);
}

static const char *line_take(char **rest)
{
    return *rest ? strsep(rest, "\n") : "";
}

/* A lease that is still being written, or was cut short, reads as that of another host. */
static int holder_read(int directory, uint64_t number, struct lease_holder *holder)
{
    struct word name = numbered_file_name(PREFIX, number);
    struct buf text = { 0 };
    struct stat file;
    /* Opening it first makes NFS fetch its time afresh. */
    int status = small_file_read(directory, name.text, &text);
    if (!status && fstatat(directory, name.text, &file, 0))
        status = -errno;
    if (!status) {
        char *rest = text.data;
        *holder = (struct lease_holder){ .touched = file.st_mtim };
        snprintf(holder->host, sizeof holder->host, "%s", line_take(&rest));
        snprintf(holder->pid_space, sizeof holder->pid_space, "%s", line_take(&rest));
        holder->pid = (int)strtol(line_take(&rest), NULL, 10);
        holder->birth = strtoull(line_take(&rest), NULL, 10);
        snprintf(holder->mount_path, sizeof holder->mount_path, "%s", rest ? rest : "");
    }
    buf_free(&text);
    return status;
}

static bool holder_is_local(const struct lease_holder *holder, const struct lease_holder *self)
{
    return !strcmp(holder->pid_space, self->pid_space);
}

/* Only a process of this host can be seen to be gone, and only if /proc can be read. */
static bool holder_is_gone(const struct lease_holder *holder, const struct lease_holder *self)
{
    unsigned long long birth;
    if (!holder->touched.tv_sec)
        return true;
    return holder_is_local(holder, self) &&
           !process_birth(numbered_file_name("", (uint64_t)holder->pid).text, &birth) &&
           birth != holder->birth;
}

/* By two clocks that may disagree, so it is never proof. */
static int64_t holder_silence_ms(const struct lease_holder *holder)
{
    return (time(NULL) - holder->touched.tv_sec) * SECOND_MS;
}

/* Returns 0 once the holder is known to be dead, or -EBUSY once it is known to live. */
static int holder_watch(int directory, uint64_t number, const struct lease_holder *self,
                        struct lease_holder *holder)
{
    int64_t began_ms = clock_read_ms(LEASE_CLOCK);
    int status = holder_read(directory, number, holder);
    while (!status && !holder_is_gone(holder, self)) {
        int64_t watched_ms = clock_read_ms(LEASE_CLOCK) - began_ms;
        if (holder_is_local(holder, self) && watched_ms > DYING_MS)
            return -EBUSY;
        if (watched_ms >
            (holder_silence_ms(holder) > LONG_DEAD_MS ? SHORT_WATCH_MS : LEASE_EXPIRY_MS))
            return 0;
        struct timespec before = holder->touched;
        usleep(LOOK_AGAIN_MS * 1000);
        status = holder_read(directory, number, holder);
        bool was_touched =
            holder->touched.tv_sec != before.tv_sec || holder->touched.tv_nsec != before.tv_nsec;
        if (!status && was_touched && holder->touched.tv_sec)
            return -EBUSY;
    }
    return status;
}

/*
 * A holder that has stalled in the middle of a write would finish it after a takeover. Where locks
 * work, its lock shows that it is still there. Where they do not, the lease alone must do.
 */
static bool lock_is_held_by_another(int lock)
{
    for (int64_t waited_ms = 0; waited_ms < DYING_MS; waited_ms += LOOK_AGAIN_MS) {
        if (!flock(lock, LOCK_EX | LOCK_NB) || errno != EWOULDBLOCK)
            return false;
        usleep(LOOK_AGAIN_MS * 1000);
    }
    return true;
}

static int lease_create(int directory, uint64_t number, const struct lease_holder *self,
                        const char *mount_path)
{
    char *text = xasprintf("%s\n%s\n%d\n%llu\n%s", self->host, self->pid_space, self->pid,
                           self->birth, mount_path);
    int status =
        small_file_create(directory, numbered_file_name(PREFIX, number).text, bytes_of(text));
    free(text);
    /* The name may have been free only because a later holder had removed it. */
    uint64_t last = number;
    if (!status)
        status = numbered_files_last(directory, PREFIX, &last);
    if (!status)
        status = numbered_files_keep(directory, PREFIX, last, UINT64_MAX);
    return !status && last != number ? -EEXIST : status;
}

int lease_take(struct lease *lease, int directory, const char *path, const char *mount_path,
               struct error *error)
{
    struct lease_holder self, holder = { 0 };
    uint64_t last = 0;
    int status, races = 0;
    int lock = openat(directory, LOCK_FILE, O_RDWR | O_CREAT | O_CLOEXEC, 0600);
    do {
        status = holder_of_self(&self) ?: numbered_files_last(directory, PREFIX, &last);
        if (!status && last)
            status = holder_watch(directory, last, &self, &holder);
        if (!status && lock_is_held_by_another(lock))
            status = -EWOULDBLOCK;
        if (!status)
            status = lease_create(directory, last + 1, &self, mount_path);
    } while ((status == -EEXIST || status == -ENOENT) && ++races < 10);
    if (status && lock >= 0)
        close(lock);
    if (status == -EWOULDBLOCK)
        return error_set(
            error, EBUSY,
            "the state directory %s is still locked by the silent mount at %s (pid %d on "
            "host %s): end that, or if its host is down, remove the file " LOCK_FILE,
            path, holder.mount_path, holder.pid, holder.host);
    if (status == -EBUSY)
        return error_set(error, EBUSY,
                         "the state directory %s is in use by the mount at %s (pid %d on host %s)",
                         path, holder.mount_path, holder.pid, holder.host);
    if (status)
        return error_set(error, -status, "cannot write to the state directory %s: %s", path,
                         strerror(-status));
    *lease = (struct lease){ directory, path, last + 1, clock_read_ms(LEASE_CLOCK), lock };
    return 0;
}

int lease_renew(struct lease *lease, struct error *error)
{
    int64_t now_ms = clock_read_ms(LEASE_CLOCK);
    if (now_ms - lease->renewed_ms < LEASE_RENEW_MS)
        return 0;
    if (!utimensat(lease->directory, numbered_file_name(PREFIX, lease->number).text, NULL, 0)) {
        lease->renewed_ms = now_ms;
        return 0;
    }
    if (errno == ENOENT || errno == ESTALE)
        return error_set(error, ESTALE,
                         "the state directory %s was removed, or taken over by another mount",
                         lease->path);
    return error_set(error, errno, "cannot renew the lease on the state directory %s: %s",
                     lease->path, strerror(errno));
}

/* Setting a time needs no room on the disk. */
void lease_release(struct lease *lease)
{
    static const struct timespec epoch[2];
    if (lease->number && lease->lock >= 0)
        close(lease->lock);
    if (lease->number)
        utimensat(lease->directory, numbered_file_name(PREFIX, lease->number).text, epoch, 0);
    lease->number = 0;
}

int lease_glance(int directory, struct state_glance *glance)
{
    struct lease_holder self, holder;
    uint64_t last = 0;
    int status = numbered_files_last(directory, PREFIX, &last);
    if (status || !last)
        return status;
    status = holder_read(directory, last, &holder) ?: holder_of_self(&self);
    if (status)
        return status;
    memcpy(glance->mount_path, holder.mount_path, sizeof glance->mount_path);
    memcpy(glance->host, holder.host, sizeof glance->host);
    glance->pid = holder.pid;
    glance->lease = last;
    glance->is_local = holder_is_local(&holder, &self);
    glance->is_mounted = !holder_is_gone(&holder, &self) &&
                         (glance->is_local || holder_silence_ms(&holder) <= LEASE_EXPIRY_MS);
    return 0;
}
