/* bench-spawn N: the floor. Each cpu starts /bin/true and waits for it, N times in all. */
#include <pthread.h>
#include <sched.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>
#include <uv.h>

static void *spawn_all(void *left)
{
    char *argv[] = { "/bin/true", NULL };
    while (atomic_fetch_sub((atomic_long *)left, 1) > 0) {
        pid_t pid;
        int status;
        if (posix_spawn(&pid, argv[0], NULL, NULL, argv, environ) || waitpid(pid, &status, 0) < 0 ||
            status)
            abort();
    }
    return NULL;
}

static double cpu_us(int who)
{
    struct rusage usage;
    getrusage(who, &usage);
    return 1e6 * (double)(usage.ru_utime.tv_sec + usage.ru_stime.tv_sec) +
           (double)(usage.ru_utime.tv_usec + usage.ru_stime.tv_usec);
}

int main(int argc, char **argv)
{
    long count = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    cpu_set_t cpus;
    if (count <= 0 || sched_getaffinity(0, sizeof cpus, &cpus) < 0) {
        fputs("usage: bench-spawn N\n", stderr);
        return EXIT_FAILURE;
    }
    atomic_long left = count;
    pthread_t threads[CPU_SETSIZE];
    uint64_t start_ns = uv_hrtime();
    for (int i = 0; i < CPU_COUNT(&cpus); i++)
        if (pthread_create(&threads[i], NULL, spawn_all, &left))
            abort();
    for (int i = 0; i < CPU_COUNT(&cpus); i++)
        pthread_join(threads[i], NULL);
    printf("throughput %f\n", 1e9 * (double)count / (double)(uv_hrtime() - start_ns));
    printf("cpu_us %f\n", (cpu_us(RUSAGE_SELF) + cpu_us(RUSAGE_CHILDREN)) / (double)count);
    return EXIT_SUCCESS;
}
