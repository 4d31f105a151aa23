#include "system/btf.h"

#include <bpf/btf.h>
#include <dirent.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"

// Indexing the names costs as much as this many linear searches.
enum { SEARCHES_BEFORE_INDEX = 6, DEEPEST_CHAIN = 64 };

typedef struct Named {
    uint32_t id;
    struct Named *next;
} Named;

struct Btf {
    Arena *arena;
    const struct btf *raw;
    Btf *base;
    uint32_t first, end;
    const Type **types;
    Table index;
    int searches, depth;
};

struct KernelTypes {
    Btf *core;
    Table modules;
};

typedef struct {
    Btf *btf;
    const struct btf_type *raw;
} Origin;

static Btf *wrap(Arena *arena, const struct btf *raw, Btf *base)
{
    Btf *btf = NEW(arena, Btf, .arena = arena, .raw = raw, .base = base,
                   .first = base ? base->end : 1, .end = btf__type_cnt(raw));
    btf->types = (const Type **)arena_alloc(arena, (btf->end - btf->first) * sizeof(Type *));
    return btf;
}

Btf *btf_wrap(Arena *arena, const struct btf *btf)
{
    return wrap(arena, btf, NULL);
}

const struct btf *btf_raw(const Btf *btf)
{
    return btf->raw;
}

static const char *name_at(const Btf *btf, uint32_t offset)
{
    const char *name = btf__name_by_offset(btf->raw, offset);
    return name ? name : "";
}

static void build_index(Btf *btf)
{
    for (uint32_t id = btf->end - 1; id >= btf->first; id--) {
        uint32_t name = btf__type_by_id(btf->raw, id)->name_off;
        if (name) {
            void **place = table_place(btf->arena, &btf->index, name_at(btf, name));
            *place = NEW(btf->arena, Named, id, *place);
        }
    }
}

static bool has_kind(const struct btf_type *type, int kind)
{
    return btf_kind(type) == kind || (kind == BTF_KIND_ENUM && btf_is_enum64(type));
}

uint32_t btf_find(Btf *btf, const char *name, int kind)
{
    if (!btf->index.count && btf->searches++ < SEARCHES_BEFORE_INDEX) {
        for (uint32_t id = btf->first; id < btf->end; id++) {
            const struct btf_type *type = btf__type_by_id(btf->raw, id);
            if (has_kind(type, kind) && same(name_at(btf, type->name_off), name))
                return id;
        }
        return 0;
    }
    if (!btf->index.count)
        build_index(btf);
    for (const Named *named = table_get(&btf->index, name); named; named = named->next)
        if (has_kind(btf__type_by_id(btf->raw, named->id), kind))
            return named->id;
    return 0;
}

static void complete_struct(Type *type)
{
    const Origin *origin = type->origin;
    Btf *btf = origin->btf;
    for (int i = 0; i < btf_vlen(origin->raw); i++) {
        const struct btf_member *member = &btf_members(origin->raw)[i];
        uint32_t bits = btf_member_bit_offset(origin->raw, i);
        PUSH(btf->arena, type->fields,
             {name_at(btf, member->name_off), btf_type(btf, member->type), bits / 8, bits % 8,
              btf_member_bitfield_size(origin->raw, i)});
    }
}

static const char *tagged_name(Btf *btf, const char *keyword, const struct btf_type *raw)
{
    const char *name = name_at(btf, raw->name_off);
    return arena_printf(btf->arena, "%s %s", keyword, *name ? name : "{...}");
}

static const Type *convert_integer(Btf *btf, const struct btf_type *raw)
{
    const char *name = name_at(btf, raw->name_off);
    if (raw->size > 8) {
        Type *words = type_array(btf->arena, &type_uint64, raw->size / 8);
        words->alignment = raw->size;
        return words;
    }
    return NEW(btf->arena, Type, .kind = btf_int_encoding(raw) & BTF_INT_BOOL ? TY_BOOL : TY_INT,
               .size = raw->size ? raw->size : 1, .name = name, .is_char = ends_with(name, "char"),
               .is_signed = btf_int_encoding(raw) & BTF_INT_SIGNED);
}

static Enumerator enumerator_at(const Btf *btf, const struct btf_type *raw, int i)
{
    if (btf_is_enum64(raw))
        return (Enumerator){name_at(btf, btf_enum64(raw)[i].name_off),
                            btf_enum64_value(&btf_enum64(raw)[i])};
    int32_t value = btf_enum(raw)[i].val;
    return (Enumerator){name_at(btf, btf_enum(raw)[i].name_off),
                        btf_kflag(raw) ? (uint64_t)value : (uint32_t)value};
}

static const Type *convert_enum(Btf *btf, const struct btf_type *raw)
{
    Type *type = NEW(btf->arena, Type, .kind = TY_INT, .size = raw->size ? raw->size : 4,
                     .name = tagged_name(btf, "enum", raw), .is_signed = btf_kflag(raw));
    for (int i = 0; i < btf_vlen(raw); i++)
        PUSH(btf->arena, type->enumerators, enumerator_at(btf, raw, i));
    return type;
}

