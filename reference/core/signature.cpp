#include "reference/core/signature.hpp"

#include <fmt/format.h>

#include "reference/core/slices.hpp"

namespace lastbit {
namespace {

struct Word {
  std::string_view name;
  bool starred;
  bool may_be_one;
};

std::vector<Word> words_of(std::string_view axes) {
  std::vector<Word> words;
  while (!axes.empty()) {
    const std::string_view word = axes.substr(0, axes.find(' '));
    axes.remove_prefix(std::min(word.size() + 1, axes.size()));
    const bool starred = word.starts_with('*');
    words.push_back(
        {word.substr(0, word.find('|')).substr(starred ? 1 : 0), starred, word.ends_with("|1")});
  }
  return words;
}

void require_type(std::string_view name, const Tensor& tensor, const std::vector<DType>& allowed) {
  if (std::ranges::count(allowed, tensor.dtype()) > 0) return;
  std::string wanted = "be";
  for (const DType& type : allowed)
    wanted += fmt::format("{}{}",
                          &type == &allowed.front()  ? " "
                          : &type == &allowed.back() ? " or "
                                                     : ", ",
                          name_of(type));
  if (allowed == types::floats()) wanted = "have a float format";
  if (allowed == types::fp8()) wanted = "have an FP8 format";
  reject("tensor '{}' must {}, not {}", name, wanted, name_of(tensor.dtype()));
}

class Binder {
 public:
  Binder(const Signature& signature, const NamedInputs& given, Index place)
      : signature_(signature), given_(given) {
    for (const InputSpec& spec : signature.inputs) {
      const Tensor* tensor = find(spec.name);
      if (tensor == nullptr && !spec.optional) reject("tensor '{}' is missing", spec.name);
      if (tensor != nullptr)
        require_type(spec.name, *tensor,
                     spec.type_of.empty() ? spec.types : std::vector{find(spec.type_of)->dtype()});
    }
    list_axes(place);
  }

  BoundAxes finish() && {
    for (const InputSpec& spec : signature_.inputs)
      if (const Tensor* tensor = find(spec.name)) {
        bound_.tensors[spec.name] =
            spec.broadcasts ? bind_broadcast(spec, *tensor) : bind_exactly(spec, *tensor);
        check_values(spec, *tensor);
      }
    for (std::size_t axis = 0; axis < bound_.axes.size(); ++axis) check_length(axis);
    for (const ResultSpec& spec : signature_.outputs) {
      bound_.tensors[spec.name] = axes_of(words_of(spec.axes));
      element_count(bound_.shape_of(spec.name));
    }
    return std::move(bound_);
  }

 private:
  static constexpr Index unknown = -1;

  const Tensor* find(std::string_view name) const {
    const auto found = given_.find(name);
    return found == given_.end() ? nullptr : found->second;
  }

  // The first input decides how many axes a starred name stands for.
  void list_axes(Index place) {
    const Tensor& first = *find(signature_.inputs.front().name);
    const std::vector<Word> words = words_of(signature_.inputs.front().axes);
    const bool placed = !signature_.placed_by.empty();
    const int position = placed ? Slices(first.shape(), place).axis : 0;
    const Index starred = std::max<Index>(first.rank() - (std::ssize(words) - 1), 0);
    for (const AxisSpec& spec : signature_.axes) {
      const auto word = std::ranges::find(words, spec.name, &Word::name);
      bound_.axes.insert(bound_.axes.end(), word != words.end() && word->starred ? starred : 1,
                         {&spec, unknown});
    }
    if (const auto end = bound_.axes.end(); placed)
      std::rotate(end - 1 - starred + position, end - 1, end);
    sources_.resize(bound_.axes.size());
  }

  std::vector<int> axes_of(const std::vector<Word>& words) const {
    std::vector<int> axes;
    for (const Word& word : words)
      for (int axis = 0; axis < std::ssize(bound_.axes); ++axis)
        if (bound_.axes[axis].spec->name == word.name) axes.push_back(axis);
    if (!signature_.placed_by.empty()) std::ranges::sort(axes);
    return axes;
  }

  Shape shape_of(const std::vector<int>& axes) const {
    Shape shape;
    for (const int axis : axes) shape.push_back(bound_.axes[axis].extent);
    return shape;
  }

  std::vector<int> bind_broadcast(const InputSpec& spec, const Tensor& tensor) const {
    std::vector<int> axes = axes_of(words_of(spec.axes));
    const Shape whole = shape_of(axes);
    bool fits = tensor.rank() <= std::ssize(axes);
    if (fits) axes.erase(axes.begin(), axes.end() - tensor.rank());
    for (int i = 0; fits && i < tensor.rank(); ++i)
      if (tensor.extent(i) != bound_.axes[axes[i]].extent) {
        fits = tensor.extent(i) == 1;
        axes[i] = BoundAxes::broadcast;
      }
    if (!fits)
      reject("tensor '{}' has shape {}, which does not broadcast to {} = {}", spec.name,
             to_string(tensor.shape()), describe_axes(spec.axes), to_string(whole));
    return axes;
  }

