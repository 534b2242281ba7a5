// Attention's expected error: each key's worst error, added up with its sign.
#include <algorithm>
#include <bit>
#include <cmath>

#include "conformance/generate/rows.hpp"
#include "conformance/operation/running_sums.hpp"
#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/attention/error_model.hpp"

namespace lastbit {
namespace {

constexpr double tf32_roundoff = 0x1p-10;

// The most that TF32 takes from a value when it truncates, and when it rounds to nearest.
std::array<double, 2> lost_to_tf32(double value) {
  const auto bits = std::bit_cast<std::uint32_t>(static_cast<float>(value));
  return {value - std::bit_cast<float>(bits & ~0x1fffU),
          value - std::bit_cast<float>((bits + 0x1000U) & ~0x1fffU)};
}

// A case under one contract.
struct Arithmetic {
  AttentionProblem problem;
  AttentionModel model;
  bool tf32;
  double u_weight;  // of a weight, as it meets v
  double u_query;   // of q, where it is rounded to less than the compute format

  Arithmetic(const Case& given, const Contract& contract)
      : problem(attention_problem(given, contract.attention.window_from_end)),
        model(contract, problem.q.dtype(), problem.depth()),
        tf32(contract.attention.tf32_operands && problem.q.dtype() == DType::f32),
        u_weight(std::max({problem.q.format().unit_roundoff(), model.compute().unit_roundoff(),
                           tf32 ? tf32_roundoff : 0})),
        u_query(tf32 ? tf32_roundoff : 0) {
    if (contract.attention.scores != Working::automatic)
      u_query +=
          resolve(contract.attention.scores, problem.q.dtype(), problem.q.format()).unit_roundoff();
  }
};

// The keys that one query sees, with their weights and errors.
class WeighedRow {
 public:
  WeighedRow(const Arithmetic& arithmetic, Index row)
      : arithmetic_(arithmetic), problem_(arithmetic.problem), model_(arithmetic.model) {
    const QueryRow place = problem_.row_at(row);
    first_key_ =
        (place.batch * problem_.key_heads() + problem_.key_head(place.head)) * problem_.keys();
    problem_.q.read(row * depth_, query_);
    score_keys(place);
    if (keys_.empty()) return;
    lse_bound_ = model_.weigh(keys_).lse_bound;
    by_score_.reserve(keys_.size());
    for (const ScoredKey& key : keys_) by_score_.emplace_back(key.score, by_score_.size());
    std::ranges::sort(by_score_);
  }

  double error_of_y(Index column) const {
    const auto n = std::ssize(keys_);
    Row values(n);
    double y = 0;
    for (Index j = 0; j < n; ++j) {
      const double value = problem_.v.at((first_key_ + keys_[j].position) * depth_ + column);
      values[j] = std::isfinite(value) ? value : 0;
      y += keys_[j].weight * values[j];
    }

    Row of_scores(n);
    Row of_weights(n);
    Row products(n);
    double denominator = 0;
    double largest = 0;
    const double floor = model_.operand_floor();
    for (Index j = 0; j < n; ++j) {
      const ScoredKey& key = keys_[j];
      const double rounding = arithmetic_.u_weight * key.weight + underflow_of(key);
      of_scores[j] = key.influence * (values[j] - y);
      of_weights[j] = rounding * values[j];
      products[j] = key.weight * values[j];
      denominator += rounding;
      if (products[j] != 0)
        largest =
            std::max(largest, std::max(key.weight, floor) * std::max(std::abs(values[j]), floor));
    }
    const ValueError sum = model_.leaning_value_error(n);
    // The denominator may add up the rounded weights, whose errors then move all of y.
    return together(of_scores) + std::max(together(of_weights), denominator * std::abs(y)) +
           sum.per_mass * std::max(reach_of(products), largest) + sum.constant +
           of_rounded_query(values, y) + of_rounded_values(values);
  }

  // Every term of lse's sum has one sign, so its bound is nearly attained. Only the roundings of
  // the weights cancel, unless they truncate.
  double error_of_lse() const {
    if (keys_.empty() || arithmetic_.tf32) return lse_bound_;
    Row weights;
    double underflow = 0;
    for (const ScoredKey& key : keys_) {
      weights.push_back(key.weight);
      underflow += underflow_of(key);
    }
    const double cancelled = 1 - std::min(1.0, 2 * norm_of(in_clusters(weights)));
    return lse_bound_ - cancelled * arithmetic_.u_weight -
           (static_cast<double>(keys_.size()) * model_.weight_underflow() - underflow);
  }

 private:
  void score_keys(const QueryRow& place) {
    Row biases(problem_.keys());
    problem_.key_biases(place, biases);
    const double scale = scale_of(problem_);
    const auto raised = [](double value, double floor) {
      return value == 0 ? 0 : std::max(std::abs(value), floor);
    };
    Row sizes = query_;
    for (double& size : sizes)
      size = raised(size, std::max(model_.operand_floor(), model_.query_floor(scale)));
    Row key(depth_);
    for (Index position = 0; position < problem_.keys(); ++position) {
      if (biases[position] == -infinity) continue;
      problem_.k.read((first_key_ + position) * depth_, key);
      double dot = 0;
      double magnitude = 0;
      for (Index d = 0; d < depth_; ++d) {
        dot += query_[d] * key[d];
        magnitude += sizes[d] * raised(key[d], model_.operand_floor());
      }
      // Any other key has no weight, or leaves its row with no error to measure.
      if (const double score = scale * dot + biases[position];
          std::abs(score) <= model_.safe_limit())
        keys_.push_back({position, score, biases[position], std::abs(scale) * magnitude});
    }
  }

