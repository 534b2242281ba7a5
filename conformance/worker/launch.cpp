#include "conformance/worker/launch.hpp"

#include <unistd.h>

#include <list>
#include <mutex>
#include <set>

#include "conformance/model/layout.hpp"
#include "conformance/operation/operation.hpp"
#include "conformance/operation/spread.hpp"
#include "conformance/worker/placement.hpp"

namespace lastbit {
namespace {

enum class Role : std::uint8_t { input, output };

struct Slot {
  std::string name;
  Role role;
  Placement placement;
  Placement::Image uploaded;
  std::unique_ptr<Handle> buffer;

  void* address(std::size_t byte) const { return static_cast<std::byte*>(buffer->get()) + byte; }
};

Tensor filled(DType dtype, const Shape& shape, std::uint64_t pattern) {
  Tensor tensor(dtype, shape);
  for (Index flat = 0; flat < tensor.size(); ++flat) tensor.set_bits(flat, pattern);
  return tensor;
}

// A format of one byte has no pattern to spare for "unwritten", so two runs use two fills.
std::uint64_t fill_of(DType dtype, bool second) {
  if (size_of(dtype) > 1) return poison_pattern(dtype);
  return (second ? 0xA5 : 0x5A) >> (8 - traits_of(dtype).bits);
}

// Scratch memory between two guards. It can be large, so the host never holds a copy of it.
class Workspace {
 public:
  Workspace(const lastbit_runtime& runtime, std::uint64_t bytes)
      : runtime_(runtime), bytes_(bytes), buffer_(Handle::buffer(runtime, bytes + 2 * guard)) {}

  std::byte* data() const { return static_cast<std::byte*>(buffer_.get()) + guard; }

  void poison() const {
    const Placement::Image filler(std::min<std::uint64_t>(bytes_ + 2 * guard, 1 << 22),
                                  std::byte{0xFF});
    for (std::uint64_t done = 0; done < bytes_ + 2 * guard; done += filler.size())
      checked("upload", runtime_.upload, data() - guard + done, filler.data(),
              std::min<std::uint64_t>(filler.size(), bytes_ + 2 * guard - done));
  }

  // Whether the guards were intact.
  bool close_intact() {
    Placement::Image guards(2 * guard);
    checked("download", runtime_.download, guards.data(), data() - guard, guard);
    checked("download", runtime_.download, guards.data() + guard, data() + bytes_, guard);
    buffer_.close();
    return std::ranges::count(guards, std::byte{0xFF}) == std::ssize(guards);
  }

 private:
  static constexpr std::uint64_t guard = 4096;
  const lastbit_runtime& runtime_;
  std::uint64_t bytes_;
  Handle buffer_;
};

// One kernel call: its description for the module, and the memory behind it.
class Call {
 public:
  Call(const Module& module, const Launch& launch, Layout layout, bool second_fill)
      : second_fill_(second_fill),
        module_(module),
        runtime_(module.runtime()),
        kernel_(module.kernel(launch.kernel)),
        output_specs_(outputs_of(launch.problem)) {
    if ((kernel_.flags & LASTBIT_KERNEL_WRITES_LSE) == 0)
      std::erase_if(output_specs_, [](const OutputSpec& spec) { return spec.optional; });
    if (layout == Layout::spread) spread_.emplace(launch.problem);
    const auto add = [&](const std::string& name, Role role, DType dtype, const Shape& shape) {
      slots_.push_back({name,
                        role,
                        {dtype, shape, layout_of(launch.problem, layout, name),
                         spread_ && spread_->tensors.contains(name) ? spread_->step : 1}});
    };
    for (const auto& [name, tensor] : launch.problem.inputs)
      add(name, Role::input, tensor.dtype(), tensor.shape());
    for (const OutputSpec& spec : output_specs_)
      add(spec.name, Role::output, spec.dtype, spec.shape);
    for (const auto& [name, value] : launch.problem.params) add_param(name, value);
    call_ = {.op = launch.problem.op.c_str(),
             .params = params_.data(),
             .param_count = static_cast<std::int32_t>(params_.size()),
             .seed = launch.seed,
             .kernel_data = kernel_.data,
             .report_nan = report_nan,
             .host = this};
    describe_tensors();
  }

