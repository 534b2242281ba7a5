#pragma once

#include "conformance/operation/operation.hpp"
#include "reference/ops/rankdata/rankdata.hpp"

namespace lastbit {

Operation rankdata_operation();

void design_rankdata(Suite& suite);

}  // namespace lastbit
