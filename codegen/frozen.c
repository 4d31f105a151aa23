// A timer's clause that reads a map and then clears it. Events go on arriving in between, and the
// clear would lose them. So the runtime ends the generation first, waits for its last writer, and
// only then runs the clause, which sees that frozen generation until its clear.
//
// A run that does not reach the clear adds the frozen values back.
#include "codegen/gen.h"

enum { WORDS_THAT_CAN_BE_MAXIMA = 2 };

const Home *frozen_view(Gen *gen, const Map *map)
{
    for (size_t i = 0; i < gen->instance->frozen.count; i++)
        if (gen->instance->frozen.at[i].map == map)
            return gen->views[i];
    return NULL;
}

static Ref frozen_generation(Gen *gen, const MapPlan *plan)
{
    Ref frozen = ir_load_shared(gen, map_header(gen, plan, offsetof(MapHeader, frozen)), 0, 8);
    return ir_opn(gen, LLVMSub, frozen, 1);
}

void frozen_begin(Gen *gen, Unit *unit)
{
    gen->views = (Home **)arena_alloc(gen->arena, gen->instance->frozen.count * sizeof(Home *));
    for (size_t i = 0; i < gen->instance->frozen.count; i++) {
        const MapPlan *plan = map_plan(gen, gen->instance->frozen.at[i].map);
        PUSH(gen->arena, unit->frozen, plan);
        gen->views[i] = gen_home(gen, 8, false);
        ir_store(gen, home_address(gen, gen->views[i]), 0, frozen_generation(gen, plan));
    }
}

Ref frozen_is_in_view(Gen *gen, const Map *map)
{
    if (!frozen_view(gen, map))
        return ir_bool(gen, false);
    return ir_is(gen, LLVMIntEQ, map_generation(gen, map),
                 frozen_generation(gen, map_plan(gen, map)));
}

void frozen_thaw(Gen *gen, const Map *map)
{
    const Home *view = frozen_view(gen, map);
    if (view)
        ir_store(gen, home_address(gen, view), 0, map_current_generation(gen, map_plan(gen, map)));
}

static void add_back(Gen *gen, const Visited *row, const void *data)
{
    const Map *map = data;
    const MapPlan *plan = map_plan(gen, map);
    size_t words = plan->value_size / 8;
    Ref value = gen_temporary(gen, type_array(gen->arena, &type_uint64, words));
    Key key = map_key_from(gen, map, row->key, NOWHERE);
    map_take_value(gen, map, row->place, value, map_copy_stored);

    Block done = ir_block(gen);
    Cell cell = map_hold(gen, &key, done);
    size_t maxima = 0;
    for (; maxima < WORDS_THAT_CAN_BE_MAXIMA && map->value->max_words >> maxima & 1; maxima++)
        cell_max(gen, cell, maxima, ir_load(gen, value, 8 * maxima));

    Loop loop = ir_loop(gen, words - maxima);
    Ref index = ir_opn(gen, LLVMAdd, loop.index, maxima);
    cell_add(gen, cell, index,
             ir_load(gen, ir_index(gen, value, ir_opn(gen, LLVMShl, index, 3)), 0));
    ir_end_loop(gen, &loop);
    table_release(gen, plan, cell.place);
    ir_end(gen, done);
}

void frozen_end(Gen *gen)
{
    EACH (frozen, gen->instance->frozen) {
        if (frozen->is_always_cleared)
            continue;

        Block after = ir_if(gen, frozen_is_in_view(gen, frozen->map));
        Ref generation = map_generation(gen, frozen->map);
        frozen_thaw(gen, frozen->map);
        gen_each_entry(gen, frozen->map, generation, add_back, frozen->map);
        ir_end(gen, after);
    }
}
