/*
 * The mount's end of the link: a hub that workers dial. It owns the key, the sockets, the join
 * files, heartbeats, staging and the collection of spools, all under link/ in the state directory.
 *
 * Everything here is called on the loop, and only open waits for the disk. Arguments are borrowed
 * for the call. Callbacks come from the loop, never from within a call, and may call anything here
 * but close.
 */
#ifndef PILOTFS_LINK_H
#define PILOTFS_LINK_H

#include "pilotfs/wire.h"

struct link;

/* ---- For the service ---- */

struct link_options {
    const char *state_dir;  /* absolute */
    const char *mount_path; /* absolute; staging never reaches into it */
    const char *listen;     /* ADDR[:PORT], or NULL for every address */
    const char *advertise;  /* HOST, or NULL */
};

struct link_events {
    /*
     * A worker joins or rejoins. Fill in *welcome, whose strings must last until the callback's
     * caller returns to the loop or calls hello again; or fail with the sentence of the refusal.
     * The hub sends the answer, and closes any older connection of welcome->worker without an
     * event.
     */
    int (*hello)(void *context, const struct worker_hello *hello, struct welcome *welcome,
                 struct error *error);

    /*
     * OUTPUT, RESULT, LOG or BYE. After BYE the worker is disconnected, with no `away`. A spool is
     * replayed as hello, away, then these, and what is sent to its worker is dropped.
     */
    void (*message)(void *context, uint32_t worker, const struct message *message);

    /* Its connection ended. silent_ms of its worker_timeout have passed already. */
    void (*away)(void *context, uint32_t worker, int64_t silent_ms);

    /* Whether the worker is to be running this attempt now; a stale one may stage nothing. */
    bool (*is_current)(void *context, uint32_t worker, struct attempt_id attempt);

    /* Call synced once all that you have been told so far is on disk. One is out at a time. */
    void (*sync)(void *context);

    /* A sentence for `errors`: a worker of another version, a damaged spool. Rate-limited. */
    void (*notice)(void *context, const char *sentence);

    /*
     * Asked before hello, of a worker that would hold a descriptor. It fails as hello does, or with
     * -EAGAIN for the hub to hang up, so that the worker dials again. May be NULL.
     */
    int (*admit)(void *context, const struct worker_hello *hello, struct error *error);

    /*
     * Follows hello at once, for a worker that would miss part of a launch. Let it finish its
     * tasks, and give it no more. May be NULL.
     */
    void (*outdated)(void *context, uint32_t worker);

    /* Comes before hello, for such a worker that has no tasks. May be NULL. */
    void (*outdated_at_start)(void *context, uint32_t block);
};

typedef void link_done_fn(void *argument);

struct link_ops {
    /* Call it with the state directory's lease held. Workers are served once the loop runs. */
    int (*open)(struct uv_loop_s *loop, const struct link_options *options,
                const struct link_events *events, void *context, struct link **link,
                struct error *error);

    /*
     * Sends STOPPING to each worker and closes; no callback follows. The loop must run on for the
     * last writes, a few seconds at most. Close the providers first.
     */
    void (*close)(struct link *link);

    /*
     * STOP, SIGNAL, DROP, OUTPUT_ACK, RESULT_ACK or DISMISS. Messages of one loop turn leave in one
     * write. Returns false, and does nothing, if the worker is not connected.
     */
    bool (*send)(struct link *link, uint32_t worker, const struct message *message);

    /*
     * Likewise for START, whose start.launch and start.ticket the hub fills in. It also sends the
     * launch unless the worker has that id, and has the worker forget old ones.
     */
    bool (*start)(struct link *link, uint32_t worker, const struct launch *launch,
                  const struct message *start);

    /* Ends the connection of a worker that has been given up on, with no event. */
    void (*disconnect)(struct link *link, uint32_t worker);

    /*
     * Replays and deletes every spool that exists now, here and behind each relay that is up or
     * starting, then calls done. Call it at start, and before a worker is lost or a block gone.
     * Calls that overlap share their passes.
     */
    void (*collect)(struct link *link, link_done_fn *done, void *argument);
    void (*synced)(struct link *link);

    /* What sites/NAME/join shows. Adds nothing for a site that has not been published. */
    void (*join_text)(const struct link *link, uint32_t site, struct buf *out);
};

extern const struct link_ops link_ops;

/* ---- For clients: commands and attached mounts, whose frames the link only carries ---- */

struct peer;

/* A client's frames come between joined, which gives what to call it, and left. */
struct client_events {
    void *(*joined)(void *context, struct peer *peer, struct client_scope scope);
    void (*frame)(void *client, struct bytes frame);
    void (*left)(void *client); /* it may come from within any call that closes a connection */
};

/* Opens the port and writes the user's credential, which waits for the disk. Call it at start. */
void link_serve_clients(struct link *link, const struct client_events *events, void *context);

/* Adds the key of the clients that have that scope. It is the same at each mount. */
void link_client_key(const struct link *link, struct client_scope scope, struct buf *out);

void link_client_send(struct peer *peer, struct bytes frame);
void link_client_close(struct peer *peer); /* left comes within the call */

/* One that has not come through a relay then outlives the link, until it is closed. */
void link_client_keep(struct peer *peer);

/* ---- For providers ---- */

/* failure is NULL, or a sentence. */
typedef void link_result_fn(void *argument, const char *failure);

/*
 * Writes the site's join file. Do so for every site at each start, since its workers find the new
 * mount through it, and before the site's first block. needs_tcp opens the port; without it the
 * workers use a Unix socket. Sites behind a relay need none of this.
 */
void link_publish(struct link *link, uint32_t site, const char *name, bool needs_tcp,
                  link_result_fn *done, void *argument);
void link_unpublish(struct link *link, uint32_t site); /* no done follows for the site */

/* The argument of --join, which the caller frees. It is the same at each mount. */
char *link_join_path(const struct link *link, uint32_t site);

/*
 * A relay is `pilotfs-worker --relay` on another host, reached through a command's stdin and
 * stdout. It listens there, writes the join file there, carries the workers' encrypted streams, and
 * hands over their spools. It ends when its stdin does.
 */
struct relay;

#define RELAY_DESCRIPTORS 2

struct relay_options {
    char *const *argv; /* such as ssh HOST 'exec WORKER --relay'; looked up in PATH */
    const char *site;
    const char *join_path; /* on that host, absolute or from the command's directory there */
    bool loopback_only;    /* its workers run on that very host */
};

struct relay_events {
    void (*up)(void *context); /* the join file is written */

    /* It could not start, ended or fell silent; why quotes its stderr. The relay is freed. */
    void (*down)(void *context, const char *why);
};

/* Spools go in the folder JOIN_PATH.spool. Both folders are made if need be. */
struct relay *link_relay_open(struct link *link, const struct relay_options *options,
                              const struct relay_events *events, void *context);
void link_relay_close(struct relay *relay); /* no event follows */

#endif