static const Type *convert_prototype(Btf *btf, const struct btf_type *raw)
{
    Type *type = NEW(btf->arena, Type, .kind = TY_FUNCTION, .size = 1);
    type->target = btf_type(btf, raw->type);
    for (int i = 0; i < btf_vlen(raw); i++) {
        const struct btf_param *parameter = &btf_params(raw)[i];
        if (!parameter->type)
            type->is_variadic = true;
        else
            PUSH(btf->arena, type->fields,
                 {.name = name_at(btf, parameter->name_off),
                  .type = btf_type(btf, parameter->type)});
    }
    return type;
}

static const Type *convert_pointer(Btf *btf, const struct btf_type *raw)
{
    const struct btf_type *target = btf__type_by_id(btf->raw, raw->type);
    bool user = target && btf_is_type_tag(target) && same(name_at(btf, target->name_off), "user");
    return type_pointer(btf->arena, btf_type(btf, raw->type), user ? SPACE_USER : SPACE_ANY);
}

static const Type *convert_qualified(Btf *btf, const struct btf_type *raw)
{
    Type *type = type_copy(btf->arena, btf_type(btf, raw->type));
    if (btf_is_const(raw)) {
        type->is_const = true;
    } else {
        type->alias = name_at(btf, raw->name_off);
        type->is_char = false; // u8 is a number, not text
    }
    return type;
}

// A module that only declares a struct may still mean the kernel's.
static const Type *convert_forward(Btf *btf, const struct btf_type *raw)
{
    int kind = btf_kflag(raw) ? BTF_KIND_UNION : BTF_KIND_STRUCT;
    uint32_t id = btf->base ? btf_find(btf->base, name_at(btf, raw->name_off), kind) : 0;
    if (id)
        return btf_type(btf, id);
    return NEW(btf->arena, Type, .kind = TY_STRUCT,
               .name = tagged_name(btf, btf_kflag(raw) ? "union" : "struct", raw));
}

static const Type *convert(Btf *btf, const struct btf_type *raw)
{
    switch (btf_kind(raw)) {
    case BTF_KIND_INT:
        return convert_integer(btf, raw);
    case BTF_KIND_ENUM:
    case BTF_KIND_ENUM64:
        return convert_enum(btf, raw);
    case BTF_KIND_FLOAT:
        return NEW(btf->arena, Type, .kind = TY_FLOAT, .size = raw->size,
                   .name = name_at(btf, raw->name_off));
    case BTF_KIND_PTR:
        return convert_pointer(btf, raw);
    case BTF_KIND_ARRAY:
        return type_array(btf->arena, btf_type(btf, btf_array(raw)->type), btf_array(raw)->nelems);
    case BTF_KIND_STRUCT:
    case BTF_KIND_UNION:
        return NEW(btf->arena, Type, .kind = TY_STRUCT, .size = raw->size,
                   .name = tagged_name(btf, btf_is_union(raw) ? "union" : "struct", raw),
                   .is_union = btf_is_union(raw), .complete = complete_struct,
                   .origin = NEW(btf->arena, Origin, btf, raw));
    case BTF_KIND_FWD:
        return convert_forward(btf, raw);
    case BTF_KIND_TYPEDEF:
    case BTF_KIND_CONST:
        return convert_qualified(btf, raw);
    case BTF_KIND_FUNC_PROTO:
        return convert_prototype(btf, raw);
    case BTF_KIND_DATASEC:
        return &type_void;
    default:
        return btf_type(btf, raw->type);
    }
}

const Type *btf_type(Btf *btf, uint32_t id)
{
    if (!id || id >= btf->end || btf->depth > DEEPEST_CHAIN)
        return &type_void;
    if (id < btf->first)
        return btf_type(btf->base, id);
    if (!btf->types[id - btf->first]) {
        btf->depth++;
        btf->types[id - btf->first] = convert(btf, btf__type_by_id(btf->raw, id));
        btf->depth--;
    }
    return btf->types[id - btf->first];
}

static const Type *find_type(Btf *btf, const char *name, int kind)
{
    uint32_t id = btf ? btf_find(btf, name, kind) : 0;
    return id ? btf_type(btf, id) : NULL;
}

const Type *btf_function(Btf *btf, const char *name)
{
    const Type *type = find_type(btf, name, BTF_KIND_FUNC);
    return type && type->kind == TY_FUNCTION ? type : NULL;
}

static void release(void *raw)
{
    btf__free(raw);
}

static Btf *adopt(System *system, struct btf *raw, Btf *base)
{
    if (!raw)
        return NULL;
    arena_defer(system->arena, release, raw);
    return wrap(system->arena, raw, base);
}

// sysfs gives a page for each read, which takes twice as long. It can be mapped from Linux 6.16.
static struct btf *read_vmlinux(void)
{
    const char *path = "/sys/kernel/btf/vmlinux";
    struct stat status = {0};
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    fstat(fd, &status);
    void *bytes = mmap(NULL, status.st_size, PROT_READ, MAP_PRIVATE, fd, 0);
    close(fd);
    if (bytes == MAP_FAILED)
        return btf__parse_raw(path);
    struct btf *raw = btf__new(bytes, status.st_size);
    munmap(bytes, status.st_size);
    return raw;
}

