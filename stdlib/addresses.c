// Between names and addresses.
#include <errno.h>
#include <sys/stat.h>

#include "stdlib/stdlib.h"
#include "system/btf.h"
#include "system/kallsyms.h"

static Expr *check_kaddr(Checker *checker, Expr *call)
{
    const KernelSymbol *symbol = kallsyms_find(checker->system, NULL, operand(call, 0)->text, NULL);
    if (!symbol || !symbol->address)
        return fail(checker, call->span, "/proc/kallsyms has no address for '%s'",
                    operand(call, 0)->text);
    return expr_constant(checker, &type_uint64, symbol->address, call->span);
}

static Expr *check_percpu_kaddr(Checker *checker, Expr *call)
{
    const Type *type = kernel_variable(checker->system, operand(call, 0)->text);
    const KernelSymbol *symbol = kallsyms_find(checker->system, NULL, operand(call, 0)->text, NULL);
    const KernelSymbol *offsets = kallsyms_find(checker->system, NULL, "__per_cpu_offset", NULL);
    if (!type || !symbol || !offsets)
        return fail(checker, call->span,
                    "the kernel has no per-CPU variable '%s' that BTF and /proc/kallsyms both know",
                    operand(call, 0)->text);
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

// The instruction pointer shows where a relocatable binary was loaded, but only at a known address.
static Expr *check_uaddr(Checker *checker, Expr *call)
{
    const Site *site = checker->site;
    const Symbol *symbol = site->binary ? binary_find(site->binary, operand(call, 0)->text) : NULL;
    if (!symbol)
        return fail(checker, call->span,
                    site->binary ? "the binary has no symbol '%s'"
                                 : "only a probe in a binary can find '%s'",
                    operand(call, 0)->text);
    const Type *type = type_pointer(
        checker->arena, type_integer(symbol->size && symbol->size < 8 ? symbol->size : 8, false),
        SPACE_USER);
    ask_site(checker, site->binary->is_relocatable ? ASK_ADDRESS : ASK_BINARY, NULL, 0);
    if (!site->binary->is_relocatable)
        return expr_constant(checker, type, symbol->address, call->span);
    Piece piece = piece_of_context(checker->arena, checker->system->arch->instruction_pointer, 8);
    piece_add_offset(checker->arena, &piece, (int64_t)(symbol->address - site->address));
    Parameter address = parameter_of(checker->arena, symbol->name, type, piece);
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
    return with_type(call, type_opaque(checker->arena, "ksym", 8));
}

static void emit_ksym(Gen *gen, Ref destination, const Expr *call)
{
    ir_store(gen, destination, 0, gen_word(gen, operand(call, 0)));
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
    gen_zero_bytes(gen, destination, sizeof(StackHeader)); // the kernel's, in any process
    after = ir_else(gen, after);
    emit_user_header(gen, destination);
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
    {"kaddr", "kaddr(name)", "The address of a kernel symbol.", "S", .check = check_kaddr},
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
