// Converts DWARF type entries into sonde's types.
#include <dwarf.h>
#include <sys/param.h>

#include "base/text.h"
#include "system/dwarf.h"

enum { DEEPEST_CHAIN = 64 };

typedef struct {
    DebugInfo *debug;
    Dwarf_Die entry;
} Origin;

static const Type *convert(DebugInfo *debug, Dwarf_Die *entry);

DebugInfo *debug_info(Binary *binary)
{
    if (binary->debug)
        return binary->debug->dwarf ? binary->debug : NULL;
    Dwarf_Addr bias;
    DebugInfo *debug = NEW(binary->arena, DebugInfo, .binary = binary, .arena = binary->arena,
                           .dwarf = dwfl_module_getdwarf(binary->module, &bias));
    binary->debug = debug;
    Dwarf_CU *unit = NULL;
    Dwarf_Die entry, split;
    uint8_t kind;
    while (debug->dwarf && !dwarf_get_units(debug->dwarf, unit, &unit, NULL, &kind, &entry, &split))
        if (entry.addr)
            PUSH(debug->arena, debug->units, kind == DW_UT_skeleton && split.addr ? split : entry);
    return debug->dwarf ? debug : NULL;
}

const char *debug_name(Dwarf_Die *entry)
{
    const char *name = dwarf_diename(entry);
    return name ? name : "";
}

uint64_t debug_number(Dwarf_Die *entry, unsigned name, uint64_t otherwise)
{
    Dwarf_Attribute attribute;
    if (!dwarf_attr_integrate(entry, name, &attribute))
        return otherwise;

    Dwarf_Word value;
    bool flag;
    if (!dwarf_formudata(&attribute, &value))
        return value;
    return dwarf_formflag(&attribute, &flag) ? otherwise : flag;
}

Language debug_language(Dwarf_Die *entry)
{
    enum { C17 = 0x2c, CPLUSPLUS_17 = 0x2a, CPLUSPLUS_20 = 0x2b }; // newer than the oldest dwarf.h
    Dwarf_Die unit;
    switch (dwarf_srclang(dwarf_diecu(entry, &unit, NULL, NULL))) {
    case DW_LANG_C89:
    case DW_LANG_C:
    case DW_LANG_C99:
    case DW_LANG_C11:
    case C17:
        return LANGUAGE_C;
    case DW_LANG_C_plus_plus:
    case DW_LANG_C_plus_plus_03:
    case DW_LANG_C_plus_plus_11:
    case DW_LANG_C_plus_plus_14:
    case CPLUSPLUS_17:
    case CPLUSPLUS_20:
        return LANGUAGE_CPLUSPLUS;
    case DW_LANG_Rust:
        return LANGUAGE_RUST;
    case DW_LANG_Go:
        return LANGUAGE_GO;
    default:
        return LANGUAGE_OTHER;
    }
}

const Type *debug_type_of(DebugInfo *debug, Dwarf_Die *entry)
{
    Dwarf_Attribute attribute;
    Dwarf_Die type;
    bool typed = dwarf_formref_die(dwarf_attr_integrate(entry, DW_AT_type, &attribute), &type);
    return typed ? convert(debug, &type) : &type_void;
}

static const char *spelt_name(DebugInfo *debug, Dwarf_Die *entry)
{
    const char *name = *debug_name(entry) ? debug_name(entry) : "{...}";
    switch (dwarf_tag(entry)) {
    case DW_TAG_structure_type:
    case DW_TAG_class_type:
        return arena_printf(debug->arena, "struct %s", name);
    case DW_TAG_union_type:
        return arena_printf(debug->arena, "union %s", name);
    case DW_TAG_enumeration_type:
        return arena_printf(debug->arena, "enum %s", name);
    case DW_TAG_typedef:
        return name;
    default:
        return NULL;
    }
}

