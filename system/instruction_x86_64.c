// Decodes x86 instructions with Zydis.
#include <Zydis/Zydis.h>

#include "base/library.h"
#include "system/instruction.h"

#define FUNCTIONS(X) \
    X(ZydisDecoderInit) X(ZydisDecoderDecodeFull) X(ZydisRegisterGetLargestEnclosing)

enum { DWARF_XMM0 = 17 };

struct Decoder {
    struct {
        FUNCTIONS(LIBRARY_POINTER)
    } zydis;
    ZydisDecoder wide, narrow;
};

typedef struct {
    ZydisDecodedInstruction head;
    ZydisDecodedOperand operands[ZYDIS_MAX_OPERAND_COUNT];
} Decoded;

Decoder *decoder_new(Arena *arena, const char **problem)
{
    Decoder *decoder = arena_alloc(arena, sizeof *decoder);
    const char *names[] = {FUNCTIONS(LIBRARY_NAME) NULL};
    *problem = library_load(ZYDIS_LIBRARY, names, &decoder->zydis);
    if (*problem)
        return NULL;

    decoder->zydis.ZydisDecoderInit(&decoder->wide, ZYDIS_MACHINE_MODE_LONG_64,
                                    ZYDIS_STACK_WIDTH_64);
    decoder->zydis.ZydisDecoderInit(&decoder->narrow, ZYDIS_MACHINE_MODE_LEGACY_32,
                                    ZYDIS_STACK_WIDTH_32);
    return decoder;
}

static int dwarf_number(const Decoder *decoder, ZydisRegister part)
{
    // In the processor's order: ax, cx, dx, bx, sp, bp, si, di.
    static const int first_eight[] = {0, 2, 1, 3, 7, 6, 4, 5};

    ZydisRegister whole =
        decoder->zydis.ZydisRegisterGetLargestEnclosing(ZYDIS_MACHINE_MODE_LONG_64, part);
    if (whole >= ZYDIS_REGISTER_RAX && whole <= ZYDIS_REGISTER_RDI)
        return first_eight[whole - ZYDIS_REGISTER_RAX];
    if (whole >= ZYDIS_REGISTER_R8 && whole <= ZYDIS_REGISTER_R15)
        return 8 + (int)(whole - ZYDIS_REGISTER_R8);
    if (whole >= ZYDIS_REGISTER_ZMM0 && whole <= ZYDIS_REGISTER_ZMM15)
        return DWARF_XMM0 + (int)(whole - ZYDIS_REGISTER_ZMM0);
    return NO_REGISTER;
}

static Operand convert_operand(const Decoder *decoder, const ZydisDecodedOperand *raw)
{
    Operand operand = {.base = NO_REGISTER, .size = raw->size / 8};

    if (raw->type == ZYDIS_OPERAND_TYPE_REGISTER) {
        bool is_high_byte =
            raw->reg.value >= ZYDIS_REGISTER_AH && raw->reg.value <= ZYDIS_REGISTER_BH;
        operand.kind = OPERAND_REGISTER;
        if (!is_high_byte)
            operand.base = dwarf_number(decoder, raw->reg.value);
    } else if (raw->type == ZYDIS_OPERAND_TYPE_MEMORY) {
        operand.kind = OPERAND_MEMORY;
        operand.base = dwarf_number(decoder, raw->mem.base);
        operand.value = raw->mem.disp.value;
        operand.is_plain = raw->mem.index == ZYDIS_REGISTER_NONE &&
                           raw->mem.segment != ZYDIS_REGISTER_FS &&
                           raw->mem.segment != ZYDIS_REGISTER_GS;
    } else if (raw->type == ZYDIS_OPERAND_TYPE_IMMEDIATE) {
        operand.kind = OPERAND_CONSTANT;
        operand.value = raw->imm.value.s;
    }
    return operand;
}

