# libtensorflowlite_gpu_delegate with OpenCL and OpenGL ES, without Bazel.
# build.py fetches and patches the sources, then passes their folder as SOURCES.
cmake_minimum_required(VERSION 3.16)
project(tensorflowlite_gpu_delegate C CXX)

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
# The time goes to the driver, so -O2 would only make the build longer.
add_compile_options(-O1 -w -ffunction-sections -fdata-sections "-ffile-prefix-map=${SOURCES}/=")
add_compile_definitions(NDEBUG)

find_package(Threads REQUIRED)
set(ABSL_PROPAGATE_CXX_STD ON CACHE BOOL "")
add_subdirectory("${SOURCES}/abseil" abseil EXCLUDE_FROM_ALL)

set(LITE "${SOURCES}/tensorflow/tensorflow/lite")
set(GPU "${LITE}/delegates/gpu")

set(files "")
foreach(folder
    cl cl/default cl/kernels
    common common/default common/memory_management common/selectors common/selectors/default
    common/task common/tasks common/tasks/special common/transformations
    gl gl/compiler gl/converters gl/kernels gl/workgroups)
  file(GLOB found RELATIVE "${GPU}" "${GPU}/${folder}/*.cc")
  list(APPEND files ${found})
endforeach()
list(FILTER files EXCLUDE REGEX
  "test|gpu_api_delegate|^gl/api\\.cc|^gl/serialization|android_sync|from_metadata|best_effort")
# src/own_kernels.cc takes the place of the empty hooks, but for a build that stands for upstream's.
set(own_files src/lazy_gl.cc src/logger.cc src/opencl_choice.cc)
if(NOT EXPORTS)
  list(FILTER files EXCLUDE REGEX "/(custom_parsers|default_selector|custom_registry)\\.cc")
  list(APPEND own_files src/own_kernels.cc src/large_copies.cc)
endif()
list(APPEND files api.cc delegate.cc delegate_options.cc tflite_profile.cc)
list(TRANSFORM files PREPEND "delegates/gpu/")
list(APPEND files
  array.cc logger.cc minimal_logging.cc util.cc
  core/c/common.cc
  delegates/serialization.cc delegates/utils.cc
  experimental/acceleration/compatibility/android_info.cc
  kernels/kernel_util.cc kernels/internal/quantization_util.cc kernels/internal/runtime_shape.cc
  kernels/internal/tensor_ctypes.cc kernels/internal/utils/sparsity_format_converter.cc
  profiling/telemetry/telemetry.cc profiling/telemetry/c/telemetry_setting_internal.cc
  tools/versioning/gpu_compatibility.cc tools/versioning/op_signature.cc)
list(TRANSFORM files PREPEND "${LITE}/")

# Every EGL and GLES call goes through src/lazy_gl.h, so OpenCL works without those loaders.
set(redirects "")
foreach(header EGL/egl.h GLES3/gl31.h)
  find_file(path_of_${header} ${header})
  file(READ "${path_of_${header}}" text)
  string(REGEX MATCHALL "APIENTRY e?gl[A-Za-z0-9_]+" calls "${text}")
  list(TRANSFORM calls REPLACE "APIENTRY (.+)" "#define \\1 LAZY_GL(\\1)\n")
  string(APPEND redirects ${calls})
endforeach()
file(GENERATE OUTPUT lazy_gl_redirects.h CONTENT "${redirects}")

add_library(tensorflowlite_gpu_delegate SHARED
  ${files} "${SOURCES}/farmhash/src/farmhash.cc" ${own_files})
target_include_directories(tensorflowlite_gpu_delegate PRIVATE
  src "${CMAKE_BINARY_DIR}" "${SOURCES}/tensorflow" "${SOURCES}/eigen" "${SOURCES}/farmhash/src"
  "${SOURCES}/flatbuffers/include" "${SOURCES}/fp16/include" "${SOURCES}/gemmlowp"
  "${GPU}/common" "${GPU}/common/task")
target_compile_definitions(tensorflowlite_gpu_delegate PRIVATE
  EGL_NO_X11 MESA_EGL_NO_X11_HEADERS EGL_EGLEXT_PROTOTYPES CL_TARGET_OPENCL_VERSION=220
  TF_LITE_DISABLE_X86_NEON
  EIGEN_MPL2_ONLY GEMMLOWP_ALLOW_SLOW_SCALAR_FALLBACK FARMHASH_NO_BUILTIN_EXPECT)
target_precompile_headers(tensorflowlite_gpu_delegate PRIVATE src/precompiled.h)
target_link_libraries(tensorflowlite_gpu_delegate PRIVATE
  absl::any absl::flat_hash_map absl::flat_hash_set absl::status absl::str_format absl::strings
  absl::time Threads::Threads ${CMAKE_DL_LIBS})
file(GENERATE OUTPUT exports.map CONTENT "{ global: TfLiteGpuDelegate${EXPORTS}*; local: *; };")
target_link_options(tensorflowlite_gpu_delegate PRIVATE
  -s LINKER:--gc-sections LINKER:--no-undefined
  "LINKER:--version-script=${CMAKE_BINARY_DIR}/exports.map")
