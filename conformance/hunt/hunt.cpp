#include "conformance/hunt/hunt.hpp"

#include "conformance/generate/fit.hpp"
#include "conformance/generate/selection.hpp"
#include "conformance/hunt/breeder.hpp"
#include "reference/core/error.hpp"

namespace lastbit {
namespace {

// A guided hunt starts by sampling for this share of its budget, or until it has seen each recipe.
constexpr double survey_share = 0.25;

class Hunter {
 public:
  Hunter(const Hunt& plan, const Candidate& candidate, Session& session)
      : plan_(plan),
        candidate_(candidate),
        session_(session),
        random_(plan.trial.seed, "hunt"),
        breeder_(breeder_for(candidate.kernel().op)) {
    for (const Recipe& recipe : plan.recipes)
      if (!recipe.traits.empty)
        std::ranges::move(fitted(recipe, candidate.limits), std::back_inserter(recipes_));
    // One try of a large case would cost as much as thousands of the others.
    if (!std::ranges::all_of(recipes_, is_large)) std::erase_if(recipes_, is_large);
    for (Index i = std::ssize(recipes_) - 1; i > 0; --i)
      std::swap(recipes_[i], recipes_[random_.integer(0, i)]);
  }

  std::optional<Quarry> finish() {
    while (!recipes_.empty() && !is_over()) step();
    if (!best_) return std::nullopt;
    // One element that cancels can be far off inside its bound, in a hunt that showed much else.
    if (best_->result.status == Status::uninformative && any_passed_)
      best_->result.status = Status::pass;
    best_->tries = tries_;
    best_->elements = elements_;
    return best_;
  }

 private:
  struct Rated {
    Case problem;
    Result result;
    std::vector<double> severities;
    double severity = -INFINITY;
    Index worst = -1;
  };

  // A truth's enclosure, and so a rating, depends a little on the case around it.
  static bool is_as_bad(const Rated& narrow, const Rated& whole) {
    return narrow.result.failed() == whole.result.failed() &&
           narrow.severity >= std::min(whole.severity * 0.999, whole.severity * 1.001);
  }

  bool is_over() const {
    if (best_ ? best_->severity == INFINITY : drawn_ >= std::ssize(recipes_)) return true;
    return tries_ > 0 && plan_.spent(tries_) >= 1;
  }

  void step() {
    const bool guided = plan_.strategy == Strategy::guided;
    const bool surveying = drawn_ < std::ssize(recipes_) && plan_.spent(tries_) < survey_share;
    std::optional<Breeder::Offspring> next;
    if (guided && !surveying && !random_.chance(breeder_->fresh_share()))
      next = breeder_->breed(random_);
    const bool fresh = !next;
    if (fresh) {
      const Index family = drawn_++ % std::ssize(recipes_);
      next = {recipes_[family].build(random_.bits()), family};
    }
    std::optional<Rated> rated = rate(std::move(next->problem));
    if (!rated) return;
    const bool is_record = !best_ || rated->severity > best_->severity;
    const bool promising = guided && fresh && best_ && rated->severity > best_->severity / 4;
    if (guided) breeder_->learn(rated->problem, rated->severities, next->family);
    // A small case is quicker to vary, and clearer to read.
    if ((is_record || promising) && rated->worst >= 0 && rated->severities.size() > 1)
      if (std::optional<Rated> narrow = rate(narrowed_to(rated->problem, rated->worst));
          narrow && is_as_bad(*narrow, *rated)) {
        rated = std::move(narrow);
        if (guided) breeder_->learn(rated->problem, rated->severities, next->family);
      }
    if (is_record) best_ = {std::move(rated->problem), std::move(rated->result), rated->severity};
  }

  // Empty if the kernel declines the case, or the reference cannot decide it.
  std::optional<Rated> rate(Case problem) {
    ++tries_;
    problem.id = "hunt";
    const Execution execution =
        candidate_.run(session_, {.kernel = candidate_.position,
                                  .problem = problem,
                                  .seed = plan_.trial.seed,
                                  .timeout_seconds = plan_.trial.timeout_seconds});
    Rated rated = {std::move(problem), result_of(execution)};
    if (execution.status == Status::pass) {
      const Truth truth = truth_of(rated.problem);
      const Expectation expectation(rated.problem, truth, candidate_.contract);
      try {
        rated.result = expectation.rate(execution.outputs, execution.seen, rated.severities);
      } catch (const InputError& error) {
        rated.result.add({Kind::runtime, error.what()});
      }
    }
    if (rated.result.status == Status::skip || rated.result.status == Status::incomplete)
      return std::nullopt;
    rated.result.subject = candidate_.subject(first_format(rated.problem));
    any_passed_ = any_passed_ || rated.result.status == Status::pass;
    elements_ += rated.result.statistics.elements;
    if (const auto worst = std::ranges::max_element(rated.severities);
        worst != rated.severities.end()) {
      rated.worst = worst - rated.severities.begin();
      rated.severity = *worst;
    }
    // What failed is not among the ratings: a crash, a guard, or another output.
    if (rated.result.failed() && !(rated.severity > 1)) rated.severity = INFINITY;
    return rated;
  }

  const Hunt& plan_;
  const Candidate& candidate_;
  Session& session_;
  Random random_;
  std::unique_ptr<Breeder> breeder_;
  std::vector<Recipe> recipes_;
  std::optional<Quarry> best_;
  bool any_passed_ = false;
  Index drawn_ = 0;
  Index tries_ = 0;
  Index elements_ = 0;
};

}  // namespace

std::optional<Quarry> hunt(const Hunt& plan, const Candidate& candidate, Session& session) {
  return Hunter(plan, candidate, session).finish();
}

}  // namespace lastbit
