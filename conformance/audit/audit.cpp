#include "conformance/audit/audit.hpp"

#include <fmt/format.h>

#include "conformance/audit/passes.hpp"
#include "conformance/generate/fit.hpp"
#include "conformance/generate/selection.hpp"
#include "conformance/report/columns.hpp"
#include "conformance/report/summary.hpp"

namespace lastbit {
namespace {

Tolerance tolerance_for(std::size_t tolerance, DType dtype) {
  if (tolerance == 0) return {9e-2, 9e-2};
  if (tolerance == 1) return {0.05, 0.05};
  if (dtype == DType::f64) return {1e-7, 1e-7};
  return {dtype == DType::f32 ? 1.3e-6 : dtype == DType::f16 ? 1e-3 : 1.6e-2, 1e-5};
}

using Entries = std::map<std::pair<std::string, std::string>, AuditEntry>;

bool has_features(const KernelInfo& kernel) {
  return !Limits::parse(kernel.limits, operation_named(kernel.op)).features.empty();
}

// One pass over the catalogue, with one set of limits.
class Pass {
 public:
  Pass(const Backend& catalogue, const Audit& plan, const LimitedPass* limits)
      : catalogue_(catalogue),
        plan_(plan),
        selection_(plan.selection),
        limited_(limits != nullptr) {
    if (limited_) {
      selection_.ops = limits->ops;
      std::erase_if(selection_.ops,
                    [&](const std::string& op) { return !passes_filter(plan.selection.ops, op); });
      if (selection_.ops.empty()) return;
      selection_.sizes = limits->sizes;
      selection_.without = limits->without;
    }
    for (const KernelInfo& kernel : catalogue.info.kernels) {
      const bool faulty = kernel.name.starts_with("faulty/");
      if (!passes_filter(selection_.ops, kernel.op) || !passes_filter(plan.kernels, kernel.name) ||
          (faulty && plan.sound_only) || formats_of(kernel).empty() ||
          (limited_ && has_features(kernel)))
        continue;
      entries_[{kernel.op, kernel.name}] = {
          .kernel = kernel,
          .faulty = faulty,
          .failed_cases = INT64_MAX,
          .limits = limited_ ? limits->label() : "",
          .unreachable = limited_ && limits->unreachable.contains(kernel.name)};
    }
  }

  // In the catalogue's order.
  std::vector<AuditEntry> finish() {
    for (int turn = 0; turn < plan_.seeds && !entries_.empty(); ++turn) run_seed(turn);
    std::vector<AuditEntry> ran;
    for (const KernelInfo& kernel : catalogue_.info.kernels)
      if (const auto found = entries_.find({kernel.op, kernel.name}); found != entries_.end())
        ran.push_back(found->second);
    return ran;
  }

 private:
  std::vector<DType> formats_of(const KernelInfo& kernel) const {
    std::vector<DType> offered = operation_named(kernel.op).formats;
    std::erase_if(offered, [&](DType dtype) {
      return !passes_filter(kernel.formats, dtype) || !passes_filter(selection_.dtypes, dtype);
    });
    return offered;
  }

  // To save time, a sound kernel runs the large cases, and those under limits, in its last format
  // only, unless the audit is of sound kernels alone. One that asks for features runs few cases
  // without them. A faulty one stops at the first format that catches it. It runs its features'
  // cases first, and the large ones last.
  void run_seed(int turn) {
    failures_.clear();
    const auto is_at_large = [&](const AuditEntry& entry) {
      return entry.faulty && !entry.unreachable && failures_[&entry] == 0;
    };
    for (const std::string_view last : format_names())
      for (const bool featured : {false, true})
        run_round(
            turn,
            [&](const AuditEntry& entry) {
              return !entry.faulty && name_of(formats_of(entry.kernel).back()) == last &&
                     has_features(entry.kernel) == featured;
            },
            [&](const Recipe& recipe) {
              const bool is_short = !featured || !recipe.traits.feature.empty();
              return (turn == 0 || !recipe.traits.fixed) &&
                     (plan_.sound_only || (is_short && name_of(recipe.dtype) == last) ||
                      (!limited_ && (is_short || recipe.traits.ordinary) && !is_large(recipe)));
            });
    // The flat tolerances get the ordinary cases of every format.
    const auto is_flat = [&](const Recipe& recipe) { return !limited_ && recipe.traits.ordinary; };
    if (!limited_) run_round(turn, is_at_large, is_flat);
    const auto run_stage = [&](int stage) {
      for (const std::string_view format : format_names())
        if (passes_filter(selection_.dtypes, format_named(format)))
          run_round(turn, is_at_large, [&](const Recipe& recipe) {
            const int own = !recipe.traits.feature.empty() ? 0 : is_large(recipe) ? 2 : 1;
            return name_of(recipe.dtype) == format && own == stage && !is_flat(recipe);
          });
    };
    run_stage(0);
    // No case of the smoke tier is large enough to show a 32-bit address.
    if (selection_.tier == Tier::smoke && !limited_)
      run_round(
          turn, [&](const AuditEntry& entry) { return !entry.faulty || is_at_large(entry); },
          [](const Recipe& recipe) { return recipe.traits.spread; }, Tier::standard);
    run_stage(1);
    run_stage(2);
    for (auto& [key, entry] : entries_)
      entry.failed_cases = std::min(entry.failed_cases, failures_[&entry]);
  }

