// `sonde prog.o`: a BPF object whose section names are clause heads.
//
// libbpf creates the object's maps and relocates its programs. Each program is then taken just
// before libbpf would load it, and becomes the predicate of a clause with no action, so that it
// gets the same prologues, layouts and links as any script.
#include <bpf/bpf.h>
#include <bpf/btf.h>
#include <bpf/libbpf.h>
#include <errno.h>
#include <stdio.h>

#include "cli/app.h"
#include "system/btf.h"

EMBED(c_header_text, "cli/sonde.h");
const char *const c_header = c_header_text;

typedef struct {
    Arena *arena;
    struct bpf_object *object;
    VEC(ReadyFunction) functions;
} Taken;

static const char *function_name(Arena *arena, const struct bpf_program *program)
{
    return arena_printf(arena, "object.%s", bpf_program__name(program));
}

static int take_program(struct bpf_program *program, struct bpf_prog_load_opts *options,
                        long context)
{
    Taken *taken = (Taken *)context; // NOLINT(performance-no-int-to-ptr)
    size_t count = bpf_program__insn_cnt(program);
    PUSH(taken->arena, taken->functions,
         {function_name(taken->arena, program),
          arena_copy(taken->arena, bpf_program__insns(program), count * sizeof(struct bpf_insn)),
          count});
    struct bpf_insn nothing[] = {{.code = BPF_ALU64 | BPF_MOV | BPF_K},
                                 {.code = BPF_JMP | BPF_EXIT}};
    options->func_info = options->line_info = NULL;
    options->func_info_cnt = options->line_info_cnt = options->func_info_rec_size =
        options->line_info_rec_size = options->prog_btf_fd = 0;
    return bpf_program__set_insns(program, nothing, COUNT_OF(nothing));
}

const char *section_to_head(Arena *arena, const char *section)
{
    const char *binary = NULL, *module = NULL;
    for (const char *end; (end = strchr(section, ';'));
         section = end + 1 + strspn(end + 1, " \n")) {
        if (!starts_with(section, "exec=") && !starts_with(section, "module="))
            return NULL;
        *(*section == 'e' ? &binary : &module) =
            arena_strndup(arena, strchr(section, '=') + 1, end - strchr(section, '=') - 1);
    }
    size_t first = strcspn(section, " "), label = strcspn(section, "=");
    label = label < first ? label + 1 : 0;
    char *probe = arena_strndup(arena, section + label, first - label);
    Strings parts = probe_split(arena, probe);
    if (!*probe || strpbrk(section, "{}\n") || (parts.count == 1 && strchr(probe, '/')) ||
        strstr(section + first, " /"))
        return NULL;
    const char *prefix = parts.count == 2 && !provider_named(parts.at[0]) ? "tracepoint:" : "";
    bool is_return = ends_with(probe, "%return");
    if (binary || module) {
        probe[strlen(probe) - (is_return ? strlen("%return") : 0)] = '\0';
        prefix = arena_printf(arena, "%c%sprobe:%s:", binary ? 'u' : 'k', is_return ? "ret" : "",
                              binary ? binary : module);
    }
    return arena_printf(arena, "%.*s%s%s%s", (int)label, section, prefix, probe, section + first);
}

// Each clause has a source of its own, so that an error names the program and shows its section.
static bool add_clause(App *app, const struct bpf_program *program, Node *items)
{
    const char *head = section_to_head(app->arena, bpf_program__section_name(program));
    const char *name =
        arena_printf(app->arena, "%s(%s)", app->options.file, bpf_program__name(program));
    if (!head)
        return diag_error(
            &app->diagnostics, NOWHERE,
            "%s: the section name '%s' is not [exec=PATH;][module=NAME;][label=]probe [fetch ...]",
            name, bpf_program__section_name(program));
    const char *call =
        arena_printf(app->arena, "__object_program(\"%s\")", function_name(app->arena, program));
    const Node *parsed =
        app_parse(app, source_new(app->arena, name, head, strlen(head)), SYNTAX_SCRIPT);
    const Node *predicate =
        parsed ? app_parse(app, source_new(app->arena, name, call, strlen(call)), SYNTAX_STATEMENTS)
               : NULL;
    if (!predicate)
        return false;
    if (parsed->children.count != 1 || child(parsed, 0)->kind != N_CLAUSE)
        return diag_error(&app->diagnostics, NOWHERE,
                          "%s: the section name '%s' is not one clause head", name, head);
    child(parsed, 0)->children.at[CLAUSE_PREDICATE] = child(predicate, 0);
    PUSH(app->arena, items->children, child(parsed, 0));
    return true;
}

static void add_entry(Arena *arena, const struct bpf_map *map, const void *key, size_t cpus,
                      MapView *view)
{
    size_t stride = round_up(bpf_map__value_size(map), 8);
    char *values = arena_alloc(arena, stride * cpus + 8);
    if (bpf_map_lookup_elem(bpf_map__fd(map), key, values))
        return;
    // The copies of a per-CPU integer are added up.
    uint64_t sum = 0;
    for (size_t cpu = 0; view->value->kind == TY_INT && cpu < cpus; cpu++)
        sum += read_integer(view->value, values + cpu * stride);
    if (view->value->kind == TY_INT)
        memcpy(values, &sum, 8);
    bool is_zero = !*values && !memcmp(values, values + 1, stride * cpus - 1);
    uint64_t *wide_key =
        view->key->kind == TY_INT ? NEW(arena, uint64_t, read_integer(view->key, key)) : NULL;
    if (!is_zero || (bpf_map__type(map) != BPF_MAP_TYPE_ARRAY &&
                     bpf_map__type(map) != BPF_MAP_TYPE_PERCPU_ARRAY))
        PUSH(arena, view->rows, {wide_key ? (const char *)wide_key : key, (uint64_t *)values});
}