Btf *kernel_btf(System *system, const char *module)
{
    if (!system->kernel_types) {
        const char *path = getenv("BPFTRACE_BTF");
        struct btf *raw = path ? btf__parse(path, NULL) : read_vmlinux();
        system->kernel_types =
            NEW(system->arena, struct KernelTypes, .core = adopt(system, raw, NULL));
    }
    struct KernelTypes *types = system->kernel_types;
    if (!module || same(module, "vmlinux") || !types->core)
        return types->core;
    Btf *btf = table_get(&types->modules, module);
    if (!btf) {
        const char *path = arena_printf(system->arena, "/sys/kernel/btf/%s", module);
        btf =
            adopt(system, btf__parse_raw_split(path, (struct btf *)types->core->raw), types->core);
        *table_place(system->arena, &types->modules, arena_strdup(system->arena, module)) = btf;
    }
    return btf;
}

Strings kernel_btf_modules(System *system)
{
    Strings modules = {0};
    DIR *folder = opendir("/sys/kernel/btf");
    if (!folder)
        return modules;
    for (const struct dirent *entry; (entry = readdir(folder));)
        if (entry->d_name[0] != '.' && !same(entry->d_name, "vmlinux"))
            PUSH(system->arena, modules, arena_strdup(system->arena, entry->d_name));
    closedir(folder);
    SORT(modules, compare_strings);
    return modules;
}

static const Type *find_spelt(Btf *btf, const char *name)
{
    if (starts_with(name, "struct "))
        return find_type(btf, name + strlen("struct "), BTF_KIND_STRUCT);
    if (starts_with(name, "union "))
        return find_type(btf, name + strlen("union "), BTF_KIND_UNION);
    if (starts_with(name, "enum "))
        return find_type(btf, name + strlen("enum "), BTF_KIND_ENUM);
    return find_type(btf, name, BTF_KIND_TYPEDEF);
}

const Type *kernel_core_type(System *system, const char *name)
{
    return find_spelt(kernel_btf(system, NULL), name);
}

const Type *kernel_type(System *system, const char *module, const char *name)
{
    const Type *type = module ? find_spelt(kernel_btf(system, module), name) : NULL;
    if (type || (type = kernel_core_type(system, name)))
        return type;
    Strings modules = kernel_btf_modules(system);
    EACH (other, modules)
        if ((type = find_spelt(kernel_btf(system, *other), name)))
            break;
    return type;
}

static const Type *find_enumerator(Btf *btf, const char *name, uint64_t *value)
{
    for (uint32_t id = btf ? btf->first : 0; btf && id < btf->end; id++) {
        const struct btf_type *raw = btf__type_by_id(btf->raw, id);
        for (int i = 0; btf_is_any_enum(raw) && i < btf_vlen(raw); i++) {
            Enumerator enumerator = enumerator_at(btf, raw, i);
            if (same(enumerator.name, name)) {
                *value = enumerator.value;
                return btf_type(btf, id);
            }
        }
    }
    return NULL;
}

const Type *kernel_enumerator(System *system, const char *module, const char *name, uint64_t *value)
{
    const Type *type = module ? find_enumerator(kernel_btf(system, module), name, value) : NULL;
    return type ? type : find_enumerator(kernel_btf(system, NULL), name, value);
}

const Type *kernel_variable(System *system, const char *module, const char *name)
{
    return find_type(kernel_btf(system, module), name, BTF_KIND_VAR);
}

uint32_t kernel_function_id(System *system, const char *name)
{
    Btf *btf = kernel_btf(system, NULL);
    return btf ? btf_find(btf, name, BTF_KIND_FUNC) : 0;
}

int kernel_offset(System *system, const char *type_name, const char *path)
{
    Field field = {.type = kernel_core_type(system, type_name)};
    int offset = 0;
    char *rest = strdupa(path);
    while (rest) {
        if (!field.type || !type_find_field(field.type, strsep(&rest, "."), &field))
            return -1;
        offset += (int)field.offset;
    }
    return offset;
}

Strings kernel_type_names(System *system, Arena *arena, const char *pattern)
{
    Strings names = {0};
    Table seen = {0};
    Text name = {0};
    const Btf *btf = kernel_btf(system, NULL);
    for (uint32_t id = 1; btf && id < btf->end; id++) {
        const struct btf_type *raw = btf__type_by_id(btf->raw, id);
        if (!raw->name_off || !(btf_is_composite(raw) || btf_is_any_enum(raw)))
            continue;
        name.length = 0;
        text_add(&name, btf_is_struct(raw) ? "struct " : (btf_is_union(raw) ? "union " : "enum "));
        text_add(&name, name_at(btf, raw->name_off));
        if (!wildcard_match(pattern, text_string(&name)))
            continue;
        const char *kept = arena_strdup(arena, name.bytes);
        if (table_add(arena, &seen, kept))
            PUSH(arena, names, kept);
    }
    text_free(&name);
    SORT(names, compare_strings);
    return names;
}
