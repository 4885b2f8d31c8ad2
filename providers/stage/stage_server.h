/* The mount's side of staging, as blocking code. It trusts nothing in a call but its own seals. */
#ifndef PROVIDERS_LINK_STAGE_SERVER_H
#define PROVIDERS_LINK_STAGE_SERVER_H

#include "providers/stage/stage.h"

struct stage_order {
    struct key secret;
    const char *mount_path;
    const char *ledger; /* the folder that names each gathering */

    /* Differs with each mount: a power cut may have taken what the last one had not synced. */
    uint64_t epoch;
    struct ticket ticket; /* its seal has been checked */
    struct stage_call call;
};

/* Adds the packed reply. */
void stage_serve(const struct stage_order *order, struct buf *reply);

/* The parts of it that deal with results. -ERESTART stands for STAGE_ANEW. */
int results_write(const struct stage_order *order, struct error *error);
int results_place(const struct stage_order *order, struct error *error);

#endif
