/* The life of one resident program, and the task that it is doing. resident.h has the phases. */
#include "providers/worker/resident.h"
#include "pilotfs/failure_message.h"

#include <signal.h>
#include <string.h>

#define FIRST_LOOK_MS 100
#define LONGEST_LOOK_MS (2 * SECOND_MS)
#define SOON_MS 1
#define TELL_AFTER_MS SECOND_MS

/* Before it has read its first item it gets its task's walltime, and may sleep for this long. */
#define STARTING_ASLEEP_MS (20 * SECOND_MS)

#define DOUBT_ASLEEP_MS (5 * SECOND_MS)
#define UNFIT_PROGRAMS 3 /* in a row, of one job, that never answered */

#define HOW_TO_ANSWER \
    "it must print $" END_VARIABLE ", a blank, a code and a newline on stdout, and flush that"

static uint64_t now_ms(const struct resident *resident)
{
    return uv_now(resident->worker->loop);
}

static void on_timer(uv_timer_t *timer);

/* It may ring early, so that a brief task costs no change to the timer. */
static void timer_set(struct resident *resident, int64_t in_ms)
{
    uv_timer_t *timer = &resident->timer;
    if (!uv_is_active((uv_handle_t *)timer) || (int64_t)uv_timer_get_due_in(timer) > in_ms)
        uv_timer_start(timer, on_timer, (uint64_t)MAX(in_ms, 0), 0);
}

/*
 * Slurm ends a job with SIGCONT to all of its processes, and then SIGTERM. So the worker has had
 * the first before a program can answer the second with work that is cut short.
 */
static volatile sig_atomic_t sigconts;

static void on_sigcont(int signal)
{
    sigconts++;
}

static void sigcont_count(struct resident *resident)
{
    sigaction(SIGCONT, &(struct sigaction){ .sa_handler = on_sigcont, .sa_flags = SA_RESTART },
              NULL);
    resident->sigconts = sigconts;
}

/* ---- What it holds ---- */

static void home_release(struct worker_process *worker, struct resident_home *home)
{
    if (!home || --home->users)
        return;
    scratch_discard(worker, home->folder);
    free(home->cwd);
    free(home);
}

/* A task that gets a second program keeps the home that its first had. */
static void home_found(struct resident *resident, struct worker_task *task)
{
    if (task->fresh_cwd && !task->home) {
        task->home = xmalloc(sizeof *task->home);
        *task->home = (struct resident_home){ xstrdup(task->folder), xstrdup(task->fresh_cwd), 1 };
    }
    resident->home = task->home;
    if (resident->home)
        resident->home->users++;
}

static void home_share(struct resident *resident, struct worker_task *task)
{
    struct error error;
    task->home = resident->home;
    task->home->users++;
    task->folder = xstrdup(task->home->folder);
    task->fresh_cwd = xstrdup(task->home->cwd);
    if (resident->needs_credential && task_write_credential(task, &error) < 0)
        worker_log(task->worker, "%s", error.text);
    resident->needs_credential = false;
}

void resident_forget_task(struct worker_task *task)
{
    if (task->files)
        files_forget(task);
    if (task->home)
        string_replace(&task->folder, NULL);
    home_release(task->worker, task->home);
}

static void cores_regain(struct resident *resident, struct worker_task *task)
{
    struct recipe_draft draft = { .task = task };
    cores_prepare(&draft);
    if (draft.recipe.affinity.len)
        probe_pin(resident, draft.recipe.affinity);
    draft_free(&draft);
    resident->cores = task->cores;
    task->cores = (struct numbers){ 0 };
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct resident *resident = handle->data;
    if (!--resident->open_handles)
        free(resident);
}

void resident_close_handle(uv_handle_t *handle)
{
    uv_close(handle, on_handle_closed);
}

static void resident_close(struct resident *resident)
{
    struct worker_process *worker = resident->worker;
    LIST_REMOVE(resident, all_link);
    topology_give_back(&worker->cores.topology, &resident->cores);
    VEC_FOREACH(folder, &resident->own_folders)
        scratch_discard(worker, xstrdup(folder->value));
    pairs_free(&resident->own_folders);
    home_release(worker, resident->home);
    folder_close(&resident->folder, worker);
    index_file_close(&resident->index_file);
    processes_free(&resident->probe.members);
    job_release(resident->job);
    pipes_close(resident);
    resident_close_handle((uv_handle_t *)&resident->timer);
}

