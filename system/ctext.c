#include "system/ctext.h"

#include <dwarf.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/utsname.h>
#include <unistd.h>

#include "system/btf.h"
#include "system/process.h"

// Each attempt supplies all that the one before lacked, so few are ever needed.
enum { MOST_ATTEMPTS = 32 };

typedef struct {
    System *system;
    Arena *arena;
    Strings command;
    Text prelude; // stand-ins for kernel types
    char *text;
    Table supplied;
} Job;

static void add_words(Arena *arena, Strings *command, const char *words)
{
    Strings each = split(arena, words, " ");
    EACH (word, each)
        PUSH(arena, *command, *word);
}

static Strings clang_command(Arena *arena, const char *flags, const Includes *includes)
{
    Strings command = {0};
    PUSH(arena, command, getenv("SONDE_CLANG") ? getenv("SONDE_CLANG") : CLANG_PROGRAM);
    add_words(arena, &command, "-c -g -fno-color-diagnostics -fno-temp-file");
    add_words(arena, &command, flags);
    EACH (folder, includes->folders)
        PUSH(arena, command, arena_printf(arena, "-I%s", *folder));
    EACH (file, includes->files)
        PUSH(arena, command, arena_printf(arena, "-include%s", *file));
    return command;
}

// A file in memory that clang inherits. The object is never on a disk where others could touch it.
static const char *shared_file(Arena *arena, int *fd)
{
    *fd = memfd_create("clang", 0);
    arena_defer_close(arena, *fd);
    return arena_printf(arena, "/proc/self/fd/%d", *fd);
}

// Returns clang's complaints, or NULL if it had none.
static char *run_clang(Arena *arena, Strings command, const char *input, int *object)
{
    Strings argv = {0};
    EACH (word, command)
        PUSH(arena, argv, *word);
    PUSH(arena, argv, arena_printf(arena, "-o%s", shared_file(arena, object)));
    PUSH(arena, argv, NULL);
    Text complaints = {0};
    int status = run_command(argv.at, input, STDERR_FILENO, &complaints);
    char *text = text_finish(&complaints, arena);
    return status ? text : NULL;
}

static void add_kernel_headers(Job *job)
{
    struct utsname kernel;
    uname(&kernel);
    const char *source = getenv("BPFTRACE_KERNEL_SOURCE"), *build = getenv("BPFTRACE_KERNEL_BUILD");
    if (!build)
        build = source ? source : arena_printf(job->arena, "/lib/modules/%s/build", kernel.release);
    if (!source)
        source = arena_printf(job->arena, "/lib/modules/%s/source", kernel.release);
    if (access(source, F_OK))
        source = build;
    const char *settings = arena_printf(job->arena, "%s/include/linux/kconfig.h", source);
    if (access(settings, R_OK) || !strstr(job->text, "#include"))
        return;
    static const char *const folders[] = {"", "/generated", "/uapi", "/generated/uapi"};
    for (size_t i = 0; i < COUNT_OF(folders); i++) {
        const char *root = i % 2 ? build : source;
        PUSH(job->arena, job->command,
             arena_printf(job->arena, "-I%s/arch/%s/include%s", root,
                          job->system->arch->kernel_name, folders[i]));
        PUSH(job->arena, job->command,
             arena_printf(job->arena, "-I%s/include%s", root, i == 1 ? "" : folders[i]));
    }
    PUSH(job->arena, job->command, arena_printf(job->arena, "-include%s", settings));
    add_words(job->arena, &job->command,
              "-D__KERNEL__ -D__BPF_TRACING__ -DKBUILD_MODNAME=\"sonde\"");
}

static bool supply_type(Job *job, const char *name)
{
    const Type *type = kernel_type(job->system, NULL, name);
    if (!type || !table_add(job->arena, &job->supplied, name))
        return false;
    bool is_tagged = strchr(name, ' ');
    const char *integer =
        arena_printf(job->arena, "__%sINT%u_TYPE__", type->is_signed ? "" : "U", 8 * type->size);
    if (is_tagged && type->kind == TY_STRUCT) {
        text_printf(&job->prelude, "%s { _Alignas(%zu) char " STAND_IN_MEMBER "[%u]; };\n", name,
                    type_alignment(type), type->size);
    } else if (is_tagged) {
        text_printf(&job->prelude, "%s {", name);
        EACH (enumerator, type->enumerators)
            text_printf(&job->prelude, "%s = %ld,", enumerator->name, enumerator->value);
        text_add(&job->prelude, "};\n");
    } else if (type_is_integral(type)) {
        text_printf(&job->prelude, "typedef %s %s;\n", type->kind == TY_BOOL ? "_Bool" : integer,
                    name);
    } else if (type->kind == TY_STRUCT && !ends_with(type->name, "}")) {
        supply_type(job, type->name);
        text_printf(&job->prelude, "typedef %s %s;\n", type->name, name);
    } else if (type->kind == TY_POINTER) {
        text_printf(&job->prelude, "typedef void *%s;\n", name);
    } else { // an anonymous struct, which supply_from_btf finds again by this tag
        text_printf(&job->prelude,
                    "typedef struct %s { _Alignas(%zu) char " STAND_IN_MEMBER "[%u]; } %s;\n", name,
                    type_alignment(type), type->size, name);
    }
    return true;
}

static const Type *supply_from_btf(System *system, const char *module, const char *name)
{
    const Type *type = kernel_type(system, module, name);
    return type ? type : kernel_core_type(system, strchr(name, ' ') + 1);
}

