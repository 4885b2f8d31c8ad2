/* Tasks' items, as names: within a sentence, and for the links in failed/. */
#include "fs/views/internal.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define SHOWN_ITEM_BYTES 80
#define NAME_BYTES 180 /* which leaves room for indexes after it */
#define SLICE_TASKS 1024

static int item_note(void *context, uint32_t task, struct bytes item)
{
    if (item.len && *item.data)
        *(char **)context = xstrndup(item.data, item.len);
    return 0;
}

int item_fetch(struct journal *journal, uint64_t run, uint32_t task, char **item)
{
    return journal_items(journal, run, task, task + 1, item_note, item);
}

void text_add_item(struct buf *out, const char *item)
{
    size_t len = text_cut_len(bytes_of(item), SHOWN_ITEM_BYTES);
    text_add_escaped(out, (struct bytes){ item, len });
    buf_puts(out, item[len] ? "..." : "");
}

/* ---- The names of failed tasks ---- */

/* A path becomes one name, which is not hidden. */
static char *name_of(const char *item, int64_t index)
{
    item = item ? item + strspn(item, "./") : "";
    if (!*item)
        return xasprintf("%" PRId64, index);
    char *name = xstrndup(item, text_cut_len(bytes_of(item), NAME_BYTES));
    for (char *at = name; *at; at++)
        if (*at == '/' || (unsigned char)*at < ' ')
            *at = '_';
    return name;
}

static int name_compare(const void *a, const void *b)
{
    return strcmp((*(struct task_name *const *)a)->name, (*(struct task_name *const *)b)->name);
}

/* Those that share a name each get their index after it. Gives whether there were any. */
static bool names_part(struct task_names *names)
{
    struct task_name **sorted = names->by_name;
    bool is_changed = false;
    qsort(sorted, names->count, sizeof *sorted, name_compare);
    for (size_t first = 0, end; first < names->count; first = end) {
        for (end = first + 1; end < names->count && !name_compare(sorted + first, sorted + end);)
            end++;
        for (size_t i = first; end > first + 1 && i < end; i++) {
            char *shared = sorted[i]->name;
            sorted[i]->name = xasprintf("%s.%" PRId64, shared, sorted[i]->index);
            free(shared);
            is_changed = true;
        }
    }
    return is_changed;
}

struct names_request {
    struct task_names names;
    size_t fetched;
    task_names_fn *done;
    void *context;
};

/* Tasks that are near each other share one reading of the list. */
static int name_note(void *context, uint32_t task, struct bytes item)
{
    struct names_request *request = context;
    struct task_name *next = &request->names.items[request->fetched];
    if (task == next->task) {
        char *text = xstrndup(item.data, item.len);
        next->name = name_of(text, next->index);
        free(text);
        request->fetched++;
    }
    return 0;
}

static int names_fetch(void *context, struct journal *journal)
{
    struct names_request *request = context;
    struct task_names *names = &request->names;
    size_t end = request->fetched;
    uint32_t first = names->items[end].task;
    while (end < names->count && names->items[end].task < first + SLICE_TASKS)
        end++;
    /* Where the list cannot be read, the tasks go by their indexes. */
    journal_items(journal, names->run, first, names->items[end - 1].task + 1, name_note, request);
    for (; request->fetched < end; request->fetched++)
        names->items[request->fetched].name = name_of(NULL, names->items[request->fetched].index);
    if (end < names->count)
        return STORE_AGAIN;
    names->by_name = xcalloc(names->count, sizeof *names->by_name);
    for (size_t i = 0; i < names->count; i++)
        names->by_name[i] = &names->items[i];
    while (names_part(names))
        continue;
    return 0;
}

static void names_fetched(void *context, int status, const struct error *error)
{
    struct names_request *request = context;
    if (!request->names.by_name)
        task_names_free(&request->names);
    request->done(request->context, request->names);
    free(request);
}

void failed_names_take(struct views *views, const struct job_info *run, task_names_fn *done,
                       void *context)
{
    const struct core *core = service_core(views->service);
    struct names_request *request = xmalloc(sizeof *request);
    *request = (struct names_request){ .names.run = run->run, .done = done, .context = context };
    for (uint32_t task = 0; (task = core_failed_task(core, run->run, task)) != ALL_TASKS; task++)
        *VEC_PUSH(&request->names) =
            (struct task_name){ task, .index = indexes_at(run->indexes, task) };
    views_fetch(views, names_fetch, names_fetched, request);
}

const struct task_name *task_names_find(const struct task_names *names, const char *name)
{
    struct task_name key = { .name = (char *)name }, *pointer = &key;
    struct task_name **found =
        names->count ? bsearch(&pointer, names->by_name, names->count, sizeof pointer, name_compare)
                     : NULL;
    return found ? *found : NULL;
}

void task_names_free(struct task_names *names)
{
    VEC_FOREACH(each, names)
        free(each->name);
    free(names->items);
    free(names->by_name);
    *names = (struct task_names){ 0 };
}
