// An OpenGL convolution for large GPUs. Other GPUs get an error, and so upstream's shaders.
#pragma once

#include <memory>

#include "tensorflow/lite/delegates/gpu/gl/node_shader.h"

std::unique_ptr<tflite::gpu::gl::NodeShader> NewTiledConvolution();
