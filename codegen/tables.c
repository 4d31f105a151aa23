// Calls to the operations of bpf/table.c, and the addresses of the places that they return.
#include "codegen/gen.h"

// A clause with more may need the stack for them.
enum { MOST_VARIABLES_BESIDE_REQUEST = 6 };

// A program can be 8 calls deep. Inside this many loops, that leaves room for one round of steps.
enum { DEEPEST_LOOP = 5 };

static bool request_is_in_scratch(Gen *gen)
{
    return !gen->frame->request && (gen->frame->outer || gen->instance->has_loops ||
                                    gen->instance->variables.count > MOST_VARIABLES_BESIDE_REQUEST);
}

Ref table_request_room(Gen *gen)
{
    if (request_is_in_scratch(gen))
        return ir_at(gen, gen_scratch(gen), SCRATCH_REQUEST);
    if (!gen->frame->request)
        gen->frame->request = ir_cells(gen, sizeof(TableRequest) / 8);
    return gen->frame->request;
}

// Linux 6.1 wants all of a request on the stack written before it is passed.
Ref table_request(Gen *gen)
{
    Frame *frame = gen->frame;
    Ref request = table_request_room(gen);
    if (request_is_in_scratch(gen) || frame->request_is_cleared || frame->is_on_rare_path)
        return request;

    Block here = LLVMGetInsertBlock(gen->builder);
    ir_enter(gen, frame->locals);
    gen_zero_bytes(gen, request, sizeof(TableRequest));
    ir_enter(gen, here);
    frame->request_is_cleared = true;
    return request;
}

void table_begin_rare_path(Gen *gen)
{
    gen->frame->is_on_rare_path = true;
    if (!request_is_in_scratch(gen))
        gen_zero_bytes(gen, table_request_room(gen), sizeof(TableRequest));
}

void table_end_rare_path(Gen *gen)
{
    gen->frame->is_on_rare_path = false;
}

static Ref operation_of(Gen *gen, const MapPlan *plan, const char *name, const char *suffix)
{
    const char *symbol =
        arena_printf(gen->arena, TABLE_SYMBOL "%s%s.%zu", name, suffix, plan->code);
    return ir_function(gen, symbol, 2);
}

Ref table_ask(Gen *gen, const MapPlan *plan, TableCall call)
{
    Ref request = table_request(gen);
    if (call.key)
        gen_copy_bytes(gen, request, call.key, 8ULL * plan->key_words);
    if (call.value)
        ir_store(gen, request, offsetof(TableRequest, value), call.value);
    if (call.entry)
        ir_store_sized(gen, request, offsetof(TableRequest, entry), call.entry, sizeof(TablePlace));

    Ref goes_on = CALL(gen, operation_of(gen, plan, call.operation, ""), request,
                       word(gen, plan->header_offset | call.flags));
    Block done = ir_if(gen, ir_nonzero(gen, goes_on));
    const char *rest = gen->frame->depth < DEEPEST_LOOP ? "_rest" : "_round";
    CALL(gen, operation_of(gen, plan, call.operation, rest), request, word(gen, true));
    ir_end(gen, done);
    return ir_load_sized(gen, request, offsetof(TableRequest, entry), sizeof(TablePlace));
}

Ref table_answer(Gen *gen)
{
    return ir_load(gen, table_request(gen), offsetof(TableRequest, value));
}

void table_release(Gen *gen, const MapPlan *plan, Ref place)
{
    if (plan->class == MAP_RECYCLING)
        table_ask(gen, plan, (TableCall){.operation = "release", .entry = place});
}

Ref table_address(Gen *gen, const MapPlan *plan, const Pool *pool, Ref place, Block missing)
{
    size_t size = 8ULL * pool->entry_words;
    Ref address = ir_cell(gen, NULL);
    ir_goto_if(gen, ir_not(gen, place), missing);

    Block done = ir_if(gen, ir_not(gen, ir_opn(gen, LLVMAnd, place, PLACE_IS_PAGED)));
    Ref offset = ir_bounded(gen, ir_opn(gen, LLVMShl, place, 3), plan->end - size);
    ir_store(gen, address, 0, ir_index(gen, storage_data(gen, plan->heap.cells), offset));

    done = ir_else(gen, done);
    Ref number = table_request(gen); // which is over, and has room for the page's number
    ir_store(gen, number, 0,
             ir_opn(gen, LLVMLShr, ir_opn(gen, LLVMXor, place, PLACE_IS_PAGED), PLACE_OFFSET_BITS));
    Ref page = HELPER(gen, map_lookup_elem, storage_map(gen, plan->heap.pages), number);
    ir_goto_if(gen, ir_not(gen, page), missing);
    offset = ir_opn(gen, LLVMShl, ir_opn(gen, LLVMAnd, place, (1 << PLACE_OFFSET_BITS) - 1), 3);
    offset = ir_bounded(gen, offset, plan->heap.page_bytes - size);
    ir_store(gen, address, 0, ir_index(gen, ir_pointer(gen, page), offset));
    ir_end(gen, done);
    return ir_pointer(gen, ir_load(gen, address, 0));
}

// Makes an entry with a zero value and, beside a digest, the key itself.
static Ref new_entry(Gen *gen, const Key *key, TableCall add, Block failed)
{
    const MapPlan *plan = key->plan;
    Ref place = table_ask(gen, plan,
                          (TableCall){.operation = "new", .flags = add.flags, .value = add.value});
    Ref entry = table_address(gen, plan, &plan->header->entries, place, failed);

    if (plan->class == MAP_RECYCLING && !(plan->traits & TABLE_HAS_BOXES))
        gen_zero_bytes(gen, ir_at(gen, entry, plan->value_offset), plan->value_size);
    if (plan->has_digest)
        gen_copy(gen, ir_at(gen, entry, plan->key_offset), key->whole, plan->key);
    return place;
}

Ref table_obtain(Gen *gen, const Key *key, uint64_t flags, Ref value)
{
    TableCall add = {.operation = "add", .flags = flags, .key = key->words, .value = value};
    Ref found = table_ask(gen, key->plan, add);
    if (!(key->plan->traits & TABLE_IS_FILLED))
        return found;

    Ref place = ir_cell(gen, found);
    Block done = ir_if(gen, ir_isn(gen, LLVMIntEQ, found, PLACE_TO_BE_FILLED));
    ir_store(gen, place, 0, word(gen, 0));
    add.entry = new_entry(gen, key, add, done);
    add.flags |= REQUEST_HAS_SPARE;
    ir_store(gen, place, 0, table_ask(gen, key->plan, add));
    ir_end(gen, done);
    return ir_load(gen, place, 0);
}
