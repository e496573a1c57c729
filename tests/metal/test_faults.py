"""The stand-in catches a planted fault of each kind. Each runs in a process of its own."""

import ctypes
import faulthandler
import mmap
import os
import resource
import signal
from ctypes import c_uint8, c_uint32, c_void_p

import numpy as np
import pytest
from client import Gpu, Range, Size, constant, new, pool, runtime, send, string

FAULTS = {}
DISPATCH = "dispatchThreadgroups:threadsPerThreadgroup:"


def fault(message):
    def register(function):
        FAULTS[function.__name__] = function, message

    return register


def compiled(gpu, body="x[i] = y[i] + 1;", **options):
    return gpu.compile(
        f"""#include <metal_stdlib>
        using namespace metal;
        [[kernel, max_total_threads_per_threadgroup(64)]] void f(
            device float *x [[buffer(0)]], const device float *y [[buffer(1)]],
            uint i [[thread_position_in_grid]]) {{ {body} }}""",
        **options,
    )


def start(gpu, body="x[i] = y[i] + 1;", **options):
    """Commits a kernel, and gives the arrays that it writes and reads."""
    buffers, arrays = zip(*(gpu.buffer(np.zeros(64, np.float32)) for _ in "xy"), strict=True)
    gpu.launch(compiled(gpu, body), buffers, **options)
    return arrays


def run(gpu, body):
    start(gpu, body)
    gpu.wait()


def ending_of(program):
    child = os.fork()
    if child == 0:
        try:
            faulthandler.disable()
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
            with pool():
                program(Gpu())
            runtime.standin_check_for_leaks()
            os._exit(0)
        finally:
            os._exit(1)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])


# Selectors, encodings and enums


@fault("MTLDevice no selector newBufferWithSize:options:")
def misspelt_selector(gpu):
    send(gpu.device, "newBufferWithSize:options:", 4, 0)


@fault("MTLCommandQueue no selector commit")
def selector_of_another_class(gpu):
    send(gpu.queue, "commit")


@fault("a dispatch of f has a size of")
def struct_by_pointer(gpu):
    with gpu.encoder() as encoder:
        send(encoder, "setComputePipelineState:", compiled(gpu))
        send(encoder, DISPATCH, ctypes.byref(Size(1, 1, 1)), ctypes.byref(Size(1, 1, 1)))


@fault("is no object")
def c_string_for_an_object(gpu):
    send(gpu.device, "newLibraryWithSource:options:error:", b"kernel void f() {}", 0, 0)


@fault("takes a MTLCompileOptions, and got a NSString")
def object_of_another_class(gpu):
    send(gpu.device, "newLibraryWithSource:options:error:", string(""), string(""), 0)


@fault("takes a BOOL")
def number_for_a_bool(gpu):
    send(new("MTLCompileOptions"), "setFastMathEnabled:", 2)


@fault("which is no MTLLanguageVersion")
def value_outside_an_enum(gpu):
    send(new("MTLCompileOptions"), "setLanguageVersion:", 31)


@fault("which is no MTLResourceOptions")
def member_of_another_enum(gpu):
    send(gpu.device, "newBufferWithLength:options:", 4, constant("MTLStorageMode", "Private"))


# Indirect commands


def replay(gpu, indirect=True, barrier=True, usage=("Read", "Write"), keep=True):
    form = send(new("MTLIndirectCommandBufferDescriptor"), "autorelease")
    send(form, "setCommandTypes:", constant("MTLIndirectCommandType", "ConcurrentDispatch"))
    send(form, "setMaxKernelBufferBindCount:", 2)
    commands = gpu.make(
        "newIndirectCommandBufferWithDescriptor:maxCommandCount:options:", form, 2, 0
    )
    buffer = send(gpu.device, "newBufferWithLength:options:", 256, 0)
    for index in 0, 1:
        command = send(commands, "indirectComputeCommandAtIndex:", index)
        send(command, "setComputePipelineState:", compiled(gpu, indirect=indirect))
        for slot in 0, 1:
            send(command, "setKernelBuffer:offset:atIndex:", buffer, 0, slot)
        send(command, "concurrentD" + DISPATCH[1:], Size(1, 1, 1), Size(32, 1, 1))
        if barrier:
            send(command, "setBarrier")
    with gpu.encoder() as encoder:
        bits = sum(constant("MTLResourceUsage", each) for each in usage)
        send(encoder, "useResources:count:usage:", (c_void_p * 1)(buffer), 1, bits)
        send(encoder, "executeCommandsInBuffer:withRange:", commands, Range(0, 2))
    send(buffer, "autorelease" if keep else "release")
    gpu.wait()


@fault("needs a pipeline with supportIndirectCommandBuffers")
def ordinary_pipeline_in_an_indirect_command(gpu):
    replay(gpu, indirect=False)


@fault("no barrier run side by side")
def indirect_commands_without_barriers(gpu):
    replay(gpu, barrier=False)


@fault("useResources did not name")
def undeclared_write(gpu):
    replay(gpu, usage=["Read"])


@fault("an indirect command: the MTLBuffer was released")
def buffer_released_under_an_indirect_command(gpu):
    replay(gpu, keep=False)


# References


@fault("leak: a MTLCompileOptions was never released")
def leak(gpu):
    new("MTLCompileOptions")


@fault("over-release: the MTLBuffer was released")
def second_release(gpu):
    buffer = send(gpu.device, "newBufferWithLength:options:", 4, 0)
    send(buffer, "release")
    send(buffer, "release")


@fault("over-release of a MTLCommandBuffer")
def release_of_what_is_autoreleased(gpu):
    send(send(gpu.queue, "commandBuffer"), "release")


