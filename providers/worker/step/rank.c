/* Makes a process one rank of a step: its variables, its cores, its GPUs and its program. */
#include "pilotfs/spec.h"
#include "pilotfs/system.h"
#include "providers/worker/step/step.h"

#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <sys/uio.h>
#include <unistd.h>

#define ANSWER_SECONDS 10

static __attribute__((noreturn)) PRINTF_LIKE(2) void rank_fail(int code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    dprintf(STDERR_FILENO, SRUN_NAME ": error: %s\n", xvasprintf(format, args));
    va_end(args);
    _exit(code);
}

/* The item of a list such as 0,1*2,5 that is a rank's. The list starts again at its end. */
static char *item_for(const char *list, int rank)
{
    for (const char *at = list;;) {
        size_t len = strcspn(at, "*,");
        long repeats = at[len] == '*' ? strtol(at + len + 1, NULL, 10) : 1;
        if (rank < MAX(repeats, 1))
            return xstrndup(at, len);
        rank -= (int)MAX(repeats, 1);
        at = strchr(at, ',') && strchr(at, ',')[1] ? strchr(at, ',') + 1 : list;
    }
}

/* For "map_KIND:..." a number, and for "mask_KIND:..." the bits of a hexadecimal one. */
static void map_read(const char *option, int rank, struct numbers *chosen)
{
    char *item = item_for(strchr(option, ':') + 1, rank);
    bool is_hex = strncasecmp(item, "0x", 2) == 0;
    const char *digits = item + (is_hex ? 2 : 0);
    if (!*digits || digits[strspn(digits, "0123456789abcdefABCDEF")])
        rank_fail(1, "%s is not a list of numbers", option);
    if (text_starts(option, "map_"))
        *VEC_PUSH(chosen) = (int)MIN(strtol(digits, NULL, is_hex ? 16 : 10), INT_MAX);
    else
        for (size_t bit = 0, len = strlen(digits); bit < 4 * len; bit++)
            if (strtol((char[]){ digits[len - 1 - bit / 4], '\0' }, NULL, 16) >> bit % 4 & 1)
                *VEC_PUSH(chosen) = (int)bit;
    free(item);
}

/* Keeps count of them, from first on. The list starts again at its end. */
static void numbers_slice(struct numbers *numbers, int64_t first, int64_t count)
{
    struct numbers part = { 0 };
    for (size_t i = 0; i < MIN((size_t)count, numbers->count); i++)
        *VEC_PUSH(&part) = numbers->items[((size_t)first + i) % numbers->count];
    free(numbers->items);
    *numbers = part;
}

/* ---- Cores ---- */

/* Adds the threads of the task's cpus at these positions, or of all if there are none. */
static void threads_add(const struct numbers *positions, bool only_first, struct numbers *threads)
{
    const char *rest = getenv(CORES_VARIABLE) ?: "";
    for (int position = 0; *rest; position++, rest += !!*rest) {
        size_t before = threads->count;
        bool is_wanted = !positions->count;
        VEC_FOREACH(wanted, positions)
            is_wanted |= *wanted == position;
        rest = numbers_read(rest, threads);
        threads->count = !is_wanted   ? before
                         : only_first ? MIN(threads->count, before + 1)
                                      : threads->count;
    }
}

static void map_check(const struct numbers *mapped, const char *option)
{
    struct numbers own = { 0 };
    threads_add(&(struct numbers){ 0 }, false, &own);
    VEC_FOREACH(thread, mapped) {
        bool is_own = !own.count;
        VEC_FOREACH(other, &own)
            is_own |= *other == *thread;
        if (!is_own)
            rank_fail(1, "--cpu-bind=%s names cpu %d, which is not one of this task's (%s)", option,
                      *thread, getenv(CORES_VARIABLE));
    }
    free(own.items);
}

static void cpus_bind(const struct rank_plan *plan, struct numbers *positions, int rank)
{
    struct numbers threads = { 0 };
    int64_t each = strtol(plan->cpus_each, NULL, 10);
    bool is_mapped = strchr(plan->cpu_map, ':');
    if (is_mapped) {
        map_read(plan->cpu_map, rank, &threads);
        map_check(&threads, plan->cpu_map);
    } else {
        if (each)
            numbers_slice(positions, rank * each, each);
        threads_add(positions, *plan->cpu_map, &threads);
    }
    large_cpu_set set = { 0 };
    VEC_FOREACH(thread, &threads)
        CPU_SET_S((size_t)*thread, sizeof set, set);
    if (threads.count && sched_setaffinity(0, sizeof set, set) < 0 && is_mapped)
        rank_fail(1, "--cpu-bind=%s: %s", plan->cpu_map, strerror(errno));
    free(threads.items);
}

