#include "conformance/operation/operation.hpp"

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

Truth only_y(TrueTensor y) {
  Truth truth;
  truth["y"] = std::move(y);
  return truth;
}

}  // namespace lastbit