// BTF has the types of a kernel header that is not installed.
static bool drop_kernel_header(Job *job, const char *header)
{
    const char *folder = arena_strndup(job->arena, header, strcspn(header, "/"));
    if (!is_word_in(folder, "linux net asm asm-generic uapi scsi trace drm crypto kvm rdma sound"))
        return false;
    char *line = strstr(job->text, arena_printf(job->arena, "<%s>", header));
    if (!line)
        return false;
    while (line > job->text && line[-1] != '\n')
        line--;
    memset(line, ' ', strcspn(line, "\n"));
    return true;
}

static bool supply_missing(Job *job, char *complaints)
{
    bool progress = false;
    for (char *line; (line = next_line(&complaints));) {
        const char *quote = strstr(line, "error: ") ? strchr(line, '\'') : NULL;
        if (!quote)
            continue;
        const char *name = arena_strndup(job->arena, quote + 1, strcspn(quote + 1, "'"));
        if (starts_with(name, "const "))
            name += strlen("const ");
        if (strstr(line, "file not found"))
            progress |= drop_kernel_header(job, name);
        else if (strstr(line, "unknown type name") || strstr(line, "incomplete"))
            progress |= supply_type(job, name);
    }
    return progress;
}

static int note_macro(Dwarf_Macro *macro, void *argument)
{
    CDefinitions *definitions = argument;
    unsigned opcode;
    const char *text;
    if (dwarf_macro_opcode(macro, &opcode) || opcode != DW_MACINFO_define ||
        dwarf_macro_param2(macro, NULL, &text))
        return DWARF_CB_OK;
    size_t length = strcspn(text, " (");
    // The compiler's own macros would take the names of parameters.
    if (text[length] == ' ' && !starts_with(text, "linux ") && !starts_with(text, "unix "))
        *table_place_bytes(definitions->types->arena, &definitions->macros, text, length) =
            (void *)(text + length + 1);
    return DWARF_CB_OK;
}

static CDefinitions *read_object(Job *job, int object)
{
    Binary *binary = binary_open_object(job->system, job->arena, fcntl(object, F_DUPFD_CLOEXEC, 0));
    DebugInfo *types = binary ? debug_info(binary) : NULL;
    if (!types || !types->units.count)
        return NULL;
    CDefinitions *definitions = NEW(job->arena, CDefinitions, .types = types);
    types->supply = supply_from_btf;
    dwarf_getmacros(types->units.at, note_macro, definitions, DWARF_GETMACROS_START);
    return definitions;
}

CDefinitions *ctext_read(System *system, Arena *arena, const char *text, const Includes *includes,
                         Diagnostics *diagnostics)
{
    Job job = {.system = system, .arena = arena, .text = arena_strdup(arena, text)};
    job.command =
        clang_command(arena,
                      "-xc - -w -gdwarf-4 -fdebug-macro -fno-eliminate-unused-debug-types "
                      "-ferror-limit=0 -fsigned-char -DBPFTRACE_HAVE_BTF",
                      includes);
    add_kernel_headers(&job);
    int object, attempts = 0;
    char *complaints;
    do {
        const char *input =
            arena_printf(arena, "%s#line 2 \"definitions.h\"\n%s\nint sonde_anchor;\n",
                         text_string(&job.prelude), job.text);
        complaints = run_clang(arena, job.command, input, &object);
    } while (complaints && ++attempts < MOST_ATTEMPTS &&
             supply_missing(&job, arena_strdup(arena, complaints)));
    text_free(&job.prelude);
    CDefinitions *definitions = complaints ? NULL : read_object(&job, object);
    if (!definitions)
        diag_error(diagnostics, NOWHERE, "clang could not read the script's C text:\n%s",
                   complaints ? complaints : "it wrote no debug information");
    return definitions;
}

const void *ctext_compile(Arena *arena, const char *path, const char *header,
                          const Includes *includes, size_t *size, Diagnostics *diagnostics)
{
    int object, header_file, overlay;
    Strings command = clang_command(arena, "-O2 -target bpf -mcpu=v3 -I/sonde", includes);
    const char *header_path = shared_file(arena, &header_file);
    const char *mapping =
        arena_printf(arena,
                     "{'version': 0, 'roots': [{'name': '/sonde', 'type': 'directory', 'contents': "
                     "[{'name': 'sonde.h', 'type': 'file', 'external-contents': '%s'}]}]}",
                     header_path);
    PUSH(arena, command, arena_printf(arena, "-ivfsoverlay%s", shared_file(arena, &overlay)));
    write_all(header_file, header, strlen(header));
    write_all(overlay, mapping, strlen(mapping));
    PUSH(arena, command,
         arena_printf(arena, "-idirafter/usr/include/%s-linux-gnu", host_arch.name));
    PUSH(arena, command, arena_printf(arena, "-D__TARGET_ARCH_%s", host_arch.kernel_name));
    PUSH(arena, command, arena_printf(arena, "%s%s", *path == '-' ? "./" : "", path));
    const char *complaints = run_clang(arena, command, NULL, &object);
    const void *bytes = complaints ? NULL : read_descriptor(arena, object, 1 << 30, size);
    if (!bytes)
        diag_error(diagnostics, NOWHERE, "clang could not compile %s:\n%s", path,
                   complaints ? complaints : strerror(errno));
    return bytes;
}

const Type *c_keyword_type(Arena *arena, const char *spelling)
{
    Strings words = split(arena, spelling, " ");
    Type type = {.kind = TY_INT, .size = 4, .is_signed = true, .name = spelling};
    EACH (word, words) {
        if (!is_word_in(*word, "signed unsigned char short int long"))
            return NULL;
        type.is_signed &= !same(*word, "unsigned");
        type.is_char |= same(*word, "char");
        if (is_word_in(*word, "char short long"))
            type.size = **word == 'l' ? 8 : 1 + (**word == 's');
    }
    return words.count ? type_copy(arena, &type) : NULL;
}
