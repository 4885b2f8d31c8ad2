/* Swift's sites.xml. Nothing in it may turn into shell text. */
#include "tests/fuzz/fuzzer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct pair home = { "HOME", "/home/a #'b" };
    struct pairs env = { .items = &home, .count = 1 }, sites;
    struct error error = { 0 };
    struct bytes xml = { (const char *)data, size };
    if (is_refusal(swift_sites_convert(xml, &env, &sites, &error), &error))
        return 0;
    VEC_FOREACH(file, &sites) {
        struct site_spec site;
        assert(!strchr(file->name, '/'));
        if (is_refusal(site_spec_parse(bytes_of(file->value), &site, &error), &error))
            continue;
        assert(site.queues.count == 1 && !site.queues.items->setup && !site.submit);
        site_spec_free(&site);
    }
    pairs_free(&sites);
    return 0;
}
