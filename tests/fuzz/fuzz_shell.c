/* The search of shell text for the variables that it needs. */
#include "tests/fuzz/fuzzer.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    struct strings names = { 0 };
    shell_text_needs((struct bytes){ (const char *)data, size }, &names);
    VEC_FOREACH(name, &names)
        assert(**name && memmem(data, size, *name, strlen(*name)));
    strings_free(&names);
    return 0;
}
