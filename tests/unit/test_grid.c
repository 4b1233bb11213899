/* Boxes, grids and routes, each against a count of single bytes. */
#include <string.h>

#include "sched/grid/routes.h"
#include "tests/support/harness.h"

enum { PITCH = 12, HEIGHT = 10, BYTES = PITCH * HEIGHT, RANKS = 6, MOST_STRIPES = 5 };

static extent random_extent(int64_t length)
{
    int64_t begin = test_random_int(0, length - 1);
    return (extent){begin, test_random_int(begin, length)};
}

static bool has_byte(box box, int64_t byte)
{
    return byte >= box.bytes.begin && byte < box.bytes.end &&
           (!box.pitch || (byte % PITCH >= box.columns.begin && byte % PITCH < box.columns.end));
}

static box random_box(void)
{
    box loose = {random_extent(BYTES), random_extent(PITCH), test_random_int(0, 3) ? PITCH : 0};
    box made = box_of(loose.bytes, loose.columns, loose.pitch);
    for (int64_t byte = 0; byte < BYTES; byte++)
        CU_ASSERT_EQUAL(has_byte(made, byte), has_byte(loose, byte));
    CU_ASSERT(box_is_empty(made) ||
              (has_byte(made, made.bytes.begin) && has_byte(made, made.bytes.end - 1)));
    return made;
}

/* Writes each byte's place in the array to its place in the packed box. */
static int64_t pack(box box, char *packed)
{
    int64_t count = 0;
    for (int64_t byte = 0; byte < BYTES; byte++)
        if (has_byte(box, byte))
            packed[count++] = (char)byte;
    return count;
}

TEST(grid, boxes_meet_join_and_copy)
{
    for (int round = 0; round < 3000; round++) {
        box a = random_box(), b = random_box();
        box met = box_meet(a, b), joined = box_join(a, b, PITCH);
        char source[BYTES], target[BYTES], expected[BYTES];
        CU_ASSERT_EQUAL(pack(a, source), box_size(a));
        memset(target, -1, BYTES);
        memset(expected, -1, BYTES);
        for (int64_t byte = 0; byte < BYTES; byte++) {
            CU_ASSERT_EQUAL(has_byte(met, byte), has_byte(a, byte) && has_byte(b, byte));
            CU_ASSERT(has_byte(joined, byte) || !(has_byte(a, byte) || has_byte(b, byte)));
            if (has_byte(met, byte))
                expected[box_place(b, byte)] = (char)byte;
        }
        box_copy(a, source, b, target);
        CU_ASSERT(!memcmp(target, expected, BYTES));
        CU_ASSERT(box_is_empty(met) || boxes_may_meet(&a, &b));
        int64_t count = pack(met, target);
        CU_ASSERT_EQUAL(box_is_piece_of(met, a),
                        !count || memmem(source, (size_t)box_size(a), target, (size_t)count));
    }
}

/* Fills in a cutting whose owners are multiples of `stride`. */
static cutting random_cutting(stripe *stripes, int64_t length, int owners, int stride)
{
    int count = 0;
    int64_t tiles = 0;
    for (int64_t begin = 0, end = 0; begin < length; begin = end, count++) {
        end = count + 1 == MOST_STRIPES ? length : test_random_int(begin + 1, length);
        stripes[count] = (stripe){begin, test_random_int(1, end - begin), tiles,
                                  .owner = (int)test_random_int(0, owners - 1) * stride};
        tiles += divide_up(end - begin, stripes[count].tile);
    }
    stripes[count] = (stripe){length, 0, tiles};
    return (cutting){stripes, count};
}

typedef struct random_grid {
    stripe rows[MOST_STRIPES + 1], columns[MOST_STRIPES + 1];
    int rank_rows;
    tiling tiling;
} random_grid;

static void draw_grid(random_grid *drawn)
{
    int rows = drawn->rank_rows = (int[]){1, 2, 3, RANKS}[test_random_int(0, 3)];
    grid grid = {random_cutting(drawn->rows, HEIGHT, rows, 1),
                 random_cutting(drawn->columns, PITCH, RANKS / rows, rows),
                 test_random_int(0, 3) == 0, test_random_int(0, 3)};
    drawn->tiling = (tiling){grid, PITCH, 1, PITCH};
}

static void see_from(random_grid *drawn, int rank)
{
    drawn->tiling.grid.rows.own = rank % drawn->rank_rows;
    drawn->tiling.grid.columns.own = rank - rank % drawn->rank_rows;
}

TEST(grid, a_walk_meets_the_tiles_of_a_box)
{
    for (int round = 0; round < 1000; round++) {
        random_grid drawn;
        draw_grid(&drawn);
        tile_walk walk = {&drawn.tiling, random_box()};
        for (cell cell = {0}; grid_next(&drawn.tiling.grid, false, &cell);) {
            box tile = tiling_box(&drawn.tiling, cell.row.range, cell.column.range);
            if (box_is_empty(box_meet(tile, walk.box)))
                continue;
            CU_ASSERT_FATAL(tile_walk_next(&walk));
            CU_ASSERT(walk.cell.row.index == cell.row.index &&
                      walk.cell.column.index == cell.column.index);
        }
        CU_ASSERT(!tile_walk_next(&walk));
    }
}

