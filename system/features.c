#include "system/features.h"

#include <bpf/bpf.h>
#include <errno.h>
#include <linux/capability.h>
#include <sys/syscall.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "base/text.h"
#include "system/btf.h"

static const struct bpf_insn return_zero[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                              {.code = BPF_JMP | BPF_EXIT}};

static int load_empty(enum bpf_prog_type type, int attach_type, uint32_t target)
{
    LIBBPF_OPTS(bpf_prog_load_opts, options, .expected_attach_type = attach_type,
                .attach_btf_id = target);
    return bpf_prog_load(type, "sonde_feature", "GPL", return_zero, COUNT_OF(return_zero),
                         &options);
}

// Closes both descriptors, and returns the link's error.
static int link_error(int program, int link)
{
    if (link >= 0)
        close(link);
    if (program >= 0)
        close(program);
    return link < 0 ? -link : 0;
}

int link_create(const void *request, size_t size)
{
    int fd = (int)syscall(SYS_bpf, BPF_LINK_CREATE, request, size);
    return fd < 0 ? -errno : fd;
}

int link_uprobe_multi(int program, const UprobeMulti *link)
{
    struct {
        uint32_t program, target, attach_type, flags;
        const void *path, *offsets, *semaphores, *cookies;
        uint32_t count, is_return, pid, padding;
    } request = {program,
                 0,
                 ATTACH_UPROBE_MULTI,
                 0,
                 link->path,
                 link->offsets,
                 link->semaphores,
                 link->cookies,
                 link->count,
                 link->is_return,
                 link->pid,
                 0};
    return link_create(&request, sizeof request);
}

// The verifier asks whether a helper or kfunc is allowed before it looks at the arguments.
static bool call_is_refused(struct bpf_insn call, enum bpf_prog_type type, uint32_t fentry_target)
{
    const struct bpf_insn code[] = {call, return_zero[0], return_zero[1]};
    char log[4096] = "";
    LIBBPF_OPTS(bpf_prog_load_opts, options, .log_buf = log, .log_size = sizeof log, .log_level = 1,
                .expected_attach_type = fentry_target ? BPF_TRACE_FENTRY : 0,
                .attach_btf_id = fentry_target);
    link_error(bpf_prog_load(type, "sonde_feature", "GPL", code, COUNT_OF(code), &options), -1);
    return strstr(log, "not allowed") || strstr(log, "cannot use helper") ||
           strstr(log, "unknown func") || strstr(log, "invalid func");
}

static bool helper_is_refused(enum bpf_func_id helper)
{
    const struct bpf_insn call = {.code = BPF_JMP | BPF_CALL, .imm = helper};
    return call_is_refused(call, BPF_PROG_TYPE_KPROBE, 0);
}

// The interpreter can call neither kfuncs nor the bodies of loops. Only the initial network
// namespace shows the setting.
static bool has_jit(System *system)
{
    const char *setting = read_file(system->arena, "/proc/sys/net/core/bpf_jit_enable", 16, NULL);
    if (setting)
        return *setting != '0';

    struct bpf_prog_info info = {0};
    int program = load_empty(BPF_PROG_TYPE_KPROBE, 0, 0);
    bool is_known = !bpf_obj_get_info_by_fd(program, &info, &(uint32_t){sizeof info});
    link_error(program, -1);
    return !is_known || info.jited_prog_len;
}

static bool has_kfunc(System *system, const char *name)
{
    return kernel_function_id(system, name) && feature_present(system, FEATURE_JIT);
}

// A kernel that has the link gets as far as reading the addresses, which are not there.
static bool has_kprobe_link(int attach_type)
{
    int program = load_empty(BPF_PROG_TYPE_KPROBE, attach_type, 0);
    union bpf_attr request;
    memset(&request, 0, sizeof request);
    request.link_create.prog_fd = program;
    request.link_create.attach_type = attach_type;
    request.link_create.kprobe_multi.cnt = 1;
    request.link_create.kprobe_multi.addrs = 1;
    return link_error(program, link_create(&request, sizeof request)) == EFAULT;
}

static bool has_kprobe(System *system UNUSED)
{
    return !access("/sys/bus/event_source/devices/kprobe/type", R_OK);
}

static bool has_kprobe_multi(System *system UNUSED)
{
    return has_kprobe_link(BPF_TRACE_KPROBE_MULTI);
}

static bool has_kprobe_session(System *system)
{
    return feature_present(system, FEATURE_KPROBE_MULTI) && feature_present(system, FEATURE_JIT) &&
           has_kprobe_link(ATTACH_KPROBE_SESSION);
}

// The first kernels with this link filtered by thread, not by process. The commit that mended
// that ("bpf: fix multi-uprobe PID filtering logic") also began to refuse a negative pid.
static bool has_uprobe_multi(System *system UNUSED)
{
    int program = load_empty(BPF_PROG_TYPE_KPROBE, ATTACH_UPROBE_MULTI, 0);
    UprobeMulti link = {.path = "/", .offsets = &(uint64_t){0}, .count = 1};
    bool exists = link_uprobe_multi(program, &link) == -EBADF;
    link.pid = -1;
    return link_error(program, link_uprobe_multi(program, &link)) == EINVAL && exists;
}

