/* The user's key, for a worker that sees the state directory but reaches the mount by a relay. */
#include "pilotfs/system.h"
#include "providers/link/connection.h"
#include "schema/client.h"

#include <stdlib.h>

bool user_key_read(const char *state_directory, struct buf *key)
{
    char *path = xasprintf("%s/" CREDENTIAL_FILE, state_directory);
    struct buf text = { 0 };
    struct credential credential = { 0 };
    struct arena arena;
    arena_init(&arena);
    bool is_read = disk_read_file(path, MIB, &text) == 0 &&
                   credential_decode(buf_bytes(&text), &credential, &arena);
    if (is_read)
        buf_add(key, credential.key.data, credential.key.len);
    strings_free(&credential.addresses);
    arena_free(&arena);
    buf_free(&text);
    free(path);
    return is_read;
}
