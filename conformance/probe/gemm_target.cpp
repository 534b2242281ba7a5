#include "conformance/probe/gemm_target.hpp"

#include <fmt/core.h>

#include "conformance/operation/operation.hpp"
#include "reference/core/error.hpp"

namespace lastbit::probe {
namespace {

// The least M and N that kernels commonly take.
constexpr Index batch = 16;

// Element [i,i] of its output is the i-th dot product.
Case diagonal_case(const Operation& operation, std::span<const Dot> dots, DType input,
                   DType output) {
  const Index length = dots.front().length;
  Tensor a(input, {batch, length});
  Tensor b(input, {batch, length});
  for (Index row = 0; row < std::ssize(dots); ++row)
    for (const Term& term : dots[row].terms) {
      a.set(row * length + term.position, term.a);
      b.set(row * length + term.position, term.b);
    }
  Case problem = operation.plain_product(std::move(a), std::move(b), output);
  problem.id = "probe";
  complete(problem);
  return problem;
}

Execution launch(Session& session, std::size_t kernel, const Case& problem) {
  Execution execution = session.run({.kernel = kernel, .problem = problem});
  if (!execution.seen.findings.empty()) throw KernelFailed(execution.seen.findings.front().message);
  return execution;
}

std::runtime_error declined(const Execution& execution, Index length) {
  return std::runtime_error(fmt::format("the kernel did not run M = N = {}, K = {}: {}", batch,
                                        length, execution.reason));
}

DType widest_output(Session& session, std::size_t kernel, const Operation& operation, DType input) {
  const Dots zero = {{short_length, {}}};
  Execution execution;
  for (const DType output : {DType::f32, DType::bf16, DType::f16}) {
    execution = launch(session, kernel, diagonal_case(operation, zero, input, output));
    if (execution.status == Status::pass) return output;
  }
  throw declined(execution, short_length);
}

}  // namespace

Target gemm_target(Session& session, std::size_t kernel, DType input, std::string_view op) {
  const auto found = std::ranges::find_if(operations(), [&](const Operation& other) {
    return other.plain_product != nullptr && passes_filter(other.formats, input) &&
           (op.empty() || other.name == op);
  });
  if (found == operations().end()) reject("no plain product takes {}", name_of(input));
  const Operation& operation = *found;
  const DType output = widest_output(session, kernel, operation, input);
  return {input, output, [&session, &operation, kernel, input, output](const Dots& dots) {
            std::vector<double> results;
            for (Index first = 0; first < std::ssize(dots); first += batch) {
              const Index count = std::min(batch, std::ssize(dots) - first);
              const Case problem =
                  diagonal_case(operation, std::span(dots).subspan(first, count), input, output);
              const Execution execution = launch(session, kernel, problem);
              if (execution.status != Status::pass) throw declined(execution, dots[first].length);
              for (Index i = 0; i < count; ++i)
                results.push_back(execution.outputs.at(first_output(problem.op)).at(i * batch + i));
            }
            return results;
          }};
}

}  // namespace lastbit::probe
