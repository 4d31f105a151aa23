// A script's top level: settings, macros, map declarations, C text and imports.
#include <bpf/btf.h>
#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "sema/checker.h"
#include "system/btf.h"

typedef struct {
    Workspace *workspace;
    Nodes *clauses;
    Text c_text;
    size_t first_macro; // the earlier ones come from the prelude or earlier inputs
} Reader;

static void read_list(Reader *reader, const Node *items, bool is_imported);

static bool knows_type(void *context, const char *name)
{
    const Workspace *workspace = context;
    return type_primitive(name) || ends_with(name, "_t") ||
           c_keyword_type(workspace->arena, name) ||
           is_word_in(
               name + strspn(name, "_"),
               "u8 u16 u32 u64 s8 s16 s32 s64 be16 be32 be64 le16 le32 le64 string buffer") ||
           (workspace->definitions.c && debug_find_type(workspace->definitions.c->types, name));
}

TypeOracle workspace_oracle(Workspace *workspace)
{
    return (TypeOracle){knows_type, workspace};
}

void workspace_begin(Workspace *workspace)
{
    workspace->definitions.config = config_defaults();
    const Node *items = parse(workspace->arena, workspace->library->prelude, SYNTAX_SCRIPT,
                              workspace_oracle(workspace), workspace->diagnostics);
    if (items)
        EACH (item, items->children)
            PUSH(workspace->arena, workspace->definitions.macros, {*item, true});
}

static bool same_shape(const Node *a, const Node *b)
{
    const Node *ours = child(a, 0), *theirs = child(b, 0);
    if (!same(a->text, b->text) || ours->children.count != theirs->children.count)
        return false;
    for (size_t i = 0; i < ours->children.count; i++)
        if (child(ours, i)->kind != child(theirs, i)->kind)
            return false;
    return true;
}

static void define_macro(Reader *reader, const Node *node)
{
    Workspace *workspace = reader->workspace;
    for (size_t i = reader->first_macro; i < workspace->definitions.macros.count; i++)
        if (same_shape(workspace->definitions.macros.at[i].node, node))
            diag_error(workspace->diagnostics, node->span,
                       "there already is a macro %s with such parameters", node->text);
    Table seen = {0};
    EACH (parameter, child(node, 0)->children)
        if (!table_add(workspace->arena, &seen, (*parameter)->text))
            diag_error(workspace->diagnostics, (*parameter)->span,
                       "this macro already has a parameter %s", (*parameter)->text);
    PUSH(workspace->arena, workspace->definitions.macros, {node, false});
}

// sonde runs as root, so what it imports must be out of other users' reach. A sticky folder
// higher up, such as /tmp, lets them add files but not replace those that are there.
static bool is_protected(Workspace *workspace, const char *path, Span span)
{
    char *part = arena_strdup(workspace->arena, path);
    for (int level = 0;; level++, part = dirname(part)) {
        struct stat status;
        if (stat(part, &status))
            return diag_error(workspace->diagnostics, span, "cannot import %s: %s", path,
                              strerror(errno));
        bool writable =
            status.st_mode & S_IWOTH ||
            (status.st_mode & S_IWGRP && status.st_gid != 0 && status.st_gid != getegid());
        const char *invoker = getenv("SUDO_UID");
        bool trusted_owner = !status.st_uid || status.st_uid == geteuid() ||
                             (invoker && status.st_uid == strtoul(invoker, NULL, 10));
        if (!trusted_owner || (writable && !(level > 1 && status.st_mode & S_ISVTX)))
            return diag_error(workspace->diagnostics, span,
                              "will not import %s, because other users can write to %s", path,
                              part);
        if (same(part, "/"))
            return true;
    }
}

static void release_btf(void *btf)
{
    btf__free(btf);
}

static void import_c(Workspace *workspace, const char *path)
{
    Blob object = {0};
    object.bytes =
        ctext_compile(workspace->arena, path, workspace->library->c_header,
                      &workspace->invocation->includes, &object.size, workspace->diagnostics);
    if (!object.bytes)
        return;
    PUSH(workspace->arena, workspace->definitions.objects, object);
    int file = memfd_create("object", MFD_CLOEXEC);
    write_all(file, object.bytes, object.size);
    struct btf *raw =
        btf__parse_elf(arena_printf(workspace->arena, "/proc/self/fd/%d", file), NULL);
    close(file);
    arena_defer(workspace->arena, release_btf, raw);
    Btf *btf = raw ? btf_wrap(workspace->arena, raw) : NULL;
    for (uint32_t id = 1; raw && id < btf__type_cnt(raw); id++) {
        const struct btf_type *type = btf__type_by_id(raw, id);
        if (btf_is_func(type) && btf_vlen(type) == BTF_FUNC_GLOBAL)
            PUSH(workspace->arena, workspace->definitions.foreign,
                 {btf__name_by_offset(raw, type->name_off), btf_type(btf, id)});
    }
}

