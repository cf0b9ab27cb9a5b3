/* PTX instructions, as NVIDIA's "Parallel Thread Execution ISA" defines them. */
#include "emulator.h"

#include <math.h>

#define MAX_COPIES 1024

static float as_float(u32 bits) { return (union { u32 bits; float value; }){bits}.value; }

static u32 as_bits(float value) { return (union { float value; u32 bits; }){value}.bits; }

static float flushed(float value) { return fabsf(value) < 0x1p-126f ? copysignf(0, value) : value; }

static double from_half(uint16_t bits, int is_bf16) {
    if (is_bf16) return as_float((u32)bits << 16);
    int exponent = bits >> 10 & 31, fraction = bits & 1023;
    if (exponent == 31) return as_float((u32)(bits >> 15) << 31 | 0x7F800000 | fraction);
    float size = exponent ? as_float((exponent + 112) << 23 | fraction << 13) : fraction * 0x1p-24f;
    return bits >> 15 ? -size : size;
}

static uint16_t to_half(double value, int is_bf16) {
    int fraction_bits = is_bf16 ? 7 : 10, bias = is_bf16 ? 127 : 15, sign = signbit(value) ? 0x8000 : 0;
    int infinity = (2 * bias + 1) << fraction_bits;
    if (isnan(value)) return 0x7FFF;
    if (isinf(value)) return sign | infinity;
    int exponent = fabs(value) < ldexp(1, 1 - bias) ? 1 - bias : ilogb(value);
    int bits = ((exponent + bias - 1) << fraction_bits) + (int)nearbyint(ldexp(fabs(value), fraction_bits - exponent));
    return sign | (bits < infinity ? bits : infinity);
}

/* What LLVM calls on x86 in place of cvt.rn.bf16.f32. The result is the low half of the register. */
float __truncsfbf2(float value) { return as_float(to_half(value, 1)); }

/* x: 0 for %tid.x, 1 for %ctaid.x, 2 for %nctaid.x. */
INSTRUCTION(special) { R(0) = x == 0 ? (u64)lane : x == 1 ? block : blocks; }

INSTRUCTION(move) { R(0) = R(1); }

INSTRUCTION(nothing) {}

/* x: the space. y: the bytes of an element, plus 16 times their number. */
INSTRUCTION(load) {
    int size = y % 16, count = y / 16;
    char *memory = checked(site, R(count), x, size * count, size * count, READ, lane);
    for (int each = 0; each < count; each++) {
        R(each) = 0;
        memcpy(&R(each), memory + each * size, size);
    }
}

INSTRUCTION(store) {
    int size = y % 16, count = y / 16;
    char *memory = checked(site, R(0), x, size * count, size * count, WRITE, lane);
    for (int each = 0; each < count; each++) memcpy(memory + each * size, &R(1 + each), size);
}

/* x: the space. y: the type, plus 16 times the operation. */
INSTRUCTION(reduce) {
    enum { U32, S32, U64, S64, F16, BF16, F32, F64 } type = y % 16;
    enum { ADD, MAX, MIN } operation = y / 16;
    int size = (int[]){4, 4, 8, 8, 2, 2, 4, 8}[type];
    void *memory = checked(site, R(0), x, size, size, ATOMIC, lane);
    uint16_t *half = memory;
#define COMBINE(T) (*(T *)memory = operation == ADD ? *(T *)memory + (T)R(1) \
                    : (*(T *)memory < (T)R(1)) == (operation == MAX) ? (T)R(1) : *(T *)memory)
    switch (type) {
    case U32: COMBINE(u32); break;
    case S32: COMBINE(int32_t); break;
    case U64: COMBINE(u64); break;
    case S64: COMBINE(int64_t); break;
    case F16:
    case BF16:
        *half = to_half(from_half(*half, type == BF16) + from_half(R(1), type == BF16), type == BF16);
        break;
    case F32: *(float *)memory = flushed(flushed(*(float *)memory) + flushed(as_float(R(1)))); break;
    case F64: *(double *)memory += (union { u64 bits; double value; }){R(1)}.value; break;
    }
}

/* x: the function. y: whether subnormals are flushed. An inexact result is off by up to a unit, as on a GPU. */
INSTRUCTION(approximate) {
    enum { EX2, LG2, RCP, RSQRT };
    double argument = y ? flushed(as_float(R(1))) : as_float(R(1));
    double exact = x == EX2 ? exp2(argument) : x == LG2 ? log2(argument) : 1 / (x == RCP ? argument : sqrt(argument));
    float result = exact;
    int error = ((u32)R(1) * 2654435761u >> 16) % 3 - 1;
    if (result != exact && isnormal(result)) result = as_float(as_bits(result) + error);
    /* Near 1 the error of lg2 is absolute. */
    if (x == LG2 && result != exact && fabs(exact) < 1) result += error * 0x1p-23f;
    R(0) = as_bits(y ? flushed(result) : result);
}

static void expect_whole_warp(int site, u64 mask) {
    if ((u32)mask != 0xFFFFFFFF) fail(site, "the emulator knows only the full member mask");
}

INSTRUCTION(block_barrier) {
    if (gather(site, lanes, THESE)) order_block();
}

INSTRUCTION(warp_barrier) {
    expect_whole_warp(site, R(0));
    if (gather(site, WARP, THESE)) order_warp(lane / WARP);
}

