// Kernels for embedding bags, their gradients and their fused updates.
#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <random>
#include <span>
#include <string_view>
#include <vector>

#include "device/catalogue/blind/rows.hpp"
#include "device/catalogue/blind/variant.hpp"

namespace lastbit::blind {
namespace {

enum class Way {
  // These are sound.
  in_order,
  reversed,
  chunks,
  fused,
  // These are sound only under a contract that allows them.
  stochastic,
  dequantized,
  // Each of these is one mistake in the forward pass.
  pruned_not_counted,
  pruned_reads_row_zero,
  last_empty_bags,
  length_in_table_format,
  length_in_16_bits,
  chunks_in_output_format,
  columns_past_1024,
  unweighted_biases,
  repeat_keeps_weight,
  signed_32_bit_offset,
  offset_in_32_bit_bytes,
  index_in_f32,
  // Each of these is one mistake in the backward pass.
  race_in_bag,
  long_run_tail,
  atomics_in_table_format,
  sort_bit_short,
  bag_after_empty,
  pruned_dweights_unwritten,
  dweights_without_mean,
  // Each of these is one mistake in the update.
  step_for_each_chunk,
  eps_inside_root,
  mean_over_padding,
  gradient_in_table_format,
  short_noise,
  momentum_of_first_256,
};

using Integers = std::vector<int64_t>;

Integers integers(const lastbit_call& call, const char* name) {
  const std::vector<double> values = decoded<double>(call, name);
  return {values.begin(), values.end()};
}

// What the three operations share. Rows are read from the table only as entries name them.
struct Bags {
  Bags(const lastbit_call& of, Way chosen) : call(of), way(chosen) {}

  int64_t length(int64_t bag) const { return offsets[bag + 1] - offsets[bag]; }

  float weight(int64_t entry) const { return weights.empty() ? 1 : weights[entry]; }

  void read(const lastbit_tensor& tensor, int64_t at, float* to) const {
    Address address = way == Way::signed_32_bit_offset ? Address::signed_elements : Address::wide;
    if (way == Way::offset_in_32_bit_bytes) address = Address::unsigned_bytes;
    load_line(tensor, at * tensor.strides[0], to, address);
  }

  void write(const lastbit_tensor& tensor, int64_t at, const Floats& from, int64_t count) {
    wide.assign(from.begin(), from.end());
    store_run(tensor, at * tensor.strides[0], tensor.strides[1], count, wide.data());
  }

  static void narrow(lastbit_dtype dtype, Floats& values) {
    for (float& x : values) x = round_if_16_bit(dtype, x);
  }

  // Adds the part to the sum, and clears it.
  void promote() {
    add_scaled(sum.data(), 1.0F, part.data(), pitch);
    std::fill(part.begin(), part.end(), 0.0F);
  }

  const lastbit_call& call;
  Way way;
  const lastbit_tensor& table = tensor_of(call, "table");
  Integers indices = integers(call, "indices");
  Integers offsets = integers(call, "offsets");
  Floats weights = decoded(call, "weights");
  bool is_mean = text_of(call, "mode") == "mean";
  int64_t bags = std::ssize(offsets) - 1;
  int64_t width = table.shape[1];
  int64_t pitch = padded(width);
  Floats row = Floats(pitch);
  Floats part = Floats(pitch);
  Floats sum = Floats(pitch);
  std::vector<double> wide;
};

class Forward : Bags {
 public:
  using Bags::Bags;

  void run() {
    for (int64_t bag = 0; bag < bags; ++bag) {
      if (way == Way::last_empty_bags && offsets[bag] == offsets[bags]) break;
      way == Way::fused ? pool_fused(bag) : pool(bag);
      write(y_, bag, sum, way == Way::columns_past_1024 ? std::min<int64_t>(width, 1024) : width);
    }
  }

 private:
  float divisor(int64_t bag, int64_t count) const {
    if (!is_mean) return 1;
    if (way == Way::pruned_not_counted)
      count -= std::count(indices.data() + offsets[bag], indices.data() + offsets[bag + 1], -1);
    const float size = std::max<int64_t>(count, 1);
    return way == Way::length_in_table_format ? round_if_16_bit(table.dtype, size) : size;
  }

  static float of_row(const lastbit_tensor* tensor, int64_t index, float absent) {
    return tensor == nullptr ? absent : load(*tensor, index * tensor->strides[0]);
  }

