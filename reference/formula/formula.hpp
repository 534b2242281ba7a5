#pragma once

#include <functional>
#include <variant>

#include "reference/formula/attend.hpp"
#include "reference/formula/bag.hpp"
#include "reference/formula/product.hpp"

// An operation on one set of inputs, as a graph of primitives. Every node is a matrix, and all have
// the same number of rows. A row depends only on the same row of the node's arguments.

namespace lastbit {
namespace primitive {

// A tensor, seen as the slices along one axis.
struct Input {
  const Tensor* tensor;
  Index stride;                          // from one element of a slice to the next
  std::function<Index(Index)> slice_of;  // each row
};
struct Constant {
  double value;
};
// Copies runs of its arguments' columns.
struct Arrange {
  struct Run {
    int argument;
    Index count;
    Index from = 0;
    Index to = 0;
    Index from_step = 1;
    Index to_step = 1;
  };
  std::vector<Run> runs;
};
// One column of each row, or 0 where that is negative.
struct Pick {
  std::function<Index(Index)> column_of;
};
struct Negate {};
struct Add {};
struct Multiply {};
// Makes an infinity NaN. No contract promises anything of what follows from it.
struct Finite {};
// Changes nothing, but a kernel may round the value to its input's format here.
struct Storable {};
struct Softmax {
  bool logarithm;
};
// Divides a row by sqrt(mean(x^2) + eps), after taking its mean away if it is centred.
struct Normalise {
  double eps;
  bool centred;
};
// x times a gate that rises from 0 to 1.
enum class Activation : std::uint8_t { gelu, gelu_tanh, silu };
// Column i of n is the sine or the cosine of position * theta^(-i/n). The positions are exact.
struct Wave {
  double theta;
  bool cosine;
};
struct Cumsum {};
// Exact numbers that no tensor holds as they stand, such as a bag's length or a padded row.
struct Tabulated {
  std::string_view name;
  std::function<void(Index row, std::span<double>)> fill;
  // A kernel that works them out errs by this many roundings of 1. Null means none.
  std::function<double(Index row)> roundings;
};
// Its first argument in the rows for which this holds, and otherwise its second.
struct Choose {
  std::function<bool(Index row)> takes_first;
};
struct Divide {};
struct Root {};
// One column: the sum of its argument's row.
struct Sum {};
// limit * tanh(x / limit)
struct Cap {
  double limit;
};

}  // namespace primitive

using Primitive =
    std::variant<primitive::Input, primitive::Constant, primitive::Arrange, primitive::Pick,
                 primitive::Negate, primitive::Add, primitive::Multiply, primitive::Finite,
                 primitive::Storable, primitive::Softmax, primitive::Normalise,
                 primitive::Activation, primitive::Wave, primitive::Cumsum, primitive::Product,
                 primitive::Scores, primitive::Attend, primitive::Tabulated, primitive::Choose,
                 primitive::Divide, primitive::Root, primitive::Sum, primitive::Cap,
                 primitive::Bag>;

struct Node {
  Primitive primitive;
  Index width;
  std::vector<int> arguments;  // earlier nodes
};

class Formula;

// A node of a formula that is being built.
struct Term {
  Formula* formula;
  int node;

  Index width() const;
  // A new node of the same width, with this argument.
  Term then(Primitive primitive) const;
};

// It refers to its tensors, which must outlive it.
class Formula {
 public:
  struct Output {
    std::string name;
    int node;
    bool exact;  // only the correctly rounded value passes
  };

  explicit Formula(Index rows) : rows_(rows) {}
  // The rows are x's slices along that axis, and each output has its rows along the same one.
  explicit Formula(const Tensor& x, Index axis = -1);

  Term add(Primitive primitive, Index width, const std::vector<Term>& arguments = {});
  // A tensor of x's shape.
  Term input(const Tensor& tensor);
  // A vector that every row shares.
  Term shared(const Tensor& vector);
  // Each row takes one row of the table, whose last axis has that width.
  Term looked_up(const Tensor& table, Index width, std::function<Index(Index)> row_of);
  void output(std::string name, Term term, bool exact = false);

  Index rows() const { return rows_; }
  const std::vector<Node>& nodes() const { return nodes_; }
  const std::vector<Output>& outputs() const { return outputs_; }
  // Whether an output's rows lie one after another.
  bool is_contiguous() const { return stride_ == 1; }
  // Where an element lies in an output of that width, and the reverse.
  Index flat_of(Index row, Index column, Index width) const;
  std::array<Index, 2> place_of(Index flat, Index width) const;
  // How many rows repay the start of a thread's work.
  Index rows_in_a_task() const;

  template <class Kind>
  bool has() const {
    return std::ranges::any_of(
        nodes_, [](const Node& node) { return std::holds_alternative<Kind>(node.primitive); });
  }

 private:
  Index rows_;
  Index width_ = 0;
  Index stride_ = 1;
  std::vector<Node> nodes_;
  std::vector<Output> outputs_;
};

// Decodes one row of an input.
void read_row(const primitive::Input& input, Index row, std::span<double> out);

Term operator-(Term x);
Term operator+(Term a, Term b);
Term operator+(Term a, double constant);
Term operator-(Term a, Term b);
Term operator*(Term a, Term b);
Term operator/(Term a, Term b);
Term sum(Term x);
// `count` of x's columns, `step` apart.
Term columns(Term x, Index first, Index count, Index step = 1);
inline Term finite(Term x) { return x.then(primitive::Finite{}); }
inline Term storable(Term x) { return x.then(primitive::Storable{}); }

}  // namespace lastbit
