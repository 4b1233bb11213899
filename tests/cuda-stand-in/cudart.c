/* The CUDA runtime. The devices describe themselves with the figures of a large GPU of compute
 * capability 9.0, so that weft plans as it would for one. */
#include <cuda_runtime_api.h>
#include <stdlib.h>

#include "tests/cuda-stand-in/copies.h"
#include "tests/cuda-stand-in/counts.h"
#include "tests/cuda-stand-in/machine.h"
#include "tests/cuda-stand-in/memory.h"

enum { MULTIPROCESSORS = 132, KILOHERTZ = 1980000, MEMORY_KILOHERTZ = 2619000, BUS_BITS = 5120 };
/* No real device is in this PCI domain, so hwloc finds none of these in /sys. */
enum { PCI_DOMAIN = 0xfff0 };

static _Thread_local cudaError_t last_error;

static cudaError_t failure(cudaError_t error)
{
    last_error = error;
    return error;
}

static cudaError_t bad_device(void)
{
    return failure(the_machine()->device_count ? cudaErrorInvalidDevice : cudaErrorNoDevice);
}

cudaError_t cudaGetLastError(void)
{
    cudaError_t error = last_error;
    last_error = cudaSuccess;
    return error;
}

const char *cudaGetErrorString(cudaError_t error)
{
    switch (error) {
    case cudaSuccess:
        return "no error";
    case cudaErrorMemoryAllocation:
        return "out of memory";
    case cudaErrorNoDevice:
        return "no CUDA-capable device is detected";
    case cudaErrorInvalidDevice:
        return "invalid device ordinal";
    case cudaErrorHostMemoryAlreadyRegistered:
        return "part or all of the requested memory range is already mapped";
    default:
        return "invalid argument";
    }
}

/* Devices */

cudaError_t cudaGetDeviceCount(int *count)
{
    *count = the_machine()->device_count;
    return *count ? cudaSuccess : bad_device();
}

cudaError_t cudaGetDevice(int *device)
{
    *device = device_current();
    return is_device(*device) ? cudaSuccess : bad_device();
}

/* From CUDA 12 on, this opens the device's context. */
cudaError_t cudaSetDevice(int device)
{
    LOCKED;
    if (!is_device(device))
        return bad_device();
    device_select(device);
    return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *prop, int device)
{
    if (!is_device(device))
        return bad_device();
    int physical = the_machine()->physical[device];
    *prop = (struct cudaDeviceProp){.name = "CUDA stand-in (no real GPU)",
                                    .uuid = {{'w', 'e', 'f', 't', (char)physical}},
                                    .totalGlobalMem = the_machine()->memory,
                                    .major = 9,
                                    .multiProcessorCount = MULTIPROCESSORS,
                                    .warpSize = 32,
                                    .maxThreadsPerBlock = 1024,
                                    .sharedMemPerBlock = 48 << 10,
                                    .memoryBusWidth = BUS_BITS,
                                    .concurrentKernels = 1,
                                    .asyncEngineCount = 2,
                                    .unifiedAddressing = 1,
                                    .pciDomainID = PCI_DOMAIN,
                                    .pciBusID = the_machine()->are_instances ? 1 : physical + 1};
    return cudaSuccess;
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attr, int device)
{
    static const int known[][2] = {{cudaDevAttrClockRate, KILOHERTZ},
                                   {cudaDevAttrMemoryClockRate, MEMORY_KILOHERTZ},
                                   {cudaDevAttrGlobalMemoryBusWidth, BUS_BITS},
                                   {cudaDevAttrMultiProcessorCount, MULTIPROCESSORS},
                                   {cudaDevAttrSingleToDoublePrecisionPerfRatio, 2},
                                   {cudaDevAttrComputeCapabilityMajor, 9},
                                   {cudaDevAttrComputeCapabilityMinor, 0},
                                   {cudaDevAttrHostRegisterSupported, 1},
                                   {cudaDevAttrHostRegisterReadOnlySupported, 1}};
    if (!is_device(device))
        return bad_device();
    for (size_t i = 0; i < sizeof known / sizeof *known; i++)
        if (known[i][0] == (int)attr) {
            *value = known[i][1];
            return cudaSuccess;
        }
    misuse("the stand-in lacks the device attribute %d", attr);
}

cudaError_t cudaDeviceCanAccessPeer(int *canAccessPeer, int device, int peerDevice)
{
    *canAccessPeer = device != peerDevice;
    return is_device(device) && is_device(peerDevice) ? cudaSuccess : bad_device();
}

cudaError_t cudaDeviceEnablePeerAccess(int peerDevice, unsigned flags)
{
    LOCKED;
    if (flags || !is_device(peerDevice) || peerDevice == device_enter())
        return bad_device();
    context_open(peerDevice);
    return cudaSuccess;
}

