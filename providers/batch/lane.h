#include "pilotfs/system.h"
#include <bsd/sys/queue.h>
#include <uv.h>
#define lane_open work_queue_open
#define lane_add work_queue_add
#define lane_close work_queue_close
#define lane_finish work_queue_finish
#define lane work_queue
#define chore work_item
