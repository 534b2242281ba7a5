#pragma once

#include <functional>

#include "conformance/generate/needs.hpp"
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
  // See Case::second_call.
  bool second_call = false;
  // At the user's own shape it still runs with each choice of a parameter, and not with just one.
  bool each_choice = false;
  // One of Operation::features, without which it is left out.
  std::string_view feature;
  // It has Layout::spread.
  bool spread = false;
};

// The traits and the name of the design that every operation with a Spread has.
inline constexpr Traits at_large_offsets = {.tier = Tier::standard, .spread = true};
inline constexpr std::string_view large_offsets = "large_offsets";
inline constexpr std::string_view large_offsets_fault =
    "an address past 2^31 elements or 2^32 bytes that is held in 32 bits";

using Maker = std::function<Tensors(Random&)>;

// How to make one case. Its inputs depend on the seed and its id alone.
struct Recipe {
  std::string id;
  std::string op;
  DType dtype;
  Params params;  // all of them, but for newer ones at their defaults
  Traits traits;
  Maker make;

  std::string design;                      // the cases that look for one kind of fault share it
  std::string fault;                       // that kind, in plain words
  std::shared_ptr<const Pattern> pattern;  // null if it has one form only
  Form form;
  // For one with no pattern: what to try if the kernel declines it. May be empty, or give null.
  std::function<std::shared_ptr<const Recipe>()> otherwise;

  Case build(std::uint64_t seed) const;
};

// Collects the recipes of one operation and format.
class Suite {
 public:
  Suite(const Operation& operation, DType dtype, std::vector<Recipe>& recipes)
      : operation_(operation), dtype_(dtype), recipes_(recipes) {}

  std::string_view op() const { return operation_.name; }
  DType dtype() const { return dtype_; }

  // See Pattern::plain. It comes before the designs, and its first values are their defaults.
  void plain(Needs needs, Builder build);
  // Starts a design. `fault` completes "It looks for ...".
  void design(std::string_view name, std::string_view fault);
  // One case of that design. `variant` tells it from the others, and may be empty. Parameters that
  // are not defaults join the id. A choice or a flag may be changed to one that no other case has,
  // and any other option only as `needs` lists.
  void add(std::string_view variant, const Params& params, Needs needs, Builder build,
           Traits traits = {});

  // A design of one case in one form. `name` says which mistake it is for.
  void add(std::string_view name, const Params& params, Maker make, Traits traits = {});
  void add(Recipe recipe) { recipes_.push_back(std::move(recipe)); }

 private:
  const Operation& operation_;
  DType dtype_;
  std::vector<Recipe>& recipes_;
  std::shared_ptr<const Pattern> plain_;
  std::string design_;
  std::string fault_;
};

// An empty list selects everything.
struct Selection {
  std::vector<std::string> ops;
  std::vector<DType> dtypes;
  Tier tier = Tier::smoke;
  Params params;
  std::vector<std::string> shapes;  // if any, the designs are built at these sizes
  // What the kernel takes, as --size, --without and --with spell it.
  std::vector<std::string> sizes;
  std::vector<std::string> without;
  std::vector<std::string> features;
};

// The cases, fitted to the selection's limits. Throws InputError for an unknown op, parameter or
// limit, and if nothing matches.
std::vector<Recipe> select_recipes(const Selection& selection);

// "-lower", "-axis_0", "-window_4_m1": safe in a file name on any system.
std::string id_part(std::string_view name, const ParamValue& value);
// "<op>-<format>-<name>", and the parameters that are not defaults.
std::string id_of(const Operation& operation, DType dtype, std::string_view name,
                  const Params& params);

// Fills a tensor in row-major order from `value(flat)`. Finite values saturate.
Tensor tabulate(DType dtype, const Shape& shape, const std::function<double(Index)>& value);

}  // namespace lastbit
