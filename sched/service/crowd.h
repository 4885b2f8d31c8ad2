/* Which workers the mount has descriptors for. A seat is the descriptor of one worker's link. */
#ifndef PILOTFS_SERVICE_CROWD_H
#define PILOTFS_SERVICE_CROWD_H

#include "pilotfs/link.h"

struct service;

int64_t watches_count(const struct service *service); /* watches.c */

struct crowd *crowd_new(void); /* free() frees it */

/* The service's worker_events, with the crowd's admit. */
const struct link_events *crowd_link_events(const struct crowd *crowd);

/* The provider_events count_seats and lacks_seats. */
int64_t crowd_count_seats(void *service, int64_t wanted);
const char *crowd_note(void *service);

#endif