  // Throws DeviceError if the kernel declines.
  void ask() const {
    if (kernel_.supports != nullptr) checked("supports", kernel_.supports, &call_);
  }

  // A lack of memory is no fault of a kernel's where lastbit has made the tensors huge.
  void allocate() {
    if (spread_) require_host_memory();
    try {
      allocate_buffers();
    } catch (const DeviceError& error) {
      if (!spread_ || error.status() != LASTBIT_OUT_OF_MEMORY) throw;
      throw DeviceError(LASTBIT_UNSUPPORTED, fmt::format("memory is lacking ({})", error.what()));
    }
  }

  void allocate_buffers() {
    call_.workspace_bytes =
        kernel_.workspace_bytes != nullptr ? kernel_.workspace_bytes(&call_) : 0;
    if (call_.workspace_bytes > std::uint64_t{1} << 40)
      throw DeviceError(LASTBIT_ERROR, fmt::format("the kernel asks for {} bytes of workspace",
                                                   call_.workspace_bytes));
    if (call_.workspace_bytes > 0)
      call_.workspace = workspace_.emplace(runtime_, call_.workspace_bytes).data();
    for (Slot& slot : slots_)
      slot.buffer.reset(new Handle(Handle::buffer(runtime_, slot.placement.buffer_bytes())));
    describe_tensors();
  }

  void upload(const Case& problem) {
    const Tensors renumbered = spread_ ? spread_->renumbered(problem) : Tensors();
    const Tensors& inputs = spread_ ? renumbered : problem.inputs;
    if (workspace_) workspace_->poison();
    for (Slot& slot : slots_) {
      if (slot.role == Role::input) {
        slot.uploaded = slot.placement.image_of(inputs.at(slot.name));
      } else {
        const OutputSpec& spec = *std::ranges::find(output_specs_, slot.name, &OutputSpec::name);
        slot.uploaded = slot.placement.image_of(
            filled(spec.dtype, spec.shape, fill_of(spec.dtype, second_fill_)));
      }
      for (const auto& [in_image, in_buffer, bytes] : slot.placement.transfers())
        checked("upload", runtime_.upload, slot.address(in_buffer), &slot.uploaded[in_image],
                bytes);
      if (slot.role != Role::input) slot.uploaded = Placement::Image();
    }
  }

  void run(void* stream) {
    call_.stream = stream;
    checked("the kernel", kernel_.run, &call_);
  }

  void collect(Execution& execution, EarlierOutputs& earlier) {
    execution.seen = {true, {nan_places_.begin(), nan_places_.end()}};
    earlier.look_again(runtime_, execution);
    if (workspace_ && !workspace_->close_intact())
      execution.seen.findings.push_back(
          {Kind::out_of_bounds, "the kernel wrote outside its workspace"});
    for (Slot& slot : slots_) {
      Placement::Image image(slot.placement.bytes());
      for (const auto& [in_image, in_buffer, bytes] : slot.placement.transfers())
        checked("download", runtime_.download, &image[in_image], slot.address(in_buffer), bytes);
      if (slot.role == Role::output) execution.outputs[slot.name] = slot.placement.tensor_in(image);
      if (slot.role == Role::output && !spread_)
        earlier.keep(slot.name, std::move(slot.buffer), image);
      else
        slot.buffer->close();
      if (slot.role == Role::input &&
          std::memcmp(image.data(), slot.uploaded.data(), image.size()) == 0)
        continue;
      if (const auto place = slot.placement.stray_write(std::move(image)))
        execution.seen.findings.push_back(
            {Kind::out_of_bounds, fmt::format("the kernel wrote {} of {}", *place, slot.name)});
      else if (slot.role == Role::input)
        execution.seen.findings.push_back(
            {Kind::out_of_bounds, "the kernel changed its input " + slot.name});
    }
  }

