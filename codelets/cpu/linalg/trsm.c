#include "codelets/cpu/linalg/trsm.h"

size_t substitute_scratch_bytes(const microkernel *micro, matrix a)
{
    return (size_t)((a.rows + REGISTER_ROWS) * micro->panel_width * a.item);
}

static void solve_panel(const microkernel *micro, matrix a, bool upper, bool unit, target x)
{
    int64_t row_bytes = x.row_stride * x.item;
    char *sums = x.data + x.rows * row_bytes;
    for (int64_t done = 0; done < a.rows; done += REGISTER_ROWS) {
        int64_t count = min_int(REGISTER_ROWS, a.rows - done);
        int64_t first = upper ? a.rows - done - count : done, known = upper ? first + count : 0;
        micro->multiply(&(panel_product){matrix_block(a, first, count, known, done),
                                         x.data + known * row_bytes,
                                         {sums, x.item, count, x.columns, x.row_stride}});
        micro->substitute(&(small_solve){matrix_block(a, first, count, first, count), upper, unit,
                                         x.data + first * row_bytes, sums, x.row_stride});
    }
}

void substitute_by_panels(const microkernel *micro, matrix a, bool upper, bool unit, matrix b,
                          void *result, void *scratch)
{
    for (int64_t column = 0; column < b.columns; column += micro->panel_width) {
        matrix part = matrix_block(b, 0, b.rows, column, micro->panel_width);
        int64_t width = whole_vectors(micro, part.columns);
        panels_pack(micro, scratch, b.rows, 0, part);
        solve_panel(micro, a, upper, unit, (target){scratch, b.item, b.rows, width, width});
        matrix_copy((char *)result + column * b.item, b.columns,
                    (matrix){scratch, b.item, b.rows, part.columns, width, 1});
    }
}
