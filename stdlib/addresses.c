// Between names and addresses.
#include <errno.h>
#include <sys/stat.h>

#include "stdlib/stdlib.h"
#include "system/btf.h"
#include "system/code.h"
#include "system/kallsyms.h"

// The name is `NAME` or `MODULE:NAME`. A bare one that several symbols have means that of the
// probed module, if that has just one. NULL after an error.
static const KernelSymbol *find_kernel_symbol(Checker *checker, const Expr *call)
{
    System *system = checker->system;
    const char *text = operand(call, 0)->text, *colon = strchr(text, ':');
    const char *name = colon ? colon + 1 : text;
    const char *module = colon ? arena_strndup(checker->arena, text, colon - text) : NULL;

    const KernelSymbol *symbol = kallsyms_find(system, module, name, NULL);
    if (symbol && !module && kallsyms_find(system, NULL, name, symbol)) {
        ask_site(checker, ASK_MODULE, NULL, 0);
        const char *probed = checker->site->module;
        if (probed && kallsyms_find(system, probed, name, NULL))
            symbol = kallsyms_find(system, module = probed, name, NULL);
    }

    const char *problem = kallsyms_problem(system);
    if (!problem && module)
        problem = kernel_module_problem(checker->arena, module);
    if (!problem && !symbol)
        problem = "/proc/kallsyms does not have it";
    if (!problem && kallsyms_find(system, module, name, symbol))
        problem = module ? "several symbols have that name"
                         : "several symbols have that name; MODULE:NAME can choose among modules";
    if (problem)
        fail(checker, call->span, "there is no address for '%s': %s", text, problem);
    return problem ? NULL : symbol;
}

static Expr *check_kaddr(Checker *checker, Expr *call)
{
    const KernelSymbol *symbol = find_kernel_symbol(checker, call);
    if (!symbol)
        return poison(checker, call->span);
    return expr_constant(checker, &type_uint64, symbol->address, call->span);
}

static Expr *check_percpu_kaddr(Checker *checker, Expr *call)
{
    const KernelSymbol *symbol = find_kernel_symbol(checker, call);
    if (!symbol)
        return poison(checker, call->span);

    const Type *type = kernel_variable(checker->system, symbol->module, symbol->name);
    const KernelSymbol *offsets = kallsyms_find(checker->system, NULL, "__per_cpu_offset", NULL);
    if (!type || !offsets)
        return fail(checker, call->span, "BTF does not know '%s' as a per-CPU variable",
                    symbol->name);
    call->number = symbol->address;
    call->data = offsets;
    return with_type(call, type_pointer(checker->arena, type, SPACE_KERNEL));
}

static Value emit_percpu_kaddr(Gen *gen, const Expr *call)
{
    const KernelSymbol *offsets = call->data;
    Ref cpu = call->operands.count > 1 ? gen_word(gen, operand(call, 1)) : gen_cpu(gen);
    Ref offset = gen_peek(gen, ir_opn(gen, LLVMAdd, ir_opn(gen, LLVMShl, cpu, 3), offsets->address),
                          8, SPACE_KERNEL, NOWHERE);
    Ref exists = ir_isn(gen, LLVMIntULT, cpu, system_cpus(gen->system));
    return in_register(
        ir_choose(gen, exists, ir_opn(gen, LLVMAdd, offset, call->number), word(gen, 0)),
        call->type);
}

static Expr *check_uaddr(Checker *checker, Expr *call)
{
    const Site *site = checker->site;
    const char *name = operand(call, 0)->text;
    if (!site->binary)
        return fail(checker, call->span, "only a probe in a binary can find '%s'", name);

    const Symbol *symbol;
    Piece piece = {0};
    const char *problem =
        code_variable(site->binary, checker->arena, name, site->address, &symbol, &piece);
    if (problem)
        return fail(checker, call->span, "%s", problem);

    size_t size = symbol && symbol->size && symbol->size < 8 ? symbol->size : 8;
    const Type *type = type_pointer(checker->arena, type_integer(size, false), SPACE_USER);
    bool is_fixed = piece.steps.count == 1;
    bool is_same_everywhere = is_fixed && symbol->is_global;
    ask_site(checker, is_same_everywhere ? ASK_BINARY : ASK_ADDRESS, NULL, 0);
    if (is_fixed)
        return expr_constant(checker, type, symbol->address, call->span);

    // The instruction pointer is at a known address only at the entry.
    Parameter address = parameter_of(checker->arena, name, type, piece);
    address.space = SPACE_USER;
    address.saved_at_entry = site->mechanism->is_return;
    return expr_parameter(checker, arena_copy(checker->arena, &address, sizeof address),
                          call->span);
}

