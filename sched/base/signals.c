/* The names of signals, which glibc tells only from 2.32. */
#include "pilotfs/base.h"

#include <signal.h>

#define NAMED(name) [SIG##name] = #name

const char *signal_name(int number)
{
    static const char *const names[] = {
        NAMED(HUP),  NAMED(INT),    NAMED(QUIT), NAMED(ILL),    NAMED(TRAP), NAMED(ABRT),
        NAMED(BUS),  NAMED(FPE),    NAMED(KILL), NAMED(USR1),   NAMED(SEGV), NAMED(USR2),
        NAMED(PIPE), NAMED(ALRM),   NAMED(TERM), NAMED(STKFLT), NAMED(CHLD), NAMED(CONT),
        NAMED(STOP), NAMED(TSTP),   NAMED(TTIN), NAMED(TTOU),   NAMED(URG),  NAMED(XCPU),
        NAMED(XFSZ), NAMED(VTALRM), NAMED(PROF), NAMED(WINCH),  NAMED(POLL), NAMED(PWR),
        NAMED(SYS),
    };
    return number > 0 && number < (int)COUNT_OF(names) ? names[number] : NULL;
}
