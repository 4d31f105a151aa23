// Whether C++ passes a class by value or by hidden reference. clang says which; for gcc it has to
// be worked out from the class's member functions, by the rules of the Itanium ABI.
#include <dwarf.h>

#include "base/text.h"
#include "system/dwarf.h"

typedef struct {
    bool has_deleted_copy, has_trivial_copy, has_move_assignment;
} Members;

static bool type_entry(Dwarf_Die *entry, Dwarf_Die *type)
{
    Dwarf_Attribute attribute;
    return dwarf_formref_die(dwarf_attr_integrate(entry, DW_AT_type, &attribute), type) &&
           !dwarf_peel_type(type, type);
}

// Returns the tag of the reference if the function's first parameter is one to the class, or 0.
static int takes_own_reference(Dwarf_Die *class, Dwarf_Die *function, bool *takes_more)
{
    int tag = 0;
    size_t count = 0;
    Dwarf_Die child, reference, target;
    for (int end = dwarf_child(function, &child); !end; end = dwarf_siblingof(&child, &child)) {
        if (dwarf_tag(&child) != DW_TAG_formal_parameter || dwarf_hasattr(&child, DW_AT_artificial))
            continue;
        if (!count++ && type_entry(&child, &reference) && type_entry(&reference, &target) &&
            target.addr == class->addr)
            tag = dwarf_tag(&reference);
    }
    *takes_more = count > 1;
    return tag == DW_TAG_reference_type || tag == DW_TAG_rvalue_reference_type ? tag : 0;
}

static bool is_constructor(Dwarf_Die *class, const char *name)
{
    const char *own = debug_name(class);
    size_t length = strcspn(own, "<");
    return !strncmp(name, own, length) && !name[length];
}

static Passing consider_function(Dwarf_Die *class, Dwarf_Die *function, Members *members)
{
    const char *name = debug_name(function);
    if (debug_number(function, DW_AT_virtuality, 0))
        return PASS_BY_REFERENCE;
    if (dwarf_hasattr(function, DW_AT_artificial))
        return PASS_BY_VALUE;

    bool is_deleted = dwarf_hasattr(function, DW_AT_deleted);
    bool is_trivial = debug_number(function, DW_AT_defaulted, 0) == DW_DEFAULTED_in_class;
    if (*name == '~')
        return is_trivial || is_deleted ? PASS_BY_VALUE : PASS_BY_REFERENCE;

    bool takes_more;
    int reference = takes_own_reference(class, function, &takes_more);
    if (same(name, "operator=") && reference == DW_TAG_rvalue_reference_type)
        members->has_move_assignment = true;
    if (!reference || !is_constructor(class, name))
        return PASS_BY_VALUE;
    if (takes_more)
        return PASS_UNKNOWN; // it copies only if the rest have defaults, which DWARF leaves out

    members->has_deleted_copy |= is_deleted;
    members->has_trivial_copy |= is_trivial;
    return is_trivial || is_deleted ? PASS_BY_VALUE : PASS_BY_REFERENCE;
}

static Passing consider_data(Dwarf_Die *member, int depth);

static Passing class_passing(Dwarf_Die *class, int depth)
{
    uint64_t stated = debug_number(class, DW_AT_calling_convention, 0);
    if (stated)
        return stated == DW_CC_pass_by_reference ? PASS_BY_REFERENCE : PASS_BY_VALUE;
    if (dwarf_hasattr(class, DW_AT_declaration) || dwarf_hasattr(class, DW_AT_signature) || !depth)
        return PASS_UNKNOWN;

    Members members = {0};
    Passing passing = PASS_BY_VALUE;
    Dwarf_Die child;
    for (int end = dwarf_child(class, &child); !end; end = dwarf_siblingof(&child, &child)) {
        int tag = dwarf_tag(&child);
        Passing asked = PASS_BY_VALUE;
        if (tag == DW_TAG_subprogram)
            asked = consider_function(class, &child, &members);
        else if (tag == DW_TAG_member || tag == DW_TAG_inheritance)
            asked = consider_data(&child, depth);

        if (asked == PASS_BY_REFERENCE)
            return asked;
        if (asked == PASS_UNKNOWN)
            passing = asked;
    }

    bool cannot_be_copied = members.has_deleted_copy || members.has_move_assignment;
    return cannot_be_copied && !members.has_trivial_copy ? PASS_BY_REFERENCE : passing;
}

static Passing consider_data(Dwarf_Die *member, int depth)
{
    if (debug_number(member, DW_AT_virtuality, 0))
        return PASS_BY_REFERENCE;
    if (dwarf_hasattr(member, DW_AT_declaration))
        return PASS_BY_VALUE; // a static member

    Dwarf_Die type;
    if (!type_entry(member, &type))
        return PASS_UNKNOWN;
    while (dwarf_tag(&type) == DW_TAG_array_type && depth-- > 1)
        if (!type_entry(&type, &type))
            return PASS_UNKNOWN;

    int tag = dwarf_tag(&type);
    if (tag == DW_TAG_structure_type || tag == DW_TAG_class_type || tag == DW_TAG_union_type)
        return class_passing(&type, depth - 1);
    return PASS_BY_VALUE;
}

Passing debug_class_passing(Dwarf_Die *class)
{
    enum { DEEPEST_CLASS = 32 };
    if (dwarf_hasattr(class, DW_AT_declaration))
        return PASS_UNKNOWN;

    Language language = debug_language(class);
    if (language != LANGUAGE_CPLUSPLUS && language != LANGUAGE_OTHER)
        return PASS_BY_VALUE;
    return class_passing(class, DEEPEST_CLASS);
}
