#include <fmt/core.h>

#include <numeric>

#include "conformance/generate/rows.hpp"
#include "conformance/ops/beta/beta.hpp"

namespace lastbit {
namespace {

using Pair = std::array<double, 2>;
using Pairs = std::vector<Pair>;
using Draw = Pair (*)(Random&, const Format&);
// `count` pairs are wanted, but any number will do.
using MakePairs = std::function<Pairs(Random&, const Format&, Index count)>;

int lowest_binade(const Format& format) { return format.min_exponent - format.fraction_bits; }
int highest_binade(const Format& format) { return std::ilogb(format.max); }

// Each pair comes in either order.
MakePairs drawn(Draw draw) {
  return [=](Random& random, const Format& format, Index count) {
    // A longer case repeats them, with a period that divides no power of two.
    constexpr Index most = 65521;
    Pairs pairs;
    for (Index i = 0; i < std::min(count, most); ++i)
      random.shuffle(pairs.emplace_back(draw(random, format)));
    return pairs;
  };
}

Pairs every_pair_of(const Row& values) {
  Pairs pairs;
  for (const double a : values)
    for (const double b : values) pairs.push_back({a, b});
  return pairs;
}

Pairs special_values(Random&, const Format& format, Index) {
  Row values;
  for (const double value : {not_a_number, infinity, 0.0, format.min_subnormal(),
                             format.min_normal(), 0.5, 1.0, 1.5, 2.0, 3.0, format.max})
    values.insert(values.end(), {value, -value});
  return every_pair_of(values);
}

Pairs halves(Random&, const Format&, Index) {
  Row values;
  for (int i = -18; i <= 24; ++i) values.push_back(i / 2.0);
  return every_pair_of(values);
}

// For a large a, B is about Gamma(b) * a^-b, so it is representable while b * log2(a) is in range.
Pairs every_binade(Random& random, const Format& format, Index) {
  Pairs pairs;
  for (int binade = lowest_binade(format); binade <= highest_binade(format); ++binade) {
    const auto in_binade = [&] { return random.in_binades(binade, binade); };
    const double reach = std::min(-format.min_exponent / std::max(binade + 1.0, 1.0), 200.0);
    pairs.push_back({in_binade(), random.uniform(0, reach)});
    pairs.push_back({in_binade(), in_binade()});
    // From 2^fraction_bits on, every negative number is a pole.
    if (binade < format.fraction_bits)
      pairs.push_back({-in_binade(), random.uniform(0, std::min(reach, 8.0))});
    else
      pairs.push_back({in_binade(), -random.uniform(0, reach)});
  }
  for (Pair& pair : pairs) random.shuffle(pair);
  return pairs;
}

// Some ULP either side of `centre`, from one up to a quarter of the binade.
double beside(Random& random, const Format& format, double centre) {
  const double steps = random.either_sign(random.in_binades(0, format.fraction_bits - 3));
  return format.step(format.round(centre), static_cast<Index>(steps));
}

Pair near_pole(Random& random, const Format& format) {
  const auto pole = static_cast<double>(-random.integer(1, random.chance(0.7) ? 12 : 60));
  return {beside(random, format, pole),
          random.chance(0.2) ? static_cast<double>(random.integer(1, 9)) : random.uniform(-6, 12)};
}

// The sum is not representable, so a kernel that rounds it lands on the pole or far from it.
Pair sum_near_pole(Random& random, const Format& format) {
  const double a = format.round(random.either_sign(random.in_binades(-8, 4)));
  const double b = format.round(static_cast<double>(-random.integer(0, 20)) - a);
  return {a, random.chance(0.5) ? b : beside(random, format, b)};
}

Pair integer_limit(Random& random, const Format& format) {
  const double m = format.round(std::floor(
      random.in_binades(0, random.chance(0.5) ? 7 : std::min(70, highest_binade(format) - 1))));
  const auto small = static_cast<double>(random.integer(0, 6));
  return {-m, random.chance(0.6) ? small + 1 : m + 1 - small};
}

// 1/a + 1/b straddles the largest value, and the reciprocal of one argument alone may exceed it.
Pair near_overflow(Random& random, const Format& format) {
  const auto small = [&] { return random.either_sign(random.uniform(0.5, 6) / format.max); };
  return {small(), random.chance(0.5) ? small() : random.uniform(-3, 30)};
}

// B(a, a) is about 2^(1 - 2a), so these results cross the subnormal range.
Pair near_underflow(Random& random, const Format& format) {
  const double sum = random.uniform(-format.min_exponent - 6, 3 - lowest_binade(format));
  const double share = random.uniform(0.45, 0.5);
  return {share * sum, (1 - share) * sum};
}

// B is near 1 along these curves, so betaln cancels.
Pair log_near_zero(Random& random, const Format& format) {
  if (random.chance(0.5)) return {beside(random, format, 1), beside(random, format, 1)};
  const Pair root = random.pick<Pair>({{0.5, 3.3816}, {2, 0.61803}, {0.25, 173.17}, {3, 0.52138}});
  return {beside(random, format, root[0]), beside(random, format, root[1])};
}

Pair large_and_unequal(Random& random, const Format& format) {
  const int binade = static_cast<int>(random.integer(3, std::min(40, highest_binade(format))));
  return {random.in_binades(binade, binade),
          random.uniform(0, std::min(-1.5 * format.min_exponent / binade, 60.0))};
}

Pair large_negative(Random& random, const Format& format) {
  const double a = -random.in_binades(3, std::min(format.fraction_bits - 2, 24));
  return {a, random.chance(0.5) ? random.uniform(-5, 5) : random.uniform(-5, 5) - a};
}

Pair both_huge(Random& random, const Format& format) {
  const int top = highest_binade(format);
  return {random.in_binades(top / 3, top),
          random.in_binades(random.chance(0.3) ? top - 12 : 5, top)};
}

// Every range at which an implementation may switch formula, while the result is representable.
Pair moderate(Random& random, const Format& format) {
  const double most = std::min(-0.6 * format.min_exponent, 200.0);
  return {random.uniform(0, most),
          random.chance(0.5) ? random.uniform(0, most) : random.uniform(0, 12)};
}

Pair ordinary(Random& random, const Format&) {
  return {random.uniform(0.1, 10), random.uniform(0.1, 10)};
}
Pair positive(Random& random, const Format&) {
  return {random.in_binades(-6, 3), random.in_binades(-6, 3)};
}
Pair negative(Random& random, const Format&) {
  return {random.uniform(-12, 0), random.uniform(-12, 14)};
}

Shape shape_of(const Form& form) {
  if (form.shape) return *form.shape;
  const Index count = form.size("n");
  Shape shape = {count};
  for (const Index factor : {5, 3})
    if (std::ssize(shape) < std::stoi(form.text("rank"))) {
      shape.insert(shape.begin(), std::gcd(shape.back(), factor));
      shape.back() /= shape.front();
    }
  return shape;
}

void add(Suite& suite, std::string_view variant, Need count, const MakePairs& make,
         Traits traits = {}, const Names& ranks = {"1", "2", "3"},
         std::optional<DType> b_format = std::nullopt) {
  suite.add(
      variant, {}, {{{"n", count}}, {{"rank", one_of(ranks)}}},
      [=, dtype = suite.dtype()](Random& random, const Form& form) {
        const Pairs pairs = make(random, format_of(dtype), form.size("n"));
        // A case that has room for few of a list's pairs takes them from all along it.
        const Index step = std::ssize(pairs) > form.size("n") ? 7919 : 1;
        const auto side = [&](int which, DType own) {
          return tabulate(own, shape_of(form), [&](Index flat) {
            return pairs[(form.first("n") + flat) * step % pairs.size()][which];
          });
        };
        return Tensors{{"a", side(0, dtype)}, {"b", side(1, b_format.value_or(dtype))}};
      },
      traits);
}

// All 2^32 pairs of a 16-bit format, in parts small enough that a run's memory stays bounded.
void add_every_pair(Suite& suite) {
  constexpr Index parts = 2048;
  constexpr Index part_size = (Index{1} << 32) / parts;
  suite.design("every_pair", "any one pair that is wrong");
  for (Index part = 0; part < parts; ++part)
    suite.add(fmt::format("{:04}", part), {}, {{{"n", need::exactly(part_size)}}},
              [part, dtype = suite.dtype()](Random&, const Form& form) {
                Tensor a(dtype, shape_of(form));
                Tensor b(dtype, shape_of(form));
                for (Index flat = 0; flat < part_size; ++flat) {
                  a.set_bits(flat, (part * part_size + flat) >> 16);
                  b.set_bits(flat, flat & 0xFFFF);
                }
                return Tensors{{"a", a}, {"b", b}};
              },
              {.tier = Tier::exhaustive, .fixed = true});
}

void add_regions(Suite& suite) {
  struct Region {
    const char* name;
    Draw draw;
    const char* fault;
  };
  const std::vector<Region> regions = {
      {"moderate", moderate, "an error where one formula gives way to another"},
      {"negative", negative, "a wrong sign for negative arguments"},
      {"near_poles", near_pole, "a reflection that loses digits beside a pole"},
      {"sum_near_poles", sum_near_pole, "a + b rounded beside a pole"},
      {"integer_limits", integer_limit, "a finite limit at negative integers that is missed"},
      {"near_overflow", near_overflow, "an overflow that comes too early"},
      {"near_underflow", near_underflow, "subnormal results that are flushed"},
      {"log_near_zero", log_near_zero, "cancellation where the logarithm is near zero"},
      {"large_and_unequal", large_and_unequal, "log-gammas that cancel"},
      {"large_negative", large_negative, "a sine of a large argument that loses digits"},
      {"both_huge", both_huge, "a + b or a log-gamma that overflows"}};
  for (const auto& [name, draw, fault] : regions) {
    suite.design(name, fault);
    add(suite, "", need::tries(draw == moderate ? 1500 : 300), drawn(draw), {}, {"2", "1", "3"});
    add(suite, "dense", need::tries(2000), drawn(draw), {.tier = Tier::standard});
  }
}

}  // namespace

void design_beta(Suite& suite) {
  using namespace need;
  const DType dtype = suite.dtype();
  suite.plain({{{"n", between(1, 128, 256)}}, {{"rank", one_of({"1", "2", "3"})}}},
              [dtype](Random&, const Form& form) {
                return Tensors{{"a", constant(dtype, shape_of(form), 0.5)},
                               {"b", constant(dtype, shape_of(form), 0.5)}};
              });
  if (suite.op() == "beta" && size_of(dtype) == 2) add_every_pair(suite);
  suite.design("random", "gross errors on ordinary values");
  add(suite, "", 1000, drawn(ordinary), {.ordinary = true});
  suite.design("special_values", "zeros, infinities and NaNs that give the wrong result");
  add(suite, "", tries(22 * 22), special_values);
  suite.design("integers_and_halves", "poles and their exceptions");
  add(suite, "", tries(43 * 43), halves);
  suite.design("every_binade", "a range of sizes that no formula covers");
  add(suite, "",
      tries(3 * (highest_binade(format_of(dtype)) - lowest_binade(format_of(dtype)) + 1)),
      every_binade);
  suite.design("output_rounding", "outputs that are truncated");
  add(suite, "", tries(4133), drawn(positive));
  add_regions(suite);

  suite.design("three_axes", "wrong strides in a tensor of several axes");
  add(suite, "", 3 * 5 * 17, drawn(negative), {.repeated = true}, {"3", "2"});
  suite.design("empty", "a launch of no blocks");
  add(suite, "", 0, drawn(positive), {.empty = true});
  suite.design("size", "a vector loop's tail, or its fast path for aligned sizes");
  for (const Index size : {1, 256, 257})
    add(suite, std::to_string(size), edge(size), drawn(positive));
  add(suite, "4096", edge(4096), drawn(negative));
  suite.design("past_a_16_bit_grid", "more elements than a grid has blocks or threads");
  add(suite, "", at_least(65537, 70001), drawn(positive));
  add(suite, "of_millions", at_least(300'000, 1 << 20), drawn(ordinary), {.fixed = true});
  suite.design("values_on_the_fast_path", "hard values that only a vector loop gets wrong");
  add(suite, "of_special_values", 1 << 16, special_values, {.fixed = true});
  add(suite, "of_every_binade", 1 << 13, every_binade);
  suite.design("second_call", "state that is kept from one call to the next");
  add(suite, "", 1024, drawn(positive), {.second_call = true});
  suite.design("mixed_formats", "b read or rounded in a's format");
  for (const DType other : wide_formats)
    if (other != dtype)
      add(suite, fmt::format("with_{}", name_of(other)), 1000, drawn(ordinary),
          {.feature = "mixed_formats"}, {"1", "2", "3"}, other);
}

}  // namespace lastbit
