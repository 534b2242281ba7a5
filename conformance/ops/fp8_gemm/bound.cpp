#include <algorithm>
#include <bit>
#include <cmath>

#include "conformance/contract/precision.hpp"
#include "conformance/ops/fp8_gemm/fp8_gemm.hpp"
#include "conformance/ops/fp8_gemm/terms.hpp"
#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

constexpr Index tile_rows = 512;
constexpr Index tile_columns = 1024;

// How the declared accumulator errs on sums of K products.
struct Summation {
  const Format& accumulator;
  double factor;     // of sum|a*b|
  double underflow;  // absolute, before scaling
  int exact_bits;    // it adds exactly while the terms and their total span no more
};

const std::optional<MatrixUnit>& unit_of(const Contract& contract) {
  return contract.fp8_unit ? contract.fp8_unit : contract.half_unit;
}

Summation summation_of(const Contract& contract, const Precision& precision, Index k) {
  const Format& accumulator = precision.accumulator;
  const Index interval = contract.gemm.promotion_interval;
  // No FP8 product is anywhere near f32's subnormals.
  const double underflow =
      accumulator.dtype == DType::f16 ? static_cast<double>(k) * accumulator.min_subnormal() : 0;
  if (const auto& unit = unit_of(contract))
    return {accumulator, unit_error_factor(*unit, accumulator, k, interval), underflow,
            exact_bits(*unit, accumulator)};
  // Each of K additions errs by at most u_a of a partial sum, and so of sum|a*b|. Any order.
  const double factor = interval == 0 ? static_cast<double>(k) * precision.u_a
                                      : static_cast<double>(std::min(k, interval)) * precision.u_a +
                                            static_cast<double>(divide_up(k, interval)) * 0x1p-23;
  return {accumulator, factor, underflow, accumulator.fraction_bits + 1};
}

// A matrix unit aligns a subnormal operand as if it were the smallest normal.
double operand_floor(const Contract& contract, const Tensor& operand) {
  if (!unit_of(contract)) return 0;
  const bool widened = !contract.fp8_unit || contract.fp8_unit->form == UnitForm::widened;
  return std::max(operand.format().min_normal(), widened ? format_of(DType::f16).min_normal() : 0);
}

// The bounds of one group. Sum|a*b| is added up in T.
template <class T>
class GroupBounds {
 public:
  GroupBounds(const GemmProblem& gemm, const Contract& contract, Index group, Allowance& y)
      : gemm_(gemm),
        group_(group),
        y_(y),
        scales_operands_(contract.gemm.scales_operands),
        precision_(contract, gemm.a.dtype()),
        sum_(summation_of(contract, precision_, gemm.k())),
        u_bias_(contract.gemm.rounds_before_bias && gemm.bias != nullptr
                    ? gemm.bias->format().unit_roundoff()
                    : 0),
        tiny_(2 * precision_.tiny + (u_bias_ > 0 ? gemm.bias->format().min_subnormal() : 0)),
        a_(gemm.a, group, operand_floor(contract, gemm.a)),
        b_(gemm.b, group, operand_floor(contract, gemm.b)),
        scales_(gemm.n()),
        biases_(gemm.n()) {
    for (Index column = 0; column < gemm.n(); ++column) {
      scales_[column] = std::abs(gemm.column_scale(group, column));
      biases_[column] = std::abs(gemm.column_bias(group, column));
    }
  }

  void fill() {
    const Index rows = gemm_.valid_rows(group_);
    const Index across = divide_up(gemm_.n(), tile_columns);
    std::optional<LowestBits> lowest_bits;
    std::optional<ShortMagnitudes> shorts;
    // One thread clears the bounds of all groups while the others survey the first one's operands.
    run_both(
        gemm_.m() * gemm_.n(),
        [&] {
          lowest_bits.emplace(a_, b_);
          if (std::is_same_v<T, float> && has_fast_shorts() && !has_fast_bf16())
            shorts.emplace(a_, b_);
        },
        [&] {
          if (y_.bound.empty()) y_.bound = zeroed_vector<double>(y_.rules.size());
        });
    for_each_index(divide_up(rows, tile_rows) * across, [&](Index tile) {
      const Index row = tile / across * tile_rows;
      const Index column = tile % across * tile_columns;
      const Index height = std::min(tile_rows, rows - row);
      const Index width = std::min(tile_columns, gemm_.n() - column);
      std::vector<T> sums = zeroed_vector<T>(height * width);
      const MatrixView<T> view = {sums.data(), height, width};
      bool filled = false;
      if constexpr (std::is_same_v<T, float>) filled = shorts && shorts->fill(row, column, view);
      if (!filled) add_magnitudes(a_, row, b_, column, view);
      for (Index i = 0; i < height; ++i)
        fill_run(*lowest_bits, row + i, column, std::span(sums).subspan(i * width, width));
    });
  }

