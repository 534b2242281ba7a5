#pragma once

#include <memory>
#include <mutex>
#include <optional>

#include "conformance/formula/attention_model.hpp"
#include "reference/exact/product.hpp"

namespace lastbit {

// The sums over one head's keys and values that attention's bound needs.
//
// A narrow head also offers them in float, which is twice as fast. `may_narrow` asks for that, and
// needs k and v to be floats. It is granted if no term can leave float's range, for at most
// `most_narrow_keys` keys.
class HeadSums {
 public:
  static constexpr Index most_narrow_keys = Index{1} << 13;
  static constexpr float least_narrow = AttentionModel::least_narrow;

  // Each has a row of `depth` for each key, or is empty if its sums are not needed, and v is
  // finite. Nonzero magnitudes count as at least `floor`.
  HeadSums(std::vector<double> k, std::vector<double> v, Index depth, double floor,
           bool may_narrow);
  // The same with `may_narrow`, which spares a copy.
  HeadSums(std::vector<float> k, std::vector<float> v, Index depth, double floor);

  // Nonzero magnitudes of q count as at least this too.
  void raise_query_floor(double floor) { query_floor_ = floor; }

  bool is_narrow() const { return narrow_.has_value(); }

  double value(Index key, Index column) const { return wide().v[key * depth_ + column]; }
  MatrixView<const double> value_magnitudes(Index first_key, Index keys) const {
    return {wide().v_magnitudes.data() + first_key * depth_, keys, depth_};
  }

  // q * k and |q| * |k|, with a column for each key from `first_key` on.
  void sum_scores(std::span<const double> q, Index first_key, MatrixView<double> dots,
                  MatrixView<double> magnitudes, Reach wanted = {}) const;
  // Rounded as `multiply` rounds. It returns false unless the head is narrow and q fits too.
  bool sum_scores(std::span<const double> q, Index first_key, MatrixView<float> dots,
                  MatrixView<float> magnitudes, Reach wanted = {}) const;

  // By row and column, the sums over those keys of influence * |v - y| and of weight * |v|.
  // `y` has spread_overhang values to spare. From here on, a sum in float is raised to cover its
  // own roundings.
  struct Values {
    std::vector<double> spread;
    std::vector<double> mass;
  };
  Values sum_values(MatrixView<const double> influences, MatrixView<const double> weights,
                    Index first_key, std::span<const double> y, Reach nonzero = {}) const;
  Values sum_values(MatrixView<const float> influences, MatrixView<const float> weights,
                    Index first_key, std::span<const double> y, Reach nonzero = {}) const;

  // By row and column, the sum of weight * |v|.
  template <class T>
  std::vector<double> sum_magnitudes(MatrixView<const T> weights, Index first_key,
                                     Reach nonzero = {}) const;
  // The same with weights of 1 for that many leading keys: none, or no fewer than any row before.
  template <class T>
  std::vector<double> sum_leading(std::span<const Index> counts, Index first_key) const;

 private:
  template <class T>
  struct Operands {
    std::vector<T> k;  // transposed, as are its magnitudes
    std::vector<T> k_magnitudes;
    std::vector<T> v;
    std::vector<T> v_magnitudes;
  };

  // A narrow head makes these only if they are needed.
  const Operands<double>& wide() const;
  template <class T>
  const Operands<T>& operands() const;
  template <class T>
  Operands<T> arranged(std::vector<T> k, std::vector<T> v) const;
  template <class T>
  void multiply_keys(std::span<const T> q, Index first_key, MatrixView<T> dots,
                     MatrixView<T> magnitudes, Reach wanted) const;

  Index depth_;
  Index k_stride_;
  double floor_;
  double query_floor_ = 0;
  std::optional<Operands<float>> narrow_;
  mutable Operands<double> wide_;
  std::unique_ptr<std::once_flag> widened_ = std::make_unique<std::once_flag>();
};

}  // namespace lastbit
