/* Why a job waits, or is held, for its list. */
#include "sched/core/explain.h"

void explain_list(const struct job *job, struct buf *out)
{
    const struct list *list = job_list(job);
    switch (list->state) {
    case LIST_SETTLED:
    case LIST_PROVISIONAL:
    case LIST_REFUSED:
        return;
    case LIST_UNCHECKED:
    case LIST_AWAITS_END:
        if (list->is_checking)
            say(out, "its list %s is being read", list->path);
        else
            say(out, "its list %s is %s when they are done", list->path,
                list->digest ? "looked at again" : "read");
        return;
    case LIST_CHANGED:
        say(out,
            "it is held because its list %s has changed since it was read, and not while a "
            "dependency ran",
            list->path);
        break;
    case LIST_CONTESTED:
        say(out,
            "it is held because other jobs read its list %s with other contents, or wait for "
            "another job to write it, so there is no telling which is meant",
            list->path);
        break;
    case LIST_CUT:
        say(out,
            "it is held because its list%s%s may be incomplete: it lacks its last newline and ends "
            "on a multiple of 4,096 bytes, as when its generator is killed",
            list->path ? " " : "", list->path ? list->path : "");
        break;
    }
    if (list->path && !list->digest)
        say(out, "`update` in its ctl reads it as it is now");
    else
        say(out, "`release` in its ctl runs the list as it was read, and %s",
            list->path ? "`update` reads it again" : "writing the file again replaces it");
}