@fault("its autorelease pool is gone")
def use_after_the_pool(gpu):
    with pool():
        start(gpu)
    gpu.wait()


def on_a_thread(function):
    """Unlike threading's own, this join waits for the thread's destructors."""
    libc, thread = ctypes.CDLL(None), c_void_p()
    entry = ctypes.CFUNCTYPE(None, c_void_p)(lambda _: function())
    libc.pthread_create(ctypes.byref(thread), None, entry, None)
    libc.pthread_join(thread, None)


@fault("this thread has no autorelease pool")
def thread_without_a_pool(gpu):
    on_a_thread(lambda: send(gpu.queue, "commandBuffer"))


@fault("a thread ended inside an autorelease pool")
def pool_left_open(gpu):
    on_a_thread(runtime.objc_autoreleasePoolPush)


# Order


@fault("the host used a buffer that the GPU writes, before")
def read_before_completion(gpu):
    start(gpu)[0].sum()
    gpu.wait()


@fault("the host used a buffer that the GPU reads, before")
def write_before_completion(gpu):
    start(gpu)[1][0] = 1
    gpu.wait()


@fault("the host used a buffer that the GPU writes, before")
def wait_for_another_queue(gpu):
    x, _ = start(gpu)
    first = gpu.last
    with gpu.encoder(queue=gpu.make("newCommandQueue")):
        pass
    gpu.wait()
    x.sum()
    send(first, "waitUntilCompleted")


@fault("whose encoder has not ended")
def commit_while_encoding(gpu):
    with gpu.encoder():
        send(gpu.last, "commit")


@fault("that is not committed")
def wait_without_commit(gpu):
    send(send(gpu.queue, "commandBuffer"), "waitUntilCompleted")


# Limits


@fault("buffer index 31 is past the limit")
def too_many_buffers(gpu):
    gpu.launch(compiled(gpu), [bytes(4)] * 32)


@fault("setBytes got 4100 bytes")
def too_many_inline_bytes(gpu):
    gpu.launch(compiled(gpu), [bytes(4100)])


@fault("96 threads is past the limit of 64")
def too_many_threads(gpu):
    start(gpu, threads=(32, 3, 1))


@fault("offset 2 of buffer 0 of f is not aligned to 4")
def unaligned_offset(gpu):
    start(gpu, offset=2)


@fault("nothing is bound to buffer 1")
def missing_buffer(gpu):
    gpu.launch(compiled(gpu), [bytes(4)])


@fault("not aligned to 4, as macOS asks")
def unaligned_blit(gpu):
    with gpu.encoder("blit") as encoder:
        buffer, _ = gpu.buffer(np.zeros(4))
        send(encoder, "fillBuffer:range:value:", buffer, Range(0, 6), c_uint8(0))


@fault("must start and end on a page")
def unaligned_host_memory(gpu):
    address = np.frombuffer(mmap.mmap(-1, 8192), np.uint8).ctypes.data
    selector = "newBufferWithBytesNoCopy:length:options:deallocator:"
    send(gpu.device, selector, address + 64, 4096, 0, 0)


# Kernels


@fault("f reads or writes out of bounds")
def access_past_a_buffer(gpu):
    run(gpu, "x[i + 64] = 0;")


@fault("not aligned for its type")
def unaligned_vector(gpu):
    run(gpu, "*(device float4 *)(x + 1) = 0;")


@fault("wait at different barriers")
def divergent_barriers(gpu):
    barrier = "threadgroup_barrier(mem_flags::mem_none);"
    run(gpu, f"if (i < 8) {barrier} else {barrier}")


@fault("only some lanes")
def divergent_matrix(gpu):
    run(gpu, "simdgroup_float8x8 m; if (i < 8) simdgroup_load(m, y);")


@pytest.mark.parametrize("name", FAULTS)
def test_caught(name, capfd):
    program, message = FAULTS[name]
    assert ending_of(program) == -signal.SIGABRT
    assert message in capfd.readouterr().err


def test_a_program_without_faults_passes():
    def program(gpu):
        x, y = start(gpu)
        assert y.sum() == 0
        gpu.wait()
        assert x.sum() == 32

    assert ending_of(program) == 0


def test_the_host_may_read_what_a_kernel_could_write_and_does_not():
    def program(gpu):
        x, _ = start(gpu, "if (y[i]) x[i] = 1;")
        assert x.sum() == 0
        gpu.wait()

    assert ending_of(program) == 0


def test_commands_run_late_and_in_the_order_of_their_events(gpu):
    pages = np.frombuffer(mmap.mmap(-1, mmap.PAGESIZE), np.float32)
    selector = "newBufferWithBytesNoCopy:length:options:deallocator:"
    buffer = gpu.make(selector, pages.ctypes.data, pages.nbytes, 0, 0)
    event, other = gpu.make("newEvent"), gpu.make("newCommandQueue")
    waiter, signaller = send(other, "commandBuffer"), send(gpu.queue, "commandBuffer")
    send(waiter, "encodeWaitForEvent:value:", event, 1)
    send(signaller, "encodeSignalEvent:value:", event, 1)
    gpu.launch(compiled(gpu), [buffer, buffer])
    send(waiter, "commit")
    send(signaller, "commit")
    assert pages.sum() == 0
    send(waiter, "waitUntilCompleted")
    assert pages.sum() == 32


def test_a_narrow_result_has_junk_above_it(gpu):
    assert send(gpu.device, "hasUnifiedMemory", result=c_uint8) == 1
    assert send(gpu.device, "hasUnifiedMemory", result=c_uint32) > 1
