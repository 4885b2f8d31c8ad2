/* The random sites that users write. */
#include "tests/sim/sim.h"

#include <stdio.h>

static void site_invent(struct sim *sim, struct sim_site *site)
{
    site->rack = PICK(sim, "r1", "r2");
    site->node.cpus = 2 << sim_below(sim, 2);
    site->node.gpus = sim_chance(sim, 25) ? 2 : 0;
    site->node.memory_bytes = 8 * GIB;
    site->max_blocks = 1 + (int)sim_below(sim, 3);
    site->granularity = sim_chance(sim, 20) ? 2 : 1;
    site->max_nodes = site->granularity * (1 + (int)sim_below(sim, 2));
    site->max_time_ms = (10 + 40 * sim_below(sim, 3)) * MINUTE_MS;
    site->max_node_hours = sim_chance(sim, 15) ? 3 : 0;
    site->is_queue_limited = sim_chance(sim, 45);
    site->hides_limits = site->is_queue_limited && sim_chance(sim, 60);
    site->refuses_late = sim_chance(sim, 50);
    site->shares_nodes = site->is_queue_limited && sim_chance(sim, 60);
    site->demands_key = sim_chance(sim, 4);
    if (site->is_queue_limited && site->granularity == 1 && sim_chance(sim, 40))
        site->block_cpus = 1 + (int)sim_below(sim, 3);
    if (sim_chance(sim, 25)) {
        site->closure.start_ms = sim_now(sim) + sim_below(sim, HOUR_MS);
        site->closure.end_ms = site->closure.start_ms + sim_below(sim, 2 * HOUR_MS);
    }

    struct buf *text = &site->text;
    buf_printf(text, "provider = slurm\nmax_blocks = %d\nmax_nodes = %d\nnode_granularity = %d\n",
               site->max_blocks, site->max_nodes * (site->is_queue_limited ? 2 : 1),
               site->granularity);
    if (!site->is_queue_limited)
        buf_printf(text, "max_time = %s\ncpus_per_node = %d\nmemory_per_node = 8G\n",
                   duration_word(site->max_time_ms).text, site->node.cpus);
    if (site->node.gpus)
        buf_printf(text, "gpus_per_node = %d\n", site->node.gpus);
    if (site->max_node_hours)
        buf_printf(text, "max_node_hours = %g\n", site->max_node_hours);
    buf_puts(text, PICK(sim, "", "", "job_throttle = 2\n", "parallelism = 0.5\n",
                        "idle_timeout = 5s\n", "overallocation = 2\n", "overallocation = 1\n"));
    buf_printf(text, "[attributes]\nrack = %s\n", site->rack);
}

void sites_invent(struct sim *sim)
{
    sim->site_count = 1 + (int)sim_below(sim, MAX_SIM_SITES);
    for (int i = 0; i < sim->site_count; i++) {
        snprintf(sim->sites[i].name, sizeof sim->sites[i].name, "s%c", '0' + i);
        site_invent(sim, &sim->sites[i]);
        sim_trace(sim, "site s%d, of %d cpus and %s:\n%s", i, sim->sites[i].node.cpus,
                  duration_word(sim->sites[i].max_time_ms).text, sim->sites[i].text.data);
    }
    for (int i = 0; i < MAX_SIM_NAMES; i++)
        snprintf(sim->jobs[i].name, sizeof sim->jobs[i].name, "%c", 'a' + i);
}

void site_write(struct sim *sim, const struct sim_site *site)
{
    struct site_file file = { .id = service_new_site_id(sim->service),
                              .name = site->name,
                              .text = buf_bytes(&site->text) };
    struct error error;
    if (core_site_put(mount_core(sim), sim_now(sim), &file, &error))
        sim_fail(sim, "site %s is refused: %s", site->name, error.text);
}

/* Those that the mount lacks: all at first, and later those that were removed or not committed. */
void sites_write(struct sim *sim)
{
    struct site_info info;
    for (int i = 0; i < sim->site_count; i++) {
        if (!core_site_named(sim->core, sim_now(sim), sim->sites[i].name, &info))
            site_write(sim, &sim->sites[i]);
    }
}

struct sim_site *site_with_id(struct sim *sim, uint32_t id)
{
    struct site_info info;
    return core_site(sim->core, sim_now(sim), id, &info) ? &sim->sites[info.name[1] - '0'] : NULL;
}
