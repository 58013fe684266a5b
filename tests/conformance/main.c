/* conformance [PATTERN]: runs each test that matches, in a process of its own. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "conformance.h"

enum { MAX_BELIEFS = 256, SKIPPED = 77, PATIENCE_SECONDS = 60 };

static struct belief beliefs[MAX_BELIEFS];
static size_t belief_count;

void belief_add(struct belief belief)
{
    if (belief_count == MAX_BELIEFS)
        abort();
    beliefs[belief_count++] = belief;
}

void need(bool condition, const char *what)
{
    if (condition)
        return;
    fprintf(stderr, "needs %s\n", what);
    _exit(SKIPPED);
}

/* In the child, `file` becomes the descriptor `as`. */
static pid_t spawn(const char *name, int file, int as)
{
    pid_t pid = fork();
    assert_true(pid >= 0);
    if (!pid) {
        dup2(file, as);
        dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDOUT_FILENO);
        execl("/proc/self/exe", "conformance", "--only", name, NULL);
        _exit(127);
    }
    close(file);
    return pid;
}

static int status_of(pid_t pid)
{
    int status;
    assert_int_equal(waitpid(pid, &status, 0), pid);
    return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

struct partner partner_start(const char *name)
{
    int ends[2];
    assert_int_equal(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends), 0);
    return (struct partner){spawn(name, ends[0], PARTNER_SOCKET), ends[1]};
}

void partner_finish(struct partner partner)
{
    close(partner.socket);
    assert_int_equal(status_of(partner.pid), 0);
}

static void run_here(void **state)
{
    const struct belief *belief = *state;
    alarm(PATIENCE_SECONDS);
    if (belief->role != ROLE_COLD) {
        OK(cuInit(0));
        use_device(0);
    }
    belief->run();
}

static void run_apart(void **state)
{
    const struct belief *belief = *state;
    char said[4096] = "";
    int ends[2];
    assert_int_equal(pipe2(ends, O_CLOEXEC), 0);
    int status = status_of(spawn(belief->name, ends[1], STDERR_FILENO));
    if (status && read(ends[0], said, sizeof said - 1) > 0)
        print_message("%s", said);
    close(ends[0]);
    if (status == SKIPPED)
        skip();
    assert_int_equal(status, 0);
}

int main(int argc, char **argv)
{
    static struct CMUnitTest tests[MAX_BELIEFS];
    const char *only = argc == 3 && !strcmp(argv[1], "--only") ? argv[2] : NULL;
    size_t count = 0;
    for (struct belief *belief = beliefs; belief < beliefs + belief_count; belief++)
        if (only ? !strcmp(only, belief->name) : belief->role != ROLE_PARTNER)
            tests[count++] = (struct CMUnitTest){belief->name, only ? run_here : run_apart,
                                                 .initial_state = belief};
    if (argc == 2)
        cmocka_set_test_filter(argv[1]);
    if (only)
        unsetenv("CMOCKA_MESSAGE_OUTPUT"); /* only the parent writes a report */
    return !count || _cmocka_run_group_tests("conformance", tests, count, NULL, NULL);
}
