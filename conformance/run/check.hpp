#pragma once

#include "conformance/io/case_file.hpp"
#include "conformance/report/report.hpp"

namespace lastbit {

// Judges outputs that were computed elsewhere. The bias test is left to decide_bias().
Result judge_external(const Case& problem, const Contract& contract, const Tensors& outputs);

// One complete case as a run of its own, bias test included.
Report check(const Case& problem, const Contract& contract, const Tensors& outputs);

// Two files, or two folders whose files are paired by their paths inside. Throws InputError naming
// a bad file, unless another file fails: then the bad one is a gap.
Report check_files(const Path& cases, const Path& results, const CaseOverrides& overrides,
                   const Contract& contract, int jobs = 0);

}  // namespace lastbit
