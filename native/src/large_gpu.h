// The OpenGL kernels are tuned for phones, and leave most of a desktop GPU idle.
#pragma once

#include "absl/strings/match.h"
#include "tensorflow/lite/delegates/gpu/common/gpu_info.h"

// The changes that this turns on were measured on such a GPU, and not on a Jetson.
inline bool IsLargeGpu(const tflite::gpu::GpuInfo& gpu) {
  return gpu.IsNvidia() && !absl::StrContainsIgnoreCase(gpu.opengl_info.renderer_name, "tegra");
}