 private:
  // The host lends memory that it does not have, and a page costs nothing until it is written.
  void require_host_memory() const {
    std::size_t written = 0;
    for (const Slot& slot : slots_)
      written += slot.role == Role::output ? slot.placement.buffer_bytes() : 0;
    const auto memory = static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
    if (module_.device().device_type == LASTBIT_DEVICE_CPU && written > memory / 3)
      throw DeviceError(
          LASTBIT_UNSUPPORTED,
          fmt::format(
              "memory is lacking: its outputs would take {} MiB, over a third of the host's {}",
              written >> 20, memory >> 20));
  }

  static void report_nan(const lastbit_call* call, const char* place) {
    constexpr std::size_t most_places = 8;
    Call& self = *static_cast<Call*>(call->host);
    const std::scoped_lock lock(self.nan_mutex_);
    if (self.nan_places_.size() < most_places)
      self.nan_places_.insert(place != nullptr ? place : "an unknown place");
  }

  void add_param(const std::string& name, const ParamValue& value) {
    std::vector<double>& numbers = numbers_.emplace_back();
    std::visit(
        [&]<class T>(const T& held) {
          if constexpr (std::is_arithmetic_v<T>) numbers.push_back(static_cast<double>(held));
          if constexpr (std::is_same_v<T, std::vector<Index>>)
            numbers.assign(held.begin(), held.end());
        },
        value);
    const auto* text = std::get_if<std::string>(&value);
    params_.push_back({name.c_str(), text != nullptr ? text->c_str() : nullptr, numbers.data(),
                       static_cast<std::int32_t>(numbers.size())});
  }

  void describe_tensors() {
    inputs_.clear();
    outputs_.clear();
    for (const Slot& slot : slots_) {
      const lastbit_tensor tensor =
          slot.placement.describe(slot.buffer ? slot.buffer->get() : nullptr, module_.device());
      (slot.role == Role::input ? inputs_ : outputs_).push_back({slot.name.c_str(), tensor});
    }
    call_.inputs = inputs_.data();
    call_.input_count = static_cast<std::int32_t>(inputs_.size());
    call_.outputs = outputs_.data();
    call_.output_count = static_cast<std::int32_t>(outputs_.size());
  }

