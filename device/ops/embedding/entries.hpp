// Reads the entries of embedding bags.
#pragma once

#include "device/ops/embedding/embedding.hpp"
#include "device/ops/spans.hpp"

namespace lastbit::device {

constexpr int64_t pruned = -1;

// The host cannot check an index in device memory, so one outside the table counts as pruned.
LASTBIT_DEVICE int64_t row_of_entry(const Bags& bags, int64_t entry) {
  const int64_t index = load_index(bags.indices, bags.indices.at(entry));
  return index >= 0 && index < bags.table_rows ? index : pruned;
}

LASTBIT_DEVICE float weight_of_entry(const Bags& bags, int64_t entry) {
  return bags.weights.data == nullptr ? 1 : load_f32(bags.weights, bags.weights.at(entry));
}

// What a bag's sum is divided by.
LASTBIT_DEVICE int64_t divisor_of(const Bags& bags, const Span& bag) {
  return bags.mean ? larger<int64_t>(bag.length, 1) : 1;
}

}  // namespace lastbit::device
