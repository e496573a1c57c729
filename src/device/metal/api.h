/* The part of Metal that tombac uses, and of Foundation and IOKit.
 *
 * Metal's API is Objective-C, in which calling a method is calling objc_msgSend with the object,
 * the method's name (its selector) and its arguments. An object is counted: the caller owns, and
 * must release, what a method named new... or a function named ...Copy... returns. Any other result
 * lasts until the thread's autorelease pool is closed. */
#ifndef TOMBAC_DEVICE_METAL_API_H
#define TOMBAC_DEVICE_METAL_API_H

#include "device/library.h"

typedef void *tbi_id;
typedef const struct objc_selector *tbi_selector;

/* MTLSize and MTLOrigin. */
typedef struct tbi_mtl_xyz {
    size_t x, y, z;
} tbi_mtl_xyz;

typedef struct tbi_ns_range {
    size_t location, length;
} tbi_ns_range;

typedef struct tbi_ns_version {
    long major, minor, patch;
} tbi_ns_version;

/* clang-format off */
#define TBI_METAL_CONSTANTS(X) \
    X(MTLGPUFamilyApple7, 1007) \
    X(MTLGPUFamilyApple9, 1009) \
    X(MTLGPUFamilyApple10, 1010) \
    X(MTLGPUFamilyMetal4, 5002) \
    X(MTLLanguageVersion3_1, 196609) \
    X(MTLMathModeSafe, 0) \
    X(MTLMathFloatingPointFunctionsPrecise, 1) \
    X(MTLStorageModeShared, 0) \
    X(MTLResourceStorageModeShared, 0) \
    X(MTLResourceUsageRead, 1) \
    X(MTLResourceUsageWrite, 2) \
    X(MTLPipelineOptionNone, 0) \
    X(MTLIndirectCommandTypeConcurrentDispatch, 32) \
    X(MTLCommandBufferStatusCompleted, 4) \
    X(MTLCommandBufferStatusError, 5) \
    X(MTLTextureType2DArray, 3) \
    X(MTLTextureUsageShaderRead, 1) \
    X(MTLTextureUsageShaderWrite, 2) \
    X(MTLPixelFormatRGBA16Float, 115) \
    X(MTLPixelFormatRGBA32Float, 125) \
    X(kIORegistryIterateRecursively, 1) \
    X(kIORegistryIterateParents, 2)

#define TBI_METAL_CALLS(X) \
    X(tbi_id, objc_getClass, (const char *)) \
    X(tbi_selector, sel_registerName, (const char *)) \
    X(void, objc_msgSend, (void)) \
    X(void *, objc_autoreleasePoolPush, (void)) \
    X(void, objc_autoreleasePoolPop, (void *)) \
    X(tbi_id, MTLCopyAllDevices, (void)) \
    X(tbi_id, IORegistryEntryIDMatching, (uint64_t)) \
    X(uint32_t, IOServiceGetMatchingService, (uint32_t, tbi_id)) \
    X(tbi_id, IORegistryEntrySearchCFProperty, \
      (uint32_t, const char *, tbi_id, const void *, uint32_t)) \
    X(int, IOObjectRelease, (uint32_t))

/* X(result, our name, selector, parameters). NSUInteger and most enums are size_t, and NSInteger is
 * long. No method returns a struct, for which x86-64 would need another objc_msgSend. */
