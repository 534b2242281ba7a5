#include "device/ops/jagged/jagged.hpp"

#include "device/ops/kernels.hpp"
#include "device/runtime/call.hpp"

namespace lastbit::device {
namespace {

template <JaggedRule rule>
void run_rows(const lastbit_call* call) {
  require_wide_float(*call, "dense");
  if (rule != JaggedRule::gather) require_wide_float(*call, "x");
  const lastbit_tensor& y = tensor(*call, "y");
  const JaggedRows job{{extent(y, -2), extent(y, -1)},
                       packed_by(*call, "offsets", extent(y, -2)),
                       view<2>(*call, "x"),
                       view<2>(*call, "y"),
                       view<3>(*call, "dense"),
                       extent(tensor(*call, "dense"), -2),
                       rule};
  launch(write_jagged_rows, *call, job.blocks(), job);
}

// y's shape already follows `max_length`.
void run_padding(const lastbit_call* call) {
  require_wide_float(*call, "x");
  const lastbit_tensor& y = tensor(*call, "y");
  const JaggedPadding job{{extent(y, -3) * extent(y, -2), extent(y, -1)},
                          packed_by(*call, "offsets", extent(tensor(*call, "x"), -2)),
                          view<2>(*call, "x"),
                          view<3>(*call, "y"),
                          extent(y, -2),
                          number(*call, "padding_value")};
  launch(pad_jagged_rows, *call, job.blocks(), job);
}

JaggedSquares plan_squares(const lastbit_call& call, Workspace& workspace) {
  for (const char* name : {"x", "dense"}) require_wide_float(call, name);
  const int64_t count = extent(tensor(call, "lengths"), -1);
  const View<1> offsets{{workspace.take<int64_t>(count + 1), Format::i64}, {1}};
  return {{count, extent(tensor(call, "x"), -1), true, offsets},
          view<1>(call, "x"),
          view<1>(call, "y"),
          view<1>(call, "lengths"),
          view<2>(call, "dense"),
          extent(tensor(call, "dense"), -1)};
}

void run_squares(const lastbit_call* call) {
  Workspace workspace(*call);
  const JaggedSquares job = plan_squares(*call, workspace);
  workspace.require();
  if (job.squares.length == 0) return;
  launch(find_square_offsets, *call, 1, job);
  launch_each(multiply_squares, *call, job.squares.length, job);
}

}  // namespace

std::vector<lastbit_kernel> jagged_kernels() {
  const auto kernel = [](const char* op, decltype(lastbit_kernel::run) run) {
    return strict_kernel(op, run, "by-output", activation_formats,
                         "Each thread finds the sequence of its own part of y, and rounds once");
  };
  lastbit_kernel squares = kernel("jagged_square_mul", abi<run_squares>);
  squares.workspace_bytes = &workspace_bytes<plan_squares>;
  return {kernel("jagged_dense_add", abi<run_rows<JaggedRule::add>>),
          kernel("jagged_dense_mul", abi<run_rows<JaggedRule::multiply>>),
          kernel("dense_to_jagged", abi<run_rows<JaggedRule::gather>>),
          kernel("jagged_to_padded_dense", abi<run_padding>), squares};
}

}  // namespace lastbit::device
