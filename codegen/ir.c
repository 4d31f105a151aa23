// A thin layer over the LLVM C API, for a machine whose only values are 64-bit words and pointers.
#include "codegen/gen.h"

Ref word(Gen *gen, uint64_t number)
{
    return LLVMConstInt(gen->word, number, false);
}

Ref ir_bool(Gen *gen, bool value)
{
    return LLVMConstInt(LLVMInt1TypeInContext(gen->llvm), value, false);
}

Ref ir_op(Gen *gen, LLVMOpcode op, Ref a, Ref b)
{
    return LLVMBuildBinOp(gen->builder, op, a, b, "");
}

Ref ir_opn(Gen *gen, LLVMOpcode op, Ref a, uint64_t b)
{
    return ir_op(gen, op, a, word(gen, b));
}

Ref ir_is(Gen *gen, LLVMIntPredicate relation, Ref a, Ref b)
{
    return LLVMBuildICmp(gen->builder, relation, a, b, "");
}

Ref ir_isn(Gen *gen, LLVMIntPredicate relation, Ref a, uint64_t b)
{
    return ir_is(gen, relation, a, word(gen, b));
}

Ref ir_nonzero(Gen *gen, Ref value)
{
    return LLVMBuildIsNotNull(gen->builder, value, "");
}

Ref ir_not(Gen *gen, Ref condition)
{
    return LLVMBuildIsNull(gen->builder, condition, "");
}

Ref ir_choose(Gen *gen, Ref condition, Ref then, Ref otherwise)
{
    return LLVMBuildSelect(gen->builder, condition, then, otherwise, "");
}

Ref ir_word(Gen *gen, Ref value)
{
    if (LLVMTypeOf(value) == gen->pointer)
        return LLVMBuildPtrToInt(gen->builder, value, gen->word, "");
    return LLVMBuildZExtOrBitCast(gen->builder, value, gen->word, "");
}

Ref ir_pointer(Gen *gen, Ref address)
{
    return LLVMTypeOf(address) == gen->pointer
               ? address
               : LLVMBuildIntToPtr(gen->builder, address, gen->pointer, "");
}

Ref ir_wrap(Gen *gen, Ref value, size_t bits, bool is_signed)
{
    if (bits >= 64 || !bits)
        return value;
    return ir_opn(gen, is_signed ? LLVMAShr : LLVMLShr, ir_opn(gen, LLVMShl, value, 64 - bits),
                  64 - bits);
}

Ref ir_index(Gen *gen, Ref pointer, Ref offset)
{
    return LLVMBuildGEP2(gen->builder, LLVMInt8TypeInContext(gen->llvm), pointer, &offset, 1, "");
}

Ref ir_at(Gen *gen, Ref pointer, size_t offset)
{
    return offset ? ir_index(gen, pointer, word(gen, offset)) : pointer;
}

static Ref load(Gen *gen, Ref pointer, size_t offset, size_t size, bool is_volatile)
{
    Ref value = LLVMBuildLoad2(gen->builder, LLVMIntTypeInContext(gen->llvm, 8 * size),
                               ir_at(gen, pointer, offset), "");
    LLVMSetAlignment(value, size);
    LLVMSetVolatile(value, is_volatile);
    return ir_word(gen, value);
}

Ref ir_load_sized(Gen *gen, Ref pointer, size_t offset, size_t size)
{
    return load(gen, pointer, offset, size, false);
}

Ref ir_load(Gen *gen, Ref pointer, size_t offset)
{
    return load(gen, pointer, offset, 8, false);
}

Ref ir_load_shared(Gen *gen, Ref pointer, size_t offset, size_t size)
{
    return load(gen, pointer, offset, size, true);
}

void ir_store_sized(Gen *gen, Ref pointer, size_t offset, Ref value, size_t size)
{
    value = LLVMBuildTruncOrBitCast(gen->builder, ir_word(gen, value),
                                    LLVMIntTypeInContext(gen->llvm, 8 * size), "");
    LLVMSetAlignment(LLVMBuildStore(gen->builder, value, ir_at(gen, pointer, offset)), size);
}

void ir_store(Gen *gen, Ref pointer, size_t offset, Ref value)
{
    ir_store_sized(gen, pointer, offset, value, 8);
}

