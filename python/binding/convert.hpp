#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <cstring>

#include "conformance/model/case.hpp"
#include "conformance/model/names.hpp"
#include "reference/core/error.hpp"

// What crosses between Python and the core.

namespace lastbit::binding {

namespace nb = nanobind;
using Strings = std::vector<std::string>;

template <class T = std::string>
T field(nb::handle object, const char* name) {
  return nb::cast<T>(object.attr(name));
}

// Tensors cross as {name: (type, shape, row-major bytes)}, with a byte for each FP4 element.
inline Tensors tensors_from(nb::handle packed) {
  Tensors tensors;
  for (const auto& [name, entry] : nb::cast<nb::dict>(packed)) {
    Tensor tensor(enum_named<DType>("type", nb::cast<std::string>(entry[0]), dtype_names),
                  nb::cast<Shape>(entry[1]));
    const auto bytes = nb::cast<nb::bytes>(entry[2]);
    if (bytes.size() != tensor.bytes().size())
      reject("{} bytes do not fill the shape {}", bytes.size(), to_string(tensor.shape()));
    if (bytes.size() > 0) std::memcpy(tensor.bytes().data(), bytes.data(), bytes.size());
    tensors[nb::cast<std::string>(name)] = std::move(tensor);
  }
  return tensors;
}

inline nb::dict for_python(const Tensors& tensors) {
  nb::dict result;
  for (const auto& [name, tensor] : tensors)
    result[name.c_str()] = nb::make_tuple(std::string(name_of(tensor.dtype())), tensor.shape(),
                                          nb::bytes(tensor.bytes().data(), tensor.bytes().size()));
  return result;
}

// The core copies and drops back ends on threads that do not hold the GIL.
using SharedObject = std::shared_ptr<nb::object>;
inline SharedObject shared(nb::handle object) {
  return {new nb::object(nb::borrow(object)), [](nb::object* held) {
            const nb::gil_scoped_acquire gil;
            delete held;
          }};
}

}  // namespace lastbit::binding
