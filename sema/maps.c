// Maps: their names, declarations, keys and value types.
#include "sema/checker.h"

static Map *find_map(const Workspace *workspace, const char *name)
{
    EACH (map, workspace->definitions.maps)
        if (same((*map)->name, name))
            return *map;
    return NULL;
}

static Map *obtain_map(Workspace *workspace, const char *name, Span span)
{
    Map *map = find_map(workspace, name);
    if (!map) {
        map = NEW(workspace->arena, Map, .name = name, .key_span = span, .value_span = span);
        PUSH(workspace->arena, workspace->definitions.maps, map);
    }
    return map;
}

void declare_map(Workspace *workspace, const Node *node)
{
    const Node *call = child(node, 0);
    bool well_formed = call->kind == N_CALL &&
                       is_word_in(call->text, "hash lruhash percpuhash percpulruhash") &&
                       call->children.count == 1 && child(call, 0)->kind == N_INTEGER;
    if (!well_formed || !child(call, 0)->number || child(call, 0)->number > 1 << 27) {
        diag_error(workspace->diagnostics, call->span,
                   "a map is declared as hash(N), lruhash(N), percpuhash(N) or percpulruhash(N), "
                   "with N from 1 to %d",
                   1 << 27);
    } else if (find_map(workspace, node->text)) {
        diag_error(workspace->diagnostics, node->span, "there already is a map %s", node->text);
    } else {
        Map *map = obtain_map(workspace, node->text, node->span);
        map->capacity = child(call, 0)->number;
        map->evicts = strstr(call->text, "lru");
    }
}

Map *check_map_name(Checker *checker, const Node *node)
{
    const char *name = node->text;
    for (const Expansion *expansion = checker->expansion; expansion;
         expansion = expansion->caller) {
        const Node *argument = macro_argument(expansion, name);
        if (!argument) {
            fail(checker, span_of(checker, node),
                 "a macro can use only the maps that it is passed, and %s is not one", node->text);
            return NULL;
        }
        name = argument->text;
    }
    return obtain_map(checker->workspace, name, span_of(checker, node));
}

void use_map(Checker *checker, Map *map, Use use, Expr *expr)
{
    if (!checker->unevaluated)
        PUSH(checker->arena, checker->uses, {map, use, expr, checker->branch});
}

// The REPL cannot know what later inputs will store, so its strings have their full size at once.
static const Type *roomiest(Checker *checker, const Type *type)
{
    size_t longest = checker->config->max_strlen + 1;
    if (type_is_text(type) && type->size <= longest)
        return type_string(checker->arena, longest);
    if (type->kind == TY_BUFFER && type->size <= longest + 8)
        return type_buffer(checker->arena, longest);
    if (type->kind != TY_TUPLE)
        return type;
    Fields fields = {0};
    EACH (field, type->fields)
        PUSH(checker->arena, fields, {.name = field->name, .type = roomiest(checker, field->type)});
    return type_tuple(checker->arena, fields);
}

static bool is_stored_alike(const Type *a, const Type *b)
{
    return type_slot_size(a) == type_slot_size(b) &&
           (!a->max_words || a->target->is_signed == b->target->is_signed);
}

static bool widen(Checker *checker, Map *map, bool is_key, const Type *type, Span span)
{
    const Type **held = is_key ? &map->key : &map->value;
    Span *origin = is_key ? &map->key_span : &map->value_span;
    if (checker->workspace->invocation->interactive)
        type = roomiest(checker, type);
    const Type *wider = *held ? type_join(checker->arena, *held, type) : type;
    if (!wider || (map->is_established && *held && !is_stored_alike(wider, *held))) {
        const char *had = describe(checker, *held), *given = describe(checker, type);
        if (same(had, given))
            diag_error(checker->diagnostics, span,
                       "this %s has other parameters than the one that %s holds", given, map->name);
        else
            diag_error(checker->diagnostics, span, "the %s of %s are %s, so it cannot take %s",
                       is_key ? "keys" : "values", map->name, had, given);
        diag_note(checker->diagnostics, *origin, "%s got that type here", map->name);
        return false;
    }
    if (!*held)
        *origin = span;
    if (!*held || !type_equal(wider, *held)) {
        *held = wider;
        checker->changed = true;
    }
    return true;
}

