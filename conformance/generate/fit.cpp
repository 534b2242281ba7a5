#include "conformance/generate/fit.hpp"

#include <fmt/format.h>

#include <charconv>

#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// Fitting may make a case this large. A design that is long on one axis counts on the others being
// short, and a kernel's least sizes could otherwise make it many gigabytes.
constexpr Cost most_fitted = {0x1p25, 0x1p31};
constexpr Cost least_large = {0x1p17, 0x1p23};
constexpr Index most_parts = 16;
constexpr Index most_making_up = 8;
// How far to look for a pair such as Hkv and Hq/Hkv whose product the kernel takes.
constexpr Index most_factor = 256;
constexpr std::string_view changes_follow = "--";

// Falling short of a design's wish is worse than passing it.
double distance(Index length, Index wanted) {
  const double ratio = std::log2(static_cast<double>(length) / static_cast<double>(wanted));
  return ratio < 0 ? -2 * ratio : ratio;
}

std::string id_word(const std::string& option, const ParamValue& value) {
  const auto* text = std::get_if<std::string>(&value);
  return text != nullptr ? fmt::format("-{}_{}", option, *text) : id_part(option, value);
}

}  // namespace

std::optional<Index> best_length(const Need& need, const AxisLimit& limit) {
  AxisLimit both = limit;
  both.narrow({.least = need.least, .most = need.most});
  if (both.allows(need.wanted)) return need.wanted;
  // An odd length is meant to end inside a tile, and an odd number of the kernel's steps still does
  // for every larger tile.
  const auto ragged = [&](std::optional<Index> length, Index step) {
    const bool moves = length && need.wanted % 2 == 1 && !both.values &&
                       *length / both.multiple % 2 == 0 && both.allows(*length + step);
    return moves ? *length + step : length;
  };
  const std::optional<Index> above = ragged(both.at_or_above(need.wanted), both.multiple);
  const std::optional<Index> below = ragged(both.at_or_below(need.wanted), -both.multiple);
  if (!above || !below) return above ? above : below;
  const bool goes_up =
      need.at_edge ? *above - need.wanted <= need.wanted - *below : *above <= 4 * need.wanted;
  return goes_up ? above : below;
}

Form Fitter::wanted() const {
  Form form = {.shape = pattern_.shape};
  for (const auto& [name, need] : pattern_.needs.sizes) form.sizes[name] = need.wanted;
  for (const AxisSpec& axis : operation_.signature->axes)
    if (!axis.multiple_of.empty())
      form.sizes[std::string(axis.name)] =
          form.size(axis.multiple_of) * form.size(ratio_name(axis));
  for (const auto& [name, values] : pattern_.needs.options) form.options[name] = values.front();
  return form;
}

std::vector<ParamValue> Fitter::values_of(const std::string& option, const Limits& limits) const {
  std::vector<ParamValue> values = pattern_.needs.options.at(option);
  if (pattern_.pinned.contains(option)) return {pattern_.pinned.at(option)};
  std::erase_if(values,
                [&](const ParamValue& value) { return limits.forbids(operation_, option, value); });
  // An input goes with any other that it needs.
  const InputSpec* spec = operation_.signature->input(option);
  if (limits.without.contains(option) || (spec != nullptr && limits.without.contains(spec->needs)))
    std::erase_if(values, [](const ParamValue& value) { return value != no_input; });
  if (operation_.inputs_brought != nullptr)
    std::erase_if(values, [&](const ParamValue& value) {
      return std::ranges::any_of(operation_.inputs_brought(option, value),
                                 [&](auto input) { return limits.without.contains(input); });
    });
  return values;
}

std::optional<Sizes> Fitter::solve(const std::map<std::string, Need, std::less<>>& needs,
                                   const Limits& limits, std::string& culprit) const {
  Sizes sizes;
  for (const auto& [name, need] : needs) {
    const std::optional<Index> length = best_length(need, limits.of(culprit = name));
    if (!length) return std::nullopt;
    sizes[name] = *length;
  }
  for (const AxisSpec& axis : operation_.signature->axes) {
    if (axis.multiple_of.empty()) continue;
    const AxisLimit of_product = limits.of(culprit = axis.name);
    const std::array names = {std::string(axis.multiple_of), ratio_name(axis)};
    std::array<Index, 2> best = {sizes[names[0]], sizes[names[1]]};
    if (!of_product.allows(best[0] * best[1])) {
      std::array<std::vector<Index>, 2> factors = {{{best[0]}, {best[1]}}};
      for (const int side : {0, 1}) {
        const Need& need = needs.at(names[side]);
        const AxisLimit limit = limits.of(names[side]);
        for (Index length = need.least; length <= std::min(need.most, need.least + most_factor);
             ++length)
          if (limit.allows(length)) factors[side].push_back(length);
      }
      double nearest = INFINITY;
      for (const Index shared : factors[0])
        for (const Index ratio : factors[1])
          if (of_product.allows(shared * ratio))
            if (const double far = distance(shared, needs.at(names[0]).wanted) +
                                   distance(ratio, needs.at(names[1]).wanted);
                far < nearest) {
              nearest = far;
              best = {shared, ratio};
            }
      if (nearest == INFINITY) return std::nullopt;
    }
    sizes[names[0]] = best[0];
    sizes[names[1]] = best[1];
    sizes[culprit] = best[0] * best[1];
  }
  return sizes;
}

