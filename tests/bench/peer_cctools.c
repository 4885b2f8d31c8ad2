/* The measurements of measure.py for Work Queue, or with -DVINE for TaskVine,
 * through their C APIs.  The manager has no name and the worker is given an
 * address, so neither uses a catalog server. */
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "debug.h"

#ifdef VINE
#include "taskvine.h"
#define API(name) vine_##name
#define WORKER "vine_worker"
#define set_cores vine_task_set_cores
#define succeeded(t) (vine_task_get_result(t) == 0 && vine_task_get_exit_code(t) == 0)
static struct vine_manager *manager;
#else
#include "work_queue.h"
#define API(name) work_queue_##name
#define WORKER "work_queue_worker"
#define set_cores work_queue_task_specify_cores
#define succeeded(t) ((t)->result == 0 && (t)->return_status == 0)
static struct work_queue *manager;
#endif

/* Workers run commands through sh -c; exec saves the shell a fork. */
#define TRUE_TASK "exec /bin/true"

static void die(const char *why)
{
    fprintf(stderr, "%s\n", why);
    exit(1);
}

static double now(void)
{
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec + t.tv_nsec / 1e9;
}

/* Sum the number that format reads from each line of the matching files. */
static double sum(const char *pattern, const char *format)
{
    glob_t g;
    char line[256];
    double total = 0, value;
    if (glob(pattern, 0, NULL, &g))
        die(pattern);
    for (size_t i = 0; i < g.gl_pathc; i++) {
        FILE *f = fopen(g.gl_pathv[i], "r");
        if (!f)
            continue;
        while (fgets(line, sizeof line, f))
            if (sscanf(line, format, &value) == 1)
                total += value;
        fclose(f);
    }
    globfree(&g);
    return total;
}

static double cpu_seconds(void)
{
    return sum("/proc/[0-9]*/task/*/schedstat", "%lf") / 1e9;
}
static double heap_bytes(void)
{
    return sum("/proc/self/smaps_rollup", "Pss_Anon: %lf") * 1024;
}

static void submit(const char *command, int n, int cores)
{
    while (n-- > 0) {
        struct API(task) *t = API(task_create)(command);
        set_cores(t, cores);
        API(submit)(manager, t);
    }
}

/* Run n copies of command; return the seconds from first submit to last result. */
static double run(const char *command, int n)
{
    double start = now();
    submit(command, n, 1);
    while (n > 0) {
        struct API(task) *t = API(wait)(manager, 5);
        if (!t)
            continue;
        if (!succeeded(t))
            die("a task failed");
        API(task_delete)(t);
        n--;
    }
    return now() - start;
}

static void start(int slots)
{
    char cores[32], port[32];
    const char *prefetch = getenv("PREFETCH");
    if (!(manager = API(create)(0)))
        die("cannot create the manager");
    debug_flags_clear(); /* TaskVine writes a full debug log by default */
    if (prefetch && atoi(prefetch) > 0)
        API(tune)(manager, "resource-submit-multiplier", 1 + atoi(prefetch));
    if (!slots)
        return;
    snprintf(cores, sizeof cores, "--cores=%d", slots);
    snprintf(port, sizeof port, "%d", API(port)(manager));
    if (fork() == 0) {
        if (freopen("/dev/null", "w", stdout))
            execlp(WORKER, WORKER, cores, "127.0.0.1", port, (char *)NULL);
        die("cannot start " WORKER);
    }
    run(TRUE_TASK, 2 * slots);
}

static int ascending(const void *a, const void *b)
{
    double x = *(const double *)a, y = *(const double *)b;
    return (x > y) - (x < y);
}

int main(int argc, char **argv)
{
    int n = argc > 2 ? atoi(argv[2]) : 0;
    const char *mode = n > 0 ? argv[1] : "";
    double result = 0;

    if (!strcmp(mode, "throughput") && argc == 4) {
        start(atoi(argv[3]));
        result = n / run(TRUE_TASK, n);
    } else if (!strcmp(mode, "utilisation") && argc == 5) {
        char command[64];
        snprintf(command, sizeof command, "exec /bin/sleep %s", argv[4]);
        start(atoi(argv[3]));
        result = n * atof(argv[4]) / atoi(argv[3]) / run(command, n);
    } else if (!strcmp(mode, "roundtrip") && argc == 3) {
        double *ms = calloc(n + 10, sizeof *ms);
        if (!ms)
            die("out of memory");
        start(1);
        for (int i = 0; i < n + 10; i++) {
            usleep(5000);
            ms[i] = 1000 * run(TRUE_TASK, 1);
        }
        ms += 10;
        qsort(ms, n, sizeof *ms, ascending);
        printf("p99_ms %.3f\n", ms[(99 * n + 99) / 100 - 1]);
        result = (ms[(n - 1) / 2] + ms[n / 2]) / 2;
    } else if (!strcmp(mode, "queued") && argc == 3) {
        start(0);
        double before = heap_bytes(), t0 = now();
        submit(TRUE_TASK, n, 1);
        printf("submits_per_s %.0f\n", n / (now() - t0));
        result = (heap_bytes() - before) / n;
    } else if (!strcmp(mode, "idle") && argc == 3) {
        start(2);
        submit(TRUE_TASK, 1, 1000);
        API(wait)(manager, 1);
        double before = cpu_seconds(), t0 = now();
        while (now() - t0 < n)
            if (API(wait)(manager, 1))
                die("the oversized task came back");
        result = 100 * (cpu_seconds() - before) / (now() - t0);
    } else {
        die("usage: throughput N SLOTS | roundtrip N | utilisation N SLOTS SECONDS"
            " | queued N | idle SECONDS");
    }
    printf("%s %f\n", mode, result);
    return 0; /* the worker ends with the pid namespace */
}