void ir_store_shared(Gen *gen, Ref pointer, size_t offset, Ref value)
{
    ir_store(gen, pointer, offset, value);
    LLVMSetVolatile(LLVMGetLastInstruction(LLVMGetInsertBlock(gen->builder)), true);
}

Ref ir_atomic(Gen *gen, LLVMAtomicRMWBinOp op, Ref pointer, Ref value)
{
    return LLVMBuildAtomicRMW(gen->builder, op, pointer, value,
                              LLVMAtomicOrderingSequentiallyConsistent, false);
}

Ref ir_swap_if(Gen *gen, Ref pointer, Ref expected, Ref value)
{
    LLVMAtomicOrdering order = LLVMAtomicOrderingSequentiallyConsistent;
    return LLVMBuildExtractValue(
        gen->builder,
        LLVMBuildAtomicCmpXchg(gen->builder, pointer, expected, value, order, order, false), 1, "");
}

static Ref through_assembly(Gen *gen, const char *code, Ref value)
{
    LLVMTypeRef type = LLVMFunctionType(gen->word, &gen->word, 1, false);
    Ref assembly = LLVMGetInlineAsm(type, code, strlen(code), "=r,0", 4, false, false,
                                    LLVMInlineAsmDialectATT, false);
    return LLVMBuildCall2(gen->builder, type, assembly, &value, 1, "");
}

// Left to itself, LLVM may test a copy of the register, or drop a test that it can prove needless.
Ref ir_bounded(Gen *gen, Ref value, uint64_t most)
{
    if (LLVMIsAConstantInt(value))
        return LLVMConstIntGetZExtValue(value) > most ? word(gen, most) : value;
    return through_assembly(
        gen, arena_printf(gen->arena, "if $0 <= %lu goto +1\n$0 = %lu", most, most), value);
}

Ref ir_as_number(Gen *gen, Ref value)
{
    return through_assembly(gen, "$0 = le64 $0", ir_word(gen, value));
}

Ref ir_intrinsic(Gen *gen, const char *name, Ref value)
{
    Ref function = LLVMGetIntrinsicDeclaration(
        gen->module, LLVMLookupIntrinsicID(name, strlen(name)), &gen->word, 1);
    return LLVMBuildCall2(gen->builder, LLVMGlobalGetValueType(function), function, &value, 1, "");
}

Ref ir_symbol(Gen *gen, const char *name)
{
    Ref symbol = LLVMGetNamedGlobal(gen->module, name);
    if (!symbol) {
        symbol = LLVMAddGlobal(gen->module, LLVMArrayType2(gen->word, 0), name);
        LLVMSetAlignment(symbol, 8);
    }
    return symbol;
}

static LLVMTypeRef function_type(Gen *gen, size_t parameters)
{
    LLVMTypeRef words[] = {gen->word, gen->word, gen->word, gen->word, gen->word};
    return LLVMFunctionType(gen->word, words, parameters, false);
}

Ref ir_call(Gen *gen, Ref callee, size_t count, Ref *arguments)
{
    for (size_t i = 0; i < count; i++)
        arguments[i] = ir_word(gen, arguments[i]);
    return LLVMBuildCall2(gen->builder, function_type(gen, count), callee, arguments, count, "");
}

static LLVMAttributeRef attribute(Gen *gen, const char *name)
{
    return LLVMCreateEnumAttribute(gen->llvm, LLVMGetEnumAttributeKindForName(name, strlen(name)),
                                   0);
}

static bool answers_alike_all_run(enum bpf_func_id helper)
{
    return helper == BPF_FUNC_get_current_pid_tgid || helper == BPF_FUNC_get_current_task ||
           helper == BPF_FUNC_get_current_task_btf || helper == BPF_FUNC_get_smp_processor_id ||
           helper == BPF_FUNC_get_current_uid_gid || helper == BPF_FUNC_get_attach_cookie;
}

Ref ir_helper(Gen *gen, enum bpf_func_id helper, size_t count, Ref *arguments)
{
    Ref call = ir_call(gen, ir_pointer(gen, word(gen, helper)), count, arguments);
    // LLVM merges calls that it believes touch no memory.
    if (answers_alike_all_run(helper))
        LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, attribute(gen, "memory"));
    return call;
}

void ir_dead_helper(Gen *gen, enum bpf_func_id helper)
{
    Ref zero = through_assembly(gen, "$0 = 0", word(gen, 0));
    Block after = ir_if(gen, ir_nonzero(gen, zero));
    ir_helper(gen, helper, 0, NULL);
    ir_end(gen, after);
}