/* ---- GPUs ---- */

static void list_narrow(const char *from, const char *to, const struct numbers *positions,
                        const char *none)
{
    struct buf part = { 0 };
    if (!getenv(from))
        return;
    VEC_FOREACH(position, positions) {
        char *item = item_for(getenv(from), *position);
        buf_printf(&part, "%s%s", part.len ? "," : "", item);
        free(item);
    }
    setenv(to, part.len ? part.data : none, 1);
    buf_free(&part);
}

void gpus_narrow(const struct numbers *positions)
{
    if (!getenv("SLURM_GPUS_ON_NODE"))
        return;
    list_narrow("CUDA_VISIBLE_DEVICES", "CUDA_VISIBLE_DEVICES", positions, "");
    list_narrow("ROCR_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", positions, "");
    list_narrow("ZE_AFFINITY_MASK", "ZE_AFFINITY_MASK", positions, NO_INTEL_GPU);
    list_narrow("SLURM_JOB_GPUS", "SLURM_STEP_GPUS", positions, "");
    struct buf counted = { 0 };
    for (size_t i = 0; i < positions->count; i++)
        buf_printf(&counted, "%s%zu", i ? "," : "", i);
    setenv("HIP_VISIBLE_DEVICES", buf_text(&counted), 1);
    buf_free(&counted);
}

static void gpus_bind(const char *how, struct numbers *positions, int rank)
{
    if (getenv("SLURM_GPUS_ON_NODE"))
        number_export("SLURM_GPUS_ON_NODE", (int64_t)positions->count);
    int64_t count = *how ? strtol(strchr(how, ':') + 1, NULL, 10) : 0;
    count = count > 0 ? count : 1;
    if (text_starts(how, "per_task:")) {
        numbers_slice(positions, rank * MIN(count, MAX_GPUS), count);
    } else if (text_starts(how, "single:")) {
        numbers_slice(positions, rank / count, 1);
    } else if (*how) {
        struct numbers chosen = { 0 };
        map_read(how, rank, &chosen);
        VEC_FOREACH(gpu, &chosen) {
            if ((size_t)*gpu >= positions->count)
                rank_fail(1, "--gpu-bind=%s names GPU %d, and the step has %zu on this node", how,
                          *gpu, positions->count);
            *gpu = positions->items[*gpu];
        }
        free(positions->items);
        *positions = chosen;
    }
    gpus_narrow(positions);
}

/* ---- The program ---- */

/* With no PMI, each rank of an MPI program would be a whole job. These make it fail instead. */
static void lone_copies_forbid(void)
{
    if (number_in("SLURM_STEP_NUM_TASKS") < 2 || getenv("PMI_FD") || getenv("PMI_RANK") ||
        getenv("PMIX_RANK") || getenv("PMI_CONTROL_PORT"))
        return;
    const char *advice = getenv(BLOCK_JOB_VARIABLE)
                             ? "(start an MPI program with mpirun, or give srun an --mpi)"
                             : "(outside Slurm, start an MPI program with mpirun and not srun)";
    setenv("PMI_PORT", advice, 1);
    setenv("PMIX_NAMESPACE", advice, 1);
}

/* It prints lines such as "export NAME=value", "unset NAME" and "print text". */
static void prolog_run(const char *command)
{
    struct buf said = { 0 };
    if (hook_run(command, &said))
        rank_fail(1, "the task prolog %s failed", command);
    for (char *rest = said.data, *line; (line = strsep(&rest, "\n"));) {
        line += strspn(line, " \t");
        const char *verb = strsep(&line, " ");
        char *value = line;
        if (line && text_equal(verb, "print"))
            dprintf(STDOUT_FILENO, "%s\n", line);
        else if (line && text_equal(verb, "unset"))
            unsetenv(text_trim(line));
        else if (text_equal(verb, "export") && strsep(&value, "=") && value)
            setenv(text_trim(line), value, 1);
    }
    buf_free(&said);
}

