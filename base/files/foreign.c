#include "base/files/foreign.h"

#include <string.h>

#include "base/memory.h"

#define LFS_POINTER "version https://git-lfs"
#define TEXT(literal) literal, sizeof(literal) - 1

enum { ANYWHERE = -1 };

static const char web_page[] = "an HTML page, as a failed download leaves; fetch the file itself";
static const char pickle[] = "pickled data, which is refused";
static const char pytorch[] = "a PyTorch file; export the model with torch.onnx.export";

/* The first entry that matches counts. */
static const struct {
    int offset;
    const char *signature;
    size_t size;
    const char *kind;
} kinds[] = {
    {0, TEXT(LFS_POINTER), "a Git LFS pointer; fetch its file with 'git lfs pull'"},
    {4, TEXT("ORTM"), "in ONNX Runtime's .ort format; use the .onnx file that it was made from"},
    {4, TEXT("TFL3"), "a TensorFlow Lite model; convert it to ONNX"},
    {0, TEXT("GGUF"), "a GGUF model; use an ONNX export of it"},
    {0, TEXT("\x89HDF"), "an HDF5 file"},
    {0, TEXT("\x93NUMPY"), "a .npy array"},
    {ANYWHERE, TEXT("/data.pkl"), pytorch},
    {0, TEXT("\x80\x02\x8a\x0a\x6c\xfc"), pytorch},
    {0, TEXT("PK\3\4"), "a zip archive, such as .npz or PyTorch's .pt"},
    {0, TEXT("\x1f\x8b"), "a gzip file; unpack it first"},
    {0, TEXT("BZh"), "a bzip2 file; unpack it first"},
    {1, TEXT("7zXZ"), "an xz file; unpack it first"},
    {0, TEXT("\x28\xb5\x2f\xfd"), "a Zstandard file; unpack it first"},
    {0, TEXT("\x80\2"), pickle},
    {0, TEXT("\x80\3"), pickle},
    {0, TEXT("\x80\4"), pickle},
    {0, TEXT("\x80\5"), pickle},
    {ANYWHERE, TEXT("<!DOCTYPE html"), web_page},
    {ANYWHERE, TEXT("<!DOCTYPE HTML"), web_page},
    {ANYWHERE, TEXT("<!doctype html"), web_page},
    {ANYWHERE, TEXT("<html"), web_page},
    {ANYWHERE, TEXT("<HTML"), web_page},
    {0, TEXT("<?xml"), "an XML file"},
    {0, TEXT("{\""), "a JSON file"},
    {6, TEXT("\0\0{\""), "a safetensors file, which holds tensors alone"},
};

static bool has_at(const char *bytes, size_t size, int offset, const char *text, size_t length)
{
    if (offset == ANYWHERE)
        return memmem(bytes, size < FOREIGN_BYTES ? size : FOREIGN_BYTES, text, length);
    return size >= (size_t)offset + length && !memcmp(bytes + offset, text, length);
}

const char *foreign_kind(const void *bytes, size_t size)
{
    for (size_t i = 0; i < COUNT_OF(kinds); i++)
        if (has_at(bytes, size, kinds[i].offset, kinds[i].signature, kinds[i].size))
            return kinds[i].kind;
    return NULL;
}

bool is_lfs_pointer(const void *bytes, size_t size)
{
    return has_at(bytes, size, 0, TEXT(LFS_POINTER));
}
