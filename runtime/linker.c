#include "runtime/linker.h"

#include <gelf.h>
#include <stdlib.h>

#include "system/btf.h"

EMBED_OBJECT(table_object, TABLE_OBJECT);

enum { MOVE_CONSTANT = BPF_ALU64 | BPF_MOV | BPF_K };

typedef struct {
    Elf *elf;
    Elf_Data *symbols;
    size_t names;
    int *storage_of_section;
} Module;

typedef struct {
    const char *name;
    const Module *module; // NULL for a ready function
    size_t section, first, count;
    const struct bpf_insn *instructions;
    const Elf64_Rel **relocations; // by instruction of the section
    const TableCode *table;        // of a copy of one of bpf/table.c's
} Function;

struct Linker {
    System *system;
    Arena *arena;
    const Program *program;
    Table by_name;
    VEC(Function *) functions;
};

typedef struct {
    Linker *linker;
    Linked *linked;
    Diagnostics *diagnostics;
    VEC(const Function *) placed;
} Job;

static void release_elf(void *elf)
{
    elf_end(elf);
}

static const Elf64_Rel **index_relocations(Arena *arena, Elf *elf, size_t section, size_t count)
{
    const Elf64_Rel **index = (const Elf64_Rel **)arena_alloc(arena, count * sizeof(Elf64_Rel *));
    for (Elf_Scn *each = NULL; (each = elf_nextscn(elf, each));) {
        const Elf64_Shdr *header = elf64_getshdr(each);
        const Elf_Data *data = header->sh_type == SHT_REL && header->sh_info == section
                                   ? elf_getdata(each, NULL)
                                   : NULL;
        for (size_t i = 0; data && i < data->d_size / sizeof(Elf64_Rel); i++)
            index[((const Elf64_Rel *)data->d_buf)[i].r_offset / 8] =
                (const Elf64_Rel *)data->d_buf + i;
    }
    return index;
}

static void add_functions(Linker *linker, const Module *module, Elf_Scn *section)
{
    const Elf_Data *code = elf_getdata(section, NULL);
    const Elf64_Rel **relocations =
        index_relocations(linker->arena, module->elf, elf_ndxscn(section), code->d_size / 8);
    const Elf64_Sym *symbols = module->symbols->d_buf;
    for (const Elf64_Sym *symbol = symbols;
         symbol < symbols + module->symbols->d_size / sizeof *symbol; symbol++) {
        if (ELF64_ST_TYPE(symbol->st_info) != STT_FUNC || symbol->st_shndx != elf_ndxscn(section))
            continue;
        Function *function =
            NEW(linker->arena, Function, elf_strptr(module->elf, module->names, symbol->st_name),
                module, symbol->st_shndx, symbol->st_value / 8, symbol->st_size / 8, code->d_buf,
                relocations);
        PUSH(linker->arena, linker->functions, function);
        if (ELF64_ST_BIND(symbol->st_info) != STB_LOCAL)
            *table_place(linker->arena, &linker->by_name, function->name) = function;
    }
}

static void add_object(Linker *linker, Program *program, Object object)
{
    Module *module =
        NEW(linker->arena, Module, .elf = elf_memory((char *)object.bytes, object.size));
    arena_defer(linker->arena, release_elf, module->elf);
    size_t sections = 0;
    elf_getshdrnum(module->elf, &sections);
    module->storage_of_section = arena_alloc(linker->arena, sections * sizeof(int));
    for (Elf_Scn *section = NULL; (section = elf_nextscn(module->elf, section));) {
        if (elf64_getshdr(section)->sh_type == SHT_SYMTAB) {
            module->symbols = elf_getdata(section, NULL);
            module->names = elf64_getshdr(section)->sh_link;
        }
    }
    for (Elf_Scn *section = NULL;
         module->symbols && (section = elf_nextscn(module->elf, section));) {
        const Elf64_Shdr *header = elf64_getshdr(section);
        if (header->sh_size && header->sh_flags & SHF_EXECINSTR) {
            add_functions(linker, module, section);
        } else if (header->sh_size && header->sh_flags & SHF_ALLOC) {
            module->storage_of_section[elf_ndxscn(section)] = (int)program->storages.count;
            PUSH(linker->arena, program->storages,
                 {"imported_data", BPF_MAP_TYPE_ARRAY, 4, header->sh_size, 1,
                  header->sh_flags & SHF_WRITE ? 0 : BPF_F_RDONLY_PROG,
                  elf_getdata(section, NULL)->d_buf});
        }
    }
}

Linker *linker_new(System *system, Arena *arena, Program *program)
{
    Linker *linker = NEW(arena, Linker, .system = system, .arena = arena, .program = program);
    elf_version(EV_CURRENT);
    if (program->table_codes.count)
        add_object(linker, program,
                   (Object){.bytes = table_object, .size = table_object_end - table_object});
    EACH (object, program->objects)
        add_object(linker, program, *object);
    EACH (ready, program->ready)
        *table_place(arena, &linker->by_name, ready->name) =
            NEW(arena, Function, ready->name, .count = ready->count,
                .instructions = ready->instructions);
    return linker;
}

