// Preloaded into a daemon, this moves its calendar by the seconds in the file $CLOCK_OFFSET_FILE.
#include <fcntl.h>
#include <stdint.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int clock_gettime(clockid_t clock, struct timespec *time) {
    int result = syscall(SYS_clock_gettime, clock, time);
    if (result == 0 && clock == CLOCK_REALTIME) {
        int64_t seconds = 0;
        int file = open(getenv("CLOCK_OFFSET_FILE"), O_RDONLY | O_CLOEXEC);
        if (read(file, &seconds, sizeof seconds) == sizeof seconds) time->tv_sec += seconds;
        close(file);
    }
    return result;
}
