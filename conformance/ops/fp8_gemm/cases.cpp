#include <fmt/core.h>

#include <utility>

#include "conformance/generate/rows.hpp"
#include "conformance/ops/fp8_gemm/designs.hpp"
#include "conformance/ops/fp8_gemm/fp8_gemm.hpp"
#include "conformance/ops/fp8_gemm/shapes.hpp"

namespace lastbit {
namespace {

namespace designs = gemm_designs;

enum class Scales : std::uint8_t { rowwise, one_for_a, one_for_b, tensorwise };

struct Plan {
  GemmDesign design;
  GemmSize size;
  std::optional<DType> bias;
  Scales scales = Scales::rowwise;
  bool mixed_formats = false;
  Index groups = 2;
  // For the grouped operation, in place of `groups`. By default all rows, and then about half.
  std::vector<Index> rows;
};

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

// Whatever a kernel may not read is NaN.
void poison_padding(GemmDraft& draft, Index valid_rows, bool rowwise) {
  std::fill(draft.a.begin() + valid_rows * draft.size.k, draft.a.end(), not_a_number);
  if (rowwise) std::fill(draft.a_scale.begin() + valid_rows, draft.a_scale.end(), not_a_number);
  if (valid_rows > 0) return;
  for (Row* values : {&draft.b, &draft.a_scale, &draft.b_scale, &draft.bias})
    std::ranges::fill(*values, not_a_number);
}

Tensors build(Random& random, const Plan& plan, GemmKind kind, DType a_type, DType out_type) {
  const auto [m, n, k] = plan.size;
  const DType b_type = plan.mixed_formats ? sibling_of(a_type) : a_type;
  const bool rowwise_a = plan.scales == Scales::rowwise || plan.scales == Scales::one_for_b;
  const bool rowwise_b = plan.scales == Scales::rowwise || plan.scales == Scales::one_for_a;
  std::vector<Index> rows(kind == GemmKind::single ? 1 : plan.groups, m);
  if (kind == GemmKind::grouped && plan.groups > 1) rows.back() = (m + 1) / 2;
  if (kind == GemmKind::grouped && !plan.rows.empty()) rows = plan.rows;

  std::vector<GemmDraft> drafts;
  for (const Index valid_rows : rows) {
    GemmDraft& draft = drafts.emplace_back(
        GemmDraft{plan.size, format_of(a_type), format_of(b_type), format_of(out_type)});
    for (double& scale : draft.a_scale) scale = random.in_binades(-2, 0);
    for (double& scale : draft.b_scale) scale = random.in_binades(-1, 1);
    for (double& bias : draft.bias) bias = 4 * random.bell();
    plan.design(random, draft);
    draft.a_scale.resize(rowwise_a ? m : 1, 0.7);
    draft.b_scale.resize(rowwise_b ? n : 1, 1.3);
    if (kind == GemmKind::grouped) poison_padding(draft, valid_rows, rowwise_a);
  }

  const auto gather = [&](Row GemmDraft::* part, DType dtype, Shape shape) {
    const Index size = element_count(shape);
    if (kind != GemmKind::single) shape.insert(shape.begin(), std::ssize(drafts));
    return tabulate(dtype, shape,
                    [&](Index flat) { return (drafts[flat / size].*part)[flat % size]; });
  };
  Tensors inputs = {{"a", gather(&GemmDraft::a, a_type, {m, k})},
                    {"b", gather(&GemmDraft::b, b_type, {n, k})},
                    {"a_scale", gather(&GemmDraft::a_scale, DType::f32, {rowwise_a ? m : 1})},
                    {"b_scale", gather(&GemmDraft::b_scale, DType::f32, {rowwise_b ? n : 1})}};
  if (plan.bias) inputs["bias"] = gather(&GemmDraft::bias, *plan.bias, {n});
  if (kind == GemmKind::grouped)
    inputs["rows"] = Tensor((m + k) % 4 < 2 ? DType::i64 : DType::i32, {std::ssize(rows)},
                            Row(rows.begin(), rows.end()));
  return inputs;
}

// Where raggedness is not the point, N and K are multiples of 16, which vendor libraries need.
class Designer {
 public:
  Designer(Suite& suite, DType out, bool zero_padding)
      : suite_(suite),
        kind_(enum_named<GemmKind>("op", suite.op(), gemm_names)),
        out_(out),
        zero_padding_(zero_padding) {}