static Flow flow_of(const ZydisDecodedInstruction *head)
{
    switch (head->mnemonic) {
    case ZYDIS_MNEMONIC_CALL:
        return FLOW_CALL;
    case ZYDIS_MNEMONIC_RET:
        return FLOW_RETURN;
    case ZYDIS_MNEMONIC_JMP:
        return FLOW_JUMP;
    case ZYDIS_MNEMONIC_UD0:
    case ZYDIS_MNEMONIC_UD1:
    case ZYDIS_MNEMONIC_UD2:
    case ZYDIS_MNEMONIC_INT3:
    case ZYDIS_MNEMONIC_HLT:
        return FLOW_STOP;
    default:
        if (head->meta.category == ZYDIS_CATEGORY_COND_BR && head->raw.imm[0].is_relative)
            return FLOW_BRANCH;
        return FLOW_NEXT;
    }
}

static Effect effect_of(const ZydisDecodedInstruction *head, Instruction *instruction)
{
    switch (head->mnemonic) {
    case ZYDIS_MNEMONIC_NOP:
    case ZYDIS_MNEMONIC_ENDBR64:
        return EFFECT_NONE;
    case ZYDIS_MNEMONIC_MOV:
    case ZYDIS_MNEMONIC_MOVZX:
    case ZYDIS_MNEMONIC_MOVSX:
    case ZYDIS_MNEMONIC_MOVSXD:
    case ZYDIS_MNEMONIC_MOVD:
    case ZYDIS_MNEMONIC_MOVQ:
    case ZYDIS_MNEMONIC_MOVSS:
    case ZYDIS_MNEMONIC_MOVAPS:
    case ZYDIS_MNEMONIC_MOVUPS:
    case ZYDIS_MNEMONIC_MOVDQA:
    case ZYDIS_MNEMONIC_MOVDQU:
        return EFFECT_COPY;
    case ZYDIS_MNEMONIC_MOVSD: // also the name of a string instruction
        return head->operand_count_visible == 2 ? EFFECT_COPY : EFFECT_OTHER;
    case ZYDIS_MNEMONIC_LEA:
        return EFFECT_ADDRESS;
    case ZYDIS_MNEMONIC_ADD:
        return EFFECT_ADD;
    case ZYDIS_MNEMONIC_SUB:
        if (instruction->from.kind != OPERAND_CONSTANT)
            return EFFECT_OTHER;
        instruction->from.value = -instruction->from.value;
        return EFFECT_ADD;
    case ZYDIS_MNEMONIC_AND:
        return instruction->from.kind == OPERAND_CONSTANT ? EFFECT_MASK : EFFECT_OTHER;
    case ZYDIS_MNEMONIC_PUSH:
        return EFFECT_PUSH;
    default:
        return EFFECT_OTHER;
    }
}

// The kernel refuses these prefixes and instructions, but says so only if the file is mapped at the
// time. It takes a VEX or EVEX opcode for the one-byte instruction of the same number, so that it
// would emulate `vpbroadcastb` as a branch.
static bool is_unprobeable(const ZydisDecodedInstruction *head, Flow flow)
{
    enum { ES = 0x26, CS = 0x2e, SS = 0x36, DS = 0x3e, LOCK = 0xf0 };

    for (int i = 0; i < head->raw.prefix_count; i++) {
        uint8_t prefix = head->raw.prefixes[i].value;
        if (prefix == ES || prefix == CS || prefix == SS || prefix == DS || prefix == LOCK)
            return true;
    }
    return head->encoding != ZYDIS_INSTRUCTION_ENCODING_LEGACY || flow == FLOW_STOP ||
           head->meta.category == ZYDIS_CATEGORY_INTERRUPT ||
           head->meta.category == ZYDIS_CATEGORY_IO;
}

static uint64_t register_bit(const Decoder *decoder, ZydisRegister part)
{
    int number = dwarf_number(decoder, part);
    return number == NO_REGISTER ? 0 : 1ULL << number;
}

