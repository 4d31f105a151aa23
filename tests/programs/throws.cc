// Exceptions pass through functions that also return. It prints "caught 5 sum 45".
#include <cstdio>
#include <stdexcept>

#define KEEP __attribute__((noipa))

struct Root {
    int shared = 4;
};

struct Left : virtual Root {
    int own = 3;
};

struct Leaf : Left {
    long more[3] = {7, 8, 9};
};

namespace store
{
KEEP int check(int n)
{
    if (n % 2)
        throw std::runtime_error("odd");
    return n;
}

KEEP int forward(int n)
{
    return check(n);
}

KEEP int fetch(int n)
{
    return forward(n) + 5;
}

KEEP int dispatch(int (*function)(int), int n)
{
    return function(n);
}

KEEP int inspect(Left *left, Leaf *leaf)
{
    return left->shared + leaf->own;
}

template <class T> KEEP T twice(T n)
{
    return n * 2;
}
} // namespace store

int main()
{
    Leaf leaf;
    store::inspect(&leaf, &leaf);
    store::twice(21);
    store::twice(50L);

    int caught = 0, sum = 0;
    for (int n = 0; n < 10; n++) {
        try {
            sum += store::dispatch(store::fetch, n);
        } catch (const std::exception &) {
            caught++;
        }
    }
    std::fprintf(stderr, "caught %d sum %d\n", caught, sum);
}
