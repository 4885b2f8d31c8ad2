#include "fs/remote/asking.h"
#include <errno.h>
int resting_open(const char *state_directory, struct resting **resting, struct error *error)
{
    return -ENOTCONN;
}
int resting_call(struct resting *resting, struct bytes call, struct bytes *reply)
{
    return -ENOTCONN;
}
void resting_close(struct resting *resting)
{
}
