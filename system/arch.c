#include "system/arch.h"

#include "base/text.h"

const Register *arch_register(const Arch *arch, const char *name)
{
    for (size_t i = 0; i < arch->register_count; i++)
        if (is_word_in(name, arch->registers[i].names))
            return &arch->registers[i];
    return NULL;
}

const Register *arch_register_at(const Arch *arch, int64_t offset)
{
    for (size_t i = 0; i < arch->register_count; i++)
        if (arch->registers[i].offset == offset)
            return &arch->registers[i];
    return NULL;
}

const Register *arch_dwarf_register(const Arch *arch, int number)
{
    for (size_t i = 0; i < arch->register_count; i++)
        if (arch->registers[i].dwarf == number)
            return &arch->registers[i];
    return NULL;
}

int arch_syscall_of_event(const Arch *arch, const char *name)
{
    static const char *const renamed[][2] = {
        {"newstat", "stat"},   {"newfstat", "fstat"},      {"newlstat", "lstat"},
        {"newuname", "uname"}, {"sendfile64", "sendfile"}, {"umount", "umount2"},
    };
    for (size_t i = 0; i < COUNT_OF(renamed); i++)
        if (same(name, renamed[i][0]))
            name = renamed[i][1];
    for (size_t number = 0; number < arch->syscall_count; number++)
        if (same(arch->syscalls[number], name))
            return (int)number;
    return -1;
}