  void run_round(int turn, const std::function<bool(const AuditEntry&)>& takes_part,
                 const std::function<bool(const Recipe&)>& keeps, Tier least = Tier::smoke) {
    Qualification run = {.backends = {catalogue_},
                         .selection = selection_,
                         .keeps = keeps,
                         .trial = {.seed = plan_.first_seed + turn,
                                   .timeout_seconds = most_kernel_seconds,
                                   .suggest_contracts = false},
                         .jobs = plan_.jobs,
                         .on_progress = plan_.on_progress};
    run.selection.tier = std::max(selection_.tier, least);
    // Kernels of two operations may share a name, so the others are left with no format to run in.
    std::set<std::string> ops;
    for (KernelInfo& kernel : run.backends[0].info.kernels)
      if (const auto found = entries_.find({kernel.op, kernel.name});
          found != entries_.end() && takes_part(found->second))
        ops.insert(kernel.op);
      else
        kernel.formats = {DType::boolean};
    if (ops.empty()) return;
    run.selection.ops.assign(ops.begin(), ops.end());
    if (!limited_)
      run.on_outputs = [&](const Recipe& recipe, const Truth& truth, const Tensors& outputs,
                           const Result& result) {
        if (!recipe.traits.ordinary) return;
        const std::string first = first_output(recipe.op);
        auto& rejected = entries_.at({recipe.op, result.subject.kernel}).rejected_flat;
        for (std::size_t i = 0; i < rejected.size(); ++i)
          rejected[i] =
              rejected[i] || !within_flat_tolerance(i, outputs.at(first), truth.at(first).rounded);
      };
    const Report report = qualify(run);
    for (const SummaryRow& row : summarise(report).rows) add_row(row, run.trial.seed);
  }

  void add_row(const SummaryRow& row, std::uint64_t seed) {
    AuditEntry& entry = entries_.at({row.subject.op, row.subject.kernel});
    entry.cases += row.judged();
    failures_[&entry] += row.count(Status::fail);
    entry.bound_used = std::max(entry.bound_used, row.statistics.bound_used);
    entry.over_expected = std::max(entry.over_expected, row.statistics.over_expected);
    for (const auto& [kind, cases] : kinds_of(row)) entry.caught_by[kind] += cases;
    if (!entry.evidence.empty()) return;
    if (row.verdict == Status::incomplete && !entry.faulty) entry.evidence = row.reason;
    if (row.verdict != Status::fail) return;
    const Result& first = **std::ranges::find(row.results, Status::fail, &Result::status);
    entry.evidence = fmt::format("{}, seed {}: {}", first.case_id, seed, first.findings[0].message);
  }

