// The arguments of the probed site, and the record of what a clause asked about them.
#include "sema/checker.h"

static const Parameter *answer(Checker *checker, Site *site, const Lookup *lookup)
{
    const Provider *provider = site->provider;
    Parameter parameter = {0};
    if (lookup->question == ASK_NAMED) {
        const Signature *signature = site_signature(checker->system, checker->arena, site);
        const Parameter *local = parameter_find(&signature->locals, lookup->name);
        return local ? local : parameter_find(&signature->parameters, lookup->name);
    }
    if (lookup->question == ASK_NUMBERED && provider->argument)
        parameter = provider->argument(checker->system, checker->arena, site, lookup->index);
    if (lookup->question == ASK_RESULT && provider->result)
        parameter = provider->result(checker->system, checker->arena, site);
    if (!parameter.type || parameter.type->kind == TY_VOID)
        return NULL;
    return arena_copy(checker->arena, &parameter, sizeof parameter);
}

const Parameter *ask_site(Checker *checker, Question question, const char *name, size_t index)
{
    EACH (known, checker->lookups)
        if (known->question == question && known->index == index &&
            (!name || same(known->name, name)))
            return known->answer;
    Lookup lookup = {question, name, index, NULL};
    lookup.answer = answer(checker, checker->site, &lookup);
    PUSH(checker->arena, checker->lookups, lookup);
    if (question == ASK_ALL || (question == ASK_NAMED && lookup.answer))
        checker->instance->needs |= NEED_ARGUMENTS;
    return lookup.answer;
}

static bool same_parameters(Checker *checker, Site *site, const Site *first)
{
    const Parameters *ours = &first->signature->parameters;
    const Parameters *theirs = &site_signature(checker->system, checker->arena, site)->parameters;
    for (size_t i = 0; i < ours->count && i < theirs->count; i++)
        if (!same(ours->at[i].name, theirs->at[i].name) ||
            !parameter_same_layout(&ours->at[i], &theirs->at[i]))
            return false;
    return ours->count == theirs->count && !first->signature->problem == !site->signature->problem;
}

bool site_answers_alike(Checker *checker, Site *site, const Site *first, const Lookups *lookups)
{
    if (site->provider != first->provider || site->mechanism != first->mechanism ||
        site->needs != first->needs || site->is_go != first->is_go)
        return false;
    EACH (lookup, *lookups) {
        bool alike = true;
        if (lookup->question == ASK_ALL)
            alike = same_parameters(checker, site, first);
        else if (lookup->question == ASK_BINARY)
            alike = site->binary == first->binary;
        else if (lookup->question == ASK_ADDRESS)
            alike = site->binary == first->binary && site->address == first->address;
        else if (lookup->question == ASK_MODULE)
            alike = site->module == first->module || same(site->module, first->module);
        else
            alike = parameter_same_layout(lookup->answer, answer(checker, site, lookup));
        if (!alike)
            return false;
    }
    return true;
}

Expr *expr_parameter(Checker *checker, const Parameter *parameter, Span span)
{
    if (parameter->absence)
        return fail(checker, span, "'%s' %s", parameter->name, parameter->absence->reason);
    Instance *instance = checker->instance;
    bool is_saved = !parameter->saved_at_entry || checker->unevaluated;
    EACH (saved, instance->saved)
        is_saved |= *saved == parameter;
    if (!is_saved) {
        PUSH(checker->arena, instance->saved, parameter);
        instance->needs |= NEED_ENTRY;
    }
    Expr *expr = expr_new(checker, E_PARAMETER, parameter->type, span);
    expr->parameter = parameter;
    return expr;
}

Expr *expr_listed_parameter(Checker *checker, const Parameter *parameter, Span span)
{
    if (parameter->absence)
        return expr_string(checker, parameter->absence->brief, span);
    if (parameter->type->kind == TY_FLOAT)
        return expr_string(checker, absent_floating_point.brief, span);
    return decay(checker, expr_parameter(checker, parameter, span));
}

Expr *check_register(Checker *checker, const char *name, Span span)
{
    const Register *found = arch_register(checker->system->arch, name);
    const Mechanism *mechanism = checker->site->mechanism;
    if (!found)
        return fail(checker, span, "%s has no register '%s'", checker->system->arch->name, name);
    checker->instance->needs |= NEED_REGISTERS;
    if (!mechanism->has_registers && !mechanism->replacement)
        return fail(checker, span, "%s cannot see the registers on this kernel",
                    checker->site->probe);

    Piece piece = piece_of_context(checker->arena, found->offset, 8);
    piece_add(checker->arena, &piece, STEP_AFTER_RETURN, found->offset);
    Parameter parameter = parameter_of(checker->arena, name, &type_uint64, piece);
    return expr_parameter(checker, arena_copy(checker->arena, &parameter, sizeof parameter), span);
}

const Fetch *find_fetch(const Checker *checker, const char *name)
{
    EACH (fetch, checker->instance->fetches)
        if (same(fetch->name, name))
            return fetch;
    return NULL;
}

Expr *no_such_argument(Checker *checker, const char *name, Span span)
{
    const Signature *signature = site_signature(checker->system, checker->arena, checker->site);
    Expr *failure =
        signature->problem
            ? fail(checker, span, "'%s' cannot be found: %s", name, signature->problem)
            : fail(checker, span, "%s has no argument '%s'", checker->site->function, name);
    Nearest nearest = {.wanted = name};
    Text names = {0};
    EACH (parameter, signature->parameters) {
        nearest_consider(&nearest, parameter->name);
        text_printf(&names, "%s%s", names.length ? ", " : "", parameter->name);
    }
    EACH (local, signature->locals)
        nearest_consider(&nearest, local->name);
    if (names.length)
        diag_hint(checker->diagnostics, "its arguments are %s", text_string(&names));
    text_free(&names);
    diag_suggest(checker->diagnostics, &nearest);
    if (signature->advice)
        diag_hint(checker->diagnostics, "%s", signature->advice);
    return failure;
}

Expr *check_argument(Checker *checker, const char *name, Span span)
{
    const Fetch *fetch = find_fetch(checker, name);
    if (fetch)
        return expr_variable(checker, fetch->variable, span);
    const Parameter *parameter = ask_site(checker, ASK_NAMED, name, 0);
    return parameter ? expr_parameter(checker, parameter, span)
                     : no_such_argument(checker, name, span);
}

Expr *check_all_arguments(Checker *checker, Span span)
{
    ask_site(checker, ASK_ALL, NULL, 0);
    const Signature *signature = site_signature(checker->system, checker->arena, checker->site);
    if (signature->problem)
        return no_such_argument(checker, "args", span);
    VEC(Expr *) values = {0};
    Strings names = {0};
    EACH (parameter, signature->parameters) {
        PUSH(checker->arena, values, expr_listed_parameter(checker, parameter, span));
        PUSH(checker->arena, names, parameter->name);
    }
    return expr_tuple(checker, span, values.at, names.at, values.count);
}
