/* Reading and writing ONNX files. tests/python/test_onnx_files.py checks both against ONNX's own
 * package. */
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/dtype.h"
#include "onnx/message.h"
#include "onnx/writer.h"
#include "tests/support/model_text.h"

static const char *write_file(const char *name, const void *bytes, size_t size)
{
    const char *path = test_path(name);
    (void)unlink(path);
    FILE *file = fopen(path, "wb");
    CU_ASSERT_FATAL(file != NULL);
    CU_ASSERT(fwrite(bytes, 1, size, file) == size);
    CU_ASSERT(fclose(file) == 0);
    return path;
}

static const char *write_message(const char *name, const ProtobufCMessage *message)
{
    uint8_t bytes[4096];
    CU_ASSERT_FATAL(protobuf_c_message_get_packed_size(message) <= sizeof bytes);
    return write_file(name, bytes, protobuf_c_message_pack(message, bytes));
}

static weft_error *load_and_free(const char *path)
{
    weft_model *model = NULL;
    weft_error *error = weft_model_load(path, &model);
    CU_ASSERT(!error != !model);
    weft_model_free(model);
    return error;
}

static bool stores(const weft_model *model, const char *name, const void *bytes, size_t size)
{
    const model_tensor *tensor = model_find_initializer(model, name);
    return tensor && shape_bytes(&tensor->shape, tensor->dtype) == size &&
           memcmp(tensor->bytes, bytes, size) == 0;
}

static const float weights[] = {1, 2, 3, 4, 5, 6};

static weft_model *sample_model(void)
{
    weft_model *model = text_model("n", "y");
    weft_graph_input(model->graph, "x", WEFT_FLOAT32, "Min(512; S),3,?");
    weft_tensor w = {WEFT_FLOAT32, {2, {2, 3}}, (void *)weights};
    weft_graph_constant(model->graph, "w", &w);
    weft_node *loop = text_nodes(model->graph, "y=Loop(n,,x)");
    weft_node *node = text_nodes(text_body(loop, "body", "i,c,v", "c,t"), "t=Add(v,w)");
    weft_node_set_name(node, "/d/d.2/Add");
    /* Any op may have attributes whose names start with two underscores. */
    weft_node_set_int(node, "__int", INT64_MIN);
    weft_node_set_ints(node, "__ints", (int64_t[]){-1, 2}, 2);
    weft_node_set_ints(node, "__none", NULL, 0);
    weft_node_set_float(node, "__float", 0.5F);
    weft_node_set_floats(node, "__floats", weights, 3);
    weft_node_set_string(node, "__string", "");
    weft_node_set_strings(node, "__strings", WEFT_NAMES("a", "bc"));
    weft_node_set_tensor(node, "__tensor", &w);
    return model;
}

static void check_sample_attributes(const weft_node *node)
{
    CU_ASSERT_STRING_EQUAL(node->name, "/d/d.2/Add");
    CU_ASSERT_FATAL(node->attribute_count == 8);
    CU_ASSERT(model_attribute(node, "__int")->ints[0] == INT64_MIN);
    const attribute *ints = model_attribute(node, "__ints");
    CU_ASSERT(ints->count == 2 && ints->ints[0] == -1 && ints->ints[1] == 2);
    const attribute *none = model_attribute(node, "__none");
    CU_ASSERT(none->kind == ATTRIBUTE_INTS && none->count == 0);
    CU_ASSERT(model_attribute(node, "__float")->floats[0] == 0.5F);
    CU_ASSERT(model_attribute(node, "__floats")->floats[2] == 3);
    CU_ASSERT_STRING_EQUAL(model_attribute(node, "__string")->strings[0], "");
    CU_ASSERT_STRING_EQUAL(model_attribute(node, "__strings")->strings[1], "bc");
    CU_ASSERT(element_real(WEFT_FLOAT32, model_attribute(node, "__tensor")->tensor->bytes, 5) == 6);
}