  const Backend& catalogue_;
  const Audit& plan_;
  Selection selection_;
  const bool limited_;
  Entries entries_;
  std::map<const AuditEntry*, Index> failures_;  // with the seed at hand
};

std::string table_of_limited_totals(const std::vector<AuditEntry>& entries) {
  std::map<std::pair<std::string_view, std::string>, std::array<int, 5>> totals;
  for (const AuditEntry& entry : entries) {
    if (entry.limits.empty()) continue;
    auto& [unreachable, faulty, caught, sound, rejected] =
        totals[{operation_named(entry.kernel.op).family, entry.limits}];
    ++(entry.unreachable ? unreachable : entry.faulty ? faulty : sound);
    if (!entry.unreachable && entry.faulty == entry.judged_rightly())
      ++(entry.faulty ? caught : rejected);
  }
  std::vector<Cells> rows = {{"op", "with no optional input, and", "unreachable", "faulty",
                              "caught", "sound", "rejected"}};
  for (const auto& [key, counts] : totals) {
    Cells& row = rows.emplace_back(Cells{std::string(key.first), key.second});
    for (const int count : counts) row.push_back(std::to_string(count));
  }
  return totals.empty() ? "" : "\n" + in_columns(rows);
}

std::string table_of_totals(const std::vector<AuditEntry>& entries) {
  std::map<std::string, std::array<std::array<int, 2 + flat_tolerance_names.size()>, 2>> totals;
  for (const AuditEntry& entry : entries) {
    if (!entry.limits.empty()) continue;
    for (const std::string& family :
         {std::string(operation_named(entry.kernel.op).family), std::string("total")}) {
      auto& counts = totals[family][entry.faulty ? 0 : 1];
      ++counts[0];
      counts[1] += entry.faulty == entry.judged_rightly() ? 1 : 0;
      for (std::size_t i = 0; i < entry.rejected_flat.size(); ++i)
        counts[2 + i] += entry.rejected_flat[i] ? 1 : 0;
    }
  }
  std::vector<Cells> rows = {{"op", "faulty", "caught", "by 9e-2", "by 0.05", "by torch", "sound",
                              "rejected", "by 9e-2", "by 0.05", "by torch"}};
  for (const auto& [family, sides] : totals) {
    Cells& row = rows.emplace_back(Cells{family});
    for (const auto& counts : sides)
      for (const int count : counts) row.push_back(std::to_string(count));
  }
  return in_columns(rows);
}

}  // namespace

bool within_flat_tolerance(std::size_t tolerance, const Tensor& y, const Tensor& truth) {
  return within_tolerance(tolerance_for(tolerance, y.dtype()), y, truth);
}

bool within_tolerance(Tolerance tolerance, const Tensor& y, const Tensor& truth) {
  const auto [relative, absolute] = tolerance;
  for (Index flat = 0; flat < y.size(); ++flat) {
    const double got = y.at(flat);
    const double t = truth.at(flat);
    if (got == t || (std::isnan(got) && std::isnan(t))) continue;
    if (!std::isfinite(t) || !(std::abs(got - t) <= absolute + relative * std::abs(t)))
      return false;
  }
  return true;
}

std::vector<AuditEntry> audit(const Backend& catalogue, const Audit& plan) {
  select_designs(plan.selection);
  Names names;
  for (const KernelInfo& kernel : catalogue.info.kernels) names.push_back(kernel.name);
  for (const std::string& name : plan.kernels) position_of("kernel", name, names);
  std::vector<AuditEntry> entries = Pass(catalogue, plan, nullptr).finish();
  for (const LimitedPass& limits : plan.limited ? limited_passes() : std::vector<LimitedPass>())
    std::ranges::move(Pass(catalogue, plan, &limits).finish(), std::back_inserter(entries));
  return entries;
}

std::string to_text(const std::vector<AuditEntry>& entries) {
  std::vector<Cells> rows = {{"op", "kernel", "limits", "verdict", "failed", "caught by",
                              "bound used", "over expected", "flat tolerances that reject it"}};
  std::string mistakes;
  for (const AuditEntry& entry : entries) {
    Names kinds;
    for (const auto& [kind, cases] : entry.caught_by) kinds.push_back(name_of(kind));
    Names flat;
    for (std::size_t i = 0; i < entry.rejected_flat.size(); ++i)
      if (entry.rejected_flat[i]) flat.push_back(flat_tolerance_names[i]);
    const char* verdict = entry.unreachable ? "unreachable"
                          : entry.faulty    ? (entry.judged_rightly() ? "caught" : "MISSED")
                                            : (entry.judged_rightly() ? "passed" : "REJECTED");
    rows.push_back(
        {entry.kernel.op, entry.kernel.name, entry.limits, verdict,
         entry.failed_cases > 0 ? std::to_string(entry.failed_cases) : "",
         fmt::format("{}", fmt::join(kinds, " ")),
         entry.faulty ? "" : fmt::format("{:.2g}", entry.bound_used),
         entry.faulty || entry.over_expected == 0 ? "" : fmt::format("{:.2g}", entry.over_expected),
         fmt::format("{}", fmt::join(flat, " "))});
    if (!entry.judged_rightly())
      mistakes += fmt::format("{} {} {}{}: {}\n", verdict, entry.kernel.op, entry.kernel.name,
                              entry.limits.empty() ? "" : " with " + entry.limits,
                              entry.faulty ? entry.kernel.description : entry.evidence);
  }
  return fmt::format("{}\n{}{}", in_columns(rows),
                     table_of_totals(entries) + table_of_limited_totals(entries),
                     mistakes.empty() ? "" : "\n" + mistakes);
}

}  // namespace lastbit
