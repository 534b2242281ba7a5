#include "conformance/probe/explain.hpp"

#include <fmt/core.h>

#include <array>

namespace lastbit::probe {
namespace {

constexpr std::array<std::string_view, 3> form_names = {"aligned", "widened", "cdna3"};

std::string_view form_name(const Hypothesis& model) {
  return form_names.at(static_cast<std::size_t>(model.form));
}

std::string_view rounding_name(const Hypothesis& model) {
  return model.rounding == Rounding::nearest ? "nearest" : "toward_zero";
}

// The default contract already covers IEEE additions in f32, whatever their order. It also stands
// for the unit of f32 operands.
bool needs_unit(const Inference& inference) {
  return inference.outcome == Outcome::modelled && !inference.model.is_plain_f32() &&
         inference.input != DType::f32;
}

bool cuts_operands(const Inference& inference) {
  return inference.operand_bits < format_of(DType::f32).fraction_bits;
}

// A kernel's name may hold anything, and must not end the string that it is put in.
std::string printable(std::string text) {
  for (char& letter : text)
    if (letter < ' ' || letter > '~' || letter == '"' || letter == '\\') letter = '?';
  return text;
}

}  // namespace

std::string explain(const Inference& inference) {
  const Hypothesis& model = inference.model;
  std::string text;
  const auto line = [&](std::string_view label, std::string_view value) {
    text += fmt::format("{:<13}{}\n", label, value);
  };
  const auto describe = [&](const Hypothesis& unit) {
    line("rounding", rounding_name(unit));
    line("block", fmt::format("{} ({})", unit.block, form_name(unit)));
    line("alignment", unit.aligned_bits == all_bits
                          ? "cuts nothing"
                          : fmt::format("keeps {} bits", unit.aligned_bits));
  };
  if (inference.input == DType::f32)
    line("operands", fmt::format("{} fraction bits{}", inference.operand_bits,
                                 cuts_operands(inference) ? ", declared as TF32" : ""));
  if (inference.outcome == Outcome::plain_f32) {
    line("accumulator", "f32 or wider, in an order that was not identified");
    if (inference.short_model) {
      line("short sums", fmt::format("at K = {} alone this fits, with {} fraction bits:",
                                     short_length, inference.short_model->result_bits));
      describe(*inference.short_model);
    }
  } else {
    line("accumulator", fmt::format("{} fraction bits{}", model.result_bits,
                                    model.f16_accumulator ? ", in f16" : ""));
    describe(model);
    line("promotion", model.promotion_interval == 0
                          ? fmt::format("none seen at K = {}", long_length)
                          : fmt::format("every {} products", model.promotion_interval));
  }
  line("subnormals", inference.flushes_subnormals ? "flushed" : "kept");
  line("check", fmt::format("{} fresh dot products {}; {} run in all", inference.dots_checked,
                            inference.outcome == Outcome::modelled ? "predicted bit for bit"
                                                                   : "within f32's bound",
                            inference.dots_run));
  if (inference.models_that_fit > 1)
    line("note", fmt::format("{} models fit every result; this is the most cautious",
                             inference.models_that_fit));
  return text;
}

std::string contract_text(const Inference& inference, const std::string& origin, bool on_hardware) {
  const Hypothesis& model = inference.model;
  std::string text = fmt::format("format = {}\ndescription = \"Probed from {}\"\n", contract_format,
                                 printable(origin));
  text += fmt::format("\n[arithmetic]\naccumulator = \"{}\"\nsubnormals = \"{}\"\n",
                      model.f16_accumulator ? "f16" : "automatic",
                      inference.flushes_subnormals ? "flush_inputs" : "keep");
  if (cuts_operands(inference)) text += "\n[gemm]\noperands = \"tf32\"\n";
  if (!needs_unit(inference)) return text;
  return text + fmt::format(
                    "\n[matrix_unit.{}]\ninstruction = \"probed\"\nform = \"{}\"\nblock = {}\n"
                    "aligned_bits = {}\nresult_bits = {}\nrounding = \"{}\"\nverified = {}\n"
                    "\n[gemm]\npromotion_interval = {}\n",
                    is_fp8(inference.input) ? "fp8" : "half", form_name(model), model.block,
                    model.aligned_bits, model.result_bits, rounding_name(model), on_hardware,
                    model.promotion_interval);
}

}  // namespace lastbit::probe