Ref ir_function(Gen *gen, const char *name, size_t parameters)
{
    Ref function = LLVMGetNamedFunction(gen->module, name);
    if (!function) {
        function = LLVMAddFunction(gen->module, name, function_type(gen, parameters));
        LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex, attribute(gen, "nounwind"));
    }
    return function;
}

// A word that can be assigned to, and that LLVM keeps in a register. `initial` may be NULL.
Ref ir_cell(Gen *gen, Ref initial)
{
    Block here = LLVMGetInsertBlock(gen->builder);
    ir_enter(gen, gen->frame->locals);
    Ref cell = LLVMBuildAlloca(gen->builder, gen->word, "");
    ir_enter(gen, here);
    if (initial)
        ir_store(gen, cell, 0, initial);
    return cell;
}

Ref ir_cells(Gen *gen, size_t count)
{
    Ref cells = ir_cell(gen, NULL);
    LLVMSetOperand(cells, 0, word(gen, count));
    return cells;
}

Block ir_block(Gen *gen)
{
    return LLVMAppendBasicBlockInContext(gen->llvm, gen->frame->function, "");
}

void ir_enter(Gen *gen, Block block)
{
    LLVMPositionBuilderAtEnd(gen->builder, block);
}

void ir_return(Gen *gen, Ref value)
{
    LLVMBuildRet(gen->builder, ir_word(gen, value));
    ir_enter(gen, ir_block(gen));
}

void ir_return_if(Gen *gen, Ref condition, Ref value)
{
    Block after = ir_if(gen, condition);
    ir_return(gen, value);
    ir_end(gen, after);
}

void ir_goto(Gen *gen, Block target)
{
    LLVMBuildBr(gen->builder, target);
    ir_enter(gen, ir_block(gen));
}

void ir_goto_if(Gen *gen, Ref condition, Block target)
{
    Block onward = ir_block(gen);
    LLVMBuildCondBr(gen->builder, condition, target, onward);
    ir_enter(gen, onward);
}

Block ir_if(Gen *gen, Ref condition)
{
    Block then = ir_block(gen), after = ir_block(gen);
    LLVMBuildCondBr(gen->builder, condition, then, after);
    ir_enter(gen, then);
    return after;
}

Block ir_if_unlikely(Gen *gen, Ref condition)
{
    enum { ODDS = 10000 };
    Block before = LLVMGetInsertBlock(gen->builder), after = ir_if(gen, condition);
    LLVMTypeRef weight = LLVMInt32TypeInContext(gen->llvm);
    LLVMMetadataRef parts[] = {
        LLVMMDStringInContext2(gen->llvm, "branch_weights", strlen("branch_weights")),
        LLVMValueAsMetadata(LLVMConstInt(weight, 1, false)),
        LLVMValueAsMetadata(LLVMConstInt(weight, ODDS, false)),
    };
    LLVMMetadataRef weights = LLVMMDNodeInContext2(gen->llvm, parts, COUNT_OF(parts));
    LLVMSetMetadata(LLVMGetBasicBlockTerminator(before),
                    LLVMGetMDKindIDInContext(gen->llvm, "prof", strlen("prof")),
                    LLVMMetadataAsValue(gen->llvm, weights));
    return after;
}

Block ir_else(Gen *gen, Block after_then)
{
    Block after = ir_block(gen);
    LLVMBuildBr(gen->builder, after);
    ir_enter(gen, after_then);
    return after;
}

void ir_end(Gen *gen, Block after)
{
    LLVMBuildBr(gen->builder, after);
    ir_enter(gen, after);
}

Loop ir_loop(Gen *gen, uint64_t count)
{
    gen->has_inline_loops = true;
    Loop loop = {ir_block(gen), ir_block(gen), NULL, ir_cell(gen, word(gen, 0))};
    ir_end(gen, loop.head);
    loop.index = ir_load(gen, loop.counter, 0);
    ir_goto_if(gen, ir_isn(gen, LLVMIntUGE, loop.index, count), loop.done);
    return loop;
}

void ir_end_loop(Gen *gen, const Loop *loop)
{
    ir_store(gen, loop->counter, 0, ir_opn(gen, LLVMAdd, loop->index, 1));
    LLVMBuildBr(gen->builder, loop->head);
    ir_enter(gen, loop->done);
}
