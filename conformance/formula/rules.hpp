#pragma once

#include "conformance/contract/precision.hpp"
#include "conformance/operation/adder.hpp"
#include "conformance/operation/allowance.hpp"
#include "reference/formula/balls.hpp"
#include "reference/formula/formula.hpp"

// How far a kernel's value of each primitive may be from the true one. docs/formulas.md lists the
// rules, and each is derived where it is defined.

namespace lastbit {

// A fast exp or reciprocal may flush what is below this, whatever the contract.
inline constexpr double flushed_below = 0x1p-126;

// The constants of the rules, for one contract and one case.
struct Arithmetic : Precision {
  const Contract& contract;
  const Format& input;
  const Format& output;
  // For the bias test: a stored value errs by what it really loses, and exp is accurate.
  bool for_lean = false;
  // For the expected error: a row's sums and a stored value err as they do in practice.
  bool for_expected = false;

  Arithmetic(const Contract& own, DType of_input, DType of_output,
             Working preferred = Working::automatic)
      : Precision(own, of_input, preferred),
        contract(own),
        input(format_of(is_float(of_input) ? of_input : DType::f32)),
        output(format_of(of_output)) {}

  double tanh_error() const { return 16 * u_c + (contract.approximate_tanh ? 0x1p-11 : 0); }
  // The most that rounding to a narrow format takes from a value below its normal range.
  double underflow_in(const Format& format) const {
    return contract.subnormals == Subnormals::flush_inputs
               ? format.min_normal()
               : std::max(format.min_subnormal() / 2, flushed_below);
  }
  Adder plain_adder() const {
    return {nullptr, accumulator, contract.accumulator_rounds_to_nearest, 0};
  }
};

// The error of an element of which the contract promises nothing. It spreads as a NaN does.
inline constexpr double excused = NAN;

// A NaN or an infinity must be met exactly, so it adds to no error.
inline double finite_size(double value) { return is_finite(value) ? std::abs(value) : 0; }

// One row of a node: the true values, and the most that a kernel's may differ from them.
struct Bounded {
  const double* values;
  double* errors;
  Index size;
};

// Fills the errors of one row of a node. All threads share it.
using BoundRow = std::function<void(Index row, std::span<const Bounded> arguments, Bounded)>;

// The place of a primitive in a formula.
struct Site {
  const Arithmetic& arithmetic;
  const Formula& formula;
  const Node& node;
  // Of the output that the node is, for conventions that no error can express. May be null.
  Allowance* allowance = nullptr;
};

// Each refers to its arguments.
BoundRow rule(const primitive::Input&, const Site&);
BoundRow rule(const primitive::Constant&, const Site&);
BoundRow rule(const primitive::Arrange&, const Site&);
BoundRow rule(const primitive::Pick&, const Site&);
BoundRow rule(const primitive::Negate&, const Site&);
BoundRow rule(const primitive::Add&, const Site&);
BoundRow rule(const primitive::Multiply&, const Site&);
BoundRow rule(const primitive::Finite&, const Site&);
BoundRow rule(const primitive::Storable&, const Site&);
BoundRow rule(const primitive::Softmax&, const Site&);
BoundRow rule(const primitive::Normalise&, const Site&);
BoundRow rule(const primitive::Activation&, const Site&);
BoundRow rule(const primitive::Wave&, const Site&);
BoundRow rule(const primitive::Cumsum&, const Site&);
BoundRow rule(const primitive::Product&, const Site&);
BoundRow rule(const primitive::Scores&, const Site&);
BoundRow rule(const primitive::Attend&, const Site&);
BoundRow rule(const primitive::Tabulated&, const Site&);
BoundRow rule(const primitive::Choose&, const Site&);
BoundRow rule(const primitive::Divide&, const Site&);
BoundRow rule(const primitive::Root&, const Site&);
BoundRow rule(const primitive::Sum&, const Site&);
BoundRow rule(const primitive::Cap&, const Site&);
BoundRow rule(const primitive::Bag&, const Site&);

// The rules of those primitives, for one row that is not empty.
void bound_softmax(const Arithmetic& arithmetic, bool logarithm, Bounded x, Bounded y);
void bound_normalise(const Arithmetic& arithmetic, const primitive::Normalise& form, Bounded x,
                     Bounded y);
void bound_cumsum(const Arithmetic& arithmetic, Bounded x, Bounded y);

// The error of limit * tanh(x / limit), which is `capped`, where x is off by `error`.
double error_of_cap(const Arithmetic& arithmetic, double limit, double capped, double error);
// The expected error of one element of a bag.
double expected_of_bag(const primitive::Bag& bag, const Arithmetic& arithmetic, Index row,
                       Index column);

// Calls `visit` with a node's arguments in each of those rows.
void visit_arguments(const Site& site, std::span<const Index> rows,
                     const std::function<void(Index row, std::span<const Bounded>)>& visit);

}  // namespace lastbit
