#pragma once

#include "conformance/generate/needs.hpp"

// The ways in which people quantise a GEMM's operands. A form's option `recipe` names one.

namespace lastbit {

struct Scaling {
  // Rows and columns, with -1 for a whole axis. Zeros mean that there is no scale.
  std::array<Index, 2> block = {};
  std::optional<DType> type = DType::f32;  // otherwise a's
  bool global = false;

  bool exists() const { return block[0] != 0; }
};

struct GemmRecipe {
  std::string_view name;
  std::vector<DType> formats;  // of a
  Scaling a;
  Scaling b;
  std::optional<DType> b_format;  // otherwise a's, or its sibling's if `mixed`
  Index b_bits = 8;
  bool mixed = false;

  DType format_of_b(DType of_a) const;
};

// Those for an `a` of that format, the commonest first.
std::vector<const GemmRecipe*> recipes_for(DType format);
const GemmRecipe& recipe_in(const Form& form);
// The values of the parameters that a recipe decides.
Params params_of(const GemmRecipe& recipe);

// See Operation::legalise and Operation::inputs_brought.
void legalise_recipe(DType format, Form& form);
Names inputs_of_recipe(std::string_view option, const ParamValue& value);

}  // namespace lastbit
