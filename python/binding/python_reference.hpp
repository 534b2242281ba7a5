#pragma once

#include "conformance/generate/suite.hpp"
#include "conformance/trial/session.hpp"
#include "python/binding/convert.hpp"

namespace lastbit::binding {

// Wraps a lastbit._like.cases.Cases.
class PythonReference : public OwnReference {
 public:
  explicit PythonReference(nb::handle cases) : cases_(shared(cases)) {}

  std::string limits() const override {
    const nb::gil_scoped_acquire gil;
    return field(*cases_, "limits");
  }

  std::vector<Recipe> recipes(const Selection& selection, const std::string& id) override {
    const nb::gil_scoped_acquire gil;
    if (!selection.shapes.empty() || !selection.params.empty())
      reject("a reference's cases take no shape and no parameter; give sizes, or another example");
    Strings formats;
    for (const DType dtype : selection.dtypes) formats.emplace_back(name_of(dtype));
    const std::string tier(tier_names[static_cast<std::size_t>(selection.tier)]);
    std::vector<Recipe> recipes;
    for (const nb::handle plan : call(*cases_, "plans", tier, formats, selection.sizes, id))
      recipes.push_back(recipe_from(plan));
    return recipes;
  }

  void restate(Case& problem) override {
    const nb::gil_scoped_acquire gil;
    const nb::object answer = call(*cases_, "restate", for_python(problem.inputs));
    problem.params["formula"] = nb::cast<std::string>(answer[0]);
    problem.inputs = tensors_from(answer[1]);
  }

  std::optional<Tensors> evaluate(const Case& problem) override {
    const nb::gil_scoped_acquire gil;
    const nb::object outputs = call(*cases_, "evaluate", for_python(problem.inputs));
    return outputs.is_none() ? std::nullopt : std::optional(tensors_from(outputs));
  }

 private:
  // The package's InputError becomes the core's.
  static nb::object call(nb::handle object, const char* method, const auto&... arguments) {
    try {
      return object.attr(method)(arguments...);
    } catch (const nb::python_error& error) {
      if (!error.matches(nb::module_::import_("lastbit._core").attr("InputError"))) throw;
      reject("{}", nb::cast<std::string>(nb::str(error.value())));
    }
  }

  static Recipe recipe_from(nb::handle plan) {
    const SharedObject held = shared(plan);
    return {.id = field(plan, "id"),
            .op = std::string(formula_op),
            .dtype = enum_named<DType>("type", field(plan, "dtype"), dtype_names),
            .params = {{"formula", field(plan, "formula")}},
            .traits = {.repeated = field(plan, "design") == "ordinary",
                       .second_call = field(plan, "design") == "second_call"},
            .make =
                [held](Random& random) {
                  const nb::gil_scoped_acquire gil;
                  return tensors_from(call(*held, "inputs", random.integer(0, Index{1} << 52)));
                },
            .design = field(plan, "design"),
            .otherwise = [held]() -> std::shared_ptr<const Recipe> {
              const nb::gil_scoped_acquire gil;
              const nb::object other = call(*held, "otherwise");
              return other.is_none() ? nullptr : std::make_shared<Recipe>(recipe_from(other));
            }};
  }

  SharedObject cases_;
};

}  // namespace lastbit::binding
