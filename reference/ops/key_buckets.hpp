#pragma once

#include <algorithm>
#include <numeric>
#include <utility>

#include "reference/exact/parallel.hpp"
#include "reference/ops/order_keys.hpp"

namespace lastbit {

// Slices from this length up repay the cost of their buckets.
inline constexpr Index long_slice = Index{1} << 17;

// Bins are too many for the processor to follow each one by itself.
inline void prefetch_next_line(const void* place) {
  __builtin_prefetch(static_cast<const char*>(place) + 64);
}

// Splits a long slice by the leading bits of its keys, in two parallel passes: one counts the keys
// in each bucket, and the other gathers them.
template <class Key>
class KeyBuckets {
 public:
  static constexpr int bits = 16;
  static constexpr Index count = Index{1} << bits;
  // The bin of each bucket, or `skipped`.
  using Bins = std::vector<std::uint16_t>;
  static constexpr std::uint16_t skipped = count - 1;

  explicit KeyBuckets(const OrderKeys<Key>& keys)
      : keys_(keys),
        part_size_(std::clamp(divide_up(keys.size(), 8), Index{1} << 19, Index{1} << 31)),
        sizes_(divide_up(keys.size(), part_size_)) {
    for_each_block(keys.size(), part_size_, [&](Index first, Index end) {
      Sizes sizes(count);
      keys.visit(first, end, [&](Index, Key key) { ++sizes[bucket_of(key)]; });
      sizes_[first / part_size_] = std::move(sizes);
    });
    for_each_block(count, count / 8, [&](Index first, Index end) {
      for (const Sizes& sizes : sizes_)
        std::transform(&sizes[first], sizes.data() + end, &first_ranks_[first + 1],
                       &first_ranks_[first + 1], std::plus());
    });
    std::partial_sum(first_ranks_.begin(), first_ranks_.end(), first_ranks_.begin());
  }

  static Index bucket_of(Key key) { return key >> (OrderKeys<Key>::bits - bits); }
  // How many keys lie in the buckets before this one.
  Index first_rank(Index bucket) const { return first_ranks_[bucket]; }
  Index bucket_at(Index rank) const {
    return std::ranges::upper_bound(first_ranks_, rank) - first_ranks_.begin() - 1;
  }
  // The last bucket holds the NaNs and nothing else.
  Index numbers() const { return first_rank(count - 1); }

  // Writes make(position, key) to `out` for each key that has a bin, one bin after another.
  template <class Item, class Make>
  void gather(const Bins& bins, Index bin_count, Item* out, Make make) const {
    for_each_place(bins, bin_count, [=](Index position, Key key, Index, Index place) {
      prefetch_next_line(out + place);
      out[place] = make(position, key);
    });
  }

  // Calls use(position, key, bin, place) for each key that has a bin, where gather() puts it.
  template <class Use>
  void for_each_place(const Bins& bins, Index bin_count, Use use) const {
    // Where each part writes its next item of each bin.
    std::vector<std::vector<Index>> places(sizes_.size(), std::vector<Index>(bin_count));
    for (Index bucket = 0; bucket < count; ++bucket)
      if (bins[bucket] != skipped && first_rank(bucket) < first_rank(bucket + 1))
        for (std::size_t part = 0; part < places.size(); ++part)
          places[part][bins[bucket]] += sizes_[part][bucket];
    for (Index bin = 0, total = 0; bin < bin_count; ++bin)
      for (std::vector<Index>& place : places) total += std::exchange(place[bin], total);

    for_each_block(keys_.size(), part_size_, [&](Index first, Index end) {
      // A copy, so that two threads never count in one cache line.
      std::vector<Index> next = places[first / part_size_];
      keys_.visit(first, end, [=, bin_of = bins.data(), place = next.data()](Index i, Key key) {
        if (const std::uint16_t bin = bin_of[bucket_of(key)]; bin != skipped)
          use(i, key, bin, place[bin]++);
      });
    });
  }

 private:
  using Sizes = std::vector<std::uint32_t>;  // by bucket

  OrderKeys<Key> keys_;
  Index part_size_;
  std::vector<Sizes> sizes_;  // by part
  std::vector<Index> first_ranks_ = std::vector<Index>(count + 1);
};

}  // namespace lastbit
