/* Which GPU is current on the threads that do not drive one. Without CUDA workers of weft's own,
 * these functions do nothing.
 *
 * CUDA opens a context on a thread's current device at almost any call, as when StarPU pins memory.
 * By default that is device 0, which may be another rank's. StarPU also changes the current device
 * of any thread that frees or moves data, which may be the host program's. */
#pragma once

/* These bracket the time in which weft's own StarPU is running. */
void cuda_threads_start(void);
void cuda_threads_stop(void);

/* Gives the calling thread one of the workers' GPUs, for good. It is for threads of StarPU's. */
void cuda_thread_adopt(void);
/* The same until the matching leave, which gives the thread back what it had. They may nest. */
void cuda_thread_enter(void);
void cuda_thread_leave(void);