TEST(onnx, round_trip)
{
    weft_model *model = NULL;
    ASSERT_OK(weft_model_load(save_and_free(sample_model(), "a.onnx"), &model));
    ASSERT_PROGRAM(model, "n,x: y=Loop(n,,x){i',c',v': t'=Add(v',w) >c',t'} >y");
    const weft_port *x = weft_model_input(model, 1);
    CU_ASSERT(x->dtype == WEFT_FLOAT32 && shape_equal(&x->shape, SHAPE(-1, 3, -1)));
    CU_ASSERT(strcmp(x->symbols[0], "Min(512; S)") == 0 && !x->symbols[2]);
    CU_ASSERT(weft_model_input(model, 0)->shape.rank == 0);
    CU_ASSERT(weft_model_output(model, 0)->shape.rank == -1);
    CU_ASSERT(stores(model, "w", weights, sizeof weights));
    CU_ASSERT(model_find_initializer(model, "w")->mapped);
    check_sample_attributes(model->graph->nodes[0]->attributes[0].graph->nodes[0]);

    file_view first;
    file_view second;
    ASSERT_OK(file_map(save_and_free(model, "b.onnx"), &second));
    ASSERT_OK(file_map(test_path("a.onnx"), &first));
    CU_ASSERT(first.size == second.size && memcmp(first.bytes, second.bytes, first.size) == 0);
    file_unmap(&first);
    file_unmap(&second);
}

/* Tries every size below and above that of a raw_reference, which points into the file. */
TEST(onnx, small_tensors)
{
    uint8_t bytes[2 * sizeof(raw_reference)];
    for (size_t i = 0; i < sizeof bytes; i++)
        bytes[i] = (uint8_t)test_random();
    for (size_t size = 0; size <= sizeof bytes; size++) {
        weft_model *model = text_model("", "w");
        weft_graph_constant(model->graph, "w",
                            &(weft_tensor){WEFT_UINT8, {1, {(int64_t)size}}, bytes});
        ASSERT_OK(weft_model_load(save_and_free(model, "a.onnx"), &model));
        CU_ASSERT(stores(model, "w", bytes, size));
        weft_model_free(model);
    }
}

TEST(onnx, every_truncation_fails)
{
    file_view whole;
    ASSERT_OK(file_map(save_and_free(sample_model(), "whole.onnx"), &whole));
    for (size_t size = 1; size < whole.size; size++)
        ASSERT_FAILS(load_and_free(write_file("cut.onnx", whole.bytes, size)), "cut short");
    file_unmap(&whole);
}

TEST(onnx, damaged_files_fail_or_load)
{
    file_view whole;
    uint8_t bytes[1024];
    ASSERT_OK(file_map(save_and_free(sample_model(), "whole.onnx"), &whole));
    CU_ASSERT_FATAL(whole.size <= sizeof bytes);
    for (size_t at = 0; at < whole.size; at++) {
        memcpy(bytes, whole.bytes, whole.size);
        bytes[at] ^= (uint8_t)(1U << (test_random() % 8));
        weft_model *model = NULL;
        weft_error *error = weft_model_load(write_file("bad.onnx", bytes, whole.size), &model);
        if (error) {
            ASSERT_FAILS(error, "bad.onnx: ");
            continue;
        }
        ASSERT_OK(weft_model_save(model, test_path("again.onnx")));
        ASSERT_OK(load_and_free(test_path("again.onnx")));
        weft_error_free(resolve_and_free(model));
    }
    file_unmap(&whole);
}

#define LOAD_TEXT(text) load_and_free(write_file("a.onnx", text, sizeof(text) - 1))

TEST(onnx, foreign_files)
{
    ASSERT_FAILS(LOAD_TEXT(""), "a.onnx: not an ONNX file: it is empty");
    ASSERT_FAILS(LOAD_TEXT("<!DOCTYPE html>"), "a.onnx: not an ONNX file");
    ASSERT_FAILS(LOAD_TEXT("PK\3\4\0\0"), "a.onnx: not an ONNX file");
    ASSERT_FAILS(LOAD_TEXT("version https://git-lfs.example/spec/v1\n"), "a Git LFS pointer");
    ASSERT_FAILS(LOAD_TEXT("\x08\x07"), "it has no graph");
    ASSERT_FAILS(LOAD_TEXT("\x38\x07"), "its fields are not a model's");
    ASSERT_FAILS(LOAD_TEXT("\x3a\0\x3a\0"), "the field at byte 2 appears twice");
    ASSERT_FAILS(LOAD_TEXT("\x3a\3\x12\1\0"), "has a zero byte in a name");
    ASSERT_FAILS(load_and_free(test_path("missing.onnx")), "missing.onnx: cannot open");
    ASSERT_FAILS(load_and_free(test_folder()), "Is a directory");
}

