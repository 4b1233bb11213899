#include "tests/cuda-stand-in/files.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/cuda-stand-in/machine.h"

const char *own_library(void)
{
    static const char inside = 0;
    Dl_info found;
    if (!dladdr(&inside, &found))
        misuse("cannot find the stand-in's library");
    return found.dli_fname;
}

path temporary_file(const void *bytes, size_t size)
{
    static atomic_uint serial;
    const char *folder = getenv("TMPDIR");
    path made;
    (void)snprintf(made.text, sizeof made.text, "%s/cuda-stand-in-%u-XXXXXX",
                   folder && *folder ? folder : "/tmp", serial++);
    int file = mkostemp(made.text, O_CLOEXEC);
    if (file < 0 || write(file, bytes, size) != (ssize_t)size || close(file) != 0)
        misuse("cannot write %s", made.text);
    return made;
}

char *take_file(const path *file, size_t *size)
{
    int descriptor = open(file->text, O_RDONLY | O_CLOEXEC);
    struct stat status;
    if (descriptor < 0 || fstat(descriptor, &status) != 0)
        misuse("cannot open %s", file->text);
    *size = status.st_size;
    char *bytes = allocate(*size + 1, 1);
    if (read(descriptor, bytes, *size) != status.st_size)
        misuse("cannot read %s", file->text);
    (void)close(descriptor);
    (void)remove(file->text);
    return bytes;
}
