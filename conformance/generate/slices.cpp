#include "conformance/generate/slices.hpp"

#include <numeric>

#include "reference/core/slices.hpp"

namespace lastbit {

Needs plain_slice_needs() {
  return {{{"slices", need::between(1, 2, 16)}, {"n", need::between(1, 128, 256)}},
          {{"rank", one_of({"2", "4"})}, {"axis", {Index{-1}, Index{0}, Index{1}, Index{-2}}}}};
}

Needs slice_needs(Need slices, Need length, Index axis) {
  return {{{"slices", slices}, {"n", length}},
          {{"rank", axis == -1 ? one_of({"2", "4"}) : one_of({"4", "2"})},
           {"axis", axis == -1 ? std::vector<ParamValue>{axis, Index{1}, Index{0}}
                               : std::vector<ParamValue>{axis}}}};
}

Shape shape_of_slices(const Form& form) {
  if (form.shape) return *form.shape;
  const Index axis = std::get<Index>(form.option("axis"));
  const Index count = form.size("slices");
  Shape shape = {count};
  if (form.text("rank") == "4") {
    const Index outer = std::gcd(count, 5);
    const Index middle = std::gcd(count / outer, 3);
    shape = {outer, middle, count / outer / middle};
  } else if (count == 1 && (axis == 0 || axis == -1)) {
    shape.clear();
  }
  shape.insert(axis < 0 ? shape.end() + axis + 1 : shape.begin() + axis, form.size("n"));
  return shape;
}

Tensor slices_in_form(Random& random, DType dtype, const Form& form, const MakeRows& make) {
  Tensor x(dtype, shape_of_slices(form));
  const Slices slices(x.shape(), std::get<Index>(form.option("axis")));
  for (Index slice = 0; x.size() > 0 && slice < slices.count();) {
    const Tensor rows = make(random, dtype, slices.count() - slice, slices.length);
    for (Index row = slice == 0 ? form.first("slices") % rows.extent(0) : 0;
         row < rows.extent(0) && slice < slices.count(); ++row, ++slice)
      for (Index i = 0, first = slices.flat(slice, 0); i < slices.length; ++i)
        x.set_bits(first + i * slices.inner, rows.bits(row * slices.length + i));
  }
  return x;
}

MakeRows any_count(Tensor (*make)(Random&, DType, Index)) {
  return [make](Random& random, DType dtype, Index, Index length) {
    return make(random, dtype, length);
  };
}

Tensor random_rows(Random& random, DType dtype, Index count, Index length) {
  return tabulate(dtype, {count, length}, [&](Index) { return random.bell(); });
}

Tensor scattered_rows(Random& random, DType dtype, Index count, Index length) {
  return scattered(random, dtype, {count, length});
}

Tensor mostly_zero_rows(Random& random, DType dtype, Index count, Index length) {
  return recycled(random, dtype, {count, length},
                  [&] { return random.chance(0.8) ? 0 : 4 * random.bell(); });
}

Tensor stretched_rows(Random& random, DType dtype, std::vector<Row> rows, Index length) {
  for (Row& row : rows) {
    const Row ends = {row.front(), row.back()};
    row.insert(row.begin(), (length - std::ssize(row)) / 2, ends[0]);
    row.resize(length, ends[1]);
    random.shuffle(row);
  }
  return stack(dtype, rows);
}

}  // namespace lastbit
