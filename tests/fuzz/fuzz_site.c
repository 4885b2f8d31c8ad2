/* Site files. */
#include "tests/fuzz/fuzzer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct site_spec site;
    struct error error = { 0 };
    if (is_refusal(site_spec_parse((struct bytes){ (const char *)data, size }, &site, &error),
                   &error))
        return 0;
    assert(site.queues.count >= 1 && site.max_blocks >= 0 && site.poll_interval_ms > 0);
    VEC_FOREACH(queue, &site.queues)
        assert(queue->node_granularity >= 1 && queue->min_blocks <= queue->max_blocks);
    site_spec_free(&site);
    return 0;
}
