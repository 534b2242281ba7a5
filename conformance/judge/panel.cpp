#include "conformance/judge/panel.hpp"

#include "conformance/judge/tally.hpp"

namespace lastbit {
namespace {

enum class Failures : std::uint8_t { judged_whole, dropped };

std::vector<Result> tally_all(Pieces& pieces, std::span<const Submission> submissions,
                              Failures failures) {
  if (submissions.empty()) return {};
  std::vector<Tally> tallies;
  std::map<std::string_view, std::vector<std::size_t>> by_contract;
  tallies.reserve(submissions.size());
  for (const auto& [contract, outputs, seen] : submissions) {
    by_contract[contract.source].push_back(tallies.size());
    tallies.emplace_back(pieces.problem(), contract, outputs, seen);
  }
  pieces.for_each([&](const Piece& piece) {
    for (auto& [source, members] : by_contract) {
      if (failures == Failures::dropped)
        std::erase_if(members, [&](std::size_t i) { return tallies[i].has_failed(); });
      if (members.empty()) continue;
      const Expectation expected(piece.problem, piece.truth, submissions[members[0]].contract);
      for (const std::size_t i : members) tallies[i].add(expected, piece.region);
    }
  });
  std::vector<Result> results;
  results.reserve(tallies.size());
  for (Tally& tally : tallies) results.push_back(std::move(tally).finish());
  return results;
}

}  // namespace

std::vector<Result> judge_all(Pieces& pieces, std::span<const Submission> submissions) {
  return tally_all(pieces, submissions, Failures::judged_whole);
}

std::vector<std::vector<std::string>> contracts_met(Pieces& pieces,
                                                    std::span<const Submission> submissions) {
  std::vector<Submission> tries;
  for (const Submission& submission : submissions)
    for (const Contract& contract : shipped_contracts()) {
      Observations& seen =
          tries.emplace_back(Submission{contract, submission.outputs, submission.seen}).seen;
      // Bits that change between runs break only a contract that promises otherwise.
      if (!contract.deterministic && !contract.batch_invariant)
        std::erase_if(seen.findings, [](const Finding& finding) {
          return finding.kind == Kind::nondeterministic;
        });
    }
  const std::vector<Result> results = tally_all(pieces, tries, Failures::dropped);
  std::vector<std::vector<std::string>> names(submissions.size());
  for (std::size_t i = 0; i < tries.size(); ++i)
    if (results[i].status == Status::pass)
      names[i / shipped_contracts().size()].push_back(tries[i].contract.name);
  return names;
}

void suggest_contracts(Pieces& pieces, std::span<const Submission> submissions,
                       std::span<Result> results) {
  std::vector<Submission> failed;
  for (std::size_t i = 0; i < results.size(); ++i)
    if (results[i].failed()) failed.push_back(submissions[i]);
  std::vector<std::vector<std::string>> names = contracts_met(pieces, failed);
  auto next = names.begin();
  for (Result& result : results)
    if (result.failed()) result.would_meet = std::move(*next++);
}

}  // namespace lastbit
