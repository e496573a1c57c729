"""A small Metal program in Python, which shares nothing with tombac's driver."""

import ctypes
from contextlib import contextmanager
from ctypes import c_bool, c_char_p, c_uint64, c_void_p

import apple
import numpy as np

runtime = ctypes.CDLL("/System/Library/Frameworks/Metal.framework/Metal")
for function in (
    "sel_registerName",
    "objc_getClass",
    "objc_autoreleasePoolPush",
    "MTLCopyAllDevices",
):
    getattr(runtime, function).restype = c_void_p


class Size(ctypes.Structure):
    _fields_ = [("width", c_uint64), ("height", c_uint64), ("depth", c_uint64)]


class Range(ctypes.Structure):
    _fields_ = [("location", c_uint64), ("length", c_uint64)]


class CompileError(Exception):
    pass


def send(receiver, selector, *arguments, result=c_uint64):
    """Python's integers, which objects are too, go as 64 bits."""
    name = runtime.sel_registerName(selector.encode())
    values = [
        c_uint64(each) if type(each) is int else each for each in (receiver, name, *arguments)
    ]
    return ctypes.CFUNCTYPE(result)(("objc_msgSend", runtime))(*values)


def constant(enum, member):
    return apple.enums()[enum].values[enum + member]


def string(text):
    return send(runtime.objc_getClass(b"NSString"), "stringWithUTF8String:", text.encode())


def new(class_name):
    return send(runtime.objc_getClass(class_name.encode()), "new")


@contextmanager
def pool():
    token = c_void_p(runtime.objc_autoreleasePoolPush())
    try:
        yield
    finally:
        runtime.objc_autoreleasePoolPop(token)


def made_or_raised(receiver, selector, *arguments):
    error = c_uint64()
    made = send(receiver, selector, *arguments, ctypes.byref(error))
    if not made:
        text = send(send(error.value, "localizedDescription"), "UTF8String", result=c_char_p)
        raise CompileError(text.decode())
    return send(made, "autorelease")


class Gpu:
    """What it makes lasts as long as the pool that it is used in."""

    def __init__(self):
        devices = runtime.MTLCopyAllDevices()
        self.device = send(devices, "objectAtIndex:", 0)
        send(devices, "release")
        self.queue = self.make("newCommandQueue")

    def make(self, selector, *arguments):
        return send(send(self.device, selector, *arguments), "autorelease")

    def compile(self, source, name="f", fast_math=False, indirect=False):
        options = send(new("MTLCompileOptions"), "autorelease")
        send(options, "setFastMathEnabled:", c_bool(fast_math))
        send(options, "setLanguageVersion:", constant("MTLLanguageVersion", "3_1"))
        library = made_or_raised(
            self.device, "newLibraryWithSource:options:error:", string(source), options
        )
        function = send(send(library, "newFunctionWithName:", string(name)), "autorelease")
        form = send(new("MTLComputePipelineDescriptor"), "autorelease")
        send(form, "setComputeFunction:", function)
        send(form, "setSupportIndirectCommandBuffers:", c_bool(indirect))
        selector = "newComputePipelineStateWithDescriptor:options:reflection:error:"
        return made_or_raised(self.device, selector, form, 0, 0)

    def buffer(self, array):
        """A buffer with the array's elements, and an array that looks into it."""
        made = self.make("newBufferWithLength:options:", array.nbytes, 0)
        memory = (ctypes.c_char * array.nbytes).from_address(send(made, "contents"))
        view = np.frombuffer(memory, array.dtype).reshape(array.shape)
        view[...] = array
        return made, view

    @contextmanager
    def encoder(self, kind="compute", queue=None):
        """Commits at the end, and leaves the command buffer in `last`."""
        self.last = send(queue or self.queue, "commandBuffer")
        encoder = send(self.last, f"{kind}CommandEncoder")
        yield encoder
        send(encoder, "endEncoding")
        send(self.last, "commit")

    def launch(self, pipeline, arguments, groups=(1, 1, 1), threads=(32, 1, 1), offset=0):
        """An argument is a buffer, or bytes to pass inline."""
        with self.encoder() as encoder:
            send(encoder, "setComputePipelineState:", pipeline)
            for index, each in enumerate(arguments):
                if isinstance(each, bytes):
                    send(encoder, "setBytes:length:atIndex:", each, len(each), index)
                else:
                    send(encoder, "setBuffer:offset:atIndex:", each, offset, index)
            selector = "dispatchThreadgroups:threadsPerThreadgroup:"
            send(encoder, selector, Size(*groups), Size(*threads))

    def wait(self):
        send(self.last, "waitUntilCompleted")

    def run(self, pipeline, arrays, **geometry):
        """Gives the arrays as the kernel left them."""
        pairs = [(each, each) if isinstance(each, bytes) else self.buffer(each) for each in arrays]
        self.launch(pipeline, [made for made, _ in pairs], **geometry)
        self.wait()
        return [np.array(view) for _, view in pairs]