/* Wraps the bytes from `start` to `end` in a field, written in front of them. */
static uint8_t *wrap(uint8_t *start, const uint8_t *end, unsigned number)
{
    size_t size = (size_t)(end - start);
    const uint8_t header[] = {(uint8_t)(number << 3 | 2), (uint8_t)(size | 0x80),
                              (uint8_t)(size >> 7 | 0x80), (uint8_t)(size >> 14)};
    return memcpy(start - sizeof header, header, sizeof header);
}

static weft_error *load_nest(int depth)
{
    static uint8_t bytes[1 << 20];
    const uint8_t opset[] = {8 << 3 | 2, 2, 2 << 3, 20};
    uint8_t *end = memcpy(bytes + sizeof bytes - sizeof opset, opset, sizeof opset);
    uint8_t *start = end;
    for (int i = 0; i < depth; i++)
        start = wrap(wrap(wrap(start, end, 6), end, 5), end, 1);
    start = wrap(start, end, 7);
    return load_and_free(write_file("a.onnx", start, (size_t)(end - start) + sizeof opset));
}

TEST(onnx, deep_nesting)
{
    ASSERT_OK(load_nest(MAX_NESTING));
    ASSERT_FAILS(load_nest(MAX_NESTING + 1), "nested more than 64 deep");
    ASSERT_FAILS(load_nest(80000), "nested more than 64 deep");
}

/* Tensors */

static Onnx__Tensor vector_message(int32_t dtype, int64_t *length)
{
    Onnx__Tensor message = ONNX__TENSOR__INIT;
    message.name = "w";
    message.has_dtype = true;
    message.dtype = dtype;
    message.n_dims = 1;
    message.dims = length;
    return message;
}

static void expect_elements(const Onnx__Tensor *message, const void *bytes, size_t size)
{
    weft_tensor tensor;
    ASSERT_OK(weft_tensor_load(write_message("a.pb", &message->base), &tensor));
    CU_ASSERT(tensor.dtype == (weft_dtype)message->dtype);
    CU_ASSERT_FATAL(shape_bytes(&tensor.shape, tensor.dtype) == size);
    CU_ASSERT(memcmp(tensor.data, bytes, size) == 0);
    weft_tensor_free(&tensor);
}

static weft_error *read_tensor(const Onnx__Tensor *message)
{
    weft_tensor tensor;
    weft_error *error = weft_tensor_load(write_message("a.pb", &message->base), &tensor);
    weft_tensor_free(&tensor);
    return error;
}

TEST(onnx, bools_become_zero_or_one)
{
    int64_t length = 3;
    Onnx__Tensor message = vector_message(WEFT_BOOL, &length);
    message.n_int32s = 3;
    message.int32s = (int32_t[]){0, 256, -1};
    expect_elements(&message, "\0\1\1", 3);
    message.has_raw = true;
    message.raw = (ProtobufCBinaryData){3, (uint8_t[]){2, 0, 255}};
    expect_elements(&message, "\1\0\1", 3);
}

TEST(onnx, sizes_are_checked)
{
    int64_t dims[MAX_RANK + 1] = {5};
    Onnx__Tensor message = vector_message(WEFT_FLOAT32, dims);
    message.n_floats = 2;
    message.floats = (float *)weights;
    ASSERT_FAILS(read_tensor(&message), "a.pb: tensor 'w': expected 5 elements for float32 [5]");
    message.n_floats = 6;
    ASSERT_FAILS(read_tensor(&message), "expected 20 bytes for float32 [5], got 24");
    dims[0] = -6;
    ASSERT_FAILS(read_tensor(&message), "negative dimension");
    dims[0] = dims[1] = INT64_C(1) << 32;
    message.n_dims = 2;
    ASSERT_FAILS(read_tensor(&message), "larger than any memory");
    message.n_dims = COUNT_OF(dims);
    ASSERT_FAILS(read_tensor(&message), "rank 13 is above the limit");
    message.n_dims = 0;
    message.dtype = 14;
    ASSERT_FAILS(read_tensor(&message), "type complex64 is not supported");
}

/* External data */

