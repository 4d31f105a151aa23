// Shared libraries that are loaded on first use, so that other runs do not pay for them.
//
//     #define FUNCTIONS(X) X(first) X(second)
//     typedef struct { FUNCTIONS(LIBRARY_POINTER) } Api;
//     library_load("libx.so.1", (const char *[]){FUNCTIONS(LIBRARY_NAME) NULL}, &api);
#pragma once

#define LIBRARY_POINTER(name) typeof(name) *name;
#define LIBRARY_NAME(name) #name,

// Fills `pointers`, a struct with one for each of `names`. Returns what went wrong, or NULL.
const char *library_load(const char *file, const char *const *names, void *pointers);
