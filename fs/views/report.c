/*
 * When report.html is made. Every `ls -l` of the root needs its size, and making it reads the whole
 * history, so readers share one making, and a page that was costly is served for a while.
 */
#include "fs/views/report.h"

#include "fs/views/takers.h"

#include <stdlib.h>
#include <string.h>

#define CHEAP_MS 250     /* a page made faster than this is made anew after any change */
#define LIFE_PER_COST 20 /* so a slower one takes at most a twentieth of the store's time */
#define UNCHANGED_LIFE_MS (10 * SECOND_MS)

struct reporter {
    struct views *views;
    VEC(struct snapshot *) waiting;
    struct buf page;
    int64_t begun_ms, made_ms;
    struct summary summary; /* as it was when the page was begun */
};

struct reporter *reporter_new(struct views *views)
{
    struct reporter *reporter = xcalloc(1, sizeof *reporter);
    reporter->views = views;
    return reporter;
}

void reporter_free(struct reporter *reporter)
{
    free(reporter->waiting.items);
    buf_free(&reporter->page);
    free(reporter);
}

static void page_give(const struct reporter *reporter, struct snapshot *snapshot, int status)
{
    buf_add(&snapshot->text, reporter->page.data, reporter->page.len);
    snapshot->mtime_ms = reporter->made_ms;
    snapshot_finish(snapshot, status);
}

static void survey_made(void *context, int status, struct survey *survey)
{
    struct reporter *reporter = context;
    struct scene scene;
    scene_find(reporter->views, (struct subject){ .kind = OBJECT_ROOT }, &scene);
    reporter->made_ms = scene.now_ms;
    if (status == 0)
        report_page_add(&scene, survey, &reporter->page);
    /* One that asks again from its callback joins the list, and is served by this loop. */
    for (size_t i = 0; i < reporter->waiting.count; i++)
        page_give(reporter, reporter->waiting.items[i], status);
    reporter->waiting.count = 0;
}

static bool page_is_fresh(const struct reporter *reporter, const struct scene *scene)
{
    const struct summary *now = &scene->summary, *then = &reporter->summary;
    /* A page that is copied away once the work is over must tell of all of it. */
    if (!now->tasks[STATE_RUNNING] && memcmp(now->tasks, then->tasks, sizeof now->tasks) != 0)
        return false;
    int64_t cost_ms = reporter->made_ms - reporter->begun_ms;
    int64_t life_ms = cost_ms < CHEAP_MS ? 0 : LIFE_PER_COST * cost_ms;
    if (now->version == then->version)
        life_ms += UNCHANGED_LIFE_MS;
    return reporter->page.len && scene->now_ms < reporter->made_ms + life_ms;
}

void report_take(const struct scene *scene, struct snapshot *snapshot)
{
    struct reporter *reporter = scene->views->reporter;
    if (page_is_fresh(reporter, scene)) {
        page_give(reporter, snapshot, 0);
        return;
    }
    *VEC_PUSH(&reporter->waiting) = snapshot;
    if (reporter->waiting.count > 1)
        return;
    buf_clear(&reporter->page);
    reporter->begun_ms = scene->now_ms;
    reporter->summary = scene->summary;
    survey_start(scene->views, survey_made, reporter);
}
