/*
 * stepper GROUP: kills a member of a group at each step of each shared update: at every system call
 * while it joins, reaps and changes the limit, and after every instruction while it charges and
 * credits. Each time, another member must get the whole limit with its very next request. Prints
 * the kills, or 0 if processes cannot be traced here.
 */
#include "cap/cap.h"
#include "tests/programs/check.h"

#include <signal.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define LIMIT GIB

static const char *group;
static struct limits limits = {1, {{.device = LIMIT_EVERY, .amount = LIMIT}}};
static struct ledger ledger;
static struct cap cap;

static void join(void)
{
    CHECK(!ledger_join(&ledger, group));
    CHECK(!cap_open(&cap, &ledger, &(struct cap_card){.total = 2 * LIMIT}, &limits));
}

static void update(void)
{
    CHECK(cap_charge(&cap, LIMIT / 2));
    cap_force(&cap, MIB);
    cap_credit(&cap, MIB);
}

static _Noreturn void be_killed(bool joining)
{
    if (!joining)
        join();
    if (ptrace(PTRACE_TRACEME, 0, 0, 0))
        _exit(77);
    raise(SIGSTOP);
    if (joining) {
        join();
        cap_override(&ledger, NULL, &limits);
        ledger_reap(&ledger);
    }
    update();
    syscall(SYS_exit_group, 0);
    abort();
}

/* Returns false if the member finished in fewer steps. */
static bool kill_after(uint64_t steps, bool joining)
{
    int status;
    pid_t member = fork();
    if (!member)
        be_killed(joining);
    while (waitpid(member, &status, 0) == member && WIFSTOPPED(status)) {
        if (steps--)
            ptrace(joining ? PTRACE_SYSCALL : PTRACE_SINGLESTEP, member, 0, 0);
        else
            kill(member, SIGKILL);
    }
    CHECK(WIFSIGNALED(status) || WEXITSTATUS(status) != 1);
    return WIFSIGNALED(status);
}

static void take_everything(void)
{
    CHECK(cap_charge(&cap, LIMIT) && !cap_charge(&cap, 1));
    cap_credit(&cap, LIMIT);
}

int main(int count, char **words)
{
    CHECK(count == 2);
    uint64_t kills = 0;
    group = words[1];
    /* First as the founder, with each later member finding what it left. */
    for (uint64_t steps = 0; kill_after(steps, true); steps++, kills++) {
        join();
        take_everything();
        ledger_close(&ledger);
    }
    join();
    for (int joining = 0; joining < 2; joining++)
        for (uint64_t steps = 0; kill_after(steps, joining); steps++, kills++)
            take_everything();
    printf("%lu\n", kills);
    return 0;
}
