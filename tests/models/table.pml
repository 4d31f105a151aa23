/* The protocol of bpf/table.c, for spin to check under every interleaving.
 *
 * All keys share one chain, and there are so few entries that they are reused at once. Each
 * statement is one access to shared memory. An `atomic` is one locked instruction, or accesses whose
 * order makes no difference. The inlines have
 * the names of the C functions. Counts, evictions, pages and giving up are left out.
 *
 * `truth` is which keys the map should hold, changed at each operation's decisive instruction.
 *
 * -DSCENE=n picks what the CPUs do. -DNO_HOLDS updates through a bare pointer, as with the kernel's
 * hash; -DNO_TAGS takes the tags off links. Both must be found wrong.
 */
#define HEAD 0
#define FREE_LIST 1
#define FIRST 2
#define PLACES 7
#define KEYS 4

/* A link is one word, which a swap compares whole. */
#define NEXT(link) ((link) & 7)
#define MARKED 8
#ifdef NO_TAGS
#define RELINK(link, next) (next)
#else
#define RELINK(link, next) ((((link) | 15) + 1) | (next))
#endif

short link[PLACES];
byte holders[PLACES], incarnation[PLACES], key[PLACES], box[PLACES], half[PLACES], other_half[PLACES];
bool is_free[PLACES];
byte used = FIRST;

/* Key 1 is stale once `is_cleared`, as a key of an ended generation is. */
bool is_cleared;
#define IS_STALE(k) (is_cleared && (k) == 1)

bool truth[KEYS];
byte changes[KEYS]; /* of each key's truth */
byte finished;

inline release(place) {
    freed = place;
    do
    :: freed == 0 -> break
    :: else ->
        atomic { assert(holders[freed] > 0); holders[freed]--; ok = !holders[freed] && !is_free[freed];
                 then = incarnation[freed] }
        atomic {
            ok = ok && !holders[freed] && !is_free[freed] && incarnation[freed] == then;
            if :: ok -> is_free[freed] = true; incarnation[freed]++ :: else fi;
            then = 0
        }
        if
        :: ok ->
            atomic { garbage = box[freed]; box[freed] = 0 }
            do
            :: first = link[FREE_LIST];
               link[freed] = RELINK(link[freed], NEXT(first)) | MARKED;
               atomic { if :: link[FREE_LIST] == first -> link[FREE_LIST] = RELINK(first, freed); first = 0; break
                           :: else -> first = 0 fi }
            od;
            atomic { freed = garbage; garbage = 0; ok = false }
        :: else -> freed = 0
        fi
    od
}

inline take(place, count) {
    do
    :: first = link[FREE_LIST];
       if
       :: NEXT(first) == 0 ->
           atomic { assert(used < PLACES); place = used; used++; holders[place] = count; first = 0 }
           break
       :: else ->
           then = NEXT(link[NEXT(first)]);
           atomic { ok = link[FREE_LIST] == first;
                    if :: ok -> link[FREE_LIST] = RELINK(first, then); place = NEXT(first) :: else fi;
                    first = 0; then = 0 }
           if
           :: ok -> atomic { assert(is_free[place]); is_free[place] = false; holders[place] = holders[place] + count;
                             ok = false }
                    break
           :: else
           fi
       fi
    od
}

inline unlink() {
    atomic {
        ok = link[previous] == seen;
        if
        :: ok -> seen = RELINK(seen, NEXT(its_link)); link[previous] = seen;
                 if :: previous == HEAD -> head_seen = seen :: else fi
        :: else
        fi
    }
}

/* Leaves the entry in `entry`, or 0. A key of 0 purges the chain. */
inline search(wanted) {
    do
    :: atomic { previous = HEAD; seen = link[HEAD]; head_seen = seen }
       do
       :: atomic { entry = NEXT(seen); its_link = link[entry]; its_incarnation = incarnation[entry] }
          if :: entry == 0 -> break :: else fi;
          its_key = key[entry];
          if :: link[previous] != seen -> entry = PLACES; break :: else fi;
          if
          :: its_link & MARKED ->
              unlink();
              if :: ok -> release(entry) :: else -> entry = PLACES; break fi
          :: else ->
              if
              :: IS_STALE(its_key) ->
                  atomic { if :: link[entry] == its_link -> link[entry] = RELINK(its_link, NEXT(its_link)) | MARKED;
                                                           truth[key[entry]] = false; changes[key[entry]]++
                              :: else fi }
              :: else ->
                  if :: its_key == wanted -> break :: else -> atomic { previous = entry; seen = its_link } fi
              fi
          fi
       od;
       if :: entry != PLACES -> break :: else fi
    od
}

/* A key is absent, or there, only if it was so at some moment of the search. */
#define MAY_BE(k, there) (truth[k] == (there) || changes[k] != changes_before)

