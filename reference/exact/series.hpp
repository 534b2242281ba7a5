#pragma once

#include <vector>

namespace lastbit {

// A constant, as head + tail, to a relative 2^-105.
struct Constant {
  double head;
  double tail;
};

struct BigInterval;
// For an enclosure that is narrower than that.
Constant constant_from(const BigInterval& enclosure);

// The constants of the fast paths. MPFR computes them on first use, so none is typed in.
struct Series {
  Constant pi;
  Constant log_2;
  Constant half_log_2_pi;
  std::vector<Constant> exp;       // 1 / i!
  std::vector<Constant> log;       // 2 / (2i + 1)
  std::vector<Constant> sin_pi;    // (-1)^i pi^(2i+1) / (2i + 1)!
  std::vector<Constant> stirling;  // B(2i+2) / ((2i + 2) (2i + 1)), with Bernoulli's B
};

const Series& series();

}  // namespace lastbit
