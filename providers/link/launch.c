/* The layout of a launch. A change here is a new WIRE_VERSION. */
#include <limits.h>
#include <stdlib.h>
#include <string.h>

#include "pilotfs/wire.h"
#include "providers/link/codec.h"

/* Single strings point into packed; lists own theirs. */
struct unpacked {
    struct launch launch;
    struct job_spec spec;
    char packed[];
};

static void code_word(struct codec *codec, char **field)
{
    const char *text = *field;
    codec_optional_text(codec, &text);
    *field = (char *)text;
}

static void code_indexes(struct codec *codec, struct indexes *indexes)
{
    size_t count = codec_count(codec, indexes->count);
    for (size_t i = 0; i < count && !codec->in.bad; i++) {
        struct index_span span = codec->out ? indexes->items[i] : (struct index_span){ 0 };
        CODEC_NUMBER(codec, span.first);
        CODEC_NUMBER(codec, span.step);
        CODEC_NUMBER(codec, span.count);
        CODEC_NUMBER(codec, span.task);
        if (!codec->out)
            *VEC_PUSH(indexes) = span;
    }
}

static void code_sbatch(struct codec *codec, struct sbatch_spec *sbatch)
{
    CODEC_BELOW(codec, sbatch->wanted, 2);
    code_word(codec, &sbatch->job_name);
    CODEC_CLAMPED(codec, sbatch->ntasks, INT_MAX);
    CODEC_CLAMPED(codec, sbatch->ntasks_per_node, INT_MAX);
    CODEC_CLAMPED(codec, sbatch->cpus_per_task, INT_MAX);
    CODEC_NUMBER(codec, sbatch->mem_per_cpu_bytes);
    code_word(codec, &sbatch->input);
    code_word(codec, &sbatch->output);
    code_word(codec, &sbatch->error);
    CODEC_BELOW(codec, sbatch->append, 2);
}

static void code_ranks(struct codec *codec, struct ranks *ranks)
{
    CODEC_CLAMPED(codec, ranks->count, INT_MAX);
    CODEC_CLAMPED(codec, ranks->cpus, INT_MAX);
    CODEC_NUMBER(codec, ranks->memory_bytes);
    CODEC_CLAMPED(codec, ranks->gpus, MAX_GPUS);
}

static void code_spec(struct codec *codec, struct job_spec *spec)
{
    codec_size(codec, &spec->needs.size);
    CODEC_CLAMPED(codec, spec->needs.nodes, INT_MAX);
    code_ranks(codec, &spec->needs.ranks);
    CODEC_BELOW(codec, spec->is_array, 2);
    code_indexes(codec, &spec->indexes);
    code_word(codec, &spec->command);
    code_word(codec, &spec->shell);
    codec_strings(codec, &spec->args);
    code_word(codec, &spec->cwd);
    code_word(codec, &spec->stdin_path);
    code_word(codec, &spec->stdout_path);
    code_word(codec, &spec->stderr_path);
    CODEC_BELOW(codec, spec->inherit_env, 2);
    codec_strings(codec, &spec->inherit_only);
    codec_pairs(codec, &spec->env);
    codec_strings(codec, &spec->stage_in);
    codec_strings(codec, &spec->stage_out);
    CODEC_NUMBER(codec, spec->grace_ms);
    CODEC_NUMBER(codec, spec->max_output_bytes);
    code_sbatch(codec, &spec->sbatch);
}

static void code_launch(struct codec *codec, struct launch *launch, struct job_spec *spec)
{
    CODEC_NUMBER(codec, launch->id);
    codec_text(codec, &launch->job);
    CODEC_NUMBER(codec, launch->submitted_ms);
    CODEC_NUMBER(codec, launch->begun_ms);
    codec_text(codec, &launch->submit_dir);
    codec_text(codec, &launch->cwd);
    codec_environment(codec, &launch->writer_env);
    CODEC_BELOW(codec, launch->is_env_from_shell, 2);
    CODEC_BELOW(codec, launch->makes_cwd, 2);
    CODEC_BELOW(codec, launch->has_distinct_items, 2);
    CODEC_BELOW(codec, launch->suffix, SUFFIX_COUNT);
    codec_bytes(codec, &launch->script);
    code_spec(codec, spec);
}

void launch_pack(const struct launch *launch, struct buf *out)
{
    struct launch copy = *launch;
    struct job_spec spec = *launch->spec;
    code_launch(&(struct codec){ .out = out }, &copy, &spec);
}

struct launch *launch_unpack(struct bytes packed)
{
    struct unpacked *whole = xcalloc(1, sizeof *whole + packed.len);
    memcpy(whole->packed, packed.data, packed.len);
    whole->launch.spec = &whole->spec;
    struct codec codec = { .in.rest = { whole->packed, packed.len } };
    code_launch(&codec, &whole->launch, &whole->spec);
    if (codec_is_whole(&codec))
        return &whole->launch;
    launch_free(&whole->launch);
    return NULL;
}

void launch_free(struct launch *launch)
{
    if (!launch)
        return;
    struct unpacked *whole = CONTAINER_OF(launch, struct unpacked, launch);
    free(whole->spec.indexes.items);
    strings_free(&whole->spec.args);
    strings_free(&whole->spec.inherit_only);
    pairs_free(&whole->spec.env);
    strings_free(&whole->spec.stage_in);
    strings_free(&whole->spec.stage_out);
    free(whole);
}