/* ---- Giving it a task ---- */

static void task_attach(struct resident *resident, struct worker_task *task)
{
    resident->phase = RESIDENT_BUSY;
    resident->task = task;
    resident->size = task->size;
    resident->given_ms = resident->worked_ms = now_ms(resident);
    resident->look_ms = resident->given_ms + FIRST_LOOK_MS;
    resident->read_ms = 0;
    resident->told = PROGRAM_AT_WORK;
    task->resident = resident;
    task->slot = resident->slot;
    index_file_set(&resident->index_file, task->start.index);
    if (!files_open(task, resident->umask))
        resident_ask(resident);
}

void resident_on_item_read(struct resident *resident)
{
    int64_t walltime_ms = resident->task->start.walltime_ms;
    if (resident->read_ms)
        return;
    resident->read_ms = now_ms(resident);
    timer_set(resident, limit_min(walltime_ms, FIRST_LOOK_MS));
}

void resident_ask(struct resident *resident)
{
    if (resident->phase != RESIDENT_BUSY)
        return;
    pipes_ask(resident);
    files_flush(resident->task);
    if (resident->has_answered)
        resident_on_item_read(resident);
    else
        timer_set(resident, FIRST_LOOK_MS);
}

void resident_give(struct resident *resident, struct worker_task *task)
{
    LIST_REMOVE(resident, idle_link);
    if (resident->home)
        home_share(resident, task);
    if (resident->is_displaced)
        cores_regain(resident, task);
    resident->is_displaced = false;
    task->phase = TASK_RUNNING;
    meter_note_kills(task);
    task_attach(resident, task);
    meter_watch(task);
    leave_watch(task);
}

int resident_start(struct recipe_draft *draft, struct error *error)
{
    struct worker_task *task = draft->task;
    struct worker_process *worker = task->worker;
    struct resident *resident = xcalloc(1, sizeof *resident);
    resident->worker = worker;
    int failure = folder_create(&resident->folder, task, error) ?: pipes_create(resident, error);
    if (failure) {
        folder_close(&resident->folder, worker);
        free(resident);
        return failure;
    }
    LIST_INSERT_HEAD(&worker->residents.all, resident, all_link);
    uv_timer_init(worker->loop, &resident->timer);
    resident->timer.data = resident;
    resident->open_handles++;
    draft->recipe.walltime_ms = 0;
    draft->recipe.creates.count = 0;
    pipes_connect(resident, draft);
    failure = index_file_create(&resident->index_file, error) ?: resident_env_prepare(resident, draft, error) ?: slot_run(task, &draft->recipe, error);
    if (failure) {
        resident_close(resident);
        return failure;
    }
    resident->slot = task->slot;
    slot_hand_to(resident->slot, resident);
    resident->job = task->job;
    resident->job->users++;
    resident->run = task->id.run;
    resident->gpus = task->start.gpus;
    resident->umask = draft->recipe.umask;
    resident->cores = task->cores;
    resident->own_folders = task->own_folders;
    task->cores = (struct numbers){ 0 };
    task->own_folders = (struct pairs){ 0 };
    home_found(resident, task);
    resident->probe.shepherd = slot_shepherd(resident->slot);
    sigcont_count(resident);
    residents_note_start(resident);
    task_attach(resident, task);
    return 0;
}

/* ---- The end of a task ---- */

static struct worker_task *task_detach(struct resident *resident)
{
    struct worker_task *task = resident->task;
    struct resident_pipes *pipes = &resident->pipes;
    resident->task = NULL;
    task->resident = NULL;
    task->slot = NULL;
    pipes->is_asked = pipes->is_item_read = false;
    pipes->has_answer = pipes->has_doubtful_answer = false;
    return task;
}

