#include "reference/ops/rankdata/rankdata.hpp"

#include <algorithm>
#include <array>
#include <numeric>

#include "reference/core/memory.hpp"
#include "reference/ops/key_buckets.hpp"
#include "reference/ops/sort.hpp"

namespace lastbit {
namespace {

// An entry holds a key above its position, so that one sort also puts ties in order.
struct NarrowEntries {
  using Entry = std::uint64_t;
  static Entry make(std::uint64_t key, Index position) { return key << 32 | position; }
  static std::uint64_t key(Entry entry) { return entry >> 32; }
  static Index position(Entry entry) { return static_cast<std::uint32_t>(entry); }
};

struct WideEntries {
  using Entry = hwy::uint128_t;
  static Entry make(std::uint64_t key, Index position) {
    return {static_cast<std::uint64_t>(position), key};
  }
  static std::uint64_t key(Entry entry) { return entry.hi; }
  static Index position(Entry entry) { return static_cast<Index>(entry.lo); }
};

// Sorts entries that are in order of position. Keys that lie close together take two stable passes
// of a radix sort, which beats comparisons on all but the widest vectors.
template <class Entries>
void sort_entries(std::span<typename Entries::Entry> entries) {
  constexpr int bits = 11;
  constexpr std::uint64_t digits = 1 << bits;
  // A larger bin would leave the cache.
  if (entries.size() < 2 * digits || entries.size() > 1 << 18) return sort_ascending(entries);
  std::uint64_t least = UINT64_MAX;
  std::uint64_t most = 0;
  std::array<std::array<std::uint32_t, digits>, 2> places = {};
  for (const auto entry : entries) {
    const std::uint64_t key = Entries::key(entry);
    least = std::min(least, key);
    most = std::max(most, key);
    ++places[0][key % digits];
    ++places[1][(key >> bits) % digits];
  }
  if ((least ^ most) >> 2 * bits != 0) return sort_ascending(entries);
  for (auto& counts : places) std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), 0U);
  const auto spare = uninitialised_array<typename Entries::Entry>(entries.size());
  for (const auto entry : entries) spare[places[0][Entries::key(entry) % digits]++] = entry;
  for (const auto entry : std::span(spare.get(), entries.size()))
    entries[places[1][(Entries::key(entry) >> bits) % digits]++] = entry;
}

template <class Key, class Entries>
class SliceRanker {
 public:
  explicit SliceRanker(const RankdataProblem& problem)
      : problem_(problem),
        slices_(problem.x.shape(), problem.axis),
        entries_(uninitialised_array<Entry>(slices_.length)) {}

  void sort(Index slice) {
    slice_ = slice;
    starts_ = fill_bins(Keys(problem_.x, slices_, slice));
    for_each_index(bin_count(), [&](Index bin) { sort_entries<Entries>(bin_at(bin)); });
  }

  // Writes the ranks of the slice last sorted.
  void write(Tensor& ranks) const {
    std::vector<Index> before = starts_;
    if (problem_.method == RankMethod::dense) {
      for_each_index(bin_count() - 1,
                     [&](Index bin) { before[bin + 1] = count_distinct(bin_at(bin)); });
      std::partial_sum(before.begin(), before.end(), before.begin());
    }
    const bool poisoned = problem_.nan_policy == NanPolicy::propagate &&
                          Entries::key(entries_[slices_.length - 1]) == Keys::nan;
    std::byte* out = ranks.bytes().data() + slices_.flat(slice_, 0) * sizeof(double);
    for_each_index(bin_count(),
                   [&](Index bin) { write_bin(bin_at(bin), before[bin], poisoned, out); });
  }

 private:
  using Keys = OrderKeys<Key>;
  using Entry = typename Entries::Entry;

  Index bin_count() const { return std::ssize(starts_) - 1; }
  std::span<Entry> bin_at(Index bin) const {
    return {entries_.get() + starts_[bin], entries_.get() + starts_[bin + 1]};
  }

  // Groups the entries into bins of rising keys, which sort within the cache and in parallel. Equal
  // values share a bin. Returns where each bin starts, and then the end.
  std::vector<Index> fill_bins(const Keys& keys) {
    const auto make = [](Index position, Key key) {
      return Entries::make(key == Keys::positive_zero - 1 ? Keys::positive_zero : key, position);
    };
    if (keys.size() < long_slice) {
      keys.visit(0, keys.size(), [&](Index i, Key key) { entries_[i] = make(i, key); });
      return {0, keys.size()};
    }
    const KeyBuckets<Key> buckets(keys);
    const Index bin_size = std::max(Index{1} << 15, keys.size() / 1024);
    typename KeyBuckets<Key>::Bins bins(buckets.count);
    std::vector<Index> starts = {0};
    for (Index bucket = 0; bucket < buckets.count; ++bucket) {
      const bool parts_the_zeros = bucket == buckets.bucket_of(Keys::positive_zero);
      if (buckets.first_rank(bucket) - starts.back() >= bin_size && !parts_the_zeros)
        starts.push_back(buckets.first_rank(bucket));
      bins[bucket] = starts.size() - 1;
    }
    buckets.gather(bins, std::ssize(starts), entries_.get(), make);
    starts.push_back(keys.size());
    return starts;
  }

