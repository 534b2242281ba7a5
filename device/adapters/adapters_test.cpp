// What can be tested without a GPU: that each module loads, and which cases it declines.
#include <dlfcn.h>
#include <gmock/gmock.h>

#include <filesystem>
#include <map>

#include "lastbit/plugin.h"

namespace {

using testing::HasSubstr;

constexpr lastbit_dtype e4m3 = {LASTBIT_CODE_E4M3, 8, 1};
constexpr lastbit_dtype e5m2 = {LASTBIT_CODE_E5M2, 8, 1};
constexpr lastbit_dtype bf16 = {LASTBIT_CODE_BFLOAT, 16, 1};
constexpr lastbit_dtype f32 = {LASTBIT_CODE_FLOAT, 32, 1};
constexpr lastbit_dtype i32 = {LASTBIT_CODE_INT, 32, 1};
constexpr lastbit_dtype i64 = {LASTBIT_CODE_INT, 64, 1};

struct Described {
  lastbit_dtype dtype;
  std::vector<int64_t> shape;
};
using Tensors = std::map<std::string, Described>;

class Vendor : public testing::Test {
 protected:
  void load(const std::string& name) {
    const std::string file = LASTBIT_BINARY_DIR "/backends/lastbit-" + name + ".so";
    if (!std::filesystem::exists(file)) GTEST_SKIP() << name << " was not built";
    void* library = dlopen(file.c_str(), RTLD_NOW | RTLD_LOCAL);
    ASSERT_NE(library, nullptr) << dlerror();
    plugin_ =
        reinterpret_cast<decltype(&lastbit_plugin_entry)>(dlsym(library, "lastbit_plugin_entry"))();
    ASSERT_EQ(plugin_->name, name);
  }

  // Why the kernel declines `base` with `changes`. No device is open, so a case that the
  // library would take ends at the check of the chip.
  std::string reason(const Tensors& base, Tensors changes = {}) const {
    changes.insert(base.begin(), base.end());
    std::vector<lastbit_argument> tensors;
    for (const auto& [name, tensor] : changes)
      tensors.push_back({name.c_str(),
                         {.ndim = static_cast<int32_t>(tensor.shape.size()),
                          .dtype = tensor.dtype,
                          .shape = tensor.shape.data()}});
    const lastbit_kernel& kernel = plugin_->kernels[kernel_];
    const lastbit_call call = {.op = kernel.op,
                               .inputs = tensors.data(),
                               .input_count = static_cast<int32_t>(tensors.size()),
                               .kernel_data = kernel.data};
    lastbit_message message = {};
    const lastbit_status status = kernel.supports(&call, &message);
    EXPECT_EQ(status, message.text[0] == 0 ? LASTBIT_OK : LASTBIT_UNSUPPORTED) << message.text;
    return message.text;
  }

  const lastbit_plugin* plugin_ = nullptr;
  int kernel_ = 0;
};

class Cublaslt : public Vendor {
  void SetUp() override { load("cublaslt"); }
};

TEST_F(Cublaslt, SaysWhyItDeclines) {
  const Tensors gemm = {{"a", {e4m3, {3, 32}}},
                        {"b", {e4m3, {8, 32}}},
                        {"a_scale", {f32, {3}}},
                        {"b_scale", {f32, {8}}},
                        {"y", {bf16, {3, 8}}}};
  EXPECT_THAT(reason(gemm), HasSubstr("matrix unit"));
  EXPECT_THAT(reason(gemm, {{"a", {e5m2, {3, 32}}}, {"bias", {bf16, {8}}}}),
              HasSubstr("matrix unit"));
  EXPECT_THAT(reason(gemm, {{"a_scale", {f32, {1}}}, {"b_scale", {f32, {1}}}}),
              HasSubstr("matrix unit"));
  EXPECT_THAT(reason(gemm, {{"a", {e5m2, {3, 32}}}, {"b", {e5m2, {8, 32}}}}),
              HasSubstr("e5m2 by e5m2"));
  EXPECT_THAT(reason(gemm, {{"a", {e4m3, {3, 24}}}}), HasSubstr("16 bytes"));
  EXPECT_THAT(reason(gemm, {{"b", {e4m3, {4, 32}}}}), HasSubstr("16 bytes"));
  EXPECT_THAT(reason(gemm, {{"bias", {f32, {8}}}}), HasSubstr("bf16 bias"));
  EXPECT_THAT(reason(gemm, {{"a_scale", {f32, {1}}}}), HasSubstr("cannot mix"));
  EXPECT_THAT(reason(gemm, {{"a", {e4m3, {0, 32}}}}), HasSubstr("empty"));
}

TEST_F(Cublaslt, SaysWhyItDeclinesA16BitGemm) {
  while (std::string_view(plugin_->kernels[kernel_].op) != "gemm") ++kernel_;
  const Tensors gemm = {
      {"a", {bf16, {2, 3, 5}}}, {"b", {bf16, {2, 7, 5}}}, {"y", {f32, {2, 3, 7}}}};
  EXPECT_THAT(reason(gemm, {{"bias", {f32, {2, 7}}}}), HasSubstr("matrix unit"));
  EXPECT_THAT(reason(gemm, {{"bias", {bf16, {2, 7}}}}), HasSubstr("y's format"));
  EXPECT_THAT(reason(gemm, {{"b", {e4m3, {2, 7, 5}}}}), HasSubstr("a's format"));
  EXPECT_THAT(reason(gemm, {{"b_scale", {f32, {2, 7, 1}}}}), HasSubstr("no b_scale"));
  EXPECT_THAT(reason(gemm, {{"rows", {i32, {2}}}}), HasSubstr("no rows"));
  EXPECT_THAT(reason(gemm, {{"a", {bf16, {0, 3, 5}}}}), HasSubstr("empty"));
}

class Cudnn : public Vendor {
  void SetUp() override { load("cudnn"); }
};

TEST_F(Cudnn, SaysWhyItDeclines) {
  const Tensors attention = {{"q", {bf16, {2, 4, 5, 64}}}, {"k", {bf16, {2, 2, 9, 64}}}};
  EXPECT_THAT(reason(attention, {{"kv_end", {i32, {2}}}, {"bias", {bf16, {1, 4, 5, 9}}}}),
              HasSubstr("matrix unit"));
  EXPECT_THAT(reason(attention, {{"q", {bf16, {2, 4, 5, 33}}}}), HasSubstr("head size"));
  EXPECT_THAT(reason(attention, {{"k", {bf16, {2, 2, 0, 64}}}}), HasSubstr("empty"));
  EXPECT_THAT(reason(attention, {{"kv_start", {i32, {2}}}}), HasSubstr("kv_start"));
  EXPECT_THAT(reason(attention, {{"kv_end", {i64, {2}}}}), HasSubstr("I32"));
  EXPECT_THAT(reason(attention, {{"bias", {bf16, {1, 4, 1, 9}}}}), HasSubstr("bias"));
}

class Sort : public Vendor, public testing::WithParamInterface<std::string> {
  void SetUp() override { load(GetParam()); }
};

TEST_P(Sort, DeclinesMoreElementsThanItCanCount) {
  EXPECT_EQ(reason({{"x", {f32, {1, INT32_MAX}}}}), "");
  EXPECT_THAT(reason({{"x", {f32, {2, 1 << 30}}}}), HasSubstr("32 bits"));
}
INSTANTIATE_TEST_SUITE_P(Vendor, Sort, testing::Values("cub", "rocprim"),
                         [](const auto& test) { return test.param; });

}  // namespace
