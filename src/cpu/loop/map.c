#include "cpu/loop/map.h"

#include <string.h>

#include "base/ints.h"
#include "cpu/loop/copy.h"

enum { LONG_ROW_BYTES = 1024, TINY_PIECE = 16, SHORT_TABLE = 128, LONGEST_TABLE = 1024 };

static int64_t offset_along(const tbi_map_axis *axes, int count, int64_t index) {
    int64_t offset = 0;
    for (int i = 0; i < count; index /= axes[i++].size)
        offset += index % axes[i].size * axes[i].stride;
    return offset;
}

/* A table is worth making if it is gone through many times. */
static void add_table(tbi_arena *arena, tbi_map *map) {
    const tbi_map_axis *axes = map->axes;
    if (!axes || map->padded || map->rank < 3 || axes[2].span > TINY_PIECE)
        return;
    int count = 2;
    while (count + 1 < map->rank && axes[count].span < SHORT_TABLE &&
           axes[count + 1].span <= LONGEST_TABLE)
        count++;
    const int64_t length = axes[count].span,
                  all = axes[map->rank - 1].span * axes[map->rank - 1].size;
    int64_t *table =
        length > TINY_PIECE && all >= 8 * length ? TBI_NEW(arena, int64_t, length) : NULL;
    for (int64_t i = 0; table && i < length; i++)
        table[i] = offset_along(axes, count, i);
    map->table = table;
    map->tabled = count;
}

tbi_map tbi_map_of(tbi_arena *arena, const tbi_access *access, int element_size, bool padded) {
    const tbi_view *view = &access->view;
    tbi_map_axis axes[TBI_MAX_RANK + 1] = {{.size = 1, .stride = 1, .span = 1, .end = 1}};
    int last = 0;
    for (int64_t i = view->shape.rank - 1; i >= 0; i--) {
        tbi_map_axis *inner = &axes[last];
        int64_t size = view->shape.dims[i], stride = view->strides[i];
        int64_t first = padded ? access->first[i] : 0, end = padded ? access->end[i] : size;
        bool whole = inner->first == 0 && inner->end == inner->size;
        if (size == 1 && first == 0 && end == 1)
            continue;
        if (whole && inner->size == 1)
            inner->stride = stride;
        if (whole && stride == inner->size * inner->stride) {
            inner->first = first * inner->size;
            inner->end = end * inner->size;
            inner->size *= size;
        } else {
            axes[++last] = (tbi_map_axis){size, stride, inner->span * inner->size, first, end};
        }
    }
    tbi_map map = {.rank = last + 1,
                   .element_size = element_size,
                   .padded = padded,
                   .offset = view->offset,
                   .extent = access->extent,
                   .step = access->step,
                   .axes = tbi_arena_copy(arena, axes, (size_t)(last + 1) * sizeof *axes)};
    add_table(arena, &map);
    return map;
}

/* A part of a tile over which the map is affine. */
typedef struct piece {
    int64_t row, column, rows, columns;
    int64_t offset, row_step, column_step;
    int64_t position[TBI_MAX_RANK + 1];
    int row_axis;      /* going down a row of the tile moves along this axis... */
    int64_t row_moves; /* ...by this many positions */
} piece;

/* Makes the piece at (row, column) as large as it can be. */
static void measure(const tbi_map *map, const tbi_tile *tile, piece *p) {
    int64_t index = tile->start + p->row * tile->pitch + p->column;
    p->offset = map->offset;
    p->position[0] = 0;
    for (int i = 0; i < map->rank; i++) {
        const tbi_map_axis *axis = &map->axes[i];
        bool within = index < axis->size;
        p->position[i] = within ? index : index % axis->size;
        index = within ? 0 : index / axis->size;
        p->offset += p->position[i] * axis->stride;
    }
    p->columns = tbi_min(tile->columns - p->column, map->axes[0].size - p->position[0]);
    p->rows = tile->rows - p->row;
    if (p->rows == 1)
        return;
    int64_t room = map->axes[p->row_axis].size - p->position[p->row_axis];
    if (p->row_axis == 0)
        room = p->columns < tile->columns || map->padded ? 1 : room - p->columns + 1;
    if ((p->rows - 1) * p->row_moves >= room)
        p->rows = tbi_ceil_div(room, p->row_moves);
}

