// Network addresses, sockets and packets.
#include <arpa/inet.h>

#include "stdlib/stdlib.h"

enum { LARGEST_PACKET = 65535 };

static Expr *check_ntop(Checker *checker, Expr *call)
{
    const Type *address = LAST(call->operands)->type;
    if (call->operands.count > 1 && operand(call, 0)->type->kind != TY_INT)
        return fail(checker, operand(call, 0)->span,
                    "the address family is an integer, such as AF_INET");
    if (address->kind != TY_INT &&
        (address->kind != TY_ARRAY || (address->size != 4 && address->size != 16)))
        return fail(checker, LAST(call->operands)->span,
                    "an address is an integer, or an array of 4 or 16 bytes");
    return call;
}

static void emit_ntop(Gen *gen, Ref destination, const Expr *call)
{
    const Expr *address = LAST(call->operands);
    gen_zero_bytes(gen, destination, call->type->size);
    ir_store(gen, destination, 0,
             call->operands.count > 1 ? gen_word(gen, operand(call, 0))
                                      : word(gen, address->type->size == 16 ? AF_INET6 : AF_INET));
    if (address->type->kind == TY_INT)
        ir_store(gen, destination, 8, ir_wrap(gen, gen_word(gen, address), 32, false));
    else
        gen_into(gen, ir_at(gen, destination, 8), address);
}

static Expr *check_pton(Checker *checker, Expr *call)
{
    const char *text = operand(call, 0)->text;
    bool is_v6 = strchr(text, ':');
    void *bytes = arena_alloc(checker->arena, 16);
    if (inet_pton(is_v6 ? AF_INET6 : AF_INET, text, bytes) != 1)
        return fail(checker, call->span, "'%s' is not an IP address", text);
    call->data = bytes;
    return with_type(call, type_array(checker->arena, &type_uint8, is_v6 ? 16 : 4));
}

static void emit_pton(Gen *gen, Ref destination, const Expr *call)
{
    for (size_t at = 0; at < call->type->size; at += 8)
        ir_store(gen, destination, at, word(gen, ((const uint64_t *)call->data)[at / 8]));
}

static Expr *check_macaddr(Checker *checker, Expr *call)
{
    Expr **source = call->operands.at;
    const Type *bytes = type_array(checker->arena, &type_uint8, 6);
    if (type_is_scalar((*source)->type))
        *source = make_dereference(
            checker,
            convert(checker, *source, type_pointer(checker->arena, bytes, (*source)->type->space)),
            call->span);
    else if ((*source)->type->kind == TY_ARRAY && (*source)->type->size >= bytes->size)
        *source = convert(checker, *source, bytes);
    else
        return fail(checker, call->span, "macaddr() reads six bytes from an array or a pointer");
    return call;
}

static void emit_macaddr(Gen *gen, Ref destination, const Expr *call)
{
    gen_into(gen, destination, operand(call, 0));
    ir_store(gen, destination, 0, ir_wrap(gen, ir_load(gen, destination, 0), 48, false));
}

static Expr *check_bswap(Checker *checker UNUSED, Expr *call)
{
    return with_type(call, type_integer(operand(call, 0)->type->size, false));
}

static Value emit_bswap(Gen *gen, const Expr *call)
{
    return in_register(ir_opn(gen, LLVMLShr,
                              ir_intrinsic(gen, "llvm.bswap", gen_word(gen, operand(call, 0))),
                              64 - 8 * call->type->size),
                       call->type);
}

static Value emit_socket_cookie(Gen *gen, const Expr *call)
{
    Ref socket = require_typed_pointer(gen, call), cookie = ir_cell(gen, word(gen, 0));
    Block after = ir_if(gen, ir_nonzero(gen, socket));
    ir_store(gen, cookie, 0, HELPER(gen, get_socket_cookie, socket));
    ir_end(gen, after);
    return in_register(ir_load(gen, cookie, 0), call->type);
}

// Only the linear part of the packet is copied; the capture file records its full length too.
static Value emit_skboutput(Gen *gen, const Expr *call)
{
    Action *action = gen_action(gen, "packet", call->span);
    action->text = operand(call, 0)->text;
    for (int i = 0; i < 2; i++)
        record_declare(gen, action, &type_uint64, NULL, NULL);
    record_declare(gen, action, type_buffer(gen->arena, LARGEST_PACKET), NULL, NULL);
    Ref skb = gen_word(gen, operand(call, 1)), wanted = gen_word(gen, operand(call, 2)),
        skipped = gen_word(gen, operand(call, 3));
    Ref total = gen_kernel_member(gen, skb, "struct sk_buff", "len", 4);
    Ref linear =
        ir_op(gen, LLVMSub, total, gen_kernel_member(gen, skb, "struct sk_buff", "data_len", 4));
    Ref length =
        ir_op(gen, LLVMSub, ir_choose(gen, ir_is(gen, LLVMIntULT, wanted, linear), wanted, linear),
              skipped);
    length =
        ir_bounded(gen, ir_choose(gen, ir_isn(gen, LLVMIntSLT, length, 0), word(gen, 0), length),
                   LARGEST_PACKET);
    Record record = record_begin(gen, action);
    record_put_word(gen, &record, 0, HELPER0(gen, ktime_get_boot_ns));
    record_put_word(gen, &record, 1, ir_op(gen, LLVMSub, total, skipped));
    ir_store(gen, record.memory, action->fixed_size, length);
    Ref result = HELPER(
        gen, probe_read_kernel, ir_at(gen, record.memory, action->fixed_size + 8), length,
        ir_op(gen, LLVMAdd, gen_kernel_member(gen, skb, "struct sk_buff", "data", 8), skipped));
    record.size = ir_opn(gen, LLVMAdd, length, action->fixed_size + 8);
    record_send(gen, &record);
    return in_register(result, call->type);
}

static const Type inet = {.kind = TY_OPAQUE, .size = 24, .name = "inet"},
                  mac = {.kind = TY_OPAQUE, .size = 8, .name = "macaddr"};

static const Builtin rows[] = {
    {"ntop", "ntop([family, ]address)", "An IPv4 or IPv6 address, for printing.", "r?r", &inet,
     .check = check_ntop, .emit_into = emit_ntop},
    {"pton", "pton(text)", "The bytes of an IPv4 or IPv6 address.", "S", .check = check_pton,
     .emit_into = emit_pton},
    {"macaddr", "macaddr(bytes)", "A MAC address, for printing.", "r", &mac, .check = check_macaddr,
     .emit_into = emit_macaddr},
    {"bswap", "bswap(n)", "The integer with its bytes reversed.", "i", .check = check_bswap,
     .emit = emit_bswap},
    {"socket_cookie", "socket_cookie(sock)",
     "The number that identifies a socket. For fentry, fexit, rawtracepoint and iter.", "p",
     &type_uint64, .emit = emit_socket_cookie},
    {"skboutput", "skboutput(file, skb, length, offset)",
     "Writes the linear part of a packet to a pcap file, as raw IP. Returns 0 or an error.", "Spii",
     &type_int32, .emit = emit_skboutput},
};

FAMILY(network, "Networking", rows);
