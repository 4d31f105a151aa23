// A program whose functions are called with known arguments, for uprobes, USDT and DWARF.
#define _SDT_HAS_SEMAPHORES 1 // NOLINT(bugprone-reserved-identifier)
#include <stdio.h>
#include <sys/sdt.h>

#define KEEP __attribute__((noinline, used))

__attribute__((section(".probes"))) volatile unsigned short shop_sale_semaphore;

enum state { OPEN = 1, PAID = 7 };

struct order {
    const char *item;
    struct order *next;
    enum state state;
    int urgent : 1, change : 9;
    unsigned count : 20;
    union {
        short parts[2];
        int whole;
    };
};

struct pair {
    long left;
    int right;
};

struct large {
    long words[4];
};

volatile long sink;
int stock = 1234;

KEEP int settle(struct order *order)
{
    sink += order->next->count;
    return -2;
}

KEEP long many(char a, short b, int c, long d, unsigned e, double real, long f, int g, long h)
{
    sink += a + b + c + d + e + (long)real + f + g + h;
    return h;
}

KEEP void by_value(struct pair pair, struct large large, int last)
{
    sink += pair.left + pair.right + large.words[3] + last;
}

KEEP int depth(int n)
{
    int below = n ? depth(n - 1) : 0;
    sink += below;
    return below + 10;
}

static inline __attribute__((always_inline)) void tally(long price)
{
    sink += price; // the tests probe this line
}

KEEP void checkout(long price)
{
    long doubled = price * 2 + sink * 0;
    sink = doubled; // and this one
    tally(doubled);
    tally(price);
}

int main(void)
{
    struct order second = {
        .item = "bolts", .state = PAID, .urgent = -1, .change = -200, .count = 999999};
    struct order first = {.item = "nuts", .next = &second, .state = OPEN, .parts = {3, -4}};
    char touched[16];
    sink = snprintf(touched, sizeof touched, "%s%s", first.item, second.item);
    sink += settle(&first);
    sink += many(-1, -2, -3, -4, 4000000000U, 0.5, 6, -7, 8);
    by_value((struct pair){11, -12}, (struct large){{1, 2, 3, 4}}, 13);
    sink += depth(3);
    checkout(21);
    if (shop_sale_semaphore)
        STAP_PROBE4(shop, sale, first.item, stock, (signed char)-5, second.parts[sink & 0] - 7);
    return 0;
}
