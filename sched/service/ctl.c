/* A write to a ctl file: its lines run one after another, and are committed before it returns. */
#include "sched/service/private.h"

struct ctl {
    struct service *service;
    struct object object;
    struct buf text;
    service_done_fn *done;
    void *context;

    size_t offset;
    int line;
    bool is_running, is_looping;
    struct verb verb;
    int status;
    struct error error;
};

static void path_add_job(struct buf *path, const struct core *core, struct object object)
{
    struct job_info job;
    struct task_info task;
    if (!core_job(core, object.id, &job))
        return;
    buf_printf(path, "jobs/%s/", job.name);
    if (object.kind == OBJECT_TASK && core_task(core, job.run, object.task, &task))
        buf_printf(path, "tasks/%" PRId64 "/", task.index);
}

static char *ctl_path(const struct service *service, struct object object)
{
    struct buf path = { 0 };
    struct site_info site;
    switch (object.kind) {
    case OBJECT_ROOT:
        break;
    case OBJECT_JOB:
    case OBJECT_TASK:
        path_add_job(&path, service->core, object);
        break;
    case OBJECT_WORKER:
    case OBJECT_BLOCK:
        buf_printf(&path, "%ss/%" PRIu32 "/", object_kind_name(object.kind), object.id);
        break;
    case OBJECT_SITE:
        if (core_site(service->core, service_now_ms(service), object.id, &site))
            buf_printf(&path, "sites/%s/", site.name);
        break;
    }
    buf_puts(&path, "ctl");
    return buf_take(&path);
}

static void ctl_flushed(void *context, int status, const struct error *error)
{
    struct ctl *ctl = context;
    struct service *service = ctl->service;
    if (status && !ctl->status)
        ctl->status = error_set(&ctl->error, -status,
                                "it has taken effect, but cannot be saved yet: %s", error->text);
    if (ctl->status) {
        char *path = ctl_path(service, ctl->object);
        ctl->error.line = ctl->line;
        service_refuse(service, path, &ctl->error);
        free(path);
    }
    service->requests_open--;
    service_wake(service);
    ctl->done(ctl->context, ctl->status, &ctl->error);
    buf_free(&ctl->text);
    free(ctl);
}

/* Gives the next line that is not blank. */
static bool ctl_next_line(struct ctl *ctl, struct bytes *line)
{
    while (ctl->offset < ctl->text.len) {
        const char *start = ctl->text.data + ctl->offset;
        const char *newline = memchr(start, '\n', ctl->text.len - ctl->offset);
        *line = (struct bytes){ start,
                                newline ? (size_t)(newline - start) : ctl->text.len - ctl->offset };
        ctl->offset += line->len + 1;
        ctl->line++;
        if (strspn(start, " \t\r") < line->len)
            return true;
    }
    return false;
}

static void ctl_go_on(struct ctl *ctl);

static void ctl_verb_done(void *context, int status, const struct error *error)
{
    struct ctl *ctl = context;
    verb_free(&ctl->verb);
    ctl->is_running = false;
    ctl->status = status;
    if (status)
        ctl->error = *error;
    if (!ctl->is_looping)
        ctl_go_on(ctl);
}

/* Most verbs end at once. Looping over those keeps the stack flat however many lines there are. */
static void ctl_go_on(struct ctl *ctl)
{
    struct service *service = ctl->service;
    struct bytes line;
    while (!ctl->status && ctl_next_line(ctl, &line)) {
        ctl->status = service->state == SERVICE_RUNNING
                          ? verb_parse(ctl->object.kind, line, &ctl->verb, &ctl->error)
                          : service_check_intake(service, &ctl->error);
        if (ctl->status)
            break;
        ctl->is_running = ctl->is_looping = true;
        verb_run(service, ctl->object, &ctl->verb, ctl_verb_done, ctl);
        ctl->is_looping = false;
        if (ctl->is_running)
            return;
    }
    service_flush(service, false, ctl_flushed, ctl);
}

void service_ctl(struct service *service, struct object object, struct bytes text,
                 service_done_fn *done, void *context)
{
    struct ctl *ctl = xmalloc(sizeof *ctl);
    *ctl = (struct ctl){ .service = service, .object = object, .done = done, .context = context };
    buf_add(&ctl->text, text.data, text.len);
    service->requests_open++;
    ctl_go_on(ctl);
}
