#include "reference/formula/formula.hpp"

#include "reference/core/slices.hpp"

namespace lastbit {

Index Term::width() const { return formula->nodes()[node].width; }

Term Term::then(Primitive primitive) const {
  return formula->add(std::move(primitive), width(), {*this});
}

Formula::Formula(const Tensor& x, Index axis) {
  const Slices slices(x.shape(), axis);
  rows_ = slices.count();
  width_ = slices.length;
  stride_ = std::max<Index>(slices.inner, 1);
}

Term Formula::add(Primitive primitive, Index width, const std::vector<Term>& arguments) {
  Node& node = nodes_.emplace_back(Node{std::move(primitive), width});
  for (const Term& argument : arguments) node.arguments.push_back(argument.node);
  return {this, static_cast<int>(nodes_.size()) - 1};
}

Term Formula::input(const Tensor& tensor) {
  return add(primitive::Input{&tensor, stride_, [](Index row) { return row; }}, width_);
}

Term Formula::shared(const Tensor& vector) {
  return looked_up(vector, vector.size(), [](Index) { return 0; });
}

Term Formula::looked_up(const Tensor& table, Index width, std::function<Index(Index)> row_of) {
  return add(primitive::Input{&table, 1, std::move(row_of)}, width);
}

void Formula::output(std::string name, Term term, bool exact) {
  outputs_.push_back({std::move(name), term.node, exact});
}

Index Formula::flat_of(Index row, Index column, Index width) const {
  return (row / stride_ * width + column) * stride_ + row % stride_;
}

std::array<Index, 2> Formula::place_of(Index flat, Index width) const {
  return {flat / (width * stride_) * stride_ + flat % stride_, flat / stride_ % width};
}

Index Formula::rows_in_a_task() const {
  return (Index{1} << 17) / (std::ranges::max_element(nodes_, {}, &Node::width)->width + 16) + 1;
}

void read_row(const primitive::Input& input, Index row, std::span<double> out) {
  const Index slice = input.slice_of(row);
  const Index stride = input.stride;
  const Index first = slice / stride * std::ssize(out) * stride + slice % stride;
  if (stride == 1) return input.tensor->read(first, out);
  for (Index i = 0; i < std::ssize(out); ++i) out[i] = input.tensor->at(first + i * stride);
}

Term operator-(Term x) { return x.then(primitive::Negate{}); }
Term operator+(Term a, Term b) { return a.formula->add(primitive::Add{}, a.width(), {a, b}); }
Term operator+(Term a, double constant) {
  return a + a.formula->add(primitive::Constant{constant}, a.width());
}
Term operator-(Term a, Term b) { return a + -b; }
Term operator*(Term a, Term b) { return a.formula->add(primitive::Multiply{}, a.width(), {a, b}); }
Term operator/(Term a, Term b) { return a.formula->add(primitive::Divide{}, a.width(), {a, b}); }
Term sum(Term x) { return x.formula->add(primitive::Sum{}, 1, {x}); }

Term columns(Term x, Index first, Index count, Index step) {
  return x.formula->add(
      primitive::Arrange{{{.argument = 0, .count = count, .from = first, .from_step = step}}},
      count, {x});
}

}  // namespace lastbit