static void answer_take(struct resident *resident, struct buf *pairs, struct shepherd_notice *end)
{
    answer_parse(&resident->pipes.answer, pairs, end);
    end->was_signalled =
        resident->sigconts != sigconts || signal_ends_jobs(end->outcome.exit - EXIT_SIGNAL_BASE);
    resident->sigconts = sigconts;
    if (resident->pipes.stray_marks)
        notice_explain(end,
                       "its program printed $" END_VARIABLE " more often than it read an item, "
                       "and only the first after each item counts");
    resident->has_doubled |= resident->pipes.stray_marks > 0;
    resident->pipes.stray_marks = 0;
    resident->has_answered = true;
    resident->job->unfit_programs = 0;
}

/* Fills in all of the outcome but its reason, and leaves the program with no task. */
static struct worker_task *task_settle(struct resident *resident, struct shepherd_notice *end)
{
    struct resident_probe *probe = &resident->probe;
    struct buf pairs = { 0 };
    if (resident->pipes.has_answer)
        answer_take(resident, &pairs, end);
    folder_collect(&resident->folder, resident->task, buf_bytes(&pairs), end);
    buf_free(&pairs);
    end->outcome.elapsed_ms = (int64_t)(now_ms(resident) - resident->given_ms);
    end->outcome.usage = (struct usage){ probe->cpu_ms - probe->charged_ms, probe->bytes };
    probe->charged_ms = probe->cpu_ms;
    return task_detach(resident);
}

static void task_finish(struct resident *resident)
{
    struct worker_task *task = resident->task;
    probe_measure(resident);
    if (task->size.memory_bytes && resident->probe.bytes > task->size.memory_bytes) {
        task->peak_bytes = resident->probe.bytes;
        resident->pipes.has_answer = false;
        task_stop(task, ORDER_KILL, REASON_MEMORY);
        return;
    }
    struct shepherd_notice end = { .kind = NOTICE_END };
    task_settle(resident, &end);
    resident->phase = RESIDENT_IDLE;
    LIST_INSERT_HEAD(&resident->worker->residents.idle, resident, idle_link);
    if (resident->is_unwanted)
        resident_retire(resident);
    files_close(task, &end);
}

void resident_on_pipes(struct resident *resident)
{
    struct resident_pipes *pipes = &resident->pipes;
    if (pipes->is_paused || pipes->has_doubtful_answer)
        timer_set(resident, SOON_MS);
    if (pipes->has_answer)
        task_finish(resident);
    if (resident->task)
        files_flush(resident->task);
}

/* ---- Stopping it ---- */

/* With the end of its input, a program that catches SIGTERM and reads on need not be killed. */
void resident_note_stop(struct resident *resident, enum reason reason)
{
    if (resident->phase != RESIDENT_BUSY)
        return;
    resident->phase = RESIDENT_STOPPING;
    resident->verdict.reason = reason;
    resident->pipes.has_doubtful_answer = false;
    pipes_end_input(resident);
}

static void stop_with(struct resident *resident, enum reason reason, const char *verdict)
{
    if (resident->phase != RESIDENT_BUSY)
        return;
    resident->verdict.text = verdict;
    slot_order(resident->slot, ORDER_STOP, reason);
}

void resident_displace(struct resident *resident)
{
    topology_give_back(&resident->worker->cores.topology, &resident->cores);
    if (resident->is_displaced)
        return;
    resident->is_displaced = true;
    resident->look_ms = 0;
    timer_set(resident, FIRST_LOOK_MS);
}

void resident_retire(struct resident *resident)
{
    resident->is_unwanted = true;
    if (resident->phase != RESIDENT_IDLE)
        return;
    resident->phase = RESIDENT_RETIRING;
    resident->retired_ms = now_ms(resident);
    topology_give_back(&resident->worker->cores.topology, &resident->cores);
    pipes_end_input(resident);
    uv_timer_start(&resident->timer, on_timer,
                   (uint64_t)resident->job->launch->spec->process.grace_ms, 0);
}

/* ---- Its end ---- */