#define TBI_SELF tbi_id, tbi_selector
#define TBI_METAL_METHODS(X) \
    /* NSObject and the rest of Foundation */ \
    X(tbi_id, new, "new", (TBI_SELF)) \
    X(tbi_id, retain, "retain", (TBI_SELF)) \
    X(void, release, "release", (TBI_SELF)) \
    X(bool, respondsToSelector, "respondsToSelector:", (TBI_SELF, tbi_selector)) \
    X(tbi_id, stringWithUTF8String, "stringWithUTF8String:", (TBI_SELF, const char *)) \
    X(const char *, UTF8String, "UTF8String", (TBI_SELF)) \
    X(size_t, count, "count", (TBI_SELF)) \
    X(tbi_id, objectAtIndex, "objectAtIndex:", (TBI_SELF, size_t)) \
    X(int, intValue, "intValue", (TBI_SELF)) \
    X(tbi_id, localizedDescription, "localizedDescription", (TBI_SELF)) \
    X(tbi_id, processInfo, "processInfo", (TBI_SELF)) \
    X(tbi_id, operatingSystemVersionString, "operatingSystemVersionString", (TBI_SELF)) \
    X(bool, isOperatingSystemAtLeastVersion, "isOperatingSystemAtLeastVersion:", \
      (TBI_SELF, tbi_ns_version)) \
    /* MTLDevice */ \
    X(tbi_id, name, "name", (TBI_SELF)) \
    X(uint64_t, registryID, "registryID", (TBI_SELF)) \
    X(bool, supportsFamily, "supportsFamily:", (TBI_SELF, long)) \
    X(bool, hasUnifiedMemory, "hasUnifiedMemory", (TBI_SELF)) \
    X(uint64_t, recommendedMaxWorkingSetSize, "recommendedMaxWorkingSetSize", (TBI_SELF)) \
    X(size_t, maxBufferLength, "maxBufferLength", (TBI_SELF)) \
    X(size_t, maxThreadgroupMemoryLength, "maxThreadgroupMemoryLength", (TBI_SELF)) \
    X(tbi_id, newCommandQueue, "newCommandQueue", (TBI_SELF)) \
    X(tbi_id, newFence, "newFence", (TBI_SELF)) \
    X(tbi_id, newEvent, "newEvent", (TBI_SELF)) \
    X(tbi_id, newBufferWithLength, "newBufferWithLength:options:", (TBI_SELF, size_t, size_t)) \
    X(tbi_id, newBufferWithBytesNoCopy, "newBufferWithBytesNoCopy:length:options:deallocator:", \
      (TBI_SELF, void *, size_t, size_t, tbi_id)) \
    X(tbi_id, newTextureWithDescriptor, "newTextureWithDescriptor:", (TBI_SELF, tbi_id)) \
    X(tbi_id, newLibraryWithSource, "newLibraryWithSource:options:error:", \
      (TBI_SELF, tbi_id, tbi_id, tbi_id *)) \
    X(tbi_id, newComputePipelineStateWithDescriptor, \
      "newComputePipelineStateWithDescriptor:options:reflection:error:", \
      (TBI_SELF, tbi_id, size_t, tbi_id *, tbi_id *)) \
    X(tbi_id, newIndirectCommandBufferWithDescriptor, \
      "newIndirectCommandBufferWithDescriptor:maxCommandCount:options:", \
      (TBI_SELF, tbi_id, size_t, size_t)) \
    /* MTLCompileOptions, MTLLibrary, and MTLComputePipelineState with its descriptor */ \
    X(void, setLanguageVersion, "setLanguageVersion:", (TBI_SELF, size_t)) \
    X(void, setFastMathEnabled, "setFastMathEnabled:", (TBI_SELF, bool)) \
    X(void, setMathMode, "setMathMode:", (TBI_SELF, long)) \
    X(void, setMathFloatingPointFunctions, "setMathFloatingPointFunctions:", (TBI_SELF, long)) \
    X(tbi_id, newFunctionWithName, "newFunctionWithName:", (TBI_SELF, tbi_id)) \
    X(void, setComputeFunction, "setComputeFunction:", (TBI_SELF, tbi_id)) \
    X(void, setSupportIndirectCommandBuffers, "setSupportIndirectCommandBuffers:", \
      (TBI_SELF, bool)) \
    X(size_t, maxTotalThreadsPerThreadgroup, "maxTotalThreadsPerThreadgroup", (TBI_SELF)) \
    X(size_t, threadExecutionWidth, "threadExecutionWidth", (TBI_SELF)) \
    X(size_t, staticThreadgroupMemoryLength, "staticThreadgroupMemoryLength", (TBI_SELF)) \
    /* MTLBuffer, MTLTexture and MTLTextureDescriptor */ \
    X(tbi_id, device, "device", (TBI_SELF)) \
    X(size_t, storageMode, "storageMode", (TBI_SELF)) \
    X(void *, contents, "contents", (TBI_SELF)) \
    X(size_t, length, "length", (TBI_SELF)) \
    X(size_t, textureType, "textureType", (TBI_SELF)) \
    X(size_t, pixelFormat, "pixelFormat", (TBI_SELF)) \
    X(size_t, width, "width", (TBI_SELF)) \
    X(size_t, height, "height", (TBI_SELF)) \
    X(size_t, arrayLength, "arrayLength", (TBI_SELF)) \
    X(void, setTextureType, "setTextureType:", (TBI_SELF, size_t)) \
    X(void, setPixelFormat, "setPixelFormat:", (TBI_SELF, size_t)) \
    X(void, setWidth, "setWidth:", (TBI_SELF, size_t)) \
    X(void, setHeight, "setHeight:", (TBI_SELF, size_t)) \
    X(void, setArrayLength, "setArrayLength:", (TBI_SELF, size_t)) \
    X(void, setUsage, "setUsage:", (TBI_SELF, size_t)) \
    X(void, setStorageMode, "setStorageMode:", (TBI_SELF, size_t)) \
    /* MTLCommandQueue and MTLCommandBuffer */ \
    X(tbi_id, commandBuffer, "commandBuffer", (TBI_SELF)) \
    X(tbi_id, computeCommandEncoder, "computeCommandEncoder", (TBI_SELF)) \
    X(tbi_id, blitCommandEncoder, "blitCommandEncoder", (TBI_SELF)) \
    X(void, encodeSignalEvent, "encodeSignalEvent:value:", (TBI_SELF, tbi_id, uint64_t)) \
    X(void, encodeWaitForEvent, "encodeWaitForEvent:value:", (TBI_SELF, tbi_id, uint64_t)) \
    X(void, commit, "commit", (TBI_SELF)) \
    X(void, waitUntilCompleted, "waitUntilCompleted", (TBI_SELF)) \
    X(size_t, status, "status", (TBI_SELF)) \
    X(tbi_id, error, "error", (TBI_SELF)) \
    X(double, GPUEndTime, "GPUEndTime", (TBI_SELF)) \
    /* MTLIndirectCommandBuffer, its descriptor and its commands */ \
    X(void, setCommandTypes, "setCommandTypes:", (TBI_SELF, size_t)) \
    X(void, setInheritBuffers, "setInheritBuffers:", (TBI_SELF, bool)) \
    X(void, setInheritPipelineState, "setInheritPipelineState:", (TBI_SELF, bool)) \
    X(void, setMaxKernelBufferBindCount, "setMaxKernelBufferBindCount:", (TBI_SELF, size_t)) \
    X(tbi_id, indirectComputeCommandAtIndex, "indirectComputeCommandAtIndex:", (TBI_SELF, size_t)) \
    X(void, setKernelBuffer, "setKernelBuffer:offset:atIndex:", (TBI_SELF, tbi_id, size_t, size_t)) \
    X(void, concurrentDispatchThreadgroups, \
      "concurrentDispatchThreadgroups:threadsPerThreadgroup:", (TBI_SELF, tbi_mtl_xyz, tbi_mtl_xyz)) \
    X(void, setBarrier, "setBarrier", (TBI_SELF)) \
    /* MTLComputeCommandEncoder and MTLBlitCommandEncoder */ \
    X(void, waitForFence, "waitForFence:", (TBI_SELF, tbi_id)) \
    X(void, updateFence, "updateFence:", (TBI_SELF, tbi_id)) \
    X(void, endEncoding, "endEncoding", (TBI_SELF)) \
    X(void, setComputePipelineState, "setComputePipelineState:", (TBI_SELF, tbi_id)) \
    X(void, setBuffer, "setBuffer:offset:atIndex:", (TBI_SELF, tbi_id, size_t, size_t)) \
    X(void, setBytes, "setBytes:length:atIndex:", (TBI_SELF, const void *, size_t, size_t)) \
    X(void, dispatchThreadgroups, "dispatchThreadgroups:threadsPerThreadgroup:", \
      (TBI_SELF, tbi_mtl_xyz, tbi_mtl_xyz)) \
    X(void, useResources, "useResources:count:usage:", (TBI_SELF, const tbi_id *, size_t, size_t)) \
    X(void, executeCommandsInBuffer, "executeCommandsInBuffer:withRange:", \
      (TBI_SELF, tbi_id, tbi_ns_range)) \
    X(void, fillBuffer, "fillBuffer:range:value:", (TBI_SELF, tbi_id, tbi_ns_range, uint8_t)) \
    X(void, copyBufferToBuffer, "copyFromBuffer:sourceOffset:toBuffer:destinationOffset:size:", \
      (TBI_SELF, tbi_id, size_t, tbi_id, size_t, size_t)) \
    X(void, copyBufferToTexture, \
      "copyFromBuffer:sourceOffset:sourceBytesPerRow:sourceBytesPerImage:sourceSize:toTexture:" \
      "destinationSlice:destinationLevel:destinationOrigin:", \
      (TBI_SELF, tbi_id, size_t, size_t, size_t, tbi_mtl_xyz, tbi_id, size_t, size_t, \
       tbi_mtl_xyz)) \
    X(void, copyTextureToBuffer, \
      "copyFromTexture:sourceSlice:sourceLevel:sourceOrigin:sourceSize:toBuffer:" \
      "destinationOffset:destinationBytesPerRow:destinationBytesPerImage:", \
      (TBI_SELF, tbi_id, size_t, size_t, tbi_mtl_xyz, tbi_mtl_xyz, tbi_id, size_t, size_t, size_t))
