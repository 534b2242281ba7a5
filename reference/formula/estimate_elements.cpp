// The estimates of the primitives that move values, or combine them one by one.
#include "reference/formula/each.hpp"
#include "reference/formula/estimator.hpp"

namespace lastbit {
namespace {

using Arguments = std::span<const Balls* const>;

template <class Function>
EstimateRow of_one(Function function) {
  return [=](Index, Arguments arguments, Balls& out) {
    each(out.size(),
         [=, x = arguments[0]->view(), y = out.view()](Index i) { y.set(i, function(x[i])); });
  };
}

template <class Function>
EstimateRow of_two(Function function) {
  return [=](Index, Arguments arguments, Balls& out) {
    each(out.size(), [=, a = arguments[0]->view(), b = arguments[1]->view(),
                      y = out.view()](Index i) { y.set(i, function(a[i], b[i])); });
  };
}

}  // namespace

EstimateRow estimate(const primitive::Input& input, Index) {
  return [&](Index row, Arguments, Balls& out) { read_row(input, row, out.centres); };
}

EstimateRow estimate(const primitive::Constant& constant, Index) {
  return [&](Index, Arguments, Balls& out) { std::ranges::fill(out.centres, constant.value); };
}

EstimateRow estimate(const primitive::Arrange& arrange, Index) {
  return [&](Index, Arguments arguments, Balls& out) {
    for (const primitive::Arrange::Run& run : arrange.runs)
      each(run.count, [run, x = arguments[run.argument]->view(), y = out.view()](Index i) {
        y.set(run.to + i * run.to_step, x[run.from + i * run.from_step]);
      });
  };
}

EstimateRow estimate(const primitive::Pick& pick, Index) {
  return [&](Index row, Arguments arguments, Balls& out) {
    const Index column = pick.column_of(row);
    out.fill(column < 0 ? Estimate() : arguments[0]->view()[column]);
  };
}

EstimateRow estimate(const primitive::Negate&, Index) {
  return of_one([](Estimate x) { return Estimate{-x.centre, x.radius}; });
}

EstimateRow estimate(const primitive::Add&, Index) { return of_two(std::plus<Estimate>()); }

EstimateRow estimate(const primitive::Multiply&, Index) {
  return of_two(std::multiplies<Estimate>());
}

EstimateRow estimate(const primitive::Tabulated& given, Index) {
  return [&](Index row, Arguments, Balls& out) { given.fill(row, out.centres); };
}

EstimateRow estimate(const primitive::Choose& choose, Index) {
  return [&](Index row, Arguments arguments, Balls& out) {
    out = *arguments[choose.takes_first(row) ? 0 : 1];
  };
}

EstimateRow estimate(const primitive::Divide&, Index) { return of_two(std::divides<Estimate>()); }

// |sqrt(a) - sqrt(b)| is at most |a - b| / sqrt(a). The rest is left to the definition.
EstimateRow estimate(const primitive::Root&, Index) {
  return of_one([](Estimate x) {
    const double root = std::sqrt(x.centre);
    const Estimate square = Estimate{root} * Estimate{root};
    const bool exact = x.radius == 0 && square.radius == 0 && square.centre == x.centre;
    const double radius = (x.radius / root + roundoff * root) * upward;
    return Estimate{root, exact ? 0 : x.centre > x.radius && is_finite(root) ? radius : INFINITY};
  });
}

EstimateRow estimate(const primitive::Finite&, Index) {
  return of_one(
      [](Estimate x) { return Estimate{is_finite(x.centre) ? x.centre : NAN, x.radius}; });
}

// The estimator shows the argument itself.
EstimateRow estimate(const primitive::Storable&, Index) {
  return [](Index, Arguments, Balls&) {};
}

}  // namespace lastbit
