/* What the providers tell, and the reconciling of blocks at start. */
#include "sched/service/private.h"

/* A block that is gone, while its workers' spools are collected. */
struct gone_block {
    struct service *service;
    uint32_t block;
    struct block_news news;
    LIST_ENTRY(gone_block) others;
};

static void gone_block_free(struct gone_block *gone)
{
    block_news_free(&gone->news);
    free(gone);
}

static void gone_block_collected(void *context)
{
    struct gone_block *gone = context;
    struct service *service = gone->service;
    core_block_update(service_edit_core(service), service_now_ms(service), gone->block,
                      &gone->news);
    LIST_REMOVE(gone, others);
    gone_block_free(gone);
}

static void block_updated(void *context, uint32_t block, const struct block_news *news)
{
    struct service *service = context;
    if (news->state != BATCH_GONE) {
        core_block_update(service_edit_core(service), service_now_ms(service), block, news);
        return;
    }
    struct gone_block *gone = xmalloc(sizeof *gone);
    *gone =
        (struct gone_block){ .service = service, .block = block, .news = block_news_copy(news) };
    LIST_INSERT_HEAD(&service->gone_blocks, gone, others);
    service->link_ops->collect(service->link, gone_block_collected, gone);
}

static void block_shrunk(void *context, uint32_t block, int nodes, const char *refusal)
{
    struct service *service = context;
    core_block_shrunk(service_edit_core(service), service_now_ms(service), block, nodes, refusal);
}

static void site_learned(void *context, uint32_t site, const struct queue_facts *queues,
                         size_t count)
{
    struct service *service = context;
    VEC(struct queue_facts) facts = { 0 };
    for (size_t i = 0; i < count; i++) {
        struct queue_facts *queue = VEC_PUSH(&facts);
        *queue = queues[i];
        for (struct closure *at = queue->closures; at < queue->closures + queue->closure_count;
             at++) {
            at->start_ms = service_core_ms(service, at->start_ms);
            at->end_ms = at->end_ms == NEVER_MS ? NEVER_MS : service_core_ms(service, at->end_ms);
        }
    }
    core_site_learn(service_edit_core(service), service_now_ms(service), site, facts.items, count);
    free(facts.items);
}

static void site_noted(void *context, uint32_t site, const char *note)
{
    struct service *service = context;
    core_site_note(service_edit_core(service), service_now_ms(service), site, note);
}

const struct provider_events block_events = {
    .site_learned = site_learned,
    .site_noted = site_noted,
    .block_updated = block_updated,
    .block_shrunk = block_shrunk,
    .free_descriptors = workers_count_room,
    .descriptor_shortage = workers_note_no_room,
};

void blocks_tell_change(struct service *service, uint32_t id)
{
    struct block_info block;
    if (core_block(service->core, id, &block))
        service->provider_ops->block_change(service->providers, &block);
}

void blocks_cancel(struct service *service, const struct block_info *block)
{
    service->provider_ops->cancel(service->providers, block);
    if (block->tasks_running)
        *VEC_PUSH(&service->busy_cancels) = block->id;
}

/* A provider does not repeat a cancel while tasks may be using their grace. */
void blocks_follow_cancels(struct service *service)
{
    size_t kept = 0;
    VEC_FOREACH(id, &service->busy_cancels) {
        struct block_info block;
        if (core_block(service->core, *id, &block) && block.tasks_running)
            service->busy_cancels.items[kept++] = *id;
        else
            blocks_tell_change(service, *id);
    }
    service->busy_cancels.count = kept;
}

void blocks_resume(struct service *service)
{
    struct site_info site = { 0 };
    while (core_site_after(service->core, service_now_ms(service), site.id, &site))
        service->provider_ops->site_change(service->providers, &site);
    struct block_info block = { 0 };
    while (core_block_after(service->core, block.id, &block))
        if (block.is_at_provider)
            service->provider_ops->adopt(service->providers, &block);
}

void blocks_close(struct service *service)
{
    struct gone_block *gone, *later;
    LIST_FOREACH_SAFE(gone, &service->gone_blocks, others, later)
        gone_block_free(gone);
    LIST_INIT(&service->gone_blocks);
    free(service->busy_cancels.items);
}

static void block_file_read_unserved(const struct service *service, uint32_t block,
                                     enum block_file which, service_read_fn *give, void *context)
{
    struct buf text = { 0 };
    int status = service->provider_ops->read_unserved(service->state_directory, block,
                                                      which == BLOCK_FILE_SCRIPT, &text);
    give(context, status, buf_bytes(&text));
    buf_free(&text);
}

void service_read_block_file(struct service *service, uint32_t block, enum block_file which,
                             service_read_fn *give, void *context)
{
    if (service->only_reads)
        block_file_read_unserved(service, block, which, give, context);
    else if (service->state == SERVICE_CLOSED)
        give(context, -ENOTCONN, bytes_of(""));
    else if (which == BLOCK_FILE_SCRIPT)
        service->provider_ops->read_script(service->providers, block, give, context);
    else
        service->provider_ops->read_log(service->providers, block, give, context);
}
