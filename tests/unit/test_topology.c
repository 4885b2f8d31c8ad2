/* The cores that tasks get, on the sysfs trees of two-socket machines. */
#include "providers/worker/topology.h"
#include "tests/unit/scratch_tree.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static char *machines; /* the folder, since each test leaves the working directory */

/* A machine has a line for each file: its path, a tab, and its text. */
static char *machine_enter(const char *name)
{
    char *path = xasprintf("%s/%s", machines, name), *line = NULL;
    FILE *recording = fopen(path, "r");
    assert_non_null(recording);
    char *root = tree_enter();
    for (size_t size = 0; getline(&line, &size, recording) > 0;) {
        char *text = line;
        const char *file = strsep(&text, "\t");
        if (text)
            tree_put(file, text);
    }
    fclose(recording);
    free(line);
    free(path);
    return root;
}

static struct topology topology_of(const char *machine, const char *thread_list, int cpus,
                                   char **gpu_names)
{
    char *root = machine_enter(machine);
    struct numbers threads = { 0 };
    struct strings gpus = { 0 };
    struct topology topology;
    numbers_read(thread_list, &threads);
    for (; gpu_names && *gpu_names; gpu_names++)
        strings_add(&gpus, *gpu_names);
    topology_read(&topology, root, &threads, cpus, &gpus);
    strings_free(&gpus);
    free(threads.items);
    tree_leave(root);
    return topology;
}

static int number_compare(const void *a, const void *b)
{
    return COMPARE(*(const int *)a, *(const int *)b);
}

/* The task keeps them unless it is given somewhere to note them. */
static void assert_gets(struct topology *topology, int cpus, uint64_t gpus, const char *expected,
                        struct numbers *noted)
{
    struct numbers taken = { 0 }, threads = { 0 };
    struct buf text = { 0 };
    topology_take(topology, cpus, gpus, &taken);
    VEC_FOREACH(position, &taken)
        VEC_FOREACH(thread, &topology->items[*position].threads)
            *VEC_PUSH(&threads) = *thread;
    if (threads.count)
        qsort(threads.items, threads.count, sizeof *threads.items, number_compare);
    numbers_write(&threads, &text);
    assert_string_equal(buf_text(&text), expected);
    buf_free(&text);
    free(threads.items);
    if (noted)
        *noted = taken;
    else
        free(taken.items);
}

static void a_task_stays_on_one_socket_however_cpus_are_numbered(void **state)
{
    struct topology node = topology_of("alternating", "0-23", 12, NULL);
    struct numbers first;
    assert_gets(&node, 4, 0, "0,2,4,6,12,14,16,18", &first);
    assert_gets(&node, 3, 0, "1,3,5,13,15,17", NULL);
    assert_gets(&node, 2, 0, "8,10,20,22", NULL);
    assert_gets(&node, 4, 0, "", NULL);
    topology_give_back(&node, &first);
    assert_gets(&node, 5, 0, "0,2,4,6-7,12,14,16,18-19", NULL);
    topology_free(&node);
}

static void threads_are_given_by_the_core_where_they_are_the_cpus(void **state)
{
    struct topology node = topology_of("alternating", "0-23", 24, NULL);
    assert_gets(&node, 2, 0, "0,12", NULL);
    assert_gets(&node, 1, 0, "1", NULL);
    assert_gets(&node, 1, 0, "2", NULL);
    assert_gets(&node, 4, 0, "4,6,16,18", NULL);
    topology_free(&node);
}

static void only_the_workers_own_threads_are_given(void **state)
{
    struct topology node = topology_of("alternating", "2-4,14-16", 3, NULL);
    assert_gets(&node, 2, 0, "2,4,14,16", NULL);
    assert_gets(&node, 1, 0, "3,15", NULL);
    topology_free(&node);
    node = topology_of("alternating", "2-4", 4, NULL);
    assert_int_equal(node.count, 0);
}

static void a_task_shares_a_cache_if_it_can_and_else_a_memory(void **state)
{
    struct topology node = topology_of("chiplets", "0-63", 32, NULL);
    assert_gets(&node, 3, 0, "0-2,32-34", NULL);
    assert_gets(&node, 4, 0, "4-7,36-39", NULL);
    assert_gets(&node, 6, 0, "8-13,40-45", NULL);
    assert_gets(&node, 2, 0, "14-15,46-47", NULL);
    assert_gets(&node, 12, 0, "16-27,48-59", NULL);
    topology_free(&node);
}

static void a_task_is_near_its_gpus(void **state)
{
    struct topology node =
        topology_of("chiplets", "0-63", 32, (char *[]){ "0", "1", "2", "3", NULL });
    assert_gets(&node, 4, 1, "8-11,40-43", NULL);
    assert_gets(&node, 4, 2 | 4, "0-1,24-25,32-33,56-57", NULL);
    assert_gets(&node, 2, 0, "16-17,48-49", NULL); /* where most are left */
    assert_gets(&node, 8, 8, "18-23,26-27,50-55,58-59", NULL);
    topology_free(&node);
}

static void a_gpu_is_found_by_its_number_or_its_uuid(void **state)
{
    struct topology node = topology_of("chiplets", "0-63", 32, (char *[]){ "3", "GPU-b1", NULL });
    assert_gets(&node, 1, 1, "16,48", NULL);
    assert_gets(&node, 1, 2, "0,32", NULL);
    topology_free(&node);
}

static void graphics_on_the_board_take_no_gpus_number(void **state)
{
    struct topology node = topology_of("proliant", "0-23", 12, (char *[]){ "0", "1", "2", NULL });
    assert_gets(&node, 2, 2, "1,3,13,15", NULL);
    assert_gets(&node, 2, 1, "0,2,12,14", NULL);
    assert_gets(&node, 5, 4, "4-5,7,9,11,16-17,19,21,23", NULL);
    topology_free(&node);
}

static void a_cache_over_two_memories_keeps_a_task_in_one_and_else_on_the_socket(void **state)
{
    struct topology node = topology_of("sub-numa", "0-79", 40, NULL);
    assert_gets(&node, 3, 0, "0,4,8,40,44,48", NULL);
    assert_gets(&node, 11, 0, "2,6,10,12,14,18,22,26,30,34,38,42,46,50,52,54,58,62,66,70,74,78",
                NULL);
    topology_free(&node);
}

static void cores_of_four_threads_are_near_gpus_in_other_pci_domains(void **state)
{
    struct topology node = topology_of("power9", "0-15,88-103", 8, (char *[]){ "2", "3", NULL });
    assert_gets(&node, 2, 2, "88-95", NULL);
    assert_gets(&node, 1, 1, "0-3", NULL);
    topology_free(&node);
}

int main(void)
{
    machines = realpath("tests/unit/machines", NULL);
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_task_stays_on_one_socket_however_cpus_are_numbered),
        cmocka_unit_test(threads_are_given_by_the_core_where_they_are_the_cpus),
        cmocka_unit_test(only_the_workers_own_threads_are_given),
        cmocka_unit_test(a_task_shares_a_cache_if_it_can_and_else_a_memory),
        cmocka_unit_test(a_task_is_near_its_gpus),
        cmocka_unit_test(a_gpu_is_found_by_its_number_or_its_uuid),
        cmocka_unit_test(graphics_on_the_board_take_no_gpus_number),
        cmocka_unit_test(a_cache_over_two_memories_keeps_a_task_in_one_and_else_on_the_socket),
        cmocka_unit_test(cores_of_four_threads_are_near_gpus_in_other_pci_domains),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