static void own_end_explain(struct resident *resident, struct shepherd_notice *end)
{
    struct outcome *outcome = &end->outcome;
    bool is_exit = outcome->reason == REASON_NONE || outcome->reason == REASON_EXIT;
    if (!is_exit && outcome->reason != REASON_SIGNAL)
        return;
    /* These reasons let the task count as lost, if the signal turns out to have ended its block. */
    if (end->was_signalled || resident->worker->leave.is_forced) {
        notice_fail(end, REASON_EXIT);
    } else if (!pipes_item_is_read(resident)) {
        notice_explain(end, "its resident program ended with code %d before it had read an item",
                       outcome->exit);
        outcome->reason = is_exit ? REASON_START : outcome->reason;
        outcome->exit = MAX(outcome->exit, EXIT_FAILURE);
    } else if (outcome->reason == REASON_NONE) {
        notice_fail(end, REASON_UNANSWERED);
        notice_explain(end, "its resident program exited without an answer: " HOW_TO_ANSWER);
    }
}

static void end_explain(struct resident *resident, struct shepherd_notice *end)
{
    const struct verdict *verdict = &resident->verdict;
    enum reason reason = end->outcome.reason;
    if (resident->phase == RESIDENT_STOPPING) {
        /* The end of its input may have reached it before the order to stop. */
        end->outcome.reason = reason = verdict->reason;
        end->outcome.exit = MAX(end->outcome.exit, EXIT_FAILURE);

        if (verdict->text)
            notice_explain(end, "%s", verdict->text);
    } else {
        own_end_explain(resident, end);
    }
    bool is_unfit = !resident->has_answered && reason != REASON_USER && reason != REASON_LOST &&
                    !end->outcome.is_shortage &&
                    (reason == REASON_UNANSWERED || !pipes_item_is_read(resident));
    end->outcome.is_program_unfit = is_unfit && ++resident->job->unfit_programs >= UNFIT_PROGRAMS;
}

static void task_restart(struct worker_task *task)
{
    struct error error;
    int failure = scratch_mend(task->worker, &error);
    if (!failure && !task->outbox_folder)
        failure = task_take_outbox(task, &error);
    if (failure)
        task_refuse(task, failure, error.text);
    else
        task_run(task);
}

static void taskless_end_log(struct resident *resident, const struct shepherd_notice *end)
{
    if (end->outcome.reason != REASON_EXIT && end->outcome.reason != REASON_SIGNAL)
        return;
    char *words = failure_message_pick(buf_text(&resident->pipes.between[1]), true);
    worker_log(resident->worker,
               "the resident program of job %s ended with code %d between tasks%s%s",
               resident->job->launch->job, end->outcome.exit, words ? ": " : "", words ?: "");
    free(words);
}

void resident_exited(struct resident *resident, const struct shepherd_notice *notice)
{
    struct worker_process *worker = resident->worker;
    struct worker_task *task = resident->task;
    struct shepherd_notice end = *notice;
    struct resident_probe *probe = &resident->probe;
    pipes_drain(resident);
    probe->cpu_ms = MAX(probe->cpu_ms, end.outcome.usage.cpu_ms);
    probe->bytes = MAX(probe->bytes, end.outcome.usage.max_rss_bytes);
    /* One that leaves between two tasks, as after its hundredth, is not the second one's fault. */
    bool goes_on = task && resident->phase == RESIDENT_BUSY && resident->has_answered &&
                   !pipes_item_is_read(resident) && worker->leave.phase == LEAVE_NOT_YET;
    if (!task) {
        LIST_REMOVE(resident, idle_link);
        taskless_end_log(resident, &end);
    } else if (goes_on) {
        task_detach(resident);
    } else {
        if (resident->pipes.has_answer)
            end = (struct shepherd_notice){ .kind = NOTICE_END };
        else
            end_explain(resident, &end);
        task_settle(resident, &end);
    }
    resident_close(resident);
    if (goes_on)
        task_restart(task);
    else if (task)
        files_close(task, &end);
    residents_note_end(worker);
}

/* ---- Watching its task ---- */

static void state_tell(struct resident *resident, enum program_state state)
{
    if (state == resident->told || now_ms(resident) < resident->given_ms + TELL_AFTER_MS)
        return;
    resident->told = state;
    residents_tell_state(resident->task, state);
}

