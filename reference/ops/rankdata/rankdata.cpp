#include "reference/ops/rankdata/rankdata.hpp"

#include <algorithm>
#include <array>
#include <numeric>
#include <optional>
#include <utility>

#include "reference/core/memory.hpp"
#include "reference/core/vectorised.hpp"
#include "reference/ops/key_buckets.hpp"
#include "reference/ops/sort.hpp"

namespace lastbit {
namespace {

// An entry holds a key above its position, so that one sort also puts ties in order. A slot
// holds a key, or twice a rank.
struct NarrowEntries {
  using Slot = std::uint32_t;
  using Entry = std::uint64_t;
  static Entry make(std::uint64_t key, Index position) { return key << 32 | position; }
  static std::uint64_t key(Entry entry) { return entry >> 32; }
  static Index position(Entry entry) { return static_cast<std::uint32_t>(entry); }
};

struct WideEntries {
  using Slot = std::uint64_t;
  using Entry = hwy::uint128_t;
  static Entry make(std::uint64_t key, Index position) {
    return {static_cast<std::uint64_t>(position), key};
  }
  static std::uint64_t key(Entry entry) { return entry.hi; }
  static Index position(Entry entry) { return static_cast<Index>(entry.lo); }
};

template <class Slot>
LASTBIT_VECTORISED std::pair<Slot, Slot> range_of(std::span<const Slot> keys) {
  Slot least = keys[0];
  Slot most = least;
  for (const Slot key : keys) {
    least = std::min(least, key);
    most = std::max(most, key);
  }
  return {least, most};
}

// Keys that lie close together take two stable passes of a radix sort, which beats comparisons.
template <class Entries>
bool sort_by_digits(std::span<const typename Entries::Slot> keys, typename Entries::Entry* sorted,
                    std::uint64_t least_xor_most) {
  constexpr int bits = 11;
  constexpr std::uint64_t digits = 1 << bits;
  // A larger bin would leave the cache.
  if (keys.size() < 2 * digits || keys.size() > 1 << 18) return false;
  if (least_xor_most >> 2 * bits != 0) return false;
  std::array<std::array<std::uint32_t, digits>, 2> places = {};
#pragma GCC unroll 4
  for (const auto key : keys) {
    ++places[0][key % digits];
    ++places[1][(key >> bits) % digits];
  }
  for (auto& counts : places) std::exclusive_scan(counts.begin(), counts.end(), counts.begin(), 0U);
  const auto spare = uninitialised_array<typename Entries::Entry>(keys.size());
  Index position = 0;
#pragma GCC unroll 4
  for (const auto key : keys) spare[places[0][key % digits]++] = Entries::make(key, position++);
#pragma GCC unroll 4
  for (const auto entry : std::span(spare.get(), keys.size()))
    sorted[places[1][(Entries::key(entry) >> bits) % digits]++] = entry;
  return true;
}

// Ties are unpredictable, so no loop branches on them.
template <class Entries>
Index rank_by_sorting(std::span<typename Entries::Slot> slots, RankMethod method,
                      std::uint64_t least_xor_most) {
  using Slot = typename Entries::Slot;
  const Index size = std::ssize(slots);
  // An entry at each end, which ties with no neighbour, spares the loops a test.
  const auto storage = uninitialised_array<typename Entries::Entry>(size + 2);
  auto* const sorted = storage.get() + 1;
  if (!sort_by_digits<Entries>(slots, sorted, least_xor_most)) {
    for (Index i = 0; i < size; ++i) sorted[i] = Entries::make(slots[i], i);
    sort_ascending(std::span(sorted, size));
  }
  sorted[-1] = Entries::make(Entries::key(sorted[0]) ^ 1, 0);
  sorted[size] = Entries::make(Entries::key(sorted[size - 1]) ^ 1, 0);
  const auto slot_of = [=](Index i) -> Slot& { return slots[Entries::position(sorted[i])]; };
  // `tied` if entry i has the key of the one before, and otherwise `untied`.
  const auto if_tied = [=](Index i, Index tied, Index untied) {
    return __builtin_expect_with_probability(Entries::key(sorted[i]) == Entries::key(sorted[i - 1]),
                                             1, 0.5)
               ? tied
               : untied;
  };

  Index distinct = 0;
  if (method == RankMethod::ordinal)
    for (Index i = 0; i < size; ++i) slot_of(i) = 2 * (i + 1);
  if (method == RankMethod::dense)
    for (Index i = 0; i < size; ++i) slot_of(i) = 2 * (distinct += if_tied(i, 0, 1));
  const bool averages = method == RankMethod::average;
  if (method == RankMethod::min || averages)
    for (Index i = 0, least = 0; i < size; ++i) {
      least = if_tied(i, least, i + 1);
      slot_of(i) = averages ? least : 2 * least;
    }
  if (method == RankMethod::max || averages)
    for (Index i = size, most = 0; i > 0; --i) {
      most = if_tied(i, most, i);
      slot_of(i - 1) = averages ? slot_of(i - 1) + most : 2 * most;
    }
  return method == RankMethod::dense ? distinct : size;
}

template <class Slot>
Index rank_by_counting(std::span<Slot> slots, RankMethod method, Slot least, Slot most) {
  std::vector<Slot> by_key(most - least + 1);
  for (const Slot key : slots) ++by_key[key - least];
  // An average is the sum of the least and the greatest rank, and the others are twice one of them.
  const Slot greatest_share = method == RankMethod::max ? 2 : method == RankMethod::average ? 1 : 0;
  Slot before = 0;
  for (Slot& entry : by_key) {
    const Slot ranks = method == RankMethod::dense ? std::min<Slot>(entry, 1) : entry;
    entry = 2 * (before + 1) + greatest_share * (ranks - 1);
    before += ranks;
  }
  const Slot step = method == RankMethod::ordinal ? 2 : 0;
  for (Slot& slot : slots) {
    Slot& next = by_key[slot - least];
    slot = std::exchange(next, next + step);
  }
  return static_cast<Index>(before);
}

// Replaces each key of a bin by twice its rank in that bin, and returns the number of ranks that
// the bin takes up.
template <class Entries>
Index rank_in_place(std::span<typename Entries::Slot> slots, RankMethod method) {
  if (slots.empty()) return 0;
  const auto [least, most] = range_of<typename Entries::Slot>(slots);
  if (most - least < std::min<std::size_t>(4 * slots.size(), 1 << 20))
    return rank_by_counting(slots, method, least, most);
  return rank_by_sorting<Entries>(slots, method, least ^ most);
}

template <class Key, class Entries>
class SliceRanker {
 public:
  SliceRanker(const RankdataProblem& problem, const Slices& slices, Index slice)
      : problem_(problem),
        keys_(problem.x, slices, slice),
        first_(slices.flat(slice, 0)),
        stride_(slices.inner),
        slots_(uninitialised_array<Slot>(slices.length)) {}

