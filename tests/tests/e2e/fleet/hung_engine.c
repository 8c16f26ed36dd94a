/* Preloaded into a coordinator: its engine blocks as it draws the id of a run by hand, for as long as the file
   that $HUNG_WHILE names exists. */
#define _GNU_SOURCE
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#define ID_BYTES 6

ssize_t getrandom(void *bytes, size_t length, unsigned flags) {
    char thread[16] = "";
    prctl(PR_GET_NAME, thread);
    while (length == ID_BYTES && strcmp(thread, "engine") == 0 && access(getenv("HUNG_WHILE"), F_OK) == 0) {
        usleep(50000);
    }
    return syscall(SYS_getrandom, bytes, length, flags);
}
