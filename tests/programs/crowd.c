/*
 * crowd MEMBERS KILLS: keeps that many processes allocating, killing and replacing them at random.
 * Every member must go on making progress, and at the end the whole limit must be free.
 */
#include "tests/programs/check.h"

#include <signal.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MOST = 256 };

static uint64_t *progress;

static _Noreturn void allocate_for_ever(uint64_t place, uint64_t seed)
{
    CUdeviceptr blocks[4] = {0};
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    use_device(0);
    for (;; usleep(random_below(&seed, 4000))) {
        CUdeviceptr *block = &blocks[random_below(&seed, COUNT(blocks))];
        OK(cuMemFree(*block));
        CUresult result = cuMemAlloc(block, random_size(&seed, 28));
        CHECK(!result || result == CUDA_ERROR_OUT_OF_MEMORY);
        *block = result ? 0 : *block;
        STORE(progress[place], progress[place] + 1);
    }
}

static pid_t start(uint64_t place, uint64_t seed)
{
    progress[place] = 0;
    pid_t member = fork();
    if (!member)
        allocate_for_ever(place, seed);
    return member;
}

static void end(pid_t member)
{
    int status;
    CHECK(member > 0);
    kill(member, SIGKILL);
    CHECK(waitpid(member, &status, 0) == member && WIFSIGNALED(status) &&
          WTERMSIG(status) == SIGKILL);
}

int main(int count, char **words)
{
    CHECK(count == 3 && number(words[1]) && number(words[1]) <= MOST);
    uint64_t members = number(words[1]), seed = 1;
    pid_t pids[MOST] = {0};
    progress = mmap(NULL, MOST * sizeof(*progress), PROT_READ | PROT_WRITE,
                    MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (uint64_t place = 0; place < members; place++)
        pids[place] = start(place, random_next(&seed));
    for (uint64_t kills = number(words[2]); kills; kills--) {
        uint64_t place = random_below(&seed, members);
        usleep(random_below(&seed, 5000));
        end(pids[place]);
        pids[place] = start(place, random_next(&seed));
    }
    for (uint64_t place = 0; place < members; place++)
        for (uint64_t before = LOAD(progress[place]); LOAD(progress[place]) < before + 2;)
            usleep(1000);
    size_t room, limit;
    CUdeviceptr all;
    use_device(0);
    for (uint64_t place = 0; place < members; place++)
        end(pids[place]);
    OK(cuMemGetInfo(&room, &limit));
    OK(cuMemAlloc(&all, limit));
    return 0;
}
