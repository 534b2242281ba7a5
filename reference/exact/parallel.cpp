#include "reference/exact/parallel.hpp"

#include <oneapi/tbb/parallel_for.h>
#include <oneapi/tbb/task_arena.h>

#include <algorithm>

namespace lastbit {

void for_each_index(Index count, const std::function<void(Index)>& body) {
  if (count == 1) return body(0);
  // A waiting thread must not start outer work, which would hold a second set of buffers.
  if (count > 1) tbb::this_task_arena::isolate([&] { tbb::parallel_for(Index{0}, count, body); });
}

void for_each_block(Index count, Index block_size, const std::function<void(Index, Index)>& body) {
  for_each_index(divide_up(count, block_size), [&](Index block) {
    body(block * block_size, std::min(count, (block + 1) * block_size));
  });
}

void run_both(Index elements, const std::function<void()>& first,
              const std::function<void()>& second) {
  if (elements >= Index{1} << 17)
    return for_each_index(2, [&](Index job) { job == 0 ? first() : second(); });
  first();
  second();
}

}  // namespace lastbit