bool widen_map(Checker *checker, Map *map, const Type *type, Span span)
{
    return widen(checker, map, false, type, span);
}

Expr *check_key(Checker *checker, Map *map, Expr *key, Span span)
{
    if (!map->shape_is_known) {
        map->shape_is_known = checker->changed = true;
        map->is_keyed = key;
        map->key_span = span;
    }
    if (map->is_keyed != (key != NULL)) {
        Expr *failure =
            fail(checker, span, map->is_keyed ? "%s needs a key" : "%s has no keys", map->name);
        diag_note(checker->diagnostics, map->key_span, "%s is used %s a key here", map->name,
                  map->is_keyed ? "with" : "without");
        return failure;
    }
    if (!key || is_poison(key))
        return key;
    return widen(checker, map, true, key->type, span) ? convert(checker, key, map->key)
                                                      : poison(checker, span);
}

// At the REPL's prompt, a variable is a map without keys, so that it outlives the input.
bool is_element(const Checker *checker, const Node *node)
{
    if (node->kind == N_VARIABLE)
        return checker->workspace->invocation->interactive && !checker->expansion &&
               !find_variable(checker, node->text) && find_map(checker->workspace, node->text);
    return node->kind == N_MAP || (node->kind == N_INDEX && child(node, 0)->kind == N_MAP);
}

// The name that exported metrics give this part of a key, or "".
static const char *key_name(const Node *node)
{
    if (node->kind == N_NAME || node->kind == N_MEMBER || node->kind == N_VARIABLE)
        return node->text ? node->text + (node->kind == N_VARIABLE) : "";
    bool wraps = node->kind == N_GROUP || node->kind == N_CAST || node->kind == N_CALL;
    if (wraps && node->children.count)
        return key_name(node->kind == N_CAST ? child(node, 1) : child(node, 0));
    return node->kind == N_CALL ? node->text : "";
}

static Expr *check_key_list(Checker *checker, Map *map, const Node *list)
{
    Node tuple = *list;
    tuple.kind = N_TUPLE;
    const Node *key = list->children.count > 1 ? &tuple : child(list, 0);
    const Node *parts = key->kind == N_TUPLE ? key : list;
    if (!map->key_names.count && !map->is_established)
        EACH (part, parts->children)
            PUSH(checker->arena, map->key_names, key_name(*part));
    return check_value(checker, key);
}

Expr *check_element(Checker *checker, const Node *node)
{
    Span span = span_of(checker, node);
    Map *map = check_map_name(checker, node->kind == N_INDEX ? child(node, 0) : node);
    if (!map)
        return poison(checker, span);
    Expr *key = check_key(
        checker, map, node->kind == N_INDEX ? check_key_list(checker, map, child(node, 1)) : NULL,
        span);
    Expr *element =
        expr_new(checker, E_ELEMENT, key && is_poison(key) ? &type_poison : &type_void, span);
    element->map = map;
    if (key)
        PUSH(checker->arena, element->operands, key);
    return element;
}

const Type *readable_type(Checker *checker, Map *map, Span span)
{
    if (!map->value) {
        if (!checker->diagnostics->errors)
            not_yet(checker, span, "nothing is ever stored in %s", map->name);
        return NULL;
    }
    if (map->value->kind != TY_AGGREGATE)
        return map->value;
    if (!map->value->count)
        fail(checker, span, "%s holds %s, which can be printed as a whole but not read", map->name,
             describe(checker, map->value));
    return map->value->count ? type_integer(8, map->value->target->is_signed) : NULL;
}

Expr *read_element(Checker *checker, Expr *element)
{
    if (is_poison(element))
        return element;
    // `@a = @a + 1` starts from zero, though nothing else says that @a is an integer. At the
    // prompt, a map that nothing has written is a mistake, and must not get a type by it.
    bool is_mistake = !element->map->is_assigned && checker->workspace->invocation->interactive;
    if (!element->map->value && checker->strict && !is_mistake)
        widen_map(checker, element->map, type_of_literal(0, false), element->span);
    element->type = readable_type(checker, element->map, element->span);
    use_map(checker, element->map, USE_READ, element);
    return element->type ? element : poison(checker, element->span);
}