inline hold() {
#ifdef NO_HOLDS
    is_held = true
#else
    atomic { holders[entry]++; is_held = incarnation[entry] == its_incarnation }
    if :: !is_held -> release(entry) :: else fi
#endif
}

inline let_go() {
#ifdef NO_HOLDS
    skip
#else
    release(entry)
#endif
}

/* With a `new_box`, the value is assigned. Otherwise it is updated in place. */
inline add(k) {
    do
    :: search(k);
       if
       :: entry ->
           hold();
           if
           :: is_held ->
               atomic { assert(key[entry] == k); if :: new_box -> old_box = box[entry]; box[entry] = new_box :: else fi }
               let_go();
               release(old_box);
               if :: spare -> atomic { box[spare] = 0; holders[spare]-- }; release(spare) :: else fi;
               break
           :: else
           fi
       :: else ->
           if :: !spare -> take(spare, 2) :: else fi;
           atomic { key[spare] = k; box[spare] = new_box }
           link[spare] = RELINK(link[spare], NEXT(head_seen));
           atomic {
               ok = link[HEAD] == head_seen;
               if :: ok -> link[HEAD] = RELINK(head_seen, spare); assert(!truth[k]); truth[k] = true; changes[k]++
                  :: else fi
           }
           if :: ok -> release(spare); break :: else fi
       fi
    od;
    atomic { spare = 0; new_box = 0; old_box = 0 }
}

inline erase(k) {
    changes_before = changes[k];
    do
    :: search(k);
       if :: !entry -> assert(MAY_BE(k, false)); break :: else fi;
       atomic {
           ok = link[entry] == its_link;
           if :: ok -> link[entry] = RELINK(its_link, NEXT(its_link)) | MARKED;
                       assert(key[entry] == k && truth[k]); truth[k] = false; changes[k]++
              :: else fi
       }
       if
       :: ok -> unlink();
                if :: ok -> release(entry) :: else -> search(0) fi;
                break
       :: else
       fi
    od
}

inline find(k) {
    changes_before = changes[k];
    search(k);
    assert(MAY_BE(k, entry != 0))
}

inline assign(k, value) {
    take(new_box, 1);
    half[new_box] = value;
    other_half[new_box] = value;
    add(k)
}

/* The values of key k are 10k and up. */
inline read_box(k) {
    do
    :: search(k);
       if :: entry -> hold() :: else -> break fi;
       if :: is_held -> break :: else fi
    od;
    if
    :: entry ->
        do
        :: old_box = box[entry];
           holders[old_box]++;
           if :: box[entry] == old_box -> break :: else -> release(old_box) fi
        od;
        let_go();
        its_key = half[old_box];
        assert(other_half[old_box] == its_key && its_key / 10 == k);
        release(old_box)
    :: else
    fi
}

#define REQUEST \
    short seen, head_seen, its_link, first; \
    byte previous, entry, its_incarnation, its_key, spare, freed, garbage, then, new_box, old_box, changes_before; \
    bool ok, is_held

proctype first_cpu() {
    REQUEST;
#if SCENE == 1 /* an update, while its key is deleted and another added */
    add(1); add(1)
#elif SCENE == 2 /* both add one key and delete it, beside another */
    add(2); erase(2)
#elif SCENE == 3 /* neighbours are deleted, and searched past */
    erase(2); find(1)
#elif SCENE == 4 /* a value of several words is read while it is replaced and deleted */
    read_box(1)
#elif SCENE == 5 /* an update, while its generation ends and is swept */
    add(1); find(2)
#endif
    finished++
}

proctype second_cpu() {
    REQUEST;
#if SCENE == 1
    erase(1); add(2)
#elif SCENE == 2
    add(2); erase(2); add(3)
#elif SCENE == 3
    erase(3); add(2); erase(2)
#elif SCENE == 4
    assign(1, 11); assign(1, 12); erase(1); assign(2, 20)
#elif SCENE == 5
    is_cleared = true; add(2); erase(2); add(3)
#endif
    finished++
}

init {
    REQUEST;
    atomic {
#if SCENE == 4
        assign(1, 10);
#else
        add(1);
#endif
#if SCENE == 3
        add(2); add(3);
#endif
        run first_cpu(); run second_cpu()
    }
    finished == 2;

    /* The chain has each true key once, and every other entry is free: none has leaked. */
    atomic {
        search(0);
        entry = NEXT(link[HEAD]);
        do
        :: entry -> assert(truth[key[entry]] && holders[entry] == 1 && !is_free[entry]);
                    truth[key[entry]] = false; spare = spare + 1 + (box[entry] != 0); entry = NEXT(link[entry])
        :: else -> break
        od;
        entry = NEXT(link[FREE_LIST]);
        do
        :: entry -> assert(is_free[entry] && !holders[entry]); spare++; entry = NEXT(link[entry])
        :: else -> break
        od;
        assert(!truth[1] && !truth[2] && !truth[3] && spare == used - FIRST)
    }
}