  void rank() {
    const std::vector<Index> starts = keys_.size() < long_slice ? fill_two_bins() : fill_bins();
    ranks_before_.resize(starts.size());
    for_each_index(std::ssize(starts) - 1, [&](Index bin) {
      ranks_before_[bin + 1] = static_cast<double>(rank_in_place<Entries>(
          {slots_.get() + starts[bin], slots_.get() + starts[bin + 1]}, problem_.method));
    });
    std::partial_sum(ranks_before_.begin(), ranks_before_.end(), ranks_before_.begin());
    const bool poisoned =
        problem_.nan_policy == NanPolicy::propagate && starts.back() < keys_.size();
    std::fill(poisoned ? ranks_before_.begin() : ranks_before_.end() - 1, ranks_before_.end(),
              std::numeric_limits<double>::quiet_NaN());
  }

  // Each bin is still in order of position, so this reads and writes memory in order.
  void write(Tensor& ranks) const {
    const auto put = [out = ranks.bytes().data() + first_ * sizeof(double),
                      step = stride_ * sizeof(double), slots = slots_.get(),
                      before = ranks_before_.data()](Index position, Key, Index bin, Index place) {
      prefetch_next_line(slots + place);
      const double rank = before[bin] + 0.5 * static_cast<double>(slots[place]);
      std::memcpy(out + position * step, &rank, sizeof rank);
    };
    if (buckets_) return buckets_->for_each_place(bins_, std::ssize(ranks_before_), put);
    Index place = 0;
    keys_.visit(0, keys_.size(), [&](Index i, Key key) {
      key == Keys::nan ? put(i, key, 1, place) : put(i, key, 0, place++);
    });
  }

