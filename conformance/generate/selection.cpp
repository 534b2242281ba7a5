#include "conformance/generate/selection.hpp"

#include <fmt/format.h>

#include <mutex>

#include "conformance/generate/fit.hpp"
#include "conformance/generate/shapes.hpp"
#include "reference/core/error.hpp"

namespace lastbit {
namespace {

std::vector<const Operation*> operations_of(const Selection& selection) {
  for (const std::string& name : selection.ops) operation_named(name);
  std::vector<const Operation*> chosen;
  for (const Operation& operation : operations())
    if (passes_filter(selection.ops, operation.name)) chosen.push_back(&operation);
  return chosen;
}

std::vector<Recipe> recipes_of(const Operation& operation, DType dtype) {
  std::vector<Recipe> recipes;
  Suite suite(operation, dtype, recipes);
  operation.design(suite);
  return recipes;
}

// The id up to its parameters.
std::string_view variant_of(const Recipe& recipe) {
  const std::string defaults = id_of(operation_named(recipe.op), recipe.dtype, "", recipe.params);
  const std::size_t head = recipe.op.size() + name_of(recipe.dtype).size() + 2;
  return std::string_view(recipe.id).substr(0, recipe.id.size() - (defaults.size() - head));
}

// A case stands in for a value of a parameter only where the design has no case with that value.
// So a kernel with one output format gets every design, and gets each once.
void leave_values_to_their_own_cases(std::vector<Recipe>& recipes) {
  std::set<std::tuple<std::string, std::string, ParamValue>> taken;
  for (const Recipe& recipe : recipes)
    for (const auto& [name, value] : recipe.params) taken.emplace(variant_of(recipe), name, value);
  for (Recipe& recipe : recipes) {
    if (!recipe.pattern) continue;
    Pattern pattern = *recipe.pattern;
    const std::string variant(variant_of(recipe));
    for (const auto& param : recipe.params)
      std::erase_if(pattern.needs.options[param.first], [&](const ParamValue& value) {
        return value != param.second && taken.contains({variant, param.first, value});
      });
    recipe.pattern = std::make_shared<Pattern>(std::move(pattern));
  }
}

// The recipe with those values, if it can have them.
std::optional<Recipe> with_params(const Recipe& recipe, const Params& wanted) {
  if (!recipe.pattern || wanted.empty())
    return std::ranges::includes(recipe.params, wanted) ? std::optional(recipe) : std::nullopt;
  Form form = recipe.form;
  for (const auto& [name, value] : wanted) {
    if (std::ranges::count(recipe.pattern->needs.options.at(name), value) == 0) return std::nullopt;
    form.options[name] = value;
  }
  Recipe changed = recipe;
  Pattern pattern = *recipe.pattern;
  pattern.pinned = wanted;
  changed.pattern = std::make_shared<Pattern>(std::move(pattern));
  return in_form(changed, form);
}

[[noreturn]] void refuse(const Selection& selection, const std::string& why) {
  reject("no generated case matches{}{}",
         selection.params.empty() ? "" : " " + to_json(selection.params), why);
}

}  // namespace

std::map<std::string_view, Limits> limits_of(const Selection& selection) {
  auto limits =
      limits_of(operations_of(selection), selection.sizes, selection.without, selection.features);
  // Setting a newer parameter asks for it.
  for (auto& [op, own] : limits)
    for (const ParamSpec& spec : operation_named(op).params)
      if (spec.opt_in && selection.params.contains(spec.name)) own.features.emplace(spec.name);
  return limits;
}

std::vector<Designs> select_designs(const Selection& selection) {
  const auto limits = limits_of(selection);
  std::vector<Designs> selected;
  std::string offers;
  for (const Operation* operation : operations_of(selection)) {
    const Params wanted = checked_params(selection.params, operation->params);
    Names offered;
    for (const DType dtype : operation->formats) {
      offered.push_back(name_of(dtype));
      if (!passes_filter(selection.dtypes, dtype)) continue;
      Designs& designs =
          selected.emplace_back(Designs{operation, dtype, limits.at(operation->name)});
      std::vector<Recipe> recipes = recipes_of(*operation, dtype);
      for (const Recipe& recipe : recipes)
        if (recipe.traits.tier <= selection.tier)
          designs.names[recipe.design] = recipe.traits.feature;
      if (!selection.shapes.empty()) {
        recipes.clear();
        Suite suite(*operation, dtype, recipes);
        design_shapes(suite, selection, wanted);
      }
      std::erase_if(recipes,
                    [&](const Recipe& recipe) { return recipe.traits.tier > selection.tier; });
      leave_values_to_their_own_cases(recipes);
      for (const Recipe& recipe : recipes)
        if (std::optional<Recipe> kept = with_params(recipe, wanted))
          designs.recipes.push_back(std::move(*kept));
    }
    if (selected.empty() || selected.back().operation != operation)
      offers += fmt::format("; {} has cases in {}", operation->name, fmt::join(offered, ", "));
  }
  if (std::ranges::all_of(selected, &std::vector<Recipe>::empty, &Designs::recipes))
    refuse(selection, offers);
  return selected;
}

std::vector<Recipe> fitted(const Recipe& recipe, const Limits& limits) {
  if (!recipe.traits.feature.empty() && !limits.features.contains(recipe.traits.feature)) return {};
  if (recipe.traits.spread) return {};
  if (limits.sizes.empty() && limits.without.empty() && limits.features.empty()) return {recipe};
  if (!recipe.pattern)
    return limits.broken_by(recipe.build(0)).empty() ? std::vector{recipe} : std::vector<Recipe>();
  const Fit fit = legal_fit(recipe, limits);
  if (!fit.form) return {};
  std::vector<Recipe> parts = parts_in_form(recipe, *fit.form);
  for (Recipe& part : parts) part.params.merge(limits.defaults_for(operation_named(recipe.op)));
  return parts;
}

std::vector<Recipe> select_recipes(const Selection& selection) {
  std::vector<Recipe> selected;
  std::string why;
  for (const Designs& designs : select_designs(selection))
    for (const Recipe& recipe : designs.recipes) {
      std::ranges::move(fitted(recipe, designs.limits), std::back_inserter(selected));
      if (const std::string_view feature = recipe.traits.feature;
          why.empty() && !feature.empty() && !designs.limits.features.contains(feature))
        why = fmt::format("; these cases need --with {}", feature);
      else if (why.empty())
        why = "; no design fits those sizes";
    }
  if (selected.empty()) refuse(selection, why);
  return selected;
}

std::optional<Recipe> recipe_with_id(const Selection& selection, std::string_view id) {
  for (const Designs& designs : select_designs(selection))
    for (const Recipe& recipe : designs.recipes)
      if (std::optional<Recipe> found = with_id(recipe, id)) return found;
  return std::nullopt;
}

std::string fault_sought_by(std::string_view op, const std::string& design) {
  static std::mutex mutex;
  static std::map<std::string, std::map<std::string, std::string>, std::less<>> known;
  const Operation* operation = find_operation(op);
  if (operation == nullptr) return design;
  const std::scoped_lock lock(mutex);
  const auto [faults, is_new] = known.try_emplace(std::string(op));
  for (std::size_t i = 0; is_new && i < operation->formats.size(); ++i)
    for (const Recipe& recipe : recipes_of(*operation, operation->formats[i]))
      faults->second[recipe.design] = recipe.fault;
  const auto found = faults->second.find(design);
  return found == faults->second.end() ? design : found->second;
}

}  // namespace lastbit
