/* A thread that waits at a barrier keeps a fibre. A thread that ends passes its fibre to the next,
 * so a kernel without barriers runs as a plain loop. Fibres start with makecontext, and then switch
 * with _longjmp, which makes no system call. The checked _longjmp refuses to change stacks. */
#undef _FORTIFY_SOURCE

#include "tests/cuda-stand-in/grid.h"

#include <setjmp.h>
#include <stdint.h>
#include <string.h>
#include <ucontext.h>

#include "tests/cuda-stand-in/machine.h"

enum { STACK_BYTES = 64 << 10 };

typedef struct fibre {
    jmp_buf resume;
    void *stack;
    const char *file; /* with `line`, the barrier that it waits at; NULL if its thread has ended */
    int line;
    kernel_index thread;
} fibre;

thread_place stand_in_place;

static fibre fibres[MAX_BLOCK_THREADS];
static jmp_buf scheduler;
static struct {
    const kernel_description *kernel;
    const char *name;
    void *const *arguments;
    unsigned thread_count, started;
    bool descends;
    fibre *running;
} block;

static uint64_t volume(kernel_index size)
{
    return (uint64_t)size.x * size.y * size.z;
}

/* The index of the block or thread that has this turn. */
static kernel_index index_at(uint64_t turn, kernel_index size, bool descends)
{
    uint64_t number = descends ? volume(size) - 1 - turn : turn;
    if (number < size.x)
        return (kernel_index){number, 0, 0};
    return (kernel_index){number % size.x, number / size.x % size.y, number / size.x / size.y};
}

void stand_in_barrier(const char *file, int line)
{
    block.running->file = file;
    block.running->line = line;
    if (!_setjmp(block.running->resume))
        _longjmp(scheduler, 1);
}

static void run_threads(void)
{
    for (;;) {
        while (block.started < block.thread_count) {
            stand_in_place.thread = block.running->thread =
                index_at(block.started++, stand_in_place.block_size, block.descends);
            block.kernel->run_thread(block.arguments);
        }
        stand_in_barrier(NULL, 0);
    }
}

static void start_fibre(fibre *started)
{
    ucontext_t context;
    (void)getcontext(&context);
    started->stack = allocate(1, STACK_BYTES);
    context.uc_stack = (stack_t){.ss_sp = started->stack, .ss_size = STACK_BYTES};
    context.uc_link = NULL;
    makecontext(&context, run_threads, 0);
    (void)setcontext(&context);
}

/* Runs a fibre until it comes to a barrier, or has no thread left to start. */
static void resume(fibre *resumed)
{
    block.running = resumed;
    stand_in_place.thread = resumed->thread;
    if (_setjmp(scheduler))
        return;
    if (!resumed->stack)
        start_fibre(resumed);
    _longjmp(resumed->resume, 1);
}

/* Whether the threads, which hold `count` fibres, all wait at a barrier. If not, all have ended. */
static bool all_wait(unsigned count)
{
    const fibre *waiting = fibres;
    while (waiting < fibres + count && !waiting->file)
        waiting++;
    if (waiting == fibres + count)
        return false;
    for (const fibre *other = fibres; other < fibres + count; other++)
        if (count < block.thread_count || other->line != waiting->line ||
            (other->file != waiting->file && strcmp(other->file, waiting->file) != 0))
            misuse("kernel %s: only some threads of block %u come to the barrier at %s:%d",
                   block.name, stand_in_place.block.x, waiting->file, waiting->line);
    return true;
}

static void run_block(void)
{
    const kernel_description *kernel = block.kernel;
    if (kernel->shared_begin != kernel->shared_end)
        memset(kernel->shared_begin, UINT8_MAX, kernel->shared_end - kernel->shared_begin);
    unsigned count = 0;
    for (block.started = 0; block.started < block.thread_count;)
        resume(&fibres[count++]);
    while (all_wait(count))
        for (unsigned i = 0; i < count; i++)
            resume(&fibres[i]);
}

void grid_run(const kernel_description *kernel, const char *name, void *const *arguments,
              kernel_index grid_size, kernel_index block_size)
{
    static bool descends;
    descends = !descends;
    block.kernel = kernel;
    block.name = name;
    block.arguments = arguments;
    block.thread_count = volume(block_size);
    stand_in_place.grid_size = grid_size;
    stand_in_place.block_size = block_size;
    for (uint64_t turn = 0; turn < volume(grid_size); turn++) {
        stand_in_place.block = index_at(turn, grid_size, descends);
        block.descends = descends != turn % 2;
        run_block();
    }
}
