#pragma once

#include <functional>

#include "conformance/generate/random.hpp"
#include "conformance/operation/operation.hpp"

namespace lastbit {

// Each tier holds the ones before it.
enum class Tier : std::uint8_t { smoke, standard, exhaustive };
inline constexpr std::array<std::string_view, 3> tier_names = {"smoke", "standard", "exhaustive"};

struct Traits {
  Tier tier = Tier::smoke;
  // The runner runs it again, and with other neighbours, where the contract promises equal bits.
  bool repeated = false;
  // Plain random values, as other test suites use. The audit tries flat tolerances on these.
  bool ordinary = false;
  // The same for every seed.
  bool fixed = false;
  // One of its tensors has no elements.
  bool empty = false;
};

using Maker = std::function<Tensors(Random&)>;

// How to make one case. Its inputs depend on the seed and its id alone.
struct Recipe {
  std::string id;
  std::string op;
  DType dtype;
  Params params;  // all of them
  Traits traits;
  Maker make;

  Case build(std::uint64_t seed) const;
};

// Collects the recipes of one operation and format.
class Suite {
 public:
  Suite(const Operation& operation, DType dtype, std::vector<Recipe>& recipes)
      : operation_(operation), dtype_(dtype), recipes_(recipes) {}

  std::string_view op() const { return operation_.name; }
  DType dtype() const { return dtype_; }

  // `name` says which mistake the case is for. Parameters that are not defaults join it in the id.
  void add(std::string_view name, const Params& params, Maker make, Traits traits = {});

 private:
  const Operation& operation_;
  DType dtype_;
  std::vector<Recipe>& recipes_;
};

// An empty list selects everything.
struct Selection {
  std::vector<std::string> ops;
  std::vector<DType> dtypes;
  Tier tier = Tier::smoke;
  Params params;
  std::vector<std::string> shapes;  // if any, cases of these sizes replace the usual ones
};

// Throws InputError for an unknown op or parameter, and if nothing matches.
std::vector<Recipe> select_recipes(const Selection& selection);

// Fills a tensor in row-major order from `value(flat)`. Finite values saturate.
Tensor tabulate(DType dtype, const Shape& shape, const std::function<double(Index)>& value);

}  // namespace lastbit
