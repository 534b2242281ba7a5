#include "conformance/io/case_file.hpp"
#include "conformance/operation/operation.hpp"

namespace lastbit {

Case read_case(const Path& path, const CaseOverrides& overrides) {
  TensorFile file = read_tensors(
      path, overrides.op.empty() ? "x" : operation_named(overrides.op).required_inputs[0]);
  return naming(path.string(), [&] {
    Case problem = case_from(std::move(file), overrides);
    problem.id = is_npy_list(path) ? problem.op : path.stem().string();
    complete(problem);
    return problem;
  });
}

}  // namespace lastbit