  // For a tensor whose every length the earlier ones have fixed.
  std::vector<int> bind_known(const InputSpec& spec, const Tensor& tensor) const {
    const std::vector<Word> words = words_of(spec.axes);
    std::vector<int> axes = axes_of(words);
    const Shape whole = shape_of(axes);
    if (tensor.shape() == whole) return axes;
    if (std::ranges::any_of(words, &Word::starred))
      reject("tensors '{}' {} and '{}' {} must have the same shape", signature_.inputs[0].name,
             to_string(whole), spec.name, to_string(tensor.shape()));
    Shape single = whole;
    for (std::size_t i = 0; i < words.size(); ++i)
      if (words[i].may_be_one) {
        single[i] = 1;
        axes[i] = BoundAxes::broadcast;
      }
    if (tensor.shape() != single)
      reject("tensor '{}' must have shape {}{}, not {}", spec.name, to_string(whole),
             single == whole ? "" : " or " + to_string(single), to_string(tensor.shape()));
    return axes;
  }

  std::vector<int> bind_exactly(const InputSpec& spec, const Tensor& tensor) {
    std::vector<int> axes = axes_of(words_of(spec.axes));
    if (&spec != &signature_.inputs.front() && std::ranges::count(shape_of(axes), unknown) == 0)
      return bind_known(spec, tensor);
    if (tensor.rank() != std::ssize(axes))
      reject("tensor '{}' must have rank {}, as {}, but has shape {}", spec.name, axes.size(),
             describe_axes(spec.axes), to_string(tensor.shape()));
    for (int i = 0; i < tensor.rank(); ++i) {
      BoundAxes::Axis& axis = bound_.axes[axes[i]];
      std::string_view& source = sources_[axes[i]];
      if (axis.extent == unknown) {
        axis.extent = tensor.extent(i);
        source = spec.name;
      } else if (axis.extent != tensor.extent(i)) {
        reject("tensors '{}' {} and '{}' {} disagree on {}", source,
               to_string(find(source)->shape()), spec.name, to_string(tensor.shape()),
               axis.spec->name);
      }
    }
    return axes;
  }

  void check_length(std::size_t position) const {
    const auto& [spec, extent] = bound_.axes[position];
    const std::string_view source = sources_[position];
    if (extent < spec->least)
      reject("tensor '{}' has shape {}, but {} must be at least {}", source,
             to_string(find(source)->shape()), spec->name, spec->least);
    if (spec->multiple_of.empty()) return;
    const int other = bound_.find(spec->multiple_of);
    const Index divisor = bound_.axes[other].extent;
    if (divisor == 0 ? extent != 0 : extent % divisor != 0)
      reject("the {0} {1} of tensor '{2}' do not divide the {3} {1} of tensor '{4}'", divisor,
             spec->noun, sources_[other], extent, source);
  }

  void check_values(const InputSpec& spec, const Tensor& tensor) const {
    for (Index i = 0; spec.range && i < tensor.size(); ++i)
      if (const auto [low, high] = *spec.range; !(tensor.at(i) >= low && tensor.at(i) <= high))
        reject("{}[{}] is {}, outside [{}, {}]", spec.name, i, tensor.at(i), low, high);
    if (spec.counts.empty()) return;
    const Index limit = bound_.axes[bound_.find(spec.counts)].extent;
    for (Index i = 0; i < tensor.size(); ++i) {
      const auto count = tensor.dtype() == DType::i64 ? static_cast<Index>(tensor.bits(i))
                                                      : static_cast<Index>(tensor.at(i));
      if (count < 0 || count > limit)
        reject("{}[{}] is {}, outside [0, {}]", spec.name, i, count, limit);
    }
  }

  const Signature& signature_;
  const NamedInputs& given_;
  BoundAxes bound_;
  std::vector<std::string_view> sources_;  // the input that fixed each axis
};

}  // namespace

int BoundAxes::find(std::string_view name) const {
  return static_cast<int>(
      std::ranges::find(axes, name, [](const Axis& axis) { return axis.spec->name; }) -
      axes.begin());
}

Shape BoundAxes::shape_of(std::string_view output) const {
  Shape shape;
  for (const int axis : tensors.at(output)) shape.push_back(axes[axis].extent);
  return shape;
}

BoundAxes Signature::bind(const NamedInputs& given, Index place) const {
  return Binder(*this, given, place).finish();
}

const InputSpec* Signature::input(std::string_view name) const {
  const auto found = std::ranges::find(inputs, name, &InputSpec::name);
  return found == inputs.end() ? nullptr : &*found;
}

std::string describe_axes(std::string_view axes) {
  std::vector<std::string> names;
  for (const Word& word : words_of(axes))
    names.push_back(word.starred ? "..."
                                 : fmt::format("{}{}", word.name, word.may_be_one ? "|1" : ""));
  return fmt::format("[{}]", fmt::join(names, ","));
}

std::vector<std::string_view> axis_names(std::string_view axes) {
  std::vector<std::string_view> names;
  for (const Word& word : words_of(axes)) names.push_back(word.name);
  return names;
}

std::vector<DType> types::floats() {
  std::vector<DType> all;
  all.reserve(formats.size());
  for (const Format& format : formats) all.push_back(format.dtype);
  return all;
}

}  // namespace lastbit