  // Loads an entry's row, and returns the bias that is still to be added to it.
  float load_entry(int64_t index) {
    if (way == Way::index_in_f32)
      index = std::min(static_cast<int64_t>(static_cast<float>(index)), table.shape[0] - 1);
    read(table, index, row.data());
    if (scales_ == nullptr) return 0;
    const float scale = of_row(scales_, index, 1);
    const float bias = of_row(biases_, index, 0);
    const bool is_apart = way == Way::reversed || way == Way::unweighted_biases;
    for (float& x : std::span(row.data(), width)) x = is_apart ? x * scale : x * scale + bias;
    if (way == Way::dequantized) narrow(f16_dtype, row);
    return is_apart ? bias : 0;
  }

  // Folds each weight into its row's scale and bias, and multiplies by the length's reciprocal.
  void pool_fused(int64_t bag) {
    std::fill(sum.begin(), sum.end(), 0.0F);
    for (int64_t entry = offsets[bag]; entry < offsets[bag + 1]; ++entry) {
      const int64_t index = indices[entry];
      if (index < 0) continue;
      read(table, index, row.data());
      const float scale = weight(entry) * of_row(scales_, index, 1);
      const float bias = biases_ == nullptr ? 0 : weight(entry) * of_row(biases_, index, 0);
      for (int64_t d = 0; d < width; ++d) sum[d] = std::fma(scale, row[d], sum[d] + bias);
    }
    const float reciprocal = 1 / divisor(bag, length(bag));
    for (float& x : sum) x *= reciprocal;
  }

  void pool(int64_t bag) {
    const int64_t count = way == Way::length_in_16_bits ? length(bag) & 0xffff : length(bag);
    const float size = divisor(bag, count);
    const bool has_chunks = way == Way::chunks || way == Way::chunks_in_output_format;
    std::fill(sum.begin(), sum.end(), 0.0F);
    float biases = 0;
    float factor = 0;
    for (int64_t step = 0; step < count; ++step) {
      if (has_chunks && step > 0 && step % 64 == 0) {
        promote();
        if (way == Way::chunks_in_output_format) narrow(y_.dtype, sum);
      }
      const int64_t entry = offsets[bag] + (way == Way::reversed ? count - 1 - step : step);
      const int64_t index = indices[entry];
      if (index < 0 && (way != Way::pruned_reads_row_zero || table.shape[0] == 0)) continue;
      if (way != Way::repeat_keeps_weight || step == 0 || indices[entry - 1] != index)
        factor = index < 0 ? 0 : weight(entry) / (way == Way::chunks ? size : 1);
      const float bias = load_entry(std::max<int64_t>(index, 0));
      if (scales_ != nullptr) biases += way == Way::reversed ? factor * bias : bias;
      add_scaled(part.data(), factor, row.data(), pitch);
    }
    promote();
    for (float& x : sum) x = (x + biases) / (way == Way::chunks ? 1 : size);
  }

  const lastbit_tensor& y_ = tensor_of(call, "y");
  const lastbit_tensor* scales_ = lastbit_find_tensor(&call, "table_scale");
  const lastbit_tensor* biases_ = lastbit_find_tensor(&call, "table_bias");
};

// Sorts the entries by their rows, and adds up each run of one row.
class Backward : Bags {
 public:
  Backward(const lastbit_call& of, Way chosen) : Bags(of, chosen) {
    for (int64_t bag = 0, filled = 0; bag < bags; ++bag) {
      if (length(bag) == 0) continue;
      std::fill_n(&owners_[offsets[bag]], length(bag), way == Way::bag_after_empty ? filled : bag);
      ++filled;
      const std::span dy(dy_.data() + bag * pitch, width);
      read(dy_tensor_, bag, dy.data());
      if (!is_mean || way == Way::reversed) continue;
      for (float& x : dy) {
        x /= length(bag);
        if (way == Way::chunks) x = round_if_16_bit(dy_tensor_.dtype, x);
      }
    }
  }

