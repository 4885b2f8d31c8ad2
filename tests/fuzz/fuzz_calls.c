/*
 * A client's calls, given to a real tree and service, whose providers start nothing. Each line of
 * the input is a call, with its fields between bars; or after a first NUL, all of it is one frame.
 */
#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "fs/remote/calls.h"
#include "fs/remote/server.h"
#include "pilotfs/link.h"
#include "pilotfs/provider.h"
#include "schema/calls.h"
#include "tests/fuzz/fuzzer.h"

static char directory[] = "/tmp/pilotfs-fuzz-XXXXXX";
static uv_loop_t loop;
static struct server *server;

static int open_nothing(uv_loop_t *on, const struct provider_options *options,
                        const struct provider_events *events, void *context,
                        struct providers **providers, struct error *error)
{
    return 0;
}

static void ignore_site(struct providers *providers, const struct site_info *site)
{
}

static void ignore_block(struct providers *providers, const struct block_info *block)
{
}

static void ignore_submit(struct providers *providers, const struct block_info *block, bool again)
{
}

static void ignore_id(struct providers *providers, uint32_t block)
{
}

static void read_nothing(struct providers *providers, uint32_t block, service_read_fn *give,
                         void *context)
{
    give(context, 0, bytes_of(""));
}

static void ignore_stop(void *context, bool cancel)
{
}

static int entry_remove(const char *path, const struct stat *facts, int type, struct FTW *place)
{
    return remove(path);
}

static void directory_remove(void)
{
    nftw(directory, entry_remove, 8, FTW_DEPTH | FTW_PHYS);
}

static void server_start(void)
{
    static const struct provider_ops providers = {
        .open = open_nothing,
        .site_change = ignore_site,
        .submit = ignore_submit,
        .block_change = ignore_block,
        .cancel = ignore_block,
        .forget = ignore_id,
        .poll_soon = ignore_id,
        .read_script = read_nothing,
        .read_log = read_nothing,
    };
    assert(mkdtemp(directory) && uv_loop_init(&loop) == 0);
    atexit(directory_remove);
    struct service_options options = { &loop, directory, "/fuzz", .link = &link_ops,
                                       .providers = &providers };
    struct service *service;
    struct error error;
    assert(service_open(&options, &service, &error) == 0);
    server = server_new(&loop, service, tree_new(&loop, service, NULL, NULL), ignore_stop, NULL);
}

static bool reply_is_sound(struct bytes frame)
{
    struct reply reply = { 0 };
    struct arena arena;
    arena_init(&arena);
    bool is_sound = reply_decode(frame, &reply, &arena);
    reply_free(&reply);
    arena_free(&arena);
    return is_sound;
}

static void on_reply(void *context, struct bytes frame)
{
    assert(reply_is_sound(frame));
}

static uint64_t number_take(char **rest)
{
    return strtoull(strsep(rest, "|") ?: "", NULL, 0);
}

static void line_give(struct client *client, char *line, uint64_t id)
{
    struct call call = { .id = id, .kind = number_take(&line) };
    call.path = strsep(&line, "|");
    call.name = strsep(&line, "|");
    call.suffix = call.new_name = strsep(&line, "|");
    call.flags = number_take(&line);
    call.handle = number_take(&line);
    call.len = call.file.size = number_take(&line);
    call.offset = call.caller.number = number_take(&line);
    call.inode = number_take(&line);
    call.new_path = call.path;
    call.data = bytes_of(strsep(&line, "|") ?: "");
    call.changes = bytes_of(line ?: "");
    struct buf frame = { 0 };
    call_encode(&call, &frame);
    client_take(client, buf_bytes(&frame));
    buf_free(&frame);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    if (!server)
        server_start();
    struct client *client = client_join(server, on_reply, NULL);
    char *text = xstrndup((const char *)data, size), *rest = text;
    if (size && !data[0]) {
        struct bytes frame = { (const char *)data + 1, size - 1 };
        reply_is_sound(frame);
        client_take(client, frame);
    }
    for (uint64_t id = 1; rest; id++) {
        char *line = strsep(&rest, "\n");
        if (*line)
            line_give(client, line, id);
        else
            uv_run(&loop, UV_RUN_NOWAIT);
    }
    free(text);
    client_leave(client);
    while (server_is_busy(server))
        uv_run(&loop, UV_RUN_NOWAIT);
    return 0;
}