  bool second_fill_;
  const Module& module_;
  const lastbit_runtime& runtime_;
  const lastbit_kernel& kernel_;
  std::vector<OutputSpec> output_specs_;
  std::optional<Spread> spread_;
  std::list<Slot> slots_;
  std::optional<Workspace> workspace_;
  std::list<std::vector<double>> numbers_;
  std::vector<lastbit_param> params_;
  std::vector<lastbit_argument> inputs_;
  std::vector<lastbit_argument> outputs_;
  lastbit_call call_;
  std::mutex nan_mutex_;
  std::set<std::string> nan_places_;
};

void capture_and_replay(const lastbit_runtime& runtime, Call& call, void* stream,
                        const Launch& launch) {
  if (runtime.begin_capture == nullptr || runtime.end_capture == nullptr ||
      runtime.launch_graph == nullptr || runtime.destroy_graph == nullptr)
    throw DeviceError(LASTBIT_UNSUPPORTED, "the runtime has no graphs");
  call.upload(*launch.captured_on);
  checked("begin_capture", runtime.begin_capture, stream);
  call.run(stream);
  Handle graph("a graph", runtime.destroy_graph, runtime.end_capture, stream);
  checked("launch_graph", runtime.launch_graph, graph.get(), stream);
  checked("synchronize", runtime.synchronize, stream);
  call.upload(launch.problem);
  checked("launch_graph", runtime.launch_graph, graph.get(), stream);
  checked("synchronize", runtime.synchronize, stream);
  graph.close();
}

// The runs are queued back to back, so that the device need not wait for the host between them.
std::vector<double> time_runs(const lastbit_runtime& runtime, Call& call, void* stream, int runs) {
  if (runtime.create_event == nullptr || runtime.record_event == nullptr ||
      runtime.elapsed_ms == nullptr || runtime.destroy_event == nullptr)
    throw DeviceError(LASTBIT_UNSUPPORTED, "the runtime has no events");
  std::vector<std::unique_ptr<Handle>> events(runs + 1);
  for (auto& event : events) event.reset(new Handle(Handle::event(runtime)));
  for (const auto& event : events) {
    call.run(stream);
    checked("record_event", runtime.record_event, event->get(), stream);
  }
  checked("synchronize", runtime.synchronize, stream);
  std::vector<double> milliseconds;
  for (int run = 0; run < runs; ++run) {
    float elapsed = 0;
    checked("elapsed_ms", runtime.elapsed_ms, events[run]->get(), events[run + 1]->get(), &elapsed);
    milliseconds.push_back(elapsed);
  }
  for (const auto& event : events) event->close();
  return milliseconds;
}

Execution execute_once(Layout layout, bool second_fill, const Module& module, const Launch& launch,
                       EarlierOutputs& earlier) {
  const lastbit_runtime& runtime = module.runtime();
  Execution execution = {.layout = layout};
  Call call(module, launch, execution.layout, second_fill);
  call.ask();
  call.allocate();
  Handle stream = Handle::stream(runtime);
  if (launch.captured_on != nullptr) {
    capture_and_replay(runtime, call, stream.get(), launch);
  } else {
    call.upload(launch.problem);
    call.run(stream.get());
    checked("synchronize", runtime.synchronize, stream.get());
  }
  if (launch.timed_runs > 0)
    execution.milliseconds = time_runs(runtime, call, stream.get(), launch.timed_runs);
  call.collect(execution, earlier);
  stream.close();
  return execution;
}

Execution execute_in(Layout layout, const Module& module, const Launch& launch,
                     EarlierOutputs& earlier) {
  Execution first = execute_once(layout, false, module, launch, earlier);
  const auto is_narrow = [](const auto& output) { return size_of(output.second.dtype()) == 1; };
  if (launch.timed_runs > 0 || !first.seen.findings.empty() ||
      std::ranges::none_of(first.outputs, is_narrow))
    return first;
  const Execution second = execute_once(layout, true, module, launch, earlier);
  first.seen.findings = second.seen.findings;
  for (const auto& output : first.outputs) {
    const auto& [name, tensor] = output;
    const Tensor& other = second.outputs.at(name);
    for (Index flat = 0; is_narrow(output) && flat < tensor.size(); ++flat) {
      if (tensor.bits(flat) != fill_of(tensor.dtype(), false) ||
          other.bits(flat) != fill_of(tensor.dtype(), true))
        continue;
      first.seen.findings.push_back(
          {Kind::unwritten,
           fmt::format("{}{} was never written", name, to_string(unravel(flat, tensor.shape())))});
      break;
    }
  }
  return first;
}

}  // namespace

Execution execute(const Module& module, const Launch& launch, EarlierOutputs& earlier) {
  if (launch.problem.layout == Layout::spread)
    return execute_in(Layout::spread, module, launch, earlier);
  // A kernel that declines the case's own layout may still take the contiguous one.
  if (launch.problem.layout != Layout::contiguous &&
      (module.kernel(launch.kernel).flags & LASTBIT_KERNEL_STRIDED) != 0) {
    try {
      return execute_in(launch.problem.layout, module, launch, earlier);
    } catch (const DeviceError& error) {
      if (error.status() != LASTBIT_UNSUPPORTED) throw;
    }
  }
  return execute_in(Layout::contiguous, module, launch, earlier);
}

}  // namespace lastbit
