/* Filling in and copying what batch systems tell. */
#include "pilotfs/batch.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

bool limit_is_least(enum limit_kind kind)
{
    return kind == LIMIT_LEAST_TIME || kind == LIMIT_LEAST_NODES || kind == LIMIT_LEAST_CPUS ||
           kind == LIMIT_LEAST_GPUS;
}

void limit_tighten(struct queue_facts *queue, enum limit_kind kind, int64_t value,
                   const char *source_format, ...)
{
    struct limit *limit = &queue->limits[kind];
    bool is_tighter = limit_is_least(kind) ? value > limit->value : value < limit->value;
    if (value <= 0 || (limit->value && !is_tighter))
        return;
    limit->value = value;
    va_list args;
    va_start(args, source_format);
    vsnprintf(limit->source, sizeof limit->source, source_format, args);
    va_end(args);
}

static struct node_size greater_size(struct node_size a, struct node_size b)
{
    return (struct node_size){ .cpus = MAX(a.cpus, b.cpus),
                               .gpus = MAX(a.gpus, b.gpus),
                               .memory_bytes = MAX(a.memory_bytes, b.memory_bytes) };
}

static bool is_same_kind(const struct node_kind *a, const struct node_kind *b)
{
    return a->size.cpus == b->size.cpus && a->size.gpus == b->size.gpus &&
           a->size.memory_bytes == b->size.memory_bytes && a->threads == b->threads;
}

/* The last kind stands for all that find no room, so that no task that fits is turned away. */
void queue_add_nodes(struct queue_facts *queue, struct node_kind nodes)
{
    size_t at = 0;
    while (at < MIN(queue->kind_count, MAX_NODE_KINDS - 1) &&
           !is_same_kind(&queue->kinds[at], &nodes))
        at++;
    queue->kind_count = MAX(queue->kind_count, at + 1);
    struct node_kind *kind = &queue->kinds[at];
    kind->size = greater_size(kind->size, nodes.size);
    kind->threads = nodes.threads;
    kind->count = (int)MIN((int64_t)kind->count + nodes.count, INT32_MAX / 2);
    queue->node = greater_size(queue->node, nodes.size);
}

struct block_news block_news_copy(const struct block_news *news)
{
    struct block_news copy = *news;
    copy.batch_id = xstrdup(news->batch_id);
    copy.words = xstrdup(news->words);
    copy.key = xstrdup(news->key);
    copy.notice = xstrdup(news->notice);
    copy.lost_hosts = xstrdup(news->lost_hosts);
    return copy;
}

void block_news_free(struct block_news *news)
{
    free((char *)news->batch_id);
    free((char *)news->words);
    free((char *)news->key);
    free((char *)news->notice);
    free((char *)news->lost_hosts);
    *news = (struct block_news){ 0 };
}

bool block_news_equal(const struct block_news *a, const struct block_news *b)
{
    return a->state == b->state && a->cause == b->cause && a->is_final == b->is_final &&
           a->walltime_ms == b->walltime_ms && text_equal(a->batch_id, b->batch_id) &&
           text_equal(a->words, b->words) && text_equal(a->key, b->key) &&
           text_equal(a->notice, b->notice) && text_equal(a->lost_hosts, b->lost_hosts);
}
