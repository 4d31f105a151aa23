// What a user program asks of the dynamic linker: libraries, symbol versions, and the words of its
// global offset table.
#include <stdlib.h>

#include "base/text.h"
#include "system/binary.h"

enum { VERSION_INDEX_MASK = 0x7fff };

struct Imports {
    Elf_Data *version_indexes; // by dynamic symbol
    Strings versions;          // by index
    Strings libraries;
    bool is_pie;

    VEC(Import) slots; // sorted
    bool slots_read;
};

static void note_version(Binary *binary, size_t index, size_t strings, size_t name)
{
    Strings *versions = &binary->imports->versions;
    index &= VERSION_INDEX_MASK;
    while (versions->count <= index)
        PUSH(binary->arena, *versions, NULL);
    versions->at[index] = elf_strptr(binary->elf, strings, name);
}

static void read_defined_versions(Binary *binary)
{
    GElf_Shdr header;
    Elf_Data *data = elf_getdata(binary_section(binary, ".gnu.version_d", &header), NULL);
    GElf_Verdef version;
    GElf_Verdaux name;
    for (size_t at = 0; data && gelf_getverdef(data, (int)at, &version); at += version.vd_next) {
        if (gelf_getverdaux(data, (int)(at + version.vd_aux), &name) &&
            !(version.vd_flags & VER_FLG_BASE))
            note_version(binary, version.vd_ndx, header.sh_link, name.vda_name);
        if (!version.vd_next || version.vd_next > data->d_size)
            break;
    }
}

static void read_needed_versions(Binary *binary)
{
    GElf_Shdr header;
    Elf_Data *data = elf_getdata(binary_section(binary, ".gnu.version_r", &header), NULL);
    GElf_Verneed library;
    for (size_t at = 0; data && gelf_getverneed(data, (int)at, &library); at += library.vn_next) {
        size_t next = at + library.vn_aux;
        GElf_Vernaux version;
        for (int i = 0; i < library.vn_cnt && gelf_getvernaux(data, (int)next, &version); i++) {
            note_version(binary, version.vna_other, header.sh_link, version.vna_name);
            next += version.vna_next;
        }
        if (!library.vn_next || library.vn_next > data->d_size)
            break;
    }
}

static void read_dynamic_section(Binary *binary)
{
    GElf_Shdr header;
    Elf_Data *data = elf_getdata(binary_section(binary, ".dynamic", &header), NULL);
    GElf_Dyn entry;
    for (int i = 0; data && gelf_getdyn(data, i, &entry) && entry.d_tag != DT_NULL; i++) {
        if (entry.d_tag == DT_FLAGS_1 && entry.d_un.d_val & DF_1_PIE)
            binary->imports->is_pie = true;
        if (entry.d_tag != DT_NEEDED)
            continue;
        const char *name = elf_strptr(binary->elf, header.sh_link, entry.d_un.d_val);
        if (name)
            PUSH(binary->arena, binary->imports->libraries, name);
    }
}

static struct Imports *imports_of(Binary *binary)
{
    if (binary->imports)
        return binary->imports;

    GElf_Shdr header;
    Elf_Data *indexes = elf_getdata(binary_section(binary, ".gnu.version", &header), NULL);
    binary->imports = NEW(binary->arena, struct Imports, .version_indexes = indexes);
    read_defined_versions(binary);
    read_needed_versions(binary);
    read_dynamic_section(binary);
    return binary->imports;
}

const char *binary_symbol_version(Binary *binary, size_t index)
{
    const struct Imports *imports = imports_of(binary);
    GElf_Versym version;
    if (!gelf_getversym(imports->version_indexes, (int)index, &version))
        return NULL;

    version &= VERSION_INDEX_MASK;
    return version < imports->versions.count ? imports->versions.at[version] : NULL;
}

bool binary_needs(Binary *binary, const char *pattern)
{
    EACH (library, imports_of(binary)->libraries)
        if (wildcard_match(pattern, *library))
            return true;
    return false;
}

bool binary_is_executable(Binary *binary)
{
    return !binary->is_relocatable || imports_of(binary)->is_pie;
}

static void read_relocations(Binary *binary, const char *section)
{
    const Arch *arch = binary->system->arch;
    GElf_Shdr header, table, names;
    Elf_Data *symbols = elf_getdata(binary_section(binary, ".dynsym", &names), NULL);
    Elf_Data *data = elf_getdata(binary_section(binary, section, &header), NULL);
    if (!binary_section(binary, ".got", &table))
        table.sh_size = 0;

    GElf_Rela relocation;
    for (int i = 0; data && gelf_getrela(data, i, &relocation); i++) {
        uint32_t type = GELF_R_TYPE(relocation.r_info), index = GELF_R_SYM(relocation.r_info);
        Import import = {.slot = relocation.r_offset};
        GElf_Sym symbol;

        if (type == arch->relocations.indirect) {
            import.is_indirect = true;
        } else if (type == arch->relocations.relative &&
                   import.slot - table.sh_addr < table.sh_size) {
            import.address = relocation.r_addend; // elsewhere it is a variable, and can change
        } else if ((type == arch->relocations.function || type == arch->relocations.data) &&
                   gelf_getsym(symbols, (int)index, &symbol)) {
            import.name = elf_strptr(binary->elf, names.sh_link, symbol.st_name);
            import.version = binary_symbol_version(binary, index);
        } else {
            continue;
        }
        PUSH(binary->arena, binary->imports->slots, import);
    }
}

static int by_slot(const void *a, const void *b)
{
    return ORDER(((const Import *)a)->slot, ((const Import *)b)->slot);
}

static const struct Imports *slots_of(Binary *binary)
{
    struct Imports *imports = imports_of(binary);
    if (!imports->slots_read) {
        read_relocations(binary, ".rela.dyn");
        read_relocations(binary, ".rela.plt");
        SORT(imports->slots, by_slot);
        imports->slots_read = true;
    }
    return imports;
}

const Import *binary_import_at(Binary *binary, uint64_t slot)
{
    const struct Imports *imports = slots_of(binary);
    if (!imports->slots.count)
        return NULL;
    return bsearch(&(Import){.slot = slot}, imports->slots.at, imports->slots.count, sizeof(Import),
                   by_slot);
}

const Import *binary_import_named(Binary *binary, const char *name)
{
    EACH (import, slots_of(binary)->slots)
        if (same(import->name, name))
            return import;
    return NULL;
}
