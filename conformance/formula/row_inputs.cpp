#include "conformance/formula/row_inputs.hpp"

#include "conformance/generate/slices.hpp"
#include "reference/core/slices.hpp"

namespace lastbit {
namespace {

bool is_index(const InputSpec& spec) { return spec.types == types::counts(); }

// Of two inputs that need each other, the first has the option.
std::string_view option_of(const Signature& signature, const InputSpec& spec) {
  return !spec.needs.empty() && signature.input(spec.needs) < &spec ? spec.needs : spec.name;
}

Index place_in(const Signature& signature, const Form& form) {
  return signature.placed_by.empty() ? -1 : std::get<Index>(form.option(signature.placed_by));
}

Shape shape_in(const Signature& signature, const InputSpec& spec, const Form& form) {
  const Names axes = axis_names(spec.axes);
  if (spec.axes.starts_with('*'))
    return shape_of_slices({{{"slices", form.size(axes.front())}, {"n", form.size(axes.back())}},
                            {{"rank", form.option("rank")}, {"axis", place_in(signature, form)}},
                            form.part,
                            form.shape});
  Shape shape;
  for (const std::string_view axis : axes)
    shape.push_back(form.sizes.contains(axis) ? form.size(axis) : axis == "1" ? 1 : 0);
  return shape;
}

Tensor designed(Random& random, DType format, const Shape& shape, Index place, Index first_row,
                RowDesign design) {
  Tensor x(format, shape);
  const Slices slices(shape, place);
  Row values(slices.length);
  for (Index row = 0; x.size() > 0 && row < slices.count(); ++row) {
    design(random, {x.format(), first_row + row, values});
    for (Index i = 0, first = slices.flat(row, 0); i < slices.length; ++i)
      x.set(first + i * slices.inner, std::isfinite(values[i])
                                          ? std::clamp(values[i], -x.format().max, x.format().max)
                                          : values[i]);
  }
  return x;
}

Tensor indices_into(Random& random, DType type, const Shape& shape, const Tensor& x) {
  const Index length = x.extent(-1);
  Row values(length);
  return tabulate(type, shape, [&](Index row) {
    if (length == 0) return 0.0;
    x.read(row * length, values);
    const Index greatest = std::ranges::max_element(values) - values.begin();
    return static_cast<double>(std::array{greatest, length - 1, greatest, Index{0},
                                          random.integer(0, length - 1)}[row % 5]);
  });
}

}  // namespace

std::map<std::string, std::vector<ParamValue>, std::less<>> row_options(const Operation& operation,
                                                                        DType format) {
  std::map<std::string, std::vector<ParamValue>, std::less<>> options;
  const Signature& signature = *operation.signature;
  if (signature.inputs[0].axes.starts_with('*')) options["rank"] = one_of({"2", "4"});
  for (const InputSpec& spec : signature.inputs) {
    if (is_index(spec)) options["indices"] = one_of({"i64", "i32"});
    if (!spec.optional || option_of(signature, spec) != spec.name) continue;
    std::vector<ParamValue>& values = options[std::string(spec.name)] = {no_input};
    if (!spec.type_of.empty()) values.emplace_back("given");
    for (const DType type : {format, DType::f32, DType::bf16, DType::f16, DType::f64, DType::e4m3})
      if (const ParamValue name = std::string(name_of(type));
          std::ranges::count(spec.types, type) > 0 && std::ranges::count(values, name) == 0)
        values.push_back(name);
  }
  for (const ParamSpec& spec : operation.params) options[std::string(spec.name)] = spec.values();
  return options;
}

Tensors row_inputs(Random& random, const Operation& operation, DType format, const Form& form,
                   RowDesign design) {
  const Signature& signature = *operation.signature;
  const InputSpec& first = signature.inputs[0];
  Tensors inputs;
  for (const InputSpec& spec : signature.inputs) {
    const std::string_view option = option_of(signature, spec);
    if (spec.optional && !form.has(option)) continue;
    const Shape shape = shape_in(signature, spec, form);
    Tensor& tensor = inputs[std::string(spec.name)];
    if (&spec == &first || !spec.type_of.empty())
      tensor = designed(random, format, shape, place_in(signature, form),
                        form.first(signature.axes[0].name), design);
    else if (!spec.indexes.empty())
      tensor = indices_into(random, dtype_named(form.text("indices")).value(), shape,
                            inputs.find(first.name)->second);
    else if (is_index(spec))
      tensor = Tensor(dtype_named(form.text("indices")).value(), shape);
    else
      // Small weights show a narrow 1 + weight, and a small bias hides no other error.
      tensor =
          tabulate(spec.optional ? format_named(form.text(option)) : format, shape, [&](Index i) {
            return i % 3 == 1 ? random.bell() / 32 : random.either_sign(random.in_binades(-1, 1));
          });
  }
  if (operation.finish_inputs != nullptr) operation.finish_inputs(random, form, inputs);
  return inputs;
}

}  // namespace lastbit
