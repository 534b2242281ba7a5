#pragma once

#include <functional>
#include <optional>

#include "conformance/contract/contract.hpp"
#include "conformance/judge/allowance.hpp"
#include "conformance/model/params.hpp"
#include "conformance/ops/region.hpp"

namespace lastbit {

class Suite;

struct OutputSpec {
  std::string name;
  DType dtype;
  Shape shape;
  bool optional = false;
  // The narrowest format in which a result is judged as it stands; otherwise `dtype`.
  std::optional<DType> narrowest;
  bool by_value = false;  // any float or integer type will do
};

// A case with other values in some of its rows, and the outputs that may not notice.
struct Variation {
  Case changed;
  std::function<bool(std::string_view output, Index flat)> is_kept;
};

// Everything that the harness knows of one operation.
struct Operation {
  std::string_view name;
  std::vector<DType> formats;  // of the first input, in generated cases
  Names required_inputs;
  Names optional_inputs;
  std::vector<ParamSpec> params;

  // Throws InputError if the inputs do not fit together.
  std::vector<OutputSpec> (*outputs)(const Case&);
  Truth (*truth)(const Case&);
  // The truth under the contract's conventions, where that is another. May be null.
  std::optional<Truth> (*conventional_truth)(const Case&, const Contract&);
  Allowances (*allow)(const Case&, const Truth&, const Contract&);
  void (*design)(Suite&);
  Variation (*vary)(const Case&);
  // The case cut down to its first row or batch, whose outputs start the whole case's. May be null.
  Case (*first_alone)(const Case&);
  // The inputs that decide one output element, as lines of text.
  std::string (*explain)(const Case&, std::string_view output, Index flat);
  // How a large y may be cut, and the inputs that give just one region of it. Both may be null.
  Cutting (*cutting)(const Case&);
  Tensors (*inputs_for)(const Case&, const Region&);
};

const std::vector<Operation>& operations();
// Throws InputError for an unknown name.
const Operation& operation_named(std::string_view name);

// Fills in the default parameters. Throws InputError, naming the cause, if the case is not valid.
void complete(Case& problem);

DType first_format(const Case& problem);
std::vector<OutputSpec> outputs_of(const Case& problem);
Truth truth_of(const Case& problem);

// The tensor's first elements, with its leading `axes` axes cut to a size of at most 1.
Tensor leading_part(const Tensor& tensor, int axes);

// A truth with the one output "y".
Truth only_y(TrueTensor y);

}  // namespace lastbit
