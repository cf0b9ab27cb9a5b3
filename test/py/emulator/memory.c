/* Checks each access: its bounds, its alignment, and in shared memory whether a barrier orders it after the last. */
#include "emulator.h"

#include <stdlib.h>

typedef struct {
    u64 start, size;
} Allocation;

/* A time is a count of barriers. */
typedef struct {
    u64 written, read;
    /* When a lane, and a warp, other than the last reader's last read. */
    u64 read_by_other_lane, read_by_other_warp;
    short writer, reader;
    char in_flight, atomic;
} History;

int emu_finds_races = 1;

static Allocation *allocations;
static size_t allocation_count;
static _Alignas(1024) char shared[MAX_SHARED];
static History histories[MAX_SHARED];
static u32 shared_size;
static u64 now = 1, block_ordered, warp_ordered[MAX_LANES / WARP];

/* A NaN in every float type. */
static void spoil(char *memory, u64 size) {
    for (u64 each = 0; each < size; each++) memory[each] = each % 2 ? 0xFF : 0xF5;
}

void *emu_allocate(u64 size) {
    /* The gap keeps an overrun out of the next allocation. */
    char *memory = aligned_alloc(256, (size + 511) / 256 * 256);
    if (!memory) return NULL;
    allocations = realloc(allocations, (allocation_count + 1) * sizeof *allocations);
    allocations[allocation_count++] = (Allocation){(u64)memory, size};
    spoil(memory, size);
    return memory;
}

int emu_free(void *memory) {
    for (size_t each = 0; each < allocation_count; each++) {
        if (allocations[each].start == (u64)memory) {
            allocations[each] = allocations[--allocation_count];
            free(memory);
            return 1;
        }
    }
    return 0;
}

static int is_allocated(u64 address, u64 size) {
    for (size_t each = allocation_count; each--;) {
        u64 offset = address - allocations[each].start;
        if (offset < allocations[each].size) return size <= allocations[each].size - offset;
    }
    return 0;
}

void order_warp(int warp) { warp_ordered[warp] = ++now; }

void order_block(void) { block_ordered = ++now; }

void start_block_memory(u32 shared_bytes) {
    spoil(shared, shared_size = shared_bytes);
    order_block();
}

void set_in_flight(u64 address, int size, int in_flight) {
    for (int each = 0; each < size; each++) histories[(u32)address - SHARED_START + each].in_flight = in_flight;
}

static int is_ordered(u64 time, int earlier, int later) {
    return earlier == later || time < block_ordered ||
           (earlier / WARP == later / WARP && time < warp_ordered[later / WARP]);
}

static void note_access(int site, u32 offset, int kind, int by) {
    History *past = &histories[offset];
    const char *verb = kind == READ ? "reads" : "writes";
    if (past->in_flight)
        fail(site, "%s shared byte %u, for whose copy lane %d has not waited", verb, offset, past->writer);
    if (emu_finds_races && !is_ordered(past->written, past->writer, by) && !(kind == ATOMIC && past->atomic))
        fail(site, "race: %s shared byte %u, which lane %d wrote since their last barrier", verb, offset, past->writer);
    if (kind == READ) {
        if (past->reader != by) past->read_by_other_lane = past->read;
        if (past->reader / WARP != by / WARP) past->read_by_other_warp = past->read;
        past->read = now, past->reader = by;
        return;
    }
    int others_ordered = past->read_by_other_warp < block_ordered && is_ordered(past->read_by_other_lane, by ^ 1, by);
    if (emu_finds_races && !(is_ordered(past->read, past->reader, by) && others_ordered))
        fail(site, "race: writes shared byte %u, which another lane read since their last barrier", offset);
    past->written = now, past->writer = by, past->atomic = kind == ATOMIC;
}

void *checked(int site, u64 address, int space, int size, int alignment, int kind, int by) {
    const char *verb = kind == READ ? "reads" : "writes";
    int excess = address % alignment;
    if (excess) fail(site, "misaligned: %s %d bytes at %d past a multiple of %d", verb, size, excess, alignment);
    if (space == GLOBAL) {
        if (size && !is_allocated(address, size))
            fail(site, "out of bounds: %s %d bytes at %p, outside every allocation", verb, size, (void *)address);
        return (void *)address;
    }
    u32 offset = (u32)address - SHARED_START;
    if ((u64)offset + size > shared_size)
        fail(site, "out of bounds: %s %d shared bytes at %d, of %u", verb, size, (int)offset, shared_size);
    for (int each = 0; each < size; each++) note_access(site, offset + each, kind, by);
    return shared + offset;
}

/* For LLVM's own loads, stores and atomics. */
void *emu_access(int site, u64 address, int space, int size, int alignment, int kind) {
    return checked(site, address, space, size, alignment, kind, lane);
}