static void print_map(App *app, Arena *arena, Btf *btf, const struct bpf_map *map)
{
    enum bpf_map_type type = bpf_map__type(map);
    bool per_cpu = type == BPF_MAP_TYPE_PERCPU_HASH || type == BPF_MAP_TYPE_PERCPU_ARRAY ||
                   type == BPF_MAP_TYPE_LRU_PERCPU_HASH;
    MapView view = {arena_printf(arena, "@%s", bpf_map__name(map)),
                    btf_type(btf, bpf_map__btf_key_type_id(map)),
                    btf_type(btf, bpf_map__btf_value_type_id(map))};
    if (!view.key->size || !view.value->size ||
        (per_cpu && view.value->kind != TY_INT && view.value->size % 8))
        return;
    if (per_cpu && view.value->kind != TY_INT)
        view.value = type_array(arena, view.value, system_cpus(app->system));
    for (void *previous = NULL, *key; !bpf_map_get_next_key(
             bpf_map__fd(map), previous, key = arena_alloc(arena, bpf_map__key_size(map) + 8));
         previous = key)
        add_entry(arena, map, key, per_cpu ? system_cpus(app->system) : 1, &view);
    if (view.value->kind == TY_INT && !view.value->enumerators.count)
        view.value = type_integer(8, view.value->is_signed);
    output_map(&app->session.output, arena, &view);
}

static void print_globals(App *app, Arena *arena, Btf *btf, const struct bpf_map *map)
{
    const struct btf_type *section = btf__type_by_id(btf_raw(btf), bpf_map__btf_value_type_id(map));
    char *bytes = arena_alloc(arena, bpf_map__value_size(map) + 8);
    if (!section || !btf_is_datasec(section) || bpf_map__map_flags(map) & BPF_F_RDONLY_PROG ||
        bpf_map_lookup_elem(bpf_map__fd(map), &(uint32_t){0}, bytes))
        return;
    for (const struct btf_var_secinfo *entry = btf_var_secinfos(section);
         entry < btf_var_secinfos(section) + btf_vlen(section); entry++) {
        const char *name =
            btf__name_by_offset(btf_raw(btf), btf__type_by_id(btf_raw(btf), entry->type)->name_off);
        MapView view = {arena_printf(arena, "@%s", name), NULL, btf_type(btf, entry->type)};
        PUSH(arena, view.rows,
             {NULL, arena_copy(arena, bytes + entry->offset, round_up(entry->size, 8))});
        output_map(&app->session.output, arena, &view);
    }
}

static void print_maps(App *app, void *object)
{
    Arena *arena = arena_new();
    struct bpf_map *map;
    Btf *btf = bpf_object__btf(object) ? btf_wrap(arena, bpf_object__btf(object)) : NULL;
    bpf_object__for_each_map (map, object) {
        if (btf)
            (bpf_map__is_internal(map) ? print_globals : print_map)(app, arena, btf, map);
    }
    arena_free(arena);
}

static int print_warning(enum libbpf_print_level level, const char *format, va_list arguments)
{
    return level == LIBBPF_WARN ? vfprintf(stderr, format, arguments) : 0;
}

static void close_object(void *object)
{
    bpf_object__close(object);
}

static struct bpf_object *open_object(App *app)
{
    const char *path = app->options.file;
    size_t size = 0;
    const void *bytes = ends_with(path, ".c") ? ctext_compile(app->arena, path, c_header,
                                                              &app->options.invocation.includes,
                                                              &size, &app->diagnostics)
                                              : read_file(app->arena, path, 1 << 30, &size);
    struct bpf_object *object = bytes ? bpf_object__open_mem(bytes, size, NULL) : NULL;
    if (!object && !app->diagnostics.errors)
        diag_error(&app->diagnostics, NOWHERE,
                   bytes ? "%s is not a BPF object, such as `clang -target bpf -g -O2 -c` makes%.0s"
                         : "cannot read %s: %s",
                   path, strerror(errno));
    arena_defer(app->arena, close_object, object);
    return object;
}

int run_object(App *app)
{
    Taken taken = {.arena = app->arena};
    LIBBPF_OPTS(libbpf_prog_handler_opts, handler, .cookie = (long)&taken,
                .prog_prepare_load_fn = take_program);
    libbpf_register_prog_handler(NULL, BPF_PROG_TYPE_KPROBE, 0, &handler);
    struct bpf_object *object = open_object(app);
    if (!object)
        return 1;
    Node items = {.kind = N_LIST};
    struct bpf_program *each;
    bpf_object__for_each_program (each, object) {
        if (!add_clause(app, each, &items))
            return 1;
    }
    Program *program = app_open_session(app) ? app_compile(app, &items) : NULL;
    if (!program)
        return 1;
    if (!app->options.shows_libbpf)
        libbpf_set_print(print_warning);
    int error = bpf_object__load(object);
    if (error || taken.functions.count != items.children.count)
        return !diag_error(
            &app->diagnostics, NOWHERE, "libbpf cannot prepare %s: %s", app->options.file,
            error ? strerror(-error)
                  : "it claims one of the section names for itself; put a label= in front");
    EACH (function, taken.functions)
        PUSH(app->arena, program->ready, *function);
    return app_trace(app, program, print_maps, object);
}
