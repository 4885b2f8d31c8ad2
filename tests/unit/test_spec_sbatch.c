/* Scripts and their #SBATCH lines. */
#include "tests/unit/spec_cases.h"

#include <stdlib.h>

static void script(const char *text, struct buf *out)
{
    describe_job(SUFFIX_SH, text, NULL, out);
}

static void options(const char *text, struct buf *out)
{
    char *whole = xasprintf("#!/bin/sh\n#SBATCH %s\ntrue\n", text);
    script(whole, out);
    free(whole);
}

static void an_option_has_many_spellings(void **state)
{
    static const char same[] = "seconds=600";
    CASES(options, { "--time=10", same }, { "--time 10", same }, { "-t10", same },
          { "-t 10", same }, { "\t-t\t'10'  # ten", same }, { "--time=\"1\"0#ten", same },
          { "-t 1 -t 10", same }, { "-t\n#SBATCH 10", same }, { "-Ht10", "seconds=600 hold=1" },
          { "--cpus-per-t=2 --part x", "cpus=2 partition=<x> per_task=2" },
          { "-J a\\ b\\#'\\''", "name=<a b#'>" });
}

static void times_have_slurms_meaning(void **state)
{
    CASES(options, { "-t 10:00", "seconds=600" }, { "-t 1:00:00", "seconds=3600" },
          { "-t 1-2", "seconds=93600" }, { "-t 0-1:30", "seconds=5400" },
          { "-t 1-0:0:60", "seconds=86460" }, { "-t 0:01", "seconds=60" }, { "-t 0", "" },
          { "-t UNLIMITED", "" }, { "--time=-1", "" },
          { "-t 5m", "EINVAL 2: #SBATCH --time: \"5m\" is not MM, MM:SS" });
}

static void counts_become_needs_on_each_node(void **state)
{
    CASES(options, { "-N2 -n5 -c2", "cpus=6 nodes=2 ntasks=5 per_task=2" }, { "-N 2-4", "nodes=2" },
          { "-N4 -n2", "nodes=2 ntasks=2" },
          { "-N2 --ntasks-per-node=3", "cpus=3 nodes=2 ntasks=6 per_node=3" },
          { "-n8 --tasks-per-node 2", "cpus=2 nodes=4 ntasks=8 per_node=2" },
          { "-n2", "cpus=2 ranks=2 ntasks=2" }, { "--mem=100", "mib=100" },
          { "--mem 2gb", "mib=2048" }, { "--mem=1025K", "mib=2" },
          { "-c4 --mem-per-cpu=1G", "cpus=4 mib=4096 per_task=4" },
          { "--mem=0", "note=<#SBATCH --mem=0 sets no limit, and reserves no memory.>" },
          { "--gres=gpu", "gpus=1" },
          { "--gres=gpu:2,Scratch:1k", "gpus=2 gres=<Scratch:1k> resources.scratch=1024" },
          { "--gres=gpu:2 --gres=none", "" }, { "-N2 -G3", "gpus=2 nodes=2" },
          { "--gres=gpu:2080ti", "gpus=1 gpu_type=<2080ti>" },
          { "-a 0-15:4%2", "tasks=4 max_running=2" });
}

static void gpus_bring_ranks_cpus_and_memory(void **state)
{
    CASES(options,
          { "-N2 --ntasks-per-node=2 --gpus-per-task=2",
            "cpus=2 gpus=4 nodes=2 ntasks=4 per_node=2" },
          { "-G2 --cpus-per-gpu=3 --mem-per-gpu=1G", "cpus=6 mib=2048 gpus=2 ranks=2" },
          { "-N1 -G4 --gpus-per-task=2", "cpus=2 gpus=4 ntasks=2" },
          { "-N1 --gres=gpu:2 --ntasks-per-gpu=3", "cpus=6 gpus=2 ntasks=6" },
          { "-N1 -n6 --ntasks-per-gpu=3", "cpus=6 gpus=2 ntasks=6" },
          { "-n128 --gpus-per-task=1", "cpus=128 gpus=128 ranks=128 ntasks=128" },
          { "--tres-per-task=cpu=2,gres/gpu:a=1", "cpus=2 gpus=1 gpu_type=<a> per_task=2" },
          { "-n8 -O", "ntasks=8" }, { "--mincpus=3", "cpus=3" });
}

