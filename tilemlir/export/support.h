/* What the functions of all headers share. Nothing with the prefix tilemlir1_ is for users. */
#ifndef TILEMLIR1_SUPPORT
#define TILEMLIR1_SUPPORT

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#if defined(__x86_64__)
#include <cpuid.h>
#elif defined(__linux__)
#include <sys/auxv.h>
#endif

#define TILEMLIR1_MAX_THREADS 1024
/* More than any machine has, and small enough that sums of sizes cannot overflow. */
#define TILEMLIR1_MAX_BYTES ((int64_t)1 << 50)

/* The CPU. */

#if defined(__x86_64__)
static inline bool tilemlir1_cpuid(unsigned leaf, unsigned subleaf, int word, unsigned bits) {
    unsigned words[4];
    return __get_cpuid_count(leaf, subleaf, words, words + 1, words + 2, words + 3) && (words[word] & bits) == bits;
}

/* Whether the system saves these registers when it switches threads. */
static inline bool tilemlir1_saves(unsigned bits) {
    unsigned low, high;
    if (!tilemlir1_cpuid(1, 0, 2, 1u << 27)) return false;
    __asm__ volatile("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
    return (low & bits) == bits;
}

#define TILEMLIR1_DEFAULT_MODE 0x1F80
static inline uint64_t tilemlir1_swap_mode(uint64_t mode) {
    uint32_t before, after = (uint32_t)mode;
    __asm__ volatile("stmxcsr %0" : "=m"(before) : : "memory");
    if ((before ^ after) & 0xFFC0) __asm__ volatile("ldmxcsr %0" : : "m"(after) : "memory");
    return before;
}
#else
#define TILEMLIR1_DEFAULT_MODE 0
static inline uint64_t tilemlir1_swap_mode(uint64_t mode) {
    uint64_t before;
    __asm__ volatile("mrs %0, fpcr" : "=r"(before) : : "memory");
    if (before != mode) __asm__ volatile("msr fpcr, %0" : : "r"(mode) : "memory");
    return before;
}
#endif

/* Arguments. The code reads words: an array is its address, its extents and its strides. */

typedef struct {
    uintptr_t low, high;
} tilemlir1_span;

static inline bool tilemlir1_meet(tilemlir1_span left, tilemlir1_span right) {
    return left.low < right.high && right.low < left.high;
}

static inline int64_t tilemlir1_bits(double number) {
    int64_t bits;
    __builtin_memcpy(&bits, &number, sizeof bits);
    return bits;
}

static inline double tilemlir1_double(int64_t bits) {
    double number;
    __builtin_memcpy(&number, &bits, sizeof number);
    return number;
}

/* Fills in the strides of a contiguous array, and gives its number of elements. Both stop growing at the limit. */
static inline int64_t tilemlir1_contiguous(const int64_t *shape, int64_t *strides, int rank) {
    int64_t count = 1;
    for (int axis = rank - 1; axis >= 0; axis--) {
        strides[axis] = count;
        if (__builtin_mul_overflow(count, shape[axis], &count) || count > TILEMLIR1_MAX_BYTES)
            count = TILEMLIR1_MAX_BYTES;
    }
    return count;
}

/* Whether each axis steps over all that the axes with shorter strides reach. */
static inline bool tilemlir1_nested(const int64_t *shape, const int64_t *strides, int rank) {
    for (int axis = 0; axis < rank; axis++) {
        int64_t reach = 0;
        if (shape[axis] < 2) continue;
        for (int other = 0; other < rank; other++)
            if (other != axis && shape[other] > 1 && llabs(strides[other]) <= llabs(strides[axis]))
                reach += llabs(strides[other]) * (shape[other] - 1);
        if (llabs(strides[axis]) <= reach) return false;
    }
    return true;
}

/* `units` has a character for each axis, which is '1' where the code takes the stride to be 1. */
static inline int tilemlir1_array(int64_t *words, tilemlir1_span *span, const void *data, const int64_t *given_shape,
                                  const int64_t *given_strides, const char *units, int64_t size, uintptr_t align,
                                  bool written) {
    /* The code may prefetch from an empty array, or read it under a mask that is all off. */
    static const int64_t nowhere[16] = {0};
    const int rank = (int)__builtin_strlen(units);
    int64_t *shape = words + 1, *strides = shape + rank, below = 0, above = 0;
    bool empty = false;
    if (rank && !given_shape) return TILEMLIR_BAD_ARGUMENT;
    for (int axis = 0; axis < rank; axis++) {
        if ((shape[axis] = given_shape[axis]) < 0) return TILEMLIR_BAD_ARGUMENT;
        if (!shape[axis]) empty = true;
    }
    if (!empty && !data) return TILEMLIR_BAD_ARGUMENT;
    if (!empty && (uintptr_t)data % align) return TILEMLIR_BAD_LAYOUT;
    tilemlir1_contiguous(shape, strides, rank);
    for (int axis = 0; axis < rank; axis++) {
        int64_t reach;
        if (given_strides) strides[axis] = given_strides[axis];
        if (empty || shape[axis] == 1) {
            strides[axis] = units[axis] == '1';
            continue;
        }
        if (__builtin_mul_overflow(strides[axis], shape[axis] - 1, &reach)) return TILEMLIR_BAD_ARGUMENT;
        if (reach <= -TILEMLIR1_MAX_BYTES || reach >= TILEMLIR1_MAX_BYTES) return TILEMLIR_BAD_ARGUMENT;
        if (units[axis] == '1' && strides[axis] != 1) return TILEMLIR_BAD_LAYOUT;
        *(reach < 0 ? &below : &above) += llabs(reach);
    }
    if (written && !empty && !tilemlir1_nested(shape, strides, rank)) return TILEMLIR_OVERLAP;
    words[0] = (int64_t)(uintptr_t)(empty ? nowhere : data);
    span->low = empty ? 0 : (uintptr_t)data - (uintptr_t)(below * size);
    span->high = empty ? 0 : (uintptr_t)data + (uintptr_t)((above + 1) * size);
    return TILEMLIR_OK;
}

/* Its extents are in the words already. Its address is an offset for now, and `bytes` grows by its size. */
static inline bool tilemlir1_scratch(int64_t *words, int rank, int64_t size, int64_t *bytes) {
    words[0] = *bytes;
    *bytes += (tilemlir1_contiguous(words + 1, words + 1 + rank, rank) * size + 63) & -64;
    return *bytes < TILEMLIR1_MAX_BYTES;
}

/* The arithmetic of a kernel's scalars, where it is not C's. */

static inline int64_t tilemlir1_floordiv(int64_t left, int64_t right) {
    if (right == 0 || right == -1) return right ? (int64_t)(0 - (uint64_t)left) : 0;
    return left / right - (left % right != 0 && (left < 0) != (right < 0));
}

static inline int64_t tilemlir1_mod(int64_t left, int64_t right) {
    return right ? (int64_t)((uint64_t)left - (uint64_t)tilemlir1_floordiv(left, right) * (uint64_t)right) : 0;
}

static inline int64_t tilemlir1_pow(int64_t base, int64_t exponent) {
    uint64_t result = 1, factor = (uint64_t)base;
    if (exponent < 0) return base == 1 || base == -1 ? (exponent % 2 ? base : 1) : 0;
    for (; exponent; exponent /= 2, factor *= factor)
        if (exponent % 2) result *= factor;
    return (int64_t)result;
}

static inline double tilemlir1_float_mod(double left, double right) {
    const double rest = fmod(left, right);
    return rest == 0 ? copysign(0, right) : (rest < 0) != (right < 0) ? rest + right : rest;
}

static inline double tilemlir1_float_floordiv(double left, double right) {
    const double rest = fmod(left, right);
    const double quotient = (left - rest) / right - (rest != 0 && (rest < 0) != (right < 0));
    if (right == 0) return left / right;
    return quotient == 0 ? copysign(0, left / right) : floor(quotient) + (quotient - floor(quotient) > 0.5);
}

static inline double tilemlir1_float_max(double left, double right) {
    if (left == right) return tilemlir1_double(tilemlir1_bits(left) & tilemlir1_bits(right));
    return left != left || left > right ? left : right;
}

/* Running. */

typedef void tilemlir1_task(void *context, int64_t begin, int64_t end, void *workspace);

typedef struct tilemlir1_runtime {
    void (*parallel_for)(struct tilemlir1_runtime *, tilemlir1_task *, void *context, int64_t count, int64_t grain);
    void (*print)(const char *pieces, const void *record);
    int64_t threads;
    char *workspace;
    /* The code reads nothing after this. */
    char *worker_memory;
    int64_t worker_bytes;
} tilemlir1_runtime;

typedef struct {
    tilemlir1_runtime *runtime;
    tilemlir1_task *task;
    void *context;
    int64_t count, grain, chunks, threads;
    int64_t next_chunk, next_worker;
} tilemlir1_job;

/* Takes chunks until none is left, so a thread that could not be started is not missed. */
static inline void *tilemlir1_work(void *argument) {
    tilemlir1_job *job = (tilemlir1_job *)argument;
    const int64_t worker = __atomic_fetch_add(&job->next_worker, 1, __ATOMIC_RELAXED);
    const uint64_t mode = tilemlir1_swap_mode(TILEMLIR1_DEFAULT_MODE);
    int64_t first = 0;
    while (worker < job->threads && first < job->chunks) {
        const int64_t stop = first + 1 + (job->chunks - first - 1) / (2 * job->threads);
        if (!__atomic_compare_exchange_n(&job->next_chunk, &first, stop, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED))
            continue;
        job->task(job->context, first * job->grain, stop == job->chunks ? job->count : stop * job->grain,
                  job->runtime->worker_memory + worker * job->runtime->worker_bytes);
        first = stop;
    }
    tilemlir1_swap_mode(mode);
    return NULL;
}

static inline void tilemlir1_run_job(tilemlir1_job *job) {
#ifdef _OPENMP
#pragma omp parallel num_threads((int)job->runtime->threads)
    tilemlir1_work(job);
#else
    pthread_t threads[TILEMLIR1_MAX_THREADS];
    pthread_attr_t attributes;
    int started = 0;
    if (!pthread_attr_init(&attributes)) {
        pthread_attr_setstacksize(&attributes, 8 << 20);
        while (started + 1 < job->threads && !pthread_create(threads + started, &attributes, tilemlir1_work, job))
            started++;
        pthread_attr_destroy(&attributes);
    }
    tilemlir1_work(job);
    while (started) pthread_join(threads[--started], NULL);
#endif
}

static inline void tilemlir1_parallel_for(tilemlir1_runtime *runtime, tilemlir1_task *task, void *context,
                                          int64_t count, int64_t grain) {
    tilemlir1_job job = {runtime, task, context, count, grain < 1 ? 1 : grain, 0, 0, 0, 0};
    if (count < 1) return;
    job.chunks = (count - 1) / job.grain + 1;
    job.threads = job.chunks < runtime->threads ? job.chunks : runtime->threads;
    if (job.threads > 1)
        tilemlir1_run_job(&job);
    else
        task(context, 0, count, runtime->worker_memory);
}

static inline char *tilemlir1_aligned(void *memory) { return (char *)memory + (0 - (uintptr_t)memory) % 64; }

/* `scratch_words` has the indices of the words that hold an offset into the scratch memory, and then -1. */
static inline int tilemlir1_run(void (*entry)(const int64_t *, void *), int64_t *words, int threads,
                                int64_t launch_bytes, int64_t worker_bytes, const int *scratch_words,
                                int64_t scratch_bytes) {
    void *workspace = malloc((size_t)(launch_bytes + threads * worker_bytes + 64));
    void *scratch = *scratch_words < 0 ? NULL : calloc((size_t)scratch_bytes + 64, 1);
    const bool has_memory = workspace && (scratch || *scratch_words < 0);
    if (has_memory) {
        char *start = tilemlir1_aligned(workspace);
        tilemlir1_runtime runtime = {tilemlir1_parallel_for, NULL, threads, start, start + launch_bytes, worker_bytes};
        const uint64_t mode = tilemlir1_swap_mode(TILEMLIR1_DEFAULT_MODE);
        for (; *scratch_words >= 0; scratch_words++)
            words[*scratch_words] += (int64_t)(uintptr_t)tilemlir1_aligned(scratch);
        entry(words, &runtime);
        tilemlir1_swap_mode(mode);
    }
    free(scratch);
    free(workspace);
    return has_memory ? TILEMLIR_OK : TILEMLIR_NO_MEMORY;
}

#endif