  // A kernel may divide its weights before it rounds them, so it is p_j itself that underflows.
  double underflow_of(const ScoredKey& key) const {
    return std::clamp(key.weight, std::numeric_limits<double>::denorm_min(),
                      model_.weight_underflow());
  }

  // Adds up the terms of keys whose weights are so close that they round alike.
  Row in_clusters(std::span<const double> terms) const {
    Row sums;
    double start = -infinity;
    for (const auto& [score, j] : by_score_) {
      if (score - start > arithmetic_.u_weight / 2) {
        start = score;
        sums.push_back(0);
      }
      sums.back() += terms[j];
    }
    return sums;
  }

  // Errors cancel, except as far as they go together with the keys' positions or their scores.
  double together(std::span<const double> errors) const {
    Row sorted;
    sorted.reserve(errors.size());
    for (const auto& [score, j] : by_score_) sorted.push_back(errors[j]);
    return std::max({reach_of(errors), span_of(sorted), 2 * norm_of(in_clusters(errors))});
  }

  // One rounding of q moves every score at once, and so moves y by how far v goes with that
  // column of k.
  double of_rounded_query(std::span<const double> values, double y) const {
    if (arithmetic_.u_query == 0) return 0;
    const double scale = scale_of(problem_);
    Row moves(depth_);
    Row key(depth_);
    for (std::size_t j = 0; j < keys_.size(); ++j) {
      problem_.k.read((first_key_ + keys_[j].position) * depth_, key);
      const double pull = keys_[j].weight * (values[j] - y);
      for (Index d = 0; d < depth_; ++d) moves[d] += pull * key[d];
    }
    for (Index d = 0; d < depth_; ++d)
      moves[d] *= scale * std::max(std::abs(query_[d]), model_.query_floor(scale));
    return arithmetic_.u_query * norm_of(moves);
  }

  // Equal values round alike, whatever their keys' scores.
  double of_rounded_values(std::span<const double> values) const {
    if (!arithmetic_.tf32) return 0;
    double truncated = 0;
    double rounded = 0;
    for (std::size_t j = 0; j < keys_.size(); ++j) {
      const auto [by_truncation, by_rounding] = lost_to_tf32(values[j]);
      truncated += keys_[j].weight * by_truncation;
      rounded += keys_[j].weight * by_rounding;
    }
    return std::max(std::abs(truncated), std::abs(rounded));
  }

  const Arithmetic& arithmetic_;
  const AttentionProblem& problem_;
  const AttentionModel& model_;
  const Index depth_ = problem_.depth();
  Index first_key_ = 0;
  Row query_ = Row(depth_);
  std::vector<ScoredKey> keys_;
  std::vector<std::pair<double, std::size_t>> by_score_;  // each with its place in `keys_`
  double lse_bound_ = infinity;
};

// Elements of one row share its weights. `error` takes the row and a column.
template <class Error>
Row walk_rows(const Arithmetic& arithmetic, std::span<const Index> flats, Index width,
              Error error) {
  Row errors;
  std::optional<WeighedRow> row;
  for (std::size_t i = 0; i < flats.size(); ++i) {
    if (i == 0 || flats[i] / width != flats[i - 1] / width)
      row.emplace(arithmetic, flats[i] / width);
    errors.push_back(error(*row, flats[i] % width));
  }
  return errors;
}

}  // namespace

ExpectedErrors expect_attention(const Case& problem, const Contract& contract) {
  const Arithmetic arithmetic(problem, contract);
  // The norm of n terms is at least their sum of magnitudes over sqrt(n).
  const auto guess_y = [arithmetic](Index row) {
    const KeyRange keys = arithmetic.problem.reachable_keys(arithmetic.problem.row_at(row));
    const Index n = std::max<Index>(keys.end - keys.first, 1);
    const double share = 1 / std::sqrt(static_cast<double>(n));
    return RowGuess{share / arithmetic.model.value_error(n).per_mass, share / 2};
  };
  const auto walk_y = [arithmetic](std::span<const Index> flats) {
    return walk_rows(arithmetic, flats, arithmetic.problem.depth(),
                     [](const WeighedRow& row, Index column) { return row.error_of_y(column); });
  };
  const auto walk_lse = [arithmetic](std::span<const Index> flats) {
    return walk_rows(arithmetic, flats, 1,
                     [](const WeighedRow& row, Index) { return row.error_of_lse(); });
  };
  return {{"y", {guess_y, walk_y}},
          {"lse", {[](Index) { return RowGuess{.least = 1.0 / 16}; }, walk_lse}}};
}

}  // namespace lastbit
