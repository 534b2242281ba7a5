// A quantiser's bounds. However a kernel forms a quotient, as x/s, x*(1/s) or x*(Q/A), with or
// without a global scale, it rounds at most four times, and a fast division counts twice.
#include "conformance/contract/precision.hpp"
#include "conformance/ops/quantize/quantize.hpp"
#include "reference/core/memory.hpp"
#include "reference/formula/each.hpp"

namespace lastbit {

Allowances allow_scales(const Case& problem, const Truth& truth, const Contract& contract) {
  Allowances allowances = {{"y", {}}, {"scale", {}}};
  if (contract.exact) return allowances;
  const QuantizeProblem own = quantize_problem(problem, contract);
  const Precision precision(contract, own.x.dtype());
  const TrueTensor& scales = truth.at("scale");
  const std::vector<double> largest = own.largest_magnitudes();
  const double most_code = format_of(own.out_dtype).max;
  const double slack = 8 * precision.u_c;
  Allowance& scale = allowances["scale"];
  scale.bound.resize(largest.size());
  scale.rules.resize(largest.size());
  scale.keeps_sign = true;
  for (Index i = 0; i < std::ssize(largest); ++i) {
    const auto t = static_cast<double>(scales.value(i));
    const double size = own.capped(largest[i]);
    if (std::isnan(largest[i])) {
      scale.rules[i] = Rule::excused;
    } else if (largest[i] == 0) {
      if (own.scale_dtype == DType::e8m0 || t != 0)
        scale.alternatives[i] = {
            {own.scale_dtype == DType::e8m0 ? 0x1p-127 : 0, scales.rounded.format().max}};
      else
        scale.bound[i] = scales.rounded.format().max;
    } else if (own.rule == ScaleRule::nearest) {
      // A/Q may underflow before it meets the global scale.
      const bool underflows = size / most_code < precision.compute.min_normal();
      scale.bound[i] = slack * t + (underflows ? precision.tiny / own.global_scale : 0);
    } else if (own.rule == ScaleRule::ceil) {
      for (const double moved : {size * (1 - slack), size * (1 + slack)})
        if (const double other =
                std::max(ceiling_scale(moved, most_code), ceiling_scale(own.scale_floor));
            other != t)
          scale.alternatives[i].push_back({other, other});
    }
  }
  return allowances;
}

void allow_codes(const Case& problem, const Contract& contract, const Tensors& outputs,
                 Truth& truth, Allowances& allowances) {
  if (contract.exact) return;
  const QuantizeProblem own = quantize_problem(problem, contract);
  const Precision precision(contract, own.x.dtype());
  const Tensor& scales = outputs.at("scale");
  // The usual kernel has the true scales, whose codes are known.
  if (scales != truth.at("scale").rounded) truth["y"] = true_codes(own, scales);
  const Allowance& of_scales = allowances.at("scale");
  Allowance& y = allowances["y"];
  y.bound = zeroed_vector<double>(own.x.size());
  y.rules.resize(own.x.size());
  const double most_code = format_of(own.out_dtype).max;
  own.for_each_run([&](Index first, Index count, Index block) {
    const double divisor = scales.at(block) * own.global_scale;
    const std::span bounds(&y.bound[first], count);
    const bool rounds = own.rule == ScaleRule::nearest;
    if (of_scales.rule_at(block) == Rule::excused ||
        (rounds && divisor > 0 && divisor * precision.compute.max < 1)) {
      std::fill_n(&y.rules[first], count, Rule::excused);
    } else if (!(divisor > 0 && divisor < INFINITY)) {
      std::ranges::fill(bounds, most_code);
    } else if (rounds) {
      // A subnormal divisor has lost bits.
      const double lost = divisor < precision.compute.min_normal() ? precision.tiny / divisor : 0;
      own.x.read(first, bounds);
      each(count, [=, share = 8 * precision.u_c + lost](Index i) {
        bounds[i] = share * std::min(std::abs(bounds[i]) / divisor, most_code);
      });
    }
  });
}

}  // namespace lastbit
