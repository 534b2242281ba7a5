#pragma once

#include <lastbit/plugin.h>

#include <optional>

#include "conformance/model/case.hpp"

namespace lastbit {

// Where a tensor's elements lie in a buffer that has a guard zone at each end. The guards and any
// gaps hold NaNs, so that reading them shows in the outputs and writing them shows afterwards.
class Placement {
 public:
  using Image = std::vector<std::byte>;

  // With a `step`, each row of the first axis ends a stretch of that many in the buffer. An image
  // leaves the others out.
  Placement(DType dtype, Shape shape, Layout layout, Index step = 1);

  struct Transfer {
    std::size_t in_image;
    std::size_t in_buffer;
    std::size_t bytes;
  };
  std::vector<Transfer> transfers() const;
  // Of an image, and of the buffer.
  std::size_t bytes() const { return bytes_; }
  std::size_t buffer_bytes() const { return bytes_ + (end_ - first_) * (step_ - 1); }
  // `buffer` may be null, for a query. The description points into this object.
  lastbit_tensor describe(void* buffer, lastbit_device device) const;

  Image image_of(const Tensor& tensor) const;
  Tensor tensor_in(const Image& image) const;
  // Where the first changed byte outside the elements is, such as "4 bytes past the end".
  std::optional<std::string> stray_write(Image image) const;

 private:
  // Calls visit(byte in the stored tensor, byte in the buffer, length) for each contiguous run.
  template <class Visit>
  void for_each_run(Visit visit) const;

  DType dtype_;
  Shape shape_;
  Shape strides_;
  // The same, in units of whole bytes or more.
  Shape stored_shape_;
  Shape stored_strides_;
  bool contiguous_;
  std::byte filler_;
  std::size_t first_;
  std::size_t end_;
  std::size_t bytes_;
  Index step_;
};

}  // namespace lastbit
