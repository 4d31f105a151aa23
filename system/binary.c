#include "system/binary.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/text.h"
#include "system/archive.h"

// NOLINTNEXTLINE(bugprone-reserved-identifier): the C++ runtime declares this only for C++.
char *__cxa_demangle(const char *mangled, char *buffer, size_t *length, int *status);

static void end_session(void *session)
{
    dwfl_end(session);
}

static Binary *begin(System *system, Arena *arena)
{
    Text path = {0};
    EACH (folder, system->debug_folders)
        text_printf(&path, "%s:", *folder);
    text_add(&path, ":.debug:/usr/lib/debug");
    Dwfl_Callbacks *callbacks =
        NEW(arena, Dwfl_Callbacks, .find_elf = dwfl_build_id_find_elf,
            .find_debuginfo = dwfl_standard_find_debuginfo,
            .section_address = dwfl_offline_section_address,
            .debuginfo_path = NEW(arena, char *, text_finish(&path, arena)));
    Binary *binary = NEW(arena, Binary, .system = system, .arena = arena);
    binary->session = dwfl_begin(callbacks);
    arena_defer(arena, end_session, binary->session);
    return binary;
}

static Binary *finish(Binary *binary, int fd)
{
    GElf_Addr bias;
    GElf_Ehdr header;
    dwfl_report_end(binary->session, NULL, NULL);
    if (!binary->module)
        close(fd);
    binary->elf = binary->module ? dwfl_module_getelf(binary->module, &bias) : NULL;
    if (!binary->elf || !gelf_getehdr(binary->elf, &header)) {
        errno = ENOEXEC;
        return NULL;
    }
    binary->is_relocatable = header.e_type == ET_DYN;
    return binary;
}

static Binary *read_elf(System *system, Arena *arena, const char *file, const char *member)
{
    uint64_t start = 0;
    int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd >= 0 && member) {
        arena_defer_close(arena, fd);
        fd = archive_extract(fd, member, &start);
    }
    if (fd < 0)
        return NULL;
    Binary *binary = begin(system, arena);
    binary->module = dwfl_report_elf(binary->session, file, file, fd, 0, true);
    binary->start = start;
    return finish(binary, fd);
}

Binary *binary_open_in(System *system, Arena *arena, Table *opened, const char *path)
{
    struct stat status;
    const char *file = archive_file(arena, path), *member = archive_member(path);
    if (stat(file, &status))
        return NULL;
    char identity[PATH_MAX];
    snprintf(identity, sizeof identity, "%lx %lx %lx %lx %s", status.st_dev, status.st_ino,
             status.st_size, status.st_mtim.tv_nsec, member ? member : "");
    Binary *binary = table_get(opened, identity);
    errno = ENOEXEC;
    if (!binary && S_ISREG(status.st_mode) && (binary = read_elf(system, arena, file, member)))
        *table_place(arena, opened, arena_strdup(arena, identity)) = binary;
    return binary;
}

Binary *binary_open(System *system, const char *path)
{
    return binary_open_in(system, system->arena, &system->binaries, path);
}

Binary *binary_open_object(System *system, Arena *arena, int fd)
{
    Binary *binary = begin(system, arena);
    binary->module = dwfl_report_offline(binary->session, "object", "object", fd);
    return finish(binary, fd);
}

// Among aliases, the one that people would write comes last, where a search by address lands.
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

