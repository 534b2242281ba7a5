#include "conformance/generate/slices.hpp"
#include "conformance/ops/quantile/quantile.hpp"

namespace lastbit {
namespace {

using namespace need;

// For slices of length n.
using MakeQ = std::function<Row(Random&, QuantileMethod, Index n)>;

// Out of order and with a repeat, since a kernel may not assume either.
Row usual_q(Random& random, QuantileMethod, Index) {
  return {0.5,
          1,
          0,
          0.25,
          0.75,
          0.1,
          0.9,
          1.0 / 3,
          0.5,
          0.999,
          0.001,
          random.uniform(),
          random.uniform(),
          random.uniform(0.49, 0.51)};
}

// The q that puts the index at each position, and just either side: near enough that an f32 index
// or a fuzzy comparison cannot tell them apart.
Row q_around(QuantileMethod method, Index n, const Row& positions) {
  const IndexLine line = index_line(method, n);
  Row q;
  for (const double position : positions)
    for (const double nudge : {0.0, -0x1p-44, 0x1p-44, -0x1p-26, 0x1p-26}) {
      const double value = (position - static_cast<double>(line.intercept)) /
                           static_cast<double>(line.slope) * (1 + nudge);
      if (value >= 0 && value <= 1) q.push_back(value);
    }
  return q;
}

// A count that makes every half-integer index an exactly representable q, where there is one.
Index dyadic_count(QuantileMethod method, Index power_of_two) {
  return 2 * power_of_two - static_cast<Index>(index_line(method, power_of_two).slope);
}

Tensor neighbour_pairs(Random& random, DType dtype, Index length) {
  const Format& format = format_of(dtype);
  const double max = format.max;
  const double tiny = format.min_subnormal();
  std::vector<Row> rows = {{-max, max},
                           {max, max},
                           {-max, -max},
                           {0.6 * max, 0.9 * max},
                           {-0.7 * max, 0.8 * max},
                           {-0.9 * max, -0.6 * max},
                           {tiny, max},
                           {-max, 1},
                           {1e-3, 3e4},
                           {-3e4, -1e-3},
                           {0, 40 * tiny},
                           {-48 * tiny, 17 * tiny},
                           {tiny, tiny},
                           {-0.0, 0.0},
                           {-0.0, -0.0},
                           {1, format.step(1, 1)},
                           {-1, 1},
                           {0.1, 0.1},
                           {-1000.3, 1001.7}};
  return stretched_rows(random, dtype, rows, length);
}

Tensor beside_infinities(Random& random, DType dtype, Index length) {
  std::vector<Row> rows = {{4, 5, infinity},
                           {-infinity, 4, 5},
                           {-infinity, 0, infinity},
                           {3, infinity, infinity},
                           {-infinity, -infinity, 3},
                           {infinity, infinity, infinity},
                           {-infinity, infinity, infinity},
                           {-infinity, -infinity, -infinity},
                           {1, format_of(dtype).max, infinity}};
  return stretched_rows(random, dtype, rows, length);
}

Index last_zero(Index length) { return length - 1 - (length + 27) / 28; }

// Zeros up to last_zero() in sorted order and then a jump, so that a tiny weight is the whole
// result.
Tensor late_jump(Random& random, DType dtype, Index length) {
  Row row(length, 30000);
  std::fill_n(row.begin(), last_zero(length) + 1, 0);
  random.shuffle(row);
  return stack(dtype, {row, distinct_row(random, dtype, length)});
}

Row q_at_the_jump(Random&, QuantileMethod method, Index n) {
  const auto jump = static_cast<double>(last_zero(n));
  const auto count = static_cast<double>(n);
  Row q = q_around(method, n, {jump, jump + 0.5, count / 2 - 0.2, 1023.5, 2047, count - 1.5});
  q.insert(q.end(), {0, 1, 0.25});
  return q;
}

// Each half position of a short slice, or those at the two ends of a longer one.
Row q_at_each_boundary(Random&, QuantileMethod method, Index n) {
  Row halves;
  for (Index i = -2; i <= 2 * n; i = i == 8 ? std::max<Index>(9, 2 * n - 10) : i + 1)
    halves.push_back(static_cast<double>(i) / 2);
  Row q = q_around(method, n, halves);
  q.insert(q.end(), {0, 1, 0x1p-1074, 0x1p-60, 1 - 0x1p-53});
  return q;
}

// Across the `count` values that stand in the middle of a stretched slice.
MakeQ sweep(Index count) {
  return [=](Random&, QuantileMethod method, Index n) {
    Row q = {0,   0x1p-20, 0.125, 0.25, 0.3,   1.0 / 3,     0.4, 0.5,
             0.6, 2.0 / 3, 0.7,   0.75, 0.875, 1 - 0x1p-20, 1};
    const IndexLine line = index_line(method, n);
    const Index first = (n - count) / 2;
    for (double& value : q)
      if (n > count)
        value = std::clamp(
            static_cast<double>((first + value * static_cast<double>(count - 1) - line.intercept) /
                                line.slope),
            0.0, 1.0);
    return q;
  };
}

// Neighbours in different binades, so that even their mean needs rounding.
Tensor spread_rows(Random& random, DType dtype, Index count, Index length) {
  return tabulate(dtype, {count, length}, [&](Index flat) {
    return std::ldexp(
               random.uniform(1, 2),
               static_cast<int>(std::clamp<Index>(flat % length - (length - 8) / 2, 0, 7) * 3) -
                   10) *
           (flat / length % 4 == 0 ? -1 : 1);
  });
}

Tensor lone_values(Random& random, DType dtype, Index length) {
  return stretched_rows(random, dtype, {{0.3}, {not_a_number}, {-infinity}, {-0.0}, {-7}}, length);
}

Tensor uniform_rows(Random& random, DType dtype, Index count, Index length) {
  return tabulate(dtype, {count, length}, [&](Index) { return random.uniform(-1, 1); });
}

MakeQ given(const Row& q) {
  return [=](Random&, QuantileMethod, Index) { return q; };
}

struct Plan {
  Need slices;
  Need length;
  MakeRows make_rows;
  MakeQ make_q = usual_q;
  Index axis = -1;
  std::optional<Need> q_count;  // by default, each value of make_q is a try
};

class Designer {
 public:
  Designer(Suite& suite, QuantileMethod method, std::string_view policy)
      : suite_(suite), method_(method), policy_(policy) {}

