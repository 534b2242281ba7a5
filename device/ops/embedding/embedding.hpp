#pragma once

#include "device/ops/sort/sort.hpp"
#include "device/ops/strips.hpp"
#include "device/ops/teams.hpp"
#include "device/runtime/sequences.hpp"

namespace lastbit::device {

lastbit_kernel embedding_bag_kernel();
lastbit_kernel embedding_bag_backward_kernel();
lastbit_kernel embedding_bag_update_kernel();

struct Bags {
  View<2> table;
  int64_t table_rows, depth;
  View<1> indices, weights;
  Sequences entries;  // one sequence for each bag
  bool mean;
};

struct BagSums : Strips {
  Bags bags;
  View<1> table_scale, table_bias;
  View<2> y;
};

// What an entry adds to its row's gradient: `factor` times a row of dy.
struct EntryTerm {
  int64_t dy_origin;
  double factor;
};

// The entries are sorted by row, so that one thread adds up an element's terms in a fixed order.
struct BagGradient {
  static constexpr int threads = 128;
  Bags bags;
  View<2> dy;
  EntryTerm* terms;
  Items order;  // an entry's key is one more than its index
};

enum class TableRule : uint8_t { gradient, sgd, rowwise_adagrad };

struct TableRows : Teams {
  BagGradient gradient;
  TableRule rule;
  View<2> result;
  View<1> momentum, new_momentum;
  double learning_rate, eps;
};

struct WeightGradients : Teams {
  Bags bags;
  View<2> dy;
  View<1> dweights;
};

LASTBIT_DECLARE_KERNEL(sum_bags, BagSums);
LASTBIT_DECLARE_KERNEL(list_bag_entries, BagGradient);
LASTBIT_DECLARE_KERNEL(write_table_rows, TableRows);
LASTBIT_DECLARE_KERNEL(write_weight_gradients, WeightGradients);

}  // namespace lastbit::device
