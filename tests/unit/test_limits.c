/* Past a limit of docs/limits.md, the refusal names it. */
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "graph/ir/emit.h"
#include "tests/support/model_text.h"

/* A file of `start`, then `piece` many times. Returns its path. */
static const char *repetition(const char *name, const void *start, size_t start_size,
                              const char piece[2], size_t count)
{
    char pieces[1 << 12];
    for (size_t i = 0; i < sizeof pieces; i++)
        pieces[i] = piece[i % 2];
    const char *path = test_path(name);
    FILE *file = fopen(path, "we");
    CU_ASSERT_FATAL(file != NULL);
    bool failed = fwrite(start, 1, start_size, file) != start_size;
    for (size_t left = 2 * count, size = 0; left; left -= size) {
        size = left < sizeof pieces ? left : sizeof pieces;
        failed |= fwrite(pieces, 1, size, file) != size;
    }
    CU_ASSERT(!fclose(file) && !failed);
    return path;
}

TEST(limits, nodes_in_a_file)
{
    enum { SIZE = 2 * (MAX_NODES + 1) };
    const uint8_t graph[] = {7 << 3 | 2, (SIZE & 0x7f) | 0x80, (SIZE >> 7 & 0x7f) | 0x80,
                             (SIZE >> 14 & 0x7f) | 0x80, SIZE >> 21};
    weft_model *model = NULL;
    ASSERT_FAILS(weft_model_load(repetition("a.onnx", graph, sizeof graph, "\n", SIZE / 2), &model),
                 "a model is limited to 1048576 nodes");
}

TEST(limits, fields_in_a_file)
{
    if (test_quick())
        SKIP("it needs a file of 64 MiB");
    weft_model *model = NULL;
    ASSERT_FAILS(weft_model_load(repetition("a.onnx", "", 0, "\b\1", 32 * MAX_NODES + 1), &model),
                 "an ONNX file is limited to 33554432 fields");
}

TEST(limits, nodes_from_the_builder)
{
    weft_model *model = text_model("x", "y");
    text_nodes(model->graph, "y=Neg(x)");
    /* The refusal comes before any node is read. */
    model->graph->node_count = MAX_NODES + 1;
    ASSERT_FAILS(resolve_and_free(model), "a model is limited to 1048576 nodes");
}

static void add_input(void *graph)
{
    graph_add(graph, &(node){.kind = NODE_INPUT, .dtype = WEFT_FLOAT32});
}

TEST(limits, primitives)
{
    graph *graph = graph_create((graph_settings){.memory_limit = SIZE_MAX});
    CU_ASSERT_FATAL(graph != NULL);
    graph->node_count = 8 * (size_t)MAX_NODES;
    ASSERT_FAILS(graph_guard(graph, add_input, graph), "limited to 8388608 primitives");
    graph_free(graph);
}

TEST(limits, safetensors_header)
{
    uint64_t length = (100 << 20) + 1;
    const char *path = repetition("a.safetensors", &length, sizeof length, "  ", 0);
    CU_ASSERT(!truncate(path, (off_t)(sizeof length + length)));
    weft_binding *tensors = NULL;
    ASSERT_FAILS(weft_archive_load(path, &tensors, &(size_t){0}), "the limit of 100.0 MiB");
}

TEST(limits, strings_that_take_no_room)
{
    static const char start[] = "\x93NUMPY\1\0\x42\0"
                                "{'descr': '<U0', 'fortran_order': False, 'shape': (4000000000,)}";
    weft_tensor tensor;
    ASSERT_FAILS(weft_tensor_load(repetition("a.npy", start, sizeof start - 1, "  ", 1), &tensor),
                 "limited to 1048576 strings");
}
