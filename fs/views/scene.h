/* A subject as the core knows it at one moment. It is valid until the loop goes on. */
#ifndef PILOTFS_FS_VIEWS_SCENE_H
#define PILOTFS_FS_VIEWS_SCENE_H

#include "fs/views/view.h"
#include "pilotfs/service.h"

#include <bsd/sys/queue.h>

struct views {
    struct service *service;
    int64_t mounted_ms;
    struct reporter *reporter;
    LIST_HEAD(, output) joined_outputs;
};

struct scene {
    struct views *views;
    struct service *service;
    const struct core *core;
    int64_t now_ms;
    struct subject subject;

    const char *state; /* NULL for the root */
    int64_t since_ms;  /* its latest known change of state */
    bool is_ended;

    union {
        struct summary summary;
        struct job_info job; /* also of a task */
        struct worker_info worker;
        struct block_info block;
        struct site_info site;
    };
    struct task_info task;
};

/* False if the subject is gone. */
bool scene_find(struct views *views, struct subject subject, struct scene *scene);

/* The task that a job's or a task's files speak of; ALL_TASKS for a job of several. */
uint32_t scene_task(const struct scene *scene);

#endif
