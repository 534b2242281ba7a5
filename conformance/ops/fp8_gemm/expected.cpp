// A GEMM's expected error: its bound, with the running sums in place of sum|a*b|.
#include <cmath>

#include "conformance/generate/rows.hpp"
#include "conformance/operation/running_sums.hpp"
#include "conformance/ops/fp8_gemm/error_model.hpp"
#include "conformance/ops/fp8_gemm/fp8_gemm.hpp"

namespace lastbit {
namespace {

double expected_at(const GemmProblem& gemm, const GemmModel& model, Index flat) {
  const Index column = flat % gemm.n();
  const Index row = flat / gemm.n() % gemm.m();
  const Index group = flat / gemm.n() / gemm.m();
  Row terms(gemm.k());
  Row b(gemm.k());
  gemm.a.read((group * gemm.m() + row) * gemm.k(), terms);
  gemm.b.read((group * gemm.n() + column) * gemm.k(), b);
  double largest = 0;
  double magnitude = 0;
  for (Index k = 0; k < gemm.k(); ++k) {
    const double aligned =
        std::max(std::abs(terms[k]), model.a_floor) * std::max(std::abs(b[k]), model.b_floor);
    terms[k] *= b[k];
    largest = std::max(largest, terms[k] == 0 ? 0 : aligned);
    magnitude += std::abs(terms[k]);
  }

  const double row_scale = std::abs(gemm.row_scale(group, row));
  const double column_scale = std::abs(gemm.column_scale(group, column));
  const double scale = row_scale * column_scale;
  const double bias = std::abs(gemm.column_bias(group, column));
  const double reach = reach_of(terms);
  double error = model.error(model.adder.expected_error(terms, reach, largest) + model.underflow,
                             reach, scale, bias);
  // A wide accumulator may start from the bias, which is then part of every running sum.
  if (!model.adder.is_narrow()) error += model.factor * bias;
  if (model.scales_operands)
    error += model.of_scaled_operands(gemm.k(), scale * magnitude, gemm.a.format().max * row_scale,
                                      gemm.b.format().max * column_scale);
  return error;
}

}  // namespace

ExpectedErrors expect_gemm(const Case& problem, const Contract& contract) {
  const GemmProblem gemm = gemm_problem(problem);
  const GemmModel model(gemm, contract);
  // The norm of K terms is at least sum|a*b| / sqrt(K). A narrow adder loses far less than that
  // share of its bound, so each of its suspects is walked.
  const double share = 1 / std::sqrt(static_cast<double>(std::max<Index>(gemm.k(), 1)));
  const RowGuess guess = {.spread = share / (model.factor + model.u_epilogue),
                          .least = model.adder.is_narrow() ? 0 : share / 2};
  const auto walk = [gemm, model](std::span<const Index> flats) {
    Row errors;
    for (const Index flat : flats) errors.push_back(expected_at(gemm, model, flat));
    return errors;
  };
  return {{"y", {[guess](Index) { return guess; }, walk}}};
}

}  // namespace lastbit
