// A causal mask depends on each query's place. So a piece of the queries is restated as
// bottom_right, with its stored keys ending where its last query's do. Each row then sees what it
// did.
#include "conformance/ops/attention/cutting.hpp"

#include <cmath>

#include "conformance/operation/axes.hpp"
#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/attention/sequences.hpp"

namespace lastbit {
namespace {

constexpr int query_axis = 2;

bool can_be_restated(const AttentionProblem& problem) {
  if (problem.causal == Causal::none) return false;
  for (Index batch = 0; problem.causal == Causal::top_left && batch < problem.batches(); ++batch)
    if (problem.stored_keys(batch).end < problem.queries()) return false;
  // Whether a hidden NaN or infinity may leak depends on whether it is stored. TF32 can make one.
  const auto may_leak = [](double value) { return !(std::abs(value) < 0x1p127); };
  return !problem.k.any(may_leak) && !problem.v.any(may_leak);
}

void restate(const Case& whole, const Region& region, Case& piece) {
  const AttentionProblem problem = attention_problem(whole);
  const Index end = region.first[query_axis] + region.shape[query_axis];
  Tensor ends(DType::i64, {region.shape[0]});
  for (Index batch = 0; batch < ends.size(); ++batch) {
    const Index shift = problem.causal == Causal::top_left
                            ? 0
                            : problem.stored_keys(region.first[0] + batch).end - problem.queries();
    ends.set(batch, static_cast<double>(std::max<Index>(end + shift, 0)));
  }
  piece.inputs["kv_end"] = std::move(ends);
  piece.params["causal"] = std::string(causal_names[static_cast<int>(Causal::bottom_right)]);
}

}  // namespace

Cutting cut_attention(const Case& problem, Index most_elements) {
  Cutting cutting = derived::cutting(problem);
  cutting.most_elements = most_elements;
  // ALiBi depends on each query's place too.
  if (!is_dense(problem) || problem.inputs.contains("alibi_slopes")) return cutting;
  const AttentionProblem inputs = attention_problem(problem);
  if (inputs.queries() * inputs.value_depth() <= most_elements) return cutting;
  if (inputs.causal != Causal::none || inputs.window.left >= 0 || inputs.window.right >= 0) {
    if (!can_be_restated(inputs)) return cutting;
    cutting.restate = restate;
  }
  cutting.runs[query_axis] = 1;
  return cutting;
}

}  // namespace lastbit
