/* One limit of a queue, from what the batch system has told and what its blocks have taught. */
#include "sched/core/plan/plan.h"

#define ROUND_TIME_MS (5 * MINUTE_MS) /* nobody sets a limit between two multiples of this */
#define SHORTEST_HUNCH_MS (30 * MINUTE_MS)

/* In minutes. Few steps lead from a day to a debug queue's limit, and most limits are usual. */
static const int far_steps[] = { 1, 2, 5, 10, 30, 120, 720, 1440, 2880, 10080, 0 };
static const int usual_times[] = { 1,   2,   5,   10,  15,   20,   30,   60,   120,   180,
                                   240, 360, 480, 720, 1440, 2880, 4320, 7200, 10080, 0 };

static int64_t step_below_ms(const int *minutes, int64_t time_ms)
{
    int64_t below_ms = 0;
    for (; *minutes && *minutes * MINUTE_MS < time_ms; minutes++)
        below_ms = *minutes * MINUTE_MS;
    return below_ms;
}

static int64_t step_above_ms(const int *minutes, int64_t time_ms)
{
    while (*minutes && *minutes * MINUTE_MS <= time_ms)
        minutes++;
    return *minutes ? *minutes * MINUTE_MS : 2 * time_ms;
}

/* What a refusal leaves possible. */
int64_t lesson_limit(const struct lesson *lesson)
{
    int64_t amount = lesson->amount, step = 1;
    if (lesson->origin == LESSON_GRANTED)
        return amount;
    if (limit_is_least(lesson->kind))
        return amount + 1;
    if (lesson->kind == LIMIT_TIME)
        step = amount > 2 * ROUND_TIME_MS ? ROUND_TIME_MS : MINUTE_MS;
    return (amount - 1) / step * step;
}

/* What to try next. Each refusal in a row makes the step down greater. */
int64_t lesson_guess(const struct lesson *lesson)
{
    int64_t amount = lesson->amount;
    if (lesson->origin == LESSON_GRANTED || lesson->kind == LIMIT_USER_SUBMITTED)
        return lesson_limit(lesson);
    if (lesson->kind == LIMIT_LEAST_TIME)
        return step_above_ms(far_steps, amount);
    if (limit_is_least(lesson->kind))
        return MAX(2 * amount, 1);
    if (lesson->kind == LIMIT_CPU_MINUTES)
        return amount >> (lesson->steps + 1);
    if (lesson->kind != LIMIT_TIME)
        return amount >> lesson->steps;
    /* A block that waits out a reservation after all must still be of use. */
    return MAX(step_below_ms(far_steps, amount),
               lesson->origin == LESSON_PASSING ? SHORTEST_HUNCH_MS : 0);
}

const struct queue_facts *queue_told(const struct queue_memory *memory)
{
    static const struct queue_facts nothing = { 0 };
    return memory->told ? memory->told : &nothing;
}

/* Two of them are stored, and so outlast a mount whose batch system does not answer. */
int64_t queue_told_limit(const struct queue_memory *memory, enum limit_kind kind)
{
    if (kind == LIMIT_TIME)
        return memory->max_time_ms;
    return kind == LIMIT_NODES ? memory->max_nodes : queue_told(memory)->limits[kind].value;
}

bool limit_is_beyond(enum limit_kind kind, int64_t amount, int64_t limit)
{
    return limit_is_least(kind) ? amount < limit : amount > limit;
}

/* A node that had less than was asked does not limit what may be asked: see target_set_size. */
bool lesson_is_of_node(const struct lesson *lesson)
{
    return lesson->origin == LESSON_GRANTED && lesson->kind != LIMIT_TIME;
}

