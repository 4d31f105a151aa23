// The type model, shared by scripts, BTF, DWARF and the runtime's renderer.
//
// Values have two layouts. Members of C structs and arrays lie as C has them. Everything else
// (variables, tuples, keys, records) uses slots: each value starts on an 8-byte boundary and every
// integer fills 64 bits, so widening an integer never moves data.
#pragma once

#include "base/arena.h"

typedef enum {
    TY_POISON, // the type of an expression that was already reported, or is not known yet
    TY_VOID,
    TY_BOOL,
    TY_INT, // enums too
    TY_FLOAT,
    TY_POINTER,
    TY_FUNCTION,
    TY_ARRAY,
    TY_STRUCT, // unions too
    TY_STRING,
    TY_NAME,      // a string known at compile time, held as its offset in the table of names
    TY_BUFFER,    // a length word, then bytes
    TY_TUPLE,     // a record, if its fields have names
    TY_STACK,     // a StackHeader, then frames
    TY_OPAQUE,    // words that the runtime presenter called `name` turns into text
    TY_AGGREGATE, // words that the runtime summary called `name` understands
} TypeKind;

typedef enum { SPACE_ANY, SPACE_KERNEL, SPACE_USER } Space;
typedef enum { STACK_BPFTRACE, STACK_PERF, STACK_RAW, STACK_BUILD_ID } StackMode;

// C++ passes a class that cannot be copied bit by bit as a hidden pointer.
typedef enum { PASS_BY_VALUE, PASS_BY_REFERENCE, PASS_UNKNOWN } Passing;

typedef struct Type Type;

typedef struct {
    const char *name; // "" for an anonymous member, NULL in a tuple
    const Type *type;
    uint32_t offset;
    uint8_t bit_offset, bit_width; // of a bit-field, from the byte at `offset`
    // A virtual base has no fixed offset. Its offset is this many bytes before the address that
    // the object's first word holds.
    uint32_t offset_in_vtable;
} Field;

typedef VEC(Field) Fields;

typedef struct {
    const char *name;
    uint64_t value;
} Enumerator;

struct Type {
    TypeKind kind;
    uint32_t size;     // bytes of data; for a string, with its NUL
    uint32_t count;    // elements of an array; most frames of a stack; 1 in a readable aggregate
    const char *name;  // as C spells it, or of the runtime half
    const char *alias; // the typedef that it was reached through

    bool is_signed;
    bool is_char;
    bool is_const;
    bool is_union;
    bool is_variadic;
    bool never_negative;  // a literal, which suits a signed and an unsigned partner alike
    bool from_script;     // a string that can only hold the script's own text
    bool acts_as_integer; // a pointer in a register that scripts expect to be a number
    bool has_total;       // a histogram whose last word is the sum of its values
    bool is_unwound;      // a stack that holds raw memory for the runtime to unwind
    Space space;          // of a pointer's target, or of a stack's or symbol's addresses
    StackMode stack_mode;

    const Type *target; // pointee, element, result, or the integer that an aggregate takes in
    Fields fields;      // members or parameters; read them through type_fields()
    VEC(Enumerator) enumerators;

    // What calling conventions ask. In a struct, these are known once its fields are.
    uint32_t alignment; // if more than its parts need
    Passing passing;
    bool is_complex, is_vector;

    int64_t parameters[3]; // of an aggregate
    uint32_t max_words;    // bit N: word N of an aggregate merges by maximum, not by sum

    // Struct members are read from BTF or DWARF on first use.
    void (*complete)(Type *type);
    const void *origin;
};

#define CANNOT_MERGE UINT32_MAX // as max_words: all CPUs must share one value

// The start of a stack or symbol value. The low bits of `image` tell apart the programs that one
// process has run. Above them is an epoch, which moves on whenever code may be put where other code
// has been: a library in a process, or a module in the kernel.
enum { EPOCH_SHIFT = 48 };

typedef struct {
    uint32_t bytes, pid;
    uint64_t image;
} StackHeader;

// Up to this size a string is padded with zeros; in a larger one, anything may follow the NUL.
enum { NARROW_SIZE = 64 };

extern const Type type_poison, type_void, type_bool;
extern const Type type_int8, type_int16, type_int32, type_int64;
extern const Type type_uint8, type_uint16, type_uint32, type_uint64;

const Type *type_integer(size_t size, bool is_signed);
// The type that a name such as `uint32` or `bool` stands for, or NULL.
const Type *type_primitive(const char *name);
// The smallest signed type that holds the literal, or uint64.
const Type *type_of_literal(uint64_t value, bool negative);
Type *type_copy(Arena *arena, const Type *type);
Type *type_pointer(Arena *arena, const Type *target, Space space);
Type *type_array(Arena *arena, const Type *element, size_t count);
Type *type_string(Arena *arena, size_t size);
Type *type_buffer(Arena *arena, size_t capacity);
Type *type_opaque(Arena *arena, const char *name, size_t size);
Type *type_tuple(Arena *arena, Fields fields);

const Fields *type_fields(const Type *type);
// Looks through anonymous members and bases too, but not virtual ones. The offset is from the start
// of `type`.
bool type_find_field(const Type *type, const char *name, Field *found);
void type_field_names(Arena *arena, const Type *type, Strings *names);
// Whether no member has any of these bytes.
bool type_is_padding(const Type *type, size_t offset, size_t size);
const char *type_enumerator_name(const Type *type, uint64_t value);

// Held in a register rather than in memory.
bool type_is_scalar(const Type *type);
bool type_is_integral(const Type *type);
bool type_is_text(const Type *type);
bool type_is_record(const Type *type);
// Holds a string, buffer or stack of which usually only a small part is in use.
bool type_is_wide(const Type *type);
size_t type_slot_size(const Type *type);
size_t type_alignment(const Type *type);
// What `sizeof` says: tuples count as if C had laid them out.
size_t type_nominal_size(const Type *type);

bool type_equal(const Type *a, const Type *b);
// The narrowest type that holds the values of both, or NULL if they do not mix.
const Type *type_join(Arena *arena, const Type *a, const Type *b);
// Cuts or extends the low `type->size` bytes of `value` to 64 bits.
uint64_t type_wrap(const Type *type, uint64_t value);
const char *type_describe(Arena *arena, const Type *type);
// Describes the type as C would, with its typedef names.
const char *type_describe_c(Arena *arena, const Type *type);