/* Returns in a child. This process waits for that, and ends as it did. */
static void epilog_arrange(const char *command)
{
    struct step_watch watch = { 0 };
    watch_begin(&watch);
    pid_t pid = fork();
    int status = 0;
    if (pid < 0 || (pid > 0 && waitpid(pid, &status, 0) < 0))
        rank_fail(1, "cannot make a process: %s", strerror(errno));
    if (pid == 0) {
        sigprocmask(SIG_SETMASK, &watch.old_mask, NULL);
        return;
    }
    hook_run(command, NULL);
    _exit(exit_code_of(status));
}

/* In a word of --multi-prog, %t is the rank and %o its place among those of its line. */
static char *word_fill_in(const char *word, int rank, size_t offset)
{
    struct buf filled = { 0 };
    for (buf_puts(&filled, ""); *word; word++) {
        if (*word == '%' && (word[1] == 't' || word[1] == 'o'))
            buf_printf(&filled, "%zu", *++word == 't' ? (size_t)rank : offset);
        else
            buf_add(&filled, word, 1);
    }
    return buf_take(&filled);
}

/* Each line of the file is ranks, such as 0-3,7 or *, and then their command. */
static char **program_choose(char **given, int rank)
{
    struct buf text = { 0 };
    struct error error;
    int failure = disk_read_file(given[0], MIB, &text);
    if (failure)
        rank_fail(1, "cannot read %s: %s", given[0], strerror(-failure));
    for (char *rest = text.data, *line; (line = strsep(&rest, "\r\n"));) {
        struct numbers ranks = { 0 };
        struct strings words = { 0 }, program = { 0 };
        line += strspn(line, " \t");
        const char *command = *line == '*' ? line + 1 : numbers_read(line, &ranks);
        size_t offset = 0;
        while (offset < ranks.count && ranks.items[offset] != rank)
            offset++;
        free(ranks.items);
        if (*line != '*' && offset == ranks.count)
            continue;
        if (words_split(command, &words, &error) < 0 || !words.count)
            break;
        VEC_FOREACH(word, &words)
            *VEC_PUSH(&program) = word_fill_in(*word, rank, *line == '*' ? (size_t)rank : offset);
        while (*++given)
            strings_add(&program, *given);
        return program.items;
    }
    rank_fail(1, "%s has no command for rank %d", given[0], rank);
}

/* Slurm finds a program in the working directory too, and exits with the errno. */
int rank_execute(char **program, char **env)
{
    execvpe(program[0], program, env);
    if (errno == ENOENT)
        execve(program[0], program, env);
    int code = errno;
    char *words[] = { SRUN_NAME, ": error: execve(): ", program[0], ": ", strerror(code), "\n" };
    struct iovec parts[COUNT_OF(words)];
    for (size_t i = 0; i < COUNT_OF(words); i++)
        parts[i] = (struct iovec){ words[i], strlen(words[i]) };
    (void)!writev(STDERR_FILENO, parts, COUNT_OF(parts));
    return code;
}

static char *place_label(void)
{
    return xasprintf(" %s:", getenv("SLURMD_NODENAME"));
}

bool rank_plan_is_plain(const struct rank_plan *plan)
{
    char *label = place_label();
    bool has_place = strstr(plan->places, label);
    free(label);
    return has_place && getenv("PATH") && !strchr(plan->cpu_map, ':') &&
           !variable_is_among(plan->gpu_bind, "map_ mask_") && !*plan->prolog && !*plan->epilog &&
           !*plan->multi_prog;
}

void rank_settle(const struct rank_plan *plan)
{
    char *label = place_label();
    const char *place = strstr(plan->places, label);
    struct numbers cpus = { 0 }, gpus = { 0 };
    if (!place)
        rank_fail(1, "Slurm started a rank on%.*s, which the step does not have",
                  (int)strlen(label) - 1, label);
    numbers_read(numbers_read(place + strlen(label), &cpus) + 1, &gpus);
    free(label);
    cpus_bind(plan, &cpus, number_in("SLURM_LOCALID"));
    gpus_bind(plan->gpu_bind, &gpus, number_in("SLURM_LOCALID"));
    lone_copies_forbid();
    free(cpus.items);
    free(gpus.items);
}

