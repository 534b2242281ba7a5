// The one list of the operations.
#include "conformance/ops/attention/attention.hpp"
#include "conformance/ops/beta/beta.hpp"
#include "conformance/ops/fp8_gemm/fp8_gemm.hpp"
#include "conformance/ops/quantile/quantile.hpp"
#include "conformance/ops/rankdata/rankdata.hpp"

namespace lastbit {
namespace {

std::vector<Operation>& table() {
  static std::vector<Operation> all = {
      quantile_operation(),
      rankdata_operation(),
      beta_operation(),
      betaln_operation(),
      gemm_operation(GemmKind::single),
      gemm_operation(GemmKind::batched),
      gemm_operation(GemmKind::grouped),
      attention_operation(),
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
