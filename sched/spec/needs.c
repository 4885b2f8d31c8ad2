/* cpus, memory, gpus and walltime, where a placeholder makes them differ from task to task. */
#include "sched/spec/parameters.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <uthash.h>

#define MAX_CLASSES 100000

static const struct {
    const char *key, *fallback;
} needs[VARIED_COUNT] = {
    [VARIED_CPUS] = { "cpus", "1" },
    [VARIED_MEMORY] = { "memory", "0" },
    [VARIED_GPUS] = { "gpus", "0" },
    [VARIED_WALLTIME] = { "walltime", "none" },
};

const char *need_key(enum varied_need need)
{
    return needs[need].key;
}

int need_take_placeholder(struct setting *setting, struct job_spec *spec, struct error *error)
{
    enum varied_need need = 0;
    while (need < VARIED_COUNT && strcmp(setting->key->name, needs[need].key) != 0)
        need++;
    if (need == VARIED_COUNT)
        return 0;
    string_replace(&spec->varied[need], NULL);
    const char *value = setting->value;
    if (!strchr(value, '{'))
        return 0;
    size_t len = strcspn(value + 1, "{}");
    if (*value != '{' || strcmp(value + 1 + len, "}") != 0)
        return error_at(error, setting->line, EINVAL,
                        "%s: a placeholder must be the whole value, so put any unit in its cells",
                        needs[need].key);
    spec->varied[need] = xstrndup(value + 1, len);
    string_replace(&setting->value, needs[need].fallback);
    return 0;
}

unsigned job_spec_varied_needs(const struct job_spec *spec)
{
    unsigned varied = 0;
    for (enum varied_need need = 0; need < VARIED_COUNT; need++)
        varied |= spec->varied[need] ? 1U << need : 0;
    return varied;
}

bool job_spec_varies_key(const struct job_spec *spec, const char *key)
{
    for (enum varied_need need = 0; need < VARIED_COUNT; need++)
        if (spec->varied[need] && text_equal(job_key_name(key), needs[need].key))
            return true;
    return false;
}

/* ---- One task ---- */

/* The values that facts has none for stay as they are. */
static void values_find(struct need_values *values, const struct job_spec *spec,
                        const struct path_facts *facts)
{
    for (enum varied_need need = 0; need < VARIED_COUNT; need++) {
        struct word room;
        const char *name = spec->varied[need];
        const char *text = name ? placeholder_value(facts, bytes_of(name), &room) : NULL;
        if (text)
            string_replace(&values->texts[need], text);
    }
}

static void values_free(struct need_values *values)
{
    for (enum varied_need need = 0; need < VARIED_COUNT; need++)
        free(values->texts[need]);
}

int needs_fill_in(struct needs *filled, unsigned varied, const struct need_values *values,
                  struct error *error)
{
    struct job_spec scratch = { .needs = *filled };
    int rc = 0;
    for (enum varied_need need = 0; need < VARIED_COUNT && rc == 0; need++) {
        const char *text = values->texts[need];
        if (varied & 1U << need && text)
            rc = key_apply(key_find(&job_keys, bytes_of(needs[need].key)), NULL,
                           *text ? text : needs[need].fallback, &scratch, error);
    }
    if (rc == 0)
        *filled = scratch.needs;
    return rc;
}

int task_needs_fill_in(struct needs *filled, const struct job_spec *spec,
                       const struct path_facts *facts, struct error *error)
{
    struct need_values values = { 0 };
    values_find(&values, spec, facts);
    int rc = needs_fill_in(filled, job_spec_varied_needs(spec), &values, error);
    values_free(&values);
    return rc;
}

/* ---- All of a job's tasks ---- */

/* The classes of the lines that have the same values: one for each combination of the axes. */
struct line_kind {
    uint32_t first_class;
    UT_hash_handle hh;
    char key[];
};

struct classing {
    const struct job_spec *spec;
    const char *job;
    struct task_classes *classes;
    uint32_t combinations;
    struct line_kind *kinds;
    struct task_facts task;
    struct buf key;
};

static void axes_choose(struct classing *classing)
{
    struct task_classes *classes = classing->classes;
    VEC_FOREACH(axis, &classing->spec->grid) {
        bool is_used = false;
        for (enum varied_need need = 0; need < VARIED_COUNT; need++)
            is_used |= text_equal(classing->spec->varied[need], axis->name);
        if (!is_used)
            continue;
        classes->axes[classes->axis_count++] =
            (struct class_axis){ axis->stride, (uint32_t)axis->values.count };
        classing->combinations *= (uint32_t)axis->values.count;
    }
}

