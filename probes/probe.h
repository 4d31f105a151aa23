// Providers turn a probe as written into sites, and say where each site's arguments live.
// Mechanisms attach a loaded program to sites. Neither knows anything of the language or LLVM.
#pragma once

#include <linux/bpf.h>

#include "base/diag.h"
#include "system/exits.h"

typedef struct Provider Provider;
typedef struct Mechanism Mechanism;
typedef struct Attacher Attacher;

typedef struct {
    Parameters parameters, locals;
    const char *problem; // why there are no named parameters
    const char *advice;  // what to try when a name is not among them
} Signature;

// A site's cookie holds the numbers of its two names, `probe` and then `func`. Above them, a link
// adds the roles of the point that it is at.
enum { COOKIE_NAME_BITS = 28, COOKIE_ROLES_SHIFT = 2 * COOKIE_NAME_BITS };

// The index of `sarg0`, which is on the stack however many arguments are in registers.
enum { FIRST_STACK_ARGUMENT = 64 };

typedef struct {
    const Provider *provider;
    const Mechanism *mechanism;
    const char *probe;    // the value of `probe`
    const char *listed;   // what `-l` shows, if not that
    const char *function; // the value of `func`, and what a default line calls the site
    const char *module, *path;
    Binary *binary;
    uint64_t address, offset, semaphore;
    uint64_t number;     // a period, signal, syscall or id, as the mechanism needs it
    const void *detail;  // the provider's own
    bool is_exact;       // named without a wildcard
    bool name_is_shared; // with another function, so that BTF cannot tell which one it describes

    unsigned needs; // NEED_*, whatever the clause does

    // In a user program.
    uint64_t
        function_start; // if the site is that function's entry, which can be a little further on
    Points points;      // of a return probe
    bool is_go;
    bool has_late_semaphore; // the kernel finds it only once the process has relocated the file

    const char *label;
    Span span;
    uint64_t cookie;
    const Signature *signature;
} Site;

typedef VEC(Site *) Sites;

typedef struct {
    System *system;
    Arena *arena;
    pid_t pid; // from -p, or 0
    bool unsafe, listing, has_child;

    // About the probe in hand.
    const Provider *provider;
    Strings parts; // between the colons, after the provider
    bool is_exact;
    Sites sites;
    const char *error;          // the probe is malformed, or the kernel lacks the provider
    const char *missing, *hint; // why nothing matched
    const char *warning;
    Strings left_out; // why, for each match of a wildcard that cannot be probed
} Finder;

// What a clause turned out to need from the place where it runs.
enum {
    NEED_ARGUMENTS = 1 << 0,
    NEED_REGISTERS = 1 << 1,
    NEED_TASK = 1 << 2,       // the task or CPU that was interrupted
    NEED_CONTEXT = 1 << 3,    // the raw context, or the kernel stack
    NEED_ENTRY = 1 << 4,      // something from the entry of a function that is returning
    NEED_EVERY_TASK = 1 << 5, // since it applies the filters itself
};

typedef enum {
    TRIGGER_EVENT,
    TRIGGER_ITERATOR,
    TRIGGER_TIMER, // sonde itself runs the rest
    TRIGGER_SIGNAL,
    TRIGGER_BEGIN,
    TRIGGER_END,
    TRIGGER_TEST,
    TRIGGER_BENCH,
} Trigger;

static inline bool is_begin_or_end(Trigger trigger)
{
    return trigger == TRIGGER_BEGIN || trigger == TRIGGER_END;
}

// An iterator runs only when it is read, and visits every object even after exit().
static inline bool fires_while_live(Trigger trigger)
{
    return trigger <= TRIGGER_SIGNAL && trigger != TRIGGER_ITERATOR;
}

// Which programs can never run inside one another on a CPU.
typedef enum {
    EXCLUDES_ITSELF,
    EXCLUDES_TRACING, // the kernel runs one kprobe, tracepoint or perf event program at a time
    EXCLUDES_LOOSELY, // can be preempted; so far the kernel then skips it, but does not promise to
    EXCLUDES_NOTHING, // can be preempted, even by itself
} Exclusion;

