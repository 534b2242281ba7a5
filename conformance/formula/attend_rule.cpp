// The rules of attention's primitives. AttentionModel has their constants and their arithmetic,
// which the tuned bound shares, and docs/bounds.md has the finer points.
//
// Scores: D products, added up in any order and scaled, err by e_j = (D + 4) u_a |scale| sum|q
// k_j|.
//
// Attend: the bias, subtracting the greatest score m, and exp then move the logarithm of weight j
// by at most r_j = e_j + 4 u_c (|bias_j| + |s_j| + |m|) + e_x. Let the weights be off by factors
// f_j. Since sum p_j (v_j - y) is 0, y moves by sum p_j (f_j - 1) (v_j - y) / sum p_j f_j. So
//
//   E = sum p_j expm1(r_j) |v_j - y| / sum p_j exp(-r_j) + 2 (u_p + (n + 4) u_a) sum p_j |v_j|
//
// and terms for underflow. The second sum is for the rounded weights, and for the additions of the
// numerator and the denominator. A Softmax and a Product in turn would have |v_j| for |v_j - y|,
// which is far wider where one key dominates.
#include "conformance/formula/attend_rule.hpp"

#include "conformance/formula/attention_conventions.hpp"
#include "conformance/formula/attention_expected.hpp"
#include "reference/formula/definition.hpp"
#include "reference/formula/each.hpp"

namespace lastbit {
namespace {

using Arguments = std::span<const Bounded>;
using primitive::Attend;
using primitive::Scores;

// Whether a finite one may become an infinity as an operand.
bool any_overflows(const AttentionModel& model, std::span<const double> operands) {
  return model.narrows_operands() && std::ranges::any_of(operands, [&](double value) {
           return is_finite(value) && std::abs(value) >= model.operand_overflow();
         });
}

// The product that a node's first argument comes from, or null.
const Scores* scores_behind(const Formula& formula, const Node& node) {
  if (const auto* scores = std::get_if<Scores>(&node.primitive)) return scores;
  return node.arguments.empty() ? nullptr
                                : scores_behind(formula, formula.nodes()[node.arguments[0]]);
}

// An Attend at its place in a formula.
struct Attending {
  Site site;
  const Attend& attend = std::get<Attend>(site.node.primitive);
  const Scores* scores = scores_behind(site.formula, site.node);
  Index keys = site.formula.nodes()[site.node.arguments[0]].width;
  AttentionModel model = AttentionModel(site.arithmetic.contract, site.arithmetic.input.dtype, 1,
                                        attend.values.scale_of != nullptr, attend.rounds_weights)
                             .given_product_errors();

  std::vector<Sight> sight_of(Index row) const {
    std::vector<Sight> sight(keys);
    attend.sight(row, sight);
    return sight;
  }

  VisibleKeys visible_in(std::span<const Sight> sight, Arguments arguments) const {
    const Bounded products = arguments[0];
    const Bounded biases = arguments[1];
    VisibleKeys visible(model);
    visible.keys.reserve(keys);
    for (Index key = 0; key < keys; ++key) {
      if (sight[key] != Sight::visible) continue;
      const double product = products.values[key];
      const double bias = biases.values[key];
      // r_j has room for the rounding of a bias as it is loaded, so only any more is passed on. One
      // that overflows downward hides its key.
      const double loading = site.arithmetic.u_c * finite_size(bias) + site.arithmetic.tiny;
      const double of_bias = bias < -model.safe_limit() ? 0 : biases.errors[key];
      const double error = products.errors[key] + std::max(of_bias - loading, 0.0);
      visible.add(key, product, bias, error, is_finite(product), !is_finite(error));
    }
    return visible;
  }
};

// The bound of one row.
class AttendedRow {
 public:
  AttendedRow(const Attending& at, const DecodedLines& values, Index row, Arguments arguments)
      : at_(at),
        values_(values),
        row_(row),
        sight_(at.sight_of(row)),
        visible_(at.visible_in(sight_, arguments)) {
    y_.rules.resize(width_);
    lse_.rules.resize(1);
    if (!at.attend.lse) survey_values();
    survey_products(arguments[0]);
    UnusualRows unusual(at.site.arithmetic.contract.attention, model_, width_, y_, lse_);
    errors_ = unusual.weigh(0, contents(), visible_);
    if (operands_overflow_) unusual.excuse_row(0, Rule::excused);
  }

  const std::optional<RowErrors>& errors() const { return errors_; }
  // The rules and the alternatives, as if this were the only row.
  const Allowance& conventions() const { return at_.attend.lse ? lse_ : y_; }

