/* Small things that the parts of srun share, some with the worker. */
#include "pilotfs/spec.h"
#include "pilotfs/system.h"
#include "providers/worker/step/step.h"

#include <ctype.h>
#include <fcntl.h>
#include <inttypes.h>
#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_LISTED (1 << 20)

#ifdef __SANITIZE_ADDRESS__
#define MAY_SHARE_MEMORY false /* the sanitizer would not know of the child's stack */
#else
#define MAY_SHARE_MEMORY true
#endif

const char *numbers_read(const char *text, struct numbers *numbers)
{
    while (isdigit(*text)) {
        char *end;
        long first = strtol(text, &end, 10);
        long last = *end == '-' ? strtol(end + 1, &end, 10) : first;
        for (long number = first; number <= last && last < MAX_LISTED; number++)
            *VEC_PUSH(numbers) = (int)number;
        text = end + (*end == ',');
    }
    return text;
}

void numbers_write(const struct numbers *numbers, struct buf *out)
{
    for (size_t first = 0, last = 0; first < numbers->count; first = ++last) {
        while (last + 1 < numbers->count && numbers->items[last + 1] == numbers->items[last] + 1)
            last++;
        buf_printf(out, "%s%d", first ? "," : "", numbers->items[first]);
        if (last > first)
            buf_printf(out, "-%d", numbers->items[last]);
    }
}

/* The name is abstract, since a rank knows no folder that its node's worker has. */
socklen_t guest_address(const char *block_job_id, const char *host, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){ .sun_family = AF_UNIX };
    snprintf(address->sun_path + 1, sizeof address->sun_path - 1, "pilotfs-%u-%s-%s", getuid(),
             block_job_id, host);
    return sizeof *address;
}

bool socket_peer_is_own_user(int fd)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

int number_in(const char *variable)
{
    long value = strtol(getenv(variable) ?: "", NULL, 10);
    return value > 0 && value <= INT_MAX ? (int)value : 0;
}

void number_export(const char *variable, int64_t value)
{
    char text[24];
    snprintf(text, sizeof text, "%" PRId64, value);
    setenv(variable, text, 1);
}

void variables_drop(bool (*is_unwanted)(const char *entry, const void *context),
                    const void *context)
{
    char **kept = environ;
    for (char **entry = environ; *entry; entry++)
        if (!is_unwanted(*entry, context))
            *kept++ = *entry;
    *kept = NULL;
}

bool variable_is_among(const char *entry, const char *starts)
{
    for (size_t len; (len = strcspn(starts += strspn(starts, " "), " ")); starts += len)
        if (strncmp(entry, starts, len) == 0)
            return true;
    return false;
}

pid_t child_make(int (*become)(void *context), void *context, void *stack_end)
{
    if (MAY_SHARE_MEMORY && stack_end)
        return clone(become, stack_end, CLONE_VM | SIGCHLD, context);
    pid_t pid = fork();
    if (pid == 0)
        _exit(become(context));
    return pid;
}

int hook_run(const char *command, struct buf *out)
{
    struct strings words = { 0 };
    struct error error;
    int ends[2] = { -1, -1 }, status = 0;
    bool is_ready = words_split(command, &words, &error) == 0 && words.count &&
                    (!out || pipe2(ends, O_CLOEXEC) == 0);
    pid_t pid = is_ready ? fork() : -1;
    if (pid == 0) {
        if (out)
            dup2(ends[1], STDOUT_FILENO);
        execv(words.items[0], words.items);
        fprintf(stderr, SRUN_NAME ": error: %s: %s\n", words.items[0], strerror(errno));
        _exit(EXIT_NOT_FOUND);
    }
    if (ends[0] >= 0) {
        close(ends[1]);
        disk_read_rest(ends[0], MIB, out);
        close(ends[0]);
    }
    strings_free(&words);
    return pid > 0 && waitpid(pid, &status, 0) == pid ? exit_code_of(status) : EXIT_CANNOT_RUN;
}
