/* One sweep collects candidates. Once there are enough, the last that is wanted is a bar which
 * later elements must beat, and few do: whole blocks of floats are passed over at once. */
#include "cpu/anchors/ranking.h"

#include <math.h>
#include <string.h>

#include "base/deadline.h"
#include "cpu/simd/reals/reals.h"

/* Up to so many candidates are kept in order all along. More are thinned out now and then. */
enum { FEW = 64 };

static inline uint64_t key_of_float(uint64_t bits, uint64_t sign, uint64_t infinity) {
    const uint64_t size = bits & (sign - 1);                   /* so both zeros get one key */
    const uint64_t negative = -(uint64_t)((bits & sign) != 0); /* a branch would be a guess */
    return size > infinity ? sign | (sign - 1) : sign + ((size ^ negative) - negative);
}

static inline uint64_t key_of(tb_dtype dtype, const char *first, int64_t at) {
    const uint64_t top = UINT64_C(1) << 63;
    switch (dtype) {
    case TB_F16: return key_of_float(((const uint16_t *)first)[at], 0x8000, 0x7c00);
    case TB_BF16: return key_of_float(((const uint16_t *)first)[at], 0x8000, 0x7f80);
    case TB_F32: {
        uint32_t bits;
        memcpy(&bits, first + 4 * at, sizeof bits);
        return key_of_float(bits, 0x80000000, 0x7f800000);
    }
    case TB_F64:
    case TB_I64: {
        uint64_t bits;
        memcpy(&bits, first + 8 * at, sizeof bits);
        return dtype == TB_I64 ? bits + top : key_of_float(bits, top, UINT64_C(0x7ff) << 52);
    }
    default: return tbi_scalar_load(dtype, first, at).u + (tbi_is_signed(dtype) ? top : 0);
    }
}

/* Puts `entry` into its place among `count` sorted ones, and overwrites entry number `count`. */
static void insert(tbi_ranked *entries, int64_t count, tbi_ranked entry) {
    for (; count > 0 && entries[count - 1].key > entry.key; count--)
        entries[count] = entries[count - 1];
    entries[count] = entry;
}

/* Least significant byte first, leaving out bytes in which no keys differ. It leaves the result in
 * `*from`, and may swap the two. */
static void radix_sort(tbi_ranked **from, tbi_ranked **to, int64_t count) {
    uint64_t differences = 0;
    for (int64_t i = 1; i < count; i++)
        differences |= (*from)[i].key ^ (*from)[0].key;
    for (int shift = 0; shift < 64 && !tbi_is_overdue(); shift += 8) {
        if (!(differences >> shift & 255))
            continue;
        tbi_ranked *in = *from, *out = *to;
        int64_t starts[257] = {0};
        for (int64_t i = 0; i < count; i++)
            starts[(in[i].key >> shift & 255) + 1]++;
        for (int i = 1; i < 256; i++)
            starts[i] += starts[i - 1];
        for (int64_t i = 0; i < count; i++)
            out[starts[in[i].key >> shift & 255]++] = in[i];
        *from = out;
        *to = in;
    }
}

static void sort(tbi_ranked **from, tbi_ranked **to, int64_t count) {
    if (count > FEW)
        radix_sort(from, to, count);
    for (int64_t i = 1; i < count && count <= FEW; i++)
        insert(*from, i, (*from)[i]);
}

/* Drops about half of 2 * wanted candidates, but none of the first `wanted`. Equal keys keep their
 * order. Returns how many are left, and sets `last` to the greatest of them. */
