/* Instructions that touch only one lane's registers. */
#include "emulator.h"

#include <math.h>

INSTRUCTION(nothing) {}

INSTRUCTION(move) { R(0) = R(1); }

/* mov d, {a, b...}. Q(0): the bits of d. */
INSTRUCTION(pack) {
    int bits = Q(0) / (OPERAND_COUNT - 1);
    u64 whole = 0;
    for (int each = OPERAND_COUNT - 1; each > 0; each--) whole = whole << bits | (R(each) & ((1ull << bits) - 1));
    R(0) = whole;
}

/* mov {d, e...}, a */
INSTRUCTION(unpack) {
    int count = OPERAND_COUNT - 1;
    u64 whole = R(count);
    for (int each = 0; each < count; each++) R(each) = whole >> Q(0) / count * each;
}

/* Grids and blocks have only an x axis. */
INSTRUCTION(special) {
    switch (Q(0)) {
    case Q_TID: R(0) = lane; break;
    case Q_NTID: R(0) = lanes; break;
    case Q_CTAID: R(0) = block; break;
    case Q_NCTAID: R(0) = blocks; break;
    case Q_CLUSTERID: R(0) = block / ranks; break;
    case Q_NCLUSTERID: R(0) = blocks / ranks; break;
    case Q_LANEID: R(0) = lane % WARP; break;
    case Q_CLUSTER_CTARANK: R(0) = rank; break;
    case Q_CLUSTER_NCTARANK: R(0) = ranks; break;
    }
}

INSTRUCTION(integer) { R(0) = combined(Q(0), Q(1), R(1), R(2)); }

INSTRUCTION(invert) { R(0) = ~R(1); }

INSTRUCTION(select) { R(0) = R(3) & 1 ? R(1) : R(2); }

INSTRUCTION(resize) { R(0) = extended(R(1), Q(0)); }

/* prmt d, a, b, selector. The top bit of a selector's nibble asks for the byte's sign. */
INSTRUCTION(permute) {
    u64 bytes = R(2) << 32 | (u32)R(1), result = 0;
    for (int each = 0; each < 4; each++) {
        int nibble = R(3) >> 4 * each & 15;
        u8 byte = bytes >> 8 * (nibble & 7);
        result |= (u64)(nibble & 8 ? (byte >> 7) * 255 : byte) << 8 * each;
    }
    R(0) = result;
}

/* lop3 d, a, b, c, table */
INSTRUCTION(look_up) {
    u64 result = 0;
    for (int row = 0; row < 8; row++)
        if (R(4) >> row & 1) result |= (row & 4 ? R(1) : ~R(1)) & (row & 2 ? R(2) : ~R(2)) & (row & 1 ? R(3) : ~R(3));
    R(0) = result;
}

/* dp4a d, a, b, c */
INSTRUCTION(dot_bytes) {
    int of_a = is_signed(Q(0)) ? Q_S8 : Q_U8, of_b = is_signed(Q(1)) ? Q_S8 : Q_U8;
    u64 sum = R(3);
    for (int shift = 0; shift < 32; shift += 8) sum += extended(R(1) >> shift, of_a) * extended(R(2) >> shift, of_b);
    R(0) = sum;
}

/* A sum that is rounded to odd, so that rounding it again to fewer bits is as good as rounding once. */
static double sum_to_odd(double a, double b) {
    union { double value; int64_t bits; } sum = {a + b};
    double part = sum.value - a, error = (a - (sum.value - part)) + (b - part);
    if (isfinite(error) && error != 0 && !(sum.bits & 1)) sum.bits += (error > 0) == (sum.value > 0) ? 1 : -1;
    return sum.value;
}

/* add, sub, mul and fma. Q(1): the type. Q(2): whether a register has two. */
INSTRUCTION(float) {
    u64 result = 0;
    for (int shift = 0; shift <= 16 * !!Q(2); shift += 16) {
        double a = decoded(R(1) >> shift, Q(1)), b = decoded(R(2) >> shift, Q(1));
        double exact = Q(0) == Q_MUL   ? a * b
                       : Q(0) == Q_FMA ? sum_to_odd(a * b, decoded(R(3) >> shift, Q(1)))
                                       : sum_to_odd(a, Q(0) == Q_SUB ? -b : b);
        result |= encoded(exact, Q(1), Q_RN, 0) << shift;
    }
    R(0) = result;
}

INSTRUCTION(divide) { R(0) = BITS(FLOAT(R(1)) / FLOAT(R(2))); }

/* cvt between floats. A pair comes from one register, or from two of which the first gives the upper half. */
INSTRUCTION(convert) {
    int rounding = Q(0), is_relu = Q(1) || Q(3), saturates = Q(2), to = Q(4), count = Q(5) ? 2 : 1, from = Q(6);
    u64 result = 0;
    for (int each = 0; each < count; each++) {
        double value = decoded(OPERAND_COUNT > 2 ? R(2 - each) : R(1) >> 8 * bytes_of(from) * each, from);
        if (is_relu && !isnan(value) && signbit(value)) value = 0;
        result |= (u64)encoded(value, to, rounding, saturates) << 8 * bytes_of(to) * each;
    }
    R(0) = result;
}

/* Q(1): whether subnormals are flushed. An inexact result is off by up to a unit, as on a GPU. */
INSTRUCTION(approximate) {
    double x = Q(1) ? flushed(FLOAT(R(1))) : FLOAT(R(1));
    double exact = Q(0) == Q_EX2 ? exp2(x) : Q(0) == Q_LG2 ? log2(x) : Q(0) == Q_TANH ? tanh(x)
                   : Q(0) == Q_RCP ? 1 / x : Q(0) == Q_SQRT ? sqrt(x) : 1 / sqrt(x);
    float result = exact;
    int error = ((u32)R(1) * 2654435761u >> 16) % 3 - 1;
    if (result != exact && isnormal(result)) result = FLOAT(BITS(result) + error);
    /* Near 1 the error of lg2 is absolute, and tanh has only 11 good bits. */
    if (Q(0) == Q_LG2 && result != exact && fabs(exact) < 1) result += error * 0x1p-23f;
    if (Q(0) == Q_TANH && result != exact) result *= 1 - (error + 1) * 0x1p-12f;
    R(0) = BITS(Q(1) ? flushed(result) : result);
}
