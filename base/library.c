#include "base/library.h"

#include <dlfcn.h>
#include <string.h>

const char *library_load(const char *file, const char *const *names, void *pointers)
{
    void *library = dlopen(file, RTLD_NOW);
    if (!library)
        return dlerror();

    for (size_t i = 0; names[i]; i++) {
        void *function = dlsym(library, names[i]);
        if (!function)
            return dlerror();
        memcpy((char *)pointers + i * sizeof function, (void *)&function, sizeof function);
    }
    return NULL;
}
