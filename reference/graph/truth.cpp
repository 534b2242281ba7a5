#include "reference/graph/truth.hpp"

#include <deque>
#include <numeric>

#include "reference/exact/truth_builder.hpp"

namespace lastbit {
namespace {

TrueValue rounded_centre(Estimate ball, const Format& format) {
  const double rounded = format.round(ball.centre);
  const double anchor = is_finite(rounded) ? rounded : std::copysign(format.max, ball.centre);
  const double ulp = format.ulp(anchor);
  return {is_finite(rounded) ? rounded : std::copysign(INFINITY, ball.centre),
          (ball.centre - anchor) / ulp,
          static_cast<float>(std::min(ball.radius / ulp, TrueTensor::max_radius))};
}

// Whether all of the ball rounds to one value. The sign of a zero is no matter.
bool is_certain(Estimate ball, const Format& format) {
  const double reach = ball.radius + 2 * roundoff * std::abs(ball.centre);
  const double low = ball.centre - reach;
  const double high = ball.centre + reach;
  if (ball.radius == 0) return true;
  return format.dtype == DType::f32 ? static_cast<float>(low) == static_cast<float>(high)
                                    : format.round(low) == format.round(high);
}

bool holds_integer(DType type, double value) {
  const double span = type == DType::boolean ? 2 : std::ldexp(1.0, traits_of(type).bits);
  const double least = is_signed_integer(type) ? -span / 2 : 0;
  return value >= least && value < least + span && value == std::floor(value);
}

// Gathers one output's truth from several threads.
class Collector {
 public:
  explicit Collector(const GraphTensor& output) {
    if (is_float(output.type))
      floats_.emplace(output.type, output.shape);
    else
      rest_.rounded = Tensor(output.type, output.shape);
  }

  void add(Index first, const Balls& balls) {
    TrueTensor open;
    if (floats_)
      add_floats(*floats_, first, balls, open);
    else
      add_integers(first, balls, open);
    const std::scoped_lock lock(mutex_);
    std::ranges::copy(open.undecided, std::back_inserter(rest_.undecided));
    std::ranges::copy(open.unrounded, std::back_inserter(rest_.unrounded));
  }

  TrueTensor finish() && {
    TrueTensor truth =
        floats_ ? std::move(*floats_).finish() : TrueTensor{std::move(rest_.rounded)};
    std::ranges::sort(truth.undecided = std::move(rest_.undecided));
    std::ranges::sort(truth.unrounded = std::move(rest_.unrounded));
    return truth;
  }

 private:
  // The bound will be about the centre, so a wide ball is stored as a narrow one.
  static void add_floats(TruthBuilder& y, Index first, const Balls& balls, TrueTensor& open) {
    const Format& format = y.format();
    std::vector<double> radii(balls.size());
    std::ranges::transform(
        balls.centres, balls.radii, radii.begin(),
        [share = format.unit_roundoff() * TrueTensor::max_radius / 4](
            double centre, double radius) { return std::min(radius, std::abs(centre) * share); });
    const bool in_runs = format.dtype != DType::f64;
    std::vector<Index> left(in_runs ? 0 : balls.size());
    std::iota(left.begin(), left.end(), 0);
    if (in_runs) y.set_run(first, balls.centres, radii, left);
    for (const Index i : left)
      y.set(first + i, is_finite(balls.centres[i])
                           ? rounded_centre({balls.centres[i], radii[i]}, format)
                           : TrueValue{balls.centres[i]});
    for (Index i = 0; i < balls.size(); ++i)
      if ((radii[i] < balls.radii[i] || std::ranges::binary_search(left, i)) &&
          !is_certain(balls.view()[i], format))
        open.unrounded.push_back(first + i);
  }

  void add_integers(Index first, const Balls& balls, TrueTensor& open) {
    for (Index i = 0; i < balls.size(); ++i) {
      if (!holds_integer(rest_.rounded.dtype(), balls.centres[i])) {
        open.undecided.push_back(first + i);
        continue;
      }
      rest_.rounded.set(first + i, balls.centres[i]);
      if (balls.radii[i] != 0) open.unrounded.push_back(first + i);
    }
  }

  std::optional<TruthBuilder> floats_;
  TrueTensor rest_;
  std::mutex mutex_;
};

}  // namespace

std::vector<TrueTensor> truths_of(const Graph& graph, const NamedInputs& inputs) {
  std::deque<Collector> collectors;
  for (const GraphTensor& output : graph.outputs) collectors.emplace_back(output);
  const auto products = std::make_shared<ProductCentres>();
  GraphWalk(graph, inputs)
      .run([&](std::size_t output, Index first,
               const Balls& balls) { collectors[output].add(first, balls); },
           products.get());
  std::vector<TrueTensor> truths;
  truths.reserve(collectors.size());
  for (Collector& collector : collectors) truths.push_back(std::move(collector).finish());
  truths.front().working = products;
  return truths;
}

}  // namespace lastbit
