#include "reference/graph/walk.hpp"

#include <mutex>
#include <numeric>
#include <utility>

#include "reference/core/memory.hpp"
#include "reference/exact/parallel.hpp"

namespace lastbit {
namespace {

// Of one node: what fits the cache beside its neighbours, and what repays a task.
constexpr Index run_elements = 1024;
constexpr Index task_elements = Index{1} << 16;

// Nodes that are worked through together. Each is cut into the same number of equal groups.
struct Stage {
  std::vector<Index> nodes;  // in order; only the last is used elsewhere
  Index groups = 0;
};

bool streams(const GraphNode& node) { return is_elementwise(node.step) || is_rowwise(node.step); }
Index groups_of(const GraphNode& node) { return is_rowwise(node.step) ? node.rows : node.size(); }

// A node joins the stage of its users if they share one, and each takes all of it in order.
std::vector<Stage> stages_of(const Graph& graph) {
  constexpr Index unused = -1;
  constexpr Index held = -2;
  std::vector<Stage> stages;
  Shape wanted_by(graph.nodes.size(), unused);
  for (Index position = std::ssize(graph.nodes); position-- > 0;) {
    const GraphNode& node = graph.nodes[position];
    Index stage = wanted_by[position];
    if (stage == unused && std::ranges::count(graph.outputs, position, &GraphTensor::node) == 0)
      continue;
    const bool joins =
        stage >= 0 && streams(node) && node.size() > 0 &&
        node.size() / std::gcd(stages[stage].groups, groups_of(node)) <= task_elements;
    if (!joins) {
      stage = std::ssize(stages);
      stages.emplace_back();
    }
    stages[stage].nodes.insert(stages[stage].nodes.begin(), position);
    stages[stage].groups = std::gcd(stages[stage].groups, groups_of(node));
    for (const NodeView& argument : node.arguments) {
      Index& user = wanted_by[argument.node];
      const bool whole = argument.is_whole(graph.nodes[argument.node].size());
      user = streams(node) && node.size() > 0 && whole && (user == unused || user == stage) ? stage
                                                                                            : held;
    }
  }
  std::ranges::reverse(stages);
  return stages;
}

void copy_run(const double* from, Index stride, Index length, double* to) {
  if (stride == 0) {
    std::fill_n(to, length, *from);
  } else if (stride == 1 && length > 8) {
    std::copy_n(from, length, to);
  } else {
    for (Index i = 0; i < length; ++i) to[i] = from[i * stride];
  }
}

void copy_part(const Balls& from, Index first, Index count, Balls& to, Index at = 0) {
  std::copy_n(from.centres.begin() + first, count, to.centres.begin() + at);
  std::copy_n(from.radii.begin() + first, count, to.radii.begin() + at);
}

class Evaluation {
 public:
  Evaluation(GraphWalk& walk, const NamedInputs& inputs, const GraphWalk::Sink& sink)
      : walk_(walk),
        graph_(walk.graph()),
        inputs_(inputs),
        sink_(sink),
        stages_(stages_of(graph_)),
        held_(graph_.nodes.size()),
        uses_(graph_.nodes.size()),
        views_(graph_.nodes.size()) {
    for (const Stage& stage : stages_)
      for (const Index position : stage.nodes)
        for (const NodeView& argument : graph_.nodes[position].arguments) {
          ++uses_[argument.node];
          views_[position].push_back(argument.merged());
        }
  }

  void run(ProductCentres* keep) {
    for (const Stage& stage : stages_) {
      const Index last = stage.nodes.back();
      const GraphNode& node = graph_.nodes[last];
      if (node.step == Step::input) continue;
      decode_scattered_inputs(stage);
      if (uses_[last] > 0 || !streams(node)) held_[last] = taken(node.size());
      if (node.size() > 0) evaluate(stage);
      if (keep != nullptr && node.step == Step::product)
        std::ranges::copy(held_[last].centres,
                          ((*keep)[last] = zeroed_vector<double>(node.size())).begin());
      for (const Index position : stage.nodes)
        for (const NodeView& argument : graph_.nodes[position].arguments)
          if (--uses_[argument.node] == 0) give_back(held_[argument.node]);
    }
  }

 private:
  // What one thread holds of one node of a stage.
  struct Slot {
    Balls own;
    std::vector<Balls> read;
    std::vector<const Balls*> arguments;
    std::vector<Balls> rows;
    std::vector<const Balls*> row_arguments;
    Balls row;
  };

