// Lets the caller say which OpenCL device and context the calling thread's next kernels use.
#pragma once

#include <CL/cl.h>

struct OpenClChoice {
  cl_device_id device = nullptr;  // null: the delegate picks a device and makes a context
  cl_context context = nullptr;
};

extern thread_local OpenClChoice opencl_choice;
