#pragma once

#include "conformance/ops/attention/designs.hpp"

// A design fills dense tensors. This gives them a form's newer features, so that a kernel which
// needs one still gets every design.

namespace lastbit {

// The values of each of those options, with the one that leaves it out first.
decltype(Needs::options) serving_options(DType dtype, bool backward);
// Operation::inputs_brought and is_impossible.
Names brought_by_attention_option(std::string_view option, const ParamValue& value);
bool is_impossible_attention(const Form& form);

// The inputs of the case. A draft with `dy` is one of the backward pass. If it is `harmless`, its
// stored y and lse are not worked out.
Tensors serve(Random& random, AttentionDraft draft, const Form& form, bool harmless);

}  // namespace lastbit
