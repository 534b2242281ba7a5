// The steps that reduce, scan, rank or index a row.
#include <numeric>

#include "reference/core/error.hpp"
#include "reference/formula/each.hpp"
#include "reference/formula/estimator.hpp"
#include "reference/formula/lanes.hpp"
#include "reference/graph/steps.hpp"

namespace lastbit {
namespace {

// Covers the roundings in a sum of up to 2^30 radii.
constexpr double far_upward = 1 + 0x1p-20;

Estimate total_of(const Balls& x) {
  constexpr Index short_row = 32;
  if (x.size() <= short_row || !is_finite(rounded_sum_of(x.centres))) {
    Estimate total;
    for (Index i = 0; i < x.size(); ++i) total = total + x.view()[i];
    return total;
  }
  const Estimate total = sum_of(x.centres);
  const double given = rounded_sum_of(x.radii);
  if (given == 0)
    if (const Profile profile = profile_of(x.centres); profile.sum < profile.finest * 0x1p52)
      return {total.centre};
  return {total.centre, (total.radius + given) * far_upward};
}

// Moving the values by r moves the mean of the squared deviations d by at most
// mean(2 |d| r + r^2).
Estimate variance_of(const Balls& x) {
  if (!is_finite(rounded_sum_of(x.centres))) return {NAN, INFINITY};
  thread_local Balls work;
  resize(work, x.size());
  const auto from = x.view();
  const auto to = work.view();
  const Estimate count = {static_cast<double>(x.size())};
  // Differences from the first element are mostly exact, so a constant row gives exactly 0.
  each(x.size(),
       [=](Index i) { to.set(i, Estimate{from.centres[i]} + Estimate{-from.centres[0]}); });
  const Estimate mean = total_of(work) / count;
  each(x.size(), [=](Index i) {
    const Estimate deviation = to[i] + Estimate{-mean.centre, mean.radius + from.radii[i]};
    to.set(i, deviation * deviation);
  });
  return total_of(work) / count;
}

Estimate logsumexp_of(const Balls& x) {
  thread_local Balls scores;
  thread_local Balls logarithms;
  hide_low_scores(x, scores);
  const double given = greatest_of(scores.radii);
  const double top = greatest_of(scores.centres);
  if (!is_finite(top)) return {top, given < INFINITY && top != INFINITY ? 0 : INFINITY};
  std::ranges::fill(scores.radii, 0);
  resize(logarithms, x.size());
  estimate(primitive::Softmax{true}, x.size())(0, std::array<const Balls*, 1>{&scores}, logarithms);
  const auto [centre, radius] =
      logarithms.view()[std::ranges::find(scores.centres, top) - scores.centres.begin()];
  return Estimate{top, given} + Estimate{-centre, radius};
}

// These estimates give up on radii that are not tiny, as deep in a graph. Later steps still need
// the centres.
void estimate_keeping_centres(const EstimateRow& estimate_row, const Balls& x, Balls& out) {
  estimate_row(0, std::array{&x}, out);
  if (out.radii[0] < INFINITY || greatest_of(x.radii) == 0) return;
  const Balls centres = {x.centres, std::vector<double>(x.size())};
  estimate_row(0, std::array{&centres}, out);
  std::ranges::fill(out.radii, INFINITY);
}

void softmax_of(const Balls& x, Balls& out) {
  thread_local Balls scores;
  hide_low_scores(x, scores);
  estimate_keeping_centres(estimate(primitive::Softmax{false}, x.size()), scores, out);
  for (Index i = 0; i < x.size(); ++i)
    if (scores.centres[i] < x.centres[i]) out.radii[i] += underflow;
}

bool ranks_higher(double a, double b) { return a > b || (std::isnan(a) && !std::isnan(b)); }

// The k-th greatest value lies between the k-th greatest of the low ends and of the high ends.
void top_of(const Balls& x, Balls& out) {
  const double widest = greatest_of(x.radii);
  const auto greatest = [&](double side) {
    std::vector<double> ends(x.size());
    for (Index i = 0; i < x.size(); ++i) ends[i] = x.centres[i] + side * x.radii[i];
    std::ranges::partial_sort(ends, ends.begin() + out.size(), ranks_higher);
    return ends;
  };
  if (out.size() == 1) {
    const double top = greatest_of(x.centres);
    double radius = widest < INFINITY ? 0 : INFINITY;
    for (Index i = 0; widest > 0 && i < x.size(); ++i)
      radius = std::max(radius, x.radii[i] - (top - x.centres[i]) * (1 - 0x1p-50));
    return out.fill({top, radius * upward});
  }
  std::copy_n(greatest(0).begin(), out.size(), out.centres.begin());
  std::ranges::fill(out.radii, widest);
  if (widest == 0 || widest == INFINITY) return;
  const std::vector<double> lows = greatest(-1);
  const std::vector<double> highs = greatest(1);
  for (Index k = 0; k < out.size(); ++k) {
    const double centre = out.centres[k];
    const double radius = std::max(highs[k] - centre, centre - lows[k]);
    out.radii[k] = is_finite(centre) ? radius * upward + 2 * roundoff * std::abs(centre) : 0;
  }
}

// A position is unknown if its ball meets another.
void top_positions_of(const Balls& x, bool first_of_equals, Balls& out) {
  const std::vector<Index> order = ranking_of(x);
  const auto meet = [&](double low, double high) {
    return first_of_equals ? low < high : low <= high;
  };
  const bool is_known = greatest_of(x.radii) < INFINITY;
  double highest_later = NAN;
  for (Index k = x.size(); k-- > 0;) {
    const auto [centre, radius] = x.view()[order[k]];
    const bool doubtful = !is_known || meet(centre - radius, highest_later);
    if (k < out.size()) out.view().set(k, {static_cast<double>(order[k]), doubtful ? INFINITY : 0});
    highest_later = std::fmax(highest_later, centre + radius);
  }
  double lowest_earlier = NAN;
  for (Index k = 0; k < out.size(); ++k) {
    const auto [centre, radius] = x.view()[order[k]];
    if (meet(lowest_earlier, centre + radius) || (std::isnan(centre) && !first_of_equals))
      out.radii[k] = INFINITY;
    lowest_earlier = std::fmin(lowest_earlier, centre - radius);
  }
}

// Nothing, for a doubtful index that is out of range.
std::optional<Index> position_in(Index length, Estimate index) {
  if (index.centre >= 0 && index.centre < static_cast<double>(length))
    return static_cast<Index>(index.centre);
  if (index.radius == 0)
    reject("the index {} is out of range for an axis of length {}", index.centre, length);
  return std::nullopt;
}

void gather(const Balls& x, const Balls& indices, Balls& out) {
  for (Index i = 0; i < out.size(); ++i) {
    const std::optional<Index> at = position_in(x.size(), indices.view()[i]);
    out.view().set(i, at ? x.view()[*at] : unknown_ball);
    if (indices.radii[i] > 0) out.radii[i] = INFINITY;
  }
}

// Of several values that are put in one place, a kernel may keep any.
void scatter(BallArguments arguments, bool adds, Balls& out) {
  const Balls& indices = *arguments[1];
  out = *arguments[0];
  std::vector<bool> is_set(adds ? 0 : out.size());
  for (Index i = 0; i < indices.size(); ++i) {
    const std::optional<Index> at = position_in(out.size(), indices.view()[i]);
    if (!at) continue;
    const Estimate before = out.view()[*at];
    Estimate value = arguments[2]->view()[i];
    if (adds)
      value = value + before;
    else if (is_set[*at])
      value.radius =
          value.centre == before.centre ? std::max(value.radius, before.radius) : INFINITY;
    else
      is_set[*at] = true;
    out.view().set(*at, value);
  }
  if (greatest_of(indices.radii) > 0) std::ranges::fill(out.radii, INFINITY);
}

}  // namespace

void hide_low_scores(const Balls& scores, Balls& out) {
  resize(out, scores.size());
  const double top = greatest_of(scores.centres);
  const auto leader = std::ranges::find(scores.centres, top) - scores.centres.begin();
  const double floor = is_finite(top) ? top - scores.radii[leader] - 800 : -INFINITY;
  each(out.size(), [floor, from = scores.view(), to = out.view()](Index i) {
    const auto [centre, radius] = from[i];
    const bool hidden = centre + (radius < INFINITY ? radius : 0x1p14) < floor;
    to.set(i, {hidden ? -INFINITY : centre, hidden ? 0 : radius});
  });
}

std::vector<Index> ranking_of(const Balls& row) {
  std::vector<Index> order(row.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, ranks_higher, [&](Index i) { return row.centres[i]; });
  return order;
}

void estimate_row(const GraphNode& node, BallArguments arguments, Balls& out) {
  const Balls& x = *arguments[0];
  switch (node.step) {
    case Step::sum:
      return out.fill(total_of(x));
    case Step::variance:
      return out.fill(variance_of(x));
    case Step::logsumexp:
      return out.fill(logsumexp_of(x));
    case Step::softmax:
      return softmax_of(x, out);
    case Step::normalise:
      return estimate_keeping_centres(
          estimate(primitive::Normalise{node.value, node.centred}, x.size()), x, out);
    case Step::cumsum:
      return estimate(primitive::Cumsum{}, x.size())(0, arguments, out);
    case Step::cumprod:
      for (Index i = 0; i < x.size(); ++i)
        out.view().set(i, i == 0 ? x.view()[0] : out.view()[i - 1] * x.view()[i]);
      return;
    case Step::top:
      return top_of(x, out);
    case Step::top_index:
      return top_positions_of(x, node.first, out);
    case Step::gather:
      return gather(x, *arguments[1], out);
    default:
      return scatter(arguments, node.step == Step::scatter_add, out);
  }
}

}  // namespace lastbit
