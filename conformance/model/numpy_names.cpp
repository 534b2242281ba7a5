#include "conformance/model/numpy_names.hpp"

#include <fmt/core.h>

#include "reference/core/format.hpp"

namespace lastbit {

std::string numpy_name(DType type) {
  const DTypeTraits& traits = traits_of(type);
  if (traits.encoding == Encoding::boolean) return "bool";
  if (!is_float(type))
    return fmt::format("{}{}", is_signed_integer(type) ? "int" : "uint", traits.bits);
  if (traits.bits > 8) return fmt::format("{}float{}", traits.npy.empty() ? "b" : "", traits.bits);
  // ml_dtypes' endings: "fn" for no infinity, and "u" for no sign. Our fnuz names have theirs.
  const Specials specials = format_of(type).specials;
  const bool finite = specials == Specials::nan_only || specials == Specials::none;
  return fmt::format("float{}_{}{}", traits.bits, traits.name,
                     specials == Specials::exponent_only ? "fnu"
                     : finite                            ? "fn"
                                                         : "");
}

}  // namespace lastbit
