// Conversions between types.
#include <sys/param.h>

#include "codegen/gen.h"

static Space space_of(Value value)
{
    if (value.type->kind == TY_POINTER || value.type->kind == TY_INT)
        return value.type->space;
    return value.place == IN_TRACED ? value.space : SPACE_KERNEL;
}

static void into_string(Gen *gen, Ref destination, Value value, const Type *type, Span span)
{
    const Type *from = value.type;
    if (from->kind == TY_NAME) {
        Ref text =
            ir_index(gen, gen_names(gen), ir_bounded(gen, value_load(gen, value, span), 1 << 26));
        gen_read_string(gen, destination, type->size, NULL, ir_word(gen, text), SPACE_KERNEL,
                        NOWHERE);
    } else if (from->kind == TY_STRING && from->size <= MIN(type->size, NARROW_SIZE) &&
               value.place == IN_SLOT) {
        size_t used = type_slot_size(from);
        gen_copy_bytes(gen, destination, value.ref, used);
        if (!type_is_wide(type))
            gen_zero_bytes(gen, ir_at(gen, destination, used), type_slot_size(type) - used);
    } else {
        Ref address = type_is_scalar(from) ? value_load(gen, value, span) : ir_word(gen, value.ref);
        Ref limit = from->kind == TY_ARRAY && from->count ? word(gen, from->size + 1) : NULL;
        gen_read_string(gen, destination, type->size, limit, address, space_of(value), span);
    }
}

static void into_buffer(Gen *gen, Ref destination, Value value, const Type *type, Span span)
{
    size_t capacity = type->size - 8;
    bool is_buffer = value.type->kind == TY_BUFFER;
    Ref source = is_buffer ? value_slot(gen, value, span) : NULL;
    Ref length =
        is_buffer ? ir_bounded(gen, ir_load(gen, source, 0), capacity) : word(gen, capacity);
    gen_zero(gen, destination, type);
    ir_store(gen, destination, 0, length);
    gen_read(gen, ir_at(gen, destination, 8), length,
             is_buffer ? ir_word(gen, ir_at(gen, source, 8)) : value_load(gen, value, span),
             space_of(value), span);
}

static void into_tuple(Gen *gen, Ref destination, Value value, const Type *type, Span span)
{
    Ref source = value_slot(gen, value, span);
    for (size_t i = 0; i < type->fields.count; i++) {
        Field to = type->fields.at[i], from = value.type->fields.at[i];
        if (to.name)
            type_find_field(value.type, to.name, &from);
        gen_convert_into(gen, ir_at(gen, destination, to.offset),
                         in_slot(ir_at(gen, source, from.offset), from.type), to.type, span);
    }
}

void gen_convert_into(Gen *gen, Ref destination, Value value, const Type *type, Span span)
{
    if (type_is_scalar(type)) {
        ir_store(gen, destination, 0, gen_convert(gen, value, type, span).ref);
    } else if (type_equal(value.type, type)) {
        value_store(gen, destination, value, span);
    } else if (type->kind == TY_STRING) {
        into_string(gen, destination, value, type, span);
    } else if (type->kind == TY_BUFFER) {
        into_buffer(gen, destination, value, type, span);
    } else if (type->kind == TY_TUPLE) {
        into_tuple(gen, destination, value, type, span);
    } else if (type_is_scalar(value.type)) { // to an array of its bytes
        ir_store(gen, destination, 0,
                 ir_wrap(gen, value_load(gen, value, span), 8 * (size_t)type->size, false));
    } else {
        value.type = type;
        value_store(gen, destination, value, span);
    }
}

Value gen_convert(Gen *gen, Value value, const Type *type, Span span)
{
    if (!type_is_scalar(type)) {
        Ref converted = gen_temporary(gen, type);
        gen_convert_into(gen, converted, value, type, span);
        return in_slot(converted, type);
    }
    const Type *from = value.type;
    if (!type_is_scalar(from)) { // the first byte of a string, or the bytes of an array
        value.type = from->kind == TY_STRING ? &type_uint8 : type;
        value.place = value.place == IN_SLOT ? IN_STRUCT : value.place;
    }
    Ref number = value_load(gen, value, span);
    if (type->kind == TY_BOOL)
        return in_register(from->kind == TY_BOOL ? number : ir_word(gen, ir_nonzero(gen, number)),
                           type);
    bool holds_all = from->size < type->size
                         ? type->is_signed || !from->is_signed
                         : from->size == type->size && from->is_signed == type->is_signed;
    return in_register(type->kind != TY_INT || holds_all
                           ? number
                           : ir_wrap(gen, number, 8 * (size_t)type->size, type->is_signed),
                       type);
}
