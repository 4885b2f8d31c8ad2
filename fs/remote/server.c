/*
 * Clients, their open files, and the running of their calls. A call is a series of steps, with a
 * request to the tree between each two. No step runs within an answer, where the tree is not ready
 * for another request.
 *
 * A client that has left, or whose scheduler stops, lets its calls end, and then its files are
 * closed as those of a process that was killed.
 */
#include "fs/remote/serving.h"
#include "schema/calls.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define MAX_CALLS_A_CLIENT 65536

/* ---- Open files ---- */

static void inodes_forget(struct tree *tree, struct inodes *inodes)
{
    VEC_FOREACH(inode, inodes)
        tree_forget(tree, *inode, 1);
    free(inodes->items);
}

void call_release_file(struct served_call *served)
{
    struct client_file *file = served->file;
    served->reply.handle = 0;
    if (file->is_released)
        return;
    file->is_released = true;
    HASH_DEL(served->client->files, file);
    if (file->call_count > 1)
        return;
    tree_release(file->handle);
    file->handle = NULL;
}

static void file_drop(struct tree *tree, struct client_file *file)
{
    if (!file || --file->call_count > 0 || !file->is_released)
        return;
    if (file->handle)
        tree_release(file->handle);
    inodes_forget(tree, &file->held);
    origin_free(&file->opener.origin);
    free(file->draft);
    free(file);
}

/* ---- The life of a call ---- */

static struct served_call *call_new(struct client *client)
{
    struct served_call *served = xcalloc(1, sizeof *served);
    served->client = client;
    arena_init(&served->arena);
    LIST_INSERT_HEAD(&client->calls, served, in_client);
    client->call_count++;
    client->server->call_count++;
    return served;
}

static void client_reply(struct client *client, const struct reply *reply)
{
    if (!client->send)
        return;
    struct buf frame = { 0 };
    reply_encode(reply, &frame);
    client->send(client->context, buf_bytes(&frame));
    buf_free(&frame);
}

static void client_wind_down(struct client *client);

static void call_end(struct served_call *served)
{
    struct client *client = served->client;
    served->reply.id = served->call.id;
    served->reply.sentence = served->error.text[0] ? served->error.text : NULL;
    served->reply.name = served->name;
    served->reply.data = buf_bytes(&served->data);
    if (served->call.id)
        client_reply(client, &served->reply);
    file_drop(client->server->tree, served->file);
    inodes_forget(client->server->tree, &served->held);
    LIST_REMOVE(served, in_client);
    client->call_count--;
    client->server->call_count--;
    origin_free(&served->call.caller.origin);
    reply_free(&served->reply);
    arena_free(&served->arena);
    buf_free(&served->frame);
    buf_free(&served->data);
    buf_free(&served->path);
    free(served->name);
    free(served);
    client_wind_down(client);
}

static uint64_t errors_end(const struct served_call *served)
{
    struct log_window log = service_log(served->client->server->service, LOG_ERRORS);
    return log.dropped_bytes + log.text.len;
}

static void call_run(struct served_call *served)
{
    served->is_running = true;
    while (served->next && !served->awaits_tree) {
        call_step_fn *step = served->next;
        served->next = NULL;
        served->errors_end = errors_end(served);
        step(served);
    }
    served->is_running = false;
    if (!served->awaits_tree)
        call_end(served);
}

static void steps_take(struct server *server)
{
    for (struct served_call *served; (served = TAILQ_FIRST(&server->answered));) {
        TAILQ_REMOVE(&server->answered, served, in_answered);
        call_run(served);
    }
    uv_idle_stop(&server->stepper);
    uv_check_stop(&server->early_stepper);
}

static void on_steps_due(uv_idle_t *stepper)
{
    steps_take(CONTAINER_OF(stepper, struct server, stepper));
}

static void on_polled(uv_check_t *stepper)
{
    steps_take(CONTAINER_OF(stepper, struct server, early_stepper));
}

static void call_go_on(struct served_call *served)
{
    struct server *server = served->client->server;
    served->awaits_tree = false;
    served->parked = NULL;
    if (served->is_running)
        return;
    TAILQ_INSERT_TAIL(&server->answered, served, in_answered);
    uv_idle_start(&server->stepper, on_steps_due);
    uv_check_start(&server->early_stepper, on_polled);
}

static void on_names_fetched(void *context)
{
    struct served_call *served = context;
    served->awaits_names = false;
    call_go_on(served);
}

bool call_lacks_names(struct served_call *served, const char *name, uint64_t cookie)
{
    struct tree *tree = served->client->server->tree;
    if (!tree_lacks_names(tree, served->target.st_ino, name, cookie))
        return false;
    served->awaits_tree = served->awaits_names = true;
    served->next = call_start;
    tree_fetch_names(tree, served->target.st_ino, on_names_fetched, served);
    return true;
}

