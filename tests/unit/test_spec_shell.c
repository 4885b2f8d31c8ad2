/* The variables that shell text needs from its environment. */
#include "tests/unit/spec_cases.h"

#include <stdlib.h>

static void needs(const char *text, struct buf *out)
{
    struct strings names = { 0 };
    shell_text_needs(bytes_of(text), &names);
    VEC_FOREACH(name, &names)
        buf_printf(out, " %s", *name);
    strings_free(&names);
}

static void every_kind_of_read_counts(void **state)
{
    CASES(needs, { "rm $A/x \"$B\" ${C}y >$D $A", "A B C D" },
          { "echo ${A%.$B} ${#C} ${D:1:2}", "B A C D" },
          { "echo \"it's $A\" \"$(cat \"$B\")\" `ls $C` <(ls $D)", "A B C D" },
          { "echo $((A * $B + 0x1f + 16#ff))", "A B" },
          { "cat <<E\n'$A' \"\n# $B\nE\necho $C", "A B C" },
          { "cat <<<$A; echo a#$B $#$C", "A B C" }, { "X=$A; export Y=$B/bin:$PATH", "A B" },
          { "make OUT=$OUT; scp x $HOSTS:dir", "OUT HOSTS" },
          { "for f in $A; do read x <$B; done", "A B" }, { "[ -d \"$A\" ] || mkdir $A", "A" },
          { "echo ${A:-x} $A", "A" }, { "f() { echo $A; }; f", "A" },
          { "echo source export A; printf %s $A", "A" }, { "case $1 in a) echo $A;; esac", "A" },
          { "apptainer run -B $DATA_PATH:/d x; scp x h:$OUTPATH", "DATA_PATH OUTPATH" },
          { "java -cp a:$CLASSPATH; env MY_DIRS=a:$MY_DIRS $A", "A" },
          { "[ -n \"$(ls $A)\" ] && rm -r $A/x", "A" },
          { "x & wait $!; read -p \"$1\" y; export A; [ -d B/x ]; echo $A $B", "A B" },
          { "conda list; echo $A 2>&1 $B", "A B" }, { "[[ -n $A ]] && echo $B", "B" });
}

static void what_is_assigned_is_not_needed(void **state)
{
    CASES(needs, { "A=1; B+=2 C=(x y) env; D[1]=2; echo $A $B $C $D $Z", "Z" },
          { "export A=1; declare -i B; f() { local C D=2; echo $A $B $C $D $Z; }", "Z" },
          { "while IFS= read -r A B; do echo $A $B $Z; done", "Z" },
          { "for A in 1; do select B in 2; do echo $A $B $Z; done; done", "Z" },
          { "getopts ab A; mapfile -t B; printf -v C x; echo $A $B $C $OPTARG $Z", "Z" },
          { "((A = 1, ++B)); let C++ 'D = 2'; : ${E:=1} $((F += 1)); echo $A $B $C $D $E $F $Z",
            "Z" },
          { "for ((i = 0; i < 3; i++)) do A=$i; done; echo $A $Z", "Z" },
          { "if ! A=$(ls); then exec {B}>x; fi; 2>x C=1; echo $A $B $C $Z", "Z" },
          { "echo $(case x in x) A=1;; (y) B=1;; esac; echo $A $B) '$C' $Z", "Z" },
          { "X=$X:new; env PYTHONPATH=lib:$PYTHONPATH CPATH=\"${CPATH}\":x $Z", "Z" });
}

static void what_may_be_unset_is_not_needed(void **state)
{
    CASES(
        needs, { "echo ${A:-} ${B-$C} ${D:+-o $D} ${E[@]} ${!F} $Z", "Z" },
        { ": ${A:?}; echo $A $Z", "Z" },
        { "[ -z \"$A\" ] || echo $A; test $B = 1; [[ -v C && ( ${D:-} ) ]] && echo $C $D $Z", "Z" },
        { "case $A in '') ;; *) echo $A $Z;; esac; ((B > 1))", "Z" },
        { "echo $RANDOM $BASH_SOURCE $1 $@ $$A $? $_ $SECONDS $Z", "Z" });
}

static void what_is_not_expanded_is_not_needed(void **state)
{
    CASES(needs, { "awk '{print $NF}' \\$A \"\\$B\" $'\\'$C' $Z # it's $D", "Z" },
          { "cat <<'E' <<-\\F\n$A '\nE\n\t$B\n\tF\necho $Z", "Z" }, { "grep \"a$\" $Z", "Z" });
}

static void what_follows_a_load_is_not_needed(void **state)
{
    CASES(needs, { "echo $Z; source x; echo $A", "Z" }, { "cd $Z && . ./x && echo $A", "Z" },
          { "module load x\necho $A", "" }, { "eval \"$(x)\"; echo $A", "" },
          { "conda activate x; echo $A", "" }, { "export $(cat .env); echo $A", "" },
          { "f() { echo $A; }; echo $Z; . x; f", "Z" },
          { "function f { { echo $A; }; echo $B; }\necho $Z; . x; f", "Z" });
}

static void text_that_cannot_be_followed_needs_nothing(void **state)
{
    char *deep = text_repeat("echo $A ", "$(", 100000, "");
    CASES(needs, { "echo $A \"", "" }, { "echo $A ${", "" }, { "echo $((cd x; ls) | wc)", "" },
          { deep, "" });
    free(deep);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_kind_of_read_counts),
        cmocka_unit_test(what_is_assigned_is_not_needed),
        cmocka_unit_test(what_may_be_unset_is_not_needed),
        cmocka_unit_test(what_is_not_expanded_is_not_needed),
        cmocka_unit_test(what_follows_a_load_is_not_needed),
        cmocka_unit_test(text_that_cannot_be_followed_needs_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
