// The catalogue's own parts. `lastbit audit` judges its kernels against the reference.
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <random>
#include <set>
#include <string>

#include "device/catalogue/call.hpp"
#include "device/runtime/matrix_unit/matrix_unit.hpp"

namespace lastbit::catalogue {
namespace {

TEST(CatalogueNumbers, Every16BitValueSurvivesRoundingAndEncoding) {
  for (const DType format : {DType::f16, DType::bf16}) {
    const Precision precision = precision_of(format);
    for (std::uint32_t bits = 0; bits <= 0xffff; ++bits) {
      const double value = matrix_unit::decode(format, bits);
      if (std::isnan(value)) continue;
      ASSERT_EQ(encode_16bit(round_nearest(value, precision), precision), bits);
      ASSERT_EQ(round_toward_zero(value, precision), value);
    }
    EXPECT_TRUE(std::isnan(matrix_unit::decode(format, encode_16bit(not_a_number, precision))));
  }
}

TEST(CatalogueNumbers, RoundingToF32AgreesWithTheProcessor) {
  std::mt19937_64 random(1);  // NOLINT(bugprone-random-generator-seed): tests must repeat
  for (int i = 0; i < 100000; ++i) {
    // 26 bits, so that ties are common.
    const double significand = static_cast<double>(random() >> 37) - 0x1p26;
    const double x = std::ldexp(significand, static_cast<int>(random() % 290) - 180);
    ASSERT_EQ(round_nearest(x, f32), static_cast<float>(x)) << x;
  }
}

TEST(CatalogueNumbers, EdgesOfF16) {
  EXPECT_EQ(round_nearest(65519.9, f16), 65504);
  EXPECT_EQ(round_nearest(-65520, f16), -infinity);
  EXPECT_EQ(round_nearest(0x1p-25, f16), 0);
  EXPECT_EQ(round_toward_zero(-2047.9, f16), -2047);
  EXPECT_EQ(flush_subnormal(0x1p-15, f16), 0);
  EXPECT_EQ(flush_subnormal(0x1p-14, f16), 0x1p-14);
}

TEST(Catalogue, EachOperationHasManyDescribedKernelsOfBothKinds) {
  const lastbit_plugin& plugin = *lastbit_plugin_entry();
  std::map<std::string, std::map<std::string, std::set<std::string>>> names;
  std::set<std::string> seen;
  for (const lastbit_kernel& kernel : std::span(plugin.kernels, plugin.kernel_count)) {
    const std::string op = kernel.op;
    const std::string name = kernel.name;
    EXPECT_TRUE(seen.insert(op + name).second) << op << " has two of " << name;
    EXPECT_STRNE(kernel.description, "");
    // Four letters join betaln to beta, and the three GEMMs.
    const std::string family = op == "dense_to_jagged" ? "jagg" : op.substr(0, 4);
    names[family][name.substr(0, name.find('/'))].insert(name);
  }
  EXPECT_EQ(names.size(), 17);
  for (auto& [family, kinds] : names) {
    const bool is_large =
        std::set<std::string>{"quan", "rank", "beta", "fp8_", "atte", "gemm"}.contains(family);
    EXPECT_GE(kinds["faulty"].size(), is_large ? 14 : 5) << family;
    EXPECT_GE(kinds["sound"].size(), is_large ? 4 : 2) << family;
    EXPECT_EQ(kinds.size(), 2) << family;
  }
}

TEST(Catalogue, OnlyATensorThatIsGatheredMayHaveOver2To30Elements) {
  const lastbit_plugin& plugin = *lastbit_plugin_entry();
  const std::int64_t shape[] = {(1 << 30) + 1};
  const lastbit_argument table = {"table", {.ndim = 1, .shape = shape}};
  for (const lastbit_kernel& kernel : std::span(plugin.kernels, plugin.kernel_count)) {
    const lastbit_call call = {
        .op = kernel.op, .inputs = &table, .input_count = 1, .kernel_data = kernel.data};
    lastbit_message message = {};
    const bool gathers = std::string(kernel.op) == "embedding_bag";
    EXPECT_EQ(kernel.supports(&call, &message), gathers ? LASTBIT_OK : LASTBIT_UNSUPPORTED);
    EXPECT_EQ(std::string(message.text).starts_with("table has over 2^30"), !gathers);
  }
}

}  // namespace
}  // namespace lastbit::catalogue
