#pragma once

#include <cmath>
#include <optional>

#include "conformance/io/files.hpp"
#include "conformance/model/backend_info.hpp"
#include "conformance/model/json.hpp"
#include "conformance/model/names.hpp"
#include "conformance/model/result.hpp"

// A record lists its fields once, in a function `fields(io, record)`, for reading and for writing.

namespace lastbit {

constexpr std::span<const std::string_view> names_of(DType) { return dtype_names; }
constexpr std::span<const std::string_view> names_of(Kind) { return kind_names; }
constexpr std::span<const std::string_view> names_of(Status) { return status_names; }

template <class T>
concept Scalar = std::is_integral_v<T> || std::is_same_v<T, std::string>;

class JsonWriter {
 public:
  template <class T>
  void operator()(const char* key, const T& value) {
    object_[key] = write(value);
  }
  // Left out where it is empty or zero, to keep large reports small.
  template <class T>
  void sparse(const char* key, const T& value) {
    Json written = write(value);
    if (written != write(T{})) object_[key] = std::move(written);
  }

  // JSON has no NaN or infinity, so those are the strings "nan", "inf" and "-inf".
  template <class T>
  static Json write(const T& value) {
    if constexpr (Scalar<T>) {
      return value;
    } else if constexpr (std::is_same_v<T, double>) {
      if (std::isfinite(value)) return value;
      return std::isnan(value) ? "nan" : value > 0 ? "inf" : "-inf";
    } else if constexpr (std::is_enum_v<T>) {
      return names_of(value)[static_cast<std::size_t>(value)];
    } else if constexpr (requires { value.has_value(); }) {
      return value ? write(*value) : Json();
    } else if constexpr (requires { typename T::mapped_type; }) {
      Json object = Json::object();
      for (const auto& [key, item] : value)
        object[write(key).template get<std::string>()] = write(item);
      return object;
    } else if constexpr (std::ranges::range<T>) {
      Json array = Json::array();
      for (const auto& item : value) array.push_back(write(item));
      return array;
    } else {
      JsonWriter writer;
      fields(writer, const_cast<T&>(value));
      return std::move(writer.object_);
    }
  }

 private:
  Json object_ = Json::object();
};

// Throws InputError with the path to a field that is missing or has the wrong type.
class JsonReader {
 public:
  template <class T>
  void operator()(const char* key, T& value) {
    if (!object_.contains(key)) reject("'{}' is missing", key);
    sparse(key, value);
  }
  template <class T>
  void sparse(const char* key, T& value) {
    if (object_.contains(key)) naming(key, [&] { read(object_[key], value); });
  }

  template <class T>
  static void read(const Json& json, T& value) {
    const auto expect = [&](bool fits, const char* what) {
      if (!fits) reject("must be {}, not {}", what, excerpt(json));
    };
    if constexpr (std::is_same_v<T, bool>) {
      expect(json.is_boolean(), "true or false");
      value = json.get<bool>();
    } else if constexpr (Scalar<T>) {
      expect(std::is_integral_v<T> ? json.is_number_integer() : json.is_string(),
             std::is_integral_v<T> ? "an integer" : "a string");
      value = json.get<T>();
    } else if constexpr (std::is_same_v<T, double>) {
      expect(json.is_number() || json == "nan" || json == "inf" || json == "-inf", "a number");
      value = json.is_number() ? json.get<double>() : std::stod(json.get<std::string>());
    } else if constexpr (std::is_enum_v<T>) {
      expect(json.is_string(), "a string");
      value = enum_named<T>("name", json.get<std::string>(), names_of(T{}));
    } else if constexpr (requires { value.has_value(); }) {
      if (!json.is_null()) read(json, value.emplace());
    } else if constexpr (requires { typename T::mapped_type; }) {
      expect(json.is_object(), "an object");
      for (const auto& item : json.items()) {
        typename T::key_type key = {};
        read(item.key(), key);
        read(item.value(), value[key]);
      }
    } else if constexpr (std::ranges::range<T>) {
      expect(json.is_array(), "a list");
      if constexpr (requires { value.resize(0); }) value.resize(json.size());
      expect(value.size() == json.size(), "a list of another length");
      for (std::size_t i = 0; i < value.size(); ++i) read(json[i], value[i]);
    } else {
      expect(json.is_object(), "an object");
      JsonReader reader(json);
      fields(reader, value);
    }
  }

 private:
  explicit JsonReader(const Json& object) : object_(object) {}
  const Json& object_;
};

template <class T>
T from_json_text(std::string_view text, std::string_view what) {
  T value = {};
  JsonReader::read(parse_json(text, what), value);
  return value;
}

// The records that both the report and the worker's messages hold.

void fields(auto& io, KernelInfo& kernel) {
  io("op", kernel.op);
  io("name", kernel.name);
  io.sparse("description", kernel.description);
  io.sparse("contract", kernel.contract);
  io.sparse("formats", kernel.formats);
  io.sparse("capturable", kernel.capturable);
  io.sparse("limits", kernel.limits);
  io.sparse("source", kernel.source);
}

void fields(auto& io, BackendInfo& backend) {
  io("name", backend.name);
  io("execution", backend.execution);
  io.sparse("unavailable", backend.unavailable);
  io.sparse("malformed", backend.malformed);
  io("device", backend.device);
  io("architecture", backend.architecture);
  io("driver", backend.driver);
  io("toolkit", backend.toolkit);
  io("compiler", backend.compiler);
  io("nan_detector", backend.nan_detector);
  io.sparse("notes", backend.notes);
  io.sparse("has_runtime", backend.has_runtime);
  io("kernels", backend.kernels);
  io.sparse("broken", backend.broken);
  io.sparse("libraries", backend.libraries);
}

void fields(auto& io, Element& element) {
  io("output", element.output);
  io("index", element.index);
  io("flat_index", element.flat);
  io("format", element.format);
  io("got", element.got);
  io("expected", element.expected);
  io.sparse("ulp", element.ulp);
  io.sparse("bound_ulp", element.bound_ulp);
}

void fields(auto& io, Finding& finding) {
  io("kind", finding.kind);
  io("message", finding.message);
  io.sparse("element", finding.element);
  io("fails", finding.fails);
}

}  // namespace lastbit
