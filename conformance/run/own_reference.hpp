#pragma once

#include "conformance/report/report.hpp"
#include "conformance/trial/trial.hpp"

// What a run adds for a kernel that is judged against its author's own reference.

namespace lastbit {

// Adds a note to a failure if the outputs of the reference's own library fail too.
void note_inaccurate_reference(Trial& trial, const Contract& contract, const Tensors& eager,
                               Result& result);

// A failure may get that note. A pass gets the tighter contracts that it would meet.
void look_further(Trial& trial, const Attempt& attempt, Result& result);

// Notes the tightest contract that each such kernel meets on all of its cases.
void name_tightest_contracts(Report& report);

// The case as it is saved. One that brings its formula holds the kernel's outputs too, since
// nothing but its author's program may be able to give them again.
Case as_saved(Case problem, const Tensors& outputs);

}  // namespace lastbit
