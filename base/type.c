#include "base/type.h"

#include <sys/param.h>

#include "base/text.h"

const Type type_poison = {.kind = TY_POISON, .size = 8, .name = "unknown"};
const Type type_void = {.kind = TY_VOID, .name = "void"};
const Type type_bool = {.kind = TY_BOOL, .size = 1, .name = "bool"};
const Type type_int8 = {.kind = TY_INT, .size = 1, .name = "int8", .is_signed = true};
const Type type_int16 = {.kind = TY_INT, .size = 2, .name = "int16", .is_signed = true};
const Type type_int32 = {.kind = TY_INT, .size = 4, .name = "int32", .is_signed = true};
const Type type_int64 = {.kind = TY_INT, .size = 8, .name = "int64", .is_signed = true};
const Type type_uint8 = {.kind = TY_INT, .size = 1, .name = "uint8"};
const Type type_uint16 = {.kind = TY_INT, .size = 2, .name = "uint16"};
const Type type_uint32 = {.kind = TY_INT, .size = 4, .name = "uint32"};
const Type type_uint64 = {.kind = TY_INT, .size = 8, .name = "uint64"};

// Deeper than any real type; debug information that is corrupt can contain cycles.
enum { DEEPEST_TYPE = 32 };

static const Type *const primitives[] = {
    &type_uint8, &type_uint16, &type_uint32, &type_uint64, &type_int8,
    &type_int16, &type_int32,  &type_int64,  &type_bool,   &type_void,
};

const Type *type_integer(size_t size, bool is_signed)
{
    return primitives[is_signed * 4 + (size > 1) + (size > 2) + (size > 4)];
}

const Type *type_primitive(const char *name)
{
    for (size_t i = 0; i < COUNT_OF(primitives); i++)
        if (same(name, primitives[i]->name))
            return primitives[i];
    return NULL;
}

const Type *type_of_literal(uint64_t value, bool negative)
{
#define NATURAL(bytes) {.kind = TY_INT, .size = (bytes), .is_signed = true, .never_negative = true}
    static const Type naturals[] = {NATURAL(1), NATURAL(2), NATURAL(4), NATURAL(8)};
    uint64_t magnitude = negative ? ~value : value;
    if (magnitude > INT64_MAX)
        return &type_uint64;
    int rank = (magnitude > INT8_MAX) + (magnitude > INT16_MAX) + (magnitude > INT32_MAX);
    return negative ? type_integer(1 << rank, true) : &naturals[rank];
}

Type *type_copy(Arena *arena, const Type *type)
{
    return arena_copy(arena, type, sizeof *type);
}

Type *type_pointer(Arena *arena, const Type *target, Space space)
{
    return NEW(arena, Type, .kind = TY_POINTER, .size = 8, .target = target, .space = space);
}

Type *type_array(Arena *arena, const Type *element, size_t count)
{
    return NEW(arena, Type, .kind = TY_ARRAY, .size = MIN(element->size * count, INT32_MAX),
               .count = count, .target = element);
}

Type *type_string(Arena *arena, size_t size)
{
    return NEW(arena, Type, .kind = TY_STRING, .size = size);
}

Type *type_buffer(Arena *arena, size_t capacity)
{
    return NEW(arena, Type, .kind = TY_BUFFER, .size = 8 + capacity);
}

Type *type_opaque(Arena *arena, const char *name, size_t size)
{
    return NEW(arena, Type, .kind = TY_OPAQUE, .size = size, .name = name);
}

Type *type_tuple(Arena *arena, Fields fields)
{
    size_t size = 0;
    EACH (field, fields) {
        field->offset = size;
        size = MIN(size + type_slot_size(field->type), INT32_MAX);
    }
    return NEW(arena, Type, .kind = TY_TUPLE, .size = size, .fields = fields);
}

const Fields *type_fields(const Type *type)
{
    if (type->complete) {
        Type *incomplete = (Type *)type;
        void (*complete)(Type *) = type->complete;
        incomplete->complete = NULL;
        complete(incomplete);
    }
    return &type->fields;
}

static bool find_field(const Type *type, const char *name, Field *found, int depth)
{
    EACH (field, *type_fields(type)) {
        if (same(field->name, name)) {
            *found = *field;
            return true;
        }
    }
    EACH (field, type->fields) {
        if (!same(field->name, "") || field->offset_in_vtable || !depth)
            continue;
        if (find_field(field->type, name, found, depth - 1)) {
            found->offset += field->offset;
            return true;
        }
    }
    return false;
}

bool type_find_field(const Type *type, const char *name, Field *found)
{
    return find_field(type, name, found, DEEPEST_TYPE);
}

static void field_names(Arena *arena, const Type *type, Strings *names, int depth)
{
    EACH (field, *type_fields(type)) {
        if (field->name && *field->name)
            PUSH(arena, *names, field->name);
        else if (field->name && depth)
            field_names(arena, field->type, names, depth - 1);
    }
}

void type_field_names(Arena *arena, const Type *type, Strings *names)
{
    field_names(arena, type, names, DEEPEST_TYPE);
}

