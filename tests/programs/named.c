// Built with -DNAME=x, as a program or a library: x() makes the getppid system call itself. With
// an argument, the program goes on calling it for a minute.
#include <sys/syscall.h>
#include <unistd.h>

#ifndef NAME
#define NAME named
#endif

__attribute__((noipa)) long NAME(void)
{
    long result;
    __asm__ volatile("syscall" : "=a"(result) : "a"(SYS_getppid) : "rcx", "r11", "memory");
    return result;
}

int main(int argc, char **argv)
{
    (void)argv;
    NAME();
    for (int i = 0; argc > 1 && i < 6000; i++) {
        usleep(10000);
        NAME();
    }
    return 0;
}
