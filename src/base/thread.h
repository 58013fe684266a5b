/* Background threads that stay out of the host program's way. */
#pragma once

/* Starts a detached thread that takes none of the program's signals. 0 or a negative errno. */
int thread_start(const char *name, void *(*run)(void *));
