/* Python's worker processes leave by _exit, which runs no handler and would look like a kill. */
#include "hooks/hooks.h"

#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

EXPORT void _exit(int status)
{
    process_exit(status);
    for (;;)
        syscall(SYS_exit_group, status);
}

EXPORT void _Exit(int status)
{
    _exit(status);
}