// DWARF 2 gives even a fixed offset as an expression, and libdw reads a number as one too.
static uint64_t fixed_offset(Dwarf_Die *member)
{
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_getlocation(dwarf_attr(member, DW_AT_data_member_location, &attribute), &ops, &count))
        return 0;
    return count == 1 && ops->atom == DW_OP_plus_uconst ? ops->number : 0;
}

// Compilers place a virtual base by `dup, deref, N, minus, deref, plus`.
static uint32_t offset_in_vtable(Dwarf_Die *base)
{
    enum { LENGTH = 6, DISTANCE = 2 };
    Dwarf_Attribute attribute;
    Dwarf_Op *ops;
    size_t count;
    if (dwarf_getlocation(dwarf_attr(base, DW_AT_data_member_location, &attribute), &ops, &count) ||
        count != LENGTH || ops[DISTANCE + 1].atom != DW_OP_minus)
        return 0;

    uint8_t atom = ops[DISTANCE].atom;
    if (atom >= DW_OP_lit0 && atom <= DW_OP_lit31)
        return atom - DW_OP_lit0;
    return ops[DISTANCE].number;
}

static Field convert_member(DebugInfo *debug, Dwarf_Die *entry)
{
    const Type *type = debug_type_of(debug, entry);
    uint64_t width = debug_number(entry, DW_AT_bit_size, 0);
    uint64_t bits = debug_number(entry, DW_AT_data_bit_offset, 8 * fixed_offset(entry));
    // Before DWARF 4, a bit-field is placed from the most significant bit of its storage unit.
    if (dwarf_hasattr(entry, DW_AT_bit_offset))
        bits += 8 * debug_number(entry, DW_AT_byte_size, type->size) -
                debug_number(entry, DW_AT_bit_offset, 0) - width;
    return (Field){debug_name(entry), type, bits / 8, bits % 8, MIN(width, 64)};
}

static void complete_struct(Type *type)
{
    Origin origin = *(const Origin *)type->origin;
    type->alignment = debug_number(&origin.entry, DW_AT_alignment, 0);
    type->passing = debug_class_passing(&origin.entry);

    Dwarf_Die child;
    for (int end = dwarf_child(&origin.entry, &child); !end;
         end = dwarf_siblingof(&child, &child)) {
        int tag = dwarf_tag(&child);
        if (tag == DW_TAG_variant_part)
            type->passing = PASS_UNKNOWN;
        if ((tag != DW_TAG_member && tag != DW_TAG_inheritance) ||
            dwarf_hasattr(&child, DW_AT_declaration))
            continue;

        Field field = convert_member(origin.debug, &child);
        bool is_virtual = debug_number(&child, DW_AT_virtuality, 0);
        if (is_virtual)
            field.offset_in_vtable = offset_in_vtable(&child);
        if (!is_virtual || field.offset_in_vtable)
            PUSH(origin.debug->arena, type->fields, field);
        type->alignment = MAX(type->alignment, debug_number(&child, DW_AT_alignment, 0));
    }
}

static const Type *convert_struct(DebugInfo *debug, Dwarf_Die *entry)
{
    const char *name = spelt_name(debug, entry);
    Dwarf_Die first;
    bool declared = dwarf_hasattr(entry, DW_AT_declaration);
    bool stands_in = !dwarf_child(entry, &first) && same(debug_name(&first), STAND_IN_MEMBER);
    const Type *elsewhere = declared ? debug_find_type(debug, name) : NULL;
    if (!elsewhere && debug->supply && (declared || stands_in))
        elsewhere = debug->supply(debug->binary->system, NULL, name);
    if (elsewhere)
        return elsewhere;
    return NEW(debug->arena, Type, .kind = TY_STRUCT, .name = name,
               .size = MIN(debug_number(entry, DW_AT_byte_size, 0), INT32_MAX),
               .is_union = dwarf_tag(entry) == DW_TAG_union_type, .complete = complete_struct,
               .origin = NEW(debug->arena, Origin, debug, *entry));
}

