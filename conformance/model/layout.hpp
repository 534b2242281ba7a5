#pragma once

#include "conformance/model/case.hpp"

namespace lastbit {

// Of one tensor of the case, when the runner uses `layout` for the whole.
Layout layout_of(const Case& problem, Layout layout, std::string_view tensor);

// In elements.
Shape strides_for(const Shape& shape, Layout layout);
// How many elements the first one lies past an aligned address.
inline Index misalignment_for(Layout layout) { return layout == Layout::unaligned ? 1 : 0; }

}  // namespace lastbit
