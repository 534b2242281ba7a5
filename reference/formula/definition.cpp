#include "reference/formula/definition.hpp"

#include <cmath>

#include "reference/formula/exact_attend.hpp"

namespace lastbit {

// Gives one element for each kind of primitive.
struct Definition::Element {
  Definition& row;
  int position;
  Index column;
  const Node& node = row.formula_.nodes()[position];
  mpfr_prec_t bits = row.bits_;

  Real argument(int which, Index at) const { return row.at(node.arguments[which], at); }
  Real x() const { return argument(0, column); }
  Real x(Index at) const { return argument(0, at); }

  const std::vector<Real>& reduced(const std::function<std::vector<Real>()>& reduce) const {
    const auto known = row.reductions_.find(position);
    return known != row.reductions_.end() ? known->second : row.reductions_[position] = reduce();
  }

  Real sum(const std::function<Real(Index)>& term) const {
    Real total;
    for (Index i = 0; i < node.width; ++i) total = total + term(i);
    return total;
  }

  Real operator()(const primitive::Input& input) const {
    const Index slice = input.slice_of(row.row_);
    return Real(input.tensor->at((slice / input.stride * node.width + column) * input.stride +
                                 slice % input.stride));
  }

  Real operator()(const primitive::Constant& constant) const { return Real(constant.value); }

  Real operator()(const primitive::Arrange& arrange) const {
    for (const primitive::Arrange::Run& run : arrange.runs)
      if (const Index i = (column - run.to) / run.to_step;
          i >= 0 && i < run.count && run.to + i * run.to_step == column)
        return argument(run.argument, run.from + i * run.from_step);
    return Real();
  }

  Real operator()(const primitive::Pick& pick) const {
    const Index chosen = pick.column_of(row.row_);
    return chosen < 0 ? Real() : x(chosen);
  }

  Real operator()(const primitive::Negate&) const { return -x(); }
  Real operator()(const primitive::Add&) const { return x() + argument(1, column); }
  Real operator()(const primitive::Multiply&) const { return x() * argument(1, column); }
  Real operator()(const primitive::Storable&) const { return x(); }

  Real operator()(const primitive::Root&) const { return sqrt(x(), bits); }
  Real operator()(const primitive::Cap& cap) const { return capped(x(), cap.limit, bits); }

  Real operator()(const primitive::Divide&) const {
    return x() * reciprocal(argument(1, column), bits);
  }

  Real operator()(const primitive::Choose& choose) const {
    return argument(choose.takes_first(row.row_) ? 0 : 1, column);
  }

  Real operator()(const primitive::Tabulated& given) const {
    ExactColumns& own = row.prepared_[position];
    if (!own) {
      std::vector<double> values(node.width);
      given.fill(row.row_, values);
      own = [values = std::move(values)](Index at) { return Real(values[at]); };
    }
    return own(column);
  }

  Real operator()(const primitive::Sum&) const {
    return reduced([&]() -> std::vector<Real> {
      Real total;
      for (Index i = 0; i < row.formula_.nodes()[node.arguments[0]].width; ++i)
        total = total + x(i);
      return {total};
    })[0];
  }

  Real operator()(const primitive::Bag& bag) const {
    std::vector<primitive::Bag::Entry> entries;
    bag.entries_of(row.row_, entries);
    // The terms of each divisor, as the two sides of a dot product. Two floats multiply exactly.
    std::map<Index, std::array<std::vector<double>, 2>> terms;
    for (const auto& [line, weight, divisor] : entries) {
      auto& [factors, values] = terms[divisor];
      factors.push_back(weight * (bag.scale != nullptr ? bag.scale->at(line) : 1));
      values.push_back(bag.table->at(line * node.width + column));
      if (bag.bias == nullptr) continue;
      factors.push_back(weight);
      values.push_back(bag.bias->at(line));
    }
    Real total;
    for (const auto& [divisor, sides] : terms) {
      const double special = nonfinite_dot(sides[0], sides[1]);
      total =
          total + (special != 0
                       ? Real(special)
                       : Real(Rational::dot(sides[0], sides[1]) / static_cast<double>(divisor)));
    }
    return total;
  }