static bool refers_to_function(const struct bpf_insn *instruction)
{
    if (instruction->code == (BPF_JMP | BPF_CALL))
        return instruction->src_reg == BPF_PSEUDO_CALL;
    return instruction->code == (BPF_LD | BPF_IMM | BPF_DW) &&
           instruction->src_reg == BPF_PSEUDO_FUNC;
}

// Returns the function's first instruction, adding it to the program if it is new.
static size_t place(Job *job, const Function *function)
{
    size_t start = 0;
    EACH (placed, job->placed) {
        if (*placed == function)
            return start;
        start += (*placed)->count;
    }
    PUSH(job->linker->arena, job->placed, function);
    PUSH(job->linker->arena, job->linked->function_starts, start);
    if (function->table)
        PUSH(job->linker->arena, job->linked->operation_starts, start);
    for (size_t i = 0; i < function->count; i++) {
        const struct bpf_insn *instruction = &function->instructions[function->first + i];
        PUSH(job->linker->arena, job->linked->instructions, *instruction);
        if (!function->module && refers_to_function(instruction))
            PUSH(job->linker->arena, job->linked->function_starts,
                 start + i + 1 + instruction->imm);
    }
    return start;
}

static bool refer_to(Job *job, size_t at, const Function *target)
{
    size_t start = place(job, target);
    struct bpf_insn *instruction = &job->linked->instructions.at[at];
    instruction->src_reg =
        instruction->code == (BPF_JMP | BPF_CALL) ? BPF_PSEUDO_CALL : BPF_PSEUDO_FUNC;
    instruction->imm = (int)start - (int)at - 1;
    return true;
}

static bool refer_within(Job *job, size_t at, const Module *module, size_t section, size_t first)
{
    EACH (function, job->linker->functions)
        if ((*function)->module == module && (*function)->section == section &&
            (*function)->first == first)
            return refer_to(job, at, *function);
    return diag_error(job->diagnostics, NOWHERE,
                      "imported code calls into the middle of a function");
}

static bool refer_to_storage(Job *job, size_t at, int storage, int source, uint64_t offset)
{
    struct bpf_insn *instruction = &job->linked->instructions.at[at];
    instruction[1].imm = source == BPF_PSEUDO_MAP_VALUE ? instruction->imm + (int)offset : 0;
    instruction->src_reg = source;
    PUSH(job->linker->arena, job->linked->patches, {at, storage});
    return true;
}

static const char *symbol_of(const Module *module, const Elf64_Rel *relocation)
{
    const Elf64_Sym *symbols = module->symbols->d_buf;
    return elf_strptr(module->elf, module->names, symbols[ELF64_R_SYM(relocation->r_info)].st_name);
}

// Returns -1 if the name is not that of one of bpf/heap.h's constants.
static int table_constant(const Program *program, const TableCode *table, const char *name)
{
    if (same(name, "table.traits"))
        return (int)table->traits;
    if (same(name, "table.key_words"))
        return (int)table->key_words;
    if (same(name, "table.last_offset"))
        return (int)(program->storages.at[table->heap.cells].value_size - sizeof(MapHeader));
    return -1;
}

static void specialize(Linker *linker, Function *copy)
{
    struct bpf_insn *code =
        arena_copy(linker->arena, copy->instructions + copy->first, copy->count * sizeof *code);
    const Elf64_Rel **relocations = (const Elf64_Rel **)arena_copy(
        linker->arena, (const void *)(copy->relocations + copy->first),
        copy->count * sizeof(void *));

    for (size_t i = 0; i < copy->count; i++) {
        const char *name = relocations[i] ? symbol_of(copy->module, relocations[i]) : "";
        int constant = table_constant(linker->program, copy->table, name);
        if (constant < 0)
            continue;
        code[i] =
            (struct bpf_insn){.code = MOVE_CONSTANT, .dst_reg = code[i].dst_reg, .imm = constant};
        code[i + 1] = (struct bpf_insn){.code = BPF_JMP | BPF_JA};
        relocations[i] = NULL;
    }

    copy->first = 0;
    copy->count = prune_function(code, (const void **)relocations, copy->count);
    copy->instructions = code;
    copy->relocations = relocations;
}

// The copy of a table's operation that has this name: the operation's own, a dot and a number.
static const Function *copy_operation(Linker *linker, const char *name)
{
    const char *dot = strchr(name, '.');
    Function *copy = table_get(&linker->by_name, name);
    if (copy)
        return copy;

    copy = arena_copy(linker->arena, table_get_bytes(&linker->by_name, name, dot - name),
                      sizeof *copy);
    copy->table = &linker->program->table_codes.at[strtol(dot + 1, NULL, 10)];
    specialize(linker, copy);
    *table_place(linker->arena, &linker->by_name, name) = copy;
    return copy;
}

