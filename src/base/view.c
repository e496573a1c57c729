#include "base/view.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

tbi_shape tbi_shape_of(int rank, const int64_t *dims) {
    tbi_shape shape = {.rank = rank};
    for (int i = 0; i < rank; i++)
        shape.dims[i] = dims[i];
    return shape;
}

tb_status tbi_shape_check(int rank, const int64_t *dims) {
    if (rank < 0 || rank > TB_MAX_RANK)
        return tbi_fail(TB_ERROR_ARGUMENT, "rank %d is not between 0 and %d", rank, TB_MAX_RANK);
    if (rank && !dims)
        return tbi_fail(TB_ERROR_ARGUMENT, "the shape is NULL, but the rank is %d", rank);
    /* Zeros count as ones, since an empty tensor's strides must not overflow either. */
    int64_t count = 1;
    for (int i = 0; i < rank; i++) {
        if (dims[i] < 0)
            return tbi_fail(TB_ERROR_ARGUMENT, "shape %s has a negative size",
                            tbi_dims_text(rank, dims).text);
        if (dims[i] && (__builtin_mul_overflow(count, dims[i], &count) || count > TBI_MAX_COUNT))
            return tbi_fail(TB_ERROR_ARGUMENT, "shape %s has more than 2^48 elements",
                            tbi_dims_text(rank, dims).text);
    }
    return TB_OK;
}

tbi_along tbi_along_axis(const tbi_shape *shape, int64_t axis) {
    return (tbi_along){tbi_shape_span(shape, 0, axis), shape->dims[axis],
                       tbi_shape_span(shape, axis + 1, shape->rank)};
}

tbi_dims_string tbi_dims_text(int64_t rank, const int64_t *dims) {
    tbi_dims_string s = {"["};
    size_t at = 1;
    for (int i = 0; i < rank && i < TBI_MAX_RANK; i++)
        at +=
            (size_t)snprintf(s.text + at, sizeof s.text - at, "%s%" PRId64, i ? ", " : "", dims[i]);
    s.text[at] = ']';
    return s;
}

void tbi_view_set_dense(tbi_view *view, const tbi_shape *shape) {
    if (shape != &view->shape)
        view->shape = *shape;
    memset(view->strides, 0, sizeof view->strides);
    view->offset = 0;
    int64_t stride = 1;
    for (int64_t i = shape->rank - 1; i >= 0; i--) {
        view->strides[i] = stride;
        stride *= shape->dims[i] ? shape->dims[i] : 1;
    }
}

int64_t tbi_view_at(const tbi_view *view, int64_t index) {
    int64_t offset = view->offset;
    for (int64_t i = view->shape.rank - 1; i >= 0; i--) {
        offset += index % view->shape.dims[i] * view->strides[i];
        index /= view->shape.dims[i];
    }
    return offset;
}

bool tbi_view_is_dense(const tbi_view *view) {
    int64_t stride = 1;
    bool dense = true;
    for (int64_t i = view->shape.rank - 1; i >= 0; i--) {
        dense &= view->shape.dims[i] == 1 || view->strides[i] == stride;
        stride *= view->shape.dims[i];
    }
    return dense || stride == 0;
}

tbi_bounds tbi_view_bounds(const tbi_view *view) {
    if (!tbi_shape_count(&view->shape))
        return (tbi_bounds){view->offset, view->offset};
    tbi_bounds bounds = {view->offset, view->offset + 1};
    for (int i = 0; i < view->shape.rank; i++) {
        int64_t reach = (view->shape.dims[i] - 1) * view->strides[i];
        *(reach < 0 ? &bounds.least : &bounds.end) += reach;
    }
    return bounds;
}

int64_t tbi_view_extent(const tbi_view *view) {
    return tbi_shape_count(&view->shape) ? tbi_view_bounds(view).end : 0;
}

static void append_axis(tbi_view *view, int64_t size, int64_t stride) {
    view->shape.dims[view->shape.rank] = size;
    view->strides[view->shape.rank++] = stride;
}

tbi_view tbi_view_coalesce(const tbi_view *view) {
    tbi_view result = {.offset = view->offset};
    for (int i = 0; i < view->shape.rank; i++) {
        int64_t size = view->shape.dims[i], stride = view->strides[i];
        int64_t last = result.shape.rank - 1;
        if (size == 1)
            continue;
        if (last >= 0 && result.strides[last] == size * stride) {
            result.shape.dims[last] *= size;
            result.strides[last] = stride;
        } else {
            append_axis(&result, size, stride);
        }
    }
    return result;
}

