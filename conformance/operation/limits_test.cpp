#include "conformance/operation/limits.hpp"

#include <bit>

#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

std::vector<Index> allowed(std::string_view text) {
  std::vector<Index> lengths;
  for (Index length = 0; length <= 40; ++length)
    if (AxisLimit::parse(text).allows(length)) lengths.push_back(length);
  return lengths;
}

TEST(Limits, EachFormAllowsJustItsLengths) {
  EXPECT_THAT(allowed("32, 8"), ElementsAre(8, 32));
  EXPECT_THAT(allowed("16n"), ElementsAre(0, 16, 32));
  EXPECT_THAT(allowed("16N,1..31"), ElementsAre(16));
  EXPECT_THAT(allowed("..2"), ElementsAre(0, 1, 2));
  EXPECT_THAT(allowed("39.."), ElementsAre(39, 40));
  EXPECT_THAT(allowed("2^n,4.."), ElementsAre(4, 8, 16, 32));
}

TEST(Limits, TheNearestLengthsAgreeWithASearch) {
  Random random(1, "limits");
  for (int turn = 0; turn < 300; ++turn) {
    AxisLimit limit = {.multiple = random.integer(1, 9),
                       .powers_of_two = random.chance(0.2),
                       .least = random.integer(0, 30),
                       .most = random.integer(20, 99)};
    if (random.chance(0.3)) limit.values = {random.integer(0, 99), 32, 48};
    const auto holds = [&](Index n) {
      return n % limit.multiple == 0 && n >= limit.least && n <= limit.most &&
             (!limit.values || limit.values->contains(n)) &&
             (!limit.powers_of_two || std::has_single_bit(static_cast<std::uint64_t>(n)));
    };
    const Index start = random.integer(0, 99);
    std::optional<Index> above;
    std::optional<Index> below;
    for (Index n = 99; n >= start; --n) above = holds(n) ? n : above;
    for (Index n = 0; n <= start; ++n) below = holds(n) ? n : below;
    ASSERT_EQ(limit.at_or_above(start), above) << limit.text();
    ASSERT_EQ(limit.at_or_below(start), below) << limit.text();
  }
}

TEST(Limits, ADeclarationMayBeTypedLoosely) {
  const Operation& attention = operation_named("attention");
  for (const char* text : {"D=64,128 Sk=1..8192 without=bias,mask",
                           "d = 128, 64;  sk=1..8192\nwithout=Mask WITHOUT=bias"})
    EXPECT_EQ(Limits::parse(text, attention).text(), "D=64,128 Sk=1..8192 without=bias,mask");
}

TEST(Limits, BadOnesNameTheCause) {
  const auto of = [](const char* text) {
    return refusal([&] { Limits::parse(text, operation_named("attention")); });
  };
  EXPECT_THAT(of("K=16n"), HasSubstr("attention has B, Hq, Hkv, Sq, Sk, D, Dv, P, Hq/Hkv"));
  EXPECT_THAT(of("D"), HasSubstr("AXIS=LENGTHS"));
  for (const char* text : {"D=", "D=6.4", "D=-1", "D=64,,128", "D=99999999999999999999"})
    EXPECT_THAT(of(text), HasSubstr("is no length")) << text;
  EXPECT_THAT(of("D=1,16n"), HasSubstr("any or all"));
  EXPECT_THAT(of("D=9..3"), HasSubstr("allows no length"));
  EXPECT_THAT(of("D=64n,..32"), HasSubstr("allows no length"));
  EXPECT_THAT(of("Hq=8 Hkv=3"), HasSubstr("no lengths meet"));
  EXPECT_THAT(of("Hq=8 Hkv=2 Hq/Hkv=8"), HasSubstr("no lengths meet"));
  EXPECT_THAT(of("D=0n"), HasSubstr("allows no length"));
  EXPECT_THAT(of("D=64 D=128"), HasSubstr("D=64,128"));
  EXPECT_THAT(of("without=q"), HasSubstr("unknown optional input 'q'"));
  EXPECT_THAT(of("with=mixed_formats"), HasSubstr("unknown feature"));
}

}  // namespace
}  // namespace lastbit::testing
