/* What this node is, and how much of it the worker was granted. */
#ifndef WORKER_NODE_H
#define WORKER_NODE_H

#include "pilotfs/life.h"

struct node {
    char *host, *arch, *user;
    struct node_size size;
    unsigned cpus_online;    /* of the whole machine */
    int64_t group_processes; /* the most processes and threads that its cgroup allows; 0: any */
    struct strings gpus;     /* as CUDA_VISIBLE_DEVICES names them */
};

/* What the command line says, which wins over what is detected. */
struct node_options {
    const char *host;
    int cpus;      /* 0: not said */
    bool is_whole; /* the batch system's count of cpus is not to be believed */
};

void node_detect(struct node *node, const struct node_options *options);
void node_free(struct node *node);

#endif
