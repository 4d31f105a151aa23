#include "runtime/roots.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>

#include "base/text.h"

static int hold(Root *root, uint32_t pid, const char *entry, int flags)
{
    int fd = open(arena_printf(root->arena, "/proc/%u/%s", pid, entry), flags | O_CLOEXEC);
    arena_defer_close(root->arena, fd);
    return fd;
}

// The namespace keeps the mounts below the root in place.
static Root *open_root(uint32_t pid, const struct statx *status)
{
    Arena *arena = arena_new();
    Root *root = NEW(arena, Root, arena, NULL, status->stx_mnt_id, status->stx_ino);
    int fd = hold(root, pid, "root", O_PATH);
    if (fd < 0) {
        arena_free(arena);
        return NULL;
    }
    hold(root, pid, "ns/mnt", O_RDONLY);
    root->path = arena_printf(arena, "/proc/self/fd/%d", fd);
    return root;
}

Root *root_of(Arena *arena, Roots *roots, uint32_t pid, Root *otherwise)
{
    struct statx ours, theirs;
    char path[32];
    snprintf(path, sizeof path, "/proc/%u/root", pid);
    if (statx(AT_FDCWD, path, 0, STATX_INO | STATX_MNT_ID, &theirs) ||
        statx(AT_FDCWD, "/", 0, STATX_INO | STATX_MNT_ID, &ours))
        return otherwise;
    if (theirs.stx_mnt_id == ours.stx_mnt_id && theirs.stx_ino == ours.stx_ino)
        return NULL;
    EACH (root, *roots)
        if ((*root)->mount == theirs.stx_mnt_id && (*root)->inode == theirs.stx_ino)
            return *root;
    Root *root = open_root(pid, &theirs);
    if (root)
        PUSH(arena, *roots, root);
    return root ? root : otherwise;
}

void roots_sweep(Roots *roots)
{
    size_t kept = 0;
    EACH (each, *roots) {
        Root *root = *each;
        if (root->is_needed) {
            root->is_needed = false;
            roots->at[kept++] = root;
        } else {
            arena_free(root->arena);
        }
    }
    roots->count = kept;
}