static const Type *convert_base(DebugInfo *debug, Dwarf_Die *entry)
{
    uint64_t encoding = debug_number(entry, DW_AT_encoding, 0);
    uint32_t size = MIN(MAX(debug_number(entry, DW_AT_byte_size, 1), 1), 64);
    Type *type = NEW(debug->arena, Type, .kind = TY_INT, .size = size, .name = debug_name(entry));
    type->is_complex = encoding == DW_ATE_complex_float;
    if (encoding == DW_ATE_float || encoding == DW_ATE_decimal_float || type->is_complex) {
        type->kind = TY_FLOAT;
    } else if (size > 8) {
        Type *words = type_array(debug->arena, &type_uint64, size / 8);
        words->alignment = size;
        return words;
    } else if (encoding == DW_ATE_boolean) {
        type->kind = TY_BOOL;
    }
    if (!debug_number(entry, DW_AT_byte_size, 1))
        return NEW(debug->arena, Type, .kind = TY_STRUCT, .name = type->name); // Rust's ()
    type->is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
    type->is_char = encoding == DW_ATE_signed_char || encoding == DW_ATE_unsigned_char;
    return type;
}

static const Type *convert_enum(DebugInfo *debug, Dwarf_Die *entry)
{
    Type *type = NEW(debug->arena, Type, .kind = TY_INT, .name = spelt_name(debug, entry),
                     .size = MIN(MAX(debug_number(entry, DW_AT_byte_size, 4), 1), 8),
                     .is_signed = debug_type_of(debug, entry)->is_signed);
    Dwarf_Die child;
    for (int end = dwarf_child(entry, &child); !end; end = dwarf_siblingof(&child, &child))
        if (dwarf_tag(&child) == DW_TAG_enumerator)
            PUSH(debug->arena, type->enumerators,
                 {debug_name(&child), type_wrap(type, debug_number(&child, DW_AT_const_value, 0))});
    return type;
}

static const Type *wrap_dimensions(DebugInfo *debug, const Type *element, Dwarf_Die *range,
                                   int left)
{
    Dwarf_Die next;
    if (left && !dwarf_siblingof(range, &next))
        element = wrap_dimensions(debug, element, &next, left - 1);
    uint64_t count =
        debug_number(range, DW_AT_count, debug_number(range, DW_AT_upper_bound, -1) + 1);
    return type_array(debug->arena, element, MIN(count, INT32_MAX));
}

static const Type *convert_array(DebugInfo *debug, Dwarf_Die *entry)
{
    Dwarf_Die range;
    if (dwarf_child(entry, &range))
        return &type_void;

    const Type *element = debug_type_of(debug, entry);
    Type *array = type_copy(debug->arena, wrap_dimensions(debug, element, &range, DEEPEST_CHAIN));
    array->is_vector = dwarf_hasattr(entry, DW_AT_GNU_vector);
    return array;
}

static const Type *convert_function(DebugInfo *debug, Dwarf_Die *entry)
{
    if (debug_language(entry) == LANGUAGE_GO) // a value of it points to a closure
        return type_pointer(debug->arena, &type_void, SPACE_ANY);
    return NEW(debug->arena, Type, .kind = TY_FUNCTION, .size = 1, .target = &type_void);
}

// A pointer to a data member is an offset. One to a method also adjusts `this`.
static const Type *convert_member_pointer(DebugInfo *debug, Dwarf_Die *entry)
{
    if (debug_type_of(debug, entry)->kind == TY_FUNCTION)
        return type_array(debug->arena, &type_uint64, 2);
    return &type_int64;
}

static const Type *convert_qualified(DebugInfo *debug, Dwarf_Die *entry)
{
    Type *type = type_copy(debug->arena, debug_type_of(debug, entry));
    if (dwarf_tag(entry) == DW_TAG_const_type) {
        type->is_const = true;
    } else {
        type->alias = debug_name(entry);
        type->is_char &= ends_with(type->alias, "char"); // uint8_t is a number, gchar is text
    }
    return type;
}

