#include "conformance/ops/gemm/inputs.hpp"

#include <numeric>

#include "conformance/generate/rows.hpp"
#include "conformance/ops/gemm/gemm.hpp"
#include "conformance/ops/gemm/recipes.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// Designs ask a format only for its range and its least step, which integers have too.
const Format& range_of(DType type, Index bits) {
  static constexpr Format eight = {DType::i8, 7, 7, 127, Specials::none};
  static constexpr Format four = {DType::i8, 3, 3, 7, Specials::none};
  return is_float(type) ? format_of(type) : bits == 4 ? four : eight;
}

double power_below(double value) {
  return std::isnormal(value) ? std::copysign(std::ldexp(1, std::ilogb(value)), value) : value;
}

// One operand's matrices, end to end, before they are rounded.
struct Draft {
  std::string name;
  DType type;
  Index bits;
  Scaling scaling;
  Shape leading;  // empty, or the number of matrices
  Index rows;
  Index depth;
  Row values;
  Row scales;  // one for each row

  // Whatever a kernel may not read is NaN.
  void append(const Row& own_values, const Row& own_scales, Index used, Index count) {
    values.insert(values.end(), own_values.begin(), own_values.begin() + used * depth);
    scales.insert(scales.end(), own_scales.begin(), own_scales.begin() + used);
    values.resize(values.size() + (count - used) * depth, not_a_number);
    scales.resize(scales.size() + count - used, not_a_number);
  }

  Shape shape(Index height, Index width) const {
    Shape all = leading;
    all.insert(all.end(), {height, width});
    return all;
  }
};

// Divides each block's scale out of the values, and gives the scales.
Tensor take_scales(Random& random, Draft& draft, DType type, BlockScales kind, double global) {
  const std::array lengths = {draft.rows, draft.depth};
  std::array<Index, 2> block = draft.scaling.block;
  std::array<Index, 2> counts = {};
  for (const int axis : {0, 1}) {
    counts[axis] = block[axis] < 0 ? 1 : divide_up(lengths[axis], block[axis]);
    if (block[axis] < 0) block[axis] = lengths[axis];
  }
  int shift = 0;
  return tabulate(type, draft.shape(counts[0], counts[1]), [&](Index flat) {
    const Index top = flat / counts[1] % counts[0] * block[0];
    const Index first_row = flat / counts[1] / counts[0] * draft.rows + top;
    const Index first = flat % counts[1] * block[1];
    double scale = draft.rows == 0 ? 1 : draft.scales[first_row] / global;
    if (counts[1] > 1) {
      // Neighbours never share a scale. An integer cannot be halved.
      shift = is_float(draft.type) ? (shift + 1 + static_cast<int>(random.integer(1, 2))) % 3 - 1
                                   : -1 - shift;
      // One NaN scale must be enough to spoil its row.
      if (std::isnan(scale) && !std::isnan(draft.values[first_row * draft.depth]) &&
          first + block[1] < draft.depth)
        scale = 1;
      scale = std::ldexp(kind == BlockScales::awkward ? scale : power_below(scale), shift);
      const double back = kind == BlockScales::raw ? 1 : std::ldexp(1, -shift);
      for (Index row = 0; row < std::min(block[0], draft.rows - top); ++row)
        for (Index k = first; k < std::min(first + block[1], draft.depth); ++k)
          draft.values[(first_row + row) * draft.depth + k] *= back;
    }
    // Matrix units take no sign from these formats.
    if (size_of(type) == 1) scale = std::abs(scale);
    return type == DType::e8m0 ? std::max(scale, 0x1p-127) : scale;
  });
}

Tensor codes_of(const Draft& draft, const Tensor* zeros) {
  const Shape shape = draft.shape(draft.rows, draft.depth);
  const Format& range = range_of(draft.type, draft.bits);
  if (range.has_nan())
    return tabulate(draft.type, shape, [&](Index flat) { return draft.values[flat]; });
  const double least = draft.type == DType::u8 ? 0
                       : is_float(draft.type)  ? -range.max
                                               : -range.max - 1;
  const double most = draft.type == DType::u8 ? 2 * range.max + 1 : range.max;
  return tabulate(draft.type, shape, [&](Index flat) {
    double value = std::isnan(draft.values[flat]) ? most : draft.values[flat];
    if (zeros != nullptr)
      value += zeros->at(flat / draft.depth * zeros->extent(-1) +
                         flat % draft.depth / draft.scaling.block[1]);
    return std::clamp(is_float(draft.type) ? value : std::rint(value), least, most);
  });
}

