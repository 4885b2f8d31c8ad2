/* What a client may do that acts for a job's tasks, and not for the user. */
#include "fs/remote/serving.h"

#include <errno.h>

bool scope_admit(struct served_call *served)
{
    return call_refuse(served, EACCES, "a task's credential does not allow that");
}

bool scope_shows(const struct served_call *served, const char *name)
{
    return false;
}
