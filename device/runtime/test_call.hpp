// For tests: builds a lastbit_call over memory that the test owns.
#pragma once

#include <gtest/gtest.h>

#include <deque>
#include <string_view>
#include <vector>

#include "lastbit/plugin.h"

namespace lastbit::device {

class TestCall {
 public:
  using Sizes = std::vector<int64_t>;
  static constexpr lastbit_dtype f64{LASTBIT_CODE_FLOAT, 64, 1};
  static constexpr lastbit_dtype f32{LASTBIT_CODE_FLOAT, 32, 1};
  static constexpr lastbit_dtype bf16{LASTBIT_CODE_BFLOAT, 16, 1};
  static constexpr lastbit_dtype e4m3{LASTBIT_CODE_E4M3, 8, 1};
  static constexpr lastbit_dtype e4m3fnuz{LASTBIT_CODE_E4M3FNUZ, 8, 1};
  static constexpr lastbit_dtype e2m1{LASTBIT_CODE_E2M1, 4, 1};
  static constexpr lastbit_dtype e8m0{LASTBIT_CODE_E8M0, 8, 1};
  static constexpr lastbit_dtype u8{LASTBIT_CODE_UINT, 8, 1};
  static constexpr lastbit_dtype i64{LASTBIT_CODE_INT, 64, 1};

  // Starts with a plain value for each parameter that some kernel needs.
  explicit TestCall(const lastbit_kernel& kernel) : kernel_(kernel) {
    static constexpr double last_axis = -1;
    static constexpr double yes = 1;
    static constexpr double zero = 0;
    static constexpr double whole_rows[] = {1, -1};
    const bool quantile = std::string_view(kernel.op) == "quantile";
    params_ = {{"method", quantile ? "linear" : "average"},
               {"nan_policy", "propagate"},
               {"axis", nullptr, &last_axis, 1},
               {"zero_padding", nullptr, &yes, 1},
               {"scale"},
               {"causal", "none"},
               {"window"},
               {"a_block"},
               {"b_block"},
               {"block", nullptr, whole_rows, 2},
               {"scale_rule"},
               {"eps", nullptr, &zero, 1},
               {"weight_offset", nullptr, &zero, 1},
               {"mode", "sum"},
               {"optimizer", "sgd"},
               {"learning_rate", nullptr, &yes, 1},
               {"padding_value", nullptr, &zero, 1}};
  }

  // Row-major, unless `strides` are given.
  TestCall& tensor(const char* name, lastbit_dtype type, void* data, const Sizes& shape,
                   Sizes strides = {}) {
    if (strides.empty()) {
      strides.assign(shape.size(), 1);
      for (std::size_t i = shape.size(); i-- > 1;) strides[i - 1] = strides[i] * shape[i];
    }
    const lastbit_tensor made{.data = data,
                              .ndim = static_cast<int32_t>(shape.size()),
                              .dtype = type,
                              .shape = sizes_.emplace_back(shape).data(),
                              .strides = sizes_.emplace_back(strides).data()};
    (std::string_view(name) == "y" ? outputs_ : inputs_).push_back({name, made});
    return *this;
  }

  TestCall& method(const char* name) {
    params_.front().text = name;
    return *this;
  }

  // Asks `supports`, makes the workspace, and runs. A NaN on the way fails the test.
  lastbit_status run(lastbit_message& message, uint64_t workspace_shortfall = 0) const {
    lastbit_call call{.op = kernel_.op,
                      .inputs = inputs_.data(),
                      .input_count = static_cast<int32_t>(inputs_.size()),
                      .outputs = outputs_.data(),
                      .output_count = static_cast<int32_t>(outputs_.size()),
                      .params = params_.data(),
                      .param_count = static_cast<int32_t>(params_.size()),
                      .kernel_data = kernel_.data,
                      .report_nan = [](const lastbit_call*, const char* place) {
                        ADD_FAILURE() << "a NaN was made at " << place;
                      }};
    if (kernel_.supports != nullptr)
      if (const lastbit_status status = kernel_.supports(&call, &message)) return status;
    std::vector<unsigned char> workspace(
        kernel_.workspace_bytes != nullptr ? kernel_.workspace_bytes(&call) : 0, 0xff);
    call.workspace = workspace.data();
    call.workspace_bytes = workspace.size() - workspace_shortfall;
    return kernel_.run(&call, &message);
  }

 private:
  const lastbit_kernel& kernel_;
  std::deque<Sizes> sizes_;
  std::vector<lastbit_argument> inputs_, outputs_;
  std::vector<lastbit_param> params_;
};

}  // namespace lastbit::device