Fit Fitter::fit(const Limits& limits) const {
  Form form = wanted();
  for (auto& [name, value] : form.options) {
    const std::vector<ParamValue> values = values_of(name, limits);
    if (values.empty()) return {{}, Exclusion::feature, "the kernel takes no " + name};
    value = values.front();
  }
  std::string axis;
  auto needs = pattern_.needs.sizes;
  std::optional<Sizes> sizes = solve(needs, limits, axis);
  if (!sizes)
    return {{},
            Exclusion::size,
            fmt::format("the kernel takes only {}={}", axis, limits.of(axis).text())};
  for (auto& [name, need] : needs)
    if (const auto other = needs.find(need.makes_up_for);
        other != needs.end() && sizes->at(other->first) > 0)
      need.wanted *=
          std::min(divide_up(other->second.wanted, sizes->at(other->first)), most_making_up);
  form.sizes = solve(needs, limits, axis).value_or(*sizes);
  // An idle axis has another's length. A page size, though, says nothing of a cache with no pages.
  for (const AxisSpec& own : operation_.signature->axes)
    if (form.is_idle(own) && !own.otherwise.empty() && own.role != AxisRole::indexed &&
        !limits.of(own.name).allows(form.size(own.otherwise)))
      form.options[std::string(own.option)] = values_of(std::string(own.option), limits).back();
  while (is_too_large(form)) {
    std::optional<Form> smaller = halved(form, limits);
    if (!smaller)
      return {
          {}, Exclusion::size, "the case would be too large at the sizes that the kernel takes"};
    form = std::move(*smaller);
  }
  return {std::move(form)};
}

std::optional<Sizes> Fitter::nearest(const Sizes& aim, const Limits& limits) const {
  auto needs = pattern_.needs.sizes;
  for (auto& [name, need] : needs) need.wanted = std::clamp(aim.at(name), need.least, need.most);
  std::string culprit;
  return solve(needs, limits, culprit);
}

std::optional<Form> Fitter::halved(const Form& form, const Limits& limits) const {
  const Form whole = wanted();
  std::optional<Form> best;
  double most_spare = 0;
  for (const auto& [name, need] : pattern_.needs.sizes) {
    const Index length = form.size(name);
    if (length <= need.least || form.is_idle(*operation_.signature, name)) continue;
    Limits shorter = limits;
    shorter.sizes[name].narrow({.most = length - 1});
    Sizes aim = form.sizes;
    aim[name] = length / 2 | length % 2;
    const std::optional<Sizes> sizes = nearest(aim, shorter);
    // An axis goes first if it is long, and has lost little so far.
    const double spare = std::log2(static_cast<double>(length) / static_cast<double>(need.least)) *
                         static_cast<double>(length) / static_cast<double>(whole.size(name));
    if (!sizes || spare <= most_spare) continue;
    Form smaller = form;
    smaller.sizes = *sizes;
    if (cost_of(operation_, smaller).work >= cost_of(operation_, form).work &&
        smaller.sizes >= form.sizes)
      continue;
    most_spare = spare;
    best = std::move(smaller);
  }
  return best;
}

bool Fitter::is_too_large(const Form& form) const {
  const Cost cost = cost_of(operation_, form);
  const Cost intended = cost_of(operation_, wanted());
  return cost.elements > std::max(most_fitted.elements, intended.elements) ||
         cost.work > std::max(most_fitted.work, intended.work);
}

Cost cost_of(const Operation& operation, const Form& form) {
  Cost cost;
  const Signature& signature = *operation.signature;
  Sizes sizes = form.sizes;
  for (const AxisSpec& axis : signature.axes)
    if (!axis.otherwise.empty() && !form.is_idle(axis))
      sizes[std::string(axis.otherwise)] =
          std::max(form.size(axis.otherwise), form.size(axis.name));
  const auto weigh = [&](std::string_view axes) {
    double elements = 1;
    for (const std::string_view axis : axis_names(axes))
      if (const auto found = sizes.find(axis); found != sizes.end())
        elements *= static_cast<double>(found->second);
    cost.elements = std::max(cost.elements, elements);
  };
  for (const InputSpec& input : signature.inputs)
    if (!input.optional || form.has(input.name)) weigh(input.axes);
  for (const ResultSpec& output : signature.outputs) weigh(output.axes);
  for (const AxisSpec& axis : signature.axes)
    if (axis.role != AxisRole::listed && axis.role != AxisRole::indexed && axis.option.empty())
      cost.work *=
          static_cast<double>(form.size(axis.multiple_of.empty() ? axis.name : ratio_name(axis)));
  return cost;
}

