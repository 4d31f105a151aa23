// Written types, casts, conversions, and the operators that ask about types.
#include "sema/checker.h"
#include "system/btf.h"

static const Type *find_spelt(Checker *checker, const char *name)
{
    const CDefinitions *c = checker->workspace->definitions.c;
    const Type *type = c ? debug_find_type(c->types, name) : NULL;
    if (type)
        return type;
    Binary *binary = checker->site->binary;
    ask_site(checker, binary ? ASK_BINARY : ASK_MODULE, NULL, 0);
    if (binary && debug_info(binary) && (type = debug_find_type(debug_info(binary), name)))
        return type;
    return kernel_type(checker->system, checker->site->module, name);
}

const Type *find_type(Checker *checker, const char *name)
{
    const Type *type = type_primitive(name);
    if (type || (type = c_keyword_type(checker->arena, name)))
        return type;
    if (same(name, "string"))
        return type_string(checker->arena, checker->config->max_strlen);
    if (same(name, "buffer"))
        return type_buffer(checker->arena, checker->config->max_strlen);
    if (same(name, "inet"))
        return type_opaque(checker->arena, "inet", 24);
    type = find_spelt(checker, name);
    return type || strchr(name, ' ')
               ? type
               : find_spelt(checker, arena_printf(checker->arena, "struct %s", name));
}

static const Type *check_type_name(Checker *checker, const Node *node)
{
    const Type *type = find_type(checker, node->text);
    if (type)
        return type;
    fail(checker, span_of(checker, node), "there is no type '%s'", node->text);
    Nearest nearest = {.wanted = node->text};
    Strings names =
        strchr(node->text, ' ')
            ? kernel_type_names(checker->system, checker->arena, "*")
            : split(checker->arena, "int8 int16 int32 int64 uint8 uint16 uint32 uint64 bool string",
                    " ");
    EACH (name, names)
        nearest_consider(&nearest, *name);
    diag_suggest(checker->diagnostics, &nearest);
    return &type_poison;
}

static const Type *check_array_type(Checker *checker, const Node *node)
{
    const Node *base = child(node, 0);
    const Type *element = check_type(checker, base);
    Expr *count = child(node, 1) ? check_value(checker, child(node, 1))
                                 : expr_literal(checker, 0, false, NOWHERE);
    if (element->kind == TY_POISON || is_poison(count))
        return &type_poison;
    if (count->kind != E_CONSTANT || count->number > LONGEST_STRING)
        return fail(checker, count->span, "a size must be a constant from 0 to %d", LONGEST_STRING)
            ->type;
    if (base->kind == N_TYPE_NAME && element->kind == TY_STRING)
        return type_string(checker->arena, count->number ? count->number : 1);
    if (base->kind == N_TYPE_NAME && element->kind == TY_BUFFER)
        return type_buffer(checker->arena, count->number);
    if (element->kind == TY_OPAQUE)
        return element;
    if (element->kind > TY_STRUCT || !element->size)
        return fail(checker, span_of(checker, node), "there are no arrays of %s",
                    describe(checker, element))
            ->type;
    return type_array(checker->arena, element, count->number);
}

// A bare name is a type unless it is plainly a value.
static const Type *check_subject(Checker *checker, const Node *node)
{
    const Type *type = NULL;
    if (node->kind >= N_TYPE_NAME)
        return check_type(checker, node);
    if (node->kind == N_NAME && !names_value(checker, node->text) &&
        (type = find_type(checker, node->text)))
        return type;
    checker->unevaluated++;
    type = check_raw(checker, node)->type;
    checker->unevaluated--;
    return type;
}

const Type *check_type(Checker *checker, const Node *node)
{
    if (node->kind == N_TYPE_NAME)
        return check_type_name(checker, node);
    if (node->kind == N_TYPE_ARRAY)
        return check_array_type(checker, node);
    if (node->kind != N_TYPE_POINTER)
        return check_subject(checker, node->kind == N_TYPE_OF ? child(node, 0) : node);
    const Type *target = check_type(checker, child(node, 0));
    return target->kind == TY_POISON ? target : type_pointer(checker->arena, target, SPACE_ANY);
}

Expr *convert(Checker *checker, Expr *expr, const Type *type)
{
    if (is_poison(expr) || type_equal(expr->type, type))
        return expr;
    if (expr->kind == E_CONSTANT && type_is_scalar(type)) {
        uint64_t number = type->kind == TY_BOOL ? expr->number != 0 : type_wrap(type, expr->number);
        return expr_constant(checker, type, number, expr->span);
    }
    return expr_of(checker, E_CONVERT, type, expr->span, expr, NULL);
}

Expr *read_string(Checker *checker, Expr *address, size_t size)
{
    return expr_of(checker, E_CONVERT, type_string(checker->arena, size), address->span, address,
                   NULL);
}

Expr *as_condition(Checker *checker, Expr *expr)
{
    if (expr->kind == E_STRING)
        return expr_constant(checker, &type_bool, *expr->text != '\0', expr->span);
    if (is_poison(expr) || type_is_scalar(expr->type) || type_is_text(expr->type))
        return convert(checker, expr, &type_bool);
    return fail(checker, expr->span, "%s is neither true nor false", describe(checker, expr->type));
}

