/* The clocks, the account, and the shares of descriptors. */
#include "pilotfs/system.h"

#include <pwd.h>
#include <sys/resource.h>
#include <unistd.h>

#define RESERVE 40
#define MOST_USEFUL (1 << 20) /* some programs close every descriptor up to the limit */

int64_t clock_read_ns(clockid_t clock)
{
    struct timespec now;
    clock_gettime(clock, &now);
    return now.tv_sec * SECOND_NS + now.tv_nsec;
}

int64_t clock_read_ms(clockid_t clock)
{
    return clock_read_ns(clock) / MILLISECOND_NS;
}

void variables_default_user(struct pairs *variables)
{
    const struct passwd *account = pairs_get(variables, "USER") ? NULL : getpwuid(getuid());
    if (account)
        pairs_set(variables, "USER", account->pw_name);
}

/* ---- Descriptors. The limit is read each time, since prlimit can change it. ---- */

static const struct {
    int64_t divisor, least, most;
} shares[USE_LINK] = {
    [USE_DRAFT] = { 16, 4, 64 },
    [USE_COMMAND] = { 16, 6, MOST_USEFUL },
    [USE_WATCH] = { 32, 2, MOST_USEFUL },
    [USE_CALLER] = { 16, 8, 512 },
};

static int64_t first_limit, in_use[USE_COUNT];

int64_t descriptors_limit(void)
{
    struct rlimit limit = { 0 };
    getrlimit(RLIMIT_NOFILE, &limit);
    return (int64_t)MIN(limit.rlim_cur, INT32_MAX);
}

int64_t descriptors_raise_limit(void)
{
    struct rlimit limit;
    if (first_limit || getrlimit(RLIMIT_NOFILE, &limit) < 0)
        return first_limit;
    first_limit = descriptors_limit();
    limit.rlim_cur = MAX(limit.rlim_cur, MIN(limit.rlim_max, MOST_USEFUL));
    setrlimit(RLIMIT_NOFILE, &limit);
    return first_limit;
}

static int64_t fixed_share(enum descriptor_use use, int64_t limit)
{
    return MIN(MAX(limit / shares[use].divisor, shares[use].least), shares[use].most);
}

int64_t descriptors_share(enum descriptor_use use)
{
    int64_t limit = descriptors_limit(), rest = limit - RESERVE;
    if (use != USE_LINK)
        return fixed_share(use, limit);
    for (enum descriptor_use other = 0; other < USE_LINK; other++)
        rest -= fixed_share(other, limit);
    return MAX(rest, 0);
}

int64_t descriptors_left(enum descriptor_use use)
{
    return descriptors_share(use) - in_use[use];
}

void descriptors_count(enum descriptor_use use, int opened)
{
    in_use[use] += opened;
}
