/* Models in files. ONNX is the only format. */
#include "onnx/reader.h"
#include "onnx/writer.h"

weft_error *weft_model_load(const char *path, weft_model **model)
{
    return onnx_read_model(path, NULL, model);
}

weft_error *weft_model_load_with(const char *path, const char *const *data_folders,
                                 weft_model **model)
{
    return onnx_read_model(path, data_folders, model);
}

weft_error *weft_model_load_bytes(const void *bytes, size_t size, weft_model **model)
{
    return onnx_read_model_bytes(bytes, size, model);
}

weft_error *weft_model_save(const weft_model *model, const char *path)
{
    return onnx_write_model(model, path);
}