  void differentiate() {
    const lastbit_tensor& dtable = tensor_of(call, "dtable");
    for (int64_t at = 0; at < table.shape[0]; ++at) write(dtable, at, sum, width);
    for_each_run([&](int64_t index) { write(dtable, index, sum, width); });
    const lastbit_tensor* dweights = lastbit_find_tensor(&call, "dweights");
    for (int64_t entry = 0; dweights != nullptr && entry < std::ssize(indices); ++entry) {
      float product = 0;
      if (indices[entry] >= 0) {
        read(table, indices[entry], row.data());
        product = dot(dy_.data() + owners_[entry] * pitch, row.data(), pitch) / late_size(entry);
        if (way == Way::dweights_without_mean && is_mean) product *= length(owners_[entry]);
      } else if (way == Way::pruned_dweights_unwritten) {
        continue;
      }
      store(*dweights, entry * dweights->strides[0], product);
    }
  }

  void update() {
    const lastbit_tensor& new_table = tensor_of(call, "new_table");
    const lastbit_tensor* momenta = lastbit_find_tensor(&call, "new_momentum");
    copy(table, new_table);
    if (momenta != nullptr) copy(tensor_of(call, "momentum"), *momenta);
    const float rate = number_of(call, "learning_rate");
    const float eps = number_of(call, "eps");
    std::mt19937 random(call.seed);
    for_each_run([&](int64_t index) {
      if (way == Way::gradient_in_table_format) narrow(table.dtype, sum);
      const float root = momenta == nullptr ? 1 : advance(*momenta, index, eps);
      read(new_table, index, row.data());
      for (int64_t d = 0; d < width; ++d) {
        row[d] -= way == Way::chunks ? rate / root * sum[d] : rate * (sum[d] / root);
        if (way == Way::stochastic) row[d] = dithered(row[d], random() * 0x1p-32);
        if (way == Way::short_noise) row[d] = dithered(row[d], random() * 0x1p-33);
      }
      write(new_table, index, row, width);
    });
  }

 private:
  // Copies bits, so that a NaN keeps its payload.
  static void copy(const lastbit_tensor& from, const lastbit_tensor& to) {
    const int64_t size = from.dtype.bits / 8;
    const int last = from.ndim - 1;
    const int64_t columns = last == 0 ? 1 : from.shape[1];
    const int64_t run = from.strides[last] == 1 && to.strides[last] == 1 ? columns : 1;
    for (int64_t at = 0; at < from.shape[0]; ++at) {
      for (int64_t d = 0; d < columns; d += run) {
        const auto address = [&](const lastbit_tensor& tensor) {
          return static_cast<char*>(tensor.data) +
                 (at * tensor.strides[0] + d * tensor.strides[last]) * size;
        };
        std::memcpy(address(to), address(from), run * size);
      }
    }
  }

  // Adds a share of the table's last place to the magnitude, and truncates.
  float dithered(float x, double noise) const {
    if (table.dtype.bits != 16 || x == 0 || !std::isfinite(x)) return x;
    const bool is_f16 = table.dtype.code == LASTBIT_CODE_FLOAT;
    const int place =
        is_f16 ? std::max(std::ilogb(x), -14) - 10 : std::max(std::ilogb(x), -126) - 7;
    const double units = std::floor(std::ldexp(std::abs(double{x}), -place) + noise);
    return std::copysign(std::ldexp(units, place), x);
  }

  // Stores a row's new momentum, and returns the divisor of its step.
  float advance(const lastbit_tensor& momenta, int64_t index, float eps) {
    std::fill(sum.begin() + width, sum.end(), 0.0F);
    const int64_t seen = way == Way::momentum_of_first_256 ? std::min<int64_t>(pitch, 256) : pitch;
    const int64_t count = way == Way::mean_over_padding ? ceil_div(width, 4) * 4 : width;
    const float momentum = static_cast<float>(load(momenta, index * momenta.strides[0])) +
                           dot(sum.data(), sum.data(), seen) / std::max<int64_t>(count, 1);
    store(momenta, index * momenta.strides[0], momentum);
    return way == Way::eps_inside_root ? std::sqrt(momentum + eps) : std::sqrt(momentum) + eps;
  }

  // The length by which an entry's dy has not been divided yet.
  float late_size(int64_t entry) const {
    return is_mean && way == Way::reversed ? length(owners_[entry]) : 1;
  }

  void add_run(std::span<const int64_t> run) {
    std::fill(sum.begin(), sum.end(), 0.0F);
    if (way == Way::long_run_tail && run.size() > 1024) run = run.first(run.size() / 1024 * 1024);
    for (size_t step = 0; step < run.size(); ++step) {
      const int64_t entry = run[way == Way::reversed ? run.size() - 1 - step : step];
      if (way == Way::race_in_bag && step > 0 && owners_[run[step - 1]] == owners_[entry] &&
          run[step - 1] / 32 == entry / 32)
        continue;
      add_scaled(part.data(), weight(entry) / late_size(entry), dy_.data() + owners_[entry] * pitch,
                 pitch);
      if (way == Way::atomics_in_table_format) narrow(table.dtype, part);
      if (way == Way::chunks && step % 32 == 31) promote();
    }
    promote();
  }