cudaError_t cudaDeviceSynchronize(void)
{
    LOCKED;
    count_event(device_enter(), EVENT_WAIT, 0, "device");
    streams_finish(device_current());
    return cudaSuccess;
}

cudaError_t cudaDeviceReset(void)
{
    LOCKED;
    int device = device_current();
    count_event(device, EVENT_RESET, 0, NULL);
    streams_destroy(device);
    memory_release_device(device);
    context_close(device);
    return cudaSuccess;
}

/* Memory */

cudaError_t cudaMemGetInfo(size_t *free, size_t *total)
{
    LOCKED;
    *total = the_machine()->memory;
    *free = *total - memory_used(device_enter());
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **devPtr, size_t size)
{
    LOCKED;
    int device = device_enter();
    *devPtr = size ? memory_allocate(device, size) : NULL;
    return *devPtr || !size ? cudaSuccess : failure(cudaErrorMemoryAllocation);
}

cudaError_t cudaFree(void *devPtr)
{
    LOCKED;
    (void)device_enter();
    if (!devPtr)
        return cudaSuccess;
    const region *freed = region_at(devPtr);
    if (!freed || freed->device == HOST || freed->address != devPtr)
        misuse("cudaFree: %p is not from cudaMalloc, or has been freed", devPtr);
    streams_finish(freed->device);
    memory_release(freed);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pHost, size_t size, unsigned flags)
{
    LOCKED;
    (void)flags;
    if (!is_device(device_current()))
        return bad_device();
    count_event(device_enter(), EVENT_PIN, size, "allocated");
    *pHost = size ? memory_allocate_pinned(size) : NULL;
    return cudaSuccess;
}

cudaError_t cudaMallocHost(void **ptr, size_t size)
{
    return cudaHostAlloc(ptr, size, 0);
}

cudaError_t cudaHostRegister(void *ptr, size_t size, unsigned flags)
{
    LOCKED;
    if (!is_device(device_current()))
        return bad_device();
    int device = device_enter();
    if (!size || !(flags & cudaHostRegisterReadOnly || host_is_writable(ptr, size)))
        return failure(cudaErrorInvalidValue);
    if (!memory_register(ptr, size))
        return failure(cudaErrorHostMemoryAlreadyRegistered);
    count_event(device, EVENT_PIN, size, "registered");
    return cudaSuccess;
}

static bool unpin(void *address, bool is_allocated)
{
    LOCKED;
    (void)device_enter();
    const region *pinned = region_at(address);
    if (!pinned || pinned->device != HOST || pinned->address != address ||
        pinned->is_allocated != is_allocated)
        return false;
    for (int device = 0; is_device(device); device++)
        streams_finish(device);
    memory_release(pinned);
    return true;
}

cudaError_t cudaFreeHost(void *ptr)
{
    if (ptr && !unpin(ptr, true))
        misuse("cudaFreeHost: %p is not from cudaHostAlloc, or has been freed", ptr);
    return cudaSuccess;
}

cudaError_t cudaHostUnregister(void *ptr)
{
    return unpin(ptr, false) ? cudaSuccess : failure(cudaErrorHostMemoryNotRegistered);
}

cudaError_t cudaPointerGetAttributes(struct cudaPointerAttributes *attributes, const void *ptr)
{
    LOCKED;
    (void)device_enter();
    const region *found = region_at(ptr);
    void *address = (void *)ptr;
    if (!found)
        *attributes = (struct cudaPointerAttributes){cudaMemoryTypeUnregistered,
                                                     cudaInvalidDeviceId, NULL, address};
    else if (found->device == HOST)
        *attributes = (struct cudaPointerAttributes){cudaMemoryTypeHost, 0, address, address};
    else
        *attributes = (struct cudaPointerAttributes){cudaMemoryTypeDevice, found->device, address};
    return cudaSuccess;
}

cudaError_t cudaHostGetDevicePointer(void **pDevice, void *pHost, unsigned flags)
{
    LOCKED;
    const region *found = region_at(pHost);
    *pDevice = pHost;
    return !flags && found && found->device == HOST ? cudaSuccess : failure(cudaErrorInvalidValue);
}

/* Copies */

cudaError_t cudaMemcpy2DAsync(void *dst, size_t dpitch, const void *src, size_t spitch,
                              size_t width, size_t height, enum cudaMemcpyKind kind,
                              cudaStream_t stream)
{
    LOCKED;
    copy_post((copy){dst, src, width, height, dpitch, spitch, kind}, stream);
    return cudaSuccess;
}

