/* The GPUs of a node, and the variables that show a process only some of them. */
#ifndef WORKER_GPUS_H
#define WORKER_GPUS_H

#include "pilotfs/life.h"

/* Adds those that this process was granted, as CUDA_VISIBLE_DEVICES names them. */
void gpus_detect(struct strings *gpus);

/* Whether each bit of mask stands for one. With no names, GPUs go by their positions. */
bool gpus_cover(const struct strings *gpus, uint64_t mask);

/* Adds NAME=value for each runtime. gpus must cover mask. */
void gpus_select(const struct strings *gpus, uint64_t mask, struct strings *entries);

#endif