  void design() {
    suite_.design("random", "gross errors on ordinary values");
    add("",
        {6, 100, random_rows,
         [](Random& random, QuantileMethod, Index) {
           return Row{0, 0.25, 0.5, 1, random.uniform()};
         }},
        {.ordinary = true, .each_choice = policy_ != "omit"});
    add_positions();
    add_values();
    add_shapes();
    add_paths();
    if (policy_ != "omit") add_sizes();
  }

 private:
  static constexpr Traits standard = {.tier = Tier::standard};

  void add(const std::string& variant, const Plan& plan, Traits traits = {}) {
    Needs needs = slice_needs(plan.slices, plan.length, plan.axis);
    needs.sizes["Q"] = plan.q_count
                           ? *plan.q_count
                           : tries(std::ssize(plan.make_q(counting_, method_, plan.length.wanted)));
    suite_.add(
        variant,
        {{"method", std::string(quantile_method_names[static_cast<std::size_t>(method_)])},
         {"nan_policy", std::string(policy_)}},
        std::move(needs),
        [plan, dtype = suite_.dtype()](Random& random, const Form& form) {
          const auto method =
              enum_named<QuantileMethod>("method", form.text("method"), quantile_method_names);
          const Row q = plan.make_q(random, method, form.size("n"));
          // A kernel that takes few values of q gets them from all along the list.
          const Index step = std::ssize(q) > 16 * form.size("Q") ? std::ssize(q) / 16 | 1 : 1;
          return Tensors{
              {"q", tabulate(DType::f64, {form.size("Q")},
                             [&](Index i) { return q[(form.first("Q") + i) * step % q.size()]; })},
              {"x", slices_in_form(random, dtype, form, plan.make_rows)}};
        },
        traits);
  }