static int64_t thin_out(tbi_ranked **entries, tbi_ranked **spare, int64_t wanted,
                        tbi_ranked *last) {
    enum { BINS = 64 };
    tbi_ranked *e = *entries;
    uint64_t least = UINT64_MAX, most = 0;
    for (int64_t i = 0; i < 2 * wanted; i++) {
        least = e[i].key < least ? e[i].key : least;
        most = e[i].key > most ? e[i].key : most;
    }
    const int shift = 58 - __builtin_clzll((most - least) | (BINS - 1));
    int64_t sizes[BINS] = {0}, left = 0;
    for (int64_t i = 0; i < 2 * wanted; i++)
        sizes[(e[i].key - least) >> shift]++;
    uint64_t bins = 0;
    while (left < wanted)
        left += sizes[bins++];
    /* Where keys crowd into a few bins, only a sort tells them apart. */
    if (left > wanted + wanted / 2) {
        radix_sort(entries, spare, 2 * wanted);
        *last = (*entries)[wanted - 1];
        return wanted;
    }
    for (int64_t i = 0, kept = 0; i < 2 * wanted; i++) {
        e[kept] = e[i];
        kept += (e[kept].key - least) >> shift < bins;
    }
    *last = e[0];
    for (int64_t i = 1; i < left; i++)
        *last = e[i].key > last->key ? e[i] : *last;
    return left;
}

static int64_t most_candidates(int64_t length, int64_t wanted) {
    return tbi_min(length, 2 * wanted);
}

int64_t tbi_ranking_room(int64_t length, int64_t wanted) {
    return 2 * most_candidates(length, wanted);
}

/* What an element must beat. */
typedef struct bar {
    bool is_set;
    uint64_t key;
    double low, high; /* floats within these fall short */
} bar;

static bar bar_at(const tbi_line *line, const char *first, int64_t at) {
    const uint64_t key = key_of(line->dtype, first, at);
    const double value = tbi_scalar_load(line->dtype, first, at).f;
    return line->descending ? (bar){true, ~key, -INFINITY, value}
                            : (bar){true, key, value, INFINITY};
}

int64_t tbi_rank(const tbi_line *line, int64_t wanted, tbi_ranked *room, const tbi_ranked **order) {
    const tb_dtype dtype = line->dtype;
    const int64_t capacity = most_candidates(line->length, wanted), step = line->step;
    const int64_t size = (int64_t)tb_dtype_size(dtype);
    const uint64_t flip = line->descending ? UINT64_MAX : 0;
    const bool skips = step == 1 && (dtype == TB_F32 || dtype == TB_F64);
    const tbi_real_kernels *kernels = tbi_real_kernels_of(dtype);
    bar least = line->threshold ? bar_at(line, line->threshold, 0) : (bar){0};
    /* Under a threshold a NaN does not count, and it has the best key of all. */
    const uint64_t nan = ~(UINT64_MAX >> (64 - 8 * size));
    tbi_ranked *found = room, *spare = room + capacity;
    int64_t count = 0;
    for (int64_t block = 0; block < line->length; block += TBI_SCAN_BLOCK) {
        uint32_t open = UINT32_MAX; /* a bit for each element of the block that needs a look */
        if (skips && least.is_set)
            block += kernels->skip_within(line->first + block * size, line->length - block,
                                          least.low, least.high, &open);
        if (line->length - block < TBI_SCAN_BLOCK)
            open = (UINT32_C(1) << (line->length - block)) - 1;
        for (; open; open &= open - 1) {
            const int64_t i = block + __builtin_ctz(open);
            tbi_ranked entry = {key_of(dtype, line->first, i * step) ^ flip, i};
            if (least.is_set && (entry.key >= least.key || (line->threshold && entry.key == nan)))
                continue;
            if (wanted <= FEW) {
                insert(found, count++, entry);
                if (count < wanted)
                    continue;
                entry = found[(count = wanted) - 1];
            } else {
                found[count++] = entry;
                if (count < 2 * wanted)
                    continue;
                count = thin_out(&found, &spare, wanted, &entry);
            }
            least = bar_at(line, line->first, entry.index * step);
        }
    }
    if (wanted > FEW)
        sort(&found, &spare, count);
    *order = found;
    return tbi_min(count, wanted);
}
