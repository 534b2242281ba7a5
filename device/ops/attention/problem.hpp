// Reads the part of a call that attention and its backward pass have in common.
#pragma once

#include "device/ops/attention/attention.hpp"
#include "device/runtime/call.hpp"

namespace lastbit::device {

// With one split. Declines what no attention kernel can do.
Attention attention_of(const lastbit_call& call);

// A tensor that is laid out like q, k or v, with the axes of Attention's views.
View<4> heads_view(const lastbit_call& call, const char* name);

// Room for `splits` times `width` numbers of the compute format, for each row of q.
View<4> take_for_rows(const Attention& job, int64_t splits, int64_t width, Workspace& workspace);

}  // namespace lastbit::device
