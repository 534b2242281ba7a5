#include <algorithm>
#include <bit>
#include <cmath>
#include <mutex>
#include <utility>

#include "conformance/generate/rows.hpp"
#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/attention/error_model.hpp"
#include "conformance/ops/attention/head_sums.hpp"
#include "conformance/ops/attention/spread.hpp"
#include "reference/core/memory.hpp"
#include "reference/core/vectorised.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/exact/product.hpp"
#include "reference/ops/attention/row_biases.hpp"

namespace lastbit {
namespace {

// A block has as many rows as keep its scores in the cache, within these limits.
constexpr Index scores_per_block = Index{1} << 17;
constexpr Index least_rows = 24;
constexpr Index most_rows = 96;
// A head with this many scores is worth sums in float.
constexpr Index least_narrow_scores = Index{1} << 18;

Row read_rows(const Tensor& tensor, Index first_row, Index count) {
  Row values(count * tensor.extent(-1));
  tensor.read(first_row * tensor.extent(-1), values);
  return values;
}

// A NaN is not.
LASTBIT_VECTORISED bool all_below(std::span<const double> values, double size) {
  std::int64_t below = 0;
  for (const double value : values) below += std::abs(value) < size ? 1 : 0;
  return below == std::ssize(values);
}

bool all_finite(std::span<const double> values) { return all_below(values, infinity); }

LASTBIT_VECTORISED void widen_ranges(std::span<const double> values, double* least, double* most) {
  for (std::size_t i = 0; i < values.size(); ++i) least[i] = std::min(least[i], values[i]);
  for (std::size_t i = 0; i < values.size(); ++i) most[i] = std::max(most[i], values[i]);
}

bool any_overflows(std::span<const double> operands, const AttentionModel& model) {
  const double limit = model.operand_overflow();
  return limit < infinity &&
         std::ranges::any_of(
             operands,
             [limit](double value) { return std::isfinite(value) && std::abs(value) >= limit; });
}

// The keys and values of one batch and key head.
struct KeyHead {
  Row v_least;  // by column
  Row v_most;
  bool k_overflows = false;
  std::vector<Index> non_finite_k;
  std::vector<std::pair<Index, Index>> non_finite_v;  // key and column, as the kernel may see it
  HeadSums sums;                                      // with zero for each NaN or infinity of v

  KeyHead(const AttentionProblem& problem, Index index, const AttentionModel& model)
      : v_least(problem.depth(), infinity),
        v_most(problem.depth(), -infinity),
        sums(sums_of(problem, index, model)) {
    sums.raise_query_floor(model.query_floor(scale_of(problem)));
  }

 private:
  HeadSums sums_of(const AttentionProblem& problem, Index index, const AttentionModel& model) {
    const bool may_narrow = problem.queries() * problem.keys() >= least_narrow_scores &&
                            problem.keys() <= HeadSums::most_narrow_keys &&
                            problem.q.dtype() != DType::f64 &&
                            model.compute().dtype != DType::f64 &&
                            (problem.bias == nullptr || problem.bias->dtype() != DType::f64);
    if (may_narrow) {
      auto [k, v] = survey<float>(problem, index, model);
      return {std::move(k), std::move(v), problem.depth(), model.operand_floor()};
    }
    auto [k, v] = survey<double>(problem, index, model);
    return {std::move(k), std::move(v), problem.depth(), model.operand_floor(), false};
  }

  // Returns k and v.
  template <class T>
  std::array<std::vector<T>, 2> survey(const AttentionProblem& problem, Index index,
                                       const AttentionModel& model) {
    const Index depth = problem.depth();
    std::vector<T> k;
    std::vector<T> v;
    k.reserve(problem.keys() * depth);
    v.reserve(problem.keys() * depth + spread_overhang);
    Row row(depth);
    for (Index key = 0, first = index * problem.keys(); key < problem.keys(); ++key) {
      problem.k.read((first + key) * depth, row);
      k_overflows = k_overflows || any_overflows(row, model);
      if (!all_finite(row)) non_finite_k.push_back(key);
      k.insert(k.end(), row.begin(), row.end());
      problem.v.read((first + key) * depth, row);
      survey_values(key, row, model.operand_overflow());
      v.insert(v.end(), row.begin(), row.end());
    }
    return {std::move(k), std::move(v)};
  }