  void add_positions() {
    suite_.design("index_at_each_boundary", "the wrong method, or an index that is off by one");
    add("", {2, dyadic_count(method_, 8), distinct_rows, q_at_each_boundary});
    suite_.design("decimal_q", "a fuzzy comparison of the index");
    add("", {2, dyadic_count(method_, 10), distinct_rows,
             given({0.05, 0.1, 0.15, 0.2, 0.3, 0.35, 0.4, 0.6, 0.7, 0.8, 0.9, 0.95})});
    suite_.design("index_needs_f64", "an index that is worked out in a narrow format");
    add("", {2, at_least(64, 4357), any_count(late_jump), q_at_the_jump},
        {.repeated = method_ == QuantileMethod::linear});
  }

  void add_values() {
    suite_.design("neighbours_far_apart", "overflow or cancellation in the interpolation");
    add("", {tries(19), at_least(2, 2), any_count(neighbour_pairs), sweep(2)});
    suite_.design("beside_infinities", "a NaN made from an infinite neighbour");
    add("", {tries(9), at_least(3, 3), any_count(beside_infinities), sweep(3)});
    suite_.design("nans", "a NaN that is sorted as a number, or that spoils the wrong row");
    add("", {tries(13), at_least(4, 21), any_count(rows_with_nans)}, {.repeated = true});
    suite_.design("ties_and_patterns", "a sort that fails on ties, or that pads with real values");
    add("", {tries(8), at_least(4, 37), any_count(patterned_rows)});
    suite_.design("one_ulp_apart", "sort keys that lose bits");
    add("", {tries(8), at_least(2, 9), any_count(adjacent_rows), sweep(unbounded)});
    suite_.design("nans_in_long_rows", "a NaN that is missed in a later chunk of a row");
    // Propagation does not depend on the method, so one method tries it at full length.
    const bool sampled = policy_ == "omit" || method_ == QuantileMethod::linear;
    add("", {tries(2), at_least(257, sampled ? 4099 : 300), any_count(long_rows_with_nans)});

    const bool averages = is_continuous(method_) || method_ == QuantileMethod::midpoint ||
                          method_ == QuantileMethod::averaged_inverted_cdf;
    if (!averages || size_of(suite_.dtype()) > 2) return;
    suite_.design("output_rounding", "outputs that are truncated");
    add("", {400, at_least(8, 8), spread_rows, [](Random& random, QuantileMethod method, Index n) {
               return n > 8 ? sweep(8)(random, method, n)
                            : Row{0.125, 0.25, 0.375, 0.5,
                                  0.625, 0.75, 0.875, random.uniform(0.2, 0.8)};
             }});
  }

  void add_shapes() {
    suite_.design("inner_axis", "wrong strides when the slices do not lie along the last axis");
    for (const Index axis : {0, 1, -2})
      add("", {at_least(2, 30), 11, scattered_rows, given({0.3, 0.5, 0.95}), axis},
          policy_ == "omit" && axis == -2 ? standard : Traits{});
    suite_.design("empty_rows", "a launch of no blocks");
    add("", {3, 0, random_rows}, {.empty = true});
    suite_.design("length", "a length just below, at or just above a chunk's edge");
    add("1", {tries(5), 1, any_count(lone_values)});
    add("257", {2, edge(257), distinct_rows});
    if (method_ != QuantileMethod::linear) return;
    suite_.design("second_call", "state that is kept from one call to the next");
    add("", {4, 100, scattered_rows}, {.second_call = true});
    add("of_long_rows", {2, 8192, random_rows}, {.second_call = true});
  }