// Compilers push any register to align the stack, and clear one by combining it with itself.
static bool ignores_what_it_reads(const Decoded *raw)
{
    const ZydisDecodedOperand *operands = raw->operands;
    if (raw->head.mnemonic == ZYDIS_MNEMONIC_NOP || raw->head.mnemonic == ZYDIS_MNEMONIC_PUSH)
        return true;

    bool cancels = raw->head.mnemonic == ZYDIS_MNEMONIC_XOR ||
                   raw->head.mnemonic == ZYDIS_MNEMONIC_SUB ||
                   raw->head.mnemonic == ZYDIS_MNEMONIC_SBB;
    return cancels && operands[0].type == ZYDIS_OPERAND_TYPE_REGISTER &&
           operands[1].type == ZYDIS_OPERAND_TYPE_REGISTER &&
           operands[0].reg.value == operands[1].reg.value;
}

static void note_operand(const Decoder *decoder, const ZydisDecodedOperand *raw,
                         Instruction *instruction)
{
    if (raw->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && raw->imm.is_relative)
        instruction->target = instruction->end + raw->imm.value.u;
    else if (raw->type == ZYDIS_OPERAND_TYPE_IMMEDIATE && !instruction->reference)
        instruction->reference = raw->imm.value.u;

    if (raw->type == ZYDIS_OPERAND_TYPE_MEMORY && raw->mem.base == ZYDIS_REGISTER_RIP)
        instruction->reference = instruction->end + raw->mem.disp.value;
    if (raw->type == ZYDIS_OPERAND_TYPE_MEMORY && raw->mem.base == ZYDIS_REGISTER_NONE)
        instruction->reference = raw->mem.disp.value;

    if (raw->type == ZYDIS_OPERAND_TYPE_MEMORY)
        instruction->read |=
            register_bit(decoder, raw->mem.base) | register_bit(decoder, raw->mem.index);
    if (raw->type == ZYDIS_OPERAND_TYPE_REGISTER && raw->actions & ZYDIS_OPERAND_ACTION_MASK_READ)
        instruction->read |= register_bit(decoder, raw->reg.value);

    if (!(raw->actions & ZYDIS_OPERAND_ACTION_MASK_WRITE))
        return;
    int number = NO_REGISTER;
    if (raw->type == ZYDIS_OPERAND_TYPE_REGISTER)
        number = dwarf_number(decoder, raw->reg.value);
    if (number != NO_REGISTER)
        instruction->written |= 1ULL << number;
    if (raw->type == ZYDIS_OPERAND_TYPE_MEMORY || (number != NO_REGISTER && number < DWARF_XMM0))
        instruction->changes_no_integer = false;
}

bool decode(const Decoder *decoder, bool is_32_bit, const void *bytes, size_t size,
            uint64_t address, Instruction *instruction)
{
    Decoded raw;
    const ZydisDecoder *mode = is_32_bit ? &decoder->narrow : &decoder->wide;
    if (ZYAN_FAILED(
            decoder->zydis.ZydisDecoderDecodeFull(mode, bytes, size, &raw.head, raw.operands)))
        return false;

    Flow flow = flow_of(&raw.head);
    *instruction = (Instruction){
        .address = address,
        .end = address + raw.head.length,
        .flow = flow,
        .is_unprobeable = is_unprobeable(&raw.head, flow),
        .changes_no_integer = flow == FLOW_NEXT,
    };
    for (int i = 0; i < raw.head.operand_count; i++)
        note_operand(decoder, &raw.operands[i], instruction);
    if (ignores_what_it_reads(&raw))
        instruction->read = 0;

    for (int i = 0; i < raw.head.operand_count_visible && i < 2; i++) {
        bool is_written = !i && raw.operands[i].actions & ZYDIS_OPERAND_ACTION_MASK_WRITE;
        Operand *operand = is_written ? &instruction->to : &instruction->from;
        *operand = convert_operand(decoder, &raw.operands[i]);
    }
    instruction->effect = effect_of(&raw.head, instruction);
    return true;
}
