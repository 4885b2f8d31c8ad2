/* Serves a task's inputs, and answers every call of staging. */
#include "providers/stage/stage_server.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "providers/stage/stage_walk.h"
#include "sched/base/disk.h"

static int inputs_list(const struct stage_order *order, struct walk *walk, struct buf *seals,
                       struct error *error)
{
    int result = walk_run(walk, &order->ticket.stage_in, error);
    if (result < 0)
        return result;
    struct buf identity = { 0 };
    buf_reserve(seals, walk->entries.count * sizeof(struct key));
    VEC_FOREACH(input, &walk->entries) {
        buf_clear(&identity);
        entry_add_identity(input, &identity);
        input->seal = (struct bytes){ seals->data + seals->len, sizeof(struct key) };
        key_add_tag(&order->secret, buf_bytes(&identity), seals);
    }
    buf_free(&identity);
    return 0;
}

static bool input_is_sealed(const struct stage_order *order, const struct entry *input)
{
    struct buf identity = { 0 };
    entry_add_identity(input, &identity);
    bool is_sealed = key_made_tag(&order->secret, buf_bytes(&identity), input->seal);
    buf_free(&identity);
    return is_sealed;
}

static int input_read_chunk(const struct stage_order *order, const struct entry *input, int fd,
                            struct buf *data)
{
    struct stat facts;
    struct entry now = *input;
    int result = disk_read_at(fd, STAGE_CHUNK_BYTES, order->call.offset, data);
    if (result < 0)
        return result;
    if (fstat(fd, &facts) < 0)
        return -errno;
    entry_set_facts(&now, &facts);
    return input_is_sealed(order, &now) ? 0 : -ERESTART;
}

static int input_read(const struct stage_order *order, struct buf *data, struct error *error)
{
    const struct entry *input = order->call.entries.items;
    if (order->call.entries.count != 1 || !input_is_sealed(order, input))
        return error_set(error, EACCES, "stage_in: the worker asked for a file that is no input");
    int fd = open(input->source, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    int result = fd < 0 ? -errno : input_read_chunk(order, input, fd, data);
    if (fd >= 0)
        close(fd);
    if (result < 0)
        error_set(error, -result, "stage_in: %s: %s", input->source,
                  result == -ERESTART ? "it keeps changing while it is sent" : strerror(-result));
    return result;
}

static void reply_with_failure(int result, const struct error *error, struct buf *out)
{
    struct stage_reply reply = { .answer = result == -ERESTART ? STAGE_ANEW : STAGE_FAILED,
                                 .data = bytes_of(error->text) };
    stage_reply_pack(&reply, out);
}

void stage_serve(const struct stage_order *order, struct buf *reply)
{
    struct walk walk = { .direction = STAGE_IN,
                         .directory = order->ticket.directory,
                         .fence = order->mount_path };
    struct buf seals = { 0 }, data = { 0 };
    struct error error;
    int result = 0;
    switch (order->call.verb) {
    case STAGE_LIST:
        result = inputs_list(order, &walk, &seals, &error);
        break;
    case STAGE_READ:
        result = input_read(order, &data, &error);
        break;
    case STAGE_WRITE:
        result = results_write(order, &error);
        break;
    case STAGE_PLACE:
        result = results_place(order, &error);
        break;
    }
    if (result < 0)
        reply_with_failure(result, &error, reply);
    else
        stage_reply_pack(&(struct stage_reply){ STAGE_DONE, walk.entries, buf_bytes(&data) },
                         reply);
    walk_free(&walk);
    buf_free(&seals);
    buf_free(&data);
}