  void survey_values(Index key, std::span<double> row, double overflow) {
    if (all_below(row, overflow)) return widen_ranges(row, v_least.data(), v_most.data());
    for (Index column = 0; column < std::ssize(row); ++column) {
      double& value = row[column];
      if (!(std::abs(value) < overflow)) non_finite_v.emplace_back(key, column);
      if (std::isfinite(value)) {
        v_least[column] = std::min(v_least[column], value);
        v_most[column] = std::max(v_most[column], value);
      } else {
        value = 0;
      }
    }
  }
};

// Consecutive rows of one key head. Its matrices have a column for each key that any of them reach.
template <class T>
struct Block {
  struct Weighed {
    Index row;
    RowErrors errors;
  };

  Index first_row;
  Index rows;
  KeyRange range;
  Index width = range.end - range.first;
  std::unique_ptr<T[]> storage = uninitialised_array<T>(2 * rows * width);
  // Weighing replaces each row's dot products by its influences, and its magnitudes by its weights.
  MatrixView<T> dots = {storage.get(), rows, width};
  MatrixView<T> magnitudes = {storage.get() + rows * width, rows, width};
  // 1 or 0 for each key. Empty while each row sees the first few keys, and no fewer than the last.
  std::vector<T> visible;
  std::vector<Weighed> weighed;

  // `sees` tells whether the row sees the key in a column before `end`. It sees no others.
  template <class Predicate>
  void add(Index row, const RowErrors& errors, Index end, Predicate sees) {
    bool nested = visible.empty() && (weighed.empty() || errors.keys >= weighed.back().errors.keys);
    for (Index column = errors.keys; nested && column < end; ++column) nested = !sees(column);
    if (!nested && visible.empty()) {
      visible.resize(rows * width);
      for (const Weighed& earlier : weighed)
        std::fill_n(&visible[earlier.row * width], earlier.errors.keys, 1);
    }
    for (Index column = 0; !nested && column < end; ++column)
      visible[row * width + column] = sees(column) ? 1 : 0;
    weighed.push_back({row, errors});
  }
};

// By column: y, and the sums of influence * |v - y|, of p * |v| and of |v|.
struct RowSums {
  const double* y;
  const double* spread;
  const double* mass;
  const double* total;
};

// That share of what the weights' errors move y by, and the error of the weighted sum.
LASTBIT_VECTORISED void add_up_errors(const KeyHead& head, RowSums sums, double share,
                                      ValueError value_error, std::span<double> errors) {
  const double* const least = head.v_least.data();
  const double* const most = head.v_most.data();
  double* __restrict const out = errors.data();
  for (std::size_t i = 0; i < errors.size(); ++i) {
    // However wrong the weights, y stays among the values. That also replaces a spread that
    // overflowed into a NaN.
    const double reach = std::max(most[i] - sums.y[i], sums.y[i] - least[i]);
    const double spread = sums.spread[i];
    out[i] = share * std::min(reach, spread) + value_error.of(sums.mass[i], sums.total[i]);
  }
}

class Bounds {
 public:
  Bounds(const Case& problem, const Truth& truth, const Contract& contract, Allowance& y,
         Allowance& lse)
      : problem_(attention_problem(problem, contract.attention.window_from_end)),
        conventions_(contract.attention),
        model_(contract, problem_.q.dtype(), problem_.depth()),
        truth_(truth.at("y")),
        y_(y),
        lse_(lse) {
    const Index rows = problem_.q.size() / depth_;
    y.bound = zeroed_vector<double>(rows * depth_);
    y.rules.resize(rows * depth_);
    lse.bound.resize(rows);
    lse.rules.resize(rows);
    y.vacuity = Vacuity::tenth_of_rms;
    lse.vacuity = Vacuity::tenth_of_log_size;
    y.tests_bias = problem_.q.format().fraction_bits < model_.compute().fraction_bits;
    y.lean.assign(y.tests_bias ? rows * depth_ : 0, infinity);
    y.unit_length = depth_;
    y.unit_keys.resize(rows);
  }

