// A BPF object with a map, a global, subprograms, a CO-RE relocation and three kinds of section.
#include <linux/bpf.h>

#include <bpf/bpf_helpers.h>
#include <sonde.h>
struct task_struct {
    char comm[16];
} __attribute__((preserve_access_index));
struct {
    __uint(type, BPF_MAP_TYPE_HASH);
    __uint(max_entries, 9);
    __type(key, int);
    __type(value, long);
} seen SEC(".maps");
long total;
static __attribute__((noinline)) long square(long n)
{
    return n * n;
}
static __attribute__((noinline)) int ours(void)
{
    return ((struct task_struct *)bpf_get_current_task_btf())->comm[0] == 'w';
}
SEC("syscalls:sys_enter_lseek fd:s32 offset") int seek(void *ctx, int err, int fd, long offset)
{
    if (fd != -1 || !ours())
        return 0;
    total += square(offset);
    bpf_map_update_elem(&seen, &fd, &offset, BPF_ANY);
    return offset == 2;
}
SEC("exec=build/tests/workload;bad=scratch_target nothing=*(int*)0") int bad(void *ctx, int err)
{
    return err;
}
SEC("wide=ksys_l*eek offset") int wide(void *ctx, int err, long offset)
{
    return offset == 3 && ours();
}
