#include "conformance/ops/fp8_gemm/error_model.hpp"

namespace lastbit {
namespace {

// A GPU without an FP8 unit uses its f16 unit.
const MatrixUnit* unit_of(const Contract& contract) {
  const std::optional<MatrixUnit>& unit =
      contract.fp8_unit ? contract.fp8_unit : contract.half_unit;
  return unit ? &*unit : nullptr;
}

double operand_floor(const Contract& contract, const Tensor& operand) {
  if (unit_of(contract) == nullptr) return 0;
  const bool widened = !contract.fp8_unit || contract.fp8_unit->form == UnitForm::widened;
  return std::max(operand.format().min_normal(), widened ? format_of(DType::f16).min_normal() : 0);
}

}  // namespace

GemmModel::GemmModel(const GemmProblem& gemm, const Contract& contract)
    : precision(contract, gemm.a.dtype()),
      adder{unit_of(contract), precision.accumulator, contract.accumulator_rounds_to_nearest,
            contract.gemm.promotion_interval},
      scales_operands(contract.gemm.scales_operands),
      factor(adder.error_factor(gemm.k())),
      // No FP8 product is anywhere near f32's subnormals.
      underflow(adder.accumulator.dtype == DType::f16
                    ? static_cast<double>(gemm.k()) * adder.accumulator.min_subnormal()
                    : 0),
      // Two scales, the bias and its conversion round once each.
      u_epilogue(4 * precision.u_c),
      tiny(2 * precision.tiny),
      a_floor(operand_floor(contract, gemm.a)),
      b_floor(operand_floor(contract, gemm.b)) {
  if (!contract.gemm.rounds_before_bias || gemm.bias == nullptr) return;
  u_epilogue += gemm.bias->format().unit_roundoff();
  tiny += gemm.bias->format().min_subnormal();
}

double GemmModel::of_scaled_operands(Index terms, double size, double most_a, double most_b) const {
  const double least = std::max(precision.tiny, adder.accumulator.min_subnormal());
  return 4 * precision.u_c * size + static_cast<double>(terms) * least * (1 + most_a + most_b);
}

}  // namespace lastbit
