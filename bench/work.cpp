#include "bench/work.hpp"

#include "conformance/judge/bias.hpp"
#include "conformance/judge/judge.hpp"
#include "conformance/judge/pieces.hpp"
#include "conformance/operation/operation.hpp"
#include "conformance/run/check.hpp"
#include "reference/ops/beta/beta.hpp"
#include "reference/ops/quantile/quantile.hpp"
#include "reference/ops/rankdata/rankdata.hpp"

namespace lastbit::bench {
namespace {

Tensor decided(TrueTensor truth) {
  if (!truth.undecided.empty()) throw std::runtime_error("some elements are undecided");
  return std::move(truth.rounded);
}

// Pairs each of the given 16-bit values with every pattern of its format, 2^22 pairs at a time.
// Returns the number of pairs.
Tensor sweep_beta(const Inputs& inputs) {
  constexpr Index patterns = 1 << 16;
  constexpr Index rows_per_call = 64;
  const Tensor& firsts = inputs.at(0);
  Tensor a(firsts.dtype(), {rows_per_call, patterns});
  Tensor b = a;
  for (Index i = 0; i < b.size(); ++i) b.set_bits(i, i % patterns);
  Index pairs = 0;
  for (Index row = 0; row + rows_per_call <= firsts.size(); row += rows_per_call) {
    for (Index i = 0; i < a.size(); ++i) a.set_bits(i, firsts.bits(row + i / patterns));
    pairs += decided(beta({a, b})).size();
  }
  return {DType::i64, {}, {static_cast<double>(pairs)}};
}

std::function<Job(Inputs&)> all_timed(Tensor (*run)(const Inputs&)) {
  return [run](Inputs& inputs) { return [run, &inputs] { return run(inputs); }; };
}

const Names only_y = {"y"};

// A case, and in `outputs` the last of the inputs: what a kernel computed for it.
struct Judged {
  Case problem;
  Tensors outputs;
  const Contract& contract = shipped_contract("default");

  Judged(const std::string& op, Params params, const Names& names, Inputs& inputs,
         const Names& results = only_y)
      : problem{op, op, std::move(params)} {
    for (std::size_t i = 0; i < names.size(); ++i)
      problem.inputs[std::string(names[i])] = std::move(inputs.at(i));
    for (std::size_t i = 0; i < results.size(); ++i)
      outputs[std::string(results[i])] = std::move(inputs.at(names.size() + i));
    if (op == "fp8_gemm") problem.params["out_dtype"] = std::string(name_of(outputs["y"].dtype()));
    complete(problem);
  }
};

void require(Status expected, const Result& result) {
  if (result.status != expected)
    throw std::runtime_error(expected == Status::pass ? "the outputs do not pass"
                                                      : "the outputs do not fail");
}

// All that `lastbit check` computes. Returns the start of the first output's truth, which is worked
// out beforehand.
std::function<Job(Inputs&)> whole_check(const std::string& op, const Params& params,
                                        const Names& names, Status expected = Status::pass,
                                        const Names& results = only_y) {
  return [=](Inputs& inputs) {
    const auto job = std::make_shared<Judged>(op, params, names, inputs, results);
    const Tensor truth = rounded_truth(Pieces(job->problem)).at(std::string(results.front()));
    Tensor start(truth.dtype(), {std::min(truth.size(), Index{1} << 20)});
    std::ranges::copy(truth.bytes().first(start.bytes().size()), start.bytes().begin());
    return [job, start, expected] {
      require(expected, check(job->problem, job->contract, job->outputs).results.at(0));
      return start;
    };
  };
}

const Names gemm_inputs = {"a", "b", "a_scale", "b_scale"};
const Names attention_inputs = {"q", "k", "v"};
const Names paged_inputs = {"q", "k", "v", "block_table", "kv_end"};
const Params causal = {{"causal", "top_left"}};

// What each further kernel of a run costs. Returns the number of elements judged.
Job comparison(Inputs& inputs) {
  const auto job = std::make_shared<Judged>("fp8_gemm", Params(), gemm_inputs, inputs);
  const auto truth = std::make_shared<Truth>(truth_of(job->problem));
  const auto expectation = std::make_shared<Expectation>(job->problem, *truth, job->contract);
  return [job, truth, expectation] {
    Result result = expectation->judge(job->outputs);
    decide_bias({&result, 1});
    require(Status::pass, result);
    return Tensor(DType::i64, {}, {static_cast<double>(result.statistics.elements)});
  };
}

const std::vector<Work> all_work = {
    {"beta", all_timed([](const Inputs& in) { return decided(beta({in.at(0), in.at(1)})); })},
    {"beta-by-mpfr",
     all_timed([](const Inputs& in) { return decided(beta_by_definition({in.at(0), in.at(1)})); })},
    {"beta-by-arb", all_timed(beta_by_arb)},
    {"beta-sweep", all_timed(sweep_beta)},
    {"quantile",
     all_timed([](const Inputs& in) { return decided(quantile({in.at(0), in.at(1)})); })},
    {"rankdata", all_timed([](const Inputs& in) { return decided(rankdata({in.at(0)})); })},
    {"gemm", whole_check("fp8_gemm", {}, gemm_inputs)},
    {"failing-gemm", whole_check("fp8_gemm", {}, gemm_inputs, Status::fail)},
    {"attention", whole_check("attention", causal, attention_inputs)},
    {"failing-attention", whole_check("attention", causal, attention_inputs, Status::fail)},
    {"unmasked-attention", whole_check("attention", {}, attention_inputs)},
    {"paged-attention", whole_check("attention", causal, paged_inputs)},
    {"paged-decode", whole_check("attention", {}, paged_inputs)},
    {"packed-attention",
     whole_check("attention", causal, {"q", "k", "v", "q_offsets", "kv_offsets"})},
    {"attention_backward", whole_check("attention_backward", causal, {"q", "k", "v", "dy"},
                                       Status::pass, {"dq", "dk", "dv"})},
    {"embedding_bag", whole_check("embedding_bag", {}, {"table", "indices", "offsets"})},
    {"compare", comparison},
    {"plain-gemm", whole_check("gemm", {}, {"a", "b"})},
    {"scaled-gemm", whole_check("gemm", {}, gemm_inputs)},
    {"softmax", whole_check("softmax", {}, {"x"})},
    {"log_softmax", whole_check("log_softmax", {}, {"x"})},
    {"cross_entropy", whole_check("cross_entropy", {}, {"x", "target"})},
    {"rms_norm", whole_check("rms_norm", {}, {"x", "weight"})},
    {"layer_norm", whole_check("layer_norm", {}, {"x", "weight", "bias"})},
    {"gelu", whole_check("gelu", {}, {"x"})},
    {"silu_and_mul", whole_check("silu_and_mul", {}, {"x"})},
    {"gelu_and_mul", whole_check("gelu_and_mul", {{"approximate", "tanh"}}, {"x"})},
    {"rope", whole_check("rope", {}, {"x", "positions"})},
    {"cumsum", whole_check("cumsum", {}, {"x"})},
};

}  // namespace

const Work& work_named(std::string_view name) {
  for (const Work& work : all_work)
    if (work.name == name) return work;
  reject("there is no work named '{}'", name);
}

}  // namespace lastbit::bench
