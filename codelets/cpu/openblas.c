#include "codelets/cpu/openblas.h"

#include <dlfcn.h>
#include <pthread.h>
#include <string.h>

#include "base/environment.h"
#include "base/memory.h"
#include "config.h"

struct openblas openblas;

static weft_error *find_functions(void *library)
{
#define ROW(prefix, name) {#prefix "_" #name, &openblas.name},
    static const struct {
        const char *symbol;
        void *pointer;
    } rows[] = {OPENBLAS_FUNCTIONS(ROW)};
    for (size_t i = 0; i < COUNT_OF(rows); i++) {
        void *function = dlsym(library, rows[i].symbol);
        if (!function)
            return error_new(WEFT_SYSTEM, "OpenBLAS has no %s", rows[i].symbol);
        memcpy(rows[i].pointer, &function, sizeof function);
    }
    return NULL;
}

static weft_error *load(void)
{
    const setting one_thread = {"OPENBLAS_NUM_THREADS", "1", .forced = true};
    TRY(environment_extend(&one_thread, 1));
    /* The build that configure found comes first: a system may hold several. */
    void *library = dlopen(OPENBLAS_FOLDER "/" OPENBLAS_SONAME, RTLD_LAZY);
    if (!library)
        library = dlopen(OPENBLAS_SONAME, RTLD_LAZY);
    environment_restore();
    if (!library)
        return error_new(WEFT_SYSTEM, "cannot load OpenBLAS: %s", dlerror());
    return find_functions(library);
}

weft_error *openblas_load(void)
{
    static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
    static bool loaded;
    pthread_mutex_lock(&lock);
    weft_error *error = loaded ? NULL : load();
    loaded = !error;
    /* The host program may have loaded it first. It has this one setting for the whole process. */
    if (loaded && openblas.get_num_threads() != 1)
        openblas.set_num_threads(1);
    pthread_mutex_unlock(&lock);
    return error;
}