  // For a row that has errors. `lean` is infinite where it shows no bias.
  void bound_y(const double* estimates, std::span<double> bound, std::span<double> lean) {
    const Row y = refined(estimates);
    Row spread(width_);
    Row mass(width_);
    Row total(width_);
    for (const ScoredKey& key : visible_.keys)
      each(width_,
           [line = values_.of(row_, key.position, room_), y = y.data(), spread = spread.data(),
            mass = mass.data(), total = total.data(), influence = key.influence,
            weight = key.weight, floor = model_.operand_floor()](Index i) {
             const double value = is_finite(line[i]) ? line[i] : 0;
             spread[i] += influence * std::abs(value - y[i]);
             mass[i] += weight * raised_to(floor, value);
             total[i] += raised_to(floor, value);
           });
    const ColumnSums sums = {y.data(),     spread.data(), mass.data(),
                             total.data(), least_.data(), most_.data()};
    model_.bound_columns(*errors_, sums, bound);
    if (errors_->shows_bias()) model_.lean_columns(*errors_, sums, lean);
    for (Index i = 0; i < width_; ++i)
      if (!is_finite(y[i])) {
        bound[i] = 0;
        lean[i] = infinity;
      } else if (total[i] > model_.safe_limit()) {
        y_.rules[i] = Rule::excused;
      }
  }

 private:
  // Hidden keys count too, since a kernel may load them.
  void survey_values() {
    Row largest(width_);
    for (Index key = 0; key < at_.keys; ++key)
      each(width_, [line = values_.of(row_, key, room_), least = least_.data(), most = most_.data(),
                    largest = largest.data()](Index i) {
        const double value = line[i];
        const bool finite = is_finite(value);
        least[i] = (finite & (value < least[i])) ? value : least[i];
        most[i] = (finite & (value > most[i])) ? value : most[i];
        largest[i] = finite ? std::max(largest[i], std::abs(value)) : infinity;
      });
    for (Index i = 0; i < width_; ++i)
      for (Index key = 0; largest[i] >= model_.operand_overflow() && key < at_.keys; ++key)
        if (!(std::abs(at_.attend.values.at(row_, key, i)) < model_.operand_overflow()))
          non_finite_v_.emplace_back(key, i);
  }

  void survey_products(Bounded products) {
    for (Index key = 0; key < at_.keys; ++key)
      if (!is_finite(products.values[key])) non_finite_k_.push_back(key);
    if (at_.scores == nullptr) return;
    Row line(at_.scores->depth());
    at_.scores->read_query(row_, line);
    finite_query_ = std::ranges::all_of(line, is_finite);
    operands_overflow_ = any_overflows(model_, line);
    for (Index key = 0; model_.narrows_operands() && key < at_.keys; ++key) {
      if (is_finite(products.values[key] + products.errors[key])) continue;
      at_.scores->keys.read(row_, key, line);
      operands_overflow_ = operands_overflow_ || any_overflows(model_, line);
    }
  }

  RowContents contents() const {
    const auto masked_keys = [this] {
      std::vector<Index> keys;
      for (Index key = 0; key < at_.keys; ++key)
        if (sight_[key] != Sight::visible) keys.push_back(key);
      return keys;
    };
    const auto read_values = [this](Index key, std::span<double> out) {
      at_.attend.values.read(row_, key, out);
      std::ranges::replace_if(out, std::not_fn(is_finite), 0);
    };
    return {at_.keys,
            finite_query_,
            non_finite_k_,
            non_finite_v_,
            [this](Index key) { return sight_[key] != Sight::absent; },
            masked_keys,
            read_values};
  }

  // Doubles cannot tell the gaps between huge scores, so there y comes from its definition.
  Row refined(const double* estimates) const {
    Row y(estimates, estimates + width_);
    const double top = std::ranges::max(visible_.keys, {}, &ScoredKey::score).score;
    const auto is_unsure = [&](const ScoredKey& key) {
      // A product's error goes with the size of its terms, which may cancel.
      const double size = std::abs(key.score - key.bias) + key.magnitude / at_.site.arithmetic.u_a;
      return size > 0x1p40 && key.score + key.error > top - 1000;
    };
    if (std::ranges::none_of(visible_.keys, is_unsure)) return y;
    const Formula& formula = at_.site.formula;
    const auto node = static_cast<int>(&at_.site.node - formula.nodes().data());
    Definition definition(formula, row_, 128);
    for (Index i = 0; i < width_; ++i) y[i] = definition.at(node, i).nearly();
    return y;
  }

