// Quantiles and ranks from a full sort of each slice.
#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>
#include <string_view>
#include <utility>
#include <vector>

#include "device/catalogue/blind/tensor.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Fault {
  none,
  clamped_grid,
  short_histogram,
  last_nan_count,
  level_table,
  tie_halo,
  bitonic_ties,
};

constexpr double not_a_number = std::numeric_limits<double>::quiet_NaN();

bool is_nan(double value) { return std::isnan(value); }

struct Slices {
  explicit Slices(const lastbit_call& call)
      : x(*lastbit_find_tensor(&call, "x")),
        y(*lastbit_find_tensor(&call, "y")),
        method(lastbit_find_param(&call, "method")->text),
        omits(std::string_view(lastbit_find_param(&call, "nan_policy")->text) == "omit"),
        axis((static_cast<int>(lastbit_find_param(&call, "axis")->numbers[0]) + x.ndim) % x.ndim),
        length(x.shape[axis]) {
    for (int other = 0; other < x.ndim; ++other)
      if (other != axis) count *= x.shape[other];
  }

  void read(int64_t slice, std::vector<double>& values) const {
    values.resize(length);
    load_run(x, offset_of(x, slice, axis), x.strides[axis], length, values.data());
  }

  const lastbit_tensor& x;
  const lastbit_tensor& y;
  std::string_view method;
  bool omits;
  int axis;
  int64_t length;
  int64_t count = 1;
};

// A quantile lies between two places of the sorted slice, and `weight` belongs to the second.
struct Position {
  double low;
  double high;
  long double weight = 0;
};

Position position_of(std::string_view method, double q, double n) {
  const double p = q * (n - 1);
  if (method == "lower") return {std::floor(p), 0};
  if (method == "higher") return {std::ceil(p), 0};
  if (method == "nearest") return {std::nearbyint(p), 0};
  if (method == "midpoint") return {std::floor(p), std::ceil(p), 0.5};
  if (method == "inverted_cdf") return {std::ceil(q * n) - 1, 0};
  if (method == "averaged_inverted_cdf") return {std::ceil(q * n) - 1, std::floor(q * n), 0.5};
  if (method == "closest_observation") return {std::nearbyint(q * n) - 1, 0};

  long double a = 0;
  if (method == "linear") a = 1;
  if (method == "hazen") a = 0.5L;
  if (method == "median_unbiased") a = 1.0L / 3;
  if (method == "normal_unbiased") a = 0.375L;
  const long double b = method == "interpolated_inverted_cdf" ? 1 : a;
  const long double h = q * (n + 1 - a - b) + (a - 1);
  const auto low = static_cast<double>(std::floor(h));
  return {low, low + 1, h - low};
}

double select(const std::vector<double>& sorted, Position position) {
  const auto at = [&](double place) {
    return sorted[static_cast<size_t>(
        std::clamp(place, 0.0, static_cast<double>(sorted.size() - 1)))];
  };
  const double low = at(position.low);
  const double high = at(position.high);
  if (position.weight == 0 || low == high) return low;
  return static_cast<double>((1 - position.weight) * low + position.weight * high);
}

// Leaves what a histogram with 16-bit counters remembers. Places past its total take the largest.
void wrap_counts(std::vector<double>& sorted) {
  const double largest = sorted.back();
  auto kept = sorted.begin();
  for (auto run = sorted.begin(); run != sorted.end();) {
    const double value = *run;
    const auto end = std::upper_bound(run, sorted.end(), value);
    kept = std::fill_n(kept, (end - run) % 65536, value);
    run = end;
  }
  std::fill(kept, sorted.end(), largest);
}

void quantile(const lastbit_call& call, Fault fault) {
  const Slices slices(call);
  const lastbit_tensor& q = *lastbit_find_tensor(&call, "q");
  const int64_t count =
      fault == Fault::clamped_grid ? std::min<int64_t>(slices.count, 65535) : slices.count;
  std::vector<double> values;
  for (int64_t slice = 0; slice < count; ++slice) {
    slices.read(slice, values);
    int64_t uncounted = 0;
    if (fault == Fault::last_nan_count && slices.length > 0) {
      const int64_t last_block = (slices.length - 1) / 16384 * 16384;
      uncounted = std::count_if(values.begin(), values.begin() + last_block, is_nan);
    }
    if (std::erase_if(values, is_nan) > 0 && !slices.omits) values.clear();
    std::sort(values.begin(), values.end());
    // NaNs sort last, so those that were not counted stay at the end.
    values.insert(values.end(), uncounted, not_a_number);
    if (fault == Fault::short_histogram && !values.empty()) wrap_counts(values);

    const auto n = static_cast<double>(values.size());
    const int64_t offset = offset_of(slices.y, slice, 0);
    for (int64_t i = 0; i < q.shape[0]; ++i) {
      const double level = load(q, (fault == Fault::level_table ? i % 256 : i) * q.strides[0]);
      store(slices.y, offset + i * slices.y.strides[0],
            values.empty() ? not_a_number : select(values, position_of(slices.method, level, n)));
    }
  }
}

