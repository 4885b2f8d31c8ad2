/* A command's calls through a mount, for when it cannot dial the scheduler. See IOCTL_EXCHANGE. */
#include "fs/remote/asking.h"
#include "pilotfs/system.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#define MAX_PAUSE_MS 100

/* An attached mount has no exchange, and would wait for its scheduler if asked for a file. */
int exchange_open(const char *mount_path)
{
    if (!pairs_get(mounts_here(), mount_path))
        return -1;
    int root = open(mount_path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (root < 0)
        return -1;
    bool has_one =
        ioctl(root, IOCTL_EXCHANGE, &(struct exchange_piece){ 0 }) < 0 && errno == EISDIR;
    int fd = has_one ? openat(root, "README", O_RDONLY | O_CLOEXEC) : -1;
    close(root);
    return fd;
}

int exchange_send(int fd, struct bytes frame, struct error *error)
{
    for (size_t sent = 0; sent < frame.len;) {
        struct exchange_piece piece = { .len = MIN(frame.len - sent, sizeof piece.data) };
        memcpy(piece.data, frame.data + sent, piece.len);
        sent += piece.len;
        piece.is_last = sent == frame.len;
        if (ioctl(fd, IOCTL_EXCHANGE, &piece) < 0)
            return error_set(error, errno, "%m");
    }
    return 0;
}

int exchange_receive(int fd, int64_t timeout_ms, struct buf *frame, struct error *error)
{
    int64_t began_ms = clock_read_ms(CLOCK_MONOTONIC);
    buf_clear(frame);
    for (;;) {
        struct exchange_piece piece = { 0 };
        if (ioctl(fd, IOCTL_EXCHANGE, &piece) < 0)
            return error_set(error, errno, "%m");
        buf_add(frame, piece.data, piece.len);
        int64_t waited_ms = clock_read_ms(CLOCK_MONOTONIC) - began_ms;
        if (piece.is_last)
            return 1;
        if (!piece.len && (waited_ms >= timeout_ms ||
                           poll(NULL, 0, (int)MIN(waited_ms / 4 + 1, MAX_PAUSE_MS)) < 0))
            return 0;
    }
}
