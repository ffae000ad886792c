// Fills upstream's three empty hooks for custom ops: the parser, OpenCL's selector and OpenGL's
// registry. The delegate then plans the memory of Python's kernels, and launches them.
#include "own_kernels.h"

#include <any>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/str_format.h"
#include "tensorflow/lite/delegates/gpu/common/custom_parsers.h"
#include "tensorflow/lite/delegates/gpu/common/selectors/default_selector.h"
#include "tensorflow/lite/delegates/gpu/common/task/buffer_desc.h"
#include "tensorflow/lite/delegates/gpu/common/unimplemented_operation_parser.h"
#include "tensorflow/lite/delegates/gpu/gl/kernels/custom_registry.h"

using namespace tflite::gpu;

// Raise it whenever Python and this library must change together.
extern "C" int TfLiteGpuDelegateHookVersion() { return 3; }

namespace {
constexpr char kOp[] = "TfLiteGpuKernel";

std::vector<uint8_t> ConstantsOf(const TfLiteGpuKernel& kernel) {
  std::vector<uint8_t> bytes(kernel.constant_bytes);
  kernel.write_constants(nullptr, kernel.id, bytes.data());
  return bytes;
}

class Parser : public TFLiteOperationParser {
  absl::Status IsSupported(const TfLiteContext*, const TfLiteNode*,
                           const TfLiteRegistration*) final {
    return absl::OkStatus();
  }

  absl::Status Parse(const TfLiteNode* source, const TfLiteRegistration*, GraphFloat32* graph,
                     ObjectReader* reader) final {
    Node* node = graph->NewNode();
    node->operation = {kOp, *static_cast<const TfLiteGpuKernel*>(source->custom_initial_data)};
    for (int i = 0; i < source->inputs->size; ++i) RETURN_IF_ERROR(reader->AddInput(node, i));
    return reader->AddOutputs(node);
  }
};

class Shader : public gl::NodeShader {
  absl::Status GenerateCode(const GenerationContext& context, gl::GeneratedCode* code) const final {
    const auto& kernel = std::any_cast<const TfLiteGpuKernel&>(context.op_attr);
    *code = {};
    if (kernel.constant_bytes) {
      code->objects.emplace_back(
          "constants", gl::Object{AccessType::READ, DataType::FLOAT32, gl::ObjectType::BUFFER, 0,
                                  kernel.constant_bytes / 16, ConstantsOf(kernel)});
    }
    code->parameters = {{"own_program", static_cast<uint32_t>(kernel.program)}};
    code->workload = uint3(kernel.groups[0], kernel.groups[1], kernel.groups[2]);
    code->source_code = ";";  // a node without source is dropped
    code->input = code->output = gl::IOStructure::ONLY_DEFINITIONS;
    return absl::OkStatus();
  }
};
}  // namespace

// Arguments are bound in the order of their names.
OwnOperation::OwnOperation(const OperationDef& definition, const TfLiteGpuKernel& kernel)
    : GPUOperation(definition), kernel_(kernel) {
  for (size_t i = 0; i < definition.src_tensors.size(); ++i) {
    AddSrcTensor(absl::StrFormat("a%03d", i), definition.src_tensors[i]);
  }
  for (size_t i = 0; i < definition.dst_tensors.size(); ++i) {
    AddDstTensor(absl::StrFormat("b%03d", i), definition.dst_tensors[i]);
  }
  if (kernel.constant_bytes) {
    auto constants = std::make_unique<BufferDescriptor>();
    constants->element_type = DataType::FLOAT32;
    constants->element_size = 4;
    constants->size = kernel.constant_bytes;
    constants->data = ConstantsOf(kernel);
    args_.AddObject("c", std::move(constants));
  }
  code_ = "$0";
  work_group_size_ = int3(kernel.threads, 1, 1);
}

absl::Status OwnOperation::Create(cl_device_id device, cl::CLKernel* result) const {
  const auto handle = reinterpret_cast<cl_program>(kernel_.program);
  cl::clRetainProgram(handle);
  return result->CreateFromProgram(cl::CLProgram(handle, device), kernel_.name);
}

int3 OwnOperation::GetGridSize() const {
  return int3(kernel_.groups[0] * kernel_.threads, kernel_.groups[1], kernel_.groups[2]);
}

void OwnOperation::GetPossibleKernelWorkGroups(TuningType, const GpuInfo&, const KernelInfo&,
                                               std::vector<int3>* sizes) const {
  sizes->push_back(work_group_size_);
}

namespace tflite::gpu {

std::unique_ptr<TFLiteOperationParser> NewCustomOperationParser(absl::string_view name) {
  if (name == kOp) return std::make_unique<Parser>();
  return std::make_unique<UnimplementedOperationParser>(name);
}

absl::Status SelectDefault(const GpuInfo&, const OperationDef& definition, ModelHints,
                           const std::vector<Value*>& inputs, const std::vector<Value*>& outputs,
                           const Node& node, GPUOperationsSubgraph* subgraph) {
  if (node.operation.type != kOp) {
    return absl::UnimplementedError("No selector for " + node.operation.type);
  }
  *InitSingleOpSubgraph(inputs, outputs, subgraph) = std::make_unique<OwnOperation>(
      definition, std::any_cast<const TfLiteGpuKernel&>(node.operation.attributes));
  return absl::OkStatus();
}

void gl::RegisterCustomOps(
    absl::flat_hash_map<std::string, std::vector<std::unique_ptr<NodeShader>>>* shaders) {
  (*shaders)[kOp].push_back(std::make_unique<Shader>());
}

}  // namespace tflite::gpu
