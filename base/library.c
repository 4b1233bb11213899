#include "base/library.h"

#include <dlfcn.h>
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