/* clang-format on */

enum { TBI_METAL_CONSTANTS(TBI_API_CONSTANT) };

/* objc_msgSend, as a function of the method's own type. */
#define TBI_METAL_METHOD(result, name, selector_text, parameters) \
    struct {                                                      \
        result(*send) parameters;                                 \
        tbi_selector selector;                                    \
    }(name);

/* Both are filled before any Metal device exists. */
extern struct tbi_metal_calls { TBI_METAL_CALLS(TBI_API_POINTER) } tbi_mtl;
extern struct tbi_metal_methods { TBI_METAL_METHODS(TBI_METAL_METHOD) } tbi_mtl_methods;

tb_status tbi_mtl_load(void);

/* Objective-C's [object method:...]. A method of NULL does nothing, and gives zero. */
#define TBI_SEND(object, method, ...) \
    tbi_mtl_methods.method.send(object, tbi_mtl_methods.method.selector, ##__VA_ARGS__)
#define TBI_RESPONDS(object, method) \
    TBI_SEND(object, respondsToSelector, tbi_mtl_methods.method.selector)

static inline void tbi_mtl_close_pool(void **pool) {
    tbi_mtl.objc_autoreleasePoolPop(*pool);
}

/* Opens an autorelease pool until the end of the block. Every call into the driver has one, since
 * the caller's thread may have none. */
#define TBI_AUTORELEASE_POOL                                                      \
    __attribute__((cleanup(tbi_mtl_close_pool), unused)) void *autorelease_pool = \
        tbi_mtl.objc_autoreleasePoolPush()

/* An object of a class, which the caller owns. */
static inline tbi_id tbi_ns_new(const char *class_name) {
    return TBI_SEND(tbi_mtl.objc_getClass(class_name), new);
}

/* These results last as long as the pool. */
tbi_id tbi_ns_string(const char *text);
const char *tbi_ns_text(tbi_id string);
const char *tbi_ns_error_text(tbi_id error);
tbi_id tbi_ns_process(void);

bool tbi_macos_is_at_least(long major);

#endif