  // Calls `use` with each run's row, once its gradient is in `sum`.
  template <class Use>
  void for_each_run(Use use) {
    Integers order;
    for (int64_t entry = 0; entry < std::ssize(indices); ++entry)
      if (indices[entry] >= 0) order.push_back(entry);
    const uint64_t bits =
        way == Way::sort_bit_short ? std::bit_floor<uint64_t>(table.shape[0]) - 1 : ~uint64_t{0};
    std::stable_sort(order.begin(), order.end(), [&](int64_t a, int64_t b) {
      return (indices[a] & bits) < (indices[b] & bits);
    });
    const size_t longest = way == Way::step_for_each_chunk ? 1024 : order.size();
    for (size_t first = 0, end = 0; first < order.size(); first = end) {
      const int64_t index = indices[order[first]];
      while (end < order.size() && end - first < longest && indices[order[end]] == index) ++end;
      add_run(std::span(order).subspan(first, end - first));
      use(index);
    }
  }

  const lastbit_tensor& dy_tensor_ = tensor_of(call, "dy");
  Floats dy_ = Floats(bags * pitch);
  Integers owners_ = Integers(indices.size());
};

constexpr const char* bag = "embedding_bag";
constexpr const char* backward = "embedding_bag_backward";
constexpr const char* update = "embedding_bag_update";

void compute(const lastbit_call& call, Way way) {
  const std::string_view op = call.op;
  if (op == bag) {
    Forward(call, way).run();
  } else if (op == backward) {
    Backward(call, way).differentiate();
  } else {
    Backward(call, way).update();
  }
}

constexpr const char* all = activation_formats;
constexpr const char* any_table = "f32 f16 bf16 u8";
constexpr const char* stochastic_rounding =
    "format = 1\nname = \"stochastic\"\n[embedding]\nupdate_rounding = \"stochastic\"\n";

constexpr Variant<Way> variants[] = {
    {bag, "sound/bag-in-order", any_table, Way::in_order, "Adds in order, and then divides."},
    {bag, "sound/bag-reversed", any_table, Way::reversed,
     "Adds from the last entry, with a quantised table's biases apart."},
    {bag, "sound/bag-chunks", any_table, Way::chunks,
     "Divides the weights first, and adds chunks of 64 entries."},
    {bag, "sound/bag-fused", any_table, Way::fused,
     "Folds the weight into a row's scale and bias, with FMA and the length's reciprocal."},
    {bag, "sound/bag-dequantized", "u8", Way::dequantized,
     "Rounds a quantised table's elements to f16, and says so.",
     "format = 1\nname = \"dequantized\"\n[embedding]\ndequantize = \"f16\"\n"},
    {bag, "faulty/blind-bag-dequantized", "u8", Way::dequantized,
     "Rounds a quantised table's elements to f16, and does not say so."},
    {bag, "faulty/blind-bag-pruned-not-counted", "f32", Way::pruned_not_counted,
     "Leaves pruned entries out of a mean's length."},
    {bag, "faulty/blind-bag-pruned-reads-row-zero", "f16", Way::pruned_reads_row_zero,
     "Reads row 0 for a pruned entry, and multiplies it by zero."},
    {bag, "faulty/blind-bag-last-empty-bags", "bf16", Way::last_empty_bags,
     "Stops when the entries run out, and never writes the empty bags at the end."},
    {bag, "faulty/blind-bag-length-in-table-format", "f16", Way::length_in_table_format,
     "Converts a mean's length to the table's format."},
    {bag, "faulty/blind-bag-length-in-16-bits", "f32", Way::length_in_16_bits,
     "Keeps a bag's length in 16 bits."},
    {bag, "faulty/blind-bag-chunks-in-output-format", "f16", Way::chunks_in_output_format,
     "Passes the sum through y after each 64 entries."},
    {bag, "faulty/blind-bag-columns-past-1024", "bf16", Way::columns_past_1024,
     "Has registers for 1,024 columns, and no loop over the rest."},
    {bag, "faulty/blind-bag-unweighted-biases", "u8", Way::unweighted_biases,
     "Adds up a quantised table's biases without their weights."},
    {bag, "faulty/blind-bag-repeat-keeps-weight", "f32", Way::repeat_keeps_weight,
     "Reuses the weighted row when an entry repeats the index before it."},
    {bag, "faulty/blind-bag-signed-32-bit-offset", any_table, Way::signed_32_bit_offset,
     "Multiplies an index by D in an int, which wraps at 2^31 elements."},
    {bag, "faulty/blind-bag-offset-in-32-bit-bytes", all, Way::offset_in_32_bit_bytes,
     "Finds a row with a byte offset that wraps at 4 GiB."},
    {bag, "faulty/blind-bag-index-in-f32", any_table, Way::index_in_f32,
     "Passes each index through an f32, which loses odd rows past 2^24."},

    {backward, "sound/bag-backward-in-order", all, Way::in_order,
     "Divides dy by the length, and adds each row's entries in order."},
    {backward, "sound/bag-backward-reversed", all, Way::reversed,
     "Divides the weights by the length, and adds from the last entry."},
    {backward, "sound/bag-backward-chunks", all, Way::chunks,
     "Rounds dy/length to dy's format, as FBGEMM does, and adds chunks of 32 entries."},
    {backward, "faulty/blind-bag-backward-race-in-bag", "f32", Way::race_in_bag,
     "Loses the duplicates that one warp holds of one bag."},
    {backward, "faulty/blind-bag-backward-long-run-tail", "bf16", Way::long_run_tail,
     "Shares a row of over 1,024 entries among blocks, and rounds their number down."},
    {backward, "faulty/blind-bag-backward-atomics-in-table-format", "f16",
     Way::atomics_in_table_format, "Adds each entry straight into dtable."},
    {backward, "faulty/blind-bag-backward-sort-bit-short", "f32", Way::sort_bit_short,
     "Sorts by floor(log2(R)) bits, so a row's run may be cut, and its last piece wins."},
    {backward, "faulty/blind-bag-backward-bag-after-empty", "f16", Way::bag_after_empty,
     "Finds an entry's bag by counting marks at the offsets, where empty bags share one."},
    {backward, "faulty/blind-bag-backward-pruned-dweights-unwritten", "bf16",
     Way::pruned_dweights_unwritten, "Skips a pruned entry before it writes its dweights."},
    {backward, "faulty/blind-bag-backward-dweights-without-mean", "f32", Way::dweights_without_mean,
     "Does not divide dweights by a mean's length."},

    {update, "sound/bag-update-in-order", all, Way::in_order,
     "Adds each row's entries in order, and divides each element of the step."},
    {update, "sound/bag-update-chunks", all, Way::chunks,
     "Rounds dy/length to dy's format, and has one multiplier for a row, as FBGEMM does."},
    {update, "sound/bag-update-reversed", all, Way::reversed,
     "Divides the weights by the length, and adds from the last entry."},
    {update, "sound/bag-update-stochastic", half_formats, Way::stochastic,
     "Rounds the new table stochastically, and says so.", stochastic_rounding},
    {update, "faulty/blind-bag-update-step-for-each-chunk", "f32", Way::step_for_each_chunk,
     "Steps once for each 1,024 entries of a row."},
    {update, "faulty/blind-bag-update-eps-inside-root", "f16", Way::eps_inside_root,
     "Adds eps under the square root."},
    {update, "faulty/blind-bag-update-mean-over-padding", "bf16", Way::mean_over_padding,
     "Divides the sum of squares by D rounded up to a multiple of 4."},
    {update, "faulty/blind-bag-update-gradient-in-table-format", "bf16",
     Way::gradient_in_table_format, "Rounds the gradient to the table's format before the step."},
    {update, "faulty/blind-bag-update-short-noise", "f16", Way::short_noise,
     "Rounds stochastically with noise that is one bit short, and so leans toward zero.",
     stochastic_rounding},
    {update, "faulty/blind-bag-update-momentum-of-first-256", "f32", Way::momentum_of_first_256,
     "Adds the squares of only the first 256 columns to the momentum."},
};

}  // namespace

void add_embeddings(std::vector<lastbit_kernel>& kernels) {
  // The flag asks for every optional output, and here that is dweights.
  add_variants<compute>(kernels, variants, LASTBIT_KERNEL_WRITES_LSE);
}

}  // namespace lastbit::blind
