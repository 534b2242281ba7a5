#include "conformance/formula/row_values.hpp"

namespace lastbit::row_designs {
namespace {

template <class Draw>
void fill(const RowDraft& row, Draw draw) {
  for (double& value : row.values) value = draw();
}

template <class T>
T in_turn(const RowDraft& row, const std::vector<T>& variants) {
  return variants[row.number % std::ssize(variants)];
}

int power_in_turn(const RowDraft& row, int count) { return static_cast<int>(row.number % count); }

// Every third row stays ordinary.
void add_heavy(Random& random, const RowDraft& row, double weight) {
  random_values(random, row);
  if (row.number % 3 == 2) return;
  const Index step = row.number / 3 % row.size();
  row.values[row.number % 3 == 0 ? row.size() - 1 - step : step] = weight;
}

}  // namespace

void random_values(Random& random, const RowDraft& row) {
  fill(row, [&] { return random.bell(); });
}

void every_binade(Random& random, const RowDraft& row) {
  const int least = std::ilogb(row.format.min_subnormal()) + 2;
  const int span = std::ilogb(row.format.max) - 1 - least;
  const auto step = static_cast<int>(row.number * 13 % 48);
  fill(row, [&] { return std::ldexp(random.bell(), least + span * step / 47); });
}

void non_finite(Random& random, const RowDraft& row) {
  random_values(random, row);
  if (row.number % 2 == 0) return;
  const Index kind = row.number / 2 % 13;
  // A kernel that skips zeros would lose what they meet.
  if (kind / 3 == 1) std::ranges::fill(row.values.last(row.size() / 2), 0);
  const double special = std::array{not_a_number, infinity, -infinity}[kind % 3];
  if (kind < 9)
    row.values[std::array{row.size() - 1, Index{0}, row.size() / 3}[kind / 3]] = special;
  if (kind >= 9) std::ranges::fill(row.values.first(kind < 12 ? row.size() : 1), special);
  if (kind == 12) row.values.back() = infinity;
  if (kind == 12) row.values.front() = -infinity;
}

void constant(Random& random, const RowDraft& row) {
  const double level = in_turn<double>(row, {0, 1, -0.1, 3.3, 0, 100, -0x1p-9, 0.7});
  fill(row, [&] { return level == 0 ? random.either_sign(0) : level; });
}

void heavy_score(Random& random, const RowDraft& row) {
  add_heavy(random, row, 1 + 0.7 * std::ilogb(static_cast<double>(row.size())));
}

void heavy_square(Random& random, const RowDraft& row) {
  add_heavy(random, row, 1 + std::sqrt(static_cast<double>(row.size())));
}

void shifted_scores(Random& random, const RowDraft& row) {
  const double shift = in_turn<double>(row, {95, -110, 13, -20, 1000, -1000, 0, -12000, 60000, 0});
  const double spread = shift != 0 ? 2 : row.number % 10 == 6 ? 50 : 8;
  fill(row, [&] { return shift + spread * random.bell(); });
}

void hidden_scores(Random& random, const RowDraft& row) {
  const Index kind = row.number % 8;
  const Index size = row.size();
  const double hidden = kind == 7 ? -row.format.max : -infinity;
  const double shift = row.number % 3 == 1 ? -120 : 0;
  for (Index i = 0; i < size; ++i) {
    const std::array shown = {i == size - 1, i == 0,       2 * i >= size - 1,    2 * i < size,
                              i % 32 == 0,   i % 256 < 16, i == 0 || i % 2 == 1, 4 * i >= size - 1};
    row.values[i] = shown.at(kind) ? shift + random.bell() : hidden;
  }
}

void rising_scores(Random& random, const RowDraft& row) {
  const double rise =
      in_turn<double>(row, {4, -4, 30, 200, -200, 0.5}) / static_cast<double>(row.size());
  for (Index i = 0; i < row.size(); ++i)
    row.values[i] = rise * static_cast<double>(i) + random.bell() / 8;
}

void peaked_scores(Random& random, const RowDraft& row) {
  const auto lead = static_cast<double>(1 + (row.number + 5) % 24);
  fill(row, [&] { return row.number < 24 ? -lead : random.bell() / 4 - lead; });
  row.values[row.number * 7 % row.size()] = 0;
}

void large_mean(Random& random, const RowDraft& row) {
  const int bits = row.format.fraction_bits;
  const double mean = random.either_sign(
      std::ldexp(random.uniform(1, 2), std::min(bits, 14) - power_in_turn(row, 7)));
  // The last bit alone differs in every other row, which is as far as a narrow format can go.
  fill(row, [&] {
    return row.number % 2 == 0 ? mean + random.bell() : random.chance(0.1) ? mean + 1 : mean;
  });
}

void lone_step(Random& random, const RowDraft& row) {
  // The mean is then about sqrt(n) over the format's roundoff times the spread.
  const int bits = std::min(row.format.fraction_bits, 8);
  const double step = std::ldexp(1.0, 3 * static_cast<int>(row.number % 3));
  const double mean =
      step * random.either_sign(std::rint(std::ldexp(random.uniform(1, 1.9), bits)));
  fill(row, [&] { return mean; });
  for (Index i = 0; i <= row.number % 4 * row.size() / 256; ++i)
    row.values[random.integer(0, row.size() - 1)] = mean + step;
}

void near_eps(Random& random, const RowDraft& row) {
  fill(row, [&] { return std::ldexp(random.bell(), -2 - power_in_turn(row, 14)); });
}

void large_squares(Random& random, const RowDraft& row) {
  const double size = in_turn<double>(row, {30, 300, 9000, 0x1p40});
  fill(row, [&] {
    const double value = std::min(size, row.format.max / 8) * random.bell();
    return row.number % 8 < 4 || random.chance(0.05) ? value : value / size;
  });
}

void sweep(Random& random, const RowDraft& row) {
  const double reach = in_turn<double>(row, {3, 6, 12, 0.01, 25, 130});
  fill(row, [&] { return random.uniform(-reach, reach); });
}

void every_pattern(Random& random, const RowDraft& row) {
  const Format& format = row.format.bits() == 16 ? row.format : format_of(DType::bf16);
  random_values(random, row);
  const Index half = (row.size() + 1) / 2;
  // An odd step visits every pattern, and spreads them even over a few rows.
  for (Index i = 0; i < half; ++i)
    row.values[i] = format.decode((row.number * half + i) * 40503 % 65536) *
                    (row.format.bits() == 16 ? 1 : random.uniform(1, 1.004));
}

void small_integers(Random& random, const RowDraft& row) {
  fill(row, [&] {
    return row.number % 3 == 2 ? 1 : random.either_sign(static_cast<double>(random.integer(1, 3)));
  });
}

void one_sign(Random& random, const RowDraft& row) {
  const double size = in_turn<double>(row, {1, -0.01, 0.3});
  fill(row, [&] { return size * random.uniform(0.9, 1.1); });
}

void cancelling(Random& random, const RowDraft& row) {
  fill(row, [&] { return random.either_sign(0x1p-7); });
  const double large = std::ldexp(1, 14 - power_in_turn(row, 12));
  row.values[row.size() / 2] = -large;
  row.values[0] = large;
}

}  // namespace lastbit::row_designs