  void fill() {
    const Index heads = problem_.batches() * problem_.key_heads();
    const Index rows_per_head = std::ssize(lse_.bound) / heads;
    const Index rows_per_block =
        std::clamp(scores_per_block / std::max<Index>(problem_.keys(), 1), least_rows, most_rows);
    for_each_index(heads, [&](Index index) {
      const KeyHead head(problem_, index, model_);
      for_each_block(rows_per_head, rows_per_block, [&](Index first, Index end) {
        fill_block(head, index * rows_per_head + first, end - first);
      });
    });
  }

 private:
  KeyRange reach_of(Index first_row, Index rows) const {
    KeyRange reach = {problem_.keys(), 0};
    for (Index row = first_row; row < first_row + rows; ++row)
      if (const KeyRange own = problem_.reachable_keys(problem_.row_at(row)); own.first < own.end)
        reach = {std::min(reach.first, own.first), std::max(reach.end, own.end)};
    return reach.first < reach.end ? reach : KeyRange{0, 0};
  }

  // Does nothing unless every row is ordinary. Operands that fit in float cannot overflow.
  bool fill_in_float(const KeyHead& head, const Row& q, Index first_row, Index rows) {
    if (!head.sums.is_narrow() || !head.non_finite_v.empty()) return false;
    Block<float> block = {first_row, rows, reach_of(first_row, rows)};
    std::vector<Index> ends(rows);
    for (Index i = 0; i < rows; ++i)
      ends[i] = problem_.reachable_keys(problem_.row_at(first_row + i)).end;
    const Reach reach = {ends.data(), block.range.first};
    if (!head.sums.sum_scores(q, block.range.first, block.dots, block.magnitudes, reach))
      return false;
    RowBiases<float> biases(problem_);
    for (Index i = 0; i < rows; ++i) {
      const Index end = reach.from(i, 0).of(1, block.width);
      const auto reached = biases.of(first_row + i).subspan(block.range.first, end);
      for (const MatrixView<float>& matrix : {block.dots, block.magnitudes})
        std::fill(matrix.row(i) + end, matrix.row(i) + block.width, 0);
      const std::optional<RowErrors> errors = model_.weigh_if_ordinary(
          {reached, block.dots.row(i), block.magnitudes.row(i), scale_of(problem_)});
      if (!errors) return false;
      block.add(i, *errors, end, [&](Index column) { return reached[column] != -infinity; });
    }
    bound_rows(head, block, reach);
    return true;
  }

  void fill_block(const KeyHead& head, Index first_row, Index rows) {
    const Row q = read_rows(problem_.q, first_row, rows);
    if (fill_in_float(head, q, first_row, rows)) return;
    Block<double> block = {first_row, rows, reach_of(first_row, rows)};
    head.sums.sum_scores(q, block.range.first, block.dots, block.magnitudes);
    RowBiases<double> row_biases(problem_);
    std::vector<ScoredKey> keys;
    for (Index i = 0; i < rows; ++i) {
      const std::span<const double> biases = row_biases.of(first_row + i);
      const auto query = std::span(q).subspan(i * depth_, depth_);
      const bool finite_query = all_finite(query);
      const auto reached = biases.subspan(block.range.first, block.width);
      std::optional<RowErrors> errors;
      if (finite_query && head.non_finite_k.empty() && head.non_finite_v.empty())
        errors = model_.weigh_if_ordinary(
            {reached, block.dots.row(i), block.magnitudes.row(i), scale_of(problem_)});
      if (errors)
        block.add(i, *errors, block.width,
                  [&](Index column) { return reached[column] != -infinity; });
      else
        weigh_row(head, block, i, biases, finite_query, keys);
      if (head.k_overflows || any_overflows(query, model_))
        excuse_row(first_row + i, Rule::excused);
    }
    if (!block.weighed.empty()) bound_rows(head, block);
  }

