/*
 * Failures that may be a worker's, not its task's. None of this is stored: after a remount it is
 * found out again, at the cost of a few attempts.
 */
#ifndef CORE_FAULT_H
#define CORE_FAULT_H

#include "sched/core/veto.h"

#define QUICK_MS SECOND_MS /* a task that has run for this long has started well */
#define FEW_FAILURES 3
#define MANY_FAILURES 32

enum fault {
    FAULT_NONE,
    FAULT_SHORTAGE, /* of processes, descriptors or memory */
    FAULT_START,    /* nothing ran, or its shell found no program */
    FAULT_QUICK,    /* it ran, and failed at once */
    FAULT_OWN,
};

/* Tasks that need the same of a host: those of an array, or plain jobs of a folder and program. */
struct kin {
    UT_hash_handle hh;
    uint32_t id;
    struct trouble *troubles; /* by worker */
    LIST_HEAD(, doubt) doubts;
    uint32_t opinions; /* hosts that failed it, counting one anew when it comes back */
    int64_t kept_until_ms;
    bool has_worked;      /* somewhere, since it last failed everywhere */
    bool fails_by_itself; /* some of its tasks fail at once on a sound worker */
};

/* A worker's failures with one kin, since it last ran a task of it well. */
struct trouble {
    UT_hash_handle hh;
    uint32_t worker, streak, pauses;
    enum fault fault;
    char *job, *words; /* of the last; words may be NULL */
    int64_t last_ms;
    int64_t paused_until_ms; /* or 0 */
    bool is_slowed;          /* it takes one task of the kin after each pause */
};

struct trial {
    uint32_t worker, site;
    char *host;
};

/* A task that has failed, and is to be tried by another worker. */
struct doubt {
    UT_hash_handle hh; /* by run and task */
    LIST_ENTRY(doubt) link;
    struct attempt_id id; /* that failed last */
    struct kin *kin;
    enum fault fault; /* with FAULT_OWN it has used a retry, and only prefers another host */
    struct outcome outcome;
    VEC(struct trial) trials;
    int64_t since_ms;
    int64_t company_ms; /* until then, workers that were started with its last may yet join */
    bool has_witness;   /* a worker that runs its kin well has failed it */
    bool may_buy;       /* other tasks call for blocks too */
    bool is_cleared;    /* FAULT_QUICK: its worker fails task after task, so it may run again */
};

/* kin.c */
struct kin *kin_find(const struct core *core, uint32_t id);
struct kin *kin_get(struct core *core, const struct job *job);
struct trouble *trouble_find(const struct kin *kin, uint32_t worker);
struct trouble *trouble_note(struct core *core, struct kin *kin, const struct attempt *attempt,
                             enum fault fault, const char *words);
void trouble_slow(struct core *core, struct kin *kin, struct trouble *trouble);
void trouble_lift(struct core *core, struct trouble *trouble);
void trouble_end(struct core *core, struct kin *kin, struct trouble *trouble);
bool worker_has_kin(const struct worker *worker, uint32_t kin, int64_t started_by_ms);
bool worker_is_sound(const struct worker *worker, const struct kin *kin, int64_t started_by_ms);
void kins_review(struct core *core);

/* doubt.c */
struct doubt *doubt_find(const struct core *core, uint64_t run, uint32_t task);
struct doubt *doubt_note(struct core *core, const struct attempt *attempt, enum fault fault,
                         const struct outcome *outcome);
void doubt_forget(struct core *core, struct doubt *doubt);
void doubt_acquit(struct core *core, const struct doubt *doubt);
void doubt_charge(struct core *core, struct doubt *doubt, bool is_retried);
bool doubt_admits(const struct doubt *doubt, const struct worker *worker, int64_t started_by_ms);
const struct worker *doubt_awaited_worker(const struct core *core, const struct doubt *doubt,
                                          const struct shape *shape);
bool doubt_has_hope(const struct core *core, const struct doubt *doubt, const struct lane *lane);
void doubts_review(struct core *core);

/* fault.c */
enum fault fault_of(const struct attempt *attempt, const struct outcome *outcome);
bool fault_is_excused(struct core *core, const struct attempt *attempt, enum fault fault,
                      const struct outcome *outcome);
void fault_note_retry(struct core *core, const struct attempt *attempt,
                      const struct outcome *outcome);

/* shortage.c */
void shortage_note(struct core *core, const struct attempt *attempt, const char *words);
void shortages_review(struct core *core);

#endif
