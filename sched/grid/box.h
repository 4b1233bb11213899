/* Boxes: the parts of a dense array that a tile holds, that a task reads, and that travel.
 *
 * The array is seen as a matrix whose rows are `pitch` bytes long. A box is the bytes of one range
 * that lie in some of its columns. So a box survives any reshape, and two boxes of one pitch meet
 * in a box. In memory of its own a box is packed: its bytes are in their order, with no gaps. */
#pragma once

#include "base/shape.h"

/* The first and the last of `bytes` belong to the box. A box with no gaps is flat: its pitch and
 * its columns are 0. An empty box is all zeros. So equal boxes are equal structs. */
typedef struct box {
    extent bytes, columns;
    int64_t pitch;
} box;

/* A pitch of 0 gives a flat box. */
box box_of(extent bytes, extent columns, int64_t pitch);

static inline box box_of_bytes(int64_t begin, int64_t end)
{
    return begin < end ? (box){{begin, end}} : (box){0};
}

static inline bool box_is_empty(box box)
{
    return !box.bytes.end;
}

/* How many bytes of the box come before this byte of the array. */
int64_t box_place(box box, int64_t byte);
int64_t box_size(box box);
/* The first byte from `byte` on that lies in the box's columns. */
int64_t box_next(box box, int64_t byte);
/* The columns that the box touches in rows of this pitch. */
extent box_columns(box box, int64_t pitch);
/* Orders boxes, as strcmp does strings. */
int box_compare(box a, box b);

/* The bytes that are in both. If neither box is flat, they must have the same pitch. */
box box_meet(box a, box b);
/* The least box of this pitch that holds both. */
box box_join(box a, box b, int64_t pitch);
/* Whether `part` lies within `whole`, and in one piece in its packed memory. */
bool box_is_piece_of(box part, box whole);

/* A quick test, which is true at least where the boxes meet. */
static inline bool boxes_may_meet(const box *a, const box *b)
{
    return extents_overlap(a->bytes, b->bytes) &&
           (!a->pitch || a->pitch != b->pitch || extents_overlap(a->columns, b->columns));
}

/* A strided copy from the packed memory of one box to that of another, in bytes. */
typedef struct rectangle {
    int64_t from, to;
    int64_t from_stride, to_stride;
    int64_t width, height;
} rectangle;

enum { MOST_RECTANGLES = 3 };

/* Lists the copies that move what the two boxes share, and returns their number. */
int box_rectangles(box from, box to, rectangle *rectangles);
/* Copies what the two boxes share. Bytes that are in their place already are left alone. */
void box_copy(box from, const char *source, box to, char *target);

static inline extent extent_join(extent a, extent b)
{
    return (extent){min_int(a.begin, b.begin), max_int(a.end, b.end)};
}

static inline extent extent_shifted(extent range, int64_t shift)
{
    return (extent){range.begin + shift, range.end + shift};
}
