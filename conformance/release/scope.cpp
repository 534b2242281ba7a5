#include "conformance/release/scope.hpp"

#include <mutex>
#include <set>

#include "conformance/generate/fit.hpp"
#include "conformance/model/excess.hpp"

namespace lastbit {
namespace {

void check_names(TomlTable& table, std::string_view key, std::vector<std::string>& patterns,
                 const Names& known) {
  for (std::string& pattern : patterns) {
    const std::vector<std::string> spelled = {canonical_format_name(pattern)};
    if (std::ranges::none_of(
            known, [&](std::string_view name) { return matches(spelled, std::string(name)); }))
      table.fail(key, describe_unknown(key, pattern, known));
    pattern = spelled[0];
  }
}

// Planning every operation's cases takes a second, and a scope seldom needs more than a few.
const std::vector<Recipe>& all_recipes_of(const std::string& op) {
  static std::mutex mutex;
  static std::map<std::string, std::vector<Recipe>> planned;
  const std::scoped_lock lock(mutex);
  const auto [place, is_new] = planned.try_emplace(op);
  if (is_new) place->second = select_recipes({.ops = {op}, .tier = Tier::exhaustive});
  return place->second;
}

bool ran_at(const Report& report, const BackendInfo& backend, const std::string& tier) {
  return std::ranges::any_of(report.parts, [&](const Part& part) {
    return part.configuration == configuration_of(backend) && part.finished &&
           position_of("tier", part.request.tier, tier_names) >=
               position_of("tier", tier, tier_names);
  });
}

// The runtime's checks are not generated cases, so the request must show that none was left out.
bool ran_every_runtime_check(const Report& report, const BackendInfo& backend) {
  return std::ranges::any_of(report.parts, [&](const Part& part) {
    return part.configuration == configuration_of(backend) && part.finished &&
           passes_filter(part.request.ops, runtime_op) && part.request.dtypes.empty() &&
           part.request.kernels.empty();
  });
}

}  // namespace

void read_scope(TomlTable& table, Scope& scope, std::string& tier) {
  for (const auto& [key, patterns] : scope_keys) table.read(key, scope.*patterns);
  Names ops = {runtime_op, formula_op};
  for (const Operation& operation : operations()) ops.push_back(operation.name);
  check_names(table, "op", scope.ops, ops);
  check_names(table, "dtype", scope.dtypes, format_names());
  if (std::size_t chosen = 0; table.choose("tier", chosen, {tier_names.begin(), tier_names.end()}))
    tier = tier_names[chosen];
}

Coverage::Coverage(const Report& report) : report_(report) {}

std::vector<std::string> Coverage::not_run(const Scope& scope, const std::string& tier,
                                           const BackendInfo& backend) const {
  std::set<std::pair<std::string_view, std::string_view>> ran;
  for (const Result& result : report_.results)
    if ((result.status != Status::incomplete || is_in_excess(result)) &&
        result.subject.op != runtime_op &&
        configuration_of(result.subject) == configuration_of(backend))
      ran.emplace(result.subject.kernel, unfitted_id(result.case_id));

  std::map<Tier, std::vector<std::string>> absent;
  for (const KernelInfo& kernel : backend.kernels) {
    if (find_operation(kernel.op) == nullptr || !matches(scope.ops, kernel.op) ||
        !matches(scope.kernels, kernel.name))
      continue;
    // Its cases come from its own reference, so only the run's coverage knows them.
    if (kernel.op == formula_op) {
      for (const DesignCoverage& own : report_.coverage)
        if (own.subject.kernel == kernel.name && matches(scope.dtypes, own.subject.dtype) &&
            configuration_of(own.subject) == configuration_of(backend) &&
            (own.one_case || !own.untested.empty() || !ran_at(report_, backend, tier)))
          absent[Tier::smoke].push_back(fmt::format("some cases of {}", kernel.name));
      continue;
    }
    for (const Recipe& recipe : all_recipes_of(kernel.op)) {
      if (!passes_filter(kernel.formats, recipe.dtype) || !matches(scope.cases, recipe.id) ||
          !matches(scope.dtypes, std::string(name_of(recipe.dtype))))
        continue;
      std::vector<std::string>& of_tier = absent[recipe.traits.tier];
      if (!ran.contains({kernel.name, recipe.id})) of_tier.push_back(recipe.id);
    }
  }
  std::vector<std::string> ids;
  for (const auto& [level, cases] : absent)
    if (level <= enum_named<Tier>("tier", tier, tier_names) || level == absent.begin()->first)
      ids.insert(ids.end(), cases.begin(), cases.end());
  const bool includes_runtime =
      scope.ops.empty() ? scope.kernels.empty() && scope.dtypes.empty() && scope.cases.empty()
                        : matches(scope.ops, std::string(runtime_op));
  if (backend.has_runtime && includes_runtime && !ran_every_runtime_check(report_, backend))
    ids.emplace_back("the runtime's checks");
  return ids;
}

}  // namespace lastbit