// Only the kernel's own BPF tests call this function, so attaching to it traces nothing.
static bool has_fentry(System *system)
{
    int program = load_empty(BPF_PROG_TYPE_TRACING, BPF_TRACE_FENTRY,
                             kernel_function_id(system, "bpf_fentry_test1"));
    return !link_error(program, program < 0 ? program : bpf_raw_tracepoint_open(NULL, program));
}

static bool has_direct_loads(System *system)
{
    return has_kfunc(system, "bpf_rdonly_cast");
}

static bool has_preempt_guard(System *system)
{
    return has_kfunc(system, "bpf_preempt_disable");
}

// Since the verifier knows which global functions can sleep, it lets the others be called.
static bool has_guarded_calls(System *system)
{
    return kernel_offset(system, "struct bpf_subprog_info", "might_sleep") >= 0;
}

static bool has_private_stacks(System *system)
{
    return feature_present(system, FEATURE_JIT) &&
           kernel_offset(system, "struct bpf_prog_aux", "priv_stack_ptr") >= 0;
}

static bool has_miss_counts(System *system)
{
    return kernel_offset(system, "struct bpf_link_info", "kprobe_multi.missed") >= 0;
}

// Some of the 6.12 stable kernels offer this helper to no type of program.
static bool has_counter_times(System *system UNUSED)
{
    return !helper_is_refused(BPF_FUNC_perf_event_read_value);
}

static const struct {
    const char *name;
    bool (*detect)(System *);
} features[FEATURE_COUNT] = {
    [FEATURE_JIT] = {"jit", has_jit},
    [FEATURE_KPROBE] = {"kprobe", has_kprobe},
    [FEATURE_KPROBE_MULTI] = {"kprobe_multi", has_kprobe_multi},
    [FEATURE_KPROBE_SESSION] = {"kprobe_session", has_kprobe_session},
    [FEATURE_UPROBE_MULTI] = {"uprobe_multi", has_uprobe_multi},
    [FEATURE_FENTRY] = {"fentry", has_fentry},
    [FEATURE_DIRECT_LOADS] = {"direct_loads", has_direct_loads},
    [FEATURE_PREEMPT_GUARD] = {"preempt_guard", has_preempt_guard},
    [FEATURE_GUARDED_CALLS] = {"guarded_calls", has_guarded_calls},
    [FEATURE_PRIVATE_STACKS] = {"private_stacks", has_private_stacks},
    [FEATURE_MISS_COUNTS] = {"miss_counts", has_miss_counts},
    [FEATURE_COUNTER_TIMES] = {"counter_times", has_counter_times},
};

bool feature_present(System *system, Feature feature)
{
    if (!(system->features_known & 1U << feature)) {
        system->features_known |= 1U << feature;
        bool present = features[feature].detect(system);
        system->features_present |= (unsigned)present << feature;
    }
    return system->features_present & 1U << feature;
}

const char *feature_name(Feature feature)
{
    return features[feature].name;
}

bool feature_disable(System *system, const char *name)
{
    for (int feature = 0; feature < FEATURE_COUNT; feature++) {
        if (same(name, features[feature].name)) {
            system->features_known |= 1U << feature;
            return true;
        }
    }
    return false;
}

static bool has_capability(int capability)
{
    struct __user_cap_header_struct header = {.version = _LINUX_CAPABILITY_VERSION_3};
    struct __user_cap_data_struct sets[_LINUX_CAPABILITY_U32S_3] = {0};
    syscall(SYS_capget, &header, sets);
    return sets[CAP_TO_INDEX(capability)].effective & 1U << capability % 32;
}

bool has_all_privileges(void)
{
    return has_capability(CAP_SYS_ADMIN);
}

bool may_trace(void)
{
    return has_all_privileges() || (has_capability(CAP_BPF) && has_capability(CAP_PERFMON));
}

// A backport is judged by the allocator that lets tracing programs add to a growing hash table,
// which is the newest thing that sonde needs, and by the helper for loops.
bool kernel_is_recent_enough(System *system)
{
    struct utsname name;
    if (uname(&name) || strverscmp(name.release, "6.1") >= 0)
        return true;
    return kernel_core_type(system, "struct bpf_mem_alloc") && !helper_is_refused(BPF_FUNC_loop);
}

const char *kernel_restriction(System *system UNUSED)
{
    if (may_trace() && helper_is_refused(BPF_FUNC_probe_read_kernel))
        return "the kernel is in lockdown (confidentiality), which forbids reading its memory";
    return NULL;
}

bool kfunc_is_allowed(System *system, const char *name, enum bpf_prog_type type)
{
    uint32_t id = kernel_function_id(system, name);
    const struct bpf_insn call = {
        .code = BPF_JMP | BPF_CALL, .src_reg = BPF_PSEUDO_KFUNC_CALL, .imm = (int)id};
    bool tracing = type == BPF_PROG_TYPE_TRACING;
    return id && !call_is_refused(call, type,
                                  tracing ? kernel_function_id(system, "bpf_fentry_test1") : 0);
}
