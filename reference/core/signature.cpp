#include "reference/core/signature.hpp"

#include <fmt/format.h>

#include <bit>
#include <charconv>

#include "reference/core/slices.hpp"

namespace lastbit {
namespace {

struct Word {
  std::string_view name;
  bool starred;
  bool may_be_one;
  bool optional;

  // Of a derived axis, which has one of the signs "+" and "/".
  std::string_view before(char sign) const { return name.substr(0, name.find(sign)); }
  std::string_view after(char sign) const {
    return name.substr(std::min(before(sign).size() + 1, name.size()));
  }
};

constexpr AxisSpec derived_axis = {"", AxisRole::derived};
// A block that covers any axis.
constexpr Index whole_axis = Index{1} << 41;

Index count_blocks(Index length, Index block) {
  return block == whole_axis ? 1 : (length + block - 1) / block;
}

// The power of two that cuts `length` into `count` blocks, or 0. One block covers the axis.
Index block_for(Index length, Index count) {
  if (count <= 1) return count == 1 ? whole_axis : length == 0 ? 1 : 0;
  const auto block = static_cast<Index>(std::bit_ceil<std::uint64_t>(count_blocks(length, count)));
  return count_blocks(length, block) == count ? block : 0;
}

std::vector<Word> words_of(std::string_view axes) {
  std::vector<Word> words;
  while (!axes.empty()) {
    const std::string_view word = axes.substr(0, axes.find(' '));
    axes.remove_prefix(std::min(word.size() + 1, axes.size()));
    const bool starred = word.starts_with('*');
    words.push_back({word.substr(0, word.find_first_of("|?")).substr(starred ? 1 : 0), starred,
                     word.ends_with("|1"), word.ends_with('?')});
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
  Binder(const Signature& signature, const NamedInputs& given, Index place,
         const BlockSizes& blocks, const GivenLengths& lengths)
      : signature_(signature), given_(given), blocks_(blocks), lengths_(lengths) {
    for (const InputSpec& spec : signature.inputs) {
      const Tensor* tensor = find(spec.name);
      if (tensor == nullptr && !spec.optional) reject("tensor '{}' is missing", spec.name);
      if (tensor == nullptr) continue;
      require_type(spec.name, *tensor,
                   spec.type_of.empty() ? spec.types : std::vector{find(spec.type_of)->dtype()});
      require_packable(spec.name, tensor->dtype(), tensor->shape());
      if (!spec.needs.empty() && find(spec.needs) == nullptr)
        reject("tensor '{}' is missing; '{}' needs it", spec.needs, spec.name);
    }
    list_axes(place);
  }

  BoundAxes finish() && {
    for (const InputSpec& spec : signature_.inputs)
      if (const Tensor* tensor = find(spec.name)) {
        bound_.tensors[spec.name] =
            spec.broadcasts ? bind_broadcast(spec, *tensor) : bind_exactly(spec, *tensor);
      }
    for (const InputSpec& spec : signature_.inputs)
      if (const Tensor* tensor = find(spec.name)) check_values(spec, *tensor);
    for (std::size_t axis = 0; axis < sources_.size(); ++axis) {
      if (!bound_.axes[axis].spec->set_by.empty()) set_length(bound_.axes[axis]);
      check_length(axis);
    }
    for (const ResultSpec& spec : signature_.outputs) {
      if (!spec.needs.empty() && find(spec.needs) == nullptr) continue;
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
      const Index count = word == words.end() ? 1
                          : word->starred     ? starred
                          : word->optional    ? std::min<Index>(starred, 1)
                                              : 1;
      bound_.axes.insert(bound_.axes.end(), count, {&spec, unknown});
    }
    if (const auto end = bound_.axes.end(); placed)
      std::rotate(end - 1 - starred + position, end - 1, end);
    sources_.resize(bound_.axes.size());
  }

  // `side` is 0 for a tensor's first axis of blocks, and 1 for its second. The length stays unknown
  // where only the tensor itself can tell it.
  BoundAxes::Axis derive(const Word& word, int side) const {
    if (Index length = 0;
        std::from_chars(word.name.begin(), word.name.end(), length).ec == std::errc())
      return {&derived_axis, length};
    const bool adds = word.after('+') == "1";
    const std::string_view divisor = word.after('/');
    if (!adds && divisor.empty()) return {&derived_axis, unknown};
    const int of = bound_.find(word.before(adds ? '+' : '/'));
    const Index length = bound_.axes[of].extent;
    if (adds) return {&derived_axis, length == unknown ? unknown : length + 1, of, 1, 1};
    if (divisor == "2") {
      if (length % 2 != 0)
        reject("tensor '{}' has shape {}, but {} must be even", sources_[of],
               to_string(find(sources_[of])->shape()), word.before('/'));
      return {&derived_axis, length / 2, of, 2};
    }
    const auto given = blocks_.find(divisor);
    if (given == blocks_.end()) return {&derived_axis, unknown, of};
    const Index size = given->second.at(side);
    if (size < 1 && size != -1)
      reject("parameter '{}' must have sizes that are positive, or -1 for a whole axis", divisor);
    const Index block = size == -1 ? whole_axis : std::min(size, whole_axis - 1);
    return {&derived_axis, count_blocks(length, block), of, block};
  }

  std::vector<int> axes_of(const std::vector<Word>& words) {
    std::vector<int> axes;
    int side = 0;
    for (const Word& word : words) {
      for (int axis = 0; axis < std::ssize(bound_.axes); ++axis)
        if (bound_.axes[axis].spec->name == word.name) axes.push_back(axis);
      if (std::ranges::count(signature_.axes, word.name, &AxisSpec::name) > 0) continue;
      axes.push_back(static_cast<int>(bound_.axes.size()));
      bound_.axes.push_back(derive(word, side++));
    }
    if (!signature_.placed_by.empty()) std::ranges::sort(axes);
    return axes;
  }

  Shape shape_of(const std::vector<int>& axes) const {
    Shape shape;
    for (const int axis : axes) shape.push_back(bound_.axes[axis].extent);
    return shape;
  }

  std::vector<int> bind_broadcast(const InputSpec& spec, const Tensor& tensor) {
    std::vector<int> axes = axes_of(words_of(spec.axes));
    if (Index& last = bound_.axes[axes.back()].extent; last == unknown)
      last = tensor.rank() == 0 ? 1 : tensor.extent(-1);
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
  std::vector<int> bind_known(const InputSpec& spec, const Tensor& tensor,
                              std::vector<int> axes) const {
    const std::vector<Word> words = words_of(spec.axes);
    const Shape whole = shape_of(axes);
    if (tensor.shape() == whole) return axes;
    if (std::ranges::any_of(words, &Word::starred) && spec.axes == signature_.inputs[0].axes)
      reject("tensors '{}' {} and '{}' {} must have the same shape", signature_.inputs[0].name,
             to_string(whole), spec.name, to_string(tensor.shape()));
    Shape single = whole;
    for (std::size_t i = 0; i < words.size(); ++i)
      if (words[i].may_be_one) {
        single[i] = 1;
        axes[i] = BoundAxes::broadcast;
      }
    if (tensor.shape() != single)
      reject("tensor '{}' must have shape {}{}, not {}{}", spec.name, to_string(whole),
             single == whole ? "" : " or " + to_string(single), to_string(tensor.shape()),
             blocks_.contains(words.back().after('/'))
                 ? fmt::format(", to fit the parameter '{}'", words.back().after('/'))
                 : "");
    return axes;
  }

  void infer_block(const InputSpec& spec, const Tensor& tensor, BoundAxes::Axis& axis) const {
    const BoundAxes::Axis& whole = bound_.axes[axis.of];
    axis.block = block_for(whole.extent, axis.extent);
    if (axis.block == 0)
      reject(
          "tensor '{}' has shape {}, but no power of two cuts {} = {} into {} blocks; for blocks "
          "of another size, set the parameter '{}'",
          spec.name, to_string(tensor.shape()), whole.spec->name, whole.extent, axis.extent,
          words_of(spec.axes).back().after('/'));
  }

  std::vector<int> bind_exactly(const InputSpec& spec, const Tensor& tensor) {
    std::vector<int> axes = axes_of(words_of(spec.axes));
    if (&spec != &signature_.inputs.front() && std::ranges::count(shape_of(axes), unknown) == 0)
      return bind_known(spec, tensor, axes);
    if (tensor.rank() != std::ssize(axes))
      reject("tensor '{}' must have rank {}, as {}, but has shape {}", spec.name, axes.size(),
             describe_axes(spec.axes), to_string(tensor.shape()));
    for (int i = 0; i < tensor.rank(); ++i) {
      BoundAxes::Axis& axis = bound_.axes[axes[i]];
      if (axis.spec == &derived_axis) {
        axis.extent = tensor.extent(i);
        if (axis.extra > axis.extent)
          reject("tensor '{}' is empty, but offsets start with a 0", spec.name);
        if (axis.extra > 0) {
          bound_.axes[axis.of].extent = axis.extent - axis.extra;
          sources_[axis.of] = spec.name;
        } else if (axis.of >= 0) {
          infer_block(spec, tensor, axis);
        }
        continue;
      }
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
    const AxisSpec* spec = bound_.axes[position].spec;
    const Index extent = bound_.axes[position].extent;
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

  void set_length(BoundAxes::Axis& axis) const {
    if (const auto given = lengths_.find(axis.spec->set_by); given != lengths_.end()) {
      if (given->second < 0 || given->second > INT32_MAX)
        reject("parameter '{}' must be from 0 to 2^31 - 1, not {}", given->first, given->second);
      axis.extent = given->second;
      return;
    }
    const Tensor& offsets =
        *find(std::ranges::find(signature_.inputs, true, &InputSpec::divides)->name);
    axis.extent = 0;
    for (Index i = 1; i < offsets.size(); ++i)
      axis.extent = std::max(axis.extent, offsets.index_at(i) - offsets.index_at(i - 1));
  }

  void check_indices(const InputSpec& spec, const Tensor& tensor) const {
    const Index limit = bound_.axes[bound_.find(spec.indexes)].extent;
    for (Index i = 0; i < tensor.size(); ++i)
      if (const Index index = tensor.index_at(i); index < -1 || index >= limit)
        reject("{}[{}] is {}, which is outside [0, {}) and is not -1", spec.name, i, index, limit);
  }

  void check_values(const InputSpec& spec, const Tensor& tensor) {
    if (spec.may_skip) check_indices(spec, tensor);
    for (Index i = 0; spec.range && i < tensor.size(); ++i)
      if (const auto [low, high] = *spec.range; !(tensor.at(i) >= low && tensor.at(i) <= high))
        reject("{}[{}] is {}, outside [{}, {}]", spec.name, i, tensor.at(i), low, high);
    if (spec.counts.empty()) return;
    Index& length = bound_.axes[bound_.find(spec.counts)].extent;
    const Index limit = length == unknown ? whole_axis / 2 : length;
    for (Index i = 0; i < tensor.size(); ++i) {
      const Index count = tensor.index_at(i);
      if (count < 0 || count > limit)
        reject("{}[{}] is {}, outside [0, {}]", spec.name, i, count, limit);
      if (spec.offsets && i == 0 && count != 0)
        reject("{}[0] is {}, but offsets start at 0", spec.name, count);
      if (spec.offsets && i > 0 && count < tensor.index_at(i - 1))
        reject("{}[{}] is {}, after {}, but offsets may not fall", spec.name, i, count,
               tensor.index_at(i - 1));
    }
    if (!spec.divides) return;
    const Index last = tensor.index_at(tensor.size() - 1);
    if (length == unknown) length = last;
    if (last != length)
      reject("{}[{}] is {}, but offsets end at the length that they divide, {} = {}", spec.name,
             tensor.size() - 1, last, spec.counts, length);
  }

  const Signature& signature_;
  const NamedInputs& given_;
  const BlockSizes& blocks_;
  const GivenLengths& lengths_;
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

std::array<Index, 2> BoundAxes::blocks_of(std::string_view tensor) const {
  const std::vector<int>& own = tensors.at(tensor);
  return {axes[own.end()[-2]].block, axes[own.back()].block};
}

BoundAxes Signature::bind(const NamedInputs& given, Index place, const BlockSizes& blocks) const {
  return bind(given, place, blocks, {});
}

BoundAxes Signature::bind(const NamedInputs& given, Index place, const BlockSizes& blocks,
                          const GivenLengths& lengths) const {
  return Binder(*this, given, place, blocks, lengths).finish();
}

const InputSpec* Signature::input(std::string_view name) const {
  const auto found = std::ranges::find(inputs, name, &InputSpec::name);
  return found == inputs.end() ? nullptr : &*found;
}

std::string describe_axes(std::string_view axes) {
  std::vector<std::string> names;
  for (const Word& word : words_of(axes))
    names.push_back(word.starred ? "..."
                                 : fmt::format("{}{}", word.name,
                                               word.may_be_one ? "|1"
                                               : word.optional ? "?"
                                                               : ""));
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
