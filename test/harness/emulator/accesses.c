/* Loads, stores, atomics and cp.async: the accesses of the generic proxy. */
#include "emulator.h"

static inline u64 read_element(const char *memory, int size) {
    return size == 4 ? *(u32 *)memory : size == 2 ? *(u16 *)memory : size == 8 ? *(u64 *)memory : *(u8 *)memory;
}

static inline void write_element(char *memory, int size, u64 value) {
    if (size == 4) *(u32 *)memory = value;
    else if (size == 2) *(u16 *)memory = value;
    else if (size == 8) *(u64 *)memory = value;
    else *memory = value;
}

/* ld {d...}, [address]. Q(1): the elements, if there are several. Q(2): their type. */
INSTRUCTION(load) {
    int size = bytes_of(Q(2)), count = Q(1) ? Q(1) : 1;
    char *memory = checked(site, R(count), space_of(Q(0)), size * count, size * count, READ, lane);
    for (int each = 0; each < count; each++) R(each) = read_element(memory + each * size, size);
    for (int each = 0; is_signed(Q(2)) && each < count; each++) R(each) = extended(R(each), Q(2));
}

INSTRUCTION(store) {
    int size = bytes_of(Q(2)), count = Q(1) ? Q(1) : 1;
    char *memory = checked(site, R(0), space_of(Q(0)), size * count, size * count, WRITE, lane);
    for (int each = 0; each < count; each++) write_element(memory + each * size, size, R(1 + each));
}

/* Q(1): the operation. Q(2): the elements, if there are several. Q(3): their type. Q(4): whether each is a pair. */
static void update(int site, u64 *registers, const int *at, const int *qualifiers, int returns) {
    int count = Q(2) ? Q(2) : 1, parts = Q(4) ? 2 : 1, size = bytes_of(Q(3)), whole = size * parts;
    int first = returns * count + 1;
    char *memory = checked(site, R(first - 1), space_of(Q(0)), whole * count, whole * count, ATOMIC, lane);
    for (int each = 0; each < count; each++, memory += whole) {
        u64 old = read_element(memory, whole), value = R(first + each);
        for (int part = 0; Q(1) != Q_CAS && part < parts; part++)
            write_element(memory + part * size, size, combined(Q(1), Q(3), old >> 16 * part, value >> 16 * part));
        if (Q(1) == Q_CAS && old == extended(value, Q(3))) write_element(memory, size, R(3));
        if (returns) R(each) = old;
    }
}

/* red [address], value */
INSTRUCTION(reduce) { update(site, registers, at, qualifiers, 0); }

/* atom old, [address], value, and atom.cas old, [address], expected, value */
INSTRUCTION(atomic) { update(site, registers, at, qualifiers, 1); }

/* mapa d, address, rank */
INSTRUCTION(map_address) {
    if ((u32)R(2) >= ranks) fail(site, "a cluster of %d blocks has no rank %u", ranks, (u32)R(2));
    R(0) = address_in(R(2), R(1));
}

/* cp.async [target], [source], size {, source size}. The data arrives at once, and its stamp keeps lanes off it. */
static void copy_bytes(int site, u64 target, u64 from, int size, int read) {
    if (read < 0 || read > size) fail(site, "a copy of %d bytes cannot read %d", size, read);
    const char *source = read ? checked(site, from, GLOBAL, read, size, READ, lane) : "";
    Place place = place_of(site, target, SHARED, size, size, WRITE);
    note_copy(stamp_in(site, &knowledge[thread].copies, COPIES, thread), place, size);
    memcpy(memset(shared_memory + place, 0, size), source, read);
}

INSTRUCTION(copy) { copy_bytes(site, R(0), R(1), R(2), OPERAND_COUNT > 3 ? R(3) : R(2)); }

/* Its last operand is the predicate that PTX calls ignore-src. */
INSTRUCTION(copy_unless) { copy_bytes(site, R(0), R(1), R(2), R(3) & 1 ? 0 : R(2)); }

INSTRUCTION(commit_copies) { commit_group(&knowledge[thread].copies); }

INSTRUCTION(await_copies) { await_groups(site, &knowledge[thread].copies, (u32)R(0)); }

INSTRUCTION(await_all_copies) {
    commit_group(&knowledge[thread].copies);
    await_groups(site, &knowledge[thread].copies, 0);
}

/* The row of an 8 by 8 matrix whose address lane `8 * matrix + row` gives. Its access counts as one of the lanes'. */
static u16 *matrix_row(int site, const Operands *warp, int operand, int matrix, int row, int kind) {
    return checked(site, OPERAND(warp[8 * matrix + row], operand), SHARED, 16, 16, kind, lane - lane % WARP + 4 * row);
}

/* ldmatrix {d...}, [address]. Q(0): the matrices. Q(1): whether they are transposed. */
INSTRUCTION(load_matrices) {
    const Operands *warp = gather(site, WARP, THESE);
    for (int matrix = 0; warp && matrix < Q(0); matrix++) {
        const u16 *rows[8];
        for (int row = 0; row < 8; row++) rows[row] = matrix_row(site, warp, Q(0), matrix, row, READ);
        for (int own = 0; own < WARP; own++) {
            int group = own / 4, pair = own % 4 * 2;
            OPERAND(warp[own], matrix) =
                Q(1) ? rows[pair][group] | (u32)rows[pair + 1][group] << 16 : *(u32 *)&rows[group][pair];
        }
    }
}

/* stmatrix [address], {a...} */
INSTRUCTION(store_matrices) {
    const Operands *warp = gather(site, WARP, THESE);
    for (int matrix = 0; warp && matrix < Q(0); matrix++) {
        u16 *rows[8];
        for (int row = 0; row < 8; row++) rows[row] = matrix_row(site, warp, 0, matrix, row, WRITE);
        for (int own = 0; own < WARP; own++) {
            for (int half = 0; half < 2; half++) {
                int group = own / 4, column = own % 4 * 2 + half;
                *(Q(1) ? &rows[column][group] : &rows[group][column]) = OPERAND(warp[own], 1 + matrix) >> 16 * half;
            }
        }
    }
}