  void design() {
    add("random", {designs::random_values, {32, 32, 128}, out_}, {.ordinary = true});
    add("ragged",
        {.design = designs::random_values,
         .size = {17, 19, 21},
         .bias = DType::f32,
         .groups = 3,
         .rows = {17, 0, 5, 16}},
        {.repeated = true});
    add("ragged_tiles", {.design = designs::exact_sums,
                         .size = {kind_ == GemmKind::single ? 259 : 131, 133, 19},
                         .bias = out_,
                         .rows = {129, 3}});
    add("long_exact_sums", {designs::exact_sums, {3, 5, 4133}, out_});
    add("non_finite", {designs::non_finite, {10, 11, 19}, out_});
    add("no_terms", {designs::exact_sums, {3, 4, 0}, out_}, {.empty = true});
    if (kind_ == GemmKind::grouped) add_groups();
    // Padding is the only difference, so the rest waits for the standard tier.
    if (!zero_padding_) least_tier_ = Tier::standard;
    add_values();
    add_sums();
    add_sizes();
  }

 private:
  static constexpr Traits standard = {.tier = Tier::standard};

  void add(std::string_view name, const Plan& plan, Traits traits = {}) {
    Params params = {{"out_dtype", std::string(name_of(out_))}};
    if (kind_ == GemmKind::grouped) params["zero_padding"] = zero_padding_;
    // Suites with flat tolerances do not look at padding that a kernel leaves alone.
    traits.ordinary = traits.ordinary && zero_padding_;
    traits.tier = std::max(traits.tier, least_tier_);
    suite_.add(
        name, params,
        [plan, kind = kind_, dtype = suite_.dtype(), out = out_](Random& random) {
          return build(random, plan, kind, dtype, out);
        },
        traits);
  }

  void add_groups() {
    add("row_counts",
        {.design = designs::exact_sums,
         .size = {66, 16, 16},
         .bias = out_,
         .rows = {0, 1, 66, 0, 0, 31, 32, 33, 64, 65, 0}},
        {.repeated = true});
    // FBGEMM's grouped operator takes no bias.
    add("row_counts_without_bias", {.design = designs::exact_sums,
                                    .size = {131, 16, 32},
                                    .rows = {0, 1, 131, 0, 63, 64, 65, 128, 129, 0}});
    add("only_empty_groups",
        {.design = designs::exact_sums, .size = {5, 7, 18}, .bias = out_, .rows = {0, 0}});
    add("rows_past_8_bits", {.design = designs::exact_sums,
                             .size = {300, 3, 5},
                             .scales = Scales::one_for_a,
                             .rows = {257, 299, 128}});
  }

  void add_values() {
    add("every_a_value", {.design = designs::every_a_value, .size = {256, 16, 16}, .groups = 1});
    add("every_b_value", {.design = designs::every_b_value,
                          .size = {2, 256, 16},
                          .mixed_formats = out_ == DType::f16,
                          .groups = 1});
    add("mixed_formats", {.design = designs::random_values,
                          .size = {5, 16, 32},
                          .bias = DType::bf16,
                          .mixed_formats = true});
    add("largest_values", {designs::largest_values, {8, 16, 32}});
    add("tiny_results", {designs::tiny_results, {12, 16, 16}});
    add("opposed_scales", {designs::opposed_scales, {4, 16, 16}});
    add("cancelling_bias", {designs::cancelling_bias, {4, 16, 16}, DType::f32});
    add("cancelling_narrow_bias", {designs::cancelling_bias, {4, 16, 16}, DType::bf16});
    add("ties_and_zeros", {designs::ties_and_zeros, {9, 16, 16}});
    if (out_ != DType::f32)
      add("output_rounding", {.design = designs::rounding, .size = {48, 48, 16}, .groups = 1});
  }