cudaError_t cudaMemcpy2D(void *dst, size_t dpitch, const void *src, size_t spitch, size_t width,
                         size_t height, enum cudaMemcpyKind kind)
{
    LOCKED;
    copy_blocking((copy){dst, src, width, height, dpitch, spitch, kind});
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return cudaMemcpy2DAsync(dst, count, src, count, count, 1, kind, stream);
}

cudaError_t cudaMemcpy(void *dst, const void *src, size_t count, enum cudaMemcpyKind kind)
{
    return cudaMemcpy2D(dst, count, src, count, count, 1, kind);
}

cudaError_t cudaMemcpyPeerAsync(void *dst, int dstDevice, const void *src, int srcDevice,
                                size_t count, cudaStream_t stream)
{
    LOCKED;
    (void)storage_of(dstDevice, dst, count, "a peer copy's target");
    (void)storage_of(srcDevice, src, count, "a peer copy's source");
    return cudaMemcpyAsync(dst, src, count, cudaMemcpyDeviceToDevice, stream);
}

cudaError_t cudaMemcpyPeer(void *dst, int dstDevice, const void *src, int srcDevice, size_t count)
{
    return cudaMemcpyPeerAsync(dst, dstDevice, src, srcDevice, count, NULL);
}

static char *plane_of(struct cudaPitchedPtr box, struct cudaPos corner, size_t plane)
{
    return (char *)box.ptr + ((corner.z + plane) * box.ysize + corner.y) * box.pitch + corner.x;
}

cudaError_t cudaMemcpy3DPeerAsync(const struct cudaMemcpy3DPeerParms *p, cudaStream_t stream)
{
    LOCKED;
    for (size_t plane = 0; plane < p->extent.depth; plane++) {
        char *to = plane_of(p->dstPtr, p->dstPos, plane);
        const char *from = plane_of(p->srcPtr, p->srcPos, plane);
        (void)storage_of(p->dstDevice, to, p->extent.width, "a peer copy's target");
        (void)storage_of(p->srcDevice, from, p->extent.width, "a peer copy's source");
        copy_post((copy){to, from, p->extent.width, p->extent.height, p->dstPtr.pitch,
                         p->srcPtr.pitch, cudaMemcpyDeviceToDevice},
                  stream);
    }
    return cudaSuccess;
}

cudaError_t cudaMemcpy3DPeer(const struct cudaMemcpy3DPeerParms *p)
{
    return cudaMemcpy3DPeerAsync(p, NULL);
}

cudaError_t cudaMemsetAsync(void *devPtr, int value, size_t count, cudaStream_t stream)
{
    LOCKED;
    fill_post(devPtr, value, count, stream);
    return cudaSuccess;
}

cudaError_t cudaMemset(void *devPtr, int value, size_t count)
{
    return cudaMemsetAsync(devPtr, value, count, NULL);
}

/* Streams */

cudaError_t cudaStreamCreateWithFlags(cudaStream_t *pStream, unsigned flags)
{
    LOCKED;
    *pStream = stream_create(device_enter(), !(flags & cudaStreamNonBlocking));
    return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t *pStream)
{
    return cudaStreamCreateWithFlags(pStream, cudaStreamDefault);
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    LOCKED;
    if (!stream)
        return failure(cudaErrorInvalidResourceHandle);
    stream_destroy(stream_resolve(stream));
    return cudaSuccess;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    LOCKED;
    stream = stream_resolve(stream);
    count_event(stream_device(stream), EVENT_WAIT, 0, "stream");
    mark_reach(stream_end(stream));
    return cudaSuccess;
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    LOCKED;
    return stream_poll(stream_resolve(stream)) ? cudaSuccess : cudaErrorNotReady;
}

/* Events */

struct CUevent_st {
    int device;
    stream_mark mark;
};

cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    LOCKED;
    (void)flags;
    *event = allocate(1, sizeof **event);
    (*event)->device = device_enter();
    return cudaSuccess;
}

cudaError_t cudaEventCreate(cudaEvent_t *event)
{
    return cudaEventCreateWithFlags(event, cudaEventDefault);
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    free(event);
    return cudaSuccess;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    LOCKED;
    stream = stream_resolve(stream);
    if (stream_device(stream) != event->device)
        misuse("an event of device %d is recorded on a stream of device %d", event->device,
               stream_device(stream));
    event->mark = stream_end(stream);
    return cudaSuccess;
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    LOCKED;
    return mark_poll(&event->mark) ? cudaSuccess : cudaErrorNotReady;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    LOCKED;
    count_event(event->device, EVENT_WAIT, 0, "event");
    mark_reach(event->mark);
    return cudaSuccess;
}

static void run_wait(int device, void *mark)
{
    (void)device;
    mark_reach(*(stream_mark *)mark);
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    LOCKED;
    (void)flags;
    stream_post(stream_resolve(stream), run_wait, &event->mark, sizeof event->mark);
    return cudaSuccess;
}
