#include "sched/memory/spill.h"

#include <errno.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/files/file.h"
#include "base/files/mapping.h"
#include "base/memory.h"

/* Small blocks share a file of this size, since a process may have only about 65,000 mappings. */
enum { SHARED_FILE_BYTES = 32 << 20 };

/* A file is given out from its start to its end, and no part twice: a part that was used again
 * would first be read back from the disk. */
struct spill_file {
    spill *spill;
    char *start;
    size_t size, used;
    size_t block_count;
};

static size_t whole_pages(size_t bytes)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return (bytes + page - 1) / page * page;
}

weft_error *spill_check_folder(const char *folder)
{
    if (mkdir(folder, 0777) && errno != EEXIST)
        return error_context(file_error(folder, "make this folder"), "spill");
    char *start = NULL;
    TRY(error_context(file_map_nameless(folder, 1, false, &start), "spill"));
    (void)mapping_release(start);
    return NULL;
}

static weft_error *add_file(spill *spill, size_t size, spill_file **file)
{
    char *start = NULL;
    TRY(error_context(file_map_nameless(spill->folder, size, false, &start), "spill"));
    *file = memory_zeroed(1, sizeof **file);
    if (!*file) {
        (void)mapping_release(start);
        return error_no_memory();
    }
    **file = (spill_file){spill, start, size};
    return NULL;
}

weft_error *spill_allocate(spill *spill, size_t bytes, spill_block *block)
{
    bytes = whole_pages(bytes);
    spill_file *file = spill->current;
    if (bytes > SHARED_FILE_BYTES / 4) {
        TRY(add_file(spill, bytes, &file));
    } else if (!file || bytes > file->size - file->used) {
        TRY(add_file(spill, SHARED_FILE_BYTES, &file));
        spill->current = file;
    }
    *block = (spill_block){file->start + file->used, bytes, file};
    file->used += bytes;
    file->block_count++;
    spill->bytes += bytes;
    spill->peak_bytes = spill->bytes > spill->peak_bytes ? spill->bytes : spill->peak_bytes;
    return NULL;
}

void spill_release(spill_block *block)
{
    spill_file *file = block->file;
    if (!file)
        return;
    spill *spill = file->spill;
    spill->bytes -= block->bytes;
    if (--file->block_count) {
        /* This frees the disk, and saves writing what nobody will read. */
        (void)madvise(block->data, block->bytes, MADV_REMOVE);
    } else {
        spill->current = spill->current == file ? NULL : spill->current;
        (void)mapping_release(file->start);
        memory_free(file);
    }
    *block = (spill_block){0};
}