static Expr *check_space(Checker *checker, Expr *call)
{
    Type *type = type_copy(checker->arena, operand(call, 0)->type);
    type->space = call->builtin->data;
    return convert(checker, operand(call, 0), type);
}

static Expr *check_ksym(Checker *checker, Expr *call)
{
    return with_type(call, type_opaque(checker->arena, "ksym", sizeof(StackHeader) + 8));
}

static void emit_ksym(Gen *gen, Ref destination, const Expr *call)
{
    ir_store(gen, destination, sizeof(StackHeader), gen_word(gen, operand(call, 0)));
    gen_kernel_header(gen, destination);
}

static Expr *check_usym(Checker *checker, Expr *call)
{
    Type *type = type_opaque(checker->arena, "usym", sizeof(StackHeader) + 8);
    type->space = SPACE_USER;
    return with_type(call, type);
}

static void emit_usym(Gen *gen, Ref destination, const Expr *call)
{
    Ref address = gen_word(gen, operand(call, 0));
    ir_store(gen, destination, sizeof(StackHeader), address);
    Block after = ir_if(gen, ir_isn(gen, LLVMIntSLT, address, 0));
    gen_kernel_header(gen, destination);
    after = ir_else(gen, after);
    gen_user_header(gen, destination);
    ir_end(gen, after);
}

static Expr *check_cgroupid(Checker *checker, Expr *call)
{
    struct stat status;
    if (stat(operand(call, 0)->text, &status))
        return fail(checker, call->span, "cannot find the cgroup %s: %s", operand(call, 0)->text,
                    strerror(errno));
    return expr_constant(checker, &type_uint64, status.st_ino, call->span);
}

static void emit_cgroup_path(Gen *gen, Ref destination, const Expr *call)
{
    ir_store(gen, destination, 0, gen_word(gen, operand(call, 0)));
    ir_store(gen, destination, 8,
             gen_name(gen, call->operands.count > 1 ? operand(call, 1)->text : "*"));
}

static const Type cgroup_path = {.kind = TY_OPAQUE, .size = 16, .name = "cgroup_path"};

static const Builtin rows[] = {
    {"kaddr", "kaddr(name)", "The address of a kernel symbol. `MODULE:NAME` chooses a module's.",
     "S", .check = check_kaddr},
    {"percpu_kaddr", "percpu_kaddr(name[, cpu])",
     "The address of a per-CPU variable; 0 if there is no such CPU.", "S?i", .needs = NEED_TASK,
     .check = check_percpu_kaddr, .emit = emit_percpu_kaddr},
    {"uaddr", "uaddr(name)", "The address of a symbol of the probed binary.", "S",
     .check = check_uaddr},
    {"kptr", "kptr(pointer)", "Marks a pointer as one to kernel memory.", "p", .check = check_space,
     .data = SPACE_KERNEL},
    {"uptr", "uptr(pointer)", "Marks a pointer as one to user memory.", "p", .check = check_space,
     .data = SPACE_USER},
    {"ksym", "ksym(address)", "The kernel symbol at an address, for printing.", "p",
     .check = check_ksym, .emit_into = emit_ksym},
    {"usym", "usym(address)", "The symbol at an address of the current process, for printing.", "p",
     .needs = NEED_TASK, .check = check_usym, .emit_into = emit_usym},
    {"cgroupid", "cgroupid(path)", "The id of the cgroup at a path.", "S", .check = check_cgroupid},
    {"cgroup_path", "cgroup_path(id[, filter])",
     "The paths of a cgroup, in the hierarchies that match the filter, for printing.", "i?S",
     &cgroup_path, .emit_into = emit_cgroup_path},
};

FAMILY(address, "Addresses and symbols", rows);
