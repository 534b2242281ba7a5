#include "conformance/graph/probes.hpp"

#include "conformance/operation/axes.hpp"
#include "reference/formula/each.hpp"

namespace lastbit {
namespace {

// A probe moves further than a kernel can, so that it crosses each threshold that a kernel might.
constexpr double amplitude = 4;

inline std::uint64_t mixed(std::uint64_t key) {
  key = (key ^ key >> 32) * 0x9E3779B97F4A7C15;
  key = (key ^ key >> 29) * 0xD6E8FEB86659FD93;
  return key ^ key >> 32;
}

// Uniform in [-1, 1).
inline double noise(std::uint64_t key) {
  return std::bit_cast<double>(mixed(key) >> 12 | std::bit_cast<std::uint64_t>(2.0)) - 3;
}

class ProbeWalk : public KernelWalk {
 public:
  // An odd turn is the mirror image of the one before.
  ProbeWalk(const Graph& graph, const NamedInputs& inputs, const Arithmetic& arithmetic,
            const ProductCentres& products, int turn)
      : KernelWalk(graph, inputs, arithmetic, products),
        compute_(arithmetic.compute),
        seed_(mixed(turn / 2 + 1)),
        reach_(turn % 2 == 0 ? amplitude : -amplitude) {
    for (const GraphNode& node : graph.nodes)
      is_true_.push_back((node.step <= Step::abs || node.step == Step::assemble) &&
                         (node.step != Step::constant || node.value == 0) &&
                         has_true_operands(std::ssize(is_true_)));
  }

  void step(Index node, Index first, BallArguments arguments, Balls& out) override {
    KernelWalk::step(node, first, arguments, out);
    if (!graph().nodes[node].whole) move(node, first, out.size(), out.view());
  }

  void multiply(Index node, const ProductTile& tile) override {
    KernelWalk::multiply(node, tile);
    for (Index row = 0; row < tile.a.rows; ++row)
      move(node, tile.first + row * tile.centres.stride, tile.b.rows,
           {tile.centres.row(row), tile.radii.row(row)});
  }

 private:
  bool has_true_operands(Index node) const override {
    return std::ranges::all_of(graph().nodes[node].arguments,
                               [&](const NodeView& view) { return is_true_[view.node]; });
  }

  // A move has a part of each element's own, and a part that values share if they round alike. A
  // step that is no rounding to nearest may also lean, and a norm's mean shifts its whole row.
  void move(Index position, Index first, Index count, Balls::View<double> y) const {
    const GraphNode& node = graph().nodes[position];
    const bool rounds = node.step == Step::storable;
    const std::uint64_t key = mixed(seed_ + position);
    const int dropped = 52 - (rounds ? format_of(node.format.value()) : compute_).fraction_bits;
    each(count, [=, reach = reach_, half = (std::uint64_t{1} << dropped) / 2,
                 own = node.step == Step::constant ? 0
                       : rounds                    ? 0.75
                                                   : 0.5,
                 shared = rounds ? 0.75 : 0.5, lean = rounds ? 0 : noise(key + 1) / 2,
                 shift = node.step == Step::normalise ? noise(key + 2) / 2 : 0](Index i) {
      const auto [centre, radius] = y[i];
      const std::uint64_t cell = (std::bit_cast<std::uint64_t>(centre) + half) >> dropped;
      const double share = own * noise(key * 3 + first + i) + shared * noise(key ^ cell) +
                           (centre < 0 ? -lean : lean) + shift;
      const bool is_known = radius < INFINITY;
      y.set(i, {is_known ? centre + reach * share * radius : centre, is_known ? 0 : INFINITY});
    });
  }

  const Format& compute_;
  std::uint64_t seed_;
  double reach_;
  std::vector<bool> is_true_;
};

}  // namespace

const ProductCentres& products_in(const Truth& truth) {
  return *static_cast<const ProductCentres*>(truth.find(Graph::first_output)->second.working.get());
}

double rms_of(const Tensor& values) {
  Wide squares = 0;
  Wide count = 0;
  for (Index i = 0; i < values.size(); i += values.size() >> 14 | 1)
    if (const Wide value = values.at(i); std::isfinite(value)) {
      squares += value * value;
      ++count;
    }
  return count == 0 ? 0 : static_cast<double>(std::sqrt(squares / count));
}

Probes::Probes(const Case& problem, const Truth& truth, const Arithmetic& arithmetic)
    : stored_(graph_of(problem)),
      inputs_(named_inputs(problem)),
      truth_(truth),
      arithmetic_(arithmetic),
      responses_(stored_->graph().outputs.size()) {
  arithmetic_.for_expected = true;
  for (const GraphTensor& output : stored_->graph().outputs) {
    const double rms = rms_of(truth.at(output.name).rounded);
    units_.push_back(std::isnormal(rms) ? rms : 0x1p-20);
  }
}

void Probes::add_one() {
  const Graph& graph = stored_->graph();
  for (std::size_t i = 0; i < graph.outputs.size(); ++i)
    responses_[i].resize(element_count(graph.outputs[i].shape));
  ProbeWalk(graph, inputs_, arithmetic_, products_in(truth_), count_++)
      .run([&](std::size_t output, Index first, const Balls& moved) {
        std::vector<double> truths(moved.size());
        truth_.at(graph.outputs[output].name).read(first, truths);
        each(moved.size(), [y = moved.view(), t = truths.data(), to = &responses_[output][first],
                            share = 1 / units_[output]](Index i) {
          const double distance = (std::abs(y.centres[i] - t[i]) + y.radii[i]) * share;
          to[i] = std::max(to[i], static_cast<float>(distance < 0x1p127 ? distance : INFINITY));
        });
      });
}

}  // namespace lastbit
