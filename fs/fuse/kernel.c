/* Mounts and unmounts, for the scheduler's own mount and for an attached one. */
#include "fs/fuse/internal.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

/* The source of the mount is its state directory, where commands find the scheduler. */
int kernel_mount(struct kernel_link *kernel, const char *path, const char *state_directory,
                 const struct fuse_lowlevel_ops *ops, void *context, struct error *error)
{
    char *words[] = { "pilotfs", "-o", NULL }, *source = xasprintf("fsname=%s", state_directory);
    fuse_opt_add_opt_escaped(&words[2], source);
    fuse_opt_add_opt(&words[2], "subtype=" MOUNT_SUBTYPE);
    struct fuse_args args = FUSE_ARGS_INIT(COUNT_OF(words), words);
    *kernel = (struct kernel_link){ .fuse = fuse_session_new(&args, ops, sizeof *ops, context),
                                    .path = path };
    fuse_opt_free_args(&args);
    free(words[2]);
    free(source);
    if (!kernel->fuse)
        return error_set(error, EIO, "libfuse cannot start a session");
    if (fuse_session_mount(kernel->fuse, path) != 0) {
        fuse_session_destroy(kernel->fuse);
        return mountpoint_explain_failure(path, error);
    }
    fcntl(fuse_session_fd(kernel->fuse), F_SETFD, FD_CLOEXEC);
    mountpoint_find(path, &kernel->device);
    return 0;
}

/*
 * libfuse unmounts by path, where there may be another mount by now. It leaves the path alone if
 * its descriptor reports an error, as that of a pipe with no reader does.
 */
void kernel_unmount(struct kernel_link *kernel)
{
    dev_t on_top;
    int ends[2];
    bool is_elsewhere =
        mountpoint_find(kernel->path, &on_top) >= 0 && kernel->device && on_top != kernel->device;
    if (is_elsewhere && pipe2(ends, O_CLOEXEC) == 0) {
        dup2(ends[1], fuse_session_fd(kernel->fuse));
        close(ends[0]);
        close(ends[1]);
    }
    fuse_session_unmount(kernel->fuse);
}

void kernel_free(struct kernel_link *kernel)
{
    fuse_session_destroy(kernel->fuse);
    free(kernel->request.mem);
}
