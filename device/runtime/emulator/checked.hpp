#pragma once

#include <cmath>

#include "device/runtime/emulator/thread.hpp"

namespace lastbit::device::emulator {

// A float or double that reports where a NaN first appears: when it is given one (a constant, a
// loaded value, a plain sum) and when arithmetic makes one from operands that were not NaN.
template <class T>
class Checked {
 public:
  // Operators take no default arguments, so the conversion to Operand notes the caller's line.
  struct Operand {
    Operand(Checked from, Place at = Place::here()) : value(from.value_), place(at) {}
    Operand(T from, Place at = Place::here()) : Operand(Checked(from, at), at) {}
    T value;
    Place place;
  };

  Checked() = default;
  Checked(T value, Place place = Place::here()) : value_(value) {
    if (std::isnan(value)) nan_made(place);
  }

  friend T plain(Checked x) { return x.value_; }

  friend Checked operator-(Checked x) { return made(-x.value_, Operand(x)); }
  friend Checked operator+(Operand a, Operand b) { return made(a.value + b.value, a, b); }
  friend Checked operator-(Operand a, Operand b) { return made(a.value - b.value, a, b); }
  friend Checked operator*(Operand a, Operand b) { return made(a.value * b.value, a, b); }
  friend Checked operator/(Operand a, Operand b) { return made(a.value / b.value, a, b); }
  Checked& operator+=(Operand x) { return *this = made(value_ + x.value, x, Operand(*this)); }
  Checked& operator*=(Operand x) { return *this = made(value_ * x.value, x, Operand(*this)); }

  friend bool operator==(Operand a, Operand b) { return a.value == b.value; }
  friend bool operator<(Operand a, Operand b) { return std::isless(a.value, b.value); }
  friend bool operator>(Operand a, Operand b) { return std::isgreater(a.value, b.value); }
  friend bool operator<=(Operand a, Operand b) { return std::islessequal(a.value, b.value); }
  friend bool operator>=(Operand a, Operand b) { return std::isgreaterequal(a.value, b.value); }

  friend Checked fma(Operand a, Operand b, Operand c) {
    return made(std::fma(a.value, b.value, c.value), a, b, c);
  }
  friend Checked exp(Operand x) { return made(std::exp(x.value), x); }
  friend Checked log(Operand x) { return made(std::log(x.value), x); }
  friend Checked log1p(Operand x) { return made(std::log1p(x.value), x); }
  friend Checked tanh(Operand x) { return made(std::tanh(x.value), x); }
  friend Checked sqrt(Operand x) { return made(std::sqrt(x.value), x); }
  friend Checked fabs(Operand x) { return made(std::fabs(x.value), x); }
  friend Checked floor(Operand x) { return made(std::floor(x.value), x); }
  friend Checked rint(Operand x) { return made(std::rint(x.value), x); }
  friend Checked ldexp(Operand x, int power) { return made(std::ldexp(x.value, power), x); }
  friend Checked frexp(Operand x, int* power) { return made(std::frexp(x.value, power), x); }

 private:
  template <class... Operands>
  static Checked made(T result, Operand first, Operands... others) {
    if (std::isnan(result) && !(std::isnan(first.value) || ... || std::isnan(others.value)))
      nan_made(first.place);
    Checked checked;
    checked.value_ = result;
    return checked;
  }

  T value_;
};

}  // namespace lastbit::device::emulator
