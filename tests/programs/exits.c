// Functions that leave in every way that C has. Each mode prints what it computed.
#include <setjmp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KEEP __attribute__((noipa))

static jmp_buf escape;
static volatile long sink;

KEEP static long last(long n)
{
    return n + 1000;
}

KEEP static long middle(long n)
{
    return last(n + 100);
}

// Ends in a jump to a function that ends in a jump.
KEEP static long chained(long n)
{
    return middle(n + 10);
}

KEEP static size_t through_plt(const char *text)
{
    return strlen(text);
}

KEEP static long through_pointer(long (*function)(long), long n)
{
    return function(n);
}

KEEP static void empty(void)
{
}

KEEP static long by_table(long n, long m)
{
    switch (n) {
    case 0:
        return m + 7;
    case 1:
        return m * 3;
    case 2:
        return m - 9;
    case 3:
        return m << 4;
    case 4:
        return m ^ 5;
    case 5:
        return m / 3;
    default:
        return -1;
    }
}

__attribute__((cold)) KEEP static long rarely(long n)
{
    return sink = -n;
}

KEEP static long with_cold_part(long n)
{
    long doubled = last(n) * 2;
    if (n == 3)
        return rarely(n) + rarely(doubled);
    return doubled;
}

KEEP static long nested(long depth)
{
    volatile long below = depth ? nested(depth - 1) : 0;
    return below + 1;
}

KEEP static long chase(long depth);

KEEP static long chase_on(long depth)
{
    volatile long below = depth ? through_pointer(chase, depth - 1) : 0;
    return below + 1;
}

KEEP static long chase(long depth)
{
    return chase_on(depth);
}

KEEP static long may_jump(long n)
{
    if (n % 2)
        longjmp(escape, 1);
    return n;
}

KEEP static long hands_over(long n)
{
    return may_jump(n);
}

// From one call site, an abandoned call of hands_over alternates with a direct one of may_jump.
static long jump_often(void)
{
    static long (*volatile const functions[])(long) = {may_jump, hands_over, hands_over};
    static volatile long n, sum;
    for (n = 0; n < 12; n++)
        if (!setjmp(escape))
            sum += functions[n % 3](n);
    return sum;
}

static long leave_every_way(void)
{
    long sum = chained(1) + last(2) + middle(3);
    sum += (long)through_plt("seven!!") + through_pointer(last, 4);
    for (long n = 0; n < 6; n++)
        sum += by_table(n, 30) + with_cold_part(n);
    empty();
    return sum;
}

int main(int argc, char **argv)
{
    const char *mode = argc > 1 ? argv[1] : "";
    long amount = argc > 2 ? strtol(argv[2], NULL, 10) : 0;
    if (!strcmp(mode, "nested"))
        fprintf(stderr, "%ld\n", nested(amount - 1));
    else if (!strcmp(mode, "chase"))
        fprintf(stderr, "%ld\n", through_pointer(chase, amount - 1));
    else if (!strcmp(mode, "jump"))
        fprintf(stderr, "%ld\n", jump_often());
    else
        fprintf(stderr, "%ld\n", leave_every_way());
    return 0;
}