typedef enum {
    COOKIE_FROM_LOAD, // the program is loaded once for each site
    COOKIE_FROM_LINK,
    COOKIE_FROM_SYSCALL, // one program sees every syscall, and looks its number up
} CookieSource;

struct Mechanism {
    enum bpf_prog_type program_type;
    int attach_type;
    Trigger trigger;
    Exclusion exclusion;
    CookieSource cookie;
    bool has_registers;     // the context starts with a struct pt_regs
    bool has_typed_context; // the verifier knows the kernel types of the context's pointers
    bool is_multi;          // one link serves many sites
    bool filters_perf;      // unless the program returns 1, other perf users lose the event
    bool binds_to_process;  // with -p, the kernel does the filtering
    bool has_points;        // it probes a site's `points`, and tells the program their roles
    bool is_return, is_session;
    bool newest_first;      // of two programs on one site, the one attached later runs first
    const Mechanism *entry; // catches the entry, for a return probe that needs it

    // A mechanism that suits the clause better than this one, or NULL. `siblings` is the number
    // of the clause's sites that use this mechanism.
    const Mechanism *(*replacement)(System *system, const Site *site, unsigned needs,
                                    size_t siblings);
    // For programs that are loaded against a target. `*owner` is a descriptor to close, or 0.
    uint32_t (*target)(System *system, const Site *site, int *owner, bool *is_program);
    // Returns 0 or a negative errno.
    int (*attach)(Attacher *attacher, int program, Site *const *sites, size_t count);
};

static inline bool is_preemptible(const Mechanism *mechanism)
{
    return mechanism->exclusion >= EXCLUDES_LOOSELY;
}

struct Provider {
    const char *name;
    const char *aliases; // separated by spaces
    const char *forms;   // for messages and help
    size_t least_parts, most_parts;
    bool is_listed;    // by `-l` with no provider
    bool has_function; // `func` means something
    bool has_no_event; // fires for no particular process, so -p and its like do not filter it
    bool context_is_arguments; // `ctx` is another word for `args`
    bool has_integer_result;   // scripts expect `retval` to be a 64-bit integer

    void (*find)(Finder *finder);
    void (*describe)(System *system, Arena *arena, const Site *site, Signature *signature);
    // `argN` and `retval`. A NULL type means that there is none, and so does a void result.
    Parameter (*argument)(System *system, Arena *arena, const Site *site, size_t index);
    Parameter (*result)(System *system, Arena *arena, const Site *site);
    // A value that must be non-zero for the clause to run; or the syscall's number.
    Parameter (*selector)(System *system, Arena *arena, const Site *site);
};

extern const Provider *const providers[];
extern const size_t provider_count;

const Provider *provider_named(const char *name);
// Splits a probe at its colons, outside quotes, and removes the quotes.
Strings probe_split(Arena *arena, const char *text);
// Finds the sites of one probe. One with no provider is a kprobe, unless the finder is listing.
void probe_find(Finder *finder, const char *text);
const Signature *site_signature(System *system, Arena *arena, Site *site);

// For providers.
Site *finder_add_named(Finder *finder, const Mechanism *mechanism, const char *function,
                       const char *probe);
// The format gives what follows the provider's name.
Site *finder_add(Finder *finder, const Mechanism *mechanism, const char *function,
                 const char *format, ...) PRINTF_LIKE(4, 5);
// The part at `index`, counted from the end if negative; "*" if there is none.
const char *finder_part(const Finder *finder, int index);
// Splits `function+offset`. Returns the text from the plus sign on, which may be empty.
const char *finder_take_offset(Finder *finder, const char **function, uint64_t *offset);
Parameter register_argument(System *system, Arena *arena, const Site *site, size_t index);
// The result register, of a function whose type is not known.
Parameter register_result(System *system, Arena *arena);
void save_at_entry(const Site *site, Parameters *parameters);
