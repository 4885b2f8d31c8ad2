/* The disk, whose syncs fail as those of NFS do: the data is dropped, and the next one succeeds. */
#include "tests/sim/sim.h"
#include "tests/unit/failing_disk.h"

void disk_begin(void)
{
    failing_disk = (struct failing_disk){ .error = EDQUOT, .only_syncs = true, .drops = true };
}

/* If a retry were believed, the next restart would lack commits that the checks know of. */
void disk_maybe_sync(struct sim *sim)
{
    if (!sim_chance(sim, 10))
        return;
    if (sim_fault(sim, 30)) {
        sim_trace(sim, "syncs fail");
        failing_disk.fail_at = 1;
        for (int64_t tries = 1 + sim_below(sim, 3); tries--;)
            if (journal_sync(sim->journal) != -EDQUOT)
                sim_fail(sim, "a sync that failed is believed");
        if (journal_commit(sim->journal, &(struct writes){ 0 }) != -EDQUOT)
            sim_fail(sim, "a commit is acknowledged after a sync has failed");
        failing_disk.fail_at = 0;
    }
    journal_must(sim, journal_sync(sim->journal));
}
