/*
 * The lease: which process may use a state directory. It needs neither locks nor agreeing clocks,
 * since the directory may be on NFS or Lustre and its users on different hosts.
 */
#ifndef SCHED_STORE_LEASE_H
#define SCHED_STORE_LEASE_H

#include "pilotfs/store.h"

#define LEASE_RENEW_MS (5 * SECOND_MS)
#define LEASE_EXPIRY_MS (4 * LEASE_RENEW_MS)

struct lease {
    int directory; /* both borrowed */
    const char *path;
    uint64_t number; /* 0: not held */
    int64_t renewed_ms;
    int lock; /* a descriptor, or -1 */
};

/* It never goes back, and goes on while the machine sleeps. */
#define LEASE_CLOCK CLOCK_BOOTTIME

int lease_take(struct lease *lease, int directory, const char *path, const char *mount_path,
               struct error *error);

/* Does nothing until a renewal is due. Fails with -ESTALE if the lease has been taken over. */
int lease_renew(struct lease *lease, struct error *error);
void lease_release(struct lease *lease);

/* Fills in all but the jobs. */
int lease_glance(int directory, struct state_glance *glance);

#endif
