#include "device/ops/attention/backward.hpp"

#include <utility>

#include "device/ops/attention/problem.hpp"
#include "device/ops/kernels.hpp"

namespace lastbit::device {
namespace {

AttentionBackward plan(const lastbit_call& call, Workspace& workspace) {
  for (const char* name : {"k", "v", "dy"}) require_wide_float(call, name);
  for (const char* name : {"block_table", "k_scale", "v_scale"})
    if (has_tensor(call, name)) decline(std::string("the backward pass takes no ") + name);
  if (has_tensor(call, "y") != has_tensor(call, "lse")) fail("y and lse must come together");
  AttentionBackward job{{attention_of(call)}, heads_view(call, "dy")};
  job.terms = take_for_rows(job, 1, AttentionBackward::terms_each, workspace);
  if (!has_tensor(call, "lse"))
    job.partials = take_for_rows(job, 1, job.value_depth + 2, workspace);
  return job;
}

void check(const lastbit_call* call) {
  Workspace workspace(*call);
  plan(*call, workspace);
}

void run(const lastbit_call* call) {
  Workspace workspace(*call);
  AttentionBackward job = plan(*call, workspace);
  workspace.require();
  const bool f64 = job.q.format == Format::f64;
  if (!has_tensor(*call, "lse"))
    launch<Prefill>(f64 ? attend_in_f64 : attend_in_f32, *call, job.blocks(), job);
  launch_each(f64 ? attention_terms_in_f64 : attention_terms_in_f32, *call, job.query_rows(), job);
  for (const auto& [wanted, name] : {std::pair(Gradient::dq, "dq"), std::pair(Gradient::dk, "dk"),
                                     std::pair(Gradient::dv, "dv")}) {
    require_wide_float(*call, name);
    job.wanted = wanted;
    job.gradient = heads_view(*call, name);
    launch(f64 ? attention_gradient_in_f64 : attention_gradient_in_f32, *call,
           job.gradient_blocks(), job);
  }
}

}  // namespace

lastbit_kernel attention_backward_kernel() {
  lastbit_kernel kernel = strict_kernel(
      "attention_backward", abi<run>, "tiled", wide_formats,
      "Each gradient on its own, over tiles of 32 queries and 32 keys, with no atomics");
  kernel.supports = abi<check>;
  kernel.workspace_bytes = &workspace_bytes<plan>;
  return kernel;
}

}  // namespace lastbit::device
