// The least that an action can cost: the fastest hand-written BPF we know that stays exact, or for
// a stack the unwinding helper alone. bench/floor.c runs it.
#include <linux/bpf.h>
#include <linux/ptrace.h>

#include <bpf/bpf_helpers.h>

#include "bench/floor.h"

enum { BUFFER_WORDS = 128, STACK_BYTES = 127 * 8, LEVEL_WORD = 3, OPTVAL_WORD = 5 };

const volatile Choice choice;
Totals totals SEC(".data.totals");
static __u64 buffers[MOST_CPUS][BUFFER_WORDS];

struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, HASHED_KEYS);
    __type(key, __u64);
    __type(value, __u64);
} hashed SEC(".maps");

// For more keys than slots. It is exact because nothing is deleted.
static __always_inline void add_hashed(__u64 key)
{
    __u64 zero = 0, *count = bpf_map_lookup_elem(&hashed, &key);
    if (!count) {
        bpf_map_update_elem(&hashed, &key, &zero, BPF_NOEXIST);
        count = bpf_map_lookup_elem(&hashed, &key);
    }
    if (count)
        __sync_fetch_and_add(count, 1);
}

// A key that finds its slot taken would go to a hash table. None of the workload's does.
static __always_inline void add(__u32 cpu, __u64 first, __u64 second)
{
    Slot *slot = &totals.slots[cpu][(first * 0x9e3779b97f4a7c15) >> (64 - SLOT_BITS)];
    if (!slot->is_used)
        *slot = (Slot){1, {first, second}};
    if (slot->key[0] != first || slot->key[1] != second)
        return;
    if (choice.is_preemptible)
        __sync_fetch_and_add(&slot->count, 1);
    else
        slot->count++;
}

static __always_inline void add_string(__u32 cpu, const void *string)
{
    __u64 *words = buffers[cpu], first = choice.pid, second = ~first;
    long size = bpf_probe_read_user_str(words, sizeof *buffers, string);
    for (int i = 0; i < BUFFER_WORDS && size > 0; i++, size -= 8) {
        __u64 bytes = size < 8 ? words[i] << (64 - 8 * size) : words[i];
        first = (first ^ bytes) * 0x9e3779b97f4a7c15;
        second = (second + __builtin_bswap64(bytes)) * 0xd6e8feb86659fd93;
        first ^= first >> 29;
        second ^= second >> 32;
    }
    add(cpu, first, second);
}

static __always_inline int act(void *context, const unsigned long *key, const unsigned long *string)
{
    if (bpf_get_current_pid_tgid() >> 32 != choice.pid || choice.action == ACTION_EMPTY)
        return 0;
    if (choice.action == ACTION_SUM)
        add(bpf_get_smp_processor_id() % MOST_CPUS, *key, 0);
    else if (choice.action == ACTION_HASH)
        add_hashed(*key);
    else if (choice.action == ACTION_STR)
        add_string(bpf_get_smp_processor_id() % MOST_CPUS, (const void *)*string);
    else
        totals.stacks += bpf_get_stack(context, buffers, STACK_BYTES,
                                       choice.action == ACTION_USTACK ? BPF_F_USER_STACK : 0) > 0;
    return 0;
}

SEC("tracepoint/syscalls/sys_enter_setsockopt")
int tracepoint(unsigned long *record)
{
    return act(record, &record[LEVEL_WORD], &record[OPTVAL_WORD]);
}

SEC("kprobe.multi/__sys_setsockopt")
int kprobe(struct pt_regs *registers)
{
    return act(registers, &registers->rsi, &registers->rcx);
}

char LICENSE[] SEC("license") = "Dual MIT/GPL";
