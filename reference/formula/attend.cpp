#include "reference/formula/attend.hpp"

#include <algorithm>
#include <cmath>

#include "reference/formula/each.hpp"

namespace lastbit {

void Lines::read(Index row, Index key, std::span<double> out) const {
  const Index line = line_of(row, key);
  if (line < 0) return void(std::ranges::fill(out, 0));
  tensor->read(line * width(), out);
  if (scale_of) each(std::ssize(out), [out, scale = scale_of(line)](Index i) { out[i] *= scale; });
}

double Lines::at(Index row, Index key, Index column) const {
  const Index line = line_of(row, key);
  return line >= 0 ? tensor->at(line * width() + column) * (scale_of ? scale_of(line) : 1) : 0;
}

DecodedLines::DecodedLines(const Lines& lines) : lines_(lines) {
  constexpr Index most_elements = Index{1} << 20;
  if (lines.tensor->size() > most_elements) return;
  whole_.resize(lines.tensor->size());
  lines.tensor->read(0, whole_);
  for (Index first = 0; lines.scale_of && first < std::ssize(whole_); first += lines.width())
    each(lines.width(), [line = &whole_[first], scale = lines.scale_of(first / lines.width())](
                            Index i) { line[i] *= scale; });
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