static bool has_data_in(const Type *type, int64_t from, int64_t to, int depth)
{
    if (to <= 0 || from >= type->size)
        return false;
    if (type->kind != TY_STRUCT || !depth)
        return true;
    // The variants of a Rust enum are not among its fields.
    if (!type_fields(type)->count)
        return type->size > 1 || type->passing == PASS_UNKNOWN;

    EACH (field, type->fields)
        if (field->offset_in_vtable ||
            has_data_in(field->type, from - field->offset, to - field->offset, depth - 1))
            return true;
    return false;
}

bool type_is_padding(const Type *type, size_t offset, size_t size)
{
    return !has_data_in(type, (int64_t)offset, (int64_t)(offset + size), DEEPEST_TYPE);
}

const char *type_enumerator_name(const Type *type, uint64_t value)
{
    EACH (enumerator, type->enumerators)
        if (type_wrap(type, enumerator->value) == value)
            return enumerator->name;
    return NULL;
}

bool type_is_integral(const Type *type)
{
    return type->kind == TY_INT || type->kind == TY_BOOL;
}

bool type_is_scalar(const Type *type)
{
    return type_is_integral(type) || type->kind == TY_POINTER || type->kind == TY_NAME;
}

bool type_is_text(const Type *type)
{
    return type->kind == TY_STRING || type->kind == TY_NAME;
}

bool type_is_record(const Type *type)
{
    return type->kind == TY_TUPLE && type->fields.count && type->fields.at[0].name;
}

bool type_is_wide(const Type *type)
{
    if (type->kind == TY_TUPLE)
        EACH (field, type->fields)
            if (type_is_wide(field->type))
                return true;
    bool varies = type->kind == TY_STRING || type->kind == TY_BUFFER;
    return type->kind == TY_STACK || (varies && type->size > NARROW_SIZE);
}

size_t type_slot_size(const Type *type)
{
    return type_is_scalar(type) ? 8 : round_up(type->size, 8);
}

static size_t alignment_of(const Type *type, int depth)
{
    if (type_is_text(type) || !depth)
        return 1;
    if (type->kind == TY_ARRAY)
        return alignment_of(type->target, depth - 1);
    if (type->kind != TY_STRUCT && type->kind != TY_TUPLE)
        return MAX(1, MIN(type->size, 8));
    size_t widest = 1;
    EACH (field, *type_fields(type)) {
        size_t alignment = alignment_of(field->type, depth - 1);
        if (type->kind == TY_STRUCT && !field->bit_width &&
            (field->offset % alignment || type->size % alignment))
            return 1; // packed
        widest = MAX(widest, alignment);
    }
    return widest;
}

size_t type_alignment(const Type *type)
{
    return alignment_of(type, DEEPEST_TYPE);
}

size_t type_nominal_size(const Type *type)
{
    if (type->kind != TY_TUPLE)
        return type->size;
    size_t size = 0;
    EACH (field, type->fields)
        size = round_up(size, type_alignment(field->type)) + type_nominal_size(field->type);
    return round_up(size, type_alignment(type));
}

static bool same_name(const char *a, const char *b)
{
    return a == b || same(a, b);
}

bool type_equal(const Type *a, const Type *b)
{
    if (a == b)
        return true;
    if (a->kind != b->kind || a->size != b->size || a->count != b->count ||
        a->is_signed != b->is_signed || a->never_negative != b->never_negative ||
        a->from_script != b->from_script || a->space != b->space ||
        a->stack_mode != b->stack_mode || a->acts_as_integer != b->acts_as_integer ||
        a->enumerators.at != b->enumerators.at ||
        memcmp(a->parameters, b->parameters, sizeof a->parameters) != 0)
        return false;
    if (a->kind == TY_STRUCT || a->kind == TY_OPAQUE || a->kind == TY_AGGREGATE)
        if (!same_name(a->name, b->name))
            return false;
    if (a->kind == TY_TUPLE) {
        if (a->fields.count != b->fields.count)
            return false;
        for (size_t i = 0; i < a->fields.count; i++)
            if (!same_name(a->fields.at[i].name, b->fields.at[i].name) ||
                !type_equal(a->fields.at[i].type, b->fields.at[i].type))
                return false;
    }
    return a->kind == TY_FUNCTION || !a->target || type_equal(a->target, b->target);
}

static const Type *join_integers(const Type *a, const Type *b)
{
    if (a->never_negative && b->never_negative)
        return a->size >= b->size ? a : b;
    if (a->is_signed == b->is_signed)
        return type_integer(MAX(a->size, b->size), a->is_signed);
    const Type *with_sign = a->is_signed ? a : b, *without = a->is_signed ? b : a;
    if (with_sign->never_negative)
        return type_integer(MAX(a->size, b->size), false);
    return type_integer(MAX(with_sign->size, without->size * 2), true);
}

