#include "conformance/ops/fp8_gemm/inputs.hpp"

#include <bit>

#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

// Whatever a kernel may not read is NaN.
void poison_padding(GemmDraft& draft, Index valid_rows, bool rowwise) {
  std::fill(draft.a.begin() + valid_rows * draft.size.k, draft.a.end(), not_a_number);
  if (rowwise) std::fill(draft.a_scale.begin() + valid_rows, draft.a_scale.end(), not_a_number);
  if (valid_rows > 0) return;
  for (Row* values : {&draft.b, &draft.a_scale, &draft.b_scale, &draft.bias})
    std::ranges::fill(*values, not_a_number);
}

// Finite values saturate. A tensor with one scale for the group takes the first.
void store(const Row& values, Index group, Index groups, Tensor& tensor) {
  const Index count = tensor.size() / groups;
  const double max = tensor.format().max;
  // Most designs use a handful of values, and looking one up is faster than rounding it. All zeros
  // is a true entry, that of +0.
  std::array<std::array<std::uint64_t, 2>, 64> known = {};
  for (Index i = 0; i < count; ++i) {
    const auto value = std::bit_cast<std::uint64_t>(values[i]);
    auto& [key, pattern] = known[value * 0x9e3779b97f4a7c15 >> 58];
    if (key != value)
      pattern = tensor.format().encode(std::isfinite(values[i]) ? std::clamp(values[i], -max, max)
                                                                : values[i]);
    key = value;
    tensor.set_bits(group * count + i, pattern);
  }
}

}  // namespace

DType sibling_of(DType format) {
  switch (format) {
    case DType::e4m3:
      return DType::e5m2;
    case DType::e5m2:
      return DType::e4m3;
    case DType::e4m3fnuz:
      return DType::e5m2fnuz;
    default:
      return DType::e4m3fnuz;
  }
}

Tensors plain_gemm_inputs(GemmKind kind, DType format, const Form& form) {
  const auto of_each_group = [&](DType dtype, Shape shape, double value) {
    if (kind != GemmKind::single) shape.insert(shape.begin(), form.size("B"));
    return constant(dtype, shape, value);
  };
  const auto scale = [&](const char* axis, const char* when_single) {
    const std::string& scales = form.text("scales");
    return of_each_group(
        DType::f32, {scales == "tensorwise" || scales == when_single ? 1 : form.size(axis)}, 1);
  };
  Tensors inputs;
  inputs["a"] = of_each_group(format, {form.size("M"), form.size("K")}, 0.5);
  inputs["b"] = of_each_group(form.text("formats") == "mixed" ? sibling_of(format) : format,
                              {form.size("N"), form.size("K")}, 0.5);
  inputs["a_scale"] = scale("M", "one_for_a");
  inputs["b_scale"] = scale("N", "one_for_b");
  if (form.has("bias"))
    inputs["bias"] = of_each_group(format_named(form.text("bias")), {form.size("N")}, 1);
  if (kind == GemmKind::grouped)
    inputs["rows"] = of_each_group(form.text("counts") == "i32" ? DType::i32 : DType::i64, {},
                                   static_cast<double>(form.size("M")));
  return inputs;
}

Tensors gemm_inputs(Random& random, GemmKind kind, DType format, const Form& form,
                    GemmDesign design, const std::vector<Index>& rows) {
  Tensors inputs = plain_gemm_inputs(kind, format, form);
  const GemmSize size = {form.size("M"), form.size("N"), form.size("K")};
  const Index groups = kind == GemmKind::single ? 1 : form.size("B");
  const bool rowwise_a = inputs["a_scale"].extent(-1) == size.m;
  const bool rowwise_b = inputs["b_scale"].extent(-1) == size.n;
  for (Index group = 0; group < groups; ++group) {
    GemmDraft draft = {.size = size,
                       .a_format = inputs["a"].format(),
                       .b_format = inputs["b"].format(),
                       .out_format = format_of(format_named(form.text("out_dtype"))),
                       .first_row = rows.empty() ? form.first("M") : 0,
                       .first_column = form.first("N")};
    for (double& scale : draft.a_scale) scale = random.in_binades(-2, 0);
    for (double& scale : draft.b_scale) scale = random.in_binades(-1, 1);
    if (!rowwise_a) std::ranges::fill(draft.a_scale, random.in_binades(-2, 0));
    if (!rowwise_b) std::ranges::fill(draft.b_scale, random.in_binades(-1, 1));
    for (double& bias : draft.bias) bias = 4 * random.bell();
    design(random, draft);
    draft.a_scale.resize(rowwise_a ? size.m : 1, 0.7);
    draft.b_scale.resize(rowwise_b ? size.n : 1, 1.3);
    if (kind == GemmKind::grouped) {
      const Index valid = !rows.empty()
                              ? std::min(rows[(form.first("B") + group) % rows.size()], size.m)
                          : group > 0 && group == groups - 1 ? (size.m + 1) / 2
                                                             : size.m;
      inputs["rows"].set(group, static_cast<double>(valid));
      poison_padding(draft, valid, rowwise_a);
    }
    store(draft.a, group, groups, inputs["a"]);
    store(draft.b, group, groups, inputs["b"]);
    store(draft.a_scale, group, groups, inputs["a_scale"]);
    store(draft.b_scale, group, groups, inputs["b_scale"]);
    if (form.has("bias")) store(draft.bias, group, groups, inputs["bias"]);
  }
  return inputs;
}

Tensors gemm_inputs(Random& random, const GemmRequest& request) {
  const Form form = {
      {{"B", request.groups}, {"M", request.size.m}, {"N", request.size.n}, {"K", request.size.k}},
      {{"out_dtype", std::string(name_of(request.out))},
       {"bias", request.bias ? std::string(name_of(*request.bias)) : no_input},
       {"scales", request.rowwise ? "rowwise" : "tensorwise"},
       {"formats", "same"},
       {"counts", "i64"}}};
  return gemm_inputs(random, request.kind, request.operands, form, request.design);
}

}  // namespace lastbit