  Real operator()(const primitive::Finite&) const {
    Real value = x();
    return value.special() == 0 ? std::move(value) : Real(NAN);
  }

  Real operator()(const primitive::Softmax& softmax) const {
    const std::vector<Real>& shared = reduced([&]() -> std::vector<Real> {
      double top = -INFINITY;
      for (Index i = 0; i < node.width; ++i) top = std::max(top, x(i).nearly());
      const Real total = sum([&](Index i) { return exp(x(i) - Real(top), bits); });
      if (total.special() != 0) return {Real(NAN), Real(NAN)};
      return {Real(top), softmax.logarithm ? log(total, bits) : reciprocal(total, bits)};
    });
    const Real score = x() - shared[0];
    return softmax.logarithm ? score - shared[1] : exp(score, bits) * shared[1];
  }

  Real operator()(const primitive::Normalise& form) const {
    const std::vector<Real>& shared = reduced([&]() -> std::vector<Real> {
      const Real share(1 / Rational(static_cast<double>(node.width)));
      const Real mean = form.centred ? sum([&](Index i) { return x(i); }) * share : Real();
      const Real squares = sum([&](Index i) {
        const Real centred = x(i) - mean;
        return centred * centred;
      });
      if (squares.special() != 0) return {Real(NAN), Real(NAN)};
      return {mean, reciprocal(sqrt(squares * share + Real(form.eps), bits), bits)};
    });
    return (x() - shared[0]) * shared[1];
  }

  Real operator()(const primitive::Activation& kind) const {
    using enum primitive::Activation;
    const Real value = x();
    if (value.special() != 0) return Real(value.special() < 0 ? 0 : value.special());
    if (kind == gelu) return value * normal_cdf(value, bits);
    if (kind == silu) return value * logistic(value, bits);
    // (1 + tanh(v)) / 2 is the logistic function of 2v.
    const Real cubic = value + Real(Rational(44715) / 1e6) * value * value * value;
    return value * logistic(sqrt(Real(8) * reciprocal(pi(bits), bits), bits) * cubic, bits);
  }

  Real operator()(const primitive::Wave& wave) const {
    return sine_or_cosine(x(0) * frequency(wave.theta, column, node.width, bits), wave.cosine,
                          bits);
  }

  Real operator()(const primitive::Cumsum&) const {
    // Open elements come in order, so it keeps just the last sum and how far that goes.
    std::vector<Real>& last = row.reductions_[position];
    if (last.empty() || last[1].nearly() > static_cast<double>(column + 1)) last = {Real(), Real()};
    for (auto i = static_cast<Index>(last[1].nearly()); i <= column; ++i) last[0] = last[0] + x(i);
    last[1] = Real(static_cast<double>(column + 1));
    return last[0];
  }

  Real operator()(const primitive::Product& product) const {
    const primitive::Product::Segment* segment = product.segment_of(row.row_);
    if (segment == nullptr) return Real();
    const OperandRow of_a = product.row_of_a(*segment, row.row_);
    const OperandRow of_b = {segment->group, column};
    std::vector<double> a(product.depth());
    std::vector<double> b(product.depth());
    product.a.read_terms(of_a, 0, a);
    product.b.read_terms(of_b, 0, b);
    const double special = nonfinite_dot(a, b);
    return (special != 0 ? Real(special) : Real(Rational::dot(a, b))) *
               (Real(product.outer_scale(product.a, of_a)) *
                Real(product.outer_scale(product.b, of_b))) +
           Real(product.bias_at(of_b));
  }

  Real operator()(const primitive::Scores& scores) const {
    ExactColumns& own = row.prepared_[position];
    if (!own) own = define(scores, row.row_, bits);
    return own(column);
  }

  Real operator()(const primitive::Attend&) const {
    ExactColumns& own = row.prepared_[position];
    if (!own) own = define(row.formula_, node, row, row.row_, bits);
    return own(column);
  }
};

Real Definition::at(int node, Index column) {
  return std::visit(Element{*this, node, column}, formula_.nodes()[node].primitive);
}

}  // namespace lastbit
