#pragma once

#include "conformance/operation/operation.hpp"
#include "conformance/trial/session.hpp"

namespace lastbit {

// Spoils the correctly rounded y of a case.
using Fault = std::function<void(const Case&, const TrueTensor& truth, Tensor& y)>;

// For tests: one kernel, "k", that runs in this process.
inline Backend test_backend(const std::string& op, const Fault& fault,
                            const std::string& architecture = "sm_90") {
  struct Spoiler : Session {
    explicit Spoiler(Fault own) : spoil(std::move(own)) {}
    Execution run(const Launch& launch) override {
      const Truth truth = truth_of(launch.problem);
      Execution execution;
      const std::string first = first_output(launch.problem.op);
      for (const OutputSpec& spec : outputs_of(launch.problem))
        if (!spec.optional) execution.outputs[spec.name] = truth.at(spec.name).rounded;
      if (spoil) spoil(launch.problem, truth.at(first), execution.outputs[first]);
      return execution;
    }
    Fault spoil;
  };
  return {{.name = "gpu",
           .execution = "hardware",
           .architecture = architecture,
           .toolkit = "12.4",
           .kernels = {{op, "k"}}},
          [fault] { return std::make_unique<Spoiler>(fault); },
          "--backend gpu"};
}

}  // namespace lastbit
