// The gradients of embedding bags, and the optimizers' steps. In f64 no factor, sum or square
// overflows or underflows, and each output is rounded once to its format.
#include "device/ops/embedding/entries.hpp"
#include "device/ops/sort/keys.hpp"
#include "device/ops/team.hpp"

namespace lastbit::device {

LASTBIT_DEVICE void list_entry(const BagGradient& job, NoShared&, int64_t block) {
  const Bags& bags = job.bags;
  const int64_t entry = item_index(job, block);
  if (entry >= bags.entries.length) return;
  const int64_t row = row_of_entry(bags, entry);
  job.order.keys[entry] = static_cast<uint64_t>(row + 1);
  job.order.positions[entry] = entry;
  if (row == pruned) return;
  const int64_t bag = sequence_at(bags.entries, entry);
  const auto divisor = static_cast<double>(divisor_of(bags, span_of(bags.entries, bag)));
  job.terms[entry] = {job.dy.at(bag, 0), weight_of_entry(bags, entry) / divisor};
}
LASTBIT_KERNEL(list_bag_entries, NoShared, list_entry)

// The places in the sorted order of the entries that name a row.
LASTBIT_DEVICE Span entries_of_row(const BagGradient& job, int64_t row) {
  const uint64_t* keys = job.order.keys;
  const int64_t count = job.bags.entries.length;
  const auto key = static_cast<uint64_t>(row + 1);
  const int64_t first = count_below(keys, count, key);
  if (first == count || keys[first] != key) return {first, 0};
  return {first, count_below(keys + first, count - first, key + 1)};
}

LASTBIT_DEVICE F64 gradient_at(const BagGradient& job, const Span& entries, int64_t column) {
  double sum = 0;
  LASTBIT_KEEP_LOOP
  for (int64_t i = entries.first; i < entries.first + entries.length; ++i) {
    const EntryTerm& term = job.terms[job.order.positions[i]];
    sum = fma(term.factor, load<double>(job.dy, term.dy_origin + job.dy.at(0, column)), sum);
  }
  return sum;
}

// Stores the row's new momentum, and returns what its step is divided by.
LASTBIT_DEVICE F64 advance_momentum(const TableRows& job, const Team& team, const Span& entries,
                                    TeamShared<F64>& shared) {
  F64 squares = 0.0;
  team.for_each([&](int64_t column) {
    const F64 g = gradient_at(job.gradient, entries, column);
    squares = fma(g, g, squares);
  });
  squares = team.sum(squares, shared);
  if (team.row >= job.count) return 1.0;
  const int64_t to = job.new_momentum.at(team.row);
  const uint64_t old = load_bits(job.momentum, job.momentum.at(team.row));
  if (entries.length == 0 || team.length == 0) {
    if (team.lane == 0) store_bits(job.new_momentum, to, old);
    return 1.0;
  }
  const F64 momentum =
      squares / static_cast<double>(team.length) + decode<double>(old, job.momentum.format);
  if (team.lane == 0) store(job.new_momentum, to, momentum);
  return sqrt(momentum) + job.eps;
}

LASTBIT_DEVICE void write_table_row(const TableRows& job, TeamShared<F64>& shared, int64_t block) {
  const View<2>& table = job.gradient.bags.table;
  const Team team(job, block, job.gradient.bags.depth);
  const Span entries = entries_of_row(job.gradient, team.row);
  F64 divisor = 1.0;
  if (job.rule == TableRule::rowwise_adagrad)
    divisor = advance_momentum(job, team, entries, shared);
  team.for_each([&](int64_t column) {
    const int64_t to = job.result.at(team.row, column);
    F64 value = gradient_at(job.gradient, entries, column);
    if (job.rule != TableRule::gradient) {
      const uint64_t old = load_bits(table, table.at(team.row, column));
      if (entries.length == 0) return store_bits(job.result, to, old);
      value = decode<double>(old, table.format) - value * job.learning_rate / divisor;
    }
    store(job.result, to, value);
  });
}
LASTBIT_KERNEL(write_table_rows, TeamShared<F64>, write_table_row)

LASTBIT_DEVICE void write_weight_gradient(const WeightGradients& job, TeamShared<F64>& shared,
                                          int64_t block) {
  const Bags& bags = job.bags;
  const Team team(job, block, bags.depth);
  const bool exists = team.row < job.count;
  const int64_t row = exists ? row_of_entry(bags, team.row) : pruned;
  F64 dot = 0.0;
  double divisor = 1;
  if (row != pruned) {
    const int64_t bag = sequence_at(bags.entries, team.row);
    divisor = static_cast<double>(divisor_of(bags, span_of(bags.entries, bag)));
    team.for_each([&](int64_t column) {
      dot = fma(load<double>(job.dy, job.dy.at(bag, column)),
                load<double>(bags.table, bags.table.at(row, column)), dot);
    });
  }
  dot = team.sum(dot, shared);
  if (exists && team.lane == 0) store(job.dweights, job.dweights.at(team.row), dot / divisor);
}
LASTBIT_KERNEL(write_weight_gradients, TeamShared<F64>, write_weight_gradient)

}  // namespace lastbit::device
