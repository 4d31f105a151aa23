#include "codegen/gen.h"

// A cookie is the site's two names, so `probe` and `func` cost no lookup, and are the same
// numbers in every clause.
static void assign_cookies(Gen *gen)
{
    Names *names = gen->program->names;
    EACH (instance, gen->script->instances) {
        EACH (each, (*instance)->sites) {
            Site *site = *each;
            bool shows_label = site->label && !child((*instance)->clause, CLAUSE_ACTION);
            site->cookie = names_intern(names, site->probe) |
                           (uint64_t)names_intern(names, shows_label ? site->label : site->function)
                               << COOKIE_NAME_BITS;
        }
    }
}

Program *generate(Workspace *workspace, const Script *script, const GenOptions *options)
{
    Arena *arena = workspace->arena;
    Program *program = NEW(arena, Program, .config = script->config, .names = options->names,
                           .probe_count = script->probe_count);
    Gen gen = {arena,
               workspace->system,
               script,
               options,
               program,
               workspace->diagnostics,
               .llvm = LLVMContextCreate()};
    LLVMContextSetDiscardValueNames(gen.llvm, true);
    gen.module = LLVMModuleCreateWithNameInContext("sonde", gen.llvm);
    gen.builder = LLVMCreateBuilderInContext(gen.llvm);
    gen.word = LLVMInt64TypeInContext(gen.llvm);
    gen.pointer = LLVMPointerTypeInContext(gen.llvm, 0);
    gen_storage(&gen, (Storage){"state", BPF_MAP_TYPE_ARRAY, 4, 0, 1, BPF_F_MMAPABLE});
    gen_storage(&gen, (Storage){"ring", BPF_MAP_TYPE_RINGBUF});
    assign_cookies(&gen);
    EACH (map, script->maps)
        map_plan(&gen, *map);
    EACH (instance, script->instances)
        gen_instance(&gen, *instance);
    finish_manifest(&gen);
    bool emitted = !workspace->diagnostics->errors && emit_object(&gen);
    EACH (object, workspace->definitions.objects)
        PUSH(arena, program->objects, {object->bytes, object->size});
    LLVMDisposeBuilder(gen.builder);
    LLVMContextDispose(gen.llvm);
    return emitted ? program : NULL;
}