 private:
  using Keys = OrderKeys<Key>;
  using Slot = typename Entries::Slot;

  static Slot slot_of(Key key) {
    return key == Keys::positive_zero - 1 ? Keys::positive_zero : key;
  }

  // These two group the keys into bins, and return where each starts. The last bin is the NaNs'.
  std::vector<Index> fill_two_bins() {
    Index numbers = 0;
    keys_.visit(0, keys_.size(), [&](Index, Key key) {
      slots_[numbers] = slot_of(key);
      numbers += key == Keys::nan ? 0 : 1;
    });
    return {0, numbers};
  }

  // These bins sort within the cache and in parallel. Equal values share one.
  std::vector<Index> fill_bins() {
    const KeyBuckets<Key>& buckets = buckets_.emplace(keys_);
    const Index bin_size = std::max(Index{1} << 15, keys_.size() / 1024);
    bins_.resize(buckets.count);
    std::vector<Index> starts = {0};
    for (Index bucket = 0; bucket < buckets.count; ++bucket) {
      const bool full = buckets.first_rank(bucket) - starts.back() >= bin_size;
      const bool parts_the_zeros = bucket == buckets.bucket_of(Keys::positive_zero);
      if ((full && !parts_the_zeros) || bucket == buckets.bucket_of(Keys::nan))
        starts.push_back(buckets.first_rank(bucket));
      bins_[bucket] = starts.size() - 1;
    }
    buckets.gather(bins_, std::ssize(starts), slots_.get(),
                   [](Index, Key key) { return slot_of(key); });
    return starts;
  }

  const RankdataProblem& problem_;
  Keys keys_;
  Index first_;
  Index stride_;
  std::unique_ptr<Slot[]> slots_;           // keys, and then doubled ranks
  std::optional<KeyBuckets<Key>> buckets_;  // of a long slice
  typename KeyBuckets<Key>::Bins bins_;
  std::vector<double> ranks_before_;  // by bin; NaN makes its ranks NaN
};

template <class Key, class Entries>
Tensor rank_slices(const RankdataProblem& problem, const Slices& slices) {
  Tensor ranks;
  const auto allocate = [&] { ranks = Tensor(DType::f64, problem.x.shape()); };
  if (slices.count() == 1 && slices.length >= long_slice) {
    // One thread clears the result while the others start on the sort.
    SliceRanker<Key, Entries> ranker(problem, slices, 0);
    run_both(slices.length, [&] { ranker.rank(); }, allocate);
    ranker.write(ranks);
    return ranks;
  }
  allocate();
  for_each_block(slices.count(), divide_up(1 << 14, slices.length), [&](Index first, Index end) {
    for (Index slice = first; slice < end; ++slice) {
      SliceRanker<Key, Entries> ranker(problem, slices, slice);
      ranker.rank();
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
  if (slices.length >= Index{1} << 31)
    return {rank_slices<std::uint32_t, WideEntries>(problem, slices)};
  return {rank_slices<std::uint32_t, NarrowEntries>(problem, slices)};
}

}  // namespace lastbit