tbi_view tbi_view_leading(const tbi_view *view, int64_t count) {
    tbi_view leading = *view;
    leading.shape.rank = count;
    leading.offset = 0;
    return tbi_view_coalesce(&leading);
}

tbi_view tbi_view_permute(const tbi_view *view, const int64_t *order) {
    tbi_view result = {.offset = view->offset};
    for (int i = 0; i < view->shape.rank; i++)
        append_axis(&result, view->shape.dims[order[i]], view->strides[order[i]]);
    return result;
}

bool tbi_view_reshape(const tbi_view *view, const tbi_shape *shape, tbi_view *result) {
    tbi_view dense = tbi_view_dense(shape);
    return tbi_view_compose(&dense, view, result);
}

/* The first axis takes what is left, so that an index out of range stays out of range. */
static void unravel(const tbi_shape *shape, int64_t index, int64_t *position) {
    for (int64_t i = shape->rank - 1; i > 0; i--) {
        const bool within = index >= 0 && index < shape->dims[i]; /* which spares a division */
        position[i] = within ? index : index % shape->dims[i];
        index = within ? 0 : index / shape->dims[i];
    }
    position[0] = index;
}

/* One step along an outer axis moves the inner position by some vector. The composition is affine
 * if no sum of such moves carries from one inner axis into the next. */
bool tbi_view_compose(const tbi_view *outer, const tbi_view *inner, tbi_view *result) {
    if (tbi_shape_count(&outer->shape) == 0) {
        tbi_view_set_dense(result, &outer->shape);
        return true;
    }
    const tbi_view in = tbi_view_coalesce(inner);
    int64_t start[TBI_MAX_RANK], low[TBI_MAX_RANK], high[TBI_MAX_RANK], next[TBI_MAX_RANK];
    int64_t strides[TBI_MAX_RANK] = {0}, offset = in.offset;
    unravel(&in.shape, outer->offset, start);
    for (int j = 0; j < in.shape.rank; j++) {
        low[j] = high[j] = start[j];
        offset += start[j] * in.strides[j];
    }
    for (int i = 0; i < outer->shape.rank; i++) {
        if (outer->shape.dims[i] == 1)
            continue;
        unravel(&in.shape, outer->offset + outer->strides[i], next);
        for (int j = 0; j < in.shape.rank; j++) {
            int64_t move = next[j] - start[j], reach;
            if (__builtin_mul_overflow(move, outer->shape.dims[i] - 1, &reach) ||
                reach > TBI_MAX_COUNT || reach < -TBI_MAX_COUNT)
                return false;
            (move < 0 ? low : high)[j] += reach;
            if (low[j] < 0 || high[j] >= in.shape.dims[j])
                return false;
            strides[i] += move * in.strides[j];
        }
    }
    tbi_view_set_dense(result, &outer->shape);
    result->offset = offset;
    for (int i = 0; i < result->shape.rank; i++)
        if (result->shape.dims[i] != 1)
            result->strides[i] = strides[i];
    return true;
}

bool tbi_view_invert(const tbi_view *view, int64_t count, tbi_view *inverse) {
    /* Axes stay apart, since the inverse may be composed with a view that cannot merge them. */
    tbi_view v = {.offset = view->offset};
    for (int i = 0; i < view->shape.rank; i++)
        if (view->shape.dims[i] != 1)
            append_axis(&v, view->shape.dims[i], view->strides[i]);
    tbi_view dense = tbi_view_dense(&v.shape);
    if (v.offset != 0 || tbi_shape_count(&v.shape) != count)
        return false;
    int64_t order[TBI_MAX_RANK] = {0}, stride = 1;
    for (int64_t place = v.shape.rank - 1; place >= 0; place--) {
        int axis = 0;
        while (axis < v.shape.rank && v.strides[axis] != stride)
            axis++;
        if (axis == v.shape.rank)
            return false;
        order[place] = axis;
        stride *= v.shape.dims[axis];
    }
    *inverse = tbi_view_permute(&dense, order);
    return true;
}

bool tbi_view_split(const tbi_view *view, int64_t columns, tbi_view *rows, tbi_view *across) {
    tbi_view v = tbi_view_coalesce(view);
    int64_t rest = tbi_shape_count(&v.shape) / columns;
    *rows = (tbi_view){.offset = v.offset};
    *across = (tbi_view){0};
    for (int i = 0; i < v.shape.rank; i++) {
        int64_t size = v.shape.dims[i], part = size < rest ? size : rest;
        if (size % part || rest % part)
            return false;
        rest /= part;
        if (part > 1)
            append_axis(rows, part, v.strides[i] * (size / part));
        if (size > part)
            append_axis(across, size / part, v.strides[i]);
    }
    return true;
}