  const Attending& at_;
  const AttentionModel& model_ = at_.model;
  const DecodedLines& values_;
  Index row_;
  Index width_ = at_.attend.values.width();
  std::vector<Sight> sight_;
  VisibleKeys visible_;
  Row room_ = Row(width_);
  Row least_ = Row(width_, infinity);
  Row most_ = Row(width_, -infinity);
  std::vector<Index> non_finite_k_;
  std::vector<std::pair<Index, Index>> non_finite_v_;
  bool finite_query_ = true;
  bool operands_overflow_ = false;
  Allowance y_;
  Allowance lse_;
  std::optional<RowErrors> errors_;
};

class AttendRule {
 public:
  explicit AttendRule(const Site& site) : at_{site}, values_(at_.attend.values) {
    if (output_ == nullptr) return;
    if (at_.attend.lse) output_->vacuity = Vacuity::tenth_of_log_size;
    if (at_.attend.lse) return;
    if (output_->tests_bias) output_->lean.assign(output_->bound.size(), infinity);
    output_->unit_length = site.node.width;
    output_->unit_keys.resize(site.formula.rows());
  }

  void fill(Index row, Arguments arguments, Bounded out) {
    AttendedRow own(at_, values_, row, arguments);
    const std::span bound(out.errors, out.errors + out.size);
    std::ranges::fill(bound, at_.attend.lse && own.errors() ? own.errors()->lse_bound : 0);
    if (!at_.attend.lse && own.errors()) {
      Row lean(out.size, infinity);
      own.bound_y(out.values, bound, lean);
      if (at_.site.arithmetic.for_lean) std::ranges::copy(lean, bound.begin());
      if (output_ != nullptr) output_->unit_keys[row] = own.errors()->bias_key();
      if (output_ != nullptr && output_->tests_bias)
        std::ranges::copy(lean, &output_->lean[row * out.size]);
    }
    // An error cannot carry a convention on to another node.
    for (Index i = 0; i < out.size; ++i)
      if (const Rule how = own.conventions().rules[i]; output_ != nullptr)
        output_->rules[row * out.size + i] = how;
      else if (how != Rule::bounded)
        bound[i] = excused;
    if (output_ == nullptr || own.conventions().alternatives.empty()) return;
    const std::scoped_lock lock(alternatives_mutex_);
    for (const auto& [column, ranges] : own.conventions().alternatives)
      output_->alternatives[row * out.size + column] = ranges;
  }

 private:
  const Attending at_;
  const DecodedLines values_;
  Allowance* output_ = at_.site.allowance;
  std::mutex alternatives_mutex_;
};

}  // namespace

BoundRow rule(const Scores& scores, const Site& site) {
  const AttentionModel model(site.arithmetic.contract, site.arithmetic.input.dtype, scores.depth(),
                             scores.keys.scale_of != nullptr, true);
  return [&scores, model, keys = DecodedLines(scores.keys)](Index row, Arguments, Bounded y) {
    const double scale = std::abs(scores.rounded_scale());
    Row sizes(scores.depth());
    Row room(sizes.size());
    scores.read_query(row, sizes);
    model.raise_query(sizes, scale);
    for (Index key = 0; key < y.size; ++key) {
      const double* const line = keys.of(row, key, room);
      const double magnitude = model.magnitude_of(sizes, line);
      const bool overflows =
          model.product_may_overflow(magnitude, scale) || any_overflows(model, {line, room.size()});
      y.errors[key] =
          !is_finite(y.values[key]) || (y.values[key] == 0 && scores.keys.line_of(row, key) < 0) ? 0
          : overflows ? excused
                      : model.product_error(scale * magnitude);
    }
  };
}

BoundRow rule(const Attend&, const Site& site) {
  return std::bind_front(&AttendRule::fill, std::make_shared<AttendRule>(site));
}

ExpectedError expect_attend(const Site& site, std::shared_ptr<const void> owner) {
  const Attending at{site};
  const auto guess = [at, owner](Index row) {
    if (at.attend.lse) return WeighedRow::guess_for_lse(row);
    return WeighedRow::guess_for_y(at.model, std::ranges::count(at.sight_of(row), Sight::visible));
  };
  const auto walk = [at, owner = std::move(owner)](std::span<const Index> flats) {
    const Index width = at.site.node.width;
    std::vector<Index> rows;
    for (const Index flat : flats)
      if (rows.empty() || rows.back() != flat / width) rows.push_back(flat / width);
    Row errors;
    visit_arguments(at.site, rows, [&](Index row, Arguments arguments) {
      const WeighedRow weighed(at.model, at.scores, at.attend.values, row,
                               at.visible_in(at.sight_of(row), arguments).keys);
      for (std::size_t i = errors.size(); i < flats.size() && flats[i] / width == row; ++i)
        errors.push_back(at.attend.lse ? weighed.error_of_lse()
                                       : weighed.error_of_y(flats[i] % width));
    });
    return errors;
  };
  return {guess, walk};
}

}  // namespace lastbit
