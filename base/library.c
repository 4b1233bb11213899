#include "base/library.h"

#include <dlfcn.h>
#include <stdio.h>
#include <string.h>

weft_error *library_bind(void *library, const char *title, const library_function *functions,
                         size_t count)
{
    if (!library)
        return error_new(WEFT_SYSTEM, "cannot load %s: %s", title, dlerror());
    for (size_t i = 0; i < count; i++) {
        void *function = dlsym(library, functions[i].symbol);
        if (!function)
            return error_new(WEFT_SYSTEM, "%s has no %s", title, functions[i].symbol);
        memcpy(functions[i].pointer, &function, sizeof function);
    }
    return NULL;
}

bool library_bind_optional(const char *name, int version, const library_function *functions,
                           size_t count)
{
    char file[64];
    (void)snprintf(file, sizeof file, "lib%s.so.%d", name, version);
    weft_error *error = library_bind(dlopen(file, RTLD_LAZY), name, functions, count);
    bool is_bound = !error;
    weft_error_free(error);
    return is_bound;
}
