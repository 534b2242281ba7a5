// Two tiers of vector arithmetic, and the elementary functions in each. No libm call is involved.
//
// One analysis serves both tiers. It counts in e = Tier::unit, which bounds the relative error of
// a constant and of one +, -, * or /. It is first-order, and each stated bound leaves at least a
// tenth for the higher orders. Underflow adds at most 2^-1070 to an operation.
#if defined(LASTBIT_EXACT_ELEMENTARY_INL) == defined(HWY_TARGET_TOGGLE)
#ifdef LASTBIT_EXACT_ELEMENTARY_INL
#undef LASTBIT_EXACT_ELEMENTARY_INL
#else
#define LASTBIT_EXACT_ELEMENTARY_INL
#endif

#include "reference/exact/lanes-inl.hpp"
#include "reference/exact/series.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::HWY_NAMESPACE {

// How many terms of a series leave a remainder below e, and how many of those exceed 2^-36 of the
// sum. Plain doubles are good enough for the others.
struct Terms {
  int all;
  int leading;
};

// Doubles.
struct Single {
  static constexpr double unit = 0x1p-53;
  static constexpr Terms exp_terms{14, 0};
  static constexpr Terms log_terms{11, 0};
  static constexpr Terms sin_terms{11, 0};

  Lanes head;

  HWY_INLINE static Single from(Lanes head, Lanes /*tail*/ = all(0)) { return {head}; }
  HWY_INLINE Lanes rest() const { return all(0); }
};

HWY_INLINE Single operator+(Single a, Single b) { return {a.head + b.head}; }
HWY_INLINE Single operator*(Single a, Single b) { return {a.head * b.head}; }
HWY_INLINE Single operator/(Single a, Single b) { return {a.head / b.head}; }

// Double-doubles. Joldes, Muller and Popescu (ACM TOMS 44, 2017) prove each operation below good to
// 2^-101; the larger unit lets the series stop early.
struct Double {
  static constexpr double rounding = 0x1p-100;
  static constexpr double unit = 0x1p-84;
  static constexpr Terms exp_terms{20, 10};
  static constexpr Terms log_terms{17, 7};
  static constexpr Terms sin_terms{15, 8};
  // With these, exponential() errs by this and 2|x| rounding. The remainder is below 2^-90.8 of the
  // sum, the terms left to plain doubles below 2^-51, and the other steps add 16 roundings. Proved.
  static constexpr Terms fine_exp_terms{20, 13};
  static constexpr double fine_exp_error = 0x1p-90;

  Lanes head;
  Lanes tail;

  HWY_INLINE static Double from(Lanes head, Lanes tail = all(0)) { return {head, tail}; }
  HWY_INLINE static Double normalised(Lanes larger, Lanes smaller) {
    const Pair sum = ordered_two_sum(larger, smaller);
    return {sum.head, sum.tail};
  }
  HWY_INLINE Lanes rest() const { return tail; }
};

HWY_INLINE Double operator+(Double a, Double b) {
  const Pair heads = two_sum(a.head, b.head);
  const Pair tails = two_sum(a.tail, b.tail);
  const Double partial = Double::normalised(heads.head, heads.tail + tails.head);
  return Double::normalised(partial.head, tails.tail + partial.tail);
}

HWY_INLINE Double operator*(Double a, Double b) {
  const Pair heads = two_product(a.head, b.head);
  return Double::normalised(heads.head, heads.tail + (a.head * b.tail + a.tail * b.head));
}

HWY_INLINE Double operator/(Double a, Double b) {
  const Lanes quotient = a.head / b.head;
  const Double back = b * Double::from(quotient);
  return Double::normalised(quotient, ((a.head - back.head) + (a.tail - back.tail)) / b.head);
}

template <class T>
concept Tier = std::is_same_v<T, Single> || std::is_same_v<T, Double>;

template <Tier T>
HWY_INLINE T number(double value) {
  return T::from(all(value));
}

template <Tier T>
HWY_INLINE T number(Constant value) {
  return T::from(all(value.head), all(value.tail));
}

template <Tier T>
HWY_INLINE T number(Pair value) {
  return T::from(value.head, value.tail);
}

// Exact where `factor` is plus or minus a power of two.
template <Tier T>
HWY_INLINE T scaled(T x, Lanes factor) {
  return T::from(x.head * factor, x.rest() * factor);
}

