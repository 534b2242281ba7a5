#pragma once

#include <functional>

#include "reference/core/tensor.hpp"

namespace lastbit::primitive {

// A weighted sum of rows of a table: an embedding bag, or the gradient of one row.
struct Bag {
  // Adds weight / divisor times that row of the table.
  struct Entry {
    Index line;
    double weight;
    Index divisor;
  };
  // Replaces the entries with those of one row of the formula.
  using Entries = std::function<void(Index row, std::vector<Entry>&)>;

  const Tensor* table;
  Entries entries_of;
  Index most_entries;
  // With these, one for each row of the table, an element is code * scale + bias.
  const Tensor* scale = nullptr;
  const Tensor* bias = nullptr;
  // A kernel may round a row to the table's format after it has divided it.
  bool stores_quotients = false;

  Index width() const { return table->extent(-1); }
  // Calls visit(entry, factor, row) for each row that is added, times the entry's factor and this
  // one. A quantised table's bias comes as a row of ones.
  template <class Visit>
  void for_each_term(std::span<const Entry> entries, std::span<double> room, Visit visit) const {
    constexpr std::size_t ahead = 4;
    const Index bytes = width() * size_of(table->dtype());
    for (std::size_t i = 0; i < entries.size(); ++i) {
      for (Index at = 0; i + ahead < entries.size() && at < bytes; at += 64)
        __builtin_prefetch(&table->bytes()[entries[i + ahead].line * bytes + at]);
      const Entry& entry = entries[i];
      table->read(entry.line * width(), room);
      visit(entry, scale != nullptr ? scale->at(entry.line) : 1.0, room.data());
      if (bias == nullptr) continue;
      std::ranges::fill(room, 1);
      visit(entry, bias->at(entry.line), room.data());
    }
  }
};

}  // namespace lastbit::primitive
