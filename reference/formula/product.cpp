#include "reference/formula/product.hpp"

#include <bit>
#include <cmath>

#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"
#include "reference/formula/each.hpp"

namespace lastbit {
namespace {

using primitive::Product;

constexpr Index tile_rows = 1024;
constexpr Index tile_columns = 1024;

double nan_if_infinite(double value) { return std::isinf(value) ? NAN : value; }

// Each entry fills `count` elements of `out`, but the first entry fills `first_count`.
LASTBIT_VECTORISED void repeat(const double* entries, Index first_count, Index count,
                               std::span<double> out) {
  for (Index left = first_count; !out.empty(); left = count) {
    const Index length = std::min(left, std::ssize(out));
    std::fill_n(out.begin(), length, nan_if_infinite(*entries++));
    out = out.subspan(length);
  }
}

struct Tile {
  Index group;
  Index row;
  Index rows;
  Index column;
  Index columns;
};

// A run of some rows' terms, as `multiply` takes them.
template <class T>
class Panel {
 public:
  Panel(Index rows, Index run, SumType type)
      : rows_(rows),
        pairs_(type == SumType::bf16_pairs),
        values_(uninitialised_array<T>(rows * run)),
        buffer_(run + 1) {}

  MatrixView<const T> fill(const ReadRow& read, const Operand& operand, OperandRow top, Index first,
                           Index count) {
    const Index width = pairs_ ? divide_up(count, 2) : count;
    for (Index i = 0; i < rows_; ++i) {
      T* const to = &values_[i * width];
      if constexpr (std::is_same_v<T, double>) {
        read(operand, {top.group, top.row + i}, first, {to, to + count});
      } else {
        read(operand, {top.group, top.row + i}, first, std::span(buffer_).first(count));
        buffer_[count] = 0;
        narrow(buffer_.data(), width, to);
      }
    }
    return {values_.get(), rows_, width};
  }

 private:
  void narrow(const double* from, Index width, float* to) const {
    if (!pairs_) return each(width, [=](Index i) { to[i] = static_cast<float>(from[i]); });
    const auto bf16 = [](double value) {
      constexpr std::uint64_t dropped = (std::uint64_t{1} << 45) - 1;
      const auto raised = (std::bit_cast<std::uint64_t>(value) + dropped) & ~dropped;
      const double kept = value == value ? std::bit_cast<double>(raised)
                                         : NAN;  // NOLINT(misc-redundant-expression)
      return std::bit_cast<std::uint32_t>(static_cast<float>(kept));
    };
    each(width, [=](Index i) {
      to[i] = std::bit_cast<float>(bf16(from[2 * i]) >> 16 | bf16(from[2 * i + 1]));
    });
  }

