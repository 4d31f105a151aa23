// Runs LLVM: optimizes the module and turns it into a BPF object.
#include <errno.h>
#include <llvm-c/Analysis.h>
#include <llvm-c/Support.h>
#include <llvm-c/Target.h>
#include <llvm-c/TargetMachine.h>
#include <llvm-c/Transforms/PassBuilder.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "codegen/gen.h"
#include "system/process.h"

// The IR is already close to what should run. The full pipeline takes five times as long, and its
// cleverer passes rewrite bounds checks into forms that the verifier cannot follow.
static const char passes[] = "function(sroa,early-cse,simplifycfg,instsimplify,adce)";

static void note_complaint(LLVMDiagnosticInfoRef complaint, void *context)
{
    Gen *gen = context;
    if (LLVMGetDiagInfoSeverity(complaint) != LLVMDSError)
        return;
    char *text = LLVMGetDiagInfoDescription(complaint);
    Span span = NOWHERE;
    EACH (unit, gen->program->units)
        if (strstr(text, arena_printf(gen->arena, " %s ", unit->function)))
            span = unit->span;
    if (strstr(text, "stack limit"))
        diag_error(gen->diagnostics, span,
                   "an expression of this clause holds too many values at once; put parts of it in "
                   "variables");
    else
        diag_error(gen->diagnostics, span, "LLVM: %s", text);
    LLVMDisposeMessage(text);
}

static void show_module(Gen *gen, unsigned stage, const char *suffix)
{
    char *text = NULL;
    if (gen->options->ir_path &&
        LLVMPrintModuleToFile(gen->module,
                              arena_printf(gen->arena, "%s.%s.ll", gen->options->ir_path, suffix),
                              &text))
        diag_error(gen->diagnostics, NOWHERE, "cannot write the IR: %s", text);
    else if (gen->options->show & stage && (text = LLVMPrintModuleToString(gen->module)))
        write_all(STDOUT_FILENO, text, strlen(text));
    LLVMDisposeMessage(text);
}

static LLVMTargetMachineRef create_machine(Gen *gen)
{
    LLVMInitializeBPFTargetInfo();
    LLVMInitializeBPFTarget();
    LLVMInitializeBPFTargetMC();
    LLVMInitializeBPFAsmPrinter();
    LLVMInitializeBPFAsmParser();
    // Block placement makes the end of a loop fall through to its head, which Linux 6.1 refuses.
    if (gen->has_inline_loops)
        LLVMParseCommandLineOptions(2, (const char *[]){"sonde", "-disable-block-placement"}, NULL);
    LLVMTargetMachineRef machine =
        LLVMCreateTargetMachine(LLVMGetTargetFromName("bpfel"), "bpfel", "v3", "",
                                LLVMCodeGenLevelLess, LLVMRelocDefault, LLVMCodeModelDefault);
    LLVMTargetDataRef layout = LLVMCreateTargetDataLayout(machine);
    LLVMSetTarget(gen->module, "bpfel");
    LLVMSetModuleDataLayout(gen->module, layout);
    LLVMDisposeTargetData(layout);
    return machine;
}

static Object emit_file(Gen *gen, LLVMTargetMachineRef machine, LLVMModuleRef module,
                        LLVMCodeGenFileType kind)
{
    char *error = NULL;
    LLVMMemoryBufferRef buffer;
    if (LLVMTargetMachineEmitToMemoryBuffer(machine, module, kind, &error, &buffer)) {
        diag_error(gen->diagnostics, NOWHERE, "LLVM: %s", error);
        LLVMDisposeMessage(error);
        return (Object){0};
    }
    Object object = {arena_copy(gen->arena, LLVMGetBufferStart(buffer), LLVMGetBufferSize(buffer)),
                     LLVMGetBufferSize(buffer)};
    LLVMDisposeMemoryBuffer(buffer);
    return object;
}

static Object compile(Gen *gen)
{
    LLVMContextSetDiagnosticHandler(gen->llvm, note_complaint, gen);
    LLVMTargetMachineRef machine = create_machine(gen);
    show_module(gen, SHOW_IR, "original");
    if (gen->options->verifies)
        LLVMVerifyModule(gen->module, LLVMAbortProcessAction, NULL);
    LLVMPassBuilderOptionsRef options = LLVMCreatePassBuilderOptions();
    LLVMConsumeError(LLVMRunPasses(gen->module, passes, machine, options));
    LLVMDisposePassBuilderOptions(options);
    show_module(gen, SHOW_OPTIMIZED_IR, "optimized");
    if (gen->options->show & SHOW_INSTRUCTIONS) {
        Object listing = emit_file(gen, machine, LLVMCloneModule(gen->module), LLVMAssemblyFile);
        write_all(STDOUT_FILENO, listing.bytes, listing.size);
    }
    Object object = emit_file(gen, machine, gen->module, LLVMObjectFile);
    LLVMDisposeTargetMachine(machine);
    return object;
}

// Some failures inside LLVM end the process, and the REPL must survive them.
static Object compile_in_child(Gen *gen)
{
    Object object = {0};
    int file = memfd_create("object", MFD_CLOEXEC), status = -1;
    pid_t child = fork();
    if (!child) {
        reset_signals();
        diag_rewind(gen->diagnostics, 0);
        object = compile(gen);
        bool failed = gen->diagnostics->errors || !write_all(file, object.bytes, object.size);
        diag_flush(gen->diagnostics, (DiagStyle){0});
        _exit(failed);
    }
    if (child > 0 && waitpid(child, &status, 0) == child && !status && !lseek(file, 0, SEEK_SET))
        object.bytes = read_descriptor(gen->arena, file, SIZE_MAX, &object.size);
    else
        diag_error(gen->diagnostics, NOWHERE,
                   WTERMSIG(status) == SIGINT ? "interrupted" : "LLVM could not compile this");
    close(file);
    return object;
}

bool emit_object(Gen *gen)
{
    PUSH(gen->arena, gen->program->objects,
         gen->options->interactive ? compile_in_child(gen) : compile(gen));
    return !gen->diagnostics->errors;
}
