// Loading, copying and zeroing values, and reading the memory of the kernel and of processes.
#include <bpf/btf.h>
#include <sys/param.h>

#include "codegen/gen.h"
#include "system/btf.h"
#include "system/features.h"

enum { LONGEST_UNROLLED = 128 };

static void note_result(Gen *gen, Ref result, const char *helper, Span span)
{
    if (gen->fault) {
        Ref flag = variable_address(gen, gen->fault);
        ir_store(gen, flag, 0,
                 ir_op(gen, LLVMOr, ir_load(gen, flag, 0), ir_opn(gen, LLVMLShr, result, 63)));
    }
    if (gen->options->reports_faults && span.source)
        gen_report_failure(gen, result, helper, span);
}

// Where the type does not say, the top bit of an address tells whose memory it is.
static Ref read_either(Gen *gen, bool is_string, Ref destination, Ref size, Ref address,
                       Space space)
{
    Ref result = ir_cell(gen, NULL);
    Block after = ir_if(gen, space ? ir_isn(gen, LLVMIntEQ, word(gen, space), SPACE_KERNEL)
                                   : ir_isn(gen, LLVMIntSLT, address, 0));
    ir_store(gen, result, 0,
             is_string ? HELPER(gen, probe_read_kernel_str, destination, size, address)
                       : HELPER(gen, probe_read_kernel, destination, size, address));
    after = ir_else(gen, after);
    ir_store(gen, result, 0,
             is_string ? HELPER(gen, probe_read_user_str, destination, size, address)
                       : HELPER(gen, probe_read_user, destination, size, address));
    ir_end(gen, after);
    return ir_load(gen, result, 0);
}

void gen_read(Gen *gen, Ref destination, Ref size, Ref address, Space space, Span span)
{
    note_result(gen, read_either(gen, false, destination, size, address, space), "probe_read",
                span);
}

Ref gen_read_string(Gen *gen, Ref destination, size_t size, Ref limit, Ref address, Space space,
                    Span span)
{
    // A failed read zeroes all `limit` bytes, but a limit of zero writes nothing.
    gen_zero_bytes(gen, destination, size <= NARROW_SIZE ? size : 8);
    Ref result =
        read_either(gen, true, destination, limit ? ir_bounded(gen, limit, size) : word(gen, size),
                    address, space);
    note_result(gen, result, "probe_read_str", span);
    return result;
}

// Any kernel address can be cast to a struct that starts with a plain word and then loaded from
// directly, in a tenth of the time that a helper takes. A fault gives zero.
static Ref load_directly(Gen *gen, Ref address, size_t size)
{
    uint32_t type = btf_find(kernel_btf(gen->system, NULL), "__kernel_timespec", BTF_KIND_STRUCT);
    Ref pointer = CALL(gen, ir_function(gen, "bpf_rdonly_cast", 2), address, word(gen, type));
    return ir_load_shared(gen, ir_pointer(gen, pointer), 0, size);
}

Ref gen_peek(Gen *gen, Ref address, size_t size, Space space, Span span)
{
    bool runs_once = is_begin_or_end(gen->site->mechanism->trigger);
    bool direct =
        space != SPACE_USER && !runs_once && feature_present(gen->system, FEATURE_DIRECT_LOADS);
    bool must_notice = gen->fault || (gen->options->reports_faults && span.source);
    Ref value = ir_cell(gen, NULL);
    Block done = ir_block(gen), slow = ir_block(gen);
    if (direct) {
        if (space == SPACE_ANY)
            ir_goto_if(gen, ir_isn(gen, LLVMIntSGE, address, 0), slow);
        ir_store(gen, value, 0, load_directly(gen, address, size));
        // Only a zero can have been a fault.
        ir_goto_if(
            gen, must_notice ? ir_nonzero(gen, ir_load(gen, value, 0)) : ir_not(gen, word(gen, 0)),
            done);
        space = space == SPACE_ANY && !must_notice ? SPACE_USER : space;
    }
    ir_end(gen, slow);
    if (!gen->frame->landing)
        gen->frame->landing = ir_cell(gen, NULL);
    gen_read(gen, gen->frame->landing, word(gen, size), address, space, span);
    ir_store(gen, value, 0, ir_load_sized(gen, gen->frame->landing, 0, size));
    ir_end(gen, done);
    return ir_load(gen, value, 0);
}

Ref gen_kernel_member(Gen *gen, Ref address, const char *type, const char *path, size_t size)
{
    int offset = kernel_offset(gen->system, type, path);
    if (offset < 0)
        diag_error(gen->diagnostics, gen->site->span,
                   "this needs %s of %s, which the kernel's BTF does not have", path, type);
    const Variable *fault = gen->fault;
    gen->fault = NULL;
    Ref value = gen_peek(gen, ir_opn(gen, LLVMAdd, address, offset), size, SPACE_KERNEL, NOWHERE);
    gen->fault = fault;
    return value;
}

