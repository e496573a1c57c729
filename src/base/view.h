/* Shapes and index maps.
 *
 * A view maps a linear index to an element offset: the index is split over `shape`, last axis
 * fastest, and each part is multiplied by its stride. Strides may be zero or negative. Entries
 * past `rank` are always zero, so that shapes and views can be hashed and compared as bytes. */
#ifndef TOMBAC_BASE_VIEW_H
#define TOMBAC_BASE_VIEW_H

#include "base/error.h"

/* Twice the public rank, since repeat and packing split every axis in two. */
enum { TBI_MAX_RANK = 2 * TB_MAX_RANK };

/* No tensor has more elements, so byte sizes and sums of offsets cannot overflow. */
#define TBI_MAX_COUNT ((int64_t)1 << 48)

typedef struct tbi_shape {
    int64_t rank, dims[TBI_MAX_RANK];
} tbi_shape;

typedef struct tbi_view {
    tbi_shape shape;
    int64_t strides[TBI_MAX_RANK], offset;
} tbi_view;

#define TBI_SHAPE(...) tbi_shape_of(TB_DIMS(__VA_ARGS__))
tbi_shape tbi_shape_of(int rank, const int64_t *dims);
/* For shapes from outside: checks the rank, the signs and the number of elements. */
tb_status tbi_shape_check(int rank, const int64_t *dims);

/* The product of the axes from `first` up to but not including `end`. */
static inline int64_t tbi_shape_span(const tbi_shape *shape, int64_t first, int64_t end) {
    int64_t count = 1;
    for (int64_t i = first; i < end; i++)
        count *= shape->dims[i];
    return count;
}

static inline int64_t tbi_shape_count(const tbi_shape *shape) {
    return tbi_shape_span(shape, 0, shape->rank);
}

static inline bool tbi_shape_equal(const tbi_shape *a, const tbi_shape *b) {
    bool equal = a->rank == b->rank;
    for (int i = 0; equal && i < a->rank; i++)
        equal = a->dims[i] == b->dims[i];
    return equal;
}

/* A shape as [outer, length, inner] around one axis. */
typedef struct tbi_along {
    int64_t outer, length, inner;
} tbi_along;

tbi_along tbi_along_axis(const tbi_shape *shape, int64_t axis);

/* "[1, 3, 224, 224]", for messages: tbi_dims_text(rank, dims).text */
typedef struct tbi_dims_string {
    char text[22 * TBI_MAX_RANK + 4];
} tbi_dims_string;
tbi_dims_string tbi_dims_text(int64_t rank, const int64_t *dims);
#define TBI_SHAPE_TEXT(shape) (tbi_dims_text((shape).rank, (shape).dims).text)

void tbi_view_set_dense(tbi_view *view, const tbi_shape *shape);

static inline tbi_view tbi_view_dense(const tbi_shape *shape) {
    tbi_view view;
    tbi_view_set_dense(&view, shape);
    return view;
}

int64_t tbi_view_at(const tbi_view *view, int64_t index);
/* Whether index i lies at offset + i. */
bool tbi_view_is_dense(const tbi_view *view);
/* The offsets from `least` up to but not including `end` hold all of a view's elements. */
typedef struct tbi_bounds {
    int64_t least, end;
} tbi_bounds;
tbi_bounds tbi_view_bounds(const tbi_view *view);
/* The elements from the start of a view's buffer to the last one that it touches. */
int64_t tbi_view_extent(const tbi_view *view);
/* The same map with the fewest axes: none of size 1, and neighbours merged where they can be. */
tbi_view tbi_view_coalesce(const tbi_view *view);
/* The coalesced map of the first `count` axes alone, with no offset. */
tbi_view tbi_view_leading(const tbi_view *view, int64_t count);
/* Axis i of the result is axis `order[i]` of `view`. */
tbi_view tbi_view_permute(const tbi_view *view, const int64_t *order);

/* The same map over another shape of equal count. False if no strides express it. */
bool tbi_view_reshape(const tbi_view *view, const tbi_shape *shape, tbi_view *result);
/* result(i) = inner(outer(i)), with the shape of `outer`. False if no strides express it. */
bool tbi_view_compose(const tbi_view *outer, const tbi_view *inner, tbi_view *result);
/* The inverse of a view that visits each of `count` dense elements once; else false. */
bool tbi_view_invert(const tbi_view *view, int64_t count, tbi_view *inverse);
/* With the index as row * columns + column, gives view(index) = rows(row) + across(column), both
 * coalesced, the offset in `rows`. False if the map does not part there. */
bool tbi_view_split(const tbi_view *view, int64_t columns, tbi_view *rows, tbi_view *across);

#endif
