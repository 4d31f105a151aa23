// fentry and fexit: BPF trampolines on kernel functions and on running BPF programs.
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <sys/param.h>
#include <unistd.h>

#include "probes/attach.h"
#include "system/btf.h"
#include "system/features.h"
#include "system/kallsyms.h"

Parameters trampoline_parameters(Arena *arena, const Type *function, size_t skipped)
{
    Parameters parameters = {0};
    int offset = 0;
    for (size_t i = skipped; i < function->fields.count; i++) {
        Parameter parameter = {.name = function->fields.at[i].name,
                               .type = function->fields.at[i].type};
        for (size_t done = 0; done < MAX(parameter.type->size, 1); done += 8, offset += 8) {
            Piece piece = piece_of_context(arena, offset, 8);
            piece.size = MIN(8, parameter.type->size - done);
            PUSH(arena, parameter.pieces, piece);
        }
        PUSH(arena, parameters, parameter);
    }
    return parameters;
}

size_t trampoline_words(const Type *function)
{
    size_t words = 0;
    EACH (field, function->fields)
        words += round_up(field->type->size, 8) / 8;
    return words;
}

Parameter trampoline_result(Arena *arena, const Type *function)
{
    Piece piece = piece_of_context(arena, 8 * (int)trampoline_words(function), 8);
    return parameter_of(arena, "retval", function->target, piece);
}

bool trampoline_supports(const Type *function)
{
    return function && !function->is_variadic && function->target->kind != TY_STRUCT &&
           trampoline_words(function) <= host_arch.argument_count;
}

static int open_module_btf(const char *module)
{
    for (uint32_t id = 0; !bpf_btf_get_next_id(id, &id);) {
        char name[64] = "";
        struct bpf_btf_info info = {.name = (uintptr_t)name, .name_len = sizeof name};
        int fd = bpf_btf_get_fd_by_id(id);
        if (fd >= 0 && !bpf_obj_get_info_by_fd(fd, &info, &(uint32_t){sizeof info}) &&
            same(name, module))
            return fd;
        if (fd >= 0)
            close(fd);
    }
    return 0;
}

// For a BPF program, `number` is its id and `offset` the id of the function in its BTF.
uint32_t trampoline_target(System *system, const Site *site, int *owner, bool *is_program)
{
    if (site->number) {
        *is_program = true;
        *owner = MAX(bpf_prog_get_fd_by_id(site->number), 0);
        return site->offset;
    }
    Btf *btf = kernel_btf(system, site->module);
    *owner = site->module ? open_module_btf(site->module) : 0;
    return btf ? btf_find(btf, site->function, BTF_KIND_FUNC) : 0;
}

int attach_trampoline(Attacher *attacher, int program, Site *const *sites UNUSED,
                      size_t count UNUSED)
{
    return attacher_keep(attacher, bpf_raw_tracepoint_open(NULL, program));
}

#define TRAMPOLINE \
    .program_type = BPF_PROG_TYPE_TRACING, .has_typed_context = true, .newest_first = true, \
    .target = trampoline_target, .attach = attach_trampoline

const Mechanism fentry_mechanism = {TRAMPOLINE, .attach_type = BPF_TRACE_FENTRY};
const Mechanism fexit_mechanism = {TRAMPOLINE, .attach_type = BPF_TRACE_FEXIT, .is_return = true,
                                   .entry = &fentry_mechanism};

static const Mechanism *mechanism_of(const Finder *finder)
{
    return finder->provider->result ? &fexit_mechanism : &fentry_mechanism;
}

static void find_in_program(Finder *finder, uint32_t id, int fd)
{
    struct bpf_func_info functions[256];
    struct bpf_prog_info info = {.func_info = (uintptr_t)functions,
                                 .nr_func_info = COUNT_OF(functions),
                                 .func_info_rec_size = sizeof *functions};
    if (bpf_obj_get_info_by_fd(fd, &info, &(uint32_t){sizeof info}) || !info.btf_id)
        return;
    struct btf *btf = btf__load_from_kernel_by_id(info.btf_id);
    for (size_t i = 0; btf && i < MIN(info.nr_func_info, COUNT_OF(functions)); i++) {
        const char *name =
            btf__name_by_offset(btf, btf__type_by_id(btf, functions[i].type_id)->name_off);
        if (!wildcard_match(finder_part(finder, -1), name))
            continue;
        Site *site = finder_add(finder, mechanism_of(finder), arena_strdup(finder->arena, name),
                                ":bpf:%u:%s", id, name);
        site->number = id;
        site->offset = functions[i].type_id;
    }
    btf__free(btf);
}