static Ref load_piece(Gen *gen, Value value, size_t offset, size_t size, Span span)
{
    if (value.place != IN_TRACED)
        return ir_load_sized(gen, value.ref, offset, size);
    return gen_peek(gen, ir_opn(gen, LLVMAdd, value.ref, offset), size, value.space,
                    value.pointer ? *value.pointer : span);
}

// Reads only the bytes that the bits lie in, since the struct may end with them.
static Ref load_bits(Gen *gen, Value value, size_t width, Span span)
{
    size_t bytes = (value.bit_offset + width + 7) / 8;
    Ref bits = word(gen, 0);
    for (size_t done = 0, size = 8; done < bytes; done += size) {
        while (size > bytes - done)
            size /= 2;
        Ref piece = load_piece(gen, value, done, size, span);
        bits = ir_op(gen, LLVMOr, bits,
                     done ? ir_opn(gen, LLVMShl, piece, 8 * done - value.bit_offset)
                          : ir_opn(gen, LLVMLShr, piece, value.bit_offset));
    }
    return bits;
}

Ref value_load(Gen *gen, Value value, Span span)
{
    if (value.place == IN_REGISTER)
        return value.ref;
    if (value.place == IN_SLOT)
        return ir_load(gen, value.ref, 0);
    size_t width = value.bit_width
                       ? value.bit_width
                       : 8 * (value.type->kind == TY_NAME ? 8 : MIN(value.type->size, 8));
    Ref bits = ir_wrap(gen, load_bits(gen, value, width, span), width, value.type->is_signed);
    return value.type->kind == TY_BOOL ? ir_word(gen, ir_nonzero(gen, bits)) : bits;
}

void gen_copy_bytes(Gen *gen, Ref destination, Ref source, size_t size)
{
    if (size > LONGEST_UNROLLED)
        HELPER(gen, probe_read_kernel, destination, word(gen, size), source);
    else
        for (size_t at = 0; at < size; at += 8)
            ir_store(gen, destination, at, ir_load(gen, source, at));
}

void gen_zero_bytes(Gen *gen, Ref destination, size_t size)
{
    if (size > LONGEST_UNROLLED)
        gen_copy_bytes(gen, destination, gen_zeros(gen, round_up(size, 8)), round_up(size, 8));
    else
        for (size_t at = 0; at < size; at += 8)
            ir_store(gen, destination, at, word(gen, 0));
}

Ref gen_copy(Gen *gen, Ref destination, Ref source, const Type *type)
{
    Ref size = word(gen, type_slot_size(type));
    if (!type_is_wide(type)) {
        gen_copy_bytes(gen, destination, source, type_slot_size(type));
    } else if (type->kind == TY_TUPLE) {
        EACH (field, type->fields)
            gen_copy(gen, ir_at(gen, destination, field->offset), ir_at(gen, source, field->offset),
                     field->type);
    } else if (type->kind == TY_STRING) {
        size = HELPER(gen, probe_read_kernel_str, destination, word(gen, type->size), source);
    } else {
        size = ir_opn(gen, LLVMAdd, ir_load_sized(gen, source, 0, 4),
                      type->kind == TY_STACK ? sizeof(StackHeader) : 8);
        HELPER(gen, probe_read_kernel, destination, ir_bounded(gen, size, type->size), source);
    }
    return size;
}

void gen_zero(Gen *gen, Ref destination, const Type *type)
{
    if (!type_is_wide(type))
        gen_zero_bytes(gen, destination, type_slot_size(type));
    else if (type->kind != TY_TUPLE)
        gen_zero_bytes(gen, destination, sizeof(StackHeader));
    else
        EACH (field, type->fields)
            gen_zero(gen, ir_at(gen, destination, field->offset), field->type);
}

void value_store(Gen *gen, Ref destination, Value value, Span span)
{
    size_t size = value.type->size;
    if (type_is_scalar(value.type)) {
        ir_store(gen, destination, 0, value_load(gen, value, span));
    } else if (value.place == IN_SLOT) {
        gen_copy(gen, destination, value.ref, value.type);
    } else {
        if (size % 8)
            ir_store(gen, destination, size / 8 * 8, word(gen, 0));
        gen_read(gen, destination, word(gen, size), ir_word(gen, value.ref),
                 value.place == IN_TRACED ? value.space : SPACE_KERNEL, span);
    }
}

Ref value_slot(Gen *gen, Value value, Span span)
{
    if (value.place == IN_SLOT)
        return value.ref;
    Ref copy = gen_temporary(gen, value.type);
    value_store(gen, copy, value, span);
    return copy;
}

Ref value_address(Gen *gen, Value value, Span span)
{
    if (value.place == IN_TRACED)
        return value.ref;
    return ir_as_number(gen, value.place == IN_REGISTER ? value_slot(gen, value, span) : value.ref);
}
