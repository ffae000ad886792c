#include "opencl_choice.h"

thread_local OpenClChoice opencl_choice;

extern "C" void TfLiteGpuDelegateUseOpenCl(cl_device_id device, cl_context context) {
  opencl_choice = {device, context};
}
