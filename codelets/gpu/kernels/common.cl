/* Finding elements: what every kernel starts with. */

/* OpenCL has no pointers into a buffer on the host, so each comes with an offset in bytes. */
#define BUFFER(name) GLOBAL char *name##_buffer, int64_t name##_offset
#define ELEMENTS(type, name) ((GLOBAL type *)(name##_buffer + name##_offset))

/* The item's number within the whole launch. */
#define NUMBER (GROUP * GROUP_SIZE + ITEM)

/* Divides `*number`, and returns the remainder. */
FUNCTION int32_t peel(uint32_t *number, divisor by)
{
    uint32_t whole = *number;
    *number = ((uint32_t)((uint64_t)whole * by.multiplier >> 32) + whole) >> by.shift;
    return (int32_t)(whole - *number * by.value);
}

/* The offset of the element with this row-major number. The loop stops when the number reaches 0
 * so that its length differs between items: PoCL puts barriers into loops of one length, and then
 * takes minutes to compile a kernel with several. */
FUNCTION int32_t offset_of(const device_view *of, uint32_t number)
{
    int32_t offset = 0;
    for (int axis = 0; axis < of->inner_count && number; axis++)
        offset += peel(&number, of->dims[axis]) * of->strides[axis];
    return offset + (int32_t)number * of->outer_stride;
}

/* The pixel that a tap of a window reads, or -1 for padding. All three count in row-major order,
 * and pixels and positions run on from one image to the next. */
FUNCTION int32_t tap_pixel(const sliding *window, uint32_t position, uint32_t tap)
{
    uint32_t pixel = 0;
    uint32_t pitch = 1;
    bool inside = true;
#pragma unroll
    for (int i = 0; i < WINDOW_AXES; i++) {
        const window_axis *axis = &window->axes[i];
        uint32_t at = peel(&position, axis->positions) * axis->stride.value +
                      peel(&tap, axis->size) * axis->dilation - axis->pad;
        inside &= at < axis->image.value;
        pixel += at * pitch;
        pitch *= axis->image.value;
    }
    return inside ? (int32_t)(position * pitch + pixel) : -1;
}

/* Counts a negative index from the end. One that is out of range is reported, and gives -1. */
FUNCTION int32_t resolve(int64_t index, int32_t length, GLOBAL fault *report, int32_t tag)
{
    if (index >= -length && index < length)
        return (int32_t)(index < 0 ? index + length : index);
    if (COMPARE_AND_SWAP_32(&report->owner, 0U, (uint32_t)INDEX_FAULT) == 0) {
        report->tag = tag;
        report->index = index;
        report->length = length;
    }
    return -1;
}
