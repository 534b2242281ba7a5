#include <fmt/format.h>

#include "conformance/cli/commands.hpp"
#include "conformance/cli/options.hpp"
#include "conformance/operation/operation.hpp"
#include "conformance/probe/explain.hpp"
#include "conformance/probe/gemm_target.hpp"
#include "conformance/report/columns.hpp"
#include "conformance/report/summary.hpp"

namespace lastbit {
namespace {

struct Options {
  BackendOptions backends;
  std::string dtype;
  std::string out;
  std::uint64_t seed = 1;
};

// The only one chosen, or the first default that can run.
Backend choose_backend(const BackendOptions& options) {
  if (options.names.size() + options.plugins.size() > 1 || options.kernels.size() > 1)
    reject("probe takes one --backend or --plugin, and one --kernel");
  const std::vector<Backend> backends = options.load();
  for (const Backend& backend : backends)
    if (backend.info.unavailable.empty()) return backend;
  const BackendInfo& last = backends.back().info;
  throw std::runtime_error(fmt::format("back end {} {}", last.name, describe_absence(last)));
}

std::size_t choose_kernel(const BackendInfo& backend, const std::vector<std::string>& wanted,
                          std::optional<DType> format) {
  Names known;
  Names matching;
  std::size_t chosen = 0;
  for (std::size_t i = 0; i < backend.kernels.size(); ++i) {
    const KernelInfo& kernel = backend.kernels[i];
    if (operation_named(kernel.op).plain_product == nullptr) continue;
    known.push_back(kernel.name);
    if (!passes_filter(wanted, kernel.name) || (format && !passes_filter(kernel.formats, *format)))
      continue;
    matching.push_back(kernel.name);
    chosen = i;
  }
  if (known.empty()) reject("{} has no GEMM kernel", backend.name);
  for (const std::string& name : wanted) position_of("GEMM kernel", name, known);
  if (matching.empty())
    reject("no chosen GEMM kernel of {} takes {}", backend.name, name_of(*format));
  if (matching.size() > 1)
    reject("{} has several GEMM kernels; give --kernel one of: {}", backend.name,
           fmt::join(matching, ", "));
  return chosen;
}

DType first_fp8_format(const KernelInfo& kernel) {
  if (kernel.formats.empty()) return DType::e4m3;
  const auto found = std::ranges::find_if(kernel.formats, is_fp8);
  if (found == kernel.formats.end()) reject("the kernel takes no FP8 format");
  return *found;
}

int run(const Options& options) {
  const auto wanted =
      options.dtype.empty() ? std::nullopt : std::optional(format_named(options.dtype));
  if (wanted && !is_fp8(*wanted)) reject("--dtype takes an FP8 format, not {}", name_of(*wanted));
  const Backend backend = choose_backend(options.backends);
  const std::size_t position = choose_kernel(backend.info, options.backends.kernels, wanted);
  const KernelInfo& kernel = backend.info.kernels[position];
  const DType input = wanted ? *wanted : first_fp8_format(kernel);
  const std::string origin = fmt::format("{} {} in {} ({})", backend.info.name,
                                         kernel.name.empty() ? kernel.op : kernel.name,
                                         name_of(input), backend.info.execution);

  const std::unique_ptr<Session> session = backend.connect();
  probe::Inference inference;
  try {
    inference = probe::infer(probe::gemm_target(*session, position, input), options.seed);
  } catch (const probe::KernelFailed& failure) {
    fmt::print(stderr, "lastbit: {} failed: {}\n", one_line(origin), one_line(failure.what()));
    return exit_status(Status::fail);
  }
  if (inference.outcome == probe::Outcome::no_fit)
    throw std::runtime_error(
        fmt::format("no model fits {}, so no contract is written: {}", origin, inference.reason));

  fmt::print(stderr, "{}\n{}", one_line(origin), probe::explain(inference));
  const std::string text =
      probe::contract_text(inference, origin, backend.info.execution == "hardware");
  if (options.out.empty()) {
    fmt::print("{}", text);
  } else {
    write_text(options.out, text);
  }
  return exit_status(Status::pass);
}

}  // namespace

Command probe_command() {
  return {"probe", "Works out how an FP8 GEMM kernel accumulates, and writes its contract",
          [](Arguments& arguments) {
            const auto options = std::make_shared<Options>();
            options->backends.declare(arguments);
            arguments.add("--dtype", options->dtype, "T",
                          "An FP8 format (default: the kernel's first)");
            arguments.add("--seed", options->seed, "Seeds the random dot products (default: 1)");
            arguments.add("--out", options->out, "FILE.toml",
                          "Where to write the contract (default: standard output)");
            return [options] { return run(*options); };
          }};
}

}  // namespace lastbit
