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

static uint64_t number(Dwarf_Die *entry, unsigned name, uint64_t otherwise)
{
    Dwarf_Attribute attribute;
    Dwarf_Word value;
    return dwarf_formudata(dwarf_attr_integrate(entry, name, &attribute), &value) ? otherwise
                                                                                  : value;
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

static Field convert_member(DebugInfo *debug, Dwarf_Die *entry)
{
    const Type *type = debug_type_of(debug, entry);
    uint64_t width = number(entry, DW_AT_bit_size, 0);
    uint64_t bits =
        number(entry, DW_AT_data_bit_offset, 8 * number(entry, DW_AT_data_member_location, 0));
    // Before DWARF 4, a bit-field is placed from the most significant bit of its storage unit.
    if (dwarf_hasattr(entry, DW_AT_bit_offset))
        bits += 8 * number(entry, DW_AT_byte_size, type->size) -
                number(entry, DW_AT_bit_offset, 0) - width;
    return (Field){debug_name(entry), type, bits / 8, bits % 8, MIN(width, 64)};
}

static void complete_struct(Type *type)
{
    Origin origin = *(const Origin *)type->origin;
    Dwarf_Die child;
    for (int end = dwarf_child(&origin.entry, &child); !end;
         end = dwarf_siblingof(&child, &child)) {
        bool is_member =
            dwarf_tag(&child) == DW_TAG_member || dwarf_tag(&child) == DW_TAG_inheritance;
        if (is_member && !dwarf_hasattr(&child, DW_AT_declaration))
            PUSH(origin.debug->arena, type->fields, convert_member(origin.debug, &child));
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
               .size = MIN(number(entry, DW_AT_byte_size, 0), INT32_MAX),
               .is_union = dwarf_tag(entry) == DW_TAG_union_type, .complete = complete_struct,
               .origin = NEW(debug->arena, Origin, debug, *entry));
}

static const Type *convert_base(DebugInfo *debug, Dwarf_Die *entry)
{
    uint64_t encoding = number(entry, DW_AT_encoding, 0);
    uint32_t size = MIN(MAX(number(entry, DW_AT_byte_size, 1), 1), 64);
    Type *type = NEW(debug->arena, Type, .kind = TY_INT, .size = size, .name = debug_name(entry));
    if (encoding == DW_ATE_float || encoding == DW_ATE_complex_float)
        type->kind = TY_FLOAT;
    else if (size > 8)
        return type_array(debug->arena, &type_uint64, size / 8);
    else if (encoding == DW_ATE_boolean)
        type->kind = TY_BOOL;
    type->is_signed = encoding == DW_ATE_signed || encoding == DW_ATE_signed_char;
    type->is_char = encoding == DW_ATE_signed_char || encoding == DW_ATE_unsigned_char;
    return type;
}

static const Type *convert_enum(DebugInfo *debug, Dwarf_Die *entry)
{
    Type *type = NEW(debug->arena, Type, .kind = TY_INT, .name = spelt_name(debug, entry),
                     .size = MIN(MAX(number(entry, DW_AT_byte_size, 4), 1), 8),
                     .is_signed = debug_type_of(debug, entry)->is_signed);
    Dwarf_Die child;
    for (int end = dwarf_child(entry, &child); !end; end = dwarf_siblingof(&child, &child))
        PUSH(debug->arena, type->enumerators,
             {debug_name(&child), type_wrap(type, number(&child, DW_AT_const_value, 0))});
    return type;
}

static const Type *wrap_dimensions(DebugInfo *debug, const Type *element, Dwarf_Die *range,
                                   int left)
{
    Dwarf_Die next;
    if (left && !dwarf_siblingof(range, &next))
        element = wrap_dimensions(debug, element, &next, left - 1);
    uint64_t count = number(range, DW_AT_count, number(range, DW_AT_upper_bound, -1) + 1);
    return type_array(debug->arena, element, MIN(count, INT32_MAX));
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
    Dwarf_Die range;
    switch (dwarf_tag(entry)) {
    case DW_TAG_base_type:
        return convert_base(debug, entry);
    case DW_TAG_enumeration_type:
        return convert_enum(debug, entry);
    case DW_TAG_pointer_type:
    case DW_TAG_reference_type:
    case DW_TAG_rvalue_reference_type:
        return type_pointer(debug->arena, debug_type_of(debug, entry), SPACE_ANY);
    case DW_TAG_array_type:
        if (dwarf_child(entry, &range))
            return &type_void;
        return wrap_dimensions(debug, debug_type_of(debug, entry), &range, DEEPEST_CHAIN);
    case DW_TAG_structure_type:
    case DW_TAG_class_type:
    case DW_TAG_union_type:
        return convert_struct(debug, entry);
    case DW_TAG_typedef:
    case DW_TAG_const_type:
        return convert_qualified(debug, entry);
    case DW_TAG_subroutine_type:
        return NEW(debug->arena, Type, .kind = TY_FUNCTION, .size = 1, .target = &type_void);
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
