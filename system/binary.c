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

// libdw would ask the servers of DEBUGINFOD_URLS, and block until they answer. The variable is put
// back for the commands that sonde runs.
static int find_local_debug_file(Dwfl_Module *module, void **data, const char *name,
                                 Dwarf_Addr base, const char *file, const char *link,
                                 GElf_Word checksum, char **found)
{
    const char *variable = "DEBUGINFOD_URLS", *value = getenv(variable);
    char *servers = value ? strdup(value) : NULL;
    unsetenv(variable);

    int fd = dwfl_standard_find_debuginfo(module, data, name, base, file, link, checksum, found);

    if (servers)
        setenv(variable, servers, true);
    free(servers);
    return fd;
}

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
        NEW(arena, Dwfl_Callbacks, .find_debuginfo = find_local_debug_file,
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
    binary->fd = fd;
    binary->is_relocatable = header.e_type == ET_DYN;
    binary->is_32_bit = header.e_ident[EI_CLASS] == ELFCLASS32;
    return binary;
}

Binary *binary_adopt(System *system, Arena *arena, int fd, const char *path)
{
    Binary *binary = begin(system, arena);
    binary->module = dwfl_report_elf(binary->session, path, path, fd, 0, true);
    return finish(binary, fd);
}

static Binary *open_member(System *system, int archive, const char *path, const char *member)
{
    arena_defer_close(system->arena, archive);
    uint64_t start;
    int copy = archive_extract(archive, member, &start);
    if (copy < 0)
        return NULL;

    Binary *binary = binary_adopt(system, system->arena, copy, path);
    if (binary) {
        binary->fd = archive;
        binary->start = start;
    }
    return binary;
}

Binary *binary_open_as(System *system, const char *route, const char *path)
{
    Arena *arena = system->arena;
    const char *file = archive_file(arena, route), *member = archive_member(route);
    struct stat status;
    if (stat(file, &status))
        return NULL;
    if (!S_ISREG(status.st_mode)) {
        errno = ENOEXEC;
        return NULL;
    }

    char identity[PATH_MAX];
    snprintf(identity, sizeof identity, "%lx %lx %lx %lx %s", status.st_dev, status.st_ino,
             status.st_size, status.st_mtim.tv_nsec, member ? member : "");
    Binary *binary = table_get(&system->binaries, identity);
    if (binary)
        return binary;

    int fd = open(file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return NULL;
    binary = member ? open_member(system, fd, path, member) : binary_adopt(system, arena, fd, path);
    if (binary)
        *table_place(arena, &system->binaries, arena_strdup(arena, identity)) = binary;
    return binary;
}

Binary *binary_open(System *system, const char *path)
{
    return binary_open_as(system, path, path);
}

Binary *binary_open_object(System *system, Arena *arena, int fd)
{
    Binary *binary = begin(system, arena);
    binary->module = dwfl_report_offline(binary->session, "object", "object", fd);
    return finish(binary, fd);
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

static bool segment_at(const Binary *binary, uint64_t address, GElf_Phdr *segment)
{
    for (int i = 0; gelf_getphdr(binary->elf, i, segment); i++)
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            return true;
    return false;
}

const void *binary_bytes(const Binary *binary, uint64_t address, size_t *size)
{
    size_t file_size;
    const char *file = elf_rawfile(binary->elf, &file_size);
    GElf_Phdr segment;
    if (!file || !segment_at(binary, address, &segment))
        return NULL;
    if (segment.p_offset > file_size || segment.p_filesz > file_size - segment.p_offset)
        return NULL;

    uint64_t distance = address - segment.p_vaddr;
    *size = segment.p_filesz - distance;
    return file + segment.p_offset + distance;
}

bool binary_read(const Binary *binary, uint64_t address, void *into, size_t size)
{
    size_t available;
    const void *bytes = binary_bytes(binary, address, &available);
    if (!bytes || available < size)
        return false;
    memcpy(into, bytes, size);
    return true;
}

bool binary_is_code(const Binary *binary, uint64_t address)
{
    GElf_Phdr segment;
    return segment_at(binary, address, &segment) && segment.p_flags & PF_X;
}

bool binary_segment(const Binary *binary, uint32_t type, GElf_Phdr *segment)
{
    for (int i = 0; gelf_getphdr(binary->elf, i, segment); i++)
        if (segment->p_type == type)
            return true;
    return false;
}

Elf_Scn *binary_section(const Binary *binary, const char *name, GElf_Shdr *header)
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
static bool parse_note(const char *bytes, size_t size, size_t width, uint64_t base, UsdtNote *note)
{
    uint64_t addresses[3] = {0};
    const char *strings[3], *at = bytes + 3 * width, *end = bytes + size;
    for (int i = 0; i < 3; i++) {
        if (at >= end || !memchr(at, '\0', end - at))
            return false;
        memcpy(&addresses[i], bytes + i * width, width);
        strings[i] = at;
        at += strlen(at) + 1;
    }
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
    uint64_t base = binary_section(binary, ".stapsdt.base", &header) ? header.sh_addr : 0;
    Elf_Data *data = elf_getdata(binary_section(binary, ".note.stapsdt", &header), NULL);
    GElf_Nhdr raw;
    UsdtNote note;
    for (size_t at = 0, name, body; data && (at = gelf_getnote(data, at, &raw, &name, &body));)
        if (raw.n_type == NT_STAPSDT && parse_note((char *)data->d_buf + body, raw.n_descsz,
                                                   binary->is_32_bit ? 4 : 8, base, &note))
            PUSH(arena, notes, note);
    return notes;
}
