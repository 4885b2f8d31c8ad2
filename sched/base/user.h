/* The account that this process runs as. */
#ifndef SCHED_BASE_USER_H
#define SCHED_BASE_USER_H

#include "pilotfs/base.h"

/* Gives USER the login name if it has no value, as under cron and in containers. */
void variables_default_user(struct pairs *variables);

#endif
