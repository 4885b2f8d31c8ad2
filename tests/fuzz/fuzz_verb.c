/* The lines that are written to each kind of ctl file. */
#include "tests/fuzz/fuzzer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct bytes line = { (const char *)data, size };
    for (enum object_kind object = OBJECT_ROOT; object <= OBJECT_FOLDER; object++) {
        struct verb verb;
        struct error error = { 0 };
        if (is_refusal(verb_parse(object, line, &verb, &error), &error))
            continue;
        bool takes_globs = object == OBJECT_ROOT || object == OBJECT_FOLDER;
        assert(verb.globs.count > 0 ? takes_globs : !takes_globs || verb.kind == VERB_REDO);
        assert(verb.kind != VERB_SET || (verb.key && verb.value));
        assert(verb.kind != VERB_SIGNAL || verb.signal > 0);
        verb_free(&verb);
    }
    return 0;
}