static int classes_add(struct classing *classing, struct bytes line, uint32_t first_task,
                       struct error *error)
{
    struct task_classes *classes = classing->classes;
    if (classes->values.count + classing->combinations > MAX_CLASSES)
        return error_set(error, E2BIG, "a job's tasks may have at most 100,000 different needs");
    int rc = 0;
    for (uint32_t number = 0; number < classing->combinations && rc == 0; number++) {
        uint32_t task = first_task, rest = number;
        for (size_t i = classes->axis_count; i-- > 0; rest /= classes->axes[i].size)
            task += rest % classes->axes[i].size * classes->axes[i].stride;
        task_facts_set(&classing->task, classing->spec, classing->job, line, task);
        struct need_values *values = VEC_PUSH(&classes->values);
        values_find(values, classing->spec, &classing->task.facts);
        struct needs scratch = classing->spec->needs;
        rc = needs_fill_in(&scratch, ~0U, values, error);
    }
    return rc;
}

/* Gives a class to the next classes->width tasks. */
static int line_classify(struct classing *classing, struct bytes line, struct error *error)
{
    struct task_classes *classes = classing->classes;
    uint32_t first_task = (uint32_t)classes->of_line.count * classes->width;
    uint32_t *class = VEC_PUSH(&classes->of_line);
    *class = NO_CLASS;
    if (line.len && !*line.data)
        return 0;
    task_facts_set(&classing->task, classing->spec, classing->job, line, first_task);
    struct need_values values = { 0 };
    values_find(&values, classing->spec, &classing->task.facts);
    struct buf *key = &classing->key;
    buf_clear(key);
    for (enum varied_need need = 0; need < VARIED_COUNT; need++)
        buf_printf(key, "%s%c", values.texts[need] ?: "", 0);
    values_free(&values);

    struct line_kind *kind;
    HASH_FIND(hh, classing->kinds, key->data, key->len, kind);
    *class = kind ? kind->first_class : (uint32_t)classes->values.count;
    if (kind)
        return 0;
    kind = xmalloc(sizeof *kind + key->len);
    kind->first_class = *class;
    memcpy(kind->key, key->data, key->len);
    HASH_ADD_KEYPTR(hh, classing->kinds, kind->key, key->len, kind);
    return classes_add(classing, line, first_task, error);
}

static bool needs_vary_by_index(const struct job_spec *spec)
{
    for (enum varied_need need = 0; need < VARIED_COUNT; need++)
        if (text_equal(spec->varied[need], "index"))
            return true;
    return false;
}

static int lines_classify(struct classing *classing, struct bytes list, struct error *error)
{
    const struct job_spec *spec = classing->spec;
    struct item_reader reader = { .rest = list };
    uint32_t per_line = list.len ? grid_size(&spec->grid) : indexes_size(&spec->indexes);
    bool is_by_task = needs_vary_by_index(spec);
    classing->classes->width = is_by_task ? 1 : per_line;
    if (!is_by_task)
        axes_choose(classing);
    int rc = 0;
    struct bytes line = { 0 };
    item_reader_next(&reader, &line);
    do {
        for (uint32_t i = 0; i < per_line && rc == 0; i += classing->classes->width)
            rc = line_classify(classing, line, error);
    } while (rc == 0 && item_reader_next(&reader, &line));
    if (rc < 0)
        error->line = spec->each_row ? 0 : reader.line;
    return rc;
}

int job_spec_classify(struct job_spec *spec, const char *job, struct bytes list,
                      struct error *error)
{
    struct task_classes *classes = &spec->classes;
    task_classes_free(classes);
    if (!job_spec_varied_needs(spec))
        return 0;
    struct classing classing = { spec, job, classes, .combinations = 1 };
    int rc = lines_classify(&classing, list, error);
    struct line_kind *kind = classing.kinds;
    HASH_CLEAR(hh, classing.kinds);
    for (struct line_kind *next; kind; kind = next) {
        next = kind->hh.next;
        free(kind);
    }
    task_facts_free(&classing.task);
    buf_free(&classing.key);
    if (rc < 0)
        task_classes_free(classes);
    return rc;
}

uint32_t task_classes_find(const struct task_classes *classes, uint32_t task)
{
    if (!classes->width || task / classes->width >= classes->of_line.count)
        return NO_CLASS;
    uint32_t first = classes->of_line.items[task / classes->width], number = 0;
    for (const struct class_axis *axis = classes->axes; axis < classes->axes + classes->axis_count;
         axis++)
        number = number * axis->size + task / axis->stride % axis->size;
    return first == NO_CLASS ? NO_CLASS : first + number;
}

struct task_classes task_classes_copy(const struct task_classes *classes)
{
    struct task_classes copy = { .width = classes->width, .axis_count = classes->axis_count };
    memcpy(copy.axes, classes->axes, sizeof copy.axes);
    VEC_FOREACH(class, &classes->of_line)
        *VEC_PUSH(&copy.of_line) = *class;
    VEC_FOREACH(values, &classes->values) {
        struct need_values *own = VEC_PUSH(&copy.values);
        for (enum varied_need need = 0; need < VARIED_COUNT; need++)
            own->texts[need] = xstrdup(values->texts[need]);
    }
    return copy;
}

void task_classes_free(struct task_classes *classes)
{
    VEC_FOREACH(values, &classes->values)
        values_free(values);
    free(classes->values.items);
    free(classes->of_line.items);
    *classes = (struct task_classes){ 0 };
}