  void add_sums() {
    const bool single = kind_ == GemmKind::single;
    add("order_matters", {designs::wide_range, {6, 16, 528}}, {.repeated = out_ == DType::f32});
    add("lone_terms", {.design = designs::lone_terms, .size = {70, 2, 70}, .groups = 1});
    add("cancellation", {designs::cancellation_ladder, {15, 16, 96}});
    add("long_cancellation",
        {.design = designs::cancellation_ladder, .size = {8, 2, 4112}, .groups = 1});
    add("large_then_small", {designs::large_then_small, {6, 16, 512}});
    add("long_sums_of_one_sign", {.design = designs::one_sign, .size = {2, 16, 4096}, .groups = 1},
        {.repeated = single && out_ == DType::f32});
    add("longer_exact_sums",
        {.design = designs::exact_sums,
         .size = {2, 4, 8209},
         .scales = Scales::tensorwise,
         .groups = 1},
        single ? Traits{} : standard);
    add("long_random", {.design = designs::random_values, .size = {16, 16, 4096}, .groups = 1},
        {.tier = Tier::standard, .repeated = true, .ordinary = true});
    add("longest_exact_sums", {.design = designs::exact_sums, .size = {2, 16, 16368}, .groups = 1},
        standard);
  }

  void add_sizes() {
    std::vector<GemmSize> smoke = {{1, 1, 1},    {32, 32, 32}, {1, 127, 257},
                                   {1031, 2, 7}, {2, 1031, 7}, {2, 3, 1025}};
    // M, N and K each pass every usual tile's edge. The batched operations share the edges out
    // among their output formats.
    const std::vector<Index> edges = {15, 16,  17,  31,  32,  33,  63, 64,
                                      65, 127, 128, 129, 255, 256, 257};
    for (Index i = 0; i < std::ssize(edges); ++i)
      if (kind_ == GemmKind::single || (i + i / 3) % 3 == static_cast<Index>(out_) % 3)
        smoke.insert(smoke.end(),
                     {{edges[i], edges[edges.size() - 1 - i], 3 + i}, {2 + i % 3, 16, edges[i]}});
    const std::vector<GemmSize> more = {{127, 129, 65}, {128, 128, 256}, {129, 127, 63},
                                        {257, 255, 17}, {256, 256, 48},  {5, 4, 1023},
                                        {4, 5, 2049}};
    const std::array<std::optional<DType>, 5> biases = {std::nullopt, out_, DType::f32, DType::f16,
                                                        DType::f64};
    std::size_t turn = 0;
    for (const auto* sizes : {&std::as_const(smoke), &more})
      for (const GemmSize& size : *sizes) {
        add(fmt::format("size_{}x{}x{}", size.m, size.n, size.k),
            {designs::exact_sums, size, biases[turn % biases.size()],
             turn % 2 == 0 ? Scales::rowwise : static_cast<Scales>(turn / 2 % 3 + 1)},
            sizes == &smoke ? Traits{} : standard);
        ++turn;
      }
    // The most ragged that vendor libraries take: each size ends just past a tile's edge.
    add("aligned_tiles", {designs::exact_sums, {131, 144, 272}}, standard);
    if (kind_ == GemmKind::single)
      add("aligned_tiles_with_one_scale",
          {.design = designs::exact_sums,
           .size = {65, 272, 144},
           .bias = out_ == DType::f16 ? out_ : DType::bf16,
           .scales = Scales::tensorwise,
           .mixed_formats = true},
          standard);
    add("no_rows", {designs::exact_sums, {0, 4, 8}}, {.empty = true});
    add("no_columns", {designs::exact_sums, {4, 0, 8}}, {.empty = true});
    if (kind_ != GemmKind::single)
      add("many_groups",
          {.design = designs::exact_sums, .size = {2, 3, 5}, .bias = out_, .groups = 35});
    if (kind_ == GemmKind::single)
      add("many_tiles", {designs::exact_sums, {1100, 400, 9}}, standard);
  }

  Suite& suite_;
  GemmKind kind_;
  DType out_;
  bool zero_padding_;
  Tier least_tier_ = Tier::smoke;
};

}  // namespace

Tensors gemm_inputs(Random& random, const GemmRequest& request) {
  return build(random,
               {.design = request.design,
                .size = request.size,
                .bias = request.bias,
                .scales = request.rowwise ? Scales::rowwise : Scales::tensorwise,
                .groups = request.groups},
               request.kind, request.operands, request.out);
}

void design_gemm(Suite& suite) {
  for (const DType out : {DType::bf16, DType::f16, DType::f32}) {
    Designer(suite, out, true).design();
    if (suite.op() == "fp8_gemm_grouped") Designer(suite, out, false).design();
  }
}

}  // namespace lastbit