  static bool starts_run(std::span<const Entry> sorted, Index i) {
    return i == 0 || Entries::key(sorted[i]) != Entries::key(sorted[i - 1]);
  }

  static Index count_distinct(std::span<const Entry> sorted) {
    Index distinct = 0;
    for (Index i = 0; i < std::ssize(sorted); ++i) distinct += starts_run(sorted, i) ? 1 : 0;
    return distinct;
  }

  // Twice each entry's rank within its bin. Ties are unpredictable, so no loop branches on them.
  std::vector<Index> doubled_ranks(std::span<const Entry> sorted) const {
    const RankMethod method = problem_.method;
    const Index size = std::ssize(sorted);
    const Index share = method == RankMethod::average ? 1 : 2;
    std::vector<Index> doubled(size);
    if (method == RankMethod::ordinal)
      for (Index i = 0; i < size; ++i) doubled[i] = 2 * (i + 1);
    if (method == RankMethod::dense)
      for (Index i = 0, distinct = 0; i < size; ++i) {
        distinct += starts_run(sorted, i) ? 1 : 0;
        doubled[i] = 2 * distinct;
      }
    if (method == RankMethod::min || method == RankMethod::average)
      for (Index i = 0, first = 0; i < size; ++i) {
        first = std::max(first, i * Index{starts_run(sorted, i)});
        doubled[i] = share * (first + 1);
      }
    if (method == RankMethod::max || method == RankMethod::average)
      for (Index i = size - 1, end = size; i >= 0; --i) {
        doubled[i] += share * end;
        end = std::min(end, i + size * Index{!starts_run(sorted, i)});
      }
    return doubled;
  }

  void write_bin(std::span<const Entry> sorted, Index ranks_before, bool poisoned,
                 std::byte* out) const {
    const std::vector<Index> doubled = doubled_ranks(sorted);
    const Index size = std::ssize(sorted);
    const auto place_of = [&, step = slices_.inner * sizeof(double)](Index i) {
      return out + Entries::position(sorted[i]) * step;
    };
    for (Index i = 0; i < size; ++i) {
      __builtin_prefetch(place_of(std::min(i + 32, size - 1)), 1);
      const double rank = poisoned || Entries::key(sorted[i]) == Keys::nan
                              ? std::numeric_limits<double>::quiet_NaN()
                              : 0.5 * static_cast<double>(2 * ranks_before + doubled[i]);
      std::memcpy(place_of(i), &rank, sizeof rank);
    }
  }

  const RankdataProblem& problem_;
  Slices slices_;
  std::unique_ptr<Entry[]> entries_;
  Index slice_ = 0;
  std::vector<Index> starts_;
};

template <class Key, class Entries>
Tensor rank_slices(const RankdataProblem& problem, const Slices& slices) {
  Tensor ranks;
  const auto allocate = [&] { ranks = Tensor(DType::f64, problem.x.shape()); };
  if (slices.count() == 1 && slices.length >= long_slice) {
    // One thread clears the result while the others start on the sort.
    SliceRanker<Key, Entries> ranker(problem);
    run_both(slices.length, [&] { ranker.sort(0); }, allocate);
    ranker.write(ranks);
    return ranks;
  }
  allocate();
  for_each_block(slices.count(), divide_up(1 << 14, slices.length), [&](Index first, Index end) {
    SliceRanker<Key, Entries> ranker(problem);
    for (Index slice = first; slice < end; ++slice) {
      ranker.sort(slice);
      ranker.write(ranks);
    }
  });
  return ranks;
}

}  // namespace

TrueTensor rankdata(const RankdataProblem& problem) {
  const Shape shape = validate(problem);
  if (problem.x.size() == 0) return {Tensor(DType::f64, shape)};
  const Slices slices(shape, problem.axis);
  if (problem.x.dtype() == DType::f64)
    return {rank_slices<std::uint64_t, WideEntries>(problem, slices)};
  if (slices.length > Index{1} << 32)
    return {rank_slices<std::uint32_t, WideEntries>(problem, slices)};
  return {rank_slices<std::uint32_t, NarrowEntries>(problem, slices)};
}

}  // namespace lastbit
