#include "reference/formula/attend.hpp"

#include <algorithm>
#include <cmath>

namespace lastbit {

void Lines::read(Index row, Index key, std::span<double> out) const {
  if (const Index line = line_of(row, key); line >= 0)
    tensor->read(line * width(), out);
  else
    std::ranges::fill(out, 0);
}

double Lines::at(Index row, Index key, Index column) const {
  const Index line = line_of(row, key);
  return line >= 0 ? tensor->at(line * width() + column) : 0;
}

DecodedLines::DecodedLines(const Lines& lines) : lines_(lines) {
  constexpr Index most_elements = Index{1} << 20;
  if (lines.tensor->size() > most_elements) return;
  whole_.resize(lines.tensor->size());
  lines.tensor->read(0, whole_);
}

const double* DecodedLines::of(Index row, Index key, std::span<double> room) const {
  if (const Index line = whole_.empty() ? -1 : lines_.line_of(row, key); line >= 0)
    return &whole_[line * room.size()];
  lines_.read(row, key, room);
  return room.data();
}

double primitive::Scores::rounded_scale() const {
  return scale.value_or(1 / std::sqrt(static_cast<double>(depth())));
}

}  // namespace lastbit
