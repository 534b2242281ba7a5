#pragma once

#include <array>
#include <string_view>

namespace lastbit::fuzz {

// Each is named after its sample in data/samples/v1.
inline constexpr std::array<std::string_view, 7> samples = {
    "array.npy", "case.safetensors", "contract.toml", "waivers.toml",
    "plan.toml", "report.json",      "journal.jsonl"};
// This one is in data/samples/formula-v1.
inline constexpr std::string_view formula_sample = "formula.json";

// Gives the bytes to the reader of that sample, and what it reads to the code that comes next.
// Returns false if they are rejected. Anything but an InputError is a fault, and is not caught.
bool feed(std::string_view sample, std::string_view bytes);

}  // namespace lastbit::fuzz
