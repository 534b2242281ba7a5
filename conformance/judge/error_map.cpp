#include "conformance/judge/error_map.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

#include "conformance/operation/operation.hpp"

namespace lastbit {
namespace {

constexpr Index ranges = ErrorMap::argument_edges.size() + 1;

// Every edge is zero or a power of two, so an argument's sign and exponent give its range.
const auto range_by_binade = [] {
  const auto& edges = ErrorMap::argument_edges;
  std::array<std::uint8_t, 4096> table = {};
  for (std::uint64_t binade = 0; binade < table.size(); ++binade)
    table[binade] = static_cast<std::uint8_t>(
        std::upper_bound(edges.begin(), edges.end(), std::bit_cast<double>(binade << 52 | 1)) -
        edges.begin());
  return table;
}();

Index range_of(double argument) {
  // -0 counts as 0, and a negative edge goes with the smaller magnitudes.
  const auto bits = std::bit_cast<std::uint64_t>(argument + 0.0);
  return range_by_binade[(bits - (bits >> 63)) >> 52];
}

unsigned char worst_of(std::string_view levels) {
  unsigned char worst = 0;
  for (const unsigned char level : levels) worst = std::max(worst, level);
  return worst;
}

}  // namespace

bool ErrorMap::maps_arguments(std::string_view op) { return works_on_pairs(op); }

ErrorMap::ErrorMap(const Case* problem, const Shape& output, const Shape& origin)
    : rows_(output.size() < 2 ? 1 : output[output.size() - 2]),
      columns_(output.empty() ? 1 : output.back()),
      first_row_(origin.size() < 2 ? 0 : origin[origin.size() - 2]),
      first_column_(origin.empty() ? 0 : origin.back()) {
  if (problem == nullptr) return;
  if (maps_arguments(problem->op)) {
    a_ = &problem->input(operation_named(problem->op).required_inputs[0]);
    b_ = &problem->input(operation_named(problem->op).required_inputs[1]);
  }
  cells_.assign(a_ != nullptr ? ranges * ranges : tiles * tiles, empty);
}

void ErrorMap::mark(Index first, std::string_view levels) {
  if (cells_.empty()) return;
  if (a_ != nullptr) return mark_arguments(first, levels);
  Index row = first / columns_ % rows_;
  Index column = first % columns_;
  const auto first_cell = [&] { return (first_row_ + row) / tile % tiles * tiles; };
  // Most runs of a large output are no worse than any cell of their row.
  if (std::ssize(levels) > tile && column + std::ssize(levels) <= columns_ &&
      worst_of(levels) <= std::ranges::min(std::string_view(cells_).substr(first_cell(), tiles)))
    return;
  while (!levels.empty()) {
    const Index place = first_column_ + column;
    const Index count = std::min({tile - place % tile, columns_ - column, std::ssize(levels)});
    char& cell = cells_[first_cell() + place / tile % tiles];
    // Padded to a fixed length, the search takes a few vector instructions.
    std::array<char, tile> padded = {};
    if (count == tile)
      std::memcpy(padded.data(), levels.data(), tile);
    else
      std::memcpy(padded.data(), levels.data(), count);
    cell = std::max(cell, static_cast<char>(worst_of({padded.data(), tile})));
    levels.remove_prefix(count);
    column += count;
    if (column < columns_) continue;
    column = 0;
    if (++row == rows_) row = 0;
  }
}

void ErrorMap::mark_arguments(Index first, std::string_view levels) {
  constexpr Index step = 256;
  std::array<double, step> a;
  std::array<double, step> b;
  char* const cells = cells_.data();
  for (Index done = 0; done < std::ssize(levels); done += step) {
    const Index count = std::min(step, std::ssize(levels) - done);
    a_->read(first + done, std::span(a).first(count));
    b_->read(first + done, std::span(b).first(count));
    for (Index i = 0; i < count; ++i)
      if (char& cell = cells[range_of(a[i]) * ranges + range_of(b[i])]; levels[done + i] > cell)
        cell = levels[done + i];
  }
}

void ErrorMap::absorb(const ErrorMap& other) { overlay(cells_, other.cells_); }

void overlay(std::string& map, std::string_view other) {
  if (map.empty()) map = other;
  if (map.size() != other.size()) return;
  for (std::size_t cell = 0; cell < map.size(); ++cell)
    map[cell] = std::max(map[cell], other[cell]);
}

}  // namespace lastbit
