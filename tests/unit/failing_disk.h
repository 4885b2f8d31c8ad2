/*
 * A disk that fails on demand. A program that includes this, in one file, replaces libc's calls
 * that change files, for SQLite too; that is why it is not part of the tests' library.
 */
#ifndef TESTS_UNIT_FAILING_DISK_H
#define TESTS_UNIT_FAILING_DISK_H

#include "pilotfs/base.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct failing_disk {
    _Atomic int fail_at; /* the first write, truncation or sync that fails, from 1; 0: none */
    int error;
    bool recovers;   /* only that one fails */
    bool tears;      /* half of it is written first */
    bool has_cache;  /* what was not synced is lost in a power cut */
    bool only_syncs; /* writes go on working */
    bool drops; /* as NFS: a sync that fails undoes the writes since the last, and says so once */
    bool kills; /* the process ends there */
    _Atomic int writes;
    _Atomic int write_us; /* that each takes */
    _Atomic bool stalls_syncs, has_stalled;
    bool (*_Atomic is_full)(void); /* if it says so, no file grows; with drops, syncs fail */
} failing_disk;

/* A store writes on one thread while it syncs on another. */
static pthread_mutex_t disk_mutex = PTHREAD_MUTEX_INITIALIZER;

/* What each file held when it was last synced. */
static VEC(struct synced_file {
    ino_t inode;
    struct buf data;
}) synced_files;

/* What each write since its file's last sync has overwritten. */
static VEC(struct undo {
    ino_t inode;
    off_t offset;
    off_t size_before;
    struct buf data;
}) undos;

static void disk_note_undo(int fd, size_t len, off_t offset)
{
    struct stat file;
    if (!failing_disk.drops || fstat(fd, &file))
        return;
    struct undo *undo = VEC_PUSH(&undos);
    *undo = (struct undo){ .inode = file.st_ino, .offset = offset, .size_before = file.st_size };
    ssize_t got = pread(fd, buf_reserve(&undo->data, len), len, offset);
    buf_grew(&undo->data, (size_t)MAX(got, 0));
}

static void disk_end_undos(int fd, bool has_failed)
{
    struct stat file;
    for (size_t i = fstat(fd, &file) ? 0 : undos.count; i--;) {
        struct undo *undo = &undos.items[i];
        if (undo->inode != file.st_ino)
            continue;
        if (has_failed) {
            syscall(SYS_pwrite64, fd, undo->data.data, undo->data.len, undo->offset);
            syscall(SYS_ftruncate, fd, MIN(undo->size_before, lseek(fd, 0, SEEK_END)));
        }
        buf_free(&undo->data);
        memmove(undo, undo + 1, (--undos.count - i) * sizeof *undo);
    }
}

static bool disk_fails(void)
{
    int number = ++failing_disk.writes, first = failing_disk.fail_at;
    if (!first || number < first || (number > first && failing_disk.recovers))
        return false;
    if (failing_disk.kills)
        _exit(1);
    errno = failing_disk.error;
    return true;
}

static struct buf *synced_data(ino_t inode)
{
    VEC_FOREACH(file, &synced_files) {
        if (file->inode == inode)
            return &file->data;
    }
    struct synced_file *file = VEC_PUSH(&synced_files);
    file->inode = inode;
    return &file->data;
}

static void disk_keep(int fd)
{
    struct stat file;
    if (!failing_disk.has_cache || fstat(fd, &file) || !S_ISREG(file.st_mode))
        return;
    char path[40];
    snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    int readable = open(path, O_RDONLY);
    struct buf *data = synced_data(file.st_ino);
    buf_clear(data);
    buf_grew(data,
             (size_t)read(readable, buf_reserve(data, (size_t)file.st_size), (size_t)file.st_size));
    close(readable);
}

static ssize_t disk_write(int fd, const void *data, size_t len, off_t offset)
{
    struct stat file;
    if (failing_disk.is_full && !failing_disk.drops && !fstat(fd, &file) &&
        offset + (off_t)len > file.st_size && failing_disk.is_full()) {
        errno = ENOSPC;
        return -1;
    }
    disk_note_undo(fd, len, offset);
    if (failing_disk.only_syncs || !disk_fails())
        return syscall(SYS_pwrite64, fd, data, len, offset);
    if (failing_disk.tears && failing_disk.writes == failing_disk.fail_at && len > 1)
        return syscall(SYS_pwrite64, fd, data, len / 2, offset);
    return -1;
}

ssize_t pwrite(int fd, const void *data, size_t len, off_t offset)
{
    if (failing_disk.write_us)
        usleep((useconds_t)failing_disk.write_us);
    pthread_mutex_lock(&disk_mutex);
    ssize_t result = disk_write(fd, data, len, offset);
    pthread_mutex_unlock(&disk_mutex);
    return result;
}

int ftruncate(int fd, off_t len)
{
    return !failing_disk.only_syncs && disk_fails() ? -1 : (int)syscall(SYS_ftruncate, fd, len);
}

/* The worst case: a hole reaches the disk at once. */
int fallocate(int fd, int mode, off_t offset, off_t len)
{
    if (!failing_disk.only_syncs && disk_fails())
        return -1;
    int result = (int)syscall(SYS_fallocate, fd, mode, offset, len);
    disk_keep(fd);
    return result;
}

int fdatasync(int fd)
{
    for (; failing_disk.stalls_syncs; usleep(1000))
        failing_disk.has_stalled = true;
    pthread_mutex_lock(&disk_mutex);
    bool has_failed =
        disk_fails() || (failing_disk.is_full && failing_disk.drops && failing_disk.is_full());
    disk_end_undos(fd, has_failed);
    if (has_failed)
        errno = failing_disk.error;
    else
        disk_keep(fd);
    pthread_mutex_unlock(&disk_mutex);
    return has_failed ? -1 : 0;
}

int fsync(int fd)
{
    return fdatasync(fd);
}

static inline void failing_disk_mend(void)
{
    failing_disk.fail_at = 0;
    failing_disk.has_cache = failing_disk.drops = false;
    VEC_FOREACH(undo, &undos)
        buf_free(&undo->data);
    free(undos.items);
    memset(&undos, 0, sizeof undos);
    VEC_FOREACH(file, &synced_files)
        buf_free(&file->data);
    free(synced_files.items);
    memset(&synced_files, 0, sizeof synced_files);
}

static inline int file_lose_cache(const char *path, const struct stat *file, int type,
                                  struct FTW *at)
{
    if (type != FTW_F)
        return 0;
    const struct buf *data = synced_data(file->st_ino);
    int fd = open(path, O_WRONLY | O_TRUNC);
    bool failed = write(fd, buf_text(data), data->len) != (ssize_t)data->len;
    futimens(fd, (struct timespec[2]){ 0 }); /* the lease is from long ago */
    close(fd);
    return failed;
}

static inline void failing_disk_cut_power(const char *directory)
{
    if (nftw(directory, file_lose_cache, 4, FTW_PHYS))
        abort();
}

#endif
