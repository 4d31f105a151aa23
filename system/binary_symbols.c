// The symbols of a user program, from its symbol tables or, in stripped Go, its runtime's table.
#include <stdlib.h>

#include "base/text.h"
#include "system/binary.h"
#include "system/go_table.h"

static int by_address(const void *left, const void *right)
{
    const Symbol *a = left, *b = right;
    if (a->address != b->address)
        return ORDER(a->address, b->address);
    if (!a->size != !b->size)
        return a->size ? 1 : -1;
    if (a->is_global != b->is_global)
        return a->is_global ? 1 : -1;

    int underscores = ORDER(strspn(b->name, "_"), strspn(a->name, "_"));
    return underscores ? underscores : strcmp(b->name, a->name);
}

// The full table spells some versions out in the name, as `name@VERSION` or `name@@VERSION`.
static void add_symbol(Binary *binary, const char *name, const GElf_Sym *raw, const char *version)
{
    int kind = GELF_ST_TYPE(raw->st_info);
    if (!name || !*name || raw->st_shndx == SHN_UNDEF)
        return;
    if (kind != STT_FUNC && kind != STT_GNU_IFUNC && kind != STT_OBJECT)
        return;

    const char *at = strchr(name, '@');
    if (at) {
        version = at + strspn(at, "@");
        name = arena_strndup(binary->arena, name, at - name);
    }
    PUSH(binary->arena, binary->symbols,
         {
             .name = name,
             .version = version,
             .address = raw->st_value,
             .size = raw->st_size,
             .is_function = kind != STT_OBJECT,
             .is_global = GELF_ST_BIND(raw->st_info) != STB_LOCAL,
             .is_indirect = kind == STT_GNU_IFUNC,
         });
}

// libdwfl takes the fullest table that there is, from a debug file if need be.
static void add_fullest_table(Binary *binary)
{
    int count = dwfl_module_getsymtab(binary->module);
    for (int i = 1; i < count; i++) {
        GElf_Sym raw;
        GElf_Addr address;
        const char *name =
            dwfl_module_getsym_info(binary->module, i, &raw, &address, NULL, NULL, NULL);
        if (!name)
            continue;
        raw.st_value = address;
        add_symbol(binary, name, &raw, NULL);
    }
}

// Only the dynamic table has every version.
static void add_versioned(Binary *binary)
{
    GElf_Shdr header;
    Elf_Data *table = elf_getdata(binary_section(binary, ".dynsym", &header), NULL);
    GElf_Sym raw;
    for (int i = 1; table && gelf_getsym(table, i, &raw); i++) {
        const char *version = binary_symbol_version(binary, i);
        if (version)
            add_symbol(binary, elf_strptr(binary->elf, header.sh_link, raw.st_name), &raw, version);
    }
}

const Symbols *binary_symbols(Binary *binary)
{
    if (binary->symbols_read)
        return &binary->symbols;
    binary->symbols_read = true;

    add_fullest_table(binary);
    add_versioned(binary);
    if (go_table(binary) && !binary_find(binary, "runtime.main"))
        go_add_symbols(binary);
    SORT(binary->symbols, by_address);
    return &binary->symbols;
}

const Symbol *binary_find(Binary *binary, const char *name)
{
    EACH (symbol, *binary_symbols(binary))
        if (same(symbol->name, name))
            return symbol;
    return NULL;
}

const Symbol *binary_symbol_at(Binary *binary, uint64_t address)
{
    const Symbols *symbols = binary_symbols(binary);
    size_t low = 0, high = symbols->count;
    while (low < high) {
        size_t middle = low + (high - low) / 2;
        if (symbols->at[middle].address <= address)
            low = middle + 1;
        else
            high = middle;
    }
    if (!low)
        return NULL;

    const Symbol *symbol = &symbols->at[low - 1];
    if (address != symbol->address && address - symbol->address >= symbol->size)
        return NULL;
    return symbol;
}

// The length of the function's own name in that of a part, or 0. gcc writes `f.cold` or `f.cold.7`,
// and clang's block sections are `f.cold`, `f.eh` and `f.__part.2`.
static size_t owner_length(const char *name)
{
    static const char *const marks[] = {".cold", ".eh", ".__part"};

    for (size_t i = 0; i < COUNT_OF(marks); i++) {
        const char *mark = strstr(name, marks[i]);
        const char *rest = mark ? mark + strlen(marks[i]) : NULL;
        if (rest && (!*rest || (*rest == '.' && !rest[strspn(rest, ".0123456789")])))
            return mark - name;
    }
    return 0;
}

bool symbol_is_cold_part(const Symbol *symbol)
{
    return !symbol->is_global && owner_length(symbol->name);
}

typedef struct {
    const Symbol *part;
    size_t parts, owners;
} Namesakes;

static void index_cold_parts(Binary *binary)
{
    Table *index = &binary->cold_parts;
    *table_place(binary->arena, index, "") = NULL; // marks it as made

    EACH (symbol, *binary_symbols(binary)) {
        if (!symbol_is_cold_part(symbol))
            continue;
        void **place =
            table_place_bytes(binary->arena, index, symbol->name, owner_length(symbol->name));
        if (!*place)
            *place = NEW(binary->arena, Namesakes, .part = symbol);
        ((Namesakes *)*place)->parts++;
    }

    EACH (symbol, binary->symbols) {
        Namesakes *namesakes = table_get(index, symbol->name);
        if (namesakes && !symbol->version)
            namesakes->owners++;
    }
}

const Symbol *binary_cold_part(Binary *binary, const Symbol *function)
{
    if (!binary->cold_parts.count)
        index_cold_parts(binary);

    const Namesakes *namesakes = table_get(&binary->cold_parts, function->name);
    if (!namesakes || namesakes->parts != 1 || namesakes->owners != 1)
        return NULL;
    return namesakes->part;
}