template <Tier T>
HWY_INLINE T operator-(T a, T b) {
  return a + scaled(b, all(-1));
}

template <Tier T>
HWY_INLINE T choose(Mask mask, T yes, T no) {
  return T::from(hn::IfThenElse(mask, yes.head, no.head),
                 hn::IfThenElse(mask, yes.rest(), no.rest()));
}

template <Tier T>
HWY_INLINE T polynomial(T x, const std::vector<Constant>& coefficients, Terms terms) {
  Lanes small = all(coefficients[terms.all - 1].head);
#pragma GCC unroll 16
  for (int i = terms.all - 2; i >= terms.leading; --i)
    small = hn::MulAdd(small, x.head, all(coefficients[i].head));
  T sum = T::from(small);
  for (int i = terms.leading - 1; i >= 0; --i) sum = sum * x + number<T>(coefficients[i]);
  return sum;
}

// For |x| < 2^51.
HWY_INLINE Lanes nearest_integer(Lanes x) { return (x + all(0x1.8p52)) - all(0x1.8p52); }

// For an integer in [-1022, 1023].
HWY_INLINE Lanes two_to_the(Lanes exponent) {
  return hn::BitCast(tag, hn::ShiftLeft<52>(as_integers(exponent + all(0x1p52 + 1023))));
}

// fraction * 2^exponent
template <Tier T>
struct Scaled {
  T fraction;
  Lanes exponent;
};

// For |x| < 2^40, to a relative (2|x| + 16) e. The reduced argument lies within 0.35 of 0 and errs
// by (2|x| + 2) e. Horner's rule adds at most sum((2i + 2) 0.35^i / i!) / exp(-0.35) < 6 e. Proved.
// The part that grows with x is all rounding, so for Double it is only 2|x| Double::rounding.
template <Tier T>
HWY_INLINE Scaled<T> exponential(T x, const Series& constants, Terms terms = T::exp_terms) {
  const Lanes exponent = nearest_integer(x.head * all(1 / constants.log_2.head));
  const T reduced = x - T::from(exponent) * number<T>(constants.log_2);
  return {polynomial(reduced, constants.exp, terms), exponent};
}

// log(x) for x in [2^-1000, 2^1000], to a relative 16 e. Here x may carry an error of e if
// `x_minus_1` is exact. With x = m 2^k, log(m) = 2 atanh(z) for z = (m - 1) / (m + 1) and
// |z| < 0.172. If k = 0, z errs by 3 e and the series adds 4 e. Otherwise |log x| > 0.346, and x's
// error (3 e of that), log(m) (6 e), k log(2) (4 e) and their sum (e) make 14 e. Proved.
template <Tier T>
HWY_INLINE T logarithm(T x, T x_minus_1, const Series& constants) {
  const Lanes power = binade_of(x.head * all(0x1.6a09e667f3bcdp0));
  const Integers biased = hn::ShiftRight<52>(as_integers(power));
  const Lanes exponent = hn::Or(hn::BitCast(tag, biased), all(0x1p52)) - all(0x1p52 + 1023);
  const T m = scaled(x, reciprocal_of_power(power));
  const T z = choose(exponent == all(0), x_minus_1, m - number<T>(1)) / (m + number<T>(1));
  return T::from(exponent) * number<T>(constants.log_2) +
         z * polynomial(z * z, constants.log, T::log_terms);
}

// |sin(pi x)| for an exact |x| < 2^53, to a relative 16 e. The reduced argument is at most a little
// over 1/2 and errs by e; the series adds sum((3i + 3) |term i|) / |sum| < 10 e. Proved.
template <Tier T>
HWY_INLINE T abs_sin_pi(Pair x, const Series& constants) {
  const Lanes magnitude = hn::Abs(x.head);
  const Lanes whole = hn::CopySign((magnitude + all(0x1p52)) - all(0x1p52), x.head);
  // Where the tail is large, it may carry the argument past 1/2.
  const Lanes carry = nearest_integer((x.head - whole) + x.tail);
  const T reduced = number<T>(two_sum((x.head - whole) - carry, x.tail));
  const T positive = scaled(reduced, hn::CopySign(all(1), reduced.head));
  return positive * polynomial(positive * positive, constants.sin_pi, T::sin_terms);
}

}  // namespace lastbit::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