/* A model whose initializers w and same_w both have `count` floats in this place. */
static const char *write_external(const char *name, int64_t count, const char *location,
                                  const char *offset, const char *length)
{
    const char *entries[][2] = {{"location", location}, {"offset", offset}, {"length", length}};
    Onnx__Pair pairs[COUNT_OF(entries)];
    Onnx__Pair *listed[COUNT_OF(entries)];
    Onnx__Tensor w = vector_message(WEFT_FLOAT32, &count);
    for (size_t i = 0; i < COUNT_OF(entries); i++) {
        onnx__pair__init(&pairs[i]);
        pairs[i].key = (char *)entries[i][0];
        pairs[i].value = (char *)entries[i][1];
        if (entries[i][1])
            listed[w.n_external++] = &pairs[i];
    }
    w.external = listed;
    w.has_location = true;
    w.location = LOCATION_EXTERNAL;
    Onnx__Tensor same_w = w;
    same_w.name = "same_w";
    Onnx__Graph graph = ONNX__GRAPH__INIT;
    graph.n_initializers = 2;
    graph.initializers = (Onnx__Tensor *[]){&w, &same_w};
    Onnx__Opset opset = {PROTOBUF_C_MESSAGE_INIT(&onnx__opset__descriptor), "", true, 20};
    Onnx__Model model = ONNX__MODEL__INIT;
    model.graph = &graph;
    model.n_opsets = 1;
    model.opsets = (Onnx__Opset *[]){&opset};
    return write_message(name, &model.base);
}

static weft_error *load_external(int64_t count, const char *location, const char *offset,
                                 const char *length)
{
    return load_and_free(write_external("model/a.onnx", count, location, offset, length));
}

static void make_folder(const char *name)
{
    CU_ASSERT(mkdir(test_path(name), 0700) == 0);
}

static void make_link(const char *name, const char *target)
{
    CU_ASSERT(symlink(target, test_path(name)) == 0);
}

static void expect_weights(const char *name)
{
    weft_model *model = NULL;
    ASSERT_OK(weft_model_load(test_path(name), &model));
    CU_ASSERT(stores(model, "w", weights, sizeof weights));
    weft_model_free(model);
}

TEST(onnx, external_data_is_mapped_once)
{
    char padded[3 + sizeof weights + 2] = "";
    memcpy(padded + 3, weights, sizeof weights);
    write_file("data", padded, sizeof padded);
    weft_model *model = NULL;
    ASSERT_OK(weft_model_load(write_external("a.onnx", 6, "data", "3", NULL), &model));
    CU_ASSERT(stores(model, "w", weights, sizeof weights));
    const model_tensor *w = model_find_initializer(model, "w");
    CU_ASSERT(w->mapped && w->bytes == model_find_initializer(model, "same_w")->bytes);
    weft_model_free(model);
}

TEST(onnx, external_sizes)
{
    make_folder("model");
    write_file("model/data", weights, sizeof weights);
    write_file("model/empty", "", 0);
    ASSERT_OK(load_external(0, "empty", "0", "0"));
    ASSERT_OK(load_external(0, "data", "24", "0"));
    ASSERT_FAILS(load_external(1, "empty", NULL, NULL), "data file 'empty' is too short");
    ASSERT_FAILS(load_external(6, "data", "1", "24"), "expected 24 bytes at offset 1");
    ASSERT_FAILS(load_external(6, "data", "18446744073709551615", "24"), "too short");
    ASSERT_FAILS(load_external(5, "data", "0", "24"), "expected 20 bytes");
    ASSERT_FAILS(load_external(6, "data", "-8", NULL), "a number as the offset");
    ASSERT_FAILS(load_external(6, "data", "0", "24x"), "a number as the length");
    ASSERT_FAILS(load_external(6, NULL, NULL, NULL), "tensor 'w': its data is external, but");
    ASSERT_FAILS(load_external(6, "gone", NULL, NULL), "gone: cannot open this data file");
}

TEST(onnx, external_data_stays_in_the_folder)
{
    make_folder("model");
    make_folder("model/sub");
    make_folder("model2");
    write_file("model/sub/..data", weights, sizeof weights);
    const char *outside = write_file("model2/data", weights, sizeof weights);
    make_link("model/link", "../model2/data");
    make_link("model/folder", "../model2");
    CU_ASSERT(mkfifo(test_path("model/pipe"), 0600) == 0);
    ASSERT_OK(load_external(6, "./sub/..data", NULL, NULL));
    const char *const refused[] = {outside, "../model2/data", "sub/../..", "link", "folder/data"};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        ASSERT_FAILS(load_external(6, refused[i], NULL, NULL), "not inside the model's folder");
    ASSERT_FAILS(load_external(6, "pipe", NULL, NULL), "not a regular file");
    ASSERT_FAILS(load_external(6, "sub", NULL, NULL), "not a regular file");
}