// Each value goes with its place in the slice, so that sorting them keeps ties in order.
using Entry = std::pair<double, int64_t>;

void assign_ranks(const std::vector<Entry>& sorted, std::string_view method, Fault fault,
                  std::vector<double>& ranks) {
  const bool is_min = method == "min";
  const bool is_max = method == "max";
  const bool is_dense = method == "dense";
  const bool is_ordinal = method == "ordinal";
  const auto count = static_cast<int64_t>(sorted.size());
  const int64_t halo = fault == Fault::tie_halo ? 4096 : count;
  const bool reverses_ties =
      fault == Fault::bitonic_ties && ranks.size() >= 2048 && std::has_single_bit(ranks.size());
  int64_t distinct = 0;
  for (int64_t first = 0, end = 0; first < count; first = end) {
    while (end < count && sorted[end].first == sorted[first].first) ++end;
    ++distinct;
    for (int64_t i = first; i < end; ++i) {
      const auto low = static_cast<double>(std::max(first, i - halo) + 1);
      const auto high = static_cast<double>(std::min(end, i + halo + 1));
      double rank = (low + high) / 2;
      if (is_min) rank = low;
      if (is_max) rank = high;
      if (is_dense) rank = static_cast<double>(distinct);
      if (is_ordinal) rank = static_cast<double>(reverses_ties ? first + end - i : i + 1);
      ranks[sorted[i].second] = rank;
    }
  }
}

void rankdata(const lastbit_call& call, Fault fault) {
  const Slices slices(call);
  std::vector<double> values;
  std::vector<Entry> sorted;
  sorted.reserve(slices.length);
  for (int64_t slice = 0; slice < slices.count; ++slice) {
    slices.read(slice, values);
    sorted.clear();
    for (int64_t i = 0; i < slices.length; ++i)
      if (!is_nan(values[i])) sorted.emplace_back(values[i], i);
    if (sorted.size() < values.size() && !slices.omits) sorted.clear();
    std::sort(sorted.begin(), sorted.end());
    std::fill(values.begin(), values.end(), not_a_number);
    assign_ranks(sorted, slices.method, fault, values);
    store_run(slices.y, offset_of(slices.y, slice, slices.axis), slices.y.strides[slices.axis],
              slices.length, values.data());
  }
}

constexpr Variant<Fault> quantile_variants[] = {
    {"quantile", "sound/blind-sorted-slices", wide_formats, Fault::none,
     "Sorts each slice, and interpolates in extended precision."},
    {"quantile", "faulty/blind-clamped-slice-grid", "f32", Fault::clamped_grid,
     "Clamps the slices to the grid's 65,535, with no loop over the rest."},
    {"quantile", "faulty/blind-short-histogram", "f16", Fault::short_histogram,
     "Selects from a histogram of f16 values whose counters have 16 bits."},
    {"quantile", "faulty/blind-last-nan-count", "bf16", Fault::last_nan_count,
     "Each block of a long slice stores its count of NaNs, where it should add it."},
    {"quantile", "faulty/blind-level-table", "f64", Fault::level_table,
     "Keeps q in a shared table of 256 entries, and fills it only once."},
};

constexpr Variant<Fault> rankdata_variants[] = {
    {"rankdata", "sound/blind-sorted-pairs", wide_formats, Fault::none,
     "Sorts the values with their places, and walks the runs of ties."},
    {"rankdata", "faulty/blind-tie-halo", "bf16", Fault::tie_halo,
     "Looks for the ends of a run of ties only 4,096 places each way."},
    {"rankdata", "faulty/blind-bitonic-ties", "f32", Fault::bitonic_ties,
     "Sorts long slices whose length is a power of two with a network that is not stable."},
};

}  // namespace

void add_sorting(std::vector<lastbit_kernel>& kernels) {
  add_variants<quantile>(kernels, quantile_variants);
  add_variants<rankdata>(kernels, rankdata_variants);
}

}  // namespace lastbit::blind
