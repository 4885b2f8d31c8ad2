/*
 * Linked into the static programs only. To look up a name, a static glibc loads whatever modules
 * nsswitch.conf lists, and crashes if they are of another release. Its built-in ones are safe.
 */
#include <nss.h>

__attribute__((constructor)) static void use_built_in_lookups(void)
{
    __nss_configure_lookup("hosts", "files dns");
    __nss_configure_lookup("services", "files");
    __nss_configure_lookup("passwd", "files");
    __nss_configure_lookup("group", "files");
}