  void weigh_row(const KeyHead& head, Block<double>& block, Index i, std::span<const double> biases,
                 bool finite_query, std::vector<ScoredKey>& keys) {
    const Index row = block.first_row + i;
    const Index start = i * block.width - block.range.first;  // where key 0 would be
    const double scale = scale_of(problem_);
    const double safe_limit = model_.safe_limit();
    keys.clear();
    bool may_overflow = false;
    bool vanishing_keys = false;
    for (Index key = block.range.first; key < block.range.end; ++key) {
      const double dot = std::exchange(block.dots.data[start + key], 0);
      const double magnitude = std::exchange(block.magnitudes.data[start + key], 0);
      if (biases[key] == -infinity) continue;
      const double score = scale * dot + biases[key];
      const bool finite_inputs = finite_query && std::isfinite(biases[key]) &&
                                 !std::ranges::binary_search(head.non_finite_k, key);
      if (!finite_inputs && score == -infinity) continue;
      // The truth is NaN, which needs no bound.
      if (!finite_inputs) return;
      if (!(magnitude * std::max(std::abs(scale), 1.0) <= safe_limit && score <= safe_limit))
        may_overflow = true;
      else if (score < -safe_limit)
        vanishing_keys = true;
      else
        keys.push_back({key, score, biases[key], std::abs(scale) * magnitude});
    }
    if (may_overflow || (vanishing_keys && keys.empty())) return excuse_row(row, Rule::excused);
    if (keys.empty()) {
      fill_empty_row(head, row);
    } else {
      const RowErrors errors = model_.weigh(keys);
      std::vector<bool> seen(block.width);
      for (const ScoredKey& key : keys) {
        block.dots.data[start + key.position] = key.influence;
        block.magnitudes.data[start + key.position] = key.weight;
        seen[key.position - block.range.first] = true;
      }
      block.add(i, errors, block.width, [&](Index column) -> bool { return seen[column]; });
    }
    // A bias of -max stands for a mask. It may overflow into a NaN, but not into a wrong number.
    if (vanishing_keys || (!finite_query && conventions_.masked_nan != MaskedNan::all))
      excuse_row(row, Rule::nan_excused);
    excuse_leaks(head, row, keys);
  }

  template <class T>
  void bound_rows(const KeyHead& head, const Block<T>& block, Reach reach = {}) {
    const Index size = block.rows * depth_;
    Row y(size + spread_overhang);
    truth_.read(block.first_row * depth_, std::span(y).first(size));
    const auto of_keys = [&](const T* matrix) {
      return MatrixView<const T>{matrix, block.rows, block.width};
    };
    const auto [spread, mass] = head.sums.sum_values(
        of_keys(block.dots.data), of_keys(block.magnitudes.data), block.range.first, y, reach);
    std::vector<Index> counts(block.rows);
    for (const auto& [i, errors] : block.weighed) counts[i] = errors.keys;
    const Row total =
        block.visible.empty()
            ? head.sums.sum_leading<T>(counts, block.range.first)
            : head.sums.sum_magnitudes(of_keys(block.visible.data()), block.range.first, reach);
    for (const auto& [i, errors] : block.weighed) {
      const Index first = i * depth_;
      bound_row(head, block.first_row + i, errors,
                {&y[first], &spread[first], &mass[first], &total[first]});
    }
  }

  void bound_row(const KeyHead& head, Index row, const RowErrors& errors, const RowSums& sums) {
    const Index first = row * depth_;
    const std::span<double> bounds(&y_.bound[first], depth_);
    lse_.bound[row] = errors.lse_bound;
    add_up_errors(head, sums, 1, model_.value_error(errors.keys), bounds);
    y_.unit_keys[row] = std::bit_cast<std::uint64_t>(errors.top_weight) >> 32;
    // Weights near 1, or all alike, round the same way, so only rows with varied weights show bias.
    if (y_.tests_bias && errors.mean_gap >= 0.25)
      add_up_errors(head, sums, errors.leaning_share, model_.leaning_value_error(errors.keys),
                    {&y_.lean[first], bounds.size()});
    if (all_finite({sums.y, bounds.size()}) &&
        all_below({sums.total, bounds.size()}, model_.safe_limit()))
      return;
    for (Index column = 0; column < depth_; ++column)
      if (!std::isfinite(sums.y[column])) {
        bounds[column] = 0;
        if (y_.tests_bias) y_.lean[first + column] = infinity;
      } else if (sums.total[column] > model_.safe_limit()) {
        y_.rules[first + column] = Rule::excused;
      }
  }

