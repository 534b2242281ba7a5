#pragma once

#include "conformance/contract/contract.hpp"
#include "conformance/io/files.hpp"
#include "conformance/model/case.hpp"
#include "conformance/model/result.hpp"

namespace lastbit {

// Writes a folder for a bug report: the case, the correctly rounded outputs, an explanation, and a
// C program and a Python script that rerun the kernel without lastbit.
void export_case(const Path& folder, const Case& problem, const Result& result,
                 const Contract& contract, std::uint64_t launch_seed);
// The same with the kernel's outputs, so that a quantiser's codes are tested beside its own scales
// and not the true ones.
void export_case(const Path& folder, const Case& problem, const Result& result,
                 const Contract& contract, std::uint64_t launch_seed, const Tensors& got);

// Throws InputError if the folder is no earlier export, and has files with the names of one.
void require_room_for_export(const Path& folder);

}  // namespace lastbit
