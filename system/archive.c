// ZIP libraries do not say where a member's bytes are, which is all that a uprobe needs.
#include "system/archive.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/sendfile.h>
#include <unistd.h>

#include "base/text.h"

enum { END_MAGIC = 0x06054b50, ENTRY_MAGIC = 0x02014b50, LOCAL_MAGIC = 0x04034b50 };

typedef struct __attribute__((packed)) {
    uint32_t magic;
    uint16_t disks[2], entries_here, entries;
    uint32_t directory_size, directory;
    uint16_t comment_size;
} End;

// Both of a member's headers have this part.
typedef struct __attribute__((packed)) {
    uint16_t version, flags, method, time, date;
    uint32_t crc, stored_size, size;
    uint16_t name_size, extra_size;
} Details;

typedef struct __attribute__((packed)) {
    uint32_t magic;
    uint16_t maker;
    Details details;
    uint16_t comment_size, disk, attributes[3];
    uint32_t local_header;
} Entry;

typedef struct __attribute__((packed)) {
    uint32_t magic;
    Details details;
} LocalHeader;

const char *archive_member(const char *path)
{
    const char *separator = strstr(path, "!/");
    return separator && access(path, F_OK) ? separator + 2 : NULL;
}

const char *archive_file(Arena *arena, const char *path)
{
    const char *member = archive_member(path);
    return member ? arena_strndup(arena, path, member - 2 - path) : path;
}

static bool read_at(int fd, void *into, size_t size, off_t at)
{
    return pread(fd, into, size, at) == (ssize_t)size;
}

// Only a comment follows this record.
static bool find_end(int archive, End *end)
{
    off_t last = lseek(archive, 0, SEEK_END) - (off_t)sizeof *end;
    for (int comment = 0; comment <= UINT16_MAX && comment <= last; comment++)
        if (read_at(archive, end, sizeof *end, last - comment) && end->magic == END_MAGIC &&
            end->comment_size == comment)
            return true;
    return false;
}

static bool find_entry(int archive, const char *member, Entry *entry)
{
    End end;
    if (!find_end(archive, &end))
        return false;
    char name[UINT16_MAX];
    off_t at = end.directory;
    while (read_at(archive, entry, sizeof *entry, at) && entry->magic == ENTRY_MAGIC) {
        size_t size = entry->details.name_size;
        at += sizeof *entry;
        if (size == strlen(member) && read_at(archive, name, size, at) &&
            !memcmp(name, member, size))
            return true;
        at += (off_t)size + entry->details.extra_size + entry->comment_size;
    }
    return false;
}

int archive_extract(int archive, const char *member, uint64_t *offset)
{
    Entry entry;
    LocalHeader local;
    if (!find_entry(archive, member, &entry) ||
        !read_at(archive, &local, sizeof local, entry.local_header) || local.magic != LOCAL_MAGIC) {
        errno = ENOENT;
        return -1;
    }
    *offset =
        entry.local_header + sizeof local + local.details.name_size + local.details.extra_size;
    int copy = memfd_create("member", MFD_CLOEXEC);
    off_t from = (off_t)*offset;
    if (!entry.details.method &&
        sendfile(copy, archive, &from, entry.details.size) == entry.details.size)
        return copy;
    close(copy);
    errno = entry.details.method ? ENOTSUP : ENOEXEC;
    return -1;
}
