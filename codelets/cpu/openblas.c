#include "codelets/cpu/openblas.h"

#include <dlfcn.h>
#include <pthread.h>

#include "base/environment.h"
#include "base/library.h"
#include "base/memory.h"
#include "config.h"

struct openblas openblas;

static weft_error *load(void)
{
    /* A system may hold several builds: a bundle's own comes first, then the one that configure
     * found. */
    static const char *const paths[] = {"$ORIGIN/../libraries/" OPENBLAS_SONAME,
                                        OPENBLAS_FOLDER "/" OPENBLAS_SONAME, OPENBLAS_SONAME};
#define ROW(prefix, name) {#prefix "_" #name, &openblas.name},
#define LAPACK_ROW(name) {#name "_", &openblas.name},
    static const library_function functions[] = {OPENBLAS_FUNCTIONS(ROW)
                                                     LAPACK_FUNCTIONS(LAPACK_ROW)};
    const setting one_thread = {"OPENBLAS_NUM_THREADS", "1", .forced = true};
    TRY(environment_extend(&one_thread, 1));
    void *library = NULL;
    for (size_t i = 0; !library && i < COUNT_OF(paths); i++)
        library = dlopen(paths[i], RTLD_LAZY);
    environment_restore();
    return library_bind(library, "OpenBLAS", functions, COUNT_OF(functions));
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