// Returns false if the file is of no kind that can be imported.
static bool import_file(Reader *reader, const char *path, Span span)
{
    Workspace *workspace = reader->workspace;
    if (!ends_with(path, ".bt") && !ends_with(path, ".h") && !ends_with(path, ".bpf.c"))
        return false;
    char *real = realpath(path, NULL);
    path = real ? arena_strdup(workspace->arena, real) : path;
    free(real);
    EACH (earlier, workspace->definitions.imported)
        if (same(*earlier, path))
            return true;
    PUSH(workspace->arena, workspace->definitions.imported, path);
    if (!is_protected(workspace, path, span))
        return true;
    if (ends_with(path, ".h")) {
        text_printf(&reader->c_text, "#include \"%s\"\n", path);
    } else if (ends_with(path, ".c")) {
        import_c(workspace, path);
    } else {
        const Source *source = source_read(workspace->arena, path, workspace->diagnostics);
        const Node *items = source ? parse(workspace->arena, source, SYNTAX_SCRIPT,
                                           workspace_oracle(workspace), workspace->diagnostics)
                                   : NULL;
        if (items)
            read_list(reader, items, true);
    }
    return true;
}

static void import(Reader *reader, const Node *node)
{
    Arena *arena = reader->workspace->arena;
    const char *path = node->text;
    if (*path != '/')
        path = arena_printf(arena, "%s/%s", dirname(arena_strdup(arena, node->span.source->name)),
                            path);
    struct stat status;
    glob_t found;
    if (stat(path, &status)) {
        diag_error(reader->workspace->diagnostics, node->span, "cannot import %s: %s", path,
                   strerror(errno));
    } else if (S_ISDIR(status.st_mode)) {
        size_t count =
            glob(arena_printf(arena, "%s/*", path), 0, NULL, &found) ? 0 : found.gl_pathc;
        for (size_t i = 0; i < count; i++)
            import_file(reader, arena_strdup(arena, found.gl_pathv[i]), node->span);
        globfree(&found);
    } else if (!import_file(reader, path, node->span)) {
        diag_error(reader->workspace->diagnostics, node->span,
                   "only .bt, .h and .bpf.c files, and folders of them, can be imported");
    }
}

static void read_list(Reader *reader, const Node *items, bool is_imported)
{
    Workspace *workspace = reader->workspace;
    EACH (each, items->children) {
        const Node *item = *each;
        if (item->kind == N_C_TEXT)
            text_printf(&reader->c_text, "%s\n", item->text);
        else if (item->kind == N_IMPORT)
            import(reader, item);
        else if (item->kind == N_MACRO)
            define_macro(reader, item);
        else if (item->kind == N_MAP_DECLARATION)
            declare_map(workspace, item);
        else if (item->kind == N_CLAUSE)
            PUSH(workspace->arena, *reader->clauses, item);
        else if (item->kind == N_CONFIG && is_imported)
            diag_error(workspace->diagnostics, item->span,
                       "an imported script cannot have a config block");
        else if (item->kind == N_CONFIG)
            EACH (setting, item->children)
                config_set(&workspace->definitions.config, (*setting)->text,
                           child(*setting, 0)->text, (*setting)->span, workspace->diagnostics);
    }
}

bool read_items(Workspace *workspace, const Node *items, Nodes *clauses)
{
    Definitions *definitions = &workspace->definitions;
    const Includes *includes = &workspace->invocation->includes;
    Reader reader = {
        .workspace = workspace, .clauses = clauses, .first_macro = definitions->macros.count};
    read_list(&reader, items, false);
    config_read_environment(&definitions->config, workspace->diagnostics);
    const char *more = text_finish(&reader.c_text, workspace->arena);
    if (!workspace->diagnostics->errors && (*more || (includes->files.count && !definitions->c))) {
        definitions->c_text = arena_printf(workspace->arena, "%s%s",
                                           definitions->c_text ? definitions->c_text : "", more);
        definitions->c = ctext_read(workspace->system, workspace->arena, definitions->c_text,
                                    includes, workspace->diagnostics);
    }
    return !workspace->diagnostics->errors;
}