static void first_piece(const tbi_map *map, const tbi_tile *tile, piece *p) {
    p->row = p->column = p->row_axis = 0;
    p->row_moves = tile->rows > 1 ? tile->pitch : 1;
    while (p->row_axis + 1 < map->rank && p->row_moves % map->axes[p->row_axis].size == 0)
        p->row_moves /= map->axes[p->row_axis++].size;
    p->row_step = p->row_moves * map->axes[p->row_axis].stride;
    p->column_step = map->axes[0].stride;
    measure(map, tile, p);
}

/* When rows move along the fastest axis, each breaks at its own columns, so go row by row.
 * Otherwise all break at the same columns, so go down each band of columns. */
static bool next_piece(const tbi_map *map, const tbi_tile *tile, piece *p) {
    bool row_done = p->column + p->columns == tile->columns;
    bool band_done = p->row + p->rows == tile->rows;
    if (row_done && band_done)
        return false;
    if (p->row_axis == 0) {
        p->column = row_done ? 0 : p->column + p->columns;
        p->row += row_done ? p->rows : 0;
    } else {
        p->row = band_done ? 0 : p->row + p->rows;
        p->column += band_done ? p->columns : 0;
    }
    measure(map, tile, p);
    return true;
}

#define FOR_EACH_PIECE(map, tile, p) \
    for (bool more = (first_piece(map, tile, &(p)), true); more; more = next_piece(map, tile, &(p)))

static tbi_block in_buffer(const tbi_map *map, void *buffer, const piece *p) {
    return (tbi_block){(char *)buffer + p->offset * map->element_size, p->row_step, p->column_step};
}

static tbi_block in_register(const tbi_map *map, const void *values, const tbi_tile *tile,
                             const piece *p) {
    int64_t at = p->row * tile->columns + p->column;
    return (tbi_block){(char *)values + at * map->element_size, tile->columns, 1};
}

void *tbi_map_find(const tbi_map *map, void *buffer, const tbi_tile *tile) {
    if (map->axes[0].stride != 1 || map->padded)
        return NULL;
    piece p;
    first_piece(map, tile, &p);
    bool whole = p.rows == tile->rows && p.columns == tile->columns;
    return whole && (p.rows == 1 || p.row_step == p.columns) ? in_buffer(map, buffer, &p).data
                                                             : NULL;
}

/* Shrinks a piece to what lies in the buffer. False if nothing does. */
static bool clip(const tbi_map *map, piece *p) {
    for (int i = 0; i < map->rank; i++) {
        int64_t before = tbi_max(map->axes[i].first - p->position[i], 0);
        int64_t left = tbi_max(map->axes[i].end - p->position[i], 0);
        if (i == 0) {
            p->columns = tbi_min(p->columns, left) - before;
            p->column += before;
            p->offset += before * p->column_step;
        } else if (i == p->row_axis) {
            before = tbi_ceil_div(before, p->row_moves);
            p->rows = tbi_min(p->rows, tbi_ceil_div(left, p->row_moves)) - before;
            p->row += before;
            p->offset += before * p->row_step;
        } else if (before || !left) {
            return false;
        }
    }
    return p->rows > 0 && p->columns > 0;
}

/* `count` elements from the linear index `start` on. It is inlined for each size. */
static inline __attribute__((always_inline)) void load_run(int size, const tbi_map *map,
                                                           const char *buffer, int64_t start,
                                                           int64_t count, char *out) {
    const tbi_map_axis *rest = map->axes + map->tabled;
    for (int64_t round = start / rest->span, at = start % rest->span; count; round++, at = 0) {
        const int64_t base = map->offset + offset_along(rest, map->rank - map->tabled, round);
        const int64_t length = tbi_min(count, rest->span - at), *table = map->table + at;
#pragma GCC unroll 4
        for (int64_t i = 0; i < length; i++)
            memcpy(out + i * size, buffer + (base + table[i]) * size, (size_t)size);
        out += length * size;
        count -= length;
    }
}