  // Kernels have other paths for whole chunks and for rows longer than a block can hold. One method
  // that interpolates and one that selects stand for the rest.
  void add_paths() {
    if (method_ != QuantileMethod::linear && method_ != QuantileMethod::lower) return;
    suite_.design("values_on_other_paths",
                  "ties, NaNs or extreme values that only one path gets wrong");
    add("of_ties", {tries(8), at_least(33, 2048), any_count(patterned_rows)});
    add("of_nans", {tries(13), at_least(33, 1024), any_count(rows_with_nans)});
    add("of_close_values", {tries(8), at_least(33, 4096), any_count(adjacent_rows)});
    add("of_far_neighbours", {tries(19), at_least(33, 1024), any_count(neighbour_pairs), sweep(2)});
    add("of_infinities", {tries(9), at_least(33, 2049), any_count(beside_infinities), sweep(3)});
    add("of_many_long_rows", {140, 260, scattered_rows});
    add("of_many_inner_slices", {4200, 4, scattered_rows, given({0.3, 1}), 0});
    add("of_nans_in_longer_rows",
        {tries(2), at_least(4100, 70001), any_count(long_rows_with_nans)});
    add("of_longer_ties", {1, at_least(4100, 100'000), mostly_zero_rows});
  }

  void add_sizes() {
    const bool linear = method_ == QuantileMethod::linear;
    const Traits when_linear = linear ? Traits{} : standard;
    suite_.design("length", "a length just below, at or just above a chunk's edge");
    add("of_one_vector", {1, 1025, distinct_rows});
    for (const Index length : {31, 32, 33, 64, 255, 256, 1023, 1024, 2049, 4096, 16384})
      add(std::to_string(length), {2, edge(length), distinct_rows},
          length < 40 || length == 1024 ? Traits{} : when_linear);
    for (const Index length : {63, 65, 127, 129, 513, 2047, 4095, 4097, 8193})
      add(std::to_string(length), {2, edge(length), distinct_rows}, standard);
    suite_.design("empty_rows", "a launch of no blocks");
    add("or_no_rows", {0, 5, random_rows}, {.tier = when_linear.tier, .empty = true});
    add("or_no_q", {2, 5, distinct_rows, given({})}, {.tier = when_linear.tier, .empty = true});
    suite_.design("many_short_rows", "more rows than a scheduler has slots for");
    add("", {at_least(33, 1031), 3, scattered_rows, given({0.4, 1})}, when_linear);
    suite_.design("many_q", "more values of q than a block has threads");
    const MakeQ many = [](Random& random, QuantileMethod, Index) {
      return tabulate(DType::f64, {1100}, [&](Index) { return random.uniform(); }).values();
    };
    add("",
        {.slices = 2,
         .length = 50,
         .make_rows = distinct_rows,
         .make_q = many,
         .q_count = at_least(33, 1100)},
        when_linear);
    suite_.design("index_past_16_bits", "a position or a count that is held in 16 bits");
    add("", {1, at_least(65537, 66001), distinct_rows}, when_linear);
    suite_.design("inner_axis", "wrong strides when the slices do not lie along the last axis");
    add("of_long_slices", {at_least(2, 5), 4500, scattered_rows, usual_q, 0}, when_linear);
    if (!linear) return;
    suite_.design("long_patterns", "a selection that fails on long runs of ties");
    add("", {tries(8), at_least(257, 4500), any_count(patterned_rows)}, {.repeated = true});
    suite_.design("rows_past_a_16_bit_grid", "rows past the 65,535 blocks of a grid's y and z");
    add("", {at_least(65537, 70000), 3, scattered_rows, given({0.3})});
    suite_.design("millions_of_values",
                  "a long row that is sampled, or whose count is held in f32");
    add("", {1, at_least(300'000, 1'100'000), uniform_rows}, {.fixed = true});
    add("past_f32", {1, at_least((1 << 24) + 1, (1 << 24) + 1), uniform_rows},
        {.tier = Tier::standard, .fixed = true});
  }

  Suite& suite_;
  QuantileMethod method_;
  std::string_view policy_;
  Random counting_{0, ""};  // only to count the values that a MakeQ gives
};

}  // namespace

void design_quantile(Suite& suite) {
  Needs needs = plain_slice_needs();
  needs.sizes["Q"] = between(1, 1, 16);
  suite.plain(std::move(needs), [dtype = suite.dtype()](Random&, const Form& form) {
    return Tensors{{"x", constant(dtype, shape_of_slices(form), 0.5)},
                   {"q", constant(DType::f64, {form.size("Q")}, 0.5)}};
  });
  for (std::size_t method = 0; method < quantile_method_names.size(); ++method)
    for (const std::string_view policy : nan_policy_names)
      Designer(suite, static_cast<QuantileMethod>(method), policy).design();
}

}  // namespace lastbit
