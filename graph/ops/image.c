/* ImageDecoder, on the host. Leptonica reads all of the op's seven formats. It is loaded on first
 * use, so that no other model pays for it and its codecs, and building weft does not need it. */
#include <dlfcn.h>
#include <pthread.h>

#include "base/library.h"
#include "graph/ops/support.h"

typedef struct Pix picture;

static struct {
    bool is_loaded;
    picture *(*read)(const uint8_t *bytes, size_t size);
    picture *(*to_words)(picture *any);
    int32_t (*width)(const picture *image);
    int32_t (*height)(const picture *image);
    uint32_t *(*words)(picture *image); /* 0xRRGGBBAA, with no gaps between rows */
    void (*destroy)(picture **image);
    int32_t (*set_least_severity)(int32_t severity);
} leptonica;

static void load(void)
{
    enum { NO_MESSAGES = 6 };
    void *library = dlopen("libleptonica.so.6", RTLD_LAZY);
    const library_function functions[] = {{"pixReadMem", &leptonica.read},
                                          {"pixConvertTo32", &leptonica.to_words},
                                          {"pixGetWidth", &leptonica.width},
                                          {"pixGetHeight", &leptonica.height},
                                          {"pixGetData", &leptonica.words},
                                          {"pixDestroy", &leptonica.destroy},
                                          {"setMsgSeverity", &leptonica.set_least_severity}};
    weft_error *error = library_bind(library ? library : dlopen("liblept.so.5", RTLD_LAZY),
                                     "Leptonica", functions, COUNT_OF(functions));
    leptonica.is_loaded = !error;
    if (!error)
        leptonica.set_least_severity(NO_MESSAGES);
    weft_error_free(error);
}

/* Sets the height and the width, which stay 0 for what cannot be decoded. The graph owns the
 * pixels. */
static const uint32_t *decode(lowering *op, const uint8_t *bytes, size_t size, weft_shape *shape)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load);
    if (!leptonica.is_loaded)
        graph_fail(op->graph, WEFT_SYSTEM,
                   "it needs the library Leptonica (on Debian or Ubuntu: libleptonica-dev)");
    picture *stored = leptonica.read(bytes, size);
    picture *image = stored ? leptonica.to_words(stored) : NULL;
    leptonica.destroy(&stored);
    if (!image)
        return NULL;
    shape->dims[0] = leptonica.height(image);
    shape->dims[1] = leptonica.width(image);
    const uint32_t *pixels = arena_copy(&op->graph->arena, leptonica.words(image),
                                        (size_t)shape_span(shape, 0, 2) * sizeof *pixels);
    leptonica.destroy(&image);
    graph_require(op->graph, pixels);
    return pixels;
}

static void lower_image_decoder(lowering *op)
{
    enum { RGB, BGR, GRAY };
    static const char *const formats[] = {"RGB", "BGR", "Grayscale", NULL};
    int format = op_choice(op, "pixel_format", formats);
    node *file = op->inputs[0];
    expect_rank(op, "encoded_stream", file, 1);
    weft_shape shape = {3, {0, 0, format == GRAY ? 1 : 3}};
    const uint32_t *pixels = decode(op, lower_value(op, file), node_bytes(file), &shape);
    uint8_t *channels = graph_alloc(op->graph, (size_t)shape_count(&shape), 1), *next = channels;
    for (int64_t i = 0; pixels && i < shape_span(&shape, 0, 2); i++) {
        uint8_t red = pixels[i] >> 24, green = pixels[i] >> 16, blue = pixels[i] >> 8;
        if (format == GRAY) { /* the luma of ITU-R BT.601 */
            *next++ = (uint8_t)((299 * red + 587 * green + 114 * blue + 500) / 1000);
            continue;
        }
        *next++ = format == RGB ? red : blue;
        *next++ = green;
        *next++ = format == RGB ? blue : red;
    }
    op->outputs[0] = emit_constant(op->graph, WEFT_UINT8, &shape, channels);
}

const op_entry image_ops[] = {
    {"ImageDecoder", NULL, 20, 0, 1, 1, 1, DTYPE_BIT(WEFT_UINT8), 1, OP_PIECEWISE,
     lower_image_decoder, "The pixels of a BMP, JPEG, JPEG 2000, PNG, PNM, TIFF or WebP file",
     .signature = "_ -> uint8", .attributes = "string pixel_format"},
    {0},
};
