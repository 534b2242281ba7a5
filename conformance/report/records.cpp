#include "conformance/report/records.hpp"

#include <fnmatch.h>

#include <algorithm>

#include "conformance/generate/fit.hpp"

namespace lastbit {

bool matches(const std::vector<std::string>& patterns, const std::string& name) {
  return patterns.empty() || std::ranges::any_of(patterns, [&](const std::string& pattern) {
           return pattern == name || fnmatch(pattern.c_str(), name.c_str(), FNM_CASEFOLD) == 0;
         });
}

bool matches(const Scope& scope, const Configuration& configuration) {
  return matches(scope.backends, configuration.backend) &&
         matches(scope.architectures, configuration.architecture) &&
         matches(scope.toolkits, configuration.toolkit);
}

bool matches(const Scope& scope, const Result& result) {
  const Subject& subject = result.subject;
  return matches(scope.ops, subject.op) && matches(scope.kernels, subject.kernel) &&
         matches(scope.dtypes, subject.dtype) &&
         (matches(scope.cases, result.case_id) ||
          matches(scope.cases, std::string(unfitted_id(result.case_id)))) &&
         matches(scope, configuration_of(subject));
}

}  // namespace lastbit
