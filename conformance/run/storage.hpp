#pragma once

#include "reference/core/error.hpp"

namespace lastbit {

// The disk refused a write in the middle of a run.
struct StorageError : std::runtime_error {
  using std::runtime_error::runtime_error;
};

template <class Action>
void storing(Action action) {
  try {
    action();
  } catch (const InputError& error) {
    throw StorageError(error.what());
  }
}

}  // namespace lastbit