void rank_become(const struct rank_plan *plan, char **program)
{
    rank_settle(plan);
    if (*plan->prolog)
        prolog_run(plan->prolog);
    if (*plan->multi_prog)
        program = program_choose(program, number_in("SLURM_PROCID"));
    if (*plan->epilog)
        epilog_arrange(plan->epilog);
    char **env = environ;
    environ = (char *[]){ xasprintf("PATH=%s", getenv("PATH") ?: plan->search_path), NULL };
    _exit(rank_execute(program, env));
}

/* ---- A rank that Slurm has started ---- */

/* What Slurm says of its own step, where the task has nothing to put in its place. */
static bool is_of_the_block(const char *entry, const void *context)
{
    return variable_is_among(entry,
                             "SLURM_CPU_BIND SLURM_CPUS_PER_ SLURM_GPUS SLURM_MEM_PER_ "
                             "SLURM_JOB_GPUS= SLURM_STEP_GPUS= SLURM_OVERLAP= SLURM_WHOLE= "
                             "SLURM_NTASKS_PER_NODE= SLURM_EXPORT_ENV= SLURM_TRES_ "
                             "SLURM_JOB_CPUS_PER_NODE_PACK GPU_DEVICE_ORDINAL= " KEPT_PREFIX);
}

static void variables_restore(void)
{
    struct strings kept = { 0 };
    for (char **entry = environ; *entry; entry++)
        if (text_starts(*entry, KEPT_PREFIX))
            strings_add(&kept, *entry + strlen(KEPT_PREFIX));
    variables_drop(is_of_the_block, NULL);
    VEC_FOREACH(entry, &kept)
        putenv(*entry);
    free(kept.items);
}

/* With no answer the rank is not pinned, and takes its GPUs to be named as on the first node. */
static void guest_register(void)
{
    const char *mask = strchr(getenv(SRUN_VARIABLE) ?: "", ' ') ?: "";
    struct guest_request request = { .gpus = strtoull(mask, NULL, 10),
                                     .slurm_id = (uint32_t)number_in("SLURM_JOB_ID"),
                                     .cpus =
                                         getenv(CORES_VARIABLE) ? number_in("PILOTFS_CPUS") : 0 };
    unsetenv(CORES_VARIABLE);
    struct sockaddr_un address;
    socklen_t size = guest_address(getenv(BLOCK_JOB_VARIABLE), getenv("SLURMD_NODENAME"), &address);
    int fd =
        socket(AF_UNIX, SOCK_SEQPACKET, 0); /* the program inherits it, and so keeps its cores */
    static char answer[64 * KIB];
    struct timeval patience = { .tv_sec = ANSWER_SECONDS };
    setsockopt(fd, SOL_SOCKET, SO_RCVTIMEO, &patience, sizeof patience);
    bool is_asked = connect(fd, (struct sockaddr *)&address, size) == 0 &&
                    socket_peer_is_own_user(fd) &&
                    send(fd, &request, sizeof request, MSG_NOSIGNAL) > 0;
    ssize_t len = is_asked ? recv(fd, answer, sizeof answer - 1, 0) : 0;
    for (char *entry = answer; entry < answer + len; entry += strlen(entry) + 1) {
        if (!text_starts(entry, "PATH="))
            putenv(entry);
        else if (getenv("PATH"))
            putenv(xasprintf("%s:%s", entry, getenv("PATH")));
    }
}

static void folders_make(void)
{
    char *names = xstrdup(getenv(SRUN_FOLDERS_VARIABLE));
    for (char *rest = names, *name; (name = strsep(&rest, " "));)
        if (getenv(name))
            disk_make_dirs(getenv(name), 0700);
    free(names);
}

void rank_main(char **words)
{
    struct rank_plan plan;
    for (size_t i = 0; i <= RANK_PLAN_WORDS; i++)
        if (!words[i] || !getenv("SLURMD_NODENAME") || !getenv(BLOCK_JOB_VARIABLE))
            rank_fail(1, RANK_OPTION " is only for pilotfs's own srun");
    memcpy(&plan, words, sizeof plan);
    variables_restore();
    const char *hosts = getenv("SLURM_JOB_NODELIST") ?: "";
    char *first = xstrndup(hosts, strcspn(hosts, ","));
    if (!text_equal(first, getenv("SLURMD_NODENAME"))) {
        guest_register();
        folders_make();
    }
    free(first);
    rank_become(&plan, words + RANK_PLAN_WORDS);
}
