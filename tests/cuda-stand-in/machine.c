#include "tests/cuda-stand-in/machine.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/cuda-stand-in/counts.h"

enum { DEFAULT_MEBIBYTES = 80 << 10, MOST_MEBIBYTES = 1 << 20 };

static machine described;
static pthread_mutex_t lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static bool has_context[MAX_DEVICES];
static _Thread_local int current;
static _Thread_local bool has_entered;

static long setting(const char *name, long fallback, long highest)
{
    const char *text = getenv(name);
    if (!text)
        return fallback;
    char *end = NULL;
    long value = strtol(text, &end, 10);
    if (end == text || *end || value < 0 || value > highest)
        misuse("%s: expected a whole number up to %ld, got '%s'", name, highest, text);
    return value;
}

/* As in CUDA, the list ends at the first entry that names no device. */
static void choose_visible(const char *list, int installed)
{
    while (described.device_count < installed) {
        char *end = NULL;
        long number = strtol(list, &end, 10);
        if (end == list || number < 0 || number >= installed)
            return;
        described.physical[described.device_count++] = (int)number;
        list = end + (*end == ',');
    }
}

static void describe(void)
{
    const char *visible = getenv("CUDA_VISIBLE_DEVICES");
    choose_visible(visible ? visible : "0,1,2,3,4,5,6,7",
                   (int)setting("CUDA_STAND_IN_DEVICES", 1, MAX_DEVICES));
    described.memory = (size_t)setting("CUDA_STAND_IN_MIB", DEFAULT_MEBIBYTES, MOST_MEBIBYTES)
                       << 20;
    described.are_instances = setting("CUDA_STAND_IN_MIG", 0, 1);
    described.only_counts = setting("CUDA_STAND_IN_COUNT_ONLY", 0, 1);
}

const machine *the_machine(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe);
    return &described;
}

bool is_device(int device)
{
    return device >= 0 && device < the_machine()->device_count;
}

int machine_lock(void)
{
    return pthread_mutex_lock(&lock);
}

void machine_unlock(const int *locked)
{
    (void)locked;
    pthread_mutex_unlock(&lock);
}

int device_current(void)
{
    return current;
}

void device_select(int device)
{
    context_open(device);
    current = device;
    has_entered = true;
}

int device_enter(void)
{
    device_select(current);
    return current;
}

bool thread_has_context(void)
{
    return has_entered && has_context[current];
}

void context_open(int device)
{
    if (!is_device(device))
        misuse("device %d is used, but there are %d", device, the_machine()->device_count);
    if (!has_context[device])
        count_event(device, EVENT_CONTEXT, 0, NULL);
    has_context[device] = true;
}

bool context_is_open(int device)
{
    return has_context[device];
}

void context_close(int device)
{
    has_context[device] = false;
}

void expect_current(int device, const char *subject)
{
    if (device != current)
        misuse("%s belongs to device %d, but the current device is %d", subject, device, current);
}

void misuse(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof message, format, arguments);
    va_end(arguments);
    (void)fprintf(stderr, "CUDA stand-in: %s\n", message);
    abort();
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size ? size : 1);
    if (!memory)
        misuse("the host is out of memory");
    return memory;
}

void *duplicate(const void *bytes, size_t size)
{
    return memcpy(allocate(1, size), bytes, size);
}
