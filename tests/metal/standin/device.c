/* The one GPU, and its entry in IOKit's registry. */
#include <stdlib.h>
#include <string.h>

#include "metal.h"

#define REGISTRY_ID 0x1000004d2u
enum { CORES = 8, SERVICE = 0x1703 };

word get_device(UNUSED object *self, UNUSED const word *args) {
    return (word){.object = the_device()};
}

GETTER(name, object, make_string("Simulated Apple GPU"))
GETTER(registry_id, number, REGISTRY_ID)
GETTER(has_unified_memory, number, true)
GETTER(working_set, number, 2 * MAX_BUFFER_BYTES)
GETTER(max_buffer, number, MAX_BUFFER_BYTES)
GETTER(max_threadgroup_memory, number, MAX_THREADGROUP_BYTES)

int gpu_family(void) {
    const char *given = getenv("TOMBAC_METAL_FAMILY");
    return given ? (int)strtol(given, NULL, 10) : 9;
}

METHOD(supports_family) {
    uint64_t family = args[0].number;
    return (word){
        family < constant("MTLGPUFamilyApple1") + gpu_family() ||
        family == constant("MTLGPUFamilyMac2") || family == constant("MTLGPUFamilyMetal3") ||
        (family >= constant("MTLGPUFamilyCommon1") && family <= constant("MTLGPUFamilyCommon3"))};
}

static const method device_methods[] = {
    {"name", name},
    {"registryID", registry_id},
    {"supportsFamily:", supports_family},
    {"hasUnifiedMemory", has_unified_memory},
    {"recommendedMaxWorkingSetSize", working_set},
    {"maxBufferLength", max_buffer},
    {"maxThreadgroupMemoryLength", max_threadgroup_memory},
    {"newBufferWithLength:options:", new_buffer},
    {"newBufferWithBytesNoCopy:length:options:deallocator:", new_buffer_without_copy},
    {"newTextureWithDescriptor:", new_texture},
    {"newLibraryWithSource:options:error:", new_library},
    {"newComputePipelineStateWithDescriptor:options:reflection:error:", new_pipeline},
    {"newIndirectCommandBufferWithDescriptor:maxCommandCount:options:", new_indirect_buffer},
    {"newCommandQueue", new_queue},
    {"newEvent", new_event},
    {"newFence", new_fence},
    {0}};

static const objc_class device_class = {"MTLDevice", 0, device_methods, .immortal = true};

object *the_device(void) {
    static object *device;
    if (!device)
        release(device = new_object(&device_class));
    return device;
}

EXPORT object *MTLCopyAllDevices(void);
object *MTLCopyAllDevices(void) {
    pthread_mutex_lock(&runtime_lock);
    object *all = new_array_of_one(the_device());
    pthread_mutex_unlock(&runtime_lock);
    return all;
}

static const objc_class matching_class = {"NSDictionary", sizeof(uint64_t), .short_lived = true};
static const objc_class service_class = {"registry entry", .short_lived = true};
/* The references to SERVICE, which is a number and not an object. */
static object *service;

EXPORT object *IORegistryEntryIDMatching(uint64_t id);
object *IORegistryEntryIDMatching(uint64_t id) {
    pthread_mutex_lock(&runtime_lock);
    object *matching = new_object(&matching_class);
    *(uint64_t *)matching->state = id;
    pthread_mutex_unlock(&runtime_lock);
    return matching;
}

/* Takes over the reference to `matching`. */
EXPORT uint32_t IOServiceGetMatchingService(uint32_t port, object *matching);
uint32_t IOServiceGetMatchingService(uint32_t port, object *matching) {
    pthread_mutex_lock(&runtime_lock);
    check_alive(matching, __func__);
    require(port == 0 && matching->class == &matching_class, "%s got a wrong argument", __func__);
    bool found = *(uint64_t *)matching->state == REGISTRY_ID;
    release(matching);
    if (found && service)
        service->owned++;
    else if (found)
        service = hold(new_object(&service_class));
    pthread_mutex_unlock(&runtime_lock);
    return found ? SERVICE : 0;
}

EXPORT object *IORegistryEntrySearchCFProperty(uint32_t entry, const char *plane, object *key,
                                               void *allocator, uint32_t options);
object *IORegistryEntrySearchCFProperty(uint32_t entry, const char *plane, object *key,
                                        void *allocator, uint32_t options) {
    pthread_mutex_lock(&runtime_lock);
    check_alive(key, __func__);
    require(entry == SERVICE && service->owned && !strcmp(plane, "IOService") &&
                key->class == &string_class && !allocator && options <= 3,
            "%s got a wrong argument", __func__);
    object *found = strcmp(string_text(key), "gpu-core-count") ? NULL : new_number(CORES);
    pthread_mutex_unlock(&runtime_lock);
    return found;
}

EXPORT int IOObjectRelease(uint32_t entry);
int IOObjectRelease(uint32_t entry) {
    require(entry == SERVICE, "%s got a wrong argument", __func__);
    pthread_mutex_lock(&runtime_lock);
    release(service);
    pthread_mutex_unlock(&runtime_lock);
    return 0;
}
