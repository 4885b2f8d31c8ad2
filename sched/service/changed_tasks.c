/* Which tasks have had a key set for them alone, so that no other start has to ask the store. */
#include "sched/service/private.h"

struct changed_run {
    uint32_t job;
    uint64_t run;
    struct positions tasks;
    UT_hash_handle hh;
};

static struct changed_run *changed_run_find(const struct service *service, uint32_t job)
{
    struct changed_run *changed;
    HASH_FIND(hh, service->changed_tasks, &job, sizeof job, changed);
    return changed;
}

struct positions changed_tasks_of(const struct service *service, uint64_t run)
{
    const struct changed_run *changed = changed_run_find(service, run_job(run));
    return changed && changed->run == run ? changed->tasks : (struct positions){ 0 };
}

static int task_compare(const void *a, const void *b)
{
    uint32_t first = *(const uint32_t *)a, second = *(const uint32_t *)b;
    return COMPARE(first, second);
}

bool changed_tasks_have(const struct service *service, uint64_t run, uint32_t task)
{
    struct positions tasks = changed_tasks_of(service, run);
    return tasks.count && bsearch(&task, tasks.items, tasks.count, sizeof task, task_compare);
}

void changed_tasks_add(struct service *service, uint64_t run, uint32_t task)
{
    if (changed_tasks_have(service, run, task))
        return;
    struct changed_run *changed = changed_run_find(service, run_job(run));
    if (!changed) {
        changed = xcalloc(1, sizeof *changed);
        changed->job = run_job(run);
        HASH_ADD(hh, service->changed_tasks, job, sizeof changed->job, changed);
    }
    /* Only a job's latest run starts tasks, and it is restored last. */
    if (changed->run != run)
        changed->tasks.count = 0;
    changed->run = run;
    uint32_t *slot = VEC_PUSH(&changed->tasks);
    for (; slot > changed->tasks.items && slot[-1] > task; slot--)
        *slot = slot[-1];
    *slot = task;
}

void changed_tasks_forget_job(struct service *service, uint32_t job)
{
    struct changed_run *changed = changed_run_find(service, job);
    if (!changed)
        return;
    HASH_DEL(service->changed_tasks, changed);
    free(changed->tasks.items);
    free(changed);
}

void changed_tasks_free(struct service *service)
{
    while (service->changed_tasks)
        changed_tasks_forget_job(service, service->changed_tasks->job);
}
