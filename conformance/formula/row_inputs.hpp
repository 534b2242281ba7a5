#pragma once

#include "conformance/formula/row_values.hpp"

// Builds the inputs of any operation that works along rows, from its signature. Beside its
// parameters, such a form has these options:
//   <an optional input>  none, its format, or "given" if it shares the first input's
//   rank                 2 or 4, if the first input has any number of axes
//   indices              the type of the index tensors

namespace lastbit {

// Every value of each of those options, the usual one first.
std::map<std::string, std::vector<ParamValue>, std::less<>> row_options(const Operation& operation,
                                                                        DType format);

// The design fills the first input, and those that share its type. Other floats get values of mixed
// size, and indices get the row's greatest element, its ends and random places. An input with a
// length that the form does not give has 0 there, until the operation's `finish_inputs` replaces
// it.
Tensors row_inputs(Random& random, const Operation& operation, DType format, const Form& form,
                   RowDesign design);

}  // namespace lastbit
