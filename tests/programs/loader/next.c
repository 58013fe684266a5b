/* Built twice: each copy defines which(), and asks for the next definition. */
#include <dlfcn.h>

#ifndef NUMBER
#define NUMBER 0
#endif

int which(void)
{
    return NUMBER;
}

int which_is_next(void)
{
    int (*next)(void) = (int (*)(void))dlsym(RTLD_NEXT, "which");
    return next ? next() : 0;
}

/* A name that looks like the driver's. */
int cudnnCreate(void)
{
    return NUMBER;
}
