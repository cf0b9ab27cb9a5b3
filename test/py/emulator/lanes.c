/* Runs the lanes of each block as fibers, in a seeded order, and reports those that can never go on. */
#include "emulator.h"

#include <setjmp.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/mman.h>

#define STACK_BYTES (4 << 20)

static void run_lane(void);

#ifdef __x86_64__
/* swapcontext makes a system call, which would take most of the time. */
typedef void *Context;
void switch_context(Context *from, Context *to);
__asm__(".text; .globl switch_context; .hidden switch_context; switch_context:"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15;"
        "mov %rsp, (%rdi); mov (%rsi), %rsp;"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret");

static void start_context(Context *context, char *stack, size_t size) {
    void **top = (void **)(stack + size);
    top[-2] = (void *)run_lane;
    *context = top - 8;
}
#else
#include <ucontext.h>
typedef ucontext_t Context;
#define switch_context swapcontext

static void start_context(Context *context, char *stack, size_t size) {
    getcontext(context);
    context->uc_stack = (stack_t){.ss_sp = stack, .ss_size = size};
    makecontext(context, run_lane, 0);
}
#endif

typedef struct {
    Context context;
    enum { READY, GATHERING, WATCHING, DONE } state;
    int site;
    const volatile u64 *watched;
    u64 old;
} Lane;

int lane, lanes;
u64 block, blocks;

static Lane all[MAX_LANES];
static Operands arrived[MAX_LANES];
/* How many lanes wait in the group that starts at each lane: for warps, and for larger groups. */
static int waiting[2][MAX_LANES];
static Context scheduler;
static sigjmp_buf failure;
static char *stacks, message[512];
static int failed_site;
static void (*entry)(const void *);
static const void *parameters;
static u64 random_state;

static u32 random_below(u32 bound) {
    random_state = random_state * 6364136223846793005u + 1442695040888963407u;
    return (random_state >> 32) * bound >> 32;
}

static void shuffled(int *order, int count) {
    for (int each = 0; each < count; each++) {
        int other = random_below(each + 1);
        order[each] = order[other];
        order[other] = each;
    }
}

void fail(int site, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    int length = snprintf(message, sizeof message, "block %llu, lane %d: ", (unsigned long long)block, lane);
    vsnprintf(message + length, sizeof message - length, format, arguments);
    va_end(arguments);
    failed_site = site;
    siglongjmp(failure, 1);
}

static void pause_lane(int state, int site) {
    all[lane].state = state;
    all[lane].site = site;
    switch_context(&all[lane].context, &scheduler);
}

const Operands *gather(int site, int count, Operands own) {
    int first = lane - lane % count, *here = &waiting[count > WARP][first];
    arrived[lane] = own;
    if (++*here < count) {
        pause_lane(GATHERING, site);
        return NULL;
    }
    *here = 0;
    for (int other = first; other < first + count; other++) {
        if (other != lane && all[other].site != site)
            fail(site, "divergence: lane %d waits at line %d instead", other, all[other].site);
        all[other].state = READY;
    }
    return arrived + first;
}

void await_change(int site, const volatile u64 *word, u64 old) {
    all[lane].watched = word;
    all[lane].old = old;
    pause_lane(WATCHING, site);
}

static void run_lane(void) {
    entry(parameters);
    drop_copies();
    pause_lane(DONE, 0);
}

/* A warp runs as far as it can before the next starts, so that warps drift as far apart as the barriers allow. */
static int run_warp(int warp) {
    int order[WARP], steps = 0, before;
    do {
        before = steps;
        shuffled(order, WARP);
        for (int each = 0; each < WARP; each++) {
            Lane *next = &all[lane = warp * WARP + order[each]];
            if (next->state == READY || (next->state == WATCHING && *next->watched != next->old)) {
                steps++;
                switch_context(&scheduler, &next->context);
            }
        }
    } while (steps > before);
    return steps;
}

static void run_block(u32 shared_bytes) {
    start_block_memory(shared_bytes);
    for (lane = 0; lane < lanes; lane++) {
        /* Stacks that all start at one place in a page would share their cache sets. */
        start_context(&all[lane].context, stacks + (size_t)lane * STACK_BYTES, STACK_BYTES - lane % 61 * 320);
        all[lane].state = READY;
    }
    int order[MAX_LANES / WARP], steps;
    do {
        steps = 0;
        shuffled(order, lanes / WARP);
        for (int each = 0; each < lanes / WARP; each++) steps += run_warp(order[each]);
    } while (steps);
    for (lane = 0; lane < lanes; lane++) {
        if (all[lane].state == DONE) continue;
        for (int other = 0; other < lanes; other++) {
            if (all[other].state == DONE) fail(all[lane].site, "deadlock: it waits, and lane %d has ended", other);
            if (all[other].site != all[lane].site)
                fail(all[lane].site, "deadlock: it waits, and lane %d waits at line %d", other, all[other].site);
        }
        fail(all[lane].site, "deadlock: all lanes wait");
    }
}

static void on_arithmetic_fault(int signal) { fail(0, "an integer division by 0, or one that overflows"); }

/* Returns NULL, or what went wrong and in `site` where. */
const char *emu_launch(void (*function)(const void *), const void *words, u64 grid, int block_lanes, u32 shared_bytes,
                       u64 seed, int *site) {
    if (!stacks) {
        int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
        char *mapped = mmap(NULL, (size_t)MAX_LANES * STACK_BYTES, PROT_READ | PROT_WRITE, flags, -1, 0);
        if (mapped == MAP_FAILED) return "the emulator has no memory for its stacks";
        stacks = mapped;
    }
    entry = function, parameters = words, blocks = grid, lanes = block_lanes, random_state = seed;
    memset(waiting, 0, sizeof waiting);
    message[0] = 0;
    struct sigaction ours = {.sa_handler = on_arithmetic_fault}, theirs;
    sigaction(SIGFPE, &ours, &theirs);
    if (!sigsetjmp(failure, 1)) {
        u64 first = random_below(grid), step = random_below(2) ? 1 : grid - 1;
        for (u64 each = 0; each < grid; each++) {
            block = (first + each * step) % grid;
            run_block(shared_bytes);
        }
    } else {
        for (lane = 0; lane < lanes; lane++) drop_copies();
    }
    sigaction(SIGFPE, &theirs, NULL);
    *site = failed_site;
    return message[0] ? message : NULL;
}
