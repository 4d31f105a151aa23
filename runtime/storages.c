// Creates a program's kernel maps, or adopts those of an earlier program that has the same @map.
#include <bpf/bpf.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "runtime/session.h"

static bool store_descriptor(int map, uint32_t index, int fd)
{
    bool stored = fd >= 0 && !bpf_map_update_elem(map, &index, &fd, BPF_ANY);
    if (fd >= 0)
        close(fd);
    return stored;
}

static bool fill_events(Run *run, const Storage *storage, int map)
{
    const Session *session = run->session;
    pid_t task = session->child.pid ? session->child.pid : session->pid;
    struct perf_event_attr attr = storage->event->attr;
    int error = -ENOENT, filled = 0;
    for (uint32_t i = 0;
         i < storage->entries && (error == -ENOENT || error == -ENODEV || error >= 0); i++) {
        if (!storage->event_follows_task && !perf_event_covers(storage->event, (int)i))
            continue;
        error =
            storage->event_follows_task ? perf_open(attr, task, -1) : perf_open(attr, -1, (int)i);
        if (error >= 0)
            arena_defer_close(run->arena, error); // closing it would stop the count
        if (error >= 0 && bpf_map_update_elem(map, &i, &error, BPF_ANY))
            return diag_error(session->diagnostics, NOWHERE,
                              "the kernel cannot read '%s' from BPF: %s", storage->event->name,
                              strerror(errno));
        filled += error >= 0;
    }
    if (filled && (error >= 0 || error == -ENODEV))
        return true;
    return diag_error(session->diagnostics, NOWHERE, "cannot count '%s': %s", storage->event->name,
                      perf_explain(&attr, -error));
}

static bool fill(Run *run, const Storage *storage, int map)
{
    if (storage->event)
        return fill_events(run, storage, map);
    if (storage->path && !store_descriptor(map, 0, open(storage->path, O_RDONLY | O_CLOEXEC)))
        return diag_error(run->session->diagnostics, NOWHERE, "%s is not a version 2 cgroup: %s",
                          storage->path, strerror(errno));
    if (storage->contents)
        bpf_map_update_elem(map, &(uint32_t){0}, storage->contents, BPF_ANY);
    if (storage->contents && storage->flags & BPF_F_RDONLY_PROG)
        bpf_map_freeze(map); // helpers insist on it for format strings
    return true;
}

int create_storage(Run *run, const Storage *storage)
{
    char name[BPF_OBJ_NAME_LEN] = "";
    for (size_t i = 0; i + 1 < sizeof name && storage->name[i]; i++)
        name[i] = isalnum((unsigned char)storage->name[i]) ? storage->name[i] : '_';
    LIBBPF_OPTS(bpf_map_create_opts, options, .map_flags = storage->flags);
    int map = bpf_map_create(storage->type, name, storage->key_size, storage->value_size,
                             storage->entries, &options);
    if (map < 0) {
        diag_error(run->session->diagnostics, NOWHERE,
                   "the kernel cannot create the map %s (%u entries of %u bytes): %s",
                   storage->name, storage->entries, storage->key_size + storage->value_size,
                   explain_error(run, -map));
    } else if (!fill(run, storage, map)) {
        close(map);
        return -1;
    }
    return map < 0 ? -1 : map;
}

typedef struct {
    void *address;
    size_t size;
} View;

static void unmap(void *view)
{
    munmap(((View *)view)->address, ((View *)view)->size);
}

static void *map_memory(Run *run, Arena *owner, int fd, size_t size)
{
    void *address = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (address == MAP_FAILED) {
        diag_error(run->session->diagnostics, NOWHERE, "cannot map the kernel's memory: %s",
                   strerror(errno));
        return NULL;
    }
    madvise(address, size, MADV_DONTFORK);
    arena_defer(owner, unmap, NEW(owner, View, address, size));
    return address;
}

static bool create_owned(Run *run, Arena *owner, int index)
{
    if (index == NO_STORAGE || run->storages[index])
        return true;
    int fd = create_storage(run, &run->program->storages.at[index]);
    if (fd >= 0)
        arena_defer_close(owner, run->storages[index] = fd);
    return fd >= 0;
}

static bool adopt_from_session(Run *run, int index)
{
    Session *session = run->session;
    const Storage *storage = &run->program->storages.at[index];
    SessionStorage *shared = table_get(&session->storages, storage->name);
    if (shared) {
        run->storages[index] = shared->fd;
        return true;
    }

    if (!create_owned(run, session->arena, index))
        return false;
    shared = NEW(session->arena, SessionStorage, .fd = run->storages[index]);
    if (storage->flags & BPF_F_MMAPABLE) {
        shared->memory = map_memory(run, session->arena, shared->fd, storage->value_size);
        if (!shared->memory)
            return false;
    }
    *table_place(session->arena, &session->storages, arena_strdup(session->arena, storage->name)) =
        shared;
    return true;
}

// The first map of a heap owns it. Maps that share one are dropped together.
static MapStore *create_store(Run *run, const MapPlan *plan, char **views)
{
    Arena *arena = arena_new();
    const Heap *heap = &plan->heap;
    if (!views[heap->cells] && create_owned(run, arena, heap->cells))
        views[heap->cells] = map_memory(run, arena, run->storages[heap->cells],
                                        run->program->storages.at[heap->cells].value_size);
    if (!views[heap->cells] || !create_owned(run, arena, heap->pages)) {
        arena_free(arena);
        return NULL;
    }

    MapStore *store =
        NEW(arena, MapStore, .arena = arena, .plan = *plan, .cells = run->storages[heap->cells],
            .pages = heap->pages == NO_STORAGE ? -1 : run->storages[heap->pages],
            .cpus = system_cpus(run->session->system), .memory = views[heap->cells],
            .header = (MapHeader *)(views[heap->cells] + plan->header_offset));
    *store->header = *plan->header;
    PUSH(run->session->arena, run->session->maps, store);
    return store;
}

bool create_storages(Run *run)
{
    const Program *program = run->program;
    run->storages = arena_alloc(run->arena, program->storages.count * sizeof(int));
    char **views = (char **)arena_alloc(run->arena, program->storages.count * sizeof(char *));
    EACH (each, program->maps) {
        const MapPlan *plan = *each;
        MapStore *store = session_find_map(run->session, plan->name);
        if (!store)
            store = create_store(run, plan, views);
        if (!store)
            return false;

        PUSH(run->arena, run->maps, store);
        run->storages[plan->heap.cells] = store->cells;
        if (plan->heap.pages != NO_STORAGE)
            run->storages[plan->heap.pages] = store->pages;
    }

    for (int i = 0; i < (int)program->storages.count; i++) {
        const Storage *storage = &program->storages.at[i];
        if (storage->is_of_session && !adopt_from_session(run, i))
            return false;
        if (!storage->per_load && !create_owned(run, run->arena, i))
            return false;
    }
    run->state = map_memory(run, run->arena, run->storages[STORAGE_STATE],
                            program->storages.at[STORAGE_STATE].value_size);
    return run->state;
}
