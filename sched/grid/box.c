#include "sched/grid/box.h"

#include <string.h>

int64_t box_next(box box, int64_t byte)
{
    if (!box.pitch)
        return byte;
    int64_t column = byte % box.pitch;
    return column >= box.columns.end ? byte - column + box.pitch + box.columns.begin
                                     : byte + max_int(box.columns.begin - column, 0);
}

box box_of(extent bytes, extent columns, int64_t pitch)
{
    if (!pitch || extent_length(columns) == pitch || extent_length(bytes) <= 0)
        return box_of_bytes(bytes.begin, bytes.end);
    if (extent_length(columns) <= 0)
        return (box){0};
    box made = {bytes, columns, pitch};
    made.bytes.begin = box_next(made, bytes.begin);
    int64_t column = bytes.end % pitch, row = bytes.end - column;
    made.bytes.end =
        column > columns.begin ? row + min_int(column, columns.end) : row - pitch + columns.end;
    bool is_in_one_row = extent_length(made.bytes) <= columns.end - made.bytes.begin % pitch;
    return is_in_one_row ? box_of_bytes(made.bytes.begin, made.bytes.end) : made;
}

/* How many of the array's bytes before `byte` lie in the box's columns. */
static int64_t bytes_before(const box *box, int64_t byte)
{
    if (!box->pitch)
        return byte;
    int64_t width = extent_length(box->columns);
    return byte / box->pitch * width + clamp_int(byte % box->pitch - box->columns.begin, 0, width);
}

int64_t box_place(box box, int64_t byte)
{
    return bytes_before(&box, byte) - bytes_before(&box, box.bytes.begin);
}

int64_t box_size(box box)
{
    return box_place(box, box.bytes.end);
}

extent box_columns(box box, int64_t pitch)
{
    if (box.pitch == pitch)
        return box.columns;
    int64_t first = pitch ? box.bytes.begin % pitch : 0, end = first + extent_length(box.bytes);
    return end <= pitch ? (extent){first, end} : (extent){0, pitch};
}

int box_compare(box a, box b)
{
    return memcmp(&a, &b, sizeof a);
}

box box_meet(box a, box b)
{
    extent columns = a.pitch && b.pitch ? extent_meet(a.columns, b.columns)
                     : a.pitch          ? a.columns
                                        : b.columns;
    return box_of(extent_meet(a.bytes, b.bytes), columns, max_int(a.pitch, b.pitch));
}

box box_join(box a, box b, int64_t pitch)
{
    if (box_is_empty(a) || box_is_empty(b))
        return box_is_empty(a) ? b : a;
    return box_of(extent_join(a.bytes, b.bytes),
                  extent_join(box_columns(a, pitch), box_columns(b, pitch)), pitch);
}

bool box_is_piece_of(box part, box whole)
{
    box covered = box_meet(whole, box_of_bytes(part.bytes.begin, part.bytes.end));
    return !box_compare(covered, part);
}

static int64_t stride_in(box whole, int64_t pitch)
{
    return whole.pitch ? extent_length(whole.columns) : pitch;
}

int box_rectangles(box from, box to, rectangle *rectangles)
{
    box part = box_meet(from, to);
    int64_t pitch = part.pitch, width = extent_length(part.columns);
    int count = 0;
    /* The first and the last row may be short. */
    for (int64_t byte = part.bytes.begin; byte < part.bytes.end; count++) {
        int64_t left = part.bytes.end - byte;
        int64_t length = pitch ? min_int(part.columns.end - byte % pitch, left) : left;
        int64_t height = pitch && length == width ? (left - width) / pitch + 1 : 1;
        rectangles[count] = (rectangle){box_place(from, byte),
                                        box_place(to, byte),
                                        stride_in(from, pitch),
                                        stride_in(to, pitch),
                                        length,
                                        height};
        byte = box_next(part, byte + (height - 1) * pitch + length);
    }
    return count;
}

void box_copy(box from, const char *source, box to, char *target)
{
    rectangle rectangles[MOST_RECTANGLES];
    const rectangle *end = rectangles + box_rectangles(from, to, rectangles);
    for (const rectangle *each = rectangles; each < end; each++)
        for (int64_t row = 0; row < each->height && target + each->to != source + each->from; row++)
            memcpy(target + each->to + row * each->to_stride,
                   source + each->from + row * each->from_stride, (size_t)each->width);
}
