#pragma once

#include <functional>

#include "reference/core/tensor.hpp"

namespace lastbit {

constexpr Index divide_up(Index count, Index size) { return (count + size - 1) / size; }

// Calls body(first, end) on oneTBB's threads for each block of [0, count). Every block but the last
// has `block_size` elements, so results do not depend on the number of threads.
void for_each_block(Index count, Index block_size, const std::function<void(Index, Index)>& body);

// The same, one index at a time.
void for_each_index(Index count, const std::function<void(Index)>& body);

// Runs two jobs on that many elements: side by side, unless they are too few to repay a thread.
void run_both(Index elements, const std::function<void()>& first,
              const std::function<void()>& second);

}  // namespace lastbit
