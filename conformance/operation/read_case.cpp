#include "conformance/io/case_file.hpp"
#include "conformance/operation/operation.hpp"

namespace lastbit {

Case read_case(const Path& path, const CaseOverrides& overrides) {
  const bool is_named = !overrides.op.empty() && overrides.op != formula_op;
  TensorFile file =
      read_tensors(path, is_named ? operation_named(overrides.op).required_inputs[0] : "x");
  return naming(path.string(), [&] {
    Case problem = case_from(std::move(file), overrides);
    problem.id = is_npy_list(path) ? problem.op : path.stem().string();
    complete(problem);
    return problem;
  });
}

}  // namespace lastbit