static Expr *cast_to_array(Checker *checker, Expr *value, const Type *type, Span span)
{
    const Type *from = value->type, *element = type->target;
    bool castable = type_is_integral(from) || from->kind == TY_STRING || from->kind == TY_ARRAY;
    if (!castable || !type_is_integral(element))
        return NULL;
    if (!type->count && from->size % element->size == 0)
        type = type_array(checker->arena, element, from->size / element->size);
    // A literal is as wide as it needs to be.
    if (value->is_literal && type->size <= 8 && type->size >= from->size)
        value = convert(checker, value, type_integer(type->size, from->is_signed));
    if (value->type->size != type->size)
        return fail(checker, span, "%s has %u bytes, but %s has %u", describe(checker, from),
                    from->size, describe(checker, type), type->size);
    return expr_of(checker, E_CONVERT, type, span, value, NULL);
}

// Returns NULL if there is no such cast.
static Expr *cast(Checker *checker, Expr *value, const Type *type, Span span)
{
    const Type *from = value->type;
    bool is_number = type_is_integral(from) || from->kind == TY_POINTER;
    if (type->kind == TY_BOOL)
        return as_condition(checker, decay(checker, value));
    if (type->kind == TY_ARRAY)
        return cast_to_array(checker, value, type, span);
    if (type->kind == TY_POINTER && from->kind == TY_ARRAY)
        return expr_of(checker, E_ADDRESS, type, span, value, NULL);
    if (type->kind == TY_POINTER && from->kind == TY_POINTER)
        type = type_pointer(checker->arena, type->target, from->space);
    if (type_is_scalar(type) && type->kind != TY_NAME && is_number)
        return convert(checker, value, type);
    if (type->kind == TY_INT && from->kind == TY_ARRAY && from->size == type->size)
        return convert(checker, value, type);
    if (type->kind == TY_STRING && (is_number || from->kind == TY_ARRAY))
        return read_string(checker, value, type->size);
    if (type->kind == TY_BUFFER && is_number)
        return convert(checker, value, type);
    return type_join(checker->arena, from, type) ? convert(checker, value, type) : NULL;
}

Expr *check_cast(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    const Type *type = check_type(checker, child(node, 0));
    Expr *value = check_raw(checker, child(node, 1));
    if (type->kind == TY_POISON || is_poison(value))
        return poison(checker, span);
    if (type->kind == TY_NAME)
        type = type_string(checker->arena, type->size);
    if (type->never_negative)
        type = type_integer(type->size, true);
    Expr *result = cast(checker, value, type, span);
    if (!result)
        return fail(checker, span, "%s cannot be cast to %s", describe(checker, value->type),
                    describe(checker, type));
    result = arena_copy(checker->arena, result, sizeof *result);
    result->is_literal = false;
    result->span = span;
    return result;
}

static Expr *offset_of(Checker *checker, const Type *type, const char *path, Span span)
{
    uint64_t offset = 0;
    Strings members = split(checker->arena, path, ".");
    EACH (member, members) {
        if (type->kind != TY_STRUCT)
            return fail(checker, span, "%s has no members", describe(checker, type));
        Expr *field = make_member(checker, expr_new(checker, E_ZERO, type, span), *member, span);
        if (is_poison(field))
            return field;
        offset += field->field.offset;
        type = field->type;
    }
    return expr_constant(checker, &type_uint64, offset, span);
}

static Expr *type_information(Checker *checker, const Type *type, Span span)
{
    static const char *const kinds[] = {
        [TY_VOID] = "void",    [TY_BOOL] = "bool",       [TY_INT] = "int",
        [TY_FLOAT] = "float",  [TY_POINTER] = "pointer", [TY_FUNCTION] = "function",
        [TY_ARRAY] = "array",  [TY_STRUCT] = "c_struct", [TY_STRING] = "string",
        [TY_NAME] = "string",  [TY_BUFFER] = "buffer",   [TY_TUPLE] = "tuple",
        [TY_AGGREGATE] = NULL,
    };
    const char *full = describe(checker, type),
               *kind = type_is_record(type) ? "record" : kinds[type->kind];
    Expr *parts[] = {expr_literal(checker, 0, false, span),
                     expr_string(checker, kind ? kind : full, span),
                     expr_string(checker, full, span)};
    return expr_tuple(checker, span, parts, (const char *[]){"btf_id", "base_type", "full_type"},
                      COUNT_OF(parts));
}

Expr *check_type_query(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    const Type *type = check_subject(checker, child(node, 0));
    if (type->kind == TY_POISON)
        return poison(checker, span);
    if (node->kind == N_OFFSETOF)
        return offset_of(checker, type, node->text, span);
    if (node->kind == N_TYPEINFO)
        return type_information(checker, type, span);
    return expr_constant(checker, &type_uint64, type_nominal_size(type), span);
}