static const Type *convert_uncached(DebugInfo *debug, Dwarf_Die *entry)
{
    Dwarf_Attribute attribute;
    Dwarf_Die elsewhere;
    switch (dwarf_tag(entry)) {
    case DW_TAG_base_type:
        return convert_base(debug, entry);
    case DW_TAG_enumeration_type:
        return convert_enum(debug, entry);
    case DW_TAG_pointer_type:
    case DW_TAG_reference_type:
    case DW_TAG_rvalue_reference_type:
        return type_pointer(debug->arena, debug_type_of(debug, entry), SPACE_ANY);
    case DW_TAG_unspecified_type: // nullptr_t; in assembly, anything
        if (!strstr(debug_name(entry), "nullptr"))
            return &type_void;
        return type_pointer(debug->arena, &type_void, SPACE_ANY);
    case DW_TAG_ptr_to_member_type:
        return convert_member_pointer(debug, entry);
    case DW_TAG_array_type:
        return convert_array(debug, entry);
    case DW_TAG_structure_type:
    case DW_TAG_class_type:
    case DW_TAG_union_type:
        if (dwarf_formref_die(dwarf_attr(entry, DW_AT_signature, &attribute), &elsewhere))
            return convert(debug, &elsewhere); // in a type unit
        return convert_struct(debug, entry);
    case DW_TAG_typedef:
    case DW_TAG_const_type:
        return convert_qualified(debug, entry);
    case DW_TAG_subroutine_type:
        return convert_function(debug, entry);
    default:
        return debug_type_of(debug, entry);
    }
}

static const Type *convert(DebugInfo *debug, Dwarf_Die *entry)
{
    const Type *type = table_get_bytes(&debug->types, (void *)&entry->addr, sizeof entry->addr);
    if (type || debug->depth > DEEPEST_CHAIN)
        return type ? type : &type_void;
    debug->depth++;
    type = convert_uncached(debug, entry);
    debug->depth--;
    *table_place_bytes(debug->arena, &debug->types, (void *)NEW(debug->arena, void *, entry->addr),
                       sizeof entry->addr) = (void *)type;
    return type;
}

static void index_name(DebugInfo *debug, const char *name, const Dwarf_Die *entry)
{
    void **place = table_place(debug->arena, &debug->named_types, name);
    if (!*place)
        *place = arena_copy(debug->arena, entry, sizeof *entry);
}

// Enumerators are indexed too, under a prefix that no type has.
static void index_children(DebugInfo *debug, Dwarf_Die *parent, int depth)
{
    Dwarf_Die child;
    for (int end = dwarf_child(parent, &child); !end; end = dwarf_siblingof(&child, &child)) {
        const char *name = spelt_name(debug, &child);
        if (dwarf_tag(&child) == DW_TAG_enumerator)
            index_name(debug, arena_printf(debug->arena, "=%s", debug_name(&child)), parent);
        if (name && !dwarf_hasattr(&child, DW_AT_declaration))
            index_name(debug, name, &child);
        if (depth && (name || dwarf_tag(&child) == DW_TAG_namespace))
            index_children(debug, &child, depth - 1);
    }
}

const Type *debug_find_type(DebugInfo *debug, const char *name)
{
    if (!debug->types_indexed)
        EACH (unit, debug->units)
            index_children(debug, unit, DEEPEST_CHAIN);
    debug->types_indexed = true;
    Dwarf_Die *entry = table_get(&debug->named_types, name);
    return entry ? convert(debug, entry) : NULL;
}

const Type *debug_find_enumerator(DebugInfo *debug, const char *name, uint64_t *value)
{
    const Type *type = debug_find_type(debug, arena_printf(debug->arena, "=%s", name));
    if (type)
        EACH (enumerator, type->enumerators)
            if (same(enumerator->name, name))
                *value = enumerator->value;
    return type;
}
