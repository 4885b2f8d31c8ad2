/*
 * A lane's ranges as they are stored: each of their numbers less that of the range before. Where
 * each task has its own needs a lane has hundreds of ranges, and is saved with every commit.
 */
#include "sched/core/records/records.h"

enum range_number {
    NUMBER_RUN,
    NUMBER_TASK,
    NUMBER_ATTEMPT,
    NUMBER_COUNT,
    NUMBER_MEMORY,
    NUMBER_WALLTIME,
    RANGE_NUMBERS
};

struct range_steps steps_of_ranges(const struct attempt_ranges *ranges)
{
    size_t most = ranges->count * RANGE_NUMBERS;
    struct range_steps steps = { xcalloc(most + 1, sizeof *steps.items), .cap = most };
    uint64_t before[RANGE_NUMBERS] = { 0 };
    VEC_FOREACH(range, ranges) {
        const uint64_t numbers[RANGE_NUMBERS] = {
            [NUMBER_RUN] = range->first.run,
            [NUMBER_TASK] = range->first.task,
            [NUMBER_ATTEMPT] = range->first.number,
            [NUMBER_COUNT] = range->count,
            [NUMBER_MEMORY] = (uint64_t)range->memory_bytes,
            [NUMBER_WALLTIME] = (uint64_t)range->walltime_ms,
        };
        for (int i = 0; i < RANGE_NUMBERS; i++) {
            steps.items[steps.count++] = (int64_t)(numbers[i] - before[i]);
            before[i] = numbers[i];
        }
    }
    return steps;
}

bool ranges_from_steps(const struct range_steps *steps, struct attempt_ranges *ranges)
{
    uint64_t numbers[RANGE_NUMBERS] = { 0 };
    for (size_t at = 0; at + RANGE_NUMBERS <= steps->count; at += RANGE_NUMBERS) {
        for (int i = 0; i < RANGE_NUMBERS; i++)
            numbers[i] += (uint64_t)steps->items[at + i];
        if ((numbers[NUMBER_TASK] | numbers[NUMBER_ATTEMPT] | numbers[NUMBER_COUNT]) > UINT32_MAX ||
            MAX(numbers[NUMBER_MEMORY], numbers[NUMBER_WALLTIME]) >= INT64_MAX / 4)
            return false;
        *VEC_PUSH(ranges) = (struct attempt_range){
            { numbers[NUMBER_RUN], (uint32_t)numbers[NUMBER_TASK],
              (uint32_t)numbers[NUMBER_ATTEMPT] },
            (uint32_t)numbers[NUMBER_COUNT],
            (int64_t)numbers[NUMBER_MEMORY],
            (int64_t)numbers[NUMBER_WALLTIME],
        };
    }
    return steps->count % RANGE_NUMBERS == 0;
}