  // Fresh memory costs more to fault in than most steps do to compute. Its values are arbitrary.
  Balls taken(Index size) {
    {
      const std::scoped_lock lock(mutex_);
      if (const auto found = std::ranges::find(spare_, size, &Balls::size); found != spare_.end()) {
        Balls own = std::move(*found);
        spare_.erase(found);
        return own;
      }
    }
    return {zeroed_vector<double>(size), zeroed_vector<double>(size)};
  }

  void give_back(Balls& balls) {
    constexpr std::size_t most_spare = 4;
    Balls own = std::exchange(balls, {});
    if (own.radii.empty()) return;
    const std::scoped_lock lock(mutex_);
    spare_.push_back(std::move(own));
    if (spare_.size() > most_spare) spare_.erase(spare_.begin());
  }

  void evaluate(const Stage& stage) {
    const Index last = stage.nodes.back();
    const GraphNode& node = graph_.nodes[last];
    if (streams(node)) return stream(stage);
    held_[last].fill({});
    if (node.step == Step::product)
      multiply(last);
    else
      assemble(last);
    if (std::ranges::count(graph_.outputs, last, &GraphTensor::node) == 0) return;
    for_each_block(node.size(), task_elements, [&](Index first, Index end) {
      Balls part;
      resize(part, end - first);
      copy_part(held_[last], first, end - first, part);
      deliver(last, first, part);
    });
  }

  // Long runs are decoded as they are read, which saves memory.
  void decode_scattered_inputs(const Stage& stage) {
    for (const Index position : stage.nodes)
      for (const NodeView& view : views_[position]) {
        const GraphNode& source = graph_.nodes[view.node];
        std::vector<double>& centres = held_[view.node].centres;
        if (source.step != Step::input || !centres.empty() ||
            (view.strides.back() == 1 && view.shape.back() >= 64))
          continue;
        centres = zeroed_vector<double>(source.size());
        inputs_.at(source.name)->read(0, centres);
      }
  }

  void read(const NodeView& view, Index first, Index count, Balls& out) const {
    resize(out, count);
    if (count == 0) return;
    const Balls& source = held_[view.node];
    const Index stride = view.strides.back();
    if (source.radii.empty()) std::ranges::fill(out.radii, 0);
    const Tensor* tensor =
        source.centres.empty() ? inputs_.at(graph_.nodes[view.node].name) : nullptr;
    view.for_each_run(first, count, [&](Index done, Index at, Index length) {
      if (tensor != nullptr) return tensor->read(at, std::span(out.centres).subspan(done, length));
      copy_run(&source.centres[at], stride, length, &out.centres[done]);
      if (!source.radii.empty()) copy_run(&source.radii[at], stride, length, &out.radii[done]);
    });
  }

  void deliver(Index node, Index first, const Balls& values) const {
    for (std::size_t i = 0; i < graph_.outputs.size(); ++i)
      if (graph_.outputs[i].node == node) sink_(i, first, values);
  }

  void step_rows(Index position, Index first, Slot& slot) {
    const Index width = graph_.nodes[position].width;
    const Index count = slot.own.size() / width;
    if (count == 1) return walk_.step(position, first, slot.arguments, slot.own);
    slot.rows.resize(slot.arguments.size());
    slot.row_arguments.clear();
    for (std::size_t i = 0; i < slot.rows.size(); ++i) {
      resize(slot.rows[i], slot.arguments[i]->size() / count);
      slot.row_arguments.push_back(&slot.rows[i]);
    }
    resize(slot.row, width);
    for (Index row = 0; row < count; ++row) {
      for (std::size_t i = 0; i < slot.rows.size(); ++i)
        copy_part(*slot.arguments[i], row * slot.rows[i].size(), slot.rows[i].size(), slot.rows[i]);
      walk_.step(position, first + row * width, slot.row_arguments, slot.row);
      copy_part(slot.row, 0, width, slot.own, row * width);
    }
  }

