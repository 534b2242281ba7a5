#pragma once

#include "conformance/model/case.hpp"

namespace lastbit {

// Where a case's errors fall, as a square of characters, row by row: `empty`, the digit of the
// worst element's bin in the histogram, or `wrong`. The greater character is the worse.
//
// For an operation on pairs, the rows and the columns are ranges of its two inputs. For any other
// a cell is a tile of the output's last two axes, and the map wraps round.
class ErrorMap {
 public:
  static constexpr char empty = '.';
  static constexpr char wrong = 'x';
  static constexpr Index tile = 16;
  static constexpr Index tiles = 8;
  // A range includes its lower edge.
  static constexpr std::array<double, 11> argument_edges = {-16, -1, 0,   0x1p-20, 0x1p-4, 1,
                                                            4,   16, 256, 0x1p12,  0x1p24};

  // Maps nothing if `problem` is null. `origin` is where the output starts in a larger one.
  ErrorMap(const Case* problem, const Shape& output, const Shape& origin = {});

  static bool maps_arguments(std::string_view op);
  void mark(Index flat, char level) { mark(flat, std::string_view(&level, 1)); }
  // One level for each element from `first` on.
  void mark(Index first, std::string_view levels);
  void absorb(const ErrorMap& other);
  const std::string& cells() const { return cells_; }

 private:
  void mark_arguments(Index first, std::string_view levels);
  const Tensor* a_ = nullptr;
  const Tensor* b_ = nullptr;
  Index rows_;
  Index columns_;
  Index first_row_;
  Index first_column_;
  std::string cells_;
};

// Keeps the worse of each cell.
void overlay(std::string& map, std::string_view other);

}  // namespace lastbit
