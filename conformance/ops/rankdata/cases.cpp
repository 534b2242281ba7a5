#include "conformance/generate/slices.hpp"
#include "conformance/ops/rankdata/rankdata.hpp"

namespace lastbit {
namespace {

using namespace need;

constexpr Traits standard = {.tier = Tier::standard};

// One distinct row and two whose runs of ties cross every chunk boundary.
Tensor distinct_and_tied(Random& random, DType dtype, Index, Index length) {
  Row distinct = distinct_rows(random, dtype, 1, length).values();
  return stack(dtype,
               {distinct, tied_row(random, length, 9), tied_row(random, length, length / 3 + 1)});
}

// Past 2^16, ranks fit no 16-bit counter; past 2^23 and 2^24, half and whole ranks fit no f32.
Tensor long_row(Random& random, DType dtype, Index, Index length) {
  return recycled(random, dtype, {1, length}, [&] {
    return random.chance(0.1) ? 1 : random.either_sign(random.in_binades(-12, 12));
  });
}

Tensor lone_values(Random& random, DType dtype, Index, Index length) {
  return stretched_rows(random, dtype, {{not_a_number}, {1}, {-not_a_number}, {infinity}}, length);
}

void design(Suite& suite, std::string_view method, std::string_view policy) {
  const auto add = [&](const std::string& variant, Need slices, Need length, const MakeRows& make,
                       Traits traits = {}, Index axis = -1) {
    suite.add(
        variant, {{"method", std::string(method)}, {"nan_policy", std::string(policy)}},
        slice_needs(slices, length, axis),
        [make, dtype = suite.dtype()](Random& random, const Form& form) {
          return Tensors{{"x", slices_in_form(random, dtype, form, make)}};
        },
        traits);
  };
  const bool omits = policy == "omit";
  const bool first = method == rank_method_names[0] && !omits;

  suite.design("random", "gross errors on ordinary values");
  add("", 6, 100, random_rows, {.ordinary = true});
  suite.design("ties_and_patterns",
               "ties that get the wrong rank, or a sort that pads with real values");
  add("", tries(8), at_least(4, 37), any_count(patterned_rows),
      {.repeated = true, .each_choice = true});
  if (!omits)
    add("in_long_rows", tries(8), at_least(4, 5003), any_count(patterned_rows),
        {.tier = Tier::standard, .repeated = true});
  suite.design("one_ulp_apart", "sort keys that lose bits");
  add("", tries(8), at_least(2, 19), any_count(adjacent_rows));
  suite.design("nans", "a NaN that is ranked, or that spoils the wrong row");
  add("", tries(13), at_least(4, 21), any_count(rows_with_nans), {.repeated = true});
  add("alone", tries(4), 1, lone_values);
  suite.design("nans_in_long_rows", "a NaN that is missed in a later chunk of a row");
  add("", tries(2), at_least(257, 4099), any_count(long_rows_with_nans));
  suite.design("ties_across_chunks", "a run of ties that is cut where two chunks meet");
  add("", tries(3), at_least(257, 4357), distinct_and_tied, {.repeated = !omits});
  suite.design("inner_axis", "wrong strides when the slices do not lie along the last axis");
  for (const Index axis : {0, 1, -2}) add("", at_least(2, 60), 11, scattered_rows, {}, axis);
  if (!omits)
    add("of_long_slices", at_least(2, 5), 4500, scattered_rows, first ? Traits{} : standard, 0);
  suite.design("length", "a length just below, at or just above a chunk's edge");
  for (const Index length : {1, 2, 31, 32, 33, 64, 255, 256, 257, 1023, 1024, 1025, 2048})
    add(std::to_string(length), tries(3), edge(length), distinct_and_tied,
        omits && length > 2 && length != 257 ? standard : Traits{});
  for (const Index length :
       {63, 65, 127, 129, 511, 513, 2047, 2049, 4095, 4096, 4097, 8191, 8192, 8193, 16385})
    if (!omits)
      add(std::to_string(length), tries(3), edge(length), distinct_and_tied,
          first && length % 2 == 0 ? Traits{} : standard);
  suite.design("empty_rows", "a launch of no blocks");
  add("", 3, 0, random_rows, {.empty = true});
  add("or_no_rows", 0, 5, random_rows, {.empty = true});
  suite.design("second_call", "state that is kept from one call to the next");
  add("", 4, 100, scattered_rows, {.second_call = true});
  if (first) add("of_long_rows", 2, 8192, scattered_rows, {.second_call = true});
  // Kernels have other paths for whole chunks and for rows longer than a block can hold.
  suite.design("values_on_other_paths", "ties, NaNs or close values that only one path gets wrong");
  add("of_ties", tries(8), at_least(33, 2048), any_count(patterned_rows));
  add("of_nans", tries(13), at_least(33, 1024), any_count(rows_with_nans));
  if (first) add("of_close_values", tries(8), at_least(33, 4096), any_count(adjacent_rows));
  if (first || omits) add("of_many_long_rows", 140, 260, scattered_rows);
  if (method == rank_method_names[0]) {
    add("of_nans_in_longer_rows", tries(2), at_least(4100, 70001), any_count(long_rows_with_nans));
    add("of_many_inner_slices", 4200, 4, scattered_rows, {}, 0);
  }
  if (omits) return;
  add("of_longer_ties", 1, at_least(4100, 100'000), mostly_zero_rows);

  suite.design("many_short_rows", "more rows than a scheduler has slots for");
  add("", at_least(33, 1031), 3, scattered_rows);
  suite.design("ranks_past_16_bits", "a rank or a position that is held in 16 bits");
  add("", 1, at_least(65537, 66001), long_row);
  if (!first) return;
  suite.design("rows_past_a_16_bit_grid", "rows past the 65,535 blocks of a grid's y and z");
  add("", at_least(65537, 70000), 3, scattered_rows);
  suite.design("half_ranks_past_f32", "ranks that are worked out in f32");
  add("", 1, at_least(8'400'000, 8'500'000), long_row, {.fixed = true});
  add("and_whole_ones", 1, at_least((1 << 24) + 1, (1 << 24) + 1), long_row,
      {.tier = Tier::standard, .fixed = true});
}

}  // namespace

void design_rankdata(Suite& suite) {
  suite.plain(plain_slice_needs(), [dtype = suite.dtype()](Random&, const Form& form) {
    return Tensors{{"x", constant(dtype, shape_of_slices(form), 0.5)}};
  });
  for (const std::string_view method : rank_method_names)
    for (const std::string_view policy : nan_policy_names) design(suite, method, policy);
}

}  // namespace lastbit