void tbi_map_load(const tbi_map *map, void *buffer, const tbi_tile *tile, const void *fill,
                  void *values) {
    if (map->table && (tile->rows == 1 || tile->columns == tile->pitch)) {
        const int64_t count = tile->rows * tile->columns;
        switch (map->element_size) {
        case 1: load_run(1, map, buffer, tile->start, count, values); return;
        case 2: load_run(2, map, buffer, tile->start, count, values); return;
        case 4: load_run(4, map, buffer, tile->start, count, values); return;
        default: load_run(8, map, buffer, tile->start, count, values); return;
        }
    }
    if (map->padded)
        tbi_fill(map->element_size, tile->rows * tile->columns, values, fill);
    piece p, inside;
    FOR_EACH_PIECE(map, tile, p) {
        const piece *part = &p;
        if (map->padded) {
            inside = p;
            part = &inside;
            if (!clip(map, &inside))
                continue;
        }
        tbi_copy_block(map->element_size, part->rows, part->columns,
                       in_register(map, values, tile, part), in_buffer(map, buffer, part));
    }
}

/* Declines rows that would leave many cache lines half written, which is slower than fetching. */
static bool bypass_rows(int size, int64_t rows, int64_t columns, tbi_block to, tbi_block from) {
    if (to.row_step == columns && from.row_step == columns) {
        columns *= rows;
        rows = 1;
    }
    int64_t bytes = columns * size;
    bool whole_lines = ((uintptr_t)to.data | (uintptr_t)(bytes | to.row_step * size)) % 64 == 0;
    if (to.column_step != 1 || (bytes < LONG_ROW_BYTES && !whole_lines))
        return false;
    for (int64_t r = 0; r < rows; r++)
        tbi_bypass_copy((char *)to.data + r * to.row_step * size,
                        (char *)from.data + r * from.row_step * size, bytes);
    return true;
}

void tbi_map_store(const tbi_map *map, void *buffer, const tbi_tile *tile, const void *values,
                   bool bypass) {
    piece p;
    FOR_EACH_PIECE(map, tile, p) {
        tbi_block to = in_buffer(map, buffer, &p), from = in_register(map, values, tile, &p);
        if (!bypass || !bypass_rows(map->element_size, p.rows, p.columns, to, from))
            tbi_copy_block(map->element_size, p.rows, p.columns, to, from);
    }
}

void tbi_map_offsets(const tbi_map *map, const tbi_tile *tile, int64_t *offsets) {
    piece p;
    FOR_EACH_PIECE(map, tile, p) {
        for (int64_t r = 0; r < p.rows; r++) {
            int64_t *out = offsets + (p.row + r) * tile->columns + p.column;
            int64_t start = p.offset + r * p.row_step, step = p.column_step;
            for (int64_t c = 0, count = p.columns; c < count; c++)
                out[c] = start + c * step;
        }
    }
}

static inline __attribute__((always_inline)) bool gather_row(int size, tbi_map map, int64_t count,
                                                             const char *in, const int64_t *indices,
                                                             char *out) {
    bool ok = true;
    int64_t stride = map.axes[0].stride;
    for (int64_t c = 0; c < count; c++) {
        int64_t index = indices[c] + (indices[c] < 0 ? map.extent : 0);
        if ((uint64_t)index >= (uint64_t)map.extent) {
            ok = false;
            index = 0;
        }
        memcpy(out + c * size, in + (c * stride + index * map.step) * size, (size_t)size);
    }
    return ok;
}

bool tbi_map_gather(const tbi_map *map, const void *buffer, const tbi_tile *tile,
                    const int64_t *indices, void *values) {
    int size = map->element_size;
    bool ok = true;
    piece p;
    FOR_EACH_PIECE(map, tile, p) {
        for (int64_t r = 0; r < p.rows; r++) {
            int64_t at = (p.row + r) * tile->columns + p.column;
            const char *in = (const char *)buffer + (p.offset + r * p.row_step) * size;
            char *out = (char *)values + at * size;
            switch (size) {
            case 1: ok &= gather_row(1, *map, p.columns, in, indices + at, out); break;
            case 2: ok &= gather_row(2, *map, p.columns, in, indices + at, out); break;
            case 4: ok &= gather_row(4, *map, p.columns, in, indices + at, out); break;
            default: ok &= gather_row(8, *map, p.columns, in, indices + at, out); break;
            }
        }
    }
    return ok;
}