struct bound bound_of(const struct queue_memory *memory, enum limit_kind kind)
{
    int64_t told = queue_told_limit(memory, kind);
    struct bound bound = { .kind = kind, .limit = told || limit_is_least(kind) ? told : UNBOUNDED };
    bound.guess = bound.limit;
    VEC_FOREACH(lesson, &memory->lessons) {
        if (lesson->kind != kind || lesson_is_of_node(lesson))
            continue;
        if (limit_is_beyond(kind, bound.guess, lesson_guess(lesson)))
            bound.guess = lesson_guess(lesson);
        bool is_firm = lesson->origin != LESSON_PASSING || kind == LIMIT_USER_SUBMITTED;
        if (is_firm && limit_is_beyond(kind, bound.limit, lesson_limit(lesson))) {
            bound.limit = lesson_limit(lesson);
            bound.lesson = lesson;
        }
    }
    return bound;
}

/* Of two greatest values. */
struct bound bound_tighter(struct bound a, struct bound b)
{
    struct bound tighter = b.limit < a.limit ? b : a;
    tighter.guess = MIN(a.guess, b.guess);
    return tighter;
}

struct bound bound_divided(struct bound bound, int64_t among)
{
    if (bound.limit != UNBOUNDED)
        bound.limit = among > 0 ? bound.limit / among : UNBOUNDED;
    if (bound.guess != UNBOUNDED)
        bound.guess = among > 0 ? bound.guess / among : UNBOUNDED;
    return bound;
}

/* Tasks without a walltime would take any length, and so feel their way down by a few steps. */
int64_t bound_usual_time_ms(struct bound time)
{
    bool is_refusal = time.lesson && time.lesson->origin == LESSON_FINAL;
    return is_refusal ? step_below_ms(usual_times, time.lesson->amount) : time.limit;
}

/* What blocks of so many nodes, each counted as that size, count for against a limit. */
int64_t limit_amount(enum limit_kind kind, int nodes, struct node_size size, int64_t walltime_ms)
{
    switch (kind) {
    case LIMIT_TIME:
    case LIMIT_LEAST_TIME:
        return walltime_ms;
    case LIMIT_NODES:
    case LIMIT_LEAST_NODES:
    case LIMIT_USER_NODES:
        return nodes;
    case LIMIT_CPUS:
    case LIMIT_LEAST_CPUS:
    case LIMIT_USER_CPUS:
        return (int64_t)nodes * size.cpus;
    case LIMIT_GPUS:
    case LIMIT_LEAST_GPUS:
    case LIMIT_USER_GPUS:
        return (int64_t)nodes * size.gpus;
    case LIMIT_MEMORY:
    case LIMIT_USER_MEMORY:
        return nodes * size.memory_bytes;
    case LIMIT_CPU_MINUTES:
    case LIMIT_USER_CPU_MINUTES:
    case LIMIT_BUDGET:
        return (int64_t)nodes * size.cpus * howmany(walltime_ms, MINUTE_MS);
    case LIMIT_NODE_CPUS:
        return size.cpus;
    case LIMIT_NODE_GPUS:
        return size.gpus;
    case LIMIT_NODE_MEMORY:
        return size.memory_bytes;
    case LIMIT_CPU_MEMORY:
        return size.memory_bytes / MAX(size.cpus, 1);
    case LIMIT_USER_RUNNING:
    case LIMIT_USER_SUBMITTED:
    case LIMIT_KINDS:
        break;
    }
    return 1;
}

int64_t block_amount(const struct block *block, enum limit_kind kind)
{
    return limit_amount(kind, block->nodes, block->charge, block->walltime_ms);
}

/* The next time in which the queue has no node, if it has not begun. */
const struct closure *queue_next_closure(const struct queue_memory *memory, int64_t now_ms)
{
    const struct queue_facts *told = queue_told(memory);
    for (size_t i = 0; i < told->closure_count; i++)
        if (told->closures[i].end_ms > now_ms)
            return told->closures[i].start_ms > now_ms ? &told->closures[i] : NULL;
    return NULL;
}

/* The longest block that ends before it, with a quarter of the time left for its wait. */
int64_t queue_window_ms(const struct queue_memory *memory, int64_t now_ms)
{
    const struct closure *closure = queue_next_closure(memory, now_ms);
    return closure ? (closure->start_ms - now_ms) / 4 * 3 / MINUTE_MS * MINUTE_MS : NEVER_MS;
}
