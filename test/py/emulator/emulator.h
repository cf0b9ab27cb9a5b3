/* What the parts of the emulator share. A block's lanes are fibers on one thread, and blocks run one after another. */
#include <stdint.h>
#include <string.h>

#define WARP 32
#define MAX_LANES 1024
#define MAX_SHARED (256 << 10)
/* Where dynamic shared memory starts in the shared window. translate.py has the same number. */
#define SHARED_START 1024

typedef uint64_t u64;
typedef uint32_t u32;

/* One PTX instruction. Its operands are numbered as they are written, destinations first, with vectors flattened. */
typedef struct {
    u64 *registers;
    const int *at;
} Operands;
#define OPERAND(operands, number) ((operands).registers[(operands).at[number]])
/* `site` is a line of the LLVM IR. The meaning of `x` and `y` is the instruction's own; see translate.py. */
#define INSTRUCTION(name) void emu_##name(int site, u64 *registers, const int *at, int x, int y)
#define THESE ((Operands){registers, at})
#define R(number) OPERAND(THESE, number)

enum { GLOBAL = 1, SHARED = 3 };
enum { READ, WRITE, ATOMIC };

/* lanes.c */
extern int lane, lanes;
extern u64 block, blocks;
_Noreturn void fail(int site, const char *format, ...) __attribute__((format(printf, 2, 3)));
/* Waits until the aligned group of `count` lanes around this one is at `site`. The last to arrive gets the operands of
   all, and the others get NULL once it has moved on to its own next wait. */
const Operands *gather(int site, int count, Operands own);
/* Lets other lanes run until `*word` differs from `old`. */
void await_change(int site, const volatile u64 *word, u64 old);

/* memory.c */
void start_block_memory(u32 shared_bytes);
void order_warp(int warp);
void order_block(void);
/* The host address of an access that `by` makes, once it is checked. */
void *checked(int site, u64 address, int space, int size, int alignment, int kind, int by);
/* While an asynchronous write is in flight, any access to its bytes is an error. */
void set_in_flight(u64 address, int size, int in_flight);

/* instructions.c */
void drop_copies(void);