static bool refer_from_table(Job *job, size_t at, const TableCode *table, const char *name)
{
    if (same(name, "table.cells"))
        return refer_to_storage(job, at, table->heap.cells, BPF_PSEUDO_MAP_VALUE, 0);
    if (same(name, "table.pages"))
        return refer_to_storage(job, at, table->heap.pages, BPF_PSEUDO_MAP_FD, 0);

    ptrdiff_t number = table - job->linker->program->table_codes.at;
    const char *copy = arena_printf(job->linker->arena, "%s.%td", name, number);
    return refer_to(job, at, copy_operation(job->linker, copy));
}

static bool refer_outside(Job *job, size_t at, const char *name)
{
    if (starts_with(name, TABLE_SYMBOL) && strchr(name, '.'))
        return refer_to(job, at, copy_operation(job->linker, name));

    const Function *function = table_get(&job->linker->by_name, name);
    if (function)
        return refer_to(job, at, function);
    if (same(name, COOKIE_SYMBOL))
        return refer_to_storage(job, at, NO_STORAGE, 0, 0);
    bool is_data = starts_with(name, DATA_SYMBOL);
    if (is_data || starts_with(name, STORAGE_SYMBOL))
        return refer_to_storage(job, at, (int)strtol(strchr(name, '.') + 1, NULL, 10),
                                is_data ? BPF_PSEUDO_MAP_VALUE : BPF_PSEUDO_MAP_FD, 0);
    struct bpf_insn *call = &job->linked->instructions.at[at];
    call->src_reg = BPF_PSEUDO_KFUNC_CALL;
    call->imm = (int)kernel_function_id(job->linker->system, name);
    return (call->imm && call->code == (BPF_JMP | BPF_CALL)) ||
           diag_error(job->diagnostics, NOWHERE,
                      "neither the script nor the kernel has a function '%s'", name);
}

static bool relocate(Job *job, const Function *function, size_t index, size_t at)
{
    const Module *module = function->module;
    const Elf64_Rel *relocation = function->relocations[index];
    const struct bpf_insn *instruction = &function->instructions[index];
    if (!relocation)
        return !refers_to_function(instruction) ||
               refer_within(job, at, module, function->section, index + 1 + instruction->imm);
    const Elf64_Sym *symbol =
        (const Elf64_Sym *)module->symbols->d_buf + ELF64_R_SYM(relocation->r_info);
    const char *name = symbol_of(module, relocation);
    if (function->table)
        return refer_from_table(job, at, function->table, name);
    if (symbol->st_shndx == SHN_UNDEF)
        return refer_outside(job, at, name);
    if (module->storage_of_section[symbol->st_shndx])
        return refer_to_storage(job, at, module->storage_of_section[symbol->st_shndx],
                                BPF_PSEUDO_MAP_VALUE, symbol->st_value);
    int addend =
        instruction->code == (BPF_JMP | BPF_CALL) ? instruction->imm + 1 : instruction->imm / 8;
    return refer_within(job, at, module, symbol->st_shndx, symbol->st_value / 8 + addend);
}

static int by_position(const void *a, const void *b)
{
    return ORDER(*(const uint32_t *)a, *(const uint32_t *)b);
}

// Starts the program with a function that calls each of these with its context.
static void place_chain(Job *job, Strings names)
{
    enum { MOVE = BPF_ALU64 | BPF_MOV | BPF_X };
    Arena *arena = job->linker->arena;
    VEC(struct bpf_insn) code = {0};
    PUSH(arena, code, {.code = MOVE, .dst_reg = BPF_REG_6, .src_reg = BPF_REG_1});
    for (size_t i = 0; i < names.count; i++) {
        PUSH(arena, code, {.code = MOVE, .dst_reg = BPF_REG_1, .src_reg = BPF_REG_6});
        PUSH(arena, code, {.code = BPF_JMP | BPF_CALL});
    }
    PUSH(arena, code, {.code = BPF_JMP | BPF_EXIT});

    place(job, NEW(arena, Function, .count = code.count, .instructions = code.at));
    for (size_t i = 0; i < names.count; i++)
        refer_to(job, 2 * i + 2, table_get(&job->linker->by_name, names.at[i]));
}

bool link_program(Linker *linker, Strings names, Linked *linked, Diagnostics *diagnostics)
{
    Job job = {.linker = linker, .linked = linked, .diagnostics = diagnostics};
    if (names.count > 1)
        place_chain(&job, names);
    else
        place(&job, table_get(&linker->by_name, names.at[0]));

    for (size_t next = 0, start = 0; next < job.placed.count;
         start += job.placed.at[next++]->count) {
        const Function *function = job.placed.at[next];
        for (size_t i = 0; function->module && i < function->count; i++)
            if (!relocate(&job, function, function->first + i, start + i))
                return false;
    }
    SORT(linked->function_starts, by_position);
    size_t distinct = 0;
    EACH (start, linked->function_starts)
        if (!distinct || linked->function_starts.at[distinct - 1] != *start)
            linked->function_starts.at[distinct++] = *start;
    linked->function_starts.count = distinct;
    return true;
}
