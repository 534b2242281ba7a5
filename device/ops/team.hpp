// A thread's part in its team.
#pragma once

#include "device/ops/teams.hpp"
#include "device/runtime/dialect.hpp"

namespace lastbit::device {

template <class T>
struct TeamShared {
  T of_warp[Teams::threads / 32];
};

struct Team {
  int64_t row;
  int lane, lanes;
  int64_t length;  // 0 past the last row

  LASTBIT_DEVICE Team(const Teams& teams, int64_t block, int64_t row_length)
      : row(block * (Teams::threads / teams.lanes) + thread_index() / teams.lanes),
        lane(thread_index() % teams.lanes),
        lanes(teams.lanes),
        length(row < teams.count ? row_length : 0) {}

  // Calls visit(i) for each of this thread's places in the row.
  template <class Visit>
  LASTBIT_DEVICE void for_each(Visit visit) const {
    LASTBIT_KEEP_LOOP
    for (int64_t i = lane; i < length; i += lanes) visit(i);
  }

  // Gives every lane the same bits, if `join` commutes. Every thread of the block must call it.
  template <class T, class Join>
  LASTBIT_DEVICE T reduce(T value, TeamShared<T>& shared, Join join) const {
    LASTBIT_KEEP_LOOP
    for (int distance = 1; distance < smaller(lanes, warp_size()); distance *= 2)
      value = join(value, shuffle(value, lane_index() ^ distance));
    if (lanes <= warp_size()) return value;
    barrier();
    if (lane_index() == 0) shared.of_warp[thread_index() / warp_size()] = value;
    barrier();
    const int first = (thread_index() - lane) / warp_size();
    value = shared.of_warp[first];
    LASTBIT_KEEP_LOOP
    for (int warp = 1; warp < lanes / warp_size(); ++warp)
      value = join(value, shared.of_warp[first + warp]);
    return value;
  }

  template <class T>
  LASTBIT_DEVICE T sum(T value, TeamShared<T>& shared) const {
    return reduce(value, shared, [](T a, T b) { return a + b; });
  }

  template <class T>
  LASTBIT_DEVICE T largest(T value, TeamShared<T>& shared) const {
    return reduce(value, shared, [](T a, T b) { return larger(a, b); });
  }
};

}  // namespace lastbit::device