TEST(onnx, models_that_are_links)
{
    make_folder("blobs");
    make_folder("snapshot");
    write_external("blobs/1f", 6, "a.onnx.data", NULL, NULL);
    write_file("blobs/2e", weights, sizeof weights);
    make_link("snapshot/a.onnx", "../blobs/1f");
    make_link("snapshot/a.onnx.data", "../blobs/2e");
    expect_weights("snapshot/a.onnx");

    write_external("blobs/b.onnx", 6, "2e", NULL, NULL);
    make_link("alone.onnx", "blobs/b.onnx");
    expect_weights("alone.onnx");
}

/* Writing */

TEST(onnx, saves_over_its_own_files)
{
    write_file("a.onnx.data", weights, sizeof weights);
    weft_model *model = NULL;
    ASSERT_OK(weft_model_load(write_external("a.onnx", 6, "a.onnx.data", NULL, NULL), &model));
    for (int round = 0; round < 2; round++) {
        ASSERT_OK(weft_model_save(model, test_path("a.onnx")));
        expect_weights("a.onnx");
    }
    CU_ASSERT(stores(model, "same_w", weights, sizeof weights) && test_file_count() == 2);
    save_and_free(model, "b.onnx");
    CU_ASSERT(unlink(test_path("a.onnx.data")) == 0 && test_file_count() == 3);
    expect_weights("b.onnx");
}

TEST(onnx, large_weights_move_out)
{
    static float large[40000] = {[39999] = 1};
    weft_model *model = sample_model();
    weft_graph_constant(model->graph, "large", &(weft_tensor){WEFT_FLOAT32, {1, {40000}}, large});
    ASSERT_FAILS(onnx_write_model_within(model, test_path("a.onnx"), 100), "at most 100 bytes");
    ASSERT_FAILS(weft_model_save(model, test_path("no/a.onnx")), "no/a.onnx: cannot write");
    CU_ASSERT(test_file_count() == 0);
    ASSERT_OK(weft_model_save(model, test_path("inline.onnx")));
    CU_ASSERT(test_file_count() == 1);
    ASSERT_OK(onnx_write_model_within(model, test_path("a.onnx"), 10000));
    weft_model_free(model);

    struct stat status;
    CU_ASSERT(stat(test_path("a.onnx.data"), &status) == 0 && status.st_size == sizeof large);
    const char *const names[] = {"a.onnx", "inline.onnx"};
    for (size_t i = 0; i < COUNT_OF(names); i++) {
        ASSERT_OK(weft_model_load(test_path(names[i]), &model));
        CU_ASSERT(stores(model, "large", large, sizeof large));
        CU_ASSERT(stores(model, "w", weights, sizeof weights));
        weft_model_free(model);
    }
}

TEST(onnx, ir_version_fits_the_opset)
{
    const int versions[][2] = {{6, 4},  {11, 6},  {13, 7},  {18, 8},
                               {20, 9}, {22, 10}, {27, 13}, {29, 14}};
    for (size_t i = 0; i < COUNT_OF(versions); i++) {
        weft_model *model = NULL;
        ASSERT_OK(weft_model_create(versions[i][0], &model));
        ASSERT_OK(weft_model_load(save_and_free(model, "a.onnx"), &model));
        const onnx_source *source = model->source;
        CU_ASSERT(((const Onnx__Model *)source->root)->ir_version == versions[i][1]);
        weft_model_free(model);
    }
}

TEST(onnx, edits_after_loading)
{
    weft_model *model = NULL;
    ASSERT_OK(weft_model_load(save_and_free(sample_model(), "a.onnx"), &model));
    text_nodes(model->graph, "z=Neg(y)");
    ASSERT_OK(weft_grad(model, "z", WEFT_NAMES("w"), NULL));
    ASSERT_OK(weft_model_load(save_and_free(model, "a.onnx"), &model));
    ASSERT_PROGRAM(model, "n,x: z,w_grad=Gradient(w)[n,x]{w': y'=Loop(n,,x)[w']{i'',c'',v'': "
                          "t''=Add(v'',w') >c'',t''} z'=Neg(y') >z'} >z,w_grad");
    weft_model_free(model);
}