static void startup_judge(struct resident *resident)
{
    int64_t walltime_ms = resident->task->start.walltime_ms;
    int64_t taken_ms = (int64_t)(now_ms(resident) - resident->given_ms);
    int64_t asleep_ms = (int64_t)(now_ms(resident) - resident->worked_ms);
    state_tell(resident, PROGRAM_STARTING);
    if (walltime_ms && taken_ms > walltime_ms &&
        (taken_ms > RESIDENT_STARTUP_MS || asleep_ms > STARTING_ASLEEP_MS))
        stop_with(resident, REASON_TIMEOUT,
                  "its resident program never read an item from stdin, and so never answered");
}

/* If no second mark is coming, the one in doubt was the answer. */
static bool doubt_is_over(struct resident *resident)
{
    bool has_slept =
        !resident->has_doubled && now_ms(resident) > resident->worked_ms + DOUBT_ASLEEP_MS;
    return (has_slept || probe_finds_reader(resident)) && !pipes_have_output(resident);
}

static void task_look(struct resident *resident)
{
    enum program_doing doing = probe_look(resident);
    struct resident_pipes *pipes = &resident->pipes;
    if (!resident->read_ms && pipes_item_is_read(resident))
        resident_on_item_read(resident);
    if (!resident->read_ms) {
        startup_judge(resident);
    } else if (pipes->has_doubtful_answer || pipes_have_output(resident)) {
        return;
    } else if (doing == DOING_DEADLOCK) {
        stop_with(resident, REASON_UNANSWERED,
                  "its resident program waits for another item, and has not answered this "
                  "one: " HOW_TO_ANSWER ", before it reads on (in Python, print(..., flush=True); "
                  "mawk within a pipeline needs -W interactive)");
    } else if (!pipes_item_is_read(resident)) {
        state_tell(resident, PROGRAM_NOT_READING);
    } else {
        state_tell(resident, doing == DOING_READ || !resident->has_answered ? PROGRAM_SILENT
                                                                            : PROGRAM_AT_WORK);
    }
}

static void task_tick(struct resident *resident)
{
    uint64_t now = now_ms(resident),
             pause_ms = MIN((now - resident->given_ms) / 2 + 1, LONGEST_LOOK_MS);
    if (resident->pipes.has_doubtful_answer && doubt_is_over(resident)) {
        resident->pipes.has_answer = true;
        task_finish(resident);
        return;
    }
    if (resident->pipes.has_doubtful_answer)
        timer_set(resident, (int64_t)pause_ms);
    if (now >= resident->look_ms) {
        resident->look_ms = now + pause_ms;
        task_look(resident);
    }
    if (resident->phase != RESIDENT_BUSY)
        return;
    int64_t walltime_ms = resident->read_ms ? resident->task->start.walltime_ms : 0;
    int64_t left_ms = (int64_t)resident->read_ms + walltime_ms - (int64_t)now;
    if (walltime_ms && left_ms <= 0)
        stop_with(resident, REASON_TIMEOUT,
                  resident->has_answered
                      ? NULL
                      : "its resident program has never answered: " HOW_TO_ANSWER);
    else
        timer_set(resident,
                  MIN((int64_t)(resident->look_ms - now), walltime_ms ? left_ms : NEVER_MS));
}

/* It stays beside the tasks that have its cpus only if it leaves those alone. */
static void displaced_tick(struct resident *resident)
{
    int64_t before_ms = resident->probe.cpu_ms;
    uint64_t since_ms = resident->look_ms;
    probe_measure(resident);
    resident->look_ms = now_ms(resident);
    if (since_ms && (resident->probe.cpu_ms - before_ms) * 10 > LONGEST_LOOK_MS)
        resident_retire(resident);
    else
        timer_set(resident, LONGEST_LOOK_MS);
}

static void on_timer(uv_timer_t *timer)
{
    struct resident *resident = timer->data;
    if (resident->pipes.is_paused)
        pipes_resume(resident);
    if (resident->phase == RESIDENT_RETIRING)
        slot_order(resident->slot, ORDER_STOP, REASON_USER);
    else if (resident->phase == RESIDENT_IDLE && resident->is_displaced)
        displaced_tick(resident);
    else if (resident->phase == RESIDENT_BUSY && resident->pipes.is_asked)
        task_tick(resident);
}