  Index rows_;
  bool pairs_;
  std::unique_ptr<T[]> values_;
  std::vector<double> buffer_;
};

template <class T>
void sum_tile(const Product& product, const ReadRow& read, SumType type, Index run,
              const Tile& tile, MatrixView<double> sums) {
  Panel<T> a(tile.rows, run, type);
  Panel<T> b(tile.columns, run, type);
  constexpr bool narrow = std::is_same_v<T, float>;
  const auto part = uninitialised_array<T>(narrow ? tile.rows * tile.columns : 0);
  for (Index row = 0; product.depth() == 0 && row < tile.rows; ++row)
    std::fill_n(sums.row(row), tile.columns, 0);
  for (Index first = 0; first < product.depth(); first += run) {
    const Index count = std::min(run, product.depth() - first);
    const auto left = a.fill(read, product.a, {tile.group, tile.row}, first, count);
    const auto right = b.fill(read, product.b, {tile.group, tile.column}, first, count);
    if constexpr (narrow) {
      const MatrixView<T> parts = {part.get(), tile.rows, tile.columns};
      if (type == SumType::bf16_pairs)
        multiply_bf16_pairs(left, right, parts, {.transpose_b = true});
      else
        multiply(left, right, parts, {.transpose_b = true});
      for (Index row = 0; row < tile.rows; ++row)
        each(tile.columns, [adds = first > 0, to = sums.row(row), from = parts.row(row)](Index i) {
          to[i] = adds ? to[i] + from[i] : from[i];
        });
    } else {
      multiply(left, right, sums, {.transpose_b = true, .accumulate = first > 0});
    }
  }
}

}  // namespace

Index Operand::first_block(OperandRow at) const {
  return ((values->rank() == 3 ? at.group * scale->extent(-2) : 0) + at.row / block[0]) *
         scale->extent(-1);
}

double Operand::row_scale(OperandRow at) const {
  return scale != nullptr && scale->extent(-1) == 1 ? scale->at(first_block(at)) : 1;
}

double Operand::row_factor(OperandRow at) const {
  if (factor == nullptr) return 1;
  const Index length = factor->extent(-1);
  return factor->at(at.group * length + (length == 1 ? 0 : at.row));
}

void Operand::read_values(OperandRow at, Index first, std::span<double> out) const {
  values->read(position_of(at) * values->extent(-1) + first, out);
}

void Operand::spread(const Tensor& by_block, OperandRow at, Index first,
                     std::span<double> out) const {
  if (out.empty()) return;
  thread_local std::vector<double> entries;
  entries.resize((first % block[1] + std::ssize(out) - 1) / block[1] + 1);
  by_block.read(first_block(at) + first / block[1], entries);
  repeat(entries.data(), block[1] - first % block[1], block[1], out);
}

void Operand::read_terms(OperandRow at, Index first, std::span<double> out) const {
  read_values(at, first, out);
  constexpr Index step = 512;
  std::array<double, step> buffer;
  const double* const other = buffer.data();
  for (Index done = 0; done < std::ssize(out); done += step) {
    const std::span run(buffer.data(), std::min(step, std::ssize(out) - done));
    double* const own = &out[done];
    if (zero != nullptr) {
      spread(*zero, at, first + done, run);
      each(std::ssize(run), [=](Index i) { own[i] -= other[i]; });
    }
    if (is_scaled_inside()) {
      spread(*scale, at, first + done, run);
      each(std::ssize(run), [=](Index i) { own[i] *= other[i]; });
    }
  }
}

const Product::Segment* Product::segment_of(Index row) const {
  const auto found = std::ranges::upper_bound(segments, row, {}, [&](const Segment& segment) {
    return a.position_of({segment.group, segment.end});
  });
  return found != segments.end() && a.position_of({found->group, found->first}) <= row ? &*found
                                                                                       : nullptr;
}

double Product::outer_scale(const Operand& operand, OperandRow at) const {
  const double factor = operand.row_factor(at);
  return nan_if_infinite(operand.row_scale(at)) *
         (has_wild_factors ? nan_if_infinite(factor) : factor);
}

void for_each_used_row(const Product& product,
                       const std::function<void(const Operand&, OperandRow)>& visit) {
  const Index rows_in_a_task = (Index{1} << 17) / (product.depth() + 64) + 1;
  for_each_index(std::ssize(product.segments), [&](Index position) {
    const Product::Segment& segment = product.segments[position];
    const Index of_a = segment.end - segment.first;
    if (of_a == 0) return;
    for_each_block(of_a + product.b.rows(), rows_in_a_task, [&](Index first, Index end) {
      for (Index i = first; i < end; ++i)
        visit(i < of_a ? product.a : product.b,
              {segment.group, i < of_a ? segment.first + i : i - of_a});
    });
  });
}

std::unique_ptr<double[]> sum_products(const Product& product, const ReadRow& read, SumType type,
                                       Index run) {
  const Index width = product.b.rows();
  const Index height = product.a.all_rows();
  std::vector<Tile> tiles;
  for (const auto& [group, first, end] : product.segments)
    for (Index row = first; row < end; row += tile_rows)
      for (Index column = 0; column < width; column += tile_columns)
        tiles.push_back({group, row, std::min(tile_rows, end - row), column,
                         std::min(tile_columns, width - column)});
  auto sums = uninitialised_array<double>(height * width);
  for_each_index(std::ssize(tiles), [&](Index position) {
    const Tile& tile = tiles[position];
    const MatrixView<double> own = MatrixView<double>{sums.get(), height, width}.block(
        product.a.position_of({tile.group, tile.row}), tile.column, tile.rows, tile.columns);
    (type == SumType::f64 ? sum_tile<double> : sum_tile<float>)(product, read, type,
                                                                std::min(run, product.depth()),
                                                                tile, own);
  });
  return sums;
}

}  // namespace lastbit
