/* Widens block weights in registers, into the left operand of a tensor core.
 *
 * A record holds 16 filters by one step of 128 channels, in the order of blocks/packing.c. It has
 * up to four parts, of CODE_BYTES, SCALE_BYTES, OFFSET_BYTES and SUPER_BYTES. Each thread of a warp
 * takes two neighbouring filters, and of each eight channels the two that a tensor core wants
 * from it.
 *
 *   BITS         of a code
 *   CODING       what a code means: one of the CODES_ below
 *   STEP_BLOCKS  how many scales and offsets a filter has in a step
 *   MINIMUMS     the offsets are added to the scaled codes; else they are zero points
 *   SUPER_STEPS  how many steps share a super-scale */

#define CODES_INTEGER 0
#define CODES_TABLE 1
#define CODES_E4M3 2
#define CODES_E5M2 3

constexpr int STEP = 128, STEPS = ceiling(DEPTH, STEP);
constexpr int RECORD_BYTES = CODE_BYTES + SCALE_BYTES + OFFSET_BYTES + SUPER_BYTES;
constexpr bool BF16 = OPERAND == KIND_BF16, ZERO_POINTS = OFFSET_BYTES && !MINIMUMS;

/* Where the parts of a record, or of a run of records, start. */
struct parts {
    const char *codes, *scales, *offsets, *supers;
};

#define WEIGHT_PARTS \
    (parts{(const char *)codes, (const char *)scales, (const char *)offsets, (const char *)supers})

/* Record `index` of `count` that lie in shared memory, each part after the part before. */
DEVICE parts parts_at(const char *start, int index, int count) {
    const char *scales = start + count * CODE_BYTES, *offsets = scales + count * SCALE_BYTES;
    return {start + index * CODE_BYTES, scales + index * SCALE_BYTES,
            offsets + index * OFFSET_BYTES, offsets + count * OFFSET_BYTES + index * SUPER_BYTES};
}

/* Two copies of a number that halves hold exactly. The compiler folds this. */
DEVICE word twice(float x) {
    const word bits = __float_as_uint(x);
    const word f16 =
        x == 0 ? bits >> 16 : bits >> 16 & 0x8000 | (bits >> 13 & 0x3ffff) - (112 << 10);
    return (BF16 ? bits >> 16 : f16) * 0x10001;
}

DEVICE word multiply_add(word a, word b, word c) {
    asm("fma.rn." PAIR " %0, %0, %1, %2;" : "+r"(a) : "r"(b), "r"(c));
    return a;
}

/* Two copies of one half of a pair. Multiplying by this takes no instruction of its own. */
DEVICE word half_of(word pair, int which) {
    if (which)
        asm("{\n.reg .b16 a, b;\nmov.b32 {a, b}, %0;\nmov.b32 %0, {b, b};\n}" : "+r"(pair));
    else
        asm("{\n.reg .b16 a, b;\nmov.b32 {a, b}, %0;\nmov.b32 %0, {a, a};\n}" : "+r"(pair));
    return pair;
}

/* (bits & mask) | rest in one instruction, which the compiler would make two. */
DEVICE word masked_into(word bits, word mask, word rest) {
    asm("lop3.b32 %0, %0, %1, %2, 0xea;" : "+r"(bits) : "r"(mask), "r"(rest));
    return bits;
}

/* An integer of so many bits becomes a half with no conversion, as the last bits of a power of
 * two: the half is then the integer plus that power. Only a whole byte does not fit a bf16. */
DEVICE constexpr float power_above(int bits) {
    return !BF16 ? 1024 : bits < 8 ? 128 : 0;
}

template <int WIDE> DEVICE word raised_pair(word bytes, int first, int second) {
    if (BF16 && WIDE == 8)
        return narrow_pair<OPERAND>(widen_byte<KIND_U8>(bytes, first),
                                    widen_byte<KIND_U8>(bytes, second));
    return __byte_perm(bytes, twice(power_above(WIDE)), 0x5050 | second << 8 | first);
}

/* Looks up four nibbles, which are the low 16 bits, in a table of 16 bytes. */
DEVICE word look_up(word nibbles, const word *table) {
    return __byte_perm(__byte_perm(table[0], table[1], nibbles),
                       __byte_perm(table[2], table[3], nibbles), 0x3210 | nibbles >> 1 & 0x4444);
}

/* A thread's share of a record. Scales and offsets are pairs, one half for each filter. */
struct record {
    static constexpr int LOW_PIECES = BITS == 8 ? 4 : 2;
    packed<KIND_U8, 16> low[LOW_PIECES];
    packed<KIND_U8, 16> high; /* a word for each group of 32 channels */
    packed<KIND_U8, SCALE_BYTES ? SCALE_BYTES / 8 : 4> scales;
    packed<KIND_U8, OFFSET_BYTES ? OFFSET_BYTES / 8 : 4> offsets;
    packed<KIND_U8, 4 + 4 * MINIMUMS> supers;