  void step_groups(const Stage& stage, Index group, Index count, std::map<Index, Slot>& slots) {
    for (const Index position : stage.nodes) {
      const GraphNode& node = graph_.nodes[position];
      Slot& slot = slots[position];
      slot.read.resize(node.arguments.size());
      slot.arguments.clear();
      for (std::size_t i = 0; i < node.arguments.size(); ++i) {
        const NodeView& view = views_[position][i];
        const auto fused = slots.find(view.node);
        const Index length = view.size() / stage.groups;
        if (fused == slots.end()) read(view, group * length, count * length, slot.read[i]);
        slot.arguments.push_back(fused == slots.end() ? &slot.read[i] : &fused->second.own);
      }
      const Index length = node.size() / stage.groups;
      resize(slot.own, count * length);
      if (is_rowwise(node.step))
        step_rows(position, group * length, slot);
      else
        walk_.step(position, group * length, slot.arguments, slot.own);
      deliver(position, group * length, slot.own);
      if (!held_[position].centres.empty())
        copy_part(slot.own, 0, slot.own.size(), held_[position], group * length);
    }
  }

  void stream(const Stage& stage) {
    Index longest = 1;
    for (const Index position : stage.nodes) {
      longest = std::max(longest, graph_.nodes[position].size() / stage.groups);
      for (const NodeView& view : views_[position])
        longest = std::max(longest, view.size() / stage.groups);
    }
    const Index run = divide_up(run_elements, longest);
    const Index task = std::max<Index>(divide_up(task_elements, longest), 4);
    for_each_block(stage.groups, task, [&](Index first, Index end) {
      std::map<Index, Slot> slots;
      for (Index group = first; group < end; group += run)
        step_groups(stage, group, std::min(run, end - group), slots);
    });
  }

  void multiply(Index position) {
    const GraphNode& node = graph_.nodes[position];
    const Index depth = node.depth();
    const Index height = node.rows / node.batches;
    const Index side = std::clamp<Index>((Index{1} << 22) / (depth + 1), 1, 2048);
    const Index down = divide_up(height, side);
    const Index across = divide_up(node.width, side);
    const Index elements = (std::min(height, side) + std::min(node.width, side)) * (depth + 1);
    const auto load = [&](int which, Index first, Index count, ProductRows& to) {
      if (to.terms.size() < count * depth) to.terms = taken(count * depth);
      read(views_[position][which], first * depth, count * depth, to.terms);
      to.rows = count;
      to.depth = depth;
      to.measure();
    };
    Balls& result = held_[position];
    for_each_block(node.batches * down * across, divide_up(task_elements, elements),
                   [&](Index tile, Index end) {
                     ProductRows a;
                     ProductRows b;
                     for (; tile < end; ++tile) {
                       const Index batch = tile / (down * across);
                       const Index row = tile / across % down * side;
                       const Index column = tile % across * side;
                       load(0, batch * height + row, std::min(side, height - row), a);
                       load(1, batch * node.width + column, std::min(side, node.width - column), b);
                       const Index first = (batch * height + row) * node.width + column;
                       walk_.multiply(position,
                                      {a,
                                       b,
                                       {&result.centres[first], a.rows, b.rows, node.width},
                                       {&result.radii[first], a.rows, b.rows, node.width},
                                       first});
                     }
                     give_back(a.terms);
                     give_back(b.terms);
                   });
  }

  void assemble(Index position) {
    Balls part;
    const auto to = held_[position].view();
    for (std::size_t i = 0; i < views_[position].size(); ++i) {
      const NodeView place = graph_.nodes[position].places[i].merged();
      for (Index first = 0; first < place.size(); first += task_elements) {
        read(views_[position][i], first, std::min(task_elements, place.size() - first), part);
        place.for_each_run(first, part.size(), [&](Index done, Index at, Index length) {
          for (Index j = 0; j < length; ++j)
            to.set(at + j * place.strides.back(), part.view()[done + j]);
        });
      }
    }
  }

  GraphWalk& walk_;
  const Graph& graph_;
  const NamedInputs& inputs_;
  const GraphWalk::Sink& sink_;
  const std::vector<Stage> stages_;
  std::vector<Balls> held_;  // an input has no radii
  Shape uses_;               // that are still to come
  std::vector<std::vector<NodeView>> views_;
  std::mutex mutex_;
  std::vector<Balls> spare_;
};

}  // namespace

void GraphWalk::run(const Sink& sink, ProductCentres* keep) {
  Evaluation(*this, inputs_, sink).run(keep);
}

void GraphWalk::step(Index node, Index first, BallArguments arguments, Balls& out) {
  const GraphNode& own = graph_.nodes[node];
  if (is_rowwise(own.step))
    estimate_row(own, arguments, out);
  else
    estimate_elements(own, first, arguments, out);
}

void GraphWalk::multiply(Index /*node*/, const ProductTile& tile) {
  multiply_centres(tile);
  set_radii_by_norms(tile);
}

}  // namespace lastbit
