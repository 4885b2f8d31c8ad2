/* What each of the core's effects comes to, when it is taken and once its batch is committed. */
#include "sched/service/clock.h"
#include "sched/service/private.h"

/* ---- Carrying out ---- */

static void order_send(struct service *service, const struct effect *effect, enum message_kind kind)
{
    struct message order = { .kind = kind, .attempt = effect->attempt };
    if (kind == MESSAGE_SIGNAL)
        order.signal = effect->signal;
    else if (kind == MESSAGE_STOP)
        order.cuts_output = service->trouble != NULL;
    service->link_ops->send(service->link, effect->worker, &order);
}

static void start_fail(struct service *service, const struct effect *effect, const char *why)
{
    struct outcome outcome = { .reason = REASON_START, .exit = EXIT_CANNOT_RUN, .detail = why };
    core_attempt_end(service->core, service_now_ms(service), effect->worker, effect->attempt,
                     &outcome);
    service_wake(service);
}

static void start_send(struct service *service, const struct action *action)
{
    const struct effect *effect = &action->effect;
    const struct launch *launch;
    struct error error;
    if (launch_get(service, action->launch, action->item, &launch, &error)) {
        start_fail(service, effect, error.text);
        return;
    }
    struct message start = {
        .kind = MESSAGE_START,
        .attempt = effect->attempt,
        .start.index = effect->start.index,
        .start.item = action->item,
        .start.walltime_ms = effect->start.walltime_ms,
        .start.gpus = effect->start.gpus,
        .start.hosts = action->hosts,
    };
    struct launch sent = *launch; /* staging compares this time with those of files */
    sent.submitted_ms = service_wall_ms(service, launch->submitted_ms);
    service->link_ops->start(service->link, effect->worker, &sent, &start);
}

static void site_tell_provider(struct service *service, uint32_t id)
{
    struct site_info site;
    if (!core_site(service->core, service_now_ms(service), id, &site))
        site = (struct site_info){ .id = id, .name = "", .is_removed = true };
    service->provider_ops->site_change(service->providers, &site);
}

static void block_tell_provider(struct service *service, const struct effect *effect)
{
    struct block_info block;
    if (!core_block(service->core, effect->block, &block))
        return;
    if (effect->kind == EFFECT_SUBMIT_BLOCK)
        service->provider_ops->submit(service->providers, &block, effect->repeated);
    else
        service->provider_ops->cancel(service->providers, &block);
}

void action_run(struct service *service, const struct action *action)
{
    const struct effect *effect = &action->effect;
    if (action->is_message) {
        service->link_ops->send(service->link, action->worker, &action->message);
        return;
    }
    switch (effect->kind) {
    case EFFECT_START:
        if (core_worker_has_attempt(service->core, effect->worker, effect->attempt))
            start_send(service, action);
        break;
    case EFFECT_STOP:
        order_send(service, effect, MESSAGE_STOP);
        break;
    case EFFECT_SIGNAL:
        order_send(service, effect, MESSAGE_SIGNAL);
        break;
    case EFFECT_DROP:
        order_send(service, effect, MESSAGE_DROP);
        break;
    case EFFECT_DISMISS:
        order_send(service, effect, MESSAGE_DISMISS);
        break;
    case EFFECT_SITE_CHANGED:
        site_tell_provider(service, effect->site);
        break;
    case EFFECT_SUBMIT_BLOCK:
    case EFFECT_CANCEL_BLOCK:
        block_tell_provider(service, effect);
        break;
    case EFFECT_FORGET_BLOCK:
        service->provider_ops->forget(service->providers, effect->block);
        break;
    case EFFECT_CHECK_LIST:
        lists_check(service, effect->attempt.run);
        break;
    case EFFECT_PAIR_LISTS:
        lists_pair_runs(service, effect);
        break;
    case EFFECT_JOB_CHANGED:
        if (service->observer.job_changed)
            service->observer.job_changed(service->observer.context, run_job(effect->attempt.run));
        break;
    case EFFECT_REPORT:
    case EFFECT_LOG:
        break;
    }
}

/* ---- Keeping until the commit ---- */

void action_init(struct service *service, struct action *action, const struct effect *effect)
{
    *action = (struct action){ .effect = *effect };
    if (effect->kind != EFFECT_START)
        return;
    action->effect.start.hosts = NULL;
    action->hosts = xstrdup(effect->start.hosts);
    action->launch =
        launch_hold(service, effect->attempt.run, effect->attempt.task, effect->start.begun_ms);
}

void action_read(struct action *action, struct journal *journal)
{
    if (!action->launch)
        return;
    launch_load(action->launch, journal);
    action->item = launch_read_item(action->launch, journal, action->effect.attempt.task);
}

void action_free(struct action *action)
{
    if (action->launch)
        launch_release(action->launch);
    free(action->hosts);
    free(action->item);
}

/* ---- Taking ---- */

static void event_log(struct service *service, const struct effect *effect)
{
    struct object about = { effect->log.object, effect->log.id, effect->log.task };
    if (!timeline_is_apart(service->timeline)) {
        logs_add(service, LOG_EVENTS, about, bytes_of(effect->log.line));
        return;
    }
    /* The line begins with the core's time, in this very turn. */
    char *line =
        xasprintf("%s%s", time_word(service_wall_ms(service, service_now_ms(service))).text,
                  strchrnul(effect->log.line, ' '));
    logs_add(service, LOG_EVENTS, about, bytes_of(line));
    free(line);
}

void effect_take(void *context, const struct effect *effect)
{
    struct service *service = context;
    switch (effect->kind) {
    case EFFECT_LOG:
        event_log(service, effect);
        return;
    case EFFECT_REPORT:
        writes_put_report(store_writes(service->store), &effect->report);
        return;
    case EFFECT_START:
        writes_begin_attempt(store_writes(service->store), effect->attempt);
        if (effect->attempt.number > 1 && service->observer.task_restarted)
            service->observer.task_restarted(service->observer.context, effect->attempt);
        break;
    case EFFECT_JOB_CHANGED:
        service->needs_census = true;
        break;
    case EFFECT_STOP:
    case EFFECT_SIGNAL:
    case EFFECT_DROP:
    case EFFECT_DISMISS:
    case EFFECT_SITE_CHANGED:
    case EFFECT_SUBMIT_BLOCK:
    case EFFECT_CANCEL_BLOCK:
    case EFFECT_FORGET_BLOCK:
    case EFFECT_CHECK_LIST:
    case EFFECT_PAIR_LISTS:
        break;
    }
    batch_add_effect(service, effect);
}