const Symbols *binary_symbols(Binary *binary)
{
    int count = binary->symbols_read ? 0 : dwfl_module_getsymtab(binary->module);
    for (int i = 1; i < count; i++) {
        GElf_Sym raw;
        GElf_Addr address;
        GElf_Word section;
        const char *name =
            dwfl_module_getsym_info(binary->module, i, &raw, &address, &section, NULL, NULL);
        if (!name || !*name || section == SHN_UNDEF)
            continue;
        int kind = GELF_ST_TYPE(raw.st_info);
        if (kind != STT_FUNC && kind != STT_GNU_IFUNC && kind != STT_OBJECT)
            continue;
        if (strchr(name, '@')) // a symbol version
            name = arena_strndup(binary->arena, name, strcspn(name, "@"));
        PUSH(binary->arena, binary->symbols,
             {name, address, raw.st_size, kind != STT_OBJECT, kind == STT_GNU_IFUNC,
              GELF_ST_BIND(raw.st_info) != STB_LOCAL});
    }
    if (count > 0)
        SORT(binary->symbols, by_address);
    binary->symbols_read = true;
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
    const Symbol *symbol = low ? &symbols->at[low - 1] : NULL;
    return symbol && (address == symbol->address || address - symbol->address < symbol->size)
               ? symbol
               : NULL;
}

static bool translate(const Binary *binary, uint64_t from, bool from_offset, uint64_t *to)
{
    GElf_Phdr segment;
    for (int i = 0; gelf_getphdr(binary->elf, i, &segment); i++) {
        uint64_t offset = binary->start + segment.p_offset;
        uint64_t distance = from - (from_offset ? offset : segment.p_vaddr);
        if (segment.p_type == PT_LOAD && distance < segment.p_filesz) {
            *to = (from_offset ? segment.p_vaddr : offset) + distance;
            return true;
        }
    }
    return false;
}

bool binary_offset_of(const Binary *binary, uint64_t address, uint64_t *offset)
{
    return translate(binary, address, false, offset);
}

bool binary_address_of(const Binary *binary, uint64_t offset, uint64_t *address)
{
    return translate(binary, offset, true, address);
}

static Elf_Scn *find_section(const Binary *binary, const char *name, GElf_Shdr *header)
{
    size_t names;
    if (elf_getshdrstrndx(binary->elf, &names))
        return NULL;
    for (Elf_Scn *section = NULL; (section = elf_nextscn(binary->elf, section));)
        if (gelf_getshdr(section, header) &&
            same(elf_strptr(binary->elf, names, header->sh_name), name))
            return section;
    return NULL;
}

// A note holds three addresses (site, base, semaphore) and then three strings.
static bool parse_note(const char *bytes, size_t size, uint64_t base, UsdtNote *note)
{
    uint64_t addresses[3];
    const char *strings[3], *at = bytes + sizeof addresses, *end = bytes + size;
    for (int i = 0; i < 3; i++) {
        if (at >= end || !memchr(at, '\0', end - at))
            return false;
        strings[i] = at;
        at += strlen(at) + 1;
    }
    memcpy(addresses, bytes, sizeof addresses);
    uint64_t moved = base && addresses[1] ? base - addresses[1] : 0; // by prelink
    *note = (UsdtNote){strings[0], strings[1], strings[2], addresses[0] + moved,
                       addresses[2] ? addresses[2] + moved : 0};
    return true;
}

UsdtNotes binary_usdt_notes(const Binary *binary, Arena *arena)
{
    enum { NT_STAPSDT = 3 };
    UsdtNotes notes = {0};
    GElf_Shdr header;
    uint64_t base = find_section(binary, ".stapsdt.base", &header) ? header.sh_addr : 0;
    Elf_Data *data = elf_getdata(find_section(binary, ".note.stapsdt", &header), NULL);
    GElf_Nhdr raw;
    UsdtNote note;
    for (size_t at = 0, name, body; data && (at = gelf_getnote(data, at, &raw, &name, &body));)
        if (raw.n_type == NT_STAPSDT &&
            parse_note((char *)data->d_buf + body, raw.n_descsz, base, &note))
            PUSH(arena, notes, note);
    return notes;
}

const char *demangle(Arena *arena, const char *symbol)
{
    char *plain = starts_with(symbol, "_Z") ? __cxa_demangle(symbol, NULL, NULL, NULL) : NULL;
    if (!plain)
        return symbol;
    arena_defer(arena, free, plain);
    return plain;
}