/* shfl.sync.mode.b32 d, a, b, c, membermask. It orders no memory. */
INSTRUCTION(shuffle) {
    enum { UP, DOWN, BFLY, IDX };
    expect_whole_warp(site, R(4));
    const Operands *warp = gather(site, WARP, THESE);
    for (int own = 0; warp && own < WARP; own++) {
        int b = OPERAND(warp[own], 2) & 31, clamp = OPERAND(warp[own], 3) & 31;
        int segment = OPERAND(warp[own], 3) >> 8 & 31, least = own & segment, most = least | (clamp & ~segment);
        int source = x == UP ? own - b : x == DOWN ? own + b : x == BFLY ? own ^ b : least | (b & ~segment);
        int is_valid = x == UP ? source >= most : source <= most;
        OPERAND(warp[own], 0) = (u32)OPERAND(warp[is_valid ? source : own], 1);
    }
}

/* ldmatrix.sync.aligned.m8n8.b16 {r...}, [p]. x: the matrices. y: whether they are transposed. */
INSTRUCTION(load_matrices) {
    const Operands *warp = gather(site, WARP, THESE);
    for (int matrix = 0; warp && matrix < x; matrix++) {
        uint16_t elements[8][8];
        for (int row = 0; row < 8; row++) {
            u64 address = OPERAND(warp[8 * matrix + row], x);
            memcpy(elements[row], checked(site, address, SHARED, 16, 16, READ, lane - lane % WARP + 4 * row), 16);
        }
        for (int own = 0; own < WARP; own++) {
            int group = own / 4, pair = own % 4 * 2;
            u32 low = y ? elements[pair][group] : elements[group][pair];
            u32 high = y ? elements[pair + 1][group] : elements[group][pair + 1];
            OPERAND(warp[own], matrix) = low | high << 16;
        }
    }
}

/* mma.sync.aligned.m16n8k16.row.col.f32.T.T.f32 {d0..3}, {a0..3}, {b0, b1}, {c0..3}. x: whether T is bf16. */
INSTRUCTION(mma) {
    const Operands *warp = gather(site, WARP, THESE);
    if (!warp) return;
    double a[16][16], b[8][16];
    for (int own = 0; own < WARP; own++) {
        int group = own >> 2, thread = own % 4;
        for (int i = 0; i < 8; i++) {
            int row = i < 2 || (4 <= i && i < 6) ? group : group + 8, column = thread * 2 + (i & 1) + (i < 4 ? 0 : 8);
            a[row][column] = from_half(OPERAND(warp[own], 4 + i / 2) >> i % 2 * 16, x);
        }
        for (int i = 0; i < 4; i++) {
            int row = thread * 2 + (i & 1) + (i < 2 ? 0 : 8);
            b[group][row] = from_half(OPERAND(warp[own], 8 + i / 2) >> i % 2 * 16, x);
        }
    }
    for (int own = 0; own < WARP; own++) {
        for (int i = 0; i < 4; i++) {
            int row = (own >> 2) + (i < 2 ? 0 : 8), column = own % 4 * 2 + (i & 1);
            double sum = as_float(OPERAND(warp[own], 10 + i));
            for (int k = 0; k < 16; k++) sum += a[row][k] * b[column][k];
            OPERAND(warp[own], i) = as_bits(sum);
        }
    }
}

/* The copies that a lane has started and not waited for, as a queue. */
static struct Copies {
    u64 oldest, next, groups;
    struct Copy {
        u64 target, group;
        const char *source;
        int size, read, site;
    } queue[MAX_COPIES];
} copies[MAX_LANES];

/* cp.async.shared.global [dst], [src], cp-size, src-size. The data arrives only at the wait. */
INSTRUCTION(copy) {
    struct Copies *own = &copies[lane];
    int size = R(2), read = R(3);
    if (read < 0 || read > size) fail(site, "a copy of %d bytes cannot read %d", size, read);
    if (own->next - own->oldest == MAX_COPIES) fail(site, "%d copies are in flight", MAX_COPIES);
    const char *source = read ? checked(site, R(1), GLOBAL, read, size, READ, lane) : NULL;
    checked(site, R(0), SHARED, size, size, WRITE, lane);
    set_in_flight(R(0), size, 1);
    own->queue[own->next++ % MAX_COPIES] = (struct Copy){R(0), own->groups, source, size, read, site};
}

INSTRUCTION(commit_copies) { copies[lane].groups++; }

INSTRUCTION(await_copies) {
    struct Copies *own = &copies[lane];
    for (; own->oldest < own->next; own->oldest++) {
        struct Copy *copy = &own->queue[own->oldest % MAX_COPIES];
        if (copy->group + (u32)R(0) >= own->groups) break;
        set_in_flight(copy->target, copy->size, 0);
        char *target = memset(checked(copy->site, copy->target, SHARED, copy->size, 1, WRITE, lane), 0, copy->size);
        if (copy->read) memcpy(target, copy->source, copy->read);
    }
}

void drop_copies(void) {
    struct Copies *own = &copies[lane];
    for (; own->oldest < own->next; own->oldest++)
        set_in_flight(own->queue[own->oldest % MAX_COPIES].target, own->queue[own->oldest % MAX_COPIES].size, 0);
    own->oldest = own->next = 0;
}
