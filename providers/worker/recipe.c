/* Carries a recipe from the worker to a shepherd. */
#include "providers/worker/shepherd.h"

#include <stdlib.h>

static void words_pack(struct buf *out, const struct words *words)
{
    pack_uint(out, words->count);
    VEC_FOREACH(word, words)
        pack_string(out, *word);
}

static void words_unpack(struct unpack *in, struct words *words)
{
    words->count = 0;
    for (uint64_t left = unpack_uint(in); left; left--)
        *VEC_PUSH(words) = unpack_string(in);
}

void recipe_pack(struct buf *out, const struct recipe *recipe)
{
    words_pack(out, &recipe->argv);
    words_pack(out, &recipe->env);
    words_pack(out, &recipe->inputs);
    pack_string(out, recipe->search_path);
    pack_string(out, recipe->shell_command);
    pack_string(out, recipe->cwd);
    pack_uint(out, recipe->makes_cwd);
    pack_string(out, recipe->input_path);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        pack_string(out, recipe->output_paths[stream]);
        pack_uint(out, recipe->is_shared[stream]);
    }
    pack_string(out, recipe->run.job);
    pack_int(out, recipe->run.begun_ms);
    pack_int(out, recipe->run.submitted_ms);
    pack_uint(out, recipe->append);
    pack_int(out, recipe->walltime_ms);
    pack_int(out, recipe->grace_ms);
}

void recipe_unpack(struct bytes packed, struct recipe *recipe)
{
    struct unpack in = { .rest = packed };
    words_unpack(&in, &recipe->argv);
    words_unpack(&in, &recipe->env);
    words_unpack(&in, &recipe->inputs);
    recipe->search_path = unpack_string(&in);
    recipe->shell_command = unpack_string(&in);
    recipe->cwd = unpack_string(&in);
    recipe->makes_cwd = unpack_uint(&in);
    recipe->input_path = unpack_string(&in);
    for (int stream = 0; stream < OUTPUT_COUNT; stream++) {
        recipe->output_paths[stream] = unpack_string(&in);
        recipe->is_shared[stream] = unpack_uint(&in);
    }
    recipe->run.job = unpack_string(&in);
    recipe->run.begun_ms = unpack_int(&in);
    recipe->run.submitted_ms = unpack_int(&in);
    recipe->append = unpack_uint(&in);
    recipe->walltime_ms = unpack_int(&in);
    recipe->grace_ms = unpack_int(&in);
}

void recipe_free(struct recipe *recipe)
{
    free(recipe->argv.items);
    free(recipe->env.items);
    free(recipe->inputs.items);
}
