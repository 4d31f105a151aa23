// Reaching into values: members, elements, and what pointers point to.
#include "sema/checker.h"

// A pointer that was read from user memory points to user memory.
static const Type *as_found_in(Checker *checker, const Type *type, const Expr *owner)
{
    while (owner->kind == E_FIELD || owner->kind == E_INDEX)
        owner = operand(owner, 0);
    if (type->kind != TY_POINTER || owner->kind != E_DEREFERENCE ||
        operand(owner, 0)->type->space != SPACE_USER)
        return type;
    return type_pointer(checker->arena, type->target, SPACE_USER);
}

static Expr *make_index(Checker *checker, Expr *owner, Expr *index, Span span);

Expr *make_dereference(Checker *checker, Expr *address, Span span)
{
    const Type *from = address->type;
    if (from->kind == TY_ARRAY)
        return make_index(checker, address, expr_literal(checker, 0, false, span), span);
    if (from->kind != TY_POINTER && from->kind != TY_INT)
        return is_poison(address)
                   ? address
                   : fail(checker, span, "%s is not a pointer", describe(checker, from));
    const Type *type = from->kind == TY_INT ? &type_uint64 : from->target;
    if (type->kind == TY_STRUCT && !type->size &&
        find_type(checker, type->name)) // only declared where it came from
        type = find_type(checker, type->name);
    if (type->kind == TY_VOID || type->kind == TY_FUNCTION)
        return fail(checker, span, "%s does not say what it points to; cast it first",
                    describe(checker, from));
    Expr *expr = expr_of(checker, E_DEREFERENCE, type, span, address, NULL);
    expr->type = as_found_in(checker, type, expr);
    return expr;
}

static Expr *make_field(Checker *checker, Expr *owner, Field field, Span span)
{
    if (owner->kind == E_TUPLE) { // lets typeinfo(x).base_type be a constant
        bool all_constant = true;
        EACH (element, owner->operands)
            all_constant &= (*element)->kind == E_CONSTANT || (*element)->kind == E_STRING;
        for (size_t i = 0; all_constant && i < owner->operands.count; i++)
            if (owner->type->fields.at[i].offset == field.offset)
                return operand(owner, i);
    }
    Expr *expr =
        expr_of(checker, E_FIELD, as_found_in(checker, field.type, owner), span, owner, NULL);
    expr->field = field;
    return expr;
}

// hrtimer_nanosleep's rqtp was a timespec before it was a ktime_t, and scripts work on both.
static Expr *time_member(Checker *checker, Expr *owner, const char *name, Span span)
{
    if (!same(owner->type->alias, "ktime_t") || !is_word_in(name, "tv_sec tv_nsec"))
        return NULL;
    return make_binary(checker, same(name, "tv_sec") ? OP_DIVIDE : OP_MODULO, owner,
                       expr_literal(checker, 1000000000, false, span), span);
}

static Expr *no_such_member(Checker *checker, const Type *type, const char *name, Span span)
{
    Strings names = {0};
    Nearest nearest = {.wanted = name};
    if (type->kind == TY_STRUCT || type->kind == TY_TUPLE)
        type_field_names(checker->arena, type, &names);
    if (same(type->alias, "ktime_t"))
        names = split(checker->arena, "tv_sec tv_nsec", " ");
    EACH (each, names)
        nearest_consider(&nearest, *each);
    if (span.source && span.end - span.start > strlen(name) &&
        !memcmp(span.source->text + span.end - strlen(name), name, strlen(name)))
        span.start = span.end - strlen(name);
    Expr *failure =
        fail(checker, span, "%s has no member '%s'", type_describe_c(checker->arena, type), name);
    diag_suggest(checker->diagnostics, &nearest);
    return failure;
}

// The object's table of virtual functions says how far away a virtual base is.
static Expr *virtual_base(Checker *checker, Expr *object, const Field *base, Span span)
{
    Arena *arena = checker->arena;
    const Type *words = type_pointer(arena, &type_int64, SPACE_USER);
    Expr *address = expr_of(checker, E_ADDRESS, &type_uint64, span, object, NULL);
    Expr *table = make_dereference(checker, convert(checker, address, words), span);
    Expr *entry = make_binary(checker, OP_SUBTRACT, table,
                              expr_literal(checker, base->offset_in_vtable, false, span), span);
    Expr *distance = make_dereference(checker, convert(checker, entry, words), span);

    Expr *start =
        make_binary(checker, OP_ADD, address, convert(checker, distance, &type_uint64), span);
    return make_dereference(
        checker, convert(checker, start, type_pointer(arena, base->type, SPACE_USER)), span);
}

