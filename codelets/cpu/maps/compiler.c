#include "codelets/cpu/maps/compiler.h"

#include <math.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "base/clock.h"
#include "base/fork.h"
#include "base/memory.h"
#include "codelets/cpu/maps/llvm.h"

enum {
    RECORD_SETS = 1024,
    RECORDS_IN_SET = 8,
    MOST_CODE_BYTES = 64 << 20,
    MOST_TEXT_BYTES = 1 << 20
};

/* In nanoseconds. The prices are about half of what is measured, since work that has lasted so long
 * is likely to go on. */
static const double load_price = 10e6, function_price = 1.5e6, price_of_value = 0.05e6;
static const double sample_saving = 0.25e6, most_credit = 50e6;
/* The share of a thread's time that compiling must save, before and after LLVM is loaded. */
static const double share_to_load = 0.03, share_to_compile = 0.005;

/* What is known of the nests with one key. A record of zeros is free. */
typedef struct record {
    digest key;
    double saving;   /* that its function would have made so far */
    bool is_claimed; /* it is being compiled, or has been, or has failed to be */
    ir_function *function;
} record;

static pthread_mutex_t records_lock = PTHREAD_MUTEX_INITIALIZER;
static record records[RECORD_SETS][RECORDS_IN_SET];

/* Taken before `records_lock` by a thread that needs both. */
static pthread_mutex_t llvm_lock = PTHREAD_MUTEX_INITIALIZER;
static size_t code_bytes;
static atomic_bool is_loaded, has_stopped;
static _Atomic int64_t function_count;

static _Thread_local struct {
    double unsampled, credit;
    int64_t sampled_at; /* on the thread's CPU clock */
} account;

/* A new key takes the place of the coldest that is not claimed. NULL if there is none. */
static record *find_record(digest key)
{
    record *set = records[key.low % RECORD_SETS], *coldest = NULL;
    for (record *next = set; next < set + RECORDS_IN_SET; next++) {
        if (digest_equal(next->key, key))
            return next;
        if (!next->is_claimed && (!coldest || next->saving < coldest->saving))
            coldest = next;
    }
    if (coldest)
        *coldest = (record){key};
    return coldest;
}

/* Adds to a key's saving, and returns a copy of its record. */
static record add_saving(digest key, double saving)
{
    process_lock(&records_lock);
    record *found = find_record(key);
    if (found)
        found->saving += saving;
    record copy = found ? *found : (record){.is_claimed = true};
    process_unlock(&records_lock);
    return copy;
}

/* A run may still be going on while the process exits, and LLVM's destructors come after this. */
static void stop(void)
{
    process_lock(&llvm_lock);
    has_stopped = true;
    process_unlock(&llvm_lock);
}

static weft_error *load(const llvm_library **library)
{
    weft_error *error = llvm_load(library);
    if (error)
        has_stopped = true;
    else if (!atomic_exchange(&is_loaded, true))
        (void)atexit(stop);
    return error;
}

static weft_error *write_and_compile(const nest *nest, const level_loops *level, char *text,
                                     ir_function **function)
{
    const llvm_library *library = NULL;
    TRY(load(&library));
    if (has_stopped)
        return NULL;
    FILE *out = fmemopen(text, MOST_TEXT_BYTES, "w");
    if (!out)
        return error_no_memory();
    ir_write(out, nest, level, library->has_typed_pointers);
    bool is_whole = ftell(out) < MOST_TEXT_BYTES - 1;
    if (fclose(out) || !is_whole)
        return error_no_memory();
    void *code = NULL;
    size_t bytes = 0;
    TRY(llvm_compile(text, &code, &bytes));
    memcpy((void *)function, (const void *)&code, sizeof code);
    function_count++;
    code_bytes += bytes;
    has_stopped = code_bytes >= MOST_CODE_BYTES;
    return NULL;
}

/* The caller holds `llvm_lock`, so no other thread claims the record meanwhile. */
static weft_error *find_or_compile(const nest *nest, const level_loops *level, digest key,
                                   ir_function **function)
{
    process_lock(&records_lock);
    record *found = find_record(key);
    *function = found ? found->function : NULL;
    if (found)
        found->is_claimed = true;
    process_unlock(&records_lock);
    if (*function || !found)
        return NULL;
    char *text = memory_aligned(MOST_TEXT_BYTES);
    weft_error *error = text ? write_and_compile(nest, level, text, function) : error_no_memory();
    memory_free(text);
    process_lock(&records_lock);
    found->function = *function;
    process_unlock(&records_lock);
    return error;
}

static void settle_account(double saving)
{
    struct timespec now = {0};
    (void)clock_gettime(CLOCK_THREAD_CPUTIME_ID, &now);
    int64_t spent = (int64_t)now.tv_sec * NANOSECONDS_PER_SECOND + now.tv_nsec;
    double charge = (is_loaded ? share_to_compile : share_to_load) *
                    (double)max_int(spent - account.sampled_at, 0);
    account.credit = fmin(fmax(account.credit - charge, 0) + saving, most_credit);
    account.sampled_at = spent;
}

/* As a profiler does, this puts a whole sample down to the nest that happens to complete it. So
 * most calls take no lock, and a cold nest gets no record. */
ir_function *compiler_consider(const nest *nest, const level_loops *level, double saving)
{
    account.unsampled += saving;
    if (account.unsampled < sample_saving || (has_stopped && !function_count))
        return NULL;
    saving = account.unsampled;
    account.unsampled = 0;
    settle_account(saving);
    digest key = ir_key(nest, level);
    record seen = add_saving(key, saving);
    double own_price =
        function_price + price_of_value * (nest->operand_count + nest->instruction_count);
    double price = own_price + (is_loaded ? 0 : load_price);
    if (seen.is_claimed || seen.saving < own_price || account.credit < price || has_stopped)
        return seen.function;
    fork_hold();
    if (!pthread_mutex_trylock(&llvm_lock)) {
        account.credit -= price;
        weft_error_free(find_or_compile(nest, level, key, &seen.function));
        pthread_mutex_unlock(&llvm_lock);
    }
    fork_release();
    return seen.function;
}

weft_error *compiler_require(const nest *nest, const level_loops *level, ir_function **function)
{
    process_lock(&llvm_lock);
    weft_error *error = find_or_compile(nest, level, ir_key(nest, level), function);
    process_unlock(&llvm_lock);
    return error_context(error, "the option compile is on");
}

weft_error *compiler_describe(const char **file)
{
    const llvm_library *library = NULL;
    process_lock(&llvm_lock);
    weft_error *error = load(&library);
    process_unlock(&llvm_lock);
    *file = library->file;
    return error;
}

int64_t compiler_function_count(void)
{
    return function_count;
}
