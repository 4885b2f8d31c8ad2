/* The core on the virtual cluster, whose blocks and tasks a test steps by hand. */
#ifndef TESTS_RIG_H
#define TESTS_RIG_H

#include "sched/virtual/cluster.h"

#include <setjmp.h>
#include <stdarg.h>

#include <cmocka.h>

struct rig_attempt {
    struct attempt_id id;
    uint32_t worker;
    int64_t started_ms, walltime_ms;
};

struct rig {
    union {
        struct cluster cluster;
        int64_t now_ms; /* the cluster's first member */
    };
    struct core *core;
    int64_t wake_ms;
    bool (*obey)(struct link *link, uint32_t worker, const struct message *order);

    /* What the world is like. */
    struct node_size node;    /* what each worker finds */
    struct queue_facts facts; /* what batch systems tell; nothing unless is_default */
    const char *prompt_site;  /* its blocks start at once; the others' wait for rig_start_block */
    int64_t task_ms;          /* how long a task takes; 0: until the test ends it */
    bool grants_parts;        /* a block that asks for part of a node gets only that */
    bool is_deaf;             /* workers act on no order to stop a task or to leave */

    /* What has happened. */
    struct buf requests; /* "site/queue 2x52m@host", with a comma between blocks */
    struct buf log, text;
    uint32_t blocks, stops;
    VEC(struct rig_attempt) running;
};

int rig_set_up(void **state);
int rig_tear_down(void **state);
#define RIG_TEST(test) cmocka_unit_test_setup_teardown(test, rig_set_up, rig_tear_down)

/* Each of these lets the core and the cluster settle. */
void rig_pass(struct rig *rig, int64_t ms);
void rig_site(struct rig *rig, const char *name, const char *text);
void rig_site_verb(struct rig *rig, const char *name, const char *line);
void rig_job(struct rig *rig, const char *name, const char *keys);
void rig_script(struct rig *rig, const char *name, const char *options); /* of #SBATCH */
void rig_job_verb(struct rig *rig, const char *name, const char *line);
void rig_start_block(struct rig *rig, uint32_t block, int64_t startup_ms);
void rig_refuse_block(struct rig *rig, uint32_t block, const char *words);
void rig_tell(struct rig *rig, uint32_t block, struct block_news news);
void rig_tell_facts(struct rig *rig, const char *site); /* again, once the test has changed them */
void rig_join_by_hand(struct rig *rig, const char *site, const char *host, int64_t time_left_ms);
void rig_end_attempt(struct rig *rig, size_t position, enum reason reason);
void rig_end_attempt_as(struct rig *rig, size_t position, struct outcome outcome);

/* The blocks requested since the last call, once a burst of submissions is over. */
const char *rig_requests(struct rig *rig);

struct job_info rig_job_info(const struct rig *rig, const char *name);
struct site_info rig_site_info(const struct rig *rig, const char *name);
struct block_info rig_block_info(const struct rig *rig, uint32_t block);
struct worker_info rig_worker_info(const struct rig *rig, uint32_t worker);
struct summary rig_summary(const struct rig *rig);

/* Valid until the next of these three. */
const char *rig_why_job(struct rig *rig, const char *name);
const char *rig_why_site(struct rig *rig, const char *name);
const char *rig_plan(struct rig *rig, const char *name);

#define assert_says(text, part)                              \
    do {                                                     \
        const char *said = (text);                           \
        if (!strstr(said, part))                             \
            fail_msg("\"%s\" is not in:\n%s", (part), said); \
    } while (0)

#endif