/* The tree writes a refusal to `errors` just before it answers, so it is the last line there. */
bool call_fail(struct served_call *served, int status)
{
    if (served->reply.failure || served->awaits_names)
        return false;
    served->reply.failure = -status;
    if (status == -EINTR || errors_end(served) == served->errors_end)
        return false;
    struct bytes log = service_log(served->client->server->service, LOG_ERRORS).text;
    const char *end = log.data + log.len - 1, *line = memrchr(log.data, '\n', log.len - 1);
    const char *time_end = strchr(line ?: log.data, ' ');
    if (time_end)
        error_set(&served->error, -status, "%.*s", (int)(end - time_end - 1), time_end + 1);
    return false;
}

bool call_refuse(struct served_call *served, int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(served->error.text, sizeof served->error.text, format, args);
    va_end(args);
    served->reply.failure = code;
    return false;
}

void call_interrupt(struct served_call *served)
{
    served->is_interrupted = true;
    if (served->parked)
        tree_interrupt(served->parked);
}

/* ---- The transport ---- */

static void on_status(void *context, int status)
{
    struct served_call *served = context;
    if (status < 0)
        call_fail(served,
                  status == -EINTR && served->client->server->is_draining ? -ENOTCONN : status);
    call_go_on(served);
}

static void on_data(void *context, struct bytes data)
{
    struct served_call *served = context;
    buf_add(&served->data, data.data, data.len);
    call_go_on(served);
}

static void on_written(void *context, size_t len)
{
    struct served_call *served = context;
    served->reply.len = len;
    call_go_on(served);
}

struct attributes attributes_from(const struct stat *facts)
{
    return (struct attributes){ facts->st_ino, facts->st_size, facts->st_mode,
                                facts->st_mtim.tv_sec * SECOND_NS + facts->st_mtim.tv_nsec };
}

static void on_attributes(void *context, const struct stat *facts)
{
    struct served_call *served = context;
    served->reply.attributes = attributes_from(facts);
    call_go_on(served);
}

/* The file takes over the inodes of the call's walk. */
static bool on_opened(void *context, struct handle *handle, const struct stat *created,
                      bool needs_flush)
{
    struct served_call *served = context;
    struct client *client = served->client;
    struct client_file *file = served->file = xmalloc(sizeof *file);
    *file = (struct client_file){
        .id = ++client->files_opened,
        .handle = handle,
        .inode = (created ?: &served->target)->st_ino,
        .held = served->held,
        .writes = needs_flush,
        .call_count = 1,
        .opener = { .thread = served->call.caller.thread, .process = served->call.caller.process },
        .folder = served->target.st_ino,
    };
    served->held = (struct inodes){ 0 };
    HASH_ADD(hh, client->files, id, sizeof file->id, file);
    if (created) {
        *VEC_PUSH(&file->held) = file->inode;
        served->reply.attributes = attributes_from(created);
    }
    served->reply.handle = file->id;
    served->reply.needs_flush = needs_flush;
    served->reply.grows = tree_file_grows(client->server->tree, file->inode);
    call_go_on(served);
    return true;
}

/* Above every number that the kernel of this host gives. */
static int64_t caller_number_here(const struct served_call *served, uint32_t number)
{
    return (int64_t)served->client->serial << 32 | number;
}

static int64_t ask_process(void *context)
{
    const struct served_call *served = context;
    return caller_number_here(served, served->call.caller.process);
}

static uint64_t ask_process_number(void *context)
{
    const struct served_call *served = context;
    return served->call.caller.number;
}

static bool ask_is_killed(void *context)
{
    const struct served_call *served = context;
    return served->call.caller.is_killed;
}

static int ask_origin(void *context, struct origin *origin, struct error *error)
{
    const struct served_call *served = context;
    const struct caller *caller = &served->call.caller;
    if (caller->failure)
        return error_set(error, caller->failure, "%s", caller->sentence ?: "");
    if (!caller->has_origin && served->file)
        caller = &served->file->opener;
    const struct origin *told = &caller->origin;
    *origin = (struct origin){
        .process = caller->number,
        .program = xstrdup(told->program),
        .is_shell = told->is_shell,
        .cwd = told->cwd && told->cwd[0] == '/' ? xstrdup(told->cwd) : NULL,
        .is_start_chosen = told->is_start_chosen,
        .scope = served->client->scope,
    };
    buf_add(&origin->environment, buf_text(&told->environment), told->environment.len);
    return 0;
}

static bool watch_interrupt(void *context, struct tree_request *req)
{
    struct served_call *served = context;
    served->parked = req;
    return !served->is_interrupted;
}

struct tree_request *call_ask(struct served_call *served, uint64_t inode, call_step_fn *next)
{
    static const struct transport transport = {
        .status = on_status,
        .data = on_data,
        .written = on_written,
        .attributes = on_attributes,
        .opened = on_opened,
        .process = ask_process,
        .process_number = ask_process_number,
        .is_killed = ask_is_killed,
        .origin = ask_origin,
        .watch_interrupt = watch_interrupt,
    };
    served->next = next;
    served->awaits_tree = true;
    return tree_request_new(served->client->server->tree, &transport, served,
                            caller_number_here(served, served->call.caller.thread), inode);
}

/* ---- Clients ---- */

