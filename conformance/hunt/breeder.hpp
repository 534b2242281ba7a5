#pragma once

#include <memory>
#include <optional>

#include "conformance/generate/random.hpp"
#include "conformance/model/case.hpp"

namespace lastbit {

// Keeps the worst inputs seen so far, and makes new ones near them.
class Breeder {
 public:
  virtual ~Breeder() = default;
  // `severities` rates each element of the first output. Cases of one `family` come from one
  // recipe.
  virtual void learn(const Case& problem, std::span<const double> severities, Index family) = 0;

  struct Offspring {
    Case problem;
    Index family;
  };
  // Empty while nothing has been learnt.
  virtual std::optional<Offspring> breed(Random& random) const = 0;
  // The share of tries that should still be fresh cases.
  virtual double fresh_share() const { return 1.0 / 64; }
};

std::unique_ptr<Breeder> breeder_for(std::string_view op);

// The part of the case that decides one element of the first output.
Case narrowed_to(const Case& problem, Index flat);

}  // namespace lastbit