 private:
  void fill_run(const LowestBits& lowest_bits, Index row, Index first_column,
                std::span<const T> sums) {
    const Index first = (group_ * gemm_.m() + row) * gemm_.n() + first_column;
    double* const bounds = &y_.bound[first];
    const double* const scales = &scales_[first_column];
    const double* const biases = &biases_[first_column];
    const double row_scale = std::abs(gemm_.row_scale(group_, row));
    // A rounded sum of K positive terms falls short by a factor of under 1 + 2Ku, if Ku < 1/2.
    const double upward = 1 + static_cast<double>(gemm_.k()) * std::numeric_limits<T>::epsilon();
    // Two scales, the bias and its conversion round once each.
    const double u_epilogue = 4 * precision_.u_c + u_bias_;
    const auto bound = [=, tiny = tiny_](Index i, double factor, double underflow) {
      const double scale = row_scale * scales[i];
      const double magnitude = sums[i] * upward;
      return scale * (factor * magnitude + underflow) +
             u_epilogue * (scale * magnitude + biases[i]) + tiny;
    };
    const double factor = sum_.factor;
    const double underflow = sum_.underflow;
    for (Index i = 0; i < std::ssize(sums); ++i) bounds[i] = bound(i, factor, underflow);

    if (scales_operands_) return allow_scaled_operands(first, row_scale, scales, sums);

    const Format& accumulator = sum_.accumulator;
    const int finest = accumulator.min_exponent - accumulator.fraction_bits;
    const int exact_bits = sum_.exact_bits;
    const double largest_sum = accumulator.max;
    const LowestBits::Run lowest(lowest_bits, row, first_column, std::ssize(sums));
    for (Index i = 0; i < std::ssize(sums); ++i) {
      // If every term is a multiple of this power of two, T too has added them exactly.
      const int exponent =
          static_cast<int>(std::bit_cast<std::uint64_t>(double{sums[i]}) >> 52) - 1022 - exact_bits;
      if (!std::isfinite(bounds[i]))
        bounds[i] = 0;  // of a scale or a bias that is not finite
      else if (sums[i] > largest_sum)
        y_.rules[first + i] = Rule::excused;
      else if (sums[i] == 0)
        bounds[i] = u_epilogue * biases[i];
      else if (lowest.all_multiples(i, std::max(exponent, finest)))
        bounds[i] = bound(i, 0, 0);
    }
  }

  // Each term has three more roundings, and each of them may underflow. No sum is exact.
  void allow_scaled_operands(Index first, double row_scale, const double* scales,
                             std::span<const T> sums) {
    const double limit = std::min(precision_.compute.max, sum_.accumulator.max) / 2;
    const double most_a = a_.format.max * row_scale;
    const double tiny = std::max(precision_.tiny, sum_.accumulator.min_subnormal());
    for (Index i = 0; i < std::ssize(sums); ++i) {
      const double most_b = b_.format.max * scales[i];
      const double size = row_scale * scales[i] * sums[i];
      double& bound = y_.bound[first + i];
      bound +=
          4 * precision_.u_c * size + static_cast<double>(gemm_.k()) * tiny * (1 + most_a + most_b);
      if (!std::isfinite(bound))
        bound = 0;
      else if (std::max({most_a, most_b, size}) > limit)
        y_.rules[first + i] = Rule::excused;
    }
  }

  const GemmProblem& gemm_;
  const Index group_;
  Allowance& y_;
  const bool scales_operands_;
  const Precision precision_;
  const Summation sum_;
  const double u_bias_;
  const double tiny_;
  const Magnitudes a_;
  const Magnitudes b_;
  std::vector<double> scales_;
  std::vector<double> biases_;
};

void bound_group(const GemmProblem& gemm, const Contract& contract, Index group, Allowance& y) {
  // A large product is worth float, which is twice as fast and overstates by under 1 part in 500.
  const bool large = gemm.m() * gemm.n() >= Index{1} << 18;
  const int exact_bits =
      summation_of(contract, Precision(contract, gemm.a.dtype()), gemm.k()).exact_bits;
  if (large && gemm.k() <= Index{1} << 13 && exact_bits <= std::numeric_limits<float>::digits)
    GroupBounds<float>(gemm, contract, group, y).fill();
  else
    GroupBounds<double>(gemm, contract, group, y).fill();
}

}  // namespace

Allowances allow_gemm(const Case& problem, const Truth& truth, const Contract& contract) {
  const GemmProblem gemm = gemm_problem(problem);
  const Index size = truth.at("y").rounded.size();
  Allowances allowances;
  Allowance& y = allowances["y"];
  if (size == 0) return allowances;
  y.rules.resize(size);
  if (!contract.exact) {
    y.vacuity = Vacuity::tenth_of_rms;
    y.tests_bias = format_of(gemm.out_dtype).fraction_bits <
                   Precision(contract, gemm.a.dtype()).compute.fraction_bits;
    for (Index group = 0; group < gemm.groups(); ++group) bound_group(gemm, contract, group, y);
  }
  if (gemm.kind == GemmKind::grouped && !problem.param<bool>("zero_padding"))
    for (Index group = 0; group < gemm.groups(); ++group)
      std::fill(y.rules.begin() + (group * gemm.m() + gemm.valid_rows(group)) * gemm.n(),
                y.rules.begin() + (group + 1) * gemm.m() * gemm.n(),
                contract.gemm.ignores_padding ? Rule::ignored : Rule::untouched);
  return allowances;
}

}  // namespace lastbit