    DEVICE void load(parts from, int lane) {
        UNROLL for (int i = 0; i < LOW_PIECES; i++) low[i].load_shared(from.codes + 512 * i +
                                                                       16 * lane);
        if (BITS == 6)
            high.load_shared(from.codes + 1024 + 16 * lane);
        if (BITS == 5) {
            packed<KIND_U8, 32> shared_by_four;
            shared_by_four.load_shared(from.codes + 1024 + lane / 4 * 32);
            UNROLL for (int i = 0; i < 4; i++) high.raw[i] =
                masked_into(shared_by_four.raw[2 * i] >> lane % 4 * 2, 0x03030303,
                            (shared_by_four.raw[2 * i + 1] >> lane % 4 * 2 & 0x03030303) * 4);
        }
        if (SCALE_BYTES)
            scales.load_shared(from.scales + lane / 4 * (SCALE_BYTES / 8));
        if (OFFSET_BYTES)
            offsets.load_shared(from.offsets + lane / 4 * (OFFSET_BYTES / 8));
        if (SUPER_BYTES)
            supers.load_shared(from.supers + lane / 4 * (SUPER_BYTES / 8));
    }

    /* The scales of a block, or its minimums. Under a super-scale they are bytes, plus 128. */
    DEVICE word factors(const word *all, int block, int kind) const {
        if (!SUPER_BYTES)
            return all[block];
        const word raised = raised_pair<8>(all[block / 2], block % 2 * 2, block % 2 * 2 + 1);
        return multiply_add(multiply_add(raised, twice(1), twice(-128 - power_above(8))),
                            supers.raw[kind], twice(-0.0f));
    }

    /* What to add to a filter's codes, if they are raised by `power`, to centre them. */
    DEVICE word centring(int block, int filter, float power) const {
        if (!ZERO_POINTS)
            return twice(-power - (MINIMUMS ? 0 : 1 << (BITS - 1)));
        const word raised =
            raised_pair<8>(offsets.raw[block / 2], block % 2 * 2, block % 2 * 2 + 1);
        return half_of(multiply_add(raised, twice(-1), twice(power_above(8) - power)), filter);
    }

    /* The word that has the low bits of eight channels; its bytes alternate between the filters. */
    DEVICE word low_bits(int eighth) const {
        return BITS == 8 ? low[eighth / 4].raw[eighth % 4]
                         : low[eighth / 8].raw[eighth / 4 % 2 * 2 + eighth % 2];
    }

    /* The same with a whole code in each byte. */
    DEVICE word code_bytes(int eighth) const {
        if (BITS == 8)
            return low_bits(eighth);
        const int at = eighth % 4;
        const word rest = high.raw[eighth / 4],
                   nibbles = low_bits(eighth) >> at / 2 * 4 & 0x0f0f0f0f;
        /* A byte has an eighth's four fifth bits, and the product moves each to its own byte. */
        if (BITS == 5)
            return masked_into(__byte_perm(rest, 0, 0x4440 | at) * 0x02080410, 0x10101010, nibbles);
        return masked_into(at < 2 ? rest << (4 - 2 * at) : rest >> (2 * at - 4), 0x30303030,
                           nibbles);
    }

    /* The values of two neighbouring codes of a filter, before their scale. */
    DEVICE word values(int eighth, int filter, int block) const {
        const int nibble = eighth % 4 / 2;
        const word bits = low_bits(eighth);
#if CODING == CODES_TABLE
        const word table[] = {CODE_TABLE}, nibbles = __byte_perm(bits, 0, filter ? 0x31 : 0x20);
        return __byte_perm(look_up(nibbles, table), look_up(nibbles, table + 4),
                           nibble ? 0x7351 : 0x6240);
#elif CODING != CODES_INTEGER
        const word pair = widen_fp8_pair < CODING == CODES_E4M3
                              ? KIND_E4M3
                              : KIND_E5M2 > (__byte_perm(bits, 0, filter ? 0x31 : 0x20));
        return BF16 ? narrow_pair<OPERAND>(widen_half<KIND_F16>(pair, 0),
                                           widen_half<KIND_F16>(pair, 1))
                    : pair;
#else
        constexpr float POWER = power_above(BITS);
        if (BITS > 4)
            return multiply_add(raised_pair<BITS>(code_bytes(eighth), filter, filter + 2), twice(1),
                                centring(block, filter, POWER));
        /* An f16 has room for the upper nibble where it is, which saves a shift. */
        if (nibble && !BF16)
            return multiply_add(masked_into(bits >> 8 * filter, 0x00f000f0, twice(POWER)),
                                twice(0.0625f), centring(block, filter, POWER / 16));
        return multiply_add(
            masked_into(bits >> (8 * filter + 4 * nibble), 0x000f000f, twice(POWER)), twice(1),
            centring(block, filter, POWER));
#endif
    }

    /* The operand for 16 of the step's channels. */
    DEVICE void widen(word (&operand)[4], int sixteen) const {
        const int block = sixteen * STEP_BLOCKS / 8;
        UNROLL for (int i = 0; i < 4; i++) {
            operand[i] = values(2 * sixteen + i / 2, i % 2, block);
            if (SCALE_BYTES)
                operand[i] =
                    multiply_add(operand[i], half_of(factors(scales.raw, block, 0), i % 2),
                                 MINIMUMS ? half_of(factors(offsets.raw, block, MINIMUMS), i % 2)
                                          : twice(-0.0f));
        }
    }
};
