#include "device/ops/embedding/embedding.hpp"

#include "device/ops/kernels.hpp"

namespace lastbit::device {
namespace {

Bags bags_of(const lastbit_call& call) {
  const lastbit_tensor& table = tensor(call, "table");
  return {.table = view<2>(call, "table"),
          .table_rows = extent(table, -2),
          .depth = extent(table, -1),
          .indices = view<1>(call, "indices"),
          .weights = view<1>(call, "weights"),
          .entries = packed_by(call, "offsets", extent(tensor(call, "indices"), -1)),
          .mean = choice(call, "mode", {"sum", "mean"}) == 1};
}

void run_forward(const lastbit_call* call) {
  const Bags bags = bags_of(*call);
  if (bags.table.format != Format::u8) {
    require_wide_float(*call, "table");
  } else {
    for (const char* name : {"table_scale", "table_bias"}) require_wide_float(*call, name);
  }
  const BagSums job{{bags.entries.count, bags.depth},
                    bags,
                    view<1>(*call, "table_scale"),
                    view<1>(*call, "table_bias"),
                    view<2>(*call, "y")};
  launch(sum_bags, *call, job.blocks(), job);
}

struct GradientPlan {
  BagGradient gradient;
  RowSort sort;
};

GradientPlan plan_gradient(const lastbit_call& call, Workspace& workspace) {
  for (const char* name : {"table", "dy"}) require_wide_float(call, name);
  const Bags bags = bags_of(call);
  const int64_t count = bags.entries.length;
  RowSort sort{.rows = 1, .length = count, .key_bits = 64, .with_positions = true};
  for (Items* items : {&sort.items, &sort.spare})
    *items = {workspace.take<uint64_t>(count), workspace.take<int64_t>(count)};
  return {{bags, view<2>(call, "dy"), workspace.take<EntryTerm>(count), sort.items}, sort};
}

// Queues the sort. The caller adds what its rule needs.
TableRows sort_entries(const lastbit_call& call, TableRule rule, const char* result) {
  Workspace workspace(call);
  auto [gradient, sort] = plan_gradient(call, workspace);
  workspace.require();
  require_wide_float(call, result);
  if (sort.length > 0) {
    launch_each(list_bag_entries, call, sort.length, gradient);
    gradient.order = merge_sorter.sort(call, sort);
  }
  return {Teams::for_rows(gradient.bags.table_rows, gradient.bags.depth), gradient, rule,
          view<2>(call, result)};
}

void run_backward(const lastbit_call* call) {
  const TableRows rows = sort_entries(*call, TableRule::gradient, "dtable");
  launch(write_table_rows, *call, rows.blocks(), rows);
  if (!has_tensor(*call, "dweights")) return;
  const Bags& bags = rows.gradient.bags;
  const WeightGradients job{Teams::for_rows(bags.entries.length, bags.depth), bags,
                            rows.gradient.dy, view<1>(*call, "dweights")};
  launch(write_weight_gradients, *call, job.blocks(), job);
}

void run_update(const lastbit_call* call) {
  const bool adagrad = choice(*call, "optimizer", {"sgd", "rowwise_adagrad"}) == 1;
  if (adagrad)
    for (const char* name : {"momentum", "new_momentum"}) require_wide_float(*call, name);
  TableRows rows =
      sort_entries(*call, adagrad ? TableRule::rowwise_adagrad : TableRule::sgd, "new_table");
  rows.momentum = view<1>(*call, "momentum");
  rows.new_momentum = view<1>(*call, "new_momentum");
  rows.learning_rate = number(*call, "learning_rate");
  rows.eps = number(*call, "eps");
  launch(write_table_rows, *call, rows.blocks(), rows);
}

}  // namespace

lastbit_kernel embedding_bag_kernel() {
  return strict_kernel("embedding_bag", abi<run_forward>, "in-order", "f32 f16 bf16 u8",
                       "A thread adds up four columns of a bag in f32, entry by entry");
}

lastbit_kernel embedding_bag_backward_kernel() {
  lastbit_kernel kernel =
      strict_kernel("embedding_bag_backward", abi<run_backward>, "sorted", activation_formats,
                    "Sorts the entries by row, and adds up each row's in f64");
  kernel.workspace_bytes = &workspace_bytes<plan_gradient>;
  kernel.flags |= LASTBIT_KERNEL_WRITES_OPTIONAL;
  return kernel;
}

lastbit_kernel embedding_bag_update_kernel() {
  lastbit_kernel kernel =
      strict_kernel("embedding_bag_update", abi<run_update>, "sorted", activation_formats,
                    "Sorts the entries by row, and steps each row once in f64");
  kernel.workspace_bytes = &workspace_bytes<plan_gradient>;
  return kernel;
}

}  // namespace lastbit::device