static void options_choose_blocks_and_hosts(void **state)
{
    CASES(options,
          { "-A a -q b -C 'c|d' -M e,f", "account=<a> qos=<b> cluster=<e> constraint=<c|d>" },
          { "-p pilotfs -M all --account= --dependency=", "" },
          { "--tmp=1G --contiguous", "options=<'--tmp=1G' --contiguous>" },
          { "-w n[08-09]", "nodes=2 options=<'--nodelist=n[08-09]'> require.host=<n08,n09>" },
          { "-x a,r[1-2]n[1,3]",
            "options=<'--exclude=a,r[1-2]n[1,3]'> require.host=<!a,!r1n1,!r1n3,!r2n1,!r2n3>" },
          { "--nice", "priority=-100" }, { "--nice=-5", "priority=5" }, { "-a 1-3,", "tasks=3" });
}

static void files_and_the_environment(void **state)
{
    CASES(options, { "-o %j.out", "output=<%j.out> error=<%j.out>" }, { "-e e", "error=<e>" },
          { "-o none -e e -i i --open-mode=append",
            "input=<i> output=</dev/null> error=<e> append=1" },
          { "-D /d --no-requeue", "rerun=0 cwd=</d>" }, { "--export=ALL", "" },
          { "--export=NONE", "inherit_env=0" }, { "--export=ALL,A=b=c", "env.A=<b=c>" },
          { "--export=A,B=", "inherit_env=0 only=<A> env.B=<>" });
}

static void other_options_are_noted_or_refused(void **state)
{
    CASES(
        options,
        { "--mail-type END -v -v",
          "note=<#SBATCH --mail-type, --verbose have no effect within a block.>" },
        { "--container=x", "EINVAL 2: #SBATCH --container cannot be honoured" },
        { "-d afterok:$ID", "EINVAL 2: #SBATCH --dependency: \"afterok:$ID\" is not singleton" },
        { "--signal=B:NOPE", "EINVAL 2: #SBATCH --signal: \"B:NOPE\" is not" },
        { "--begin=soon", "EINVAL 2: #SBATCH --begin: \"soon\" is not a time" },
        { "-x n[1-999999]", "EINVAL 2: #SBATCH --exclude: \"n[1-999999]\" is not a list" },
        { "-w n[1", "EINVAL 2: #SBATCH --nodelist" },
        { "-A 'a\rb'", "EINVAL 2: #SBATCH --account" },
        { "--cpus-per-gpu=2", "EINVAL 2: #SBATCH asks for something for each GPU" },
        { "--gres=gpu:a:1,gpu:b:1", "EINVAL 2: #SBATCH --gres: a task can have GPUs of only one" },
        { "--tiem=5", "EINVAL 2: #SBATCH \"--tiem\" is not an option" },
        { "-z", "EINVAL 2: #SBATCH \"-z\" is not an option" },
        { "--ntask=2", "EINVAL 2: #SBATCH \"--ntask\" is ambiguous" },
        { "--time", "EINVAL 2: #SBATCH --time needs a value" },
        { "--hold=1", "EINVAL 2: #SBATCH --hold takes no value" },
        { "-t 5 minutes", "EINVAL 2: #SBATCH expects an option, not \"minutes\"" },
        { "-J 'a", "EINVAL 2: a ' quote is not closed" },
        { "hetjob", "EINVAL 2: #SBATCH asks for a heterogeneous" },
        { "-N 4-2", "EINVAL 2: #SBATCH --nodes" }, { "-c 0", "EINVAL 2: #SBATCH --cpus-per-task" },
        { "--mem=lots", "EINVAL 2: #SBATCH --mem: \"lots\" is not a size" },
        { "--mem=1 --mem-per-cpu=1", "EINVAL 2: #SBATCH --mem and --mem-per-cpu exclude" },
        { "-N1 -n4 --ntasks-per-node=2", "EINVAL 2: #SBATCH --ntasks is more than" },
        { "-n 10000000 -c 100000", "EINVAL 2: #SBATCH asks for more than" });
}

