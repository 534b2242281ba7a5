// The expected errors of the softmaxes and the norms, on long rows.
#include "conformance/testing/helpers.hpp"

namespace lastbit::testing {
namespace {

using Floats = std::vector<float>;
using Values = std::function<double(Random&, double place)>;

// These add one term after another, which is the least accurate of the usual orders.

Floats online_softmax(Floats x) {
  float top = x[0];
  float sum = 0;
  for (const float value : x) {
    if (value > top) sum *= std::exp(std::exchange(top, value) - value);
    sum += std::exp(value - top);
  }
  for (float& value : x) value = std::exp(value - top) / sum;
  return x;
}

Floats scaled(Floats x, float mean, float squares, float eps) {
  const float factor = 1 / std::sqrt(squares / static_cast<float>(x.size()) + eps);
  for (float& value : x) value = (value - mean) * factor;
  return x;
}

float squares_about(const Floats& x, float mean) {
  float sum = 0;
  for (const float value : x) sum += (value - mean) * (value - mean);
  return sum;
}

Floats rms_norm(const Floats& x) { return scaled(x, 0, squares_about(x, 0), 1e-6F); }

Floats two_pass(const Floats& x) {
  float sum = 0;
  for (const float value : x) sum += value;
  const float mean = sum / static_cast<float>(x.size());
  return scaled(x, mean, squares_about(x, mean), 1e-5F);
}

Floats welford(const Floats& x) {
  float mean = 0;
  float squares = 0;
  for (float count = 0; const float value : x) {
    const float change = value - mean;
    mean += change / ++count;
    squares += change * (value - mean);
  }
  return scaled(x, mean, squares, 1e-5F);
}

Result judged(const char* op, Index length, const Values& values,
              const std::function<Floats(const Floats&)>& kernel, double factor = 1) {
  Random random(length, op);
  const Tensor x = tabulate(DType::f32, {length}, [&](Index i) {
    return values(random, static_cast<double>(i) / static_cast<double>(length));
  });
  const std::vector<double> given = x.values();
  std::vector<double> y;
  y.reserve(length);
  for (const float value : kernel({given.begin(), given.end()})) y.push_back(value * factor);
  return judge_y(make_case(op, {{"x", x}}), y);
}

TEST(RowSums, NoSoundKernelIsInExcess) {
  const std::vector<Values> kinds = {
      [](Random& random, double) { return random.bell(); },
      [](Random& random, double) { return 1000 + random.bell(); },
      [](Random& random, double) { return random.uniform(0, 1); },
      [](Random& random, double) { return format_of(DType::bf16).round(30 + random.bell()); },
      [](Random& random, double) { return random.chance(0.5) ? 0.3 : -1.7; },
      [](Random& random, double place) { return place == 0 ? 18 : 0.1 + random.bell() / 1000; },
      [](Random& random, double place) { return place == 0 ? 3000 : random.bell(); },
      [](Random&, double) { return 3.3; },
      [](Random&, double place) { return place; },
      [](Random&, double place) { return 100 + 7 * place; },
      [](Random&, double place) { return std::sin(500 * place); }};
  const std::vector<std::pair<const char*, std::function<Floats(const Floats&)>>> kernels = {
      {"softmax", online_softmax},
      {"rms_norm", rms_norm},
      {"layer_norm", two_pass},
      {"layer_norm", welford}};
  for (const Index length : {777, 5000, 50257})
    for (std::size_t kind = 0; kind < kinds.size(); ++kind)
      for (const auto& [op, kernel] : kernels)
        EXPECT_LT(judged(op, length, kinds[kind], kernel).statistics.over_expected, 2)
            << op << " of " << length << ", kind " << kind;
}

TEST(RowSums, AFaultInsideTheBoundOfALongRowIsInExcess) {
  const auto around = [](double mean) -> Values {
    return [mean](Random& random, double) { return mean + random.bell(); };
  };
  for (const Result& result : {judged("softmax", 128256, around(0), online_softmax, 1.01),
                               judged("rms_norm", 131072, around(0), rms_norm, 1.01),
                               judged("layer_norm", 131072, around(0), welford, 1.01),
                               judged("layer_norm", 16384, around(30), welford, 1.01),
                               judged("layer_norm", 4096, around(1000), welford, 1.1)})
    EXPECT_TRUE(result.has(Kind::excess_error)) << outcome(result);
}

}  // namespace
}  // namespace lastbit::testing