bool is_large(const Recipe& recipe) {
  if (!recipe.pattern) return false;
  const Cost cost = cost_of(operation_named(recipe.op), recipe.form);
  return cost.elements >= least_large.elements || cost.work >= least_large.work;
}

bool is_impossible(const Operation& operation, const Form& form) {
  return operation.is_impossible != nullptr && operation.is_impossible(form);
}

Form legal_form(const Recipe& recipe, Form form) {
  if (const auto legalise = operation_named(recipe.op).legalise) legalise(recipe.dtype, form);
  return form;
}

std::string axis_past_limit(const Recipe& recipe, const Form& form, const Limits& limits) {
  for (const auto& [axis, length] : legal_form(recipe, form).sizes)
    if (length != form.size(axis) && !limits.of(axis).allows(length)) return axis;
  return {};
}

Fit legal_fit(const Recipe& recipe, const Limits& limits) {
  const Fitter fitter(operation_named(recipe.op), *recipe.pattern);
  Fit fit = fitter.fit(limits);
  const std::string axis = fit.form ? axis_past_limit(recipe, *fit.form, limits) : "";
  if (axis.empty()) return fit;
  // Most often the length has to be even.
  Limits even = limits;
  even.sizes[axis].narrow({.multiple = 2});
  fit = fitter.fit(even);
  if (fit.form && axis_past_limit(recipe, *fit.form, limits).empty()) return fit;
  return {{},
          Exclusion::size,
          fmt::format("the kernel takes only {}={}", axis, limits.of(axis).text())};
}

Recipe in_form(const Recipe& recipe, const Form& asked) {
  const Operation& operation = operation_named(recipe.op);
  const Form form = legal_form(recipe, asked);
  const Form wanted = legal_form(recipe, Fitter(operation, *recipe.pattern).wanted());
  std::string changes;
  for (const AxisSpec& axis : operation.signature->axes)
    if (!form.is_idle(axis) && form.size(axis.name) != wanted.size(axis.name))
      changes += fmt::format("-{}_{}", axis.name, form.size(axis.name));
  for (const auto& [name, value] : form.options)
    if (value != wanted.option(name)) changes += id_word(name, value);
  if (form.part > 0) changes += fmt::format("-part_{}", form.part);

  Recipe fitted = recipe;
  fitted.id = recipe.pattern->id + (changes.empty() ? "" : "-" + changes);
  fitted.form = form;
  for (const ParamSpec& spec : operation.params)
    if (const std::string name(spec.name); spec.opt_in && form.option(name) == spec.initial)
      fitted.params.erase(name);
    else
      fitted.params[name] = form.option(name);
  fitted.make = [pattern = recipe.pattern, form](Random& random) {
    return pattern->build(random, form);
  };
  return fitted;
}

std::vector<Recipe> parts_in_form(const Recipe& recipe, const Form& form) {
  Index count = 1;
  for (const auto& [name, need] : recipe.pattern->needs.sizes)
    if (need.splits && form.size(name) > 0)
      count = std::max(count, divide_up(need.wanted, form.size(name)));
  std::vector<Recipe> parts;
  for (Form part = form; part.part < std::min(count, most_parts); ++part.part)
    parts.push_back(in_form(recipe, part));
  return parts;
}

std::string_view unfitted_id(std::string_view id) { return id.substr(0, id.find(changes_follow)); }

std::optional<Recipe> with_id(const Recipe& recipe, std::string_view id) {
  if (recipe.id == id) return recipe;
  if (!recipe.pattern || recipe.pattern->id != unfitted_id(id)) return std::nullopt;
  const Operation& operation = operation_named(recipe.op);
  const Fitter fitter(operation, *recipe.pattern);
  const std::string changes = std::string(id.substr(recipe.pattern->id.size())) + "-";
  const auto read = [&](std::string_view name, Index& value) {
    const std::string key = fmt::format("-{}_", name);
    if (const std::size_t at = changes.find(key); at != std::string::npos)
      std::from_chars(changes.data() + at + key.size(), changes.data() + changes.size(), value);
  };
  Form form = legal_form(recipe, fitter.wanted());
  for (const AxisSpec& axis : operation.signature->axes)
    read(axis.name, form.sizes[std::string(axis.name)]);
  add_ratios(*operation.signature, form.sizes);
  read("part", form.part);
  for (auto& [name, value] : form.options)
    for (const Pattern* source : {recipe.pattern.get(), recipe.pattern->plain.get()})
      for (const ParamValue& other : source->needs.options.at(name))
        if (changes.find(id_word(name, other) + "-") != std::string::npos &&
            (source == recipe.pattern.get() || recipe.params.contains(name)))
          value = other;
  // An id that someone has edited may ask for a form that the design cannot be built in.
  if (fitter.nearest(form.sizes, {}) != form.sizes || fitter.is_too_large(form) ||
      form.part >= most_parts || is_impossible(operation, form))
    return std::nullopt;
  Recipe found = in_form(recipe, form);
  return found.id == id ? std::optional(std::move(found)) : std::nullopt;
}

}  // namespace lastbit
