// For BPF programs whose section names are sonde clause heads:
//
//     SEC("nap=hrtimer_nanosleep rqtp->tv_sec")
//     int nap(void *ctx, int err, long sec) { return !err && sec == 5; }
//
// or, for short:
//
//     int probe(hrtimer_nanosleep, rqtp->tv_sec)(void *ctx, int err, long sec) { ... }
//
// A program is passed up to three fetches. After a fault, `err` is 1 and they are all 0. A result
// other than 0 prints the clause's default line.
#pragma once

#ifndef SEC
#define SEC(name) __attribute__((section(name), used))
#endif

#define probe(function, fetches) SEC(#function "=" #function " " #fetches) function