void store(Random& random, Draft& draft, DType format, BlockScales kind, const Shape& groups,
           Tensors& inputs) {
  double global = 1;
  if (draft.scaling.global) {
    const auto usable =
        std::ranges::find_if(draft.scales, [](double own) { return std::isnormal(own); });
    global = usable == draft.scales.end() ? 1 : std::abs(power_below(*usable)) / 4;
    Shape shape = groups;
    shape.push_back(1);
    inputs[draft.name + "_global_scale"] =
        tabulate(DType::f32, shape, [&](Index) { return global * random.uniform(1, 2); });
  }
  const Tensor* zeros = nullptr;
  if (draft.scaling.exists()) {
    const Tensor& scales = inputs[draft.name + "_scale"] =
        take_scales(random, draft, draft.scaling.type.value_or(format), kind, global);
    if (draft.type == DType::u8)
      zeros = &(inputs[draft.name + "_zero"] = tabulate(DType::u8, scales.shape(), [&](Index flat) {
                  const Index middle = Index{1} << (draft.bits - 1);
                  const Index reach = flat % 8 == 7 ? middle : 2;
                  return static_cast<double>(random.integer(middle - reach, middle + reach - 1));
                }));
  } else if (size_of(draft.type) > 1) {
    for (Index flat = 0; flat < std::ssize(draft.values); ++flat)
      draft.values[flat] *= power_below(draft.scales[flat / draft.depth]);
  }
  inputs[draft.name] = codes_of(draft, zeros);
}

std::vector<Index> counts_of(const Form& form, bool packed, const std::vector<Index>& wanted) {
  const std::string_view axis = packed ? "G" : "B";
  const Index groups = form.size(axis);
  std::vector<Index> counts(groups, form.size("M"));
  for (Index group = 0, left = form.size("M"); group < groups; ++group) {
    if (!wanted.empty() && (packed || form.has("rows")))
      counts[group] = std::min(wanted[(form.first(axis) + group) % wanted.size()], left);
    else if (packed)
      counts[group] = group + 1 == groups ? left : std::min(left, (left / (groups - group)) | 1);
    if (packed) left -= counts[group];
  }
  return counts;
}

void cancel_first_rows(const Form& form, std::string op, Tensors& inputs) {
  const Case problem = {.op = std::move(op), .params = form.options, .inputs = inputs};
  const primitive::Product product = product_of(problem);
  Tensor& bias = inputs["bias"];
  Row a(product.depth());
  Row b(product.depth());
  for (const auto& [group, first, end] : product.segments)
    for (Index column = 0; first < end && column < product.b.rows(); ++column) {
      product.a.read_terms({group, first}, 0, a);
      product.b.read_terms({group, column}, 0, b);
      const double scale = product.outer_scale(product.a, {group, first}) *
                           product.outer_scale(product.b, {group, column});
      bias.set(
          group * product.b.rows() + column,
          bias.format().saturate(-scale * std::inner_product(a.begin(), a.end(), b.begin(), 0.0)));
    }
}

}  // namespace

Tensors product_inputs(Random& random, DType format, const Form& form,
                       const ProductValues& values) {
  const GemmRecipe& recipe = recipe_in(form);
  const bool packed = form.sizes.contains("G");
  const std::vector<Index> counts = counts_of(form, packed, values.rows);
  const Index groups = std::ssize(counts);
  const Shape leading = packed || groups != 1 || form.has("rows") ? Shape{groups} : Shape();
  const GemmSize size = {form.size("M"), form.size("N"), form.size("K")};
  Draft a = {"a", format, 8, recipe.a, packed ? Shape() : leading, size.m, size.k};
  Draft b = {"b", recipe.format_of_b(format), recipe.b_bits, recipe.b, leading, size.n, size.k};
  const auto* out = std::get_if<std::string>(&form.option("out_dtype"));
  const DType out_type = out != nullptr        ? format_named(*out)
                         : size_of(format) > 1 ? format
                                               : DType::bf16;
  Row biases;
  for (const Index count : counts) {
    GemmDraft draft = {.size = {std::max<Index>(count, 1), size.n, size.k},
                       .a_format = range_of(a.type, a.bits),
                       .b_format = range_of(b.type, b.bits),
                       .out_format = format_of(out_type),
                       .first_row = form.first("M") + (packed ? std::ssize(a.scales) : 0),
                       .first_column = form.first("N")};
    for (double& scale : draft.a_scale) scale = random.in_binades(-2, 0);
    for (double& scale : draft.b_scale) scale = random.in_binades(-1, 1);
    for (double& bias : draft.bias) bias = count > 0 ? 4 * random.bell() : not_a_number;
    if (count > 0) values.design(random, draft);
    a.append(draft.a, draft.a_scale, count, packed ? count : size.m);
    b.append(draft.b, draft.b_scale, count > 0 ? size.n : 0, size.n);
    biases.insert(biases.end(), draft.bias.begin(), draft.bias.end());
  }
  if (packed) a.append({}, {}, 0, size.m - std::ssize(a.scales));

  Tensors inputs;
  store(random, a, format, values.scales, leading, inputs);
  store(random, b, format, values.scales, leading, inputs);
  if (packed) {
    Row offsets = {0};
    for (const Index count : counts) offsets.push_back(offsets.back() + static_cast<double>(count));
    inputs["offsets"] = Tensor(dtype_named(form.text("counts")).value(), {groups + 1}, offsets);
  } else if (form.has("rows")) {
    inputs["rows"] =
        Tensor(dtype_named(form.text("rows")).value(), leading, Row(counts.begin(), counts.end()));
  }
  if (!form.has("bias")) return inputs;
  Shape shape = leading;
  shape.push_back(size.n);
  inputs["bias"] =
      tabulate(format_named(form.text("bias")), shape, [&](Index i) { return biases[i]; });
  if (values.cancelling_bias) cancel_first_rows(form, packed ? "gemm_grouped" : "gemm", inputs);
  return inputs;
}

}  // namespace lastbit