typedef struct hop_list {
    hop hops[RANKS * BYTES];
    int count;
} hop_list;

static weft_error *list_hop(void *context, const hop *hop)
{
    hop_list *list = context;
    list->hops[list->count++] = *hop;
    return NULL;
}

/* Plays the hops, each of which must send what its sender has and its receiver lacks. */
static void play(const tiling *source, const hop_list *list, bool has[][BYTES], bool *exists)
{
    for (cell cell = {0}; grid_next(&source->grid, false, &cell);)
        for (int64_t byte = 0; byte < BYTES; byte++)
            if (has_byte(tiling_box(source, cell.row.range, cell.column.range), byte))
                exists[byte] = has[cell_owner(cell)][byte] = true;
    for (const hop *hop = list->hops; hop < list->hops + list->count; hop++)
        for (int64_t byte = 0; byte < BYTES; byte++)
            if (has_byte(hop->part, byte)) {
                CU_ASSERT(has[hop->from][byte] && !has[hop->to][byte]);
                has[hop->to][byte] = true;
            }
}

static void expect_own_hops(const hop_list *all, const hop_list *own, int rank)
{
    int count = 0;
    for (const hop *hop = all->hops; hop < all->hops + all->count; hop++)
        if (hop->from == rank || hop->to == rank) {
            const struct hop *same = &own->hops[count++];
            CU_ASSERT(same->from == hop->from && same->to == hop->to &&
                      !box_compare(same->part, hop->part));
        }
    CU_ASSERT_EQUAL(count, own->count);
}

TEST(grid, routes_bring_each_rank_what_it_reads)
{
    static hop_list all, own;
    for (int round = 0; round < 500; round++) {
        random_grid source, readers;
        draw_grid(&source);
        draw_grid(&readers);
        const grid *grid = &readers.tiling.grid;
        box by_rows[MOST_STRIPES], by_columns[MOST_STRIPES];
        for (int i = 0; i < MOST_STRIPES; i++) {
            by_rows[i] = random_box();
            by_columns[i] = round % 2 ? random_box() : box_of_bytes(0, BYTES);
        }
        reads reads = {round % 10 ? grid : NULL, {by_rows}, {by_columns}, PITCH};
        all.count = 0;
        ASSERT_OK(routes_visit(&source.tiling, &reads, RANKS, false, list_hop, &all));
        bool has[RANKS][BYTES] = {0}, exists[BYTES] = {0};
        play(&source.tiling, &all, has, exists);
        for (cell cell = {0}; grid_next(grid, false, &cell);) {
            box read = box_meet(by_rows[cell.row.stripe - readers.rows],
                                by_columns[cell.column.stripe - readers.columns]);
            for (int64_t byte = 0; byte < BYTES; byte++)
                if (exists[byte] && (!reads.grid || has_byte(read, byte)))
                    CU_ASSERT(has[cell_owner(cell)][byte]);
        }
        for (int rank = 0; rank < RANKS; rank++) {
            see_from(&source, rank);
            see_from(&readers, rank);
            own.count = 0;
            ASSERT_OK(routes_visit(&source.tiling, &reads, RANKS, true, list_hop, &own));
            expect_own_hops(&all, &own, rank);
        }
    }
}

TEST(grid, an_abridged_list_of_boxes_goes_on_in_equal_steps)
{
    enum { COUNT = 9, FIRST = 2, WIDTH = 3, LENGTH = 25 };
    box all[COUNT];
    for (int i = 0; i < COUNT; i++) {
        extent columns = {i ? FIRST + (i - 1) * WIDTH : 0, min_int(FIRST + i * WIDTH, LENGTH)};
        all[i] = box_of((extent){0, 4 * (int64_t)LENGTH}, columns, LENGTH);
    }
    stripe_boxes abridged = {(box[]){all[0], all[1], all[2], all[COUNT - 1]}, true};
    for (int i = 0; i < COUNT; i++)
        CU_ASSERT(!box_compare(stripe_boxes_get(abridged, COUNT, i), all[i]));
}

static weft_error *count_sends(void *context, const hop *hop)
{
    ((int *)context)[hop->from]++;
    return NULL;
}

TEST(grid, a_tile_that_all_ranks_need_goes_down_a_tree)
{
    enum { MANY = 100 };
    int sends[MANY] = {0}, total = 0;
    ASSERT_OK(routes_visit(&(tiling){{uncut, uncut}, BYTES}, &(reads){0}, MANY, false, count_sends,
                           sends));
    for (int rank = 0; rank < MANY; total += sends[rank++])
        CU_ASSERT(sends[rank] <= 2);
    CU_ASSERT_EQUAL(total, MANY - 1);
}