static void directives_end_at_the_first_command(void **state)
{
    CASES(script,
          { "#!/bin/sh\n\n  # a\n##SBATCH -c9\n# SBATCH -c9\n#SBATCH -t1\nb", "seconds=60" },
          { "#!/bin/sh\na\n#SBATCH -c2",
            "note=<Line 3 is ignored: as with sbatch, #SBATCH lines end at the first command.>" },
          { " #SBATCH -c2\na",
            "note=<Line 1 is ignored: as with sbatch, #SBATCH must start its line.>" },
          { "#PBS -l ncpus=2\na",
            "note=<Line 1 is ignored: only #SBATCH and #PILOTFS lines are read.>" });
}

static void keys_win_over_sbatch(void **state)
{
    CASES(script, { "#PILOTFS cpus = 4\n#SBATCH -c2 -t1\na", "seconds=60 cpus=4 per_task=4" },
          { "#PILOTFS cpus = 2\n#SBATCH -n8\na", "cpus=2 ntasks=8" },
          { "#PILOTFS nodes = 3\n#SBATCH -n8 -c2 -G6 --mem-per-cpu=10\na",
            "cpus=6 mib=60 gpus=2 nodes=3 ntasks=8 per_task=2" },
          { "#PILOTFS nodes = 2\n#PILOTFS memory = 7M\n#SBATCH -n8 --mem-per-cpu=10\na",
            "cpus=4 mib=7 nodes=2 ntasks=8" },
          { "#PILOTFS queue = a\n#SBATCH -p b\na", "queue=<a>" },
          { "#PILOTFS stdout = a\n#SBATCH -o b\na", "stdout=<a> stderr=<a>" },
          { "#PILOTFS stderr = a\n#SBATCH -o b\na", "stderr=<a> output=<b>" },
          { "#PILOTFS args = 'a b' ; c\na", "arg=<a b> arg=<;> arg=<c>" },
          { "#PILOTFS shell = sh\na", "EINVAL 1: shell is not for a script" });
}

static void only_mixed_line_breaks_are_refused(void **state)
{
    CASES(script, { "\xef\xbb\xbf#!/bin/sh\r\n#SBATCH -t 1\r\na\r\n", "seconds=60" },
          { "#!/bin/sh\n\na\r\n", "EINVAL 3: this line has a DOS line break" });
}

static void name_with(const char *pattern, int64_t index, struct buf *out)
{
    struct sbatch_facts facts = { 42, 40, index, "%j", "me", "n1.cluster" };
    char *name = sbatch_file_name(pattern, &facts);
    buf_puts(out, name);
    free(name);
}

static void name_in_array(const char *pattern, struct buf *out)
{
    name_with(pattern, 17, out);
}

static void name_alone(const char *pattern, struct buf *out)
{
    name_with(pattern, -1, out);
}

static void patterns_are_filled_in(void **state)
{
    CASES(name_in_array, { "%A_%a.%j", "40_17.42" }, { "%x-%u-%N-%n%t", "%j-me-n1-00" },
          { "%4a %99j %4u", "0017 0000000042 me" }, { "%%j 5% %q %", "%j 5% %q %" },
          { "\\%j%a", "%j%a" });
    CASES(name_alone, { "%A_%a", "42_4294967294" });
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(an_option_has_many_spellings),
        cmocka_unit_test(times_have_slurms_meaning),
        cmocka_unit_test(counts_become_needs_on_each_node),
        cmocka_unit_test(gpus_bring_ranks_cpus_and_memory),
        cmocka_unit_test(options_choose_blocks_and_hosts),
        cmocka_unit_test(files_and_the_environment),
        cmocka_unit_test(other_options_are_noted_or_refused),
        cmocka_unit_test(directives_end_at_the_first_command),
        cmocka_unit_test(keys_win_over_sbatch),
        cmocka_unit_test(only_mixed_line_breaks_are_refused),
        cmocka_unit_test(patterns_are_filled_in),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
