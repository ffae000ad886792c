"""Times single launches by the driver's own calls, on buffers of zeros."""

import math

import cffi

from tflite_gpu_cffi.abi import address_of
from tflite_gpu_cffi.delegate.compiler import Compiled
from tflite_gpu_cffi.devices import egl

ffi = cffi.FFI()
ffi.cdef("""
typedef uintptr_t handle;
handle clCreateCommandQueue(handle context, handle device, uint64_t properties, int *error);
handle clCreateBuffer(handle context, uint64_t flags, size_t size, void *host, int *error);
handle clCreateKernel(handle program, const char *name, int *error);
int clSetKernelArg(handle kernel, unsigned place, size_t size, const void *value);
int clEnqueueNDRangeKernel(handle queue, handle kernel, unsigned axes, size_t *offset, size_t *all,
                           size_t *group, unsigned waits, handle *list, handle *event);
int clGetEventProfilingInfo(handle event, unsigned name, size_t room, void *value, size_t *size);
int clFinish(handle), clReleaseEvent(handle), clReleaseKernel(handle), clReleaseMemObject(handle);
void glGenBuffers(int count, unsigned *names), glDeleteBuffers(int count, unsigned *names);
void glBindBufferBase(unsigned target, unsigned place, unsigned name);
void glBufferData(unsigned target, intptr_t size, const void *data, unsigned usage);
void glUseProgram(unsigned program), glMemoryBarrier(unsigned bits), glFinish(void);
void glDispatchCompute(unsigned x, unsigned y, unsigned z);
void glGenQueries(int count, unsigned *names), glDeleteQueries(int count, unsigned *names);
typedef void (*glQueryCounterEXT)(unsigned name, unsigned target);
typedef void (*glGetQueryObjectui64vEXT)(unsigned name, unsigned what, uint64_t *value);
""")
_PROFILING, _COPY_HOST, _START, _END = 2, 32, 0x1282, 0x1283
_STORAGE, _STREAM_COPY, _ALL_BITS = 0x90D2, 0x88E2, 0xFFFFFFFF
_TIMESTAMP, _RESULT = 0x8E28, 0x8866
_CHAIN = 8  # a driver would start on a longer one early, and the GPU could then wait for the host


def _extension(name):
    return ffi.cast(name, address_of(egl.loaders()[0].eglGetProcAddress(name.encode())))


def _contents(launch):
    sizes = [4 * buffer.words for buffer in (*launch.inputs, *launch.outputs)]
    return [ffi.new("char[]", size) for size in (*sizes, launch.constant_bytes) if size]


class LaunchTimer:
    def __init__(self, gpu):
        self._gpu, context = gpu, gpu.context
        if context.device.backend == "opengl":
            self._gl, self._time = ffi.dlopen("libGLESv2.so.2"), self._time_opengl
            return
        self._cl, self._time = ffi.dlopen("libOpenCL.so.1"), self._time_opencl
        self._context, device = address_of(context.open()), address_of(context.device.handle)
        self._queue = self._cl.clCreateCommandQueue(self._context, device, _PROFILING, ffi.NULL)

    def microseconds(self, launches):
        return self._gpu.context.call(self._compile_and_time, launches)

    def _compile_and_time(self, launches):
        compiled = Compiled.on(self._gpu)
        try:
            compiled.acquire(launch.source for launch in launches)
            compiled.finish()
            return [self._time(x, *compiled.kernels[x.source]) for x in launches]
        finally:
            compiled.release()

    def _time_opencl(self, launch, program, name):
        """The least of a few runs, by the device's clock."""
        cl, null, queue = self._cl, ffi.NULL, self._queue
        kernel = cl.clCreateKernel(program, name.encode(), null)
        buffers = [
            cl.clCreateBuffer(self._context, _COPY_HOST, len(x), x, null) for x in _contents(launch)
        ]
        for place, buffer in enumerate(buffers):
            cl.clSetKernelArg(kernel, place, ffi.sizeof("handle"), ffi.new("handle*", buffer))
        grid = [launch.groups[0] * launch.threads, launch.groups[1], 1], [launch.threads, 1, 1]
        events, clock, times = ffi.new("handle[6]"), ffi.new("uint64_t[2]"), []
        for turn in range(len(events)):
            cl.clEnqueueNDRangeKernel(queue, kernel, 3, null, *grid, 0, null, events + turn)
        cl.clFinish(queue)
        for event in filter(None, events):
            for side, moment in enumerate((_START, _END)):
                cl.clGetEventProfilingInfo(event, moment, 8, clock + side, null)
            times.append((clock[1] - clock[0]) / 1e3)
            cl.clReleaseEvent(event)
        for buffer in buffers:
            cl.clReleaseMemObject(buffer)
        cl.clReleaseKernel(kernel)
        return min(times, default=math.inf)

    def _time_opengl(self, launch, program, _):
        """What one more launch adds to a chain of them, by the device's clock."""
        gl, contents = self._gl, _contents(launch)
        names = ffi.new("unsigned[]", len(contents))
        gl.glGenBuffers(len(names), names)
        for place, (name, content) in enumerate(zip(names, contents)):
            gl.glBindBufferBase(_STORAGE, place, name)
            gl.glBufferData(_STORAGE, len(content), content, _STREAM_COPY)
        gl.glUseProgram(program)
        stamp, read = map(_extension, ("glQueryCounterEXT", "glGetQueryObjectui64vEXT"))
        queries, clock, times = ffi.new("unsigned[2]"), ffi.new("uint64_t[2]"), []
        gl.glGenQueries(2, queries)
        for _ in range(3):
            for query, count in zip(queries, (1, _CHAIN)):
                for _ in range(count):
                    gl.glDispatchCompute(*launch.groups, 1)
                    gl.glMemoryBarrier(_ALL_BITS)
                stamp(query, _TIMESTAMP)
            gl.glFinish()
            for side, query in enumerate(queries):
                read(query, _RESULT, clock + side)
            times.append((clock[1] - clock[0]) / 1e3 / _CHAIN)
        gl.glDeleteQueries(2, queries)
        gl.glUseProgram(0)
        gl.glDeleteBuffers(len(names), names)
        return min(times)
