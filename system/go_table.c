#include "system/go_table.h"

#include "base/text.h"

#define MAGIC_1_18 0xfffffff0
#define MAGIC_1_20 0xfffffff1

enum {
    FLAG_ASSEMBLY = 4,
    // Where a function's record has its flags. Go 1.20 put its first line before them.
    FLAGS_AT_1_18 = 37,
    FLAGS_AT_1_20 = 41,
};

typedef struct {
    uint32_t magic;
    uint8_t padding[2], quantum, pointer_size;
    uint64_t functions, files, text;
    uint64_t names_at, units_at, files_at, values_at, index_at;
} Header;

typedef struct {
    uint32_t start, record_at;
} IndexEntry;

typedef struct {
    uint32_t start, name_at, argument_bytes;
} Record;

struct GoTable {
    const char *bytes; // NULL if there is no table
    size_t size;
    Header header;
};

static bool read_table(const char *bytes, size_t size, struct GoTable *table)
{
    Header header;
    if (size < sizeof header)
        return false;
    memcpy(&header, bytes, sizeof header);
    if (header.magic != MAGIC_1_18 && header.magic != MAGIC_1_20)
        return false;
    if (header.pointer_size != 8 || header.quantum > 4 || header.padding[0] || header.padding[1])
        return false;
    if (header.names_at >= size || header.index_at >= size || !header.functions ||
        header.functions >= (size - header.index_at) / sizeof(IndexEntry))
        return false;

    *table = (struct GoTable){.bytes = bytes, .size = size, .header = header};
    return true;
}

// An external linker merges the table into another section of a position-independent program.
static void search_section(Binary *binary, const char *name)
{
    GElf_Shdr header;
    size_t size;
    const char *bytes = NULL;
    if (!binary->go->bytes && binary_section(binary, name, &header))
        bytes = binary_bytes(binary, header.sh_addr, &size);

    for (size_t at = 0; bytes && at < header.sh_size && at < size; at += 8)
        if (read_table(bytes + at, size - at, binary->go))
            return;
}

bool binary_is_go(Binary *binary)
{
    GElf_Shdr header;
    return binary_section(binary, ".gopclntab", &header) ||
           binary_section(binary, ".go.buildinfo", &header);
}

// Where the header leaves the start of the code to a relocation, or out, the runtime's description
// of the module has it. That description opens with the table's address.
static uint64_t find_text(Binary *binary)
{
    enum { TEXT_WORD = 22 };
    static const char *const sections[] = {".go.module", ".noptrdata"};

    for (size_t i = 0; i < COUNT_OF(sections); i++) {
        GElf_Shdr header;
        if (!binary_section(binary, sections[i], &header))
            continue;

        uint64_t words[TEXT_WORD + 1];
        size_t size;
        for (uint64_t at = 0; at < header.sh_size; at += 8) {
            if (!binary_read(binary, header.sh_addr + at, words, sizeof words))
                break;
            if (words[1] - words[0] == binary->go->header.names_at &&
                binary_bytes(binary, words[0], &size) == binary->go->bytes)
                return words[TEXT_WORD];
        }
    }
    return 0;
}

const struct GoTable *go_table(Binary *binary)
{
    if (binary->go)
        return binary->go->bytes ? binary->go : NULL;
    binary->go = arena_alloc(binary->arena, sizeof *binary->go);
    if (!binary_is_go(binary))
        return NULL;

    search_section(binary, ".gopclntab");
    search_section(binary, ".data.rel.ro.gopclntab");
    search_section(binary, ".data.rel.ro");
    if (binary->go->bytes && !binary->go->header.text)
        binary->go->header.text = find_text(binary);
    if (!binary_is_code(binary, binary->go->header.text))
        binary->go->bytes = NULL;
    return go_table(binary);
}

// One more entry than there are functions marks the end of the last.
static IndexEntry index_entry(const struct GoTable *table, size_t index)
{
    IndexEntry entry;
    memcpy(&entry, table->bytes + table->header.index_at + index * sizeof entry, sizeof entry);
    return entry;
}

static bool read_function(const struct GoTable *table, size_t index, GoFunction *function)
{
    const Header *header = &table->header;
    size_t record_at = header->index_at + index_entry(table, index).record_at;
    size_t flags_at = record_at + (header->magic == MAGIC_1_18 ? FLAGS_AT_1_18 : FLAGS_AT_1_20);
    if (flags_at >= table->size)
        return false;

    Record record;
    memcpy(&record, table->bytes + record_at, sizeof record);
    size_t name_at = header->names_at + record.name_at;
    if (name_at >= table->size || !memchr(table->bytes + name_at, '\0', table->size - name_at))
        return false;

    *function = (GoFunction){
        .name = table->bytes + name_at,
        .start = header->text + index_entry(table, index).start,
        .end = header->text + index_entry(table, index + 1).start,
        .argument_bytes = record.argument_bytes,
        .is_assembly = table->bytes[flags_at] & FLAG_ASSEMBLY,
    };
    return function->end > function->start;
}

bool go_function_at(Binary *binary, uint64_t address, GoFunction *function)
{
    const struct GoTable *table = go_table(binary);
    if (!table)
        return false;

    size_t low = 0, high = table->header.functions;
    while (high - low > 1) {
        size_t middle = low + (high - low) / 2;
        if (table->header.text + index_entry(table, middle).start <= address)
            low = middle;
        else
            high = middle;
    }
    return read_function(table, low, function) && address >= function->start &&
           address < function->end;
}

void go_add_symbols(Binary *binary)
{
    const struct GoTable *table = go_table(binary);
    GoFunction function;
    for (size_t i = 0; i < table->header.functions; i++)
        if (read_function(table, i, &function))
            PUSH(binary->arena, binary->symbols,
                 {
                     .name = function.name,
                     .address = function.start,
                     .size = function.end - function.start,
                     .is_function = true,
                     .is_global = true,
                 });
}