  void fill_empty_row(const KeyHead& head, Index row) {
    const std::scoped_lock lock(alternatives_mutex_);
    if (conventions_.empty_lse != Row{-infinity}) {
      lse_.rules[row] = Rule::replaced;
      for (const double value : conventions_.empty_lse)
        lse_.alternatives[row].push_back({value, value});
    }
    if (!conventions_.empty_row_is_mean || problem_.keys() == 0) return;

    // Masked keys all get one finite score, and keys hidden only by the bias keep -inf.
    AttentionProblem unbiased = problem_;
    unbiased.bias = nullptr;
    Row masks(problem_.keys());
    unbiased.key_biases(problem_.row_at(row), masks);
    const Index n = std::ranges::count(masks, -infinity);
    lse_.rules[row] = Rule::excused;
    for (Index column = 0; column < depth_; ++column) {
      Wide sum = 0;
      double total = 0;
      for (Index key = 0; key < problem_.keys(); ++key) {
        sum += masks[key] == 0 ? 0 : head.sums.value(key, column);
        total += masks[key] == 0 ? 0 : head.sums.value_magnitudes(key, 1).data[column];
      }
      const Wide mean = n == 0 ? not_a_number : sum / n;
      const double error =
          model_.value_error(n).of(total / static_cast<double>(std::max<Index>(n, 1)), total);
      y_.rules[row * depth_ + column] = Rule::replaced;
      y_.alternatives[row * depth_ + column] = {{mean - error, mean + error}};
    }
    for (const auto& [key, column] : head.non_finite_v)
      y_.rules[row * depth_ + column] = Rule::excused;
  }

  void excuse_leaks(const KeyHead& head, Index row, std::span<const ScoredKey> keys) {
    const KeyRange stored = problem_.stored_keys(problem_.row_at(row).batch);
    const auto visible = [&](Index key) {
      const auto found = std::ranges::lower_bound(keys, key, {}, &ScoredKey::position);
      return found != keys.end() && found->position == key ? &*found : nullptr;
    };
    const auto may_leak = [&](Index key) {
      return conventions_.masked_nan == MaskedNan::none ||
             (conventions_.masked_nan == MaskedNan::range && key >= stored.first &&
              key < stored.end);
    };
    if (std::ranges::any_of(head.non_finite_k, may_leak)) excuse_row(row, Rule::nan_excused);
    for (const auto& [key, column] : head.non_finite_v) {
      // A weight that underflows turns a visible infinity into a NaN.
      const ScoredKey* seen = visible(key);
      if (seen != nullptr ? seen->weight <= model_.weight_underflow() : may_leak(key))
        excuse(y_.rules[row * depth_ + column], Rule::nan_excused);
    }
  }

  static void excuse(Rule& rule, Rule excuse) {
    rule = rule == Rule::replaced ? Rule::excused : std::max(rule, excuse);
  }

  void excuse_row(Index row, Rule how) {
    excuse(lse_.rules[row], how);
    for (Rule& rule : std::span(y_.rules).subspan(row * depth_, depth_)) excuse(rule, how);
  }

  const AttentionProblem problem_;
  const Index depth_ = problem_.depth();
  const Contract::Attention& conventions_;
  const AttentionModel model_;
  const TrueTensor& truth_;
  Allowance& y_;
  Allowance& lse_;
  std::mutex alternatives_mutex_;
};

}  // namespace

Allowances allow_attention(const Case& problem, const Truth& truth, const Contract& contract) {
  Allowances allowances = {{"y", {}}, {"lse", {}}};
  if (!contract.exact && problem.input("q").size() > 0)
    Bounds(problem, truth, contract, allowances["y"], allowances["lse"]).fill();
  return allowances;
}

}  // namespace lastbit
