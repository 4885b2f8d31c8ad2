/*
 * Providers get blocks from this machine, from ssh hosts and from batch systems, and watch them.
 * They keep each block's script and log under blocks/ in the state directory, and publish each
 * site's join file through the link.
 *
 * Everything here is called on the loop, and only open waits for the disk. Arguments are borrowed
 * for the call. Callbacks come from the loop, never from within a call, and may call anything here
 * but close.
 */
#ifndef PILOTFS_PROVIDER_H
#define PILOTFS_PROVIDER_H

#include "pilotfs/inspect.h"

struct link;
struct providers;
struct uv_loop_s;

struct provider_options {
    const char *state_dir; /* absolute */
    struct link *link;
};

/* The first three are for core_site_learn, core_site_note and core_block_update. */
struct provider_events {
    void (*site_learned)(void *context, uint32_t site, const struct queue_facts *queues,
                         size_t count);
    void (*site_noted)(void *context, uint32_t site, const char *note);

    /* Only changes are told. Nothing follows BATCH_GONE, unless the block is cancelled again. */
    void (*block_updated)(void *context, uint32_t block, const struct block_news *news);

    /* For core_block_shrunk, after block_change has shown more returned_hosts. */
    void (*block_shrunk)(void *context, uint32_t block, int nodes, const char *refusal);

    /* How many descriptors, up to wanted, no worker or relay holds or will come back for. */
    int64_t (*free_descriptors)(void *context, int64_t wanted);

    /* A block or a relay must wait for those. Gives the sentence that says so. */
    const char *(*descriptor_shortage)(void *context);
};

/* status is 0 or a negative errno. text is valid during the call. */
typedef void provider_text_fn(void *context, int status, struct bytes text);

struct provider_ops {
    /* Call it with the state directory's lease held, and no folder of the mount in PATH. */
    int (*open)(struct uv_loop_s *loop, const struct provider_options *options,
                const struct provider_events *events, void *context, struct providers **providers,
                struct error *error);

    /*
     * Blocks carry on, and so does a submission under way, which the next mount finds. No event
     * follows, but reads are still answered. The loop must run on for the handles to close.
     */
    void (*close)(struct providers *providers);

    /*
     * For EFFECT_SITE_CHANGED, and for each site at start. site_learned follows, unless the site is
     * removed or has no spec.
     */
    void (*site_change)(struct providers *providers, const struct site_info *site);

    /* For EFFECT_SUBMIT_BLOCK. A failure is BATCH_REFUSED. */
    void (*submit)(struct providers *providers, const struct block_info *block, bool repeated);

    /*
     * At start, for each block that is_at_provider, before the link's first collect. Its effects
     * may come before or after; a block that has no batch_id yet waits for them.
     */
    void (*adopt)(struct providers *providers, const struct block_info *block);

    /* For EFFECT_CANCEL_BLOCK, of any block. It is tried until BATCH_GONE can be told. */
    void (*cancel)(struct providers *providers, const struct block_info *block);

    /*
     * A worker of the block has joined or departed, or it is being ended and its last task is over.
     * While it has no worker, its words quote its log. While its tasks may be using their grace, a
     * cancel is not repeated.
     */
    void (*block_change)(struct providers *providers, const struct block_info *block);

    /* For EFFECT_FORGET_BLOCK. */
    void (*forget)(struct providers *providers, uint32_t block);

    /* One of its workers has left, or its link has dropped: ask about it soon. Rate-limited. */
    void (*poll_soon)(struct providers *providers, uint32_t block);

    /* What was submitted, and the end of the pilot's output. Empty if there is none. */
    void (*read_script)(struct providers *providers, uint32_t block, provider_text_fn *give,
                        void *context);
    void (*read_log)(struct providers *providers, uint32_t block, provider_text_fn *give,
                     void *context);

    /* Either of those, with no providers open. It blocks, and gives 0 or a negative errno. */
    int (*read_unserved)(const char *state_dir, uint32_t block, bool is_script, struct buf *text);

    /* Whether this process runs in a batch job, for the provider `allocation`. It may be NULL. */
    bool (*has_allocation)(void);
};

extern const struct provider_ops provider_ops;

#endif
