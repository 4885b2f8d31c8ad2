/* The account that this process runs as. */
#include "pilotfs/system.h"

#include <pwd.h>
#include <unistd.h>

void variables_default_user(struct pairs *variables)
{
    const struct passwd *account = pairs_get(variables, "USER") ? NULL : getpwuid(getuid());
    if (account)
        pairs_set(variables, "USER", account->pw_name);
}