struct client *client_join(struct server *server, client_send_fn *send, void *context)
{
    struct client *client = xmalloc(sizeof *client);
    *client = (struct client){
        .server = server,
        .serial = server->clients_joined++ % INT32_MAX + 1,
        .send = send,
        .context = context,
    };
    LIST_INSERT_HEAD(&server->clients, client, in_server);
    return client;
}

static void client_wind_down(struct client *client)
{
    if (client->call_count || (client->send && !client->server->is_draining))
        return;
    for (struct client_file *file = client->files; file; file = file->hh.next) {
        struct served_call *served = call_new(client);
        served->file = file;
        file->call_count++;
        served->next = file_abandon;
        call_go_on(served);
    }
    if (client->send || client->call_count)
        return;
    client_unwatch(client);
    LIST_REMOVE(client, in_server);
    free(client);
}

static void client_give_up_calls(struct client *client)
{
    struct served_call *served;
    LIST_FOREACH(served, &client->calls, in_client)
        call_interrupt(served);
    client_wind_down(client);
}

void client_leave(struct client *client)
{
    client->send = NULL;
    client->peer = NULL;
    client_give_up_calls(client);
}

static void take_interrupt(struct served_call *served)
{
    struct served_call *other;
    LIST_FOREACH(other, &served->client->calls, in_client)
        if (other->call.id == served->call.id)
            call_interrupt(other);
    served->call.id = 0;
}

static void take_stop_order(struct served_call *served)
{
    struct client *client = served->client;
    client->stop_call = served->call.id;
    served->call.id = 0;
    if (client->peer)
        link_client_keep(client->peer);
    client->server->on_stop_order(client->server->context, served->call.flags & CALL_CANCELS);
}

static void call_admit(struct served_call *served)
{
    struct client *client = served->client;
    struct call *call = &served->call;
    if (!call_decode(buf_bytes(&served->frame), call, &served->arena) ||
        call->data.len > MAX_CALL_BYTES)
        call_refuse(served, EBADMSG, "the scheduler cannot read this call");
    else if (call->kind == CALL_INTERRUPT)
        take_interrupt(served);
    else if (call->kind == CALL_STOP && client_is_user(client))
        take_stop_order(served);
    else if (client->server->is_draining)
        call_refuse(served, ENOTCONN, "it is stopping");
    else if (call->kind >= CALL_KIND_COUNT)
        call_refuse(served, ENOSYS, "the scheduler is older than this command; start it again");
    else if (client->call_count + HASH_COUNT(client->files) > MAX_CALLS_A_CLIENT &&
             call->kind != CALL_RELEASE)
        call_refuse(served, EMFILE, "this client has too many open files");
    else if (client_is_user(client) || scope_admit(served))
        call_start(served);
}

void client_take(struct client *client, struct bytes frame)
{
    struct served_call *served = call_new(client);
    buf_add(&served->frame, frame.data, frame.len);
    served->next = call_admit;
    call_run(served);
}

/* ---- The link ---- */

static void send_on_link(void *peer, struct bytes frame)
{
    link_client_send(peer, frame);
}

static void *on_joined(void *server, struct peer *peer, struct client_scope scope)
{
    struct client *client = client_join(server, send_on_link, peer);
    client->peer = peer;
    client->scope = scope;
    return client;
}

static void on_frame(void *client, struct bytes frame)
{
    client_take(client, frame);
}

static void on_left(void *client)
{
    client_leave(client);
}

void server_listen(struct server *server)
{
    static const struct client_events events = { on_joined, on_frame, on_left };
    link_serve_clients(service_link(server->service), &events, server);
}

/* ---- Starting and stopping ---- */

struct server *server_new(uv_loop_t *loop, struct service *service, struct tree *tree,
                          stop_order_fn *on_stop_order, void *context)
{
    struct server *server = xmalloc(sizeof *server);
    *server = (struct server){
        .service = service, .tree = tree, .on_stop_order = on_stop_order, .context = context
    };
    TAILQ_INIT(&server->answered);
    uv_idle_init(loop, &server->stepper);
    uv_check_init(loop, &server->early_stepper);
    service_observe_output(service, watches_tell, server);
    return server;
}

void server_drain(struct server *server)
{
    server->is_draining = true;
    struct client *client, *next;
    LIST_FOREACH_SAFE(client, &server->clients, in_server, next)
        client_give_up_calls(client);
}

bool server_is_busy(const struct server *server)
{
    return server->call_count > 0;
}

void server_close(struct server *server)
{
    uv_close((uv_handle_t *)&server->stepper, NULL);
    uv_close((uv_handle_t *)&server->early_stepper, NULL);
    service_observe_output(server->service, NULL, NULL);
}

void server_answer_stop(struct server *server, int status, const struct error *error)
{
    struct client *client, *next;
    LIST_FOREACH_SAFE(client, &server->clients, in_server, next) {
        if (!client->stop_call)
            continue;
        client_reply(client, &(struct reply){ .id = client->stop_call,
                                              .failure = -status,
                                              .sentence = status ? error->text : NULL });
        client->stop_call = 0;
        if (client->peer)
            link_client_close(client->peer);
    }
}

void server_free(struct server *server)
{
    free(server);
}
