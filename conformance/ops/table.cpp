#include "conformance/formula/operation.hpp"
#include "conformance/ops/formulas.hpp"

namespace lastbit {

#define OPERATION(name) Operation name##_operation();
#include "conformance/ops/table.def"
#undef OPERATION

namespace {

std::vector<Operation>& table() {
  static std::vector<Operation> all = {
#define OPERATION(name) name##_operation(),
#include "conformance/ops/table.def"
#undef OPERATION
  };
  return all;
}

}  // namespace

const std::vector<Operation>& operations() { return table(); }

AddedOperation::AddedOperation(Operation operation) { table().push_back(std::move(operation)); }
AddedOperation::~AddedOperation() { table().pop_back(); }

Operation without_fast_paths(Operation operation) {
  if (operation.formula == nullptr) return operation;
  operation.truth = by_formula::truth;
  operation.allow = by_formula::allow;
  operation.expect = by_formula::expect;
  if (operation.name == "attention") anchor_windows_by_formula(operation);
  return operation;
}

void drop_fast_paths() {
  for (Operation& operation : table()) operation = without_fast_paths(operation);
}

Truth only_y(TrueTensor y) {
  Truth truth;
  truth["y"] = std::move(y);
  return truth;
}

}  // namespace lastbit