static const Type *join_pointers(Arena *arena, const Type *a, const Type *b)
{
    const Type *from = a->target, *to = b->target;
    bool untyped = from->kind == TY_VOID || to->kind == TY_VOID;
    bool alike = from->kind == to->kind && from->size == to->size &&
                 (from->kind != TY_STRUCT || same_name(from->name, to->name));
    if (a->acts_as_integer != b->acts_as_integer && (alike || untyped))
        return a->acts_as_integer ? b : a;
    if (!alike && !untyped)
        return a->acts_as_integer || b->acts_as_integer ? &type_uint64 : NULL;
    if (a->space == b->space && from->kind != TY_VOID)
        return a;
    return type_pointer(arena, from->kind == TY_VOID ? to : from,
                        a->space == b->space ? a->space : SPACE_ANY);
}

static const Type *join_tuples(Arena *arena, const Type *a, const Type *b)
{
    if (a->fields.count != b->fields.count || type_is_record(a) != type_is_record(b))
        return NULL;
    Fields fields = {0};
    for (size_t i = 0; i < a->fields.count; i++) {
        Field field = a->fields.at[i], other = b->fields.at[i];
        if (field.name && !type_find_field(b, field.name, &other))
            return NULL;
        field.type = type_join(arena, field.type, other.type);
        if (!field.type)
            return NULL;
        PUSH(arena, fields, field);
    }
    return type_tuple(arena, fields);
}

static const Type *join_aggregates(Arena *arena, const Type *a, const Type *b)
{
    if (!same(a->name, b->name) || memcmp(a->parameters, b->parameters, sizeof a->parameters) != 0)
        return NULL;
    Type *joined = type_copy(arena, a);
    joined->target = join_integers(a->target, b->target);
    return joined;
}

const Type *type_join(Arena *arena, const Type *a, const Type *b)
{
    if (type_equal(a, b))
        return a;
    if (type_is_text(a) && type_is_text(b))
        return NEW(arena, Type, .kind = a->kind == b->kind ? a->kind : TY_STRING,
                   .size = MAX(a->size, b->size), .from_script = a->from_script && b->from_script);
    if (a->kind != b->kind) {
        const Type *pointer = a->kind == TY_POINTER ? a : b, *other = pointer == a ? b : a;
        if (pointer->kind != TY_POINTER || other->kind != TY_INT)
            return NULL;
        return pointer->acts_as_integer ? join_integers(other, &type_uint64) : NULL;
    }
    switch (a->kind) {
    case TY_INT:
        return join_integers(a, b);
    case TY_POINTER:
        return join_pointers(arena, a, b);
    case TY_BUFFER:
        return a->size >= b->size ? a : b;
    case TY_TUPLE:
        return join_tuples(arena, a, b);
    case TY_AGGREGATE:
        return join_aggregates(arena, a, b);
    case TY_ARRAY:
        return a->count == b->count && a->size == b->size && type_join(arena, a->target, b->target)
                   ? a
                   : NULL;
    default:
        return NULL;
    }
}

uint64_t type_wrap(const Type *type, uint64_t value)
{
    if (type->kind == TY_BOOL)
        return (uint8_t)value != 0;
    if (type->kind != TY_INT || !type->size || type->size >= 8)
        return value;
    unsigned spare = 64 - 8 * type->size;
    return type->is_signed ? (uint64_t)((int64_t)(value << spare) >> spare)
                           : value << spare >> spare;
}

static const char *describe_tuple(Arena *arena, const Type *type)
{
    Text text = {0};
    EACH (field, type->fields)
        text_printf(&text, "%s%s%s%s", field == type->fields.at ? "" : ",",
                    field->name ? field->name : "", field->name ? "=" : "",
                    type_describe(arena, field->type));
    return arena_printf(arena, "(%s)", text_finish(&text, arena));
}

const char *type_describe(Arena *arena, const Type *type)
{
    switch (type->kind) {
    case TY_INT:
        return type->enumerators.count ? type->name
                                       : type_integer(type->size, type->is_signed)->name;
    case TY_POINTER:
        return arena_printf(arena, "%s *", type_describe(arena, type->target));
    case TY_ARRAY:
        return arena_printf(arena, "%s[%u]", type_describe(arena, type->target), type->count);
    case TY_STRING:
    case TY_NAME:
        return arena_printf(arena, "string[%u]", type->size);
    case TY_BUFFER:
        return arena_printf(arena, "buffer[%u]", type->size - 8);
    case TY_TUPLE:
        return describe_tuple(arena, type);
    case TY_STACK:
        return type->space == SPACE_USER ? "ustack" : "kstack";
    case TY_FUNCTION:
        return "function";
    case TY_AGGREGATE:
        return arena_printf(arena, "%s_t", type->name);
    default:
        return type->name ? type->name : "unknown";
    }
}

const char *type_describe_c(Arena *arena, const Type *type)
{
    const char *name = type->alias ? type->alias : type->name;
    if (!type->alias && type->kind == TY_POINTER) {
        const char *target = type_describe_c(arena, type->target);
        return arena_printf(arena, ends_with(target, "*") ? "%s*" : "%s *", target);
    }
    if (!type->alias && type->kind == TY_ARRAY)
        return arena_printf(arena, "%s[%u]", type_describe_c(arena, type->target), type->count);
    if (!name)
        name = type_describe(arena, type);
    return type->is_const ? arena_printf(arena, "const %s", name) : name;
}
