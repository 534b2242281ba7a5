// Finds a sequence's places, and the sequence of a place or a tile.
#pragma once

#include "device/runtime/numbers.hpp"
#include "device/runtime/sequences.hpp"

namespace lastbit::device {

// The last of 0 to `last` for which `holds`, by bisection. It is taken to hold for 0.
template <class Holds>
LASTBIT_DEVICE int64_t last_where(int64_t last, Holds holds) {
  int64_t first = 0;
  LASTBIT_KEEP_LOOP
  while (first < last) {
    const int64_t middle = (first + last + 1) / 2;
    if (holds(middle)) {
      first = middle;
    } else {
      last = middle - 1;
    }
  }
  return first;
}

struct Span {
  int64_t first, length;
};

LASTBIT_DEVICE int64_t start_of(const Sequences& all, int64_t sequence) {
  return load_count(all.offsets, all.offsets.at(sequence), all.length);
}

LASTBIT_DEVICE Span span_of(const Sequences& all, int64_t sequence) {
  if (!all.packed) return {0, all.length};
  const int64_t first = start_of(all, sequence);
  return {first, larger<int64_t>(start_of(all, sequence + 1) - first, 0)};
}

// For packed sequences.
LASTBIT_DEVICE int64_t sequence_at(const Sequences& all, int64_t place) {
  return last_where(all.count - 1, [&](int64_t i) { return start_of(all, i) <= place; });
}

struct TilePlace {
  int64_t sequence;
  int64_t first_row;  // within the sequence, and past its end for a spare tile
};

// One of those that Sequences::tiles counts.
LASTBIT_DEVICE TilePlace tile_at(const Sequences& all, int64_t index, int64_t rows_each, int tile) {
  if (!all.packed) {
    const int64_t each = ceil_div(all.length * rows_each, tile);
    return {index / each, index % each * tile};
  }
  const auto first_tile = [&](int64_t i) { return start_of(all, i) * rows_each / tile + i; };
  const int64_t found =
      last_where(all.count - 1, [&](int64_t i) { return first_tile(i) <= index; });
  return {found, larger<int64_t>(index - first_tile(found), 0) * tile};
}

}  // namespace lastbit::device
