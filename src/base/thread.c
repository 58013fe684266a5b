#include "base/thread.h"

#include <pthread.h>
#include <signal.h>

int thread_start(const char *name, void *(*run)(void *))
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, NULL, run, NULL);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (!error) {
        pthread_setname_np(thread, name);
        pthread_detach(thread);
    }
    return -error;
}