static Expr *member_of_virtual_base(Checker *checker, Expr *owner, const char *name, Span span,
                                    int depth)
{
    EACH (base, *type_fields(owner->type)) {
        if (!same(base->name, "") || base->type->kind != TY_STRUCT || !depth)
            continue;

        Expr *part = base->offset_in_vtable ? virtual_base(checker, owner, base, span)
                                            : make_field(checker, owner, *base, span);
        Field field;
        if (type_find_field(part->type, name, &field))
            return make_field(checker, part, field, span);
        Expr *member = member_of_virtual_base(checker, part, name, span, depth - 1);
        if (member)
            return member;
    }
    return NULL;
}

static bool is_in_traced_memory(const Expr *expr)
{
    while (expr->kind == E_FIELD || expr->kind == E_INDEX)
        expr = operand(expr, 0);
    return expr->kind == E_DEREFERENCE;
}

Expr *make_member(Checker *checker, Expr *owner, const char *name, Span span)
{
    if (owner->type->kind == TY_POINTER)
        owner = make_dereference(checker, owner, owner->span);
    if (is_poison(owner))
        return owner;
    Field field;
    bool has_members = owner->type->kind == TY_STRUCT || owner->type->kind == TY_TUPLE;
    if (has_members && type_find_field(owner->type, name, &field))
        return make_field(checker, owner, field, span);

    enum { DEEPEST_BASE = 12 };
    Expr *inherited =
        has_members ? member_of_virtual_base(checker, owner, name, span, DEEPEST_BASE) : NULL;
    if (inherited && !is_in_traced_memory(owner))
        return fail(checker, span, "'%s' is in a virtual base, which only a pointer can reach",
                    name);
    if (inherited)
        return inherited;

    Expr *time = time_member(checker, owner, name, span);
    return time ? time : no_such_member(checker, owner->type, name, span);
}

static Expr *tuple_element(Checker *checker, Expr *owner, uint64_t index, Span span)
{
    if (owner->type->kind != TY_TUPLE || index >= owner->type->fields.count)
        return is_poison(owner) ? owner
                                : fail(checker, span, "%s has no element %lu",
                                       describe(checker, owner->type), index);
    return make_field(checker, owner, owner->type->fields.at[index], span);
}

static bool names_arguments(const Checker *checker, const Node *node)
{
    if (node->kind != N_NAME || macro_argument(checker->expansion, node->text))
        return false;
    return same(node->text, "args") ||
           (same(node->text, "ctx") && checker->site->provider->context_is_arguments);
}

Expr *check_member(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    // In a fetch, a parameter that is itself called `args` comes first.
    if (node->text && names_arguments(checker, child(node, 0)) &&
        !(checker->in_fetch && ask_site(checker, ASK_NAMED, child(node, 0)->text, 0)))
        return check_argument(checker, node->text, span);
    Expr *owner = check_raw(checker, child(node, 0));
    return node->text ? make_member(checker, owner, node->text, span)
                      : tuple_element(checker, owner, node->number, span);
}

static Expr *make_index(Checker *checker, Expr *owner, Expr *index, Span span)
{
    if (owner->type->kind == TY_NAME)
        owner = convert(checker, owner, type_string(checker->arena, owner->type->size));
    bool is_string = owner->type->kind == TY_STRING;
    size_t count = is_string ? owner->type->size : owner->type->count;
    if (index->kind == E_CONSTANT && count && index->number >= count)
        return fail(checker, span, "the index %ld is out of bounds for array of size %zu",
                    index->number, count);
    if (owner->kind == E_STRING && index->kind == E_CONSTANT)
        return expr_constant(checker, &type_int8, type_wrap(&type_int8, owner->text[index->number]),
                             span);
    const Type *element = is_string ? &type_int8 : as_found_in(checker, owner->type->target, owner);
    Expr *expr = expr_of(checker, E_INDEX, element, span, owner, index);
    expr->number = count;
    return expr;
}

Expr *check_index(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    Expr *owner = check_raw(checker, child(node, 0));
    Expr *index = check_value(checker, child(child(node, 1), 0));
    const Type *type = owner->type;
    if (is_poison(owner) || is_poison(index))
        return poison(checker, span);
    if (child(node, 1)->children.count > 1 || !type_is_integral(index->type))
        return fail(checker, span, "an index must be one integer");
    if (type->kind == TY_TUPLE && index->kind != E_CONSTANT)
        return fail(checker, span, "the index of a tuple must be a constant");
    if (type->kind == TY_TUPLE)
        return tuple_element(checker, owner, index->number, span);
    if (type->kind == TY_POINTER) {
        owner = convert(checker, owner, type_pointer(checker->arena, type->target, type->space));
        return make_dereference(checker, make_binary(checker, OP_ADD, owner, index, span), span);
    }
    if (type->kind != TY_ARRAY && !type_is_text(type))
        return fail(checker, span, "%s cannot be indexed", describe(checker, type));
    return make_index(checker, owner, index, span);
}
