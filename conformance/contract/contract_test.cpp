#include "conformance/contract/contract.hpp"

#include "conformance/contract/precision.hpp"
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

std::string refusal_of(const std::string& text) {
  return refusal([&] { parse_contract(text, "my.toml"); });
}

TEST(Contract, EachShippedOneKeepsItsNameAndSaysWhetherDataBacksIt) {
  for (const char* name :
       {"default", "strict", "exact", "conditioned", "numpy", "scipy", "jax", "jax-x64", "torch",
        "fbgemm", "flash", "v100", "a100", "ada", "h100", "h100-mma-sync", "b200"}) {
    EXPECT_EQ(shipped_contract(name).name, name);
    EXPECT_TRUE(shipped_contract(name).verified()) << name;
  }
  for (const char* name : {"mi300", "b200-tcgen05"})
    EXPECT_FALSE(shipped_contract(name).verified()) << name;
}

TEST(Contract, ExtendsOverridesOnlyWhatItNames) {
  const Contract mine = parse_contract(
      "format = 1\nextends = 'h100'\n[matrix_unit.fp8]\nblock = 16\n", "folder/mine.toml");
  EXPECT_EQ(mine.name, "mine");
  EXPECT_EQ(mine.fp8_unit->block, 16);
  EXPECT_EQ(mine.fp8_unit->aligned_bits, 13);
  EXPECT_FALSE(mine.verified());
}

TEST(Contract, OfSeveralBasesTheLaterOverridesOnlyWhatItNames) {
  const Contract mine = parse_contract("format = 1\nextends = ['JAX-x64', 'ada', 'h100']", "x");
  EXPECT_TRUE(mine.attention.empty_row_is_mean);
  EXPECT_EQ(mine.fp8_unit->block, 32);
  EXPECT_TRUE(mine.verified());
  EXPECT_THAT(refusal_of("format = 1\nextends = ['jax', 'h1000']"),
              HasSubstr("my.toml:2: unknown extends 'h1000'; did you mean 'h100'?"));
  EXPECT_THAT(refusal_of("format = 1\nextends = ['jax', 'jax']"), HasSubstr("twice"));
}

TEST(Contract, ALooserOneCannotPassItselfOffAsShipped) {
  EXPECT_EQ(parse_contract("format = 1\nname = 'default'\nextends = 'h100'", "x").name,
            "default (custom)");
}

TEST(Contract, ReadsTheWaysInWhichPeopleSaveIt) {
  const Contract contract = parse_contract(
      "\xEF\xBB\xBF"
      "Format = 1\r\n[Arithmetic]\r\nAccumulator = \"Float16\"\r\n",
      "x");
  EXPECT_EQ(Precision(contract, DType::e4m3).u_a, 0x1p-10);
}

TEST(Contract, AMistakeNamesTheLine) {
  EXPECT_THAT(
      refusal_of("format = 1\n[gemm]\npromotion_intervall = 4"),
      HasSubstr(
          "my.toml:3: unknown key 'promotion_intervall'; did you mean 'promotion_interval'?"));
  EXPECT_THAT(refusal_of("format = 1\n\n[beta]\nbound = 'loose'"),
              HasSubstr("my.toml:4: unknown bound 'loose'"));
  EXPECT_THAT(refusal_of("format = 1\ngemm.promotion_interval = -1"), HasSubstr("my.toml:2:"));
  EXPECT_THAT(refusal_of("format = 1\n[matrix_unit.fp8]\nblock = 4"),
              HasSubstr("needs 'block', 'aligned_bits'"));
  EXPECT_THAT(refusal_of("format = 1\nname = "), HasSubstr("my.toml:2:"));
  EXPECT_THAT(refusal_of("format = 2"), HasSubstr("has format 2"));
  EXPECT_THAT(refusal_of(""), HasSubstr("'format = 1' is missing"));
}

}  // namespace
}  // namespace lastbit::testing
