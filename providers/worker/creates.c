/*
 * `creates`. A path is compared with what it was before the attempt, and not with a clock, since a
 * file server's may differ from the node's.
 */
#include "pilotfs/system.h"
#include "providers/worker/machine.h"
#include "providers/worker/shepherd.h"

#include <fcntl.h>
#include <fts.h>
#include <glob.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define XXH_INLINE_ALL
#include <xxhash.h>

/* Of all that a pattern matches, and all that is within that. */
struct path_state {
    bool exists;
    uint64_t digest;
    int64_t changed_ns; /* the latest */
};

struct expected_path {
    char *glob, *written;
    struct path_state before;
};

static void state_add(struct path_state *state, const struct stat *facts)
{
    int64_t changed_ns = facts->st_ctim.tv_sec * SECOND_NS + facts->st_ctim.tv_nsec;
    const int64_t marks[] = { changed_ns, (int64_t)facts->st_ino, facts->st_size };
    state->digest += XXH3_64bits(marks, sizeof marks);
    state->changed_ns = MAX(state->changed_ns, changed_ns);
}

/* A link counts, and so does what it leads to. NFS is made to ask its server. */
static void state_add_match(struct path_state *state, char *path)
{
    struct statx fresh;
    struct stat link;
    statx(AT_FDCWD, path, AT_STATX_FORCE_SYNC, STATX_CTIME, &fresh);
    if (lstat(path, &link) < 0 || (S_ISLNK(link.st_mode) && access(path, F_OK) < 0))
        return;
    state->exists = true;
    state_add(state, &link);
    if (S_ISREG(link.st_mode))
        return;
    FTS *walk =
        fts_open((char *[]){ path, NULL }, FTS_PHYSICAL | FTS_COMFOLLOW | FTS_NOCHDIR, NULL);
    if (!walk)
        return;
    for (const FTSENT *entry; (entry = fts_read(walk));)
        if (entry->fts_info != FTS_DP && entry->fts_info != FTS_NS && entry->fts_info != FTS_ERR)
            state_add(state, entry->fts_statp);
    fts_close(walk);
}

static struct path_state state_of(const char *pattern)
{
    struct path_state state = { 0 };
    glob_t matches;
    folders_refresh_above(pattern);
    if (glob(pattern, GLOB_NOSORT, NULL, &matches) != 0)
        return state;
    for (size_t i = 0; i < matches.gl_pathc; i++)
        state_add_match(&state, matches.gl_pathv[i]);
    globfree(&matches);
    return state;
}

/* A file's times are those of the kernel's last tick, or on Lustre of the last second. */
static int64_t state_precision_ns(struct path_state state)
{
    struct timespec tick;
    clock_getres(CLOCK_REALTIME_COARSE, &tick);
    return (state.changed_ns % SECOND_NS ? 0 : SECOND_NS) + tick.tv_nsec;
}

/* A second change would not show if it came within the same tick. */
static void state_outwait(struct path_state state)
{
    int64_t precision_ns = state_precision_ns(state);
    int64_t left_ns =
        state.changed_ns + precision_ns - clock_read_ms(CLOCK_REALTIME) * MILLISECOND_NS;
    if (left_ns > 0)
        usleep((useconds_t)(MIN(left_ns, precision_ns) / 1000));
}

void creations_watch(struct creations *creations, const struct recipe *recipe)
{
    creations->created = recipe->created;
    creations->unseen_since_ms = recipe->unseen_since_ms;
    VEC_FOREACH(pattern, &recipe->creates) {
        struct buf glob = { 0 };
        if (**pattern != '/') {
            glob_add_text(&glob, recipe->cwd);
            buf_puts(&glob, "/");
        }
        buf_puts(&glob, *pattern);
        struct expected_path *path = VEC_PUSH(creations);
        *path = (struct expected_path){ glob.data, xstrdup(*pattern), state_of(glob.data) };
        state_outwait(path->before);
    }
}

/* An attempt whose worker died has told nothing, so for that one the clock must do. */
static bool path_has_changed(const struct creations *creations, const struct expected_path *path,
                             struct path_state now)
{
    return now.digest != path->before.digest ||
           (creations->unseen_since_ms && now.changed_ns + state_precision_ns(now) >=
                                              creations->unseen_since_ms * MILLISECOND_NS);
}

void creations_check(struct creations *creations, struct shepherd_notice *end)
{
    struct outcome *outcome = &end->outcome;
    uint64_t bit = 1;
    VEC_FOREACH(path, creations) {
        struct path_state now = state_of(path->glob);
        outcome->created |= now.exists && path_has_changed(creations, path, now) ? bit : 0;
        bool is_made = now.exists && (outcome->created | creations->created) & bit;
        if (!is_made && outcome->reason == REASON_NONE) {
            outcome->reason = REASON_OUTPUT;
            outcome->exit = EXIT_FAILURE;
            error_set(&end->detail, 0, "creates: %s is %s", path->written,
                      now.exists ? "as it was before the task ran" : "missing");
        }
        free(path->glob);
        free(path->written);
        bit <<= 1;
    }
    free(creations->items);
    *creations = (struct creations){ 0 };
}