static void find_programs(Finder *finder)
{
    const char *wanted = finder->parts.count == 3 ? finder_part(finder, 1) : "*";
    for (uint32_t id = 0; !bpf_prog_get_next_id(id, &id);) {
        int fd = wildcard_match(wanted, arena_printf(finder->arena, "%u", id))
                     ? bpf_prog_get_fd_by_id(id)
                     : -1;
        if (fd >= 0) {
            find_in_program(finder, id, fd);
            close(fd);
        }
    }
}

// The kernel finds a trampoline's function by its name, and so only the first that has it.
static void use_kprobes_for_shared_names(Finder *finder)
{
    mark_shared_names(finder);
    EACH (site, finder->sites) {
        if (!(*site)->name_is_shared)
            continue;
        const Mechanism *mechanism =
            kprobe_mechanism(finder->system, finder->provider->result, false);
        if (mechanism && mechanism->has_registers)
            (*site)->mechanism = mechanism;
        else
            finder->error = arena_printf(finder->arena,
                                         "several functions are called '%s', and only kprobes, "
                                         "which this kernel lacks, can tell them apart",
                                         (*site)->function);
    }
}

static void add_function(Finder *finder, const KernelSymbol *function, const char *home)
{
    Btf *btf = kernel_btf(finder->system, function->module);
    bool is_described = btf && btf_find(btf, function->name, BTF_KIND_FUNC);
    if (!is_described && (!finder->is_exact || finder->listing))
        return;

    // BTF leaves out functions that share a name and differ in type.
    const Mechanism *mechanism = mechanism_of(finder);
    if (!is_described)
        mechanism = kprobe_mechanism(finder->system, finder->provider->result, false);
    if (!is_described && !(mechanism && mechanism->has_registers))
        return;

    const char *probe = JOIN(finder->arena, finder->provider->name, ":", home, ":", function->name);
    Site *site = finder_add_named(finder, mechanism, function->name, probe);
    site->module = function->module;
    site->address = function->address;
}

static void find(Finder *finder)
{
    const char *module = finder->parts.count > 1 ? finder_part(finder, 0) : "*";
    const char *pattern = finder_part(finder, -1);
    if (same(module, "bpf")) {
        find_programs(finder);
        return;
    }
    if (!finder->listing && !feature_present(finder->system, FEATURE_FENTRY)) {
        finder->error = "this kernel refuses fentry and fexit on its functions";
        return;
    }

    EACH (function, *kernel_functions(finder->system)) {
        const char *home = function->module ? function->module : "vmlinux";
        if (!wildcard_match(pattern, function->name) || !wildcard_match(module, home))
            continue;
        if (!kernel_function_is_unsafe(function->name) || (finder->is_exact && finder->unsafe))
            add_function(finder, function, home);
    }

    if (finder->listing)
        return;
    if (!finder->sites.count)
        explain_missing_function(finder, module, pattern);
    use_kprobes_for_shared_names(finder);
}

static void describe(System *system, Arena *arena, const Site *site, Signature *signature)
{
    if (site->number)
        signature->problem = "the arguments of a BPF program have no names here";
    else
        kernel_function_describe(system, arena, site, signature);
}

const Provider fentry_provider = {
    "fentry",
    "f kfunc",
    "fentry:[MODULE:]FUNCTION or fentry:bpf:[ID:]PROGRAM",
    1,
    3,
    .is_listed = true,
    .has_function = true,
    .find = find,
    .describe = describe,
    .argument = kernel_function_argument,
};

const Provider fexit_provider = {
    "fexit",
    "fr kretfunc",
    "fexit:[MODULE:]FUNCTION or fexit:bpf:[ID:]PROGRAM",
    1,
    3,
    .has_function = true,
    .find = find,
    .describe = describe,
    .argument = kernel_function_argument,
    .result = kernel_function_result,
};
