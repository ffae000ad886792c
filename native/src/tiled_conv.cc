// Upstream gives each output a thread, which loads five vectors for every 16 multiplications and
// sums all channels alone. Here a thread makes 2 pixels x 2 or 4 slices from half as many loads,
// and the terms of a sum are dealt out among `parts` threads, so that a small image fills the GPU.
#include "tiled_conv.h"

#include <any>
#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/strings/str_replace.h"
#include "large_gpu.h"
#include "tensorflow/lite/delegates/gpu/common/convert.h"
#include "tensorflow/lite/delegates/gpu/common/operations.h"
#include "tensorflow/lite/delegates/gpu/common/util.h"

namespace {
using namespace tflite::gpu;
using namespace tflite::gpu::gl;

constexpr int kFewestTerms = 4, kMostParts = 32, kEnoughThreads = 48000;
constexpr int kWideTerms = 64, kWideOutputs = 25000;  // from these on, a thread takes 4 slices
constexpr int kUnroll = 4;  // so that the loads of several terms overlap

// A term is one slice of four input channels, at one tap of the window.
constexpr char kTerm[] = R"({
  int tap = int(uint(term) / uint(DEPTH));
  ivec2 x = left + tap % TAPS_X * DILATION_X, y = top + tap / TAPS_X * DILATION_Y;
  ivec2 at = ((term - tap * DEPTH) * IN_HEIGHT + y) * IN_WIDTH + x;
  vec4 a = vec4(0), b = vec4(0);
  if (UNPADDED || uint(x.x) < uint(IN_WIDTH) && uint(y.x) < uint(IN_HEIGHT))
    a = $input_data_0[at.x]$;
  if (UNPADDED || uint(x.y) < uint(IN_WIDTH) && uint(y.y) < uint(IN_HEIGHT))
    b = $input_data_0[at.y]$;
  for (int s = 0; s < SPAN; ++s) {
    int w = (min(slice + s, SLICES - 1) * TERMS + term) * 4;
    mat4 m = transpose(mat4($weights[w]$, $weights[w + 1]$, $weights[w + 2]$, $weights[w + 3]$));
    for (int c = 0; c < 4; ++c) {
      sums[2 * s] += a[c] * m[c];
      sums[2 * s + 1] += b[c] * m[c];
    }
  }
  term += PARTS;
})";

// It leaves one result in value_0 and its place in gid, as the code that is fused after it expects.
constexpr char kShader[] = R"(
  int lane = int(gl_LocalInvocationID.x), part = int(gl_LocalInvocationID.y), term = part;
  int first = int(gl_WorkGroupID.x) * 2 * LANES + lane, slice = SPAN * gid.z;
  ivec2 pixels = min(first + ivec2(0, LANES), PIXELS - 1);
  ivec2 left = pixels % OUT_WIDTH * STRIDE_X - PAD_X, top = pixels / OUT_WIDTH * STRIDE_Y - PAD_Y;
  highp vec4 sums[2 * SPAN];
  for (int i = 0; i < 2 * SPAN; ++i) sums[i] = vec4(0);
  SUM_TERMS
  for (int i = 0; i < 2 * SPAN; ++i) partial_sums[(i * PARTS + part) * LANES + lane] = sums[i];
  memoryBarrierShared();
  barrier();
  int pixel = first + part % 2 * LANES;
  gid = ivec3(pixel % OUT_WIDTH, pixel / OUT_WIDTH, slice + part / 2);
  if (part >= 2 * SPAN || pixel >= PIXELS || gid.z >= SLICES) return;
  value_0 = $bias[gid.z]$;
  for (int i = 0; i < PARTS; ++i) value_0 += partial_sums[(part * PARTS + i) * LANES + lane];
)";

std::string SumTerms(int terms, int parts) {
  const auto repeated = [](int count) {
    std::string text;
    while (count--) text += kTerm;
    return text;
  };
  const int turns = terms / parts;
  std::string text = repeated(turns % kUnroll);
  if (turns >= kUnroll) {
    absl::StrAppend(&text, "for (int n = 0; n < ", turns / kUnroll, "; ++n) {", repeated(kUnroll),
                    "}");
  }
  return terms % parts ? absl::StrCat(text, "if (term < TERMS)", kTerm) : text;
}

class TiledConvolution : public NodeShader {
  absl::Status GenerateCode(const GenerationContext& ctx, GeneratedCode* code) const final {
    const auto& attr = std::any_cast<const Convolution2DAttributes&>(ctx.op_attr);
    const OHWI& window = attr.weights.shape;
    const int depth = DivideRoundUp(window.i, 4), terms = window.h * window.w * depth;
    if (!IsLargeGpu(*ctx.gpu_info) || ctx.input_shapes.size() != 1 || attr.groups != 1 ||
        terms < kFewestTerms) {
      return absl::UnimplementedError("Not a tiled convolution");
    }
    const auto &in = ctx.input_shapes[0], &out = ctx.output_shapes[0];
    const int pixels = out[1] * out[2], slices = DivideRoundUp(window.o, 4);
    const bool wide = terms >= kWideTerms && slices >= 4 && pixels >= kWideOutputs / slices;
    const int span = wide ? 4 : 2, lanes = wide ? 8 : 16;
    const int columns = DivideRoundUp(pixels, 2 * lanes) * lanes;
    const int rows = DivideRoundUp(slices, span);
    int parts = 2 * span;  // each result of a tile is finished by a thread of its own
    while (2 * parts <= std::min(terms, kMostParts) && columns * rows < kEnoughThreads / parts) {
      parts *= 2;
    }
    const bool unpadded = attr.padding.prepended == HW(0, 0) && attr.padding.appended == HW(0, 0);
    const std::pair<const char*, int> sizes[] = {
        {"DEPTH", depth}, {"TERMS", terms}, {"TAPS_X", window.w}, {"SLICES", slices},
        {"IN_HEIGHT", in[1]}, {"IN_WIDTH", in[2]}, {"OUT_WIDTH", out[2]}, {"PIXELS", pixels},
        {"STRIDE_X", attr.strides.w}, {"STRIDE_Y", attr.strides.h},
        {"DILATION_X", attr.dilations.w}, {"DILATION_Y", attr.dilations.h},
        {"PAD_X", attr.padding.prepended.w}, {"PAD_Y", attr.padding.prepended.h},
        {"LANES", lanes}, {"SPAN", span}, {"PARTS", parts}};
    std::string source = absl::StrCat("const bool UNPADDED = ", unpadded ? "true;" : "false;");
    for (const auto& [name, size] : sizes) {
      absl::StrAppend(&source, "const int ", name, " = ", size, ";");
    }
    source += absl::StrReplaceAll(kShader, {{"SUM_TERMS", SumTerms(terms, parts)}});
    std::vector<float> bias = attr.bias.data;
    bias.resize(4 * slices);

    *code = {};
    code->objects.emplace_back("weights", MakeReadonlyObject(ConvertToPHWO4I4(attr.weights)));
    code->objects.emplace_back("bias", MakeReadonlyObject(bias));
    code->shared_variables = {{"partial_sums", std::vector<float4>(2 * span * parts * lanes)}};
    code->workload = uint3(columns, parts, rows);
    code->workgroup = uint3(lanes, parts, 1);
    code->source_code = source;
    code->input = IOStructure::ONLY_DEFINITIONS;
    code->output = IOStructure::AUTO;
    return absl::OkStatus();
  }
};
}  // namespace

std::unique_ptr<NodeShader> NewTiledConvolution() { return std::make_unique<TiledConvolution>(); }
