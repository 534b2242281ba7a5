#include "conformance/ops/attention/designs.hpp"

#include <bit>

#include "conformance/generate/rows.hpp"

namespace lastbit {
namespace {

// Calls visit(flat, place) for the first `columns` of each row, in row-major order.
template <class Visit>
void for_each_place(const Shape& shape, Index columns, Visit visit) {
  Place at = {};
  Index first = 0;
  for (at.batch = 0; at.batch < shape[0]; ++at.batch)
    for (at.head = 0; at.head < shape[1]; ++at.head)
      for (at.row = 0; at.row < shape[2]; ++at.row, first += shape[3])
        for (at.column = 0; at.column < std::min(columns, shape[3]); ++at.column)
          visit(first + at.column, at);
}

}  // namespace

void AttentionDraft::add(const std::string& name, DType dtype, const Shape& shape,
                         const Value& value) {
  inputs[name] = Tensor(dtype, shape);
  fill_columns(name, shape[3], value);
}

void AttentionDraft::fill_columns(const std::string& name, Index count, const Value& value) {
  Tensor& tensor = inputs.at(name);
  const double max = is_float(tensor.dtype()) ? tensor.format().max : infinity;
  for_each_place(tensor.shape(), count, [&](Index flat, Place at) {
    const double drawn = value(at);
    tensor.set(flat, std::isfinite(drawn) ? std::clamp(drawn, -max, max) : drawn);
  });
}

KeyRange AttentionDraft::reach(Place at) const {
  const auto optional = [&](const char* name) {
    return inputs.contains(name) ? &inputs.at(name) : nullptr;
  };
  const AttentionProblem problem = {.q = inputs.at("q"),
                                    .k = inputs.at("k"),
                                    .v = inputs.at("v"),
                                    .kv_start = optional("kv_start"),
                                    .kv_end = optional("kv_end"),
                                    .causal = causal,
                                    .window = window};
  return problem.reachable_keys({at.batch, at.head, at.row});
}

void AttentionDraft::fill(const std::string& name, const Value& value) {
  const bool query = name == "q" || name == "dy";
  add(name, format.dtype,
      {size.batches, query ? size.query_heads : size.key_heads, query ? size.queries : size.keys,
       size.depth},
      value);
}

void AttentionDraft::overwrite(const std::string& name, double value,
                               const std::function<bool(Place)>& where) {
  Tensor& tensor = inputs.at(name);
  for_each_place(tensor.shape(), tensor.extent(3), [&](Index flat, Place at) {
    if (where(at)) tensor.set(flat, value);
  });
}

namespace attention_designs {
namespace {

double real(Index value) { return static_cast<double>(value); }

// A score's bound grows with sum|q*k|. The designs that test precision keep it small at any head
// size by making only this many columns of q nonzero.
constexpr Index active_columns = 8;

void fill_active(AttentionDraft& draft, Index columns, const AttentionDraft::Value& value) {
  std::ranges::fill(draft.inputs.at("q").bytes(), std::byte{0});
  draft.fill_columns("q", columns, value);
}

void redraw(Random& random, AttentionDraft& draft, const char* name,
            const std::function<double()>& draw) {
  Tensor& tensor = draft.inputs.at(name);
  tensor = recycled(random, tensor.dtype(), tensor.shape(), draw);
}

// Fills a mask or a bias in the shape and type that it has, or else adds it whole.
void fill_scores(AttentionDraft& draft, const char* name, DType dtype,
                 const AttentionDraft::Value& value) {
  draft.inputs.try_emplace(name, dtype, draft.score_shape());
  draft.fill_columns(name, draft.size.keys, value);
}

// Sets each score to about gain(query) * level(key), plus noise of about `noise`.
void rank_one_scores(Random& random, AttentionDraft& draft, const AttentionDraft::Value& gain,
                     const AttentionDraft::Value& level, double noise) {
  const double spread = noise / std::abs(draft.scale) / std::sqrt(real(active_columns));
  fill_active(draft, active_columns, [&](Place at) {
    return at.column == 0 ? gain(at) / draft.scale : spread * random.bell();
  });
  draft.fill_columns("k", 1, level);
}

// A key's number in binary, as signs. A query with the same code scores 4 more on it than on any
// other key.
double code(Index key, Index column) { return real(key >> column & 1) * 2 - 1; }

Index write_codes(Random& random, AttentionDraft& draft) {
  const auto bits = static_cast<Index>(std::bit_width(static_cast<std::uint64_t>(draft.size.keys)));
  draft.fill_columns("k", bits, [](Place at) { return code(at.row, at.column); });
  redraw(random, draft, "v", [&] { return random.either_sign(random.uniform(1, 2)); });
  return bits;
}

// The key that the n-th query picks: the ends first, then both sides of each multiple of 2^k.
std::vector<Index> keys_by_interest(Index keys) {
  std::vector<Index> order(keys);
  for (Index key = 0; key < keys; ++key) order[key] = keys - 1 - key;
  std::ranges::stable_sort(order, std::greater(), [&](Index key) {
    return key == keys - 1 ? 64 : std::countr_zero(static_cast<std::uint64_t>(key + key % 2));
  });
  return order;
}

// Whether each key is kept. It must be asked of each row's keys in order.
std::function<bool(Place)> ragged_mask(Random& random, const AttentionDraft& draft) {
  return [&, keys = draft.size.keys, row = Index{-1}, kept = KeyRange()](Place at) mutable {
    if (at.column == 0) {
      const Index first = ++row % 7 == 2 ? keys - 3 : random.integer(0, keys / 2);
      kept = {first, row % 7 == 5 ? 0 : row % 7 == 2 ? keys : random.integer(keys / 2, keys)};
    }
    return at.column >= kept.first && at.column < kept.end && random.chance(0.8);
  };
}

void hide_every_fifth_key(AttentionDraft& draft) {
  fill_scores(draft, "mask", DType::boolean, [](Place at) { return at.column % 5 == 3 ? 0 : 1; });
}

DType wide_bias(const AttentionDraft& draft) {
  return draft.format.dtype == DType::f64 ? DType::f64 : DType::f32;
}

// Sets those of kv_start and kv_end that the case has, or else adds both.
void set_ranges(AttentionDraft& draft, const std::vector<std::array<Index, 2>>& ranges) {
  const std::array names = {"kv_start", "kv_end"};
  if (!draft.inputs.contains(names[0]) && !draft.inputs.contains(names[1]))
    for (const char* name : names) draft.inputs[name] = Tensor(DType::i32, {draft.size.batches});
  for (const int side : {0, 1})
    for (Index batch = 0; draft.inputs.contains(names[side]) && batch < draft.size.batches; ++batch)
      draft.inputs[names[side]].set(
          batch, real(std::clamp<Index>(ranges[(draft.first_batch + batch) % ranges.size()][side],
                                        0, draft.size.keys)));
}

// A NaN in k for one batch, and in one column of v for the next.
void spoil_keys(AttentionDraft& draft, const std::function<bool(Place)>& is_spoilt) {
  const auto kind = [&](Place at) { return (draft.first_batch + at.batch) % 3; };
  draft.overwrite("k", not_a_number, [&](Place at) { return kind(at) == 1 && is_spoilt(at); });
  draft.overwrite("v", -not_a_number,
                  [&](Place at) { return kind(at) == 0 && at.column == 1 && is_spoilt(at); });
  draft.overwrite("v", infinity,
                  [&](Place at) { return kind(at) == 2 && at.column == 0 && is_spoilt(at); });
}

}  // namespace

void peaked(Random& random, AttentionDraft& draft) {
  redraw(random, draft, "q", [&] { return 3 * random.bell(); });
  draft.fill_columns("v", active_columns,
                     [&](Place at) { return random.bell() + real(at.column % 3); });
}

void ramps(Random& random, AttentionDraft& draft) {
  // The key's number is split over two columns, so that bf16 holds it.
  const double step = draft.format.round(1.25 / draft.scale);
  fill_active(draft, active_columns, [&](Place at) {
    const bool rises = (draft.size.query_heads > 1 ? at.head : draft.turn(at)) % 2 == 0;
    return at.column < 2 ? (rises ? step : -step) : random.bell() / 4;
  });
  draft.fill_columns("k", 2, [&](Place at) {
    const Index centred = at.row - draft.size.keys / 2;
    return real(at.column == 0 ? centred / 32 * 32 : centred % 32);
  });
}

void lone_keys(Random& random, AttentionDraft& draft) {
  const std::vector<Index> order = keys_by_interest(draft.size.keys);
  fill_active(draft, write_codes(random, draft), [&](Place at) {
    const Index turn = (at.batch * draft.size.queries + at.row) * draft.size.query_heads + at.head;
    return code(order[turn % draft.size.keys], at.column) * 2 / draft.scale;
  });
}

void keys_at_edges(Random& random, AttentionDraft& draft) {
  const Index bits = write_codes(random, draft);
  Index key = 0;
  draft.fill("q", [&](Place at) {
    const Index kind = draft.turn(at) % 5;
    if (kind == 4) return 2 * random.bell();
    if (at.column == 0) {
      const KeyRange reach = draft.reach(at);
      key = std::array{reach.end - 1, reach.first, reach.end, reach.first - 1}[kind];
      key = std::clamp<Index>(key, 0, draft.size.keys - 1);
    }
    return at.column < bits ? code(key, at.column) * 2 / draft.scale : 0;
  });
}

void sinks(Random& random, AttentionDraft& draft) {
  const auto is_sink = [&](Place at) {
    const Index kind = (at.batch * draft.size.key_heads + at.head) % 3;
    return kind == 0 ? at.row == 0 : kind == 1 ? at.row % 61 == 5 : at.row == draft.size.keys - 1;
  };
  rank_one_scores(
      random, draft,
      [&](Place at) {
        return std::array{9.0, 12.0, 6.0, 15.0, 7.5, 10.5, 19.0}[draft.turn(at) % 7];
      },
      [&](Place at) { return is_sink(at) ? 1 : 0; }, 0.3);
  redraw(random, draft, "v", [&] { return random.uniform(32, 64); });
  draft.overwrite("v", 0, [&](Place at) { return at.column % 4 != 3 && is_sink(at); });
}

void flat(Random& random, AttentionDraft& draft) {
  fill_active(draft, active_columns,
              [&](Place at) { return draft.turn(at) % 2 == 0 ? 0 : random.bell() / 16; });
  Tensor& v = draft.inputs.at("v");
  std::ranges::fill(v.bytes(), std::byte{0});
  for_each_place(v.shape(), 1, [&](Index first, Place at) {
    v.set(first, random.uniform(1, 2));
    if (draft.size.depth > 1)
      v.set(first + at.row * (draft.size.depth - 1) / draft.size.keys + 1, random.uniform(1, 2));
  });
}

void faint_weights(Random& random, AttentionDraft& draft) {
  // Down to the weights that f16 still holds, or nearly those that f32 does.
  const double widest_gap = draft.format.dtype == DType::f16 ? 10 : 60;
  rank_one_scores(
      random,
      draft,  // Every third row has small scores, whose bound leaves least room for a rough exp.
      [&](Place at) {
        return random.uniform(0.05, 1) * (draft.turn(at) % 3 == 2 ? 1 : widest_gap);
      },
      [&](Place at) { return at.row % 16 == 0 ? 0 : -random.uniform(); }, 0.3);
  draft.fill("v", [&](Place at) {
    return at.row == at.column + draft.size.keys - std::min(draft.size.keys, draft.size.depth)
               ? 1000
               : 0;
  });
}

void close_large_scores(Random& random, AttentionDraft& draft) {
  rank_one_scores(
      random, draft, [&](Place) { return random.either_sign(random.uniform(2, 20)); },
      [](Place) { return 24; }, 1.5);
}

void huge_scores(Random& random, AttentionDraft& draft) {
  rank_one_scores(
      random, draft, [&](Place) { return random.either_sign(random.uniform(100, 120)); },
      [](Place) { return 256; }, 2);
}

void astronomical_scores(Random& random, AttentionDraft& draft) {
  const int top = std::min(std::ilogb(draft.format.max) - 1, 50);
  draft.fill("q", [&](Place at) {
    return at.column == 0 ? random.either_sign(random.in_binades(top / 2, top)) : 0;
  });
  // One key leads by a factor, whatever the query's sign.
  draft.fill("k", [&](Place at) {
    return std::ldexp(at.row == 1 ? 1.9 : at.row == 2 ? -1.7 : random.uniform(-1, 1), top);
  });
}

void cancelling_products(Random& random, AttentionDraft& draft) {
  const double size = std::ldexp(1, std::min(draft.format.fraction_bits, 10) - 2) / draft.scale;
  double last = 0;
  fill_active(draft, active_columns, [&](Place at) {
    if (at.column >= 2) return random.bell();
    last = at.column == 0 ? draft.format.round(random.uniform(1, 2))
                          : last + real(random.integer(1, 3)) / size / draft.scale / 4;
    return last;
  });
  draft.fill_columns("k", 2, [&](Place at) {
    last = at.column == 0 ? draft.format.round(2 * size * random.bell()) : -last;
    return last;
  });
}

void cancelling_bias(Random& random, AttentionDraft& draft) {
  const double gain = draft.format.round(8 / draft.scale);
  rank_one_scores(
      random, draft, [&](Place) { return gain * draft.scale; },
      [&](Place) { return 20 * random.bell(); }, 1);
  const Tensor& k = draft.inputs.at("k");
  const AttentionSize& size = draft.size;
  fill_scores(draft, "bias", wide_bias(draft), [&](Place at) {
    const Index head = at.batch * size.key_heads + at.head / (size.query_heads / size.key_heads);
    return -draft.scale * gain * k.at((head * size.keys + at.column) * size.depth);
  });
}

void rounding(Random& random, AttentionDraft& draft) {
  rank_one_scores(random, draft, [](Place) { return 0; }, [](Place) { return 0; }, 1);
  draft.fill("v", [&](Place at) { return random.uniform(1, 2) * (at.head % 4 == 3 ? -1 : 1); });
}

void extreme_values(Random& random, AttentionDraft& draft) {
  const double large = draft.format.dtype == DType::f16
                           ? draft.format.max
                           : draft.format.max / 8 / real(draft.size.keys);
  draft.fill("v", [&](Place at) {
    return random.uniform(0.5, 1) * (at.column % 2 == 0 ? large : draft.format.min_normal() / 2);
  });
}

void large_products(Random& random, AttentionDraft& draft) {
  fill_active(draft, 2 * active_columns, [&](Place) { return 200 * random.bell(); });
  draft.fill("k", [&](Place) { return 200 * random.bell(); });
}

void subnormal_queries(Random& random, AttentionDraft& draft) {
  fill_active(draft, active_columns,
              [&](Place) { return random.uniform(-1, 1) * draft.format.min_normal(); });
  draft.fill_columns("k", active_columns,
                     [&](Place) { return random.uniform(-1, 1) * draft.format.max / 4; });
}

void visible_non_finite(Random&, AttentionDraft& draft) {
  const auto kind = [&](Place at) { return (draft.first_batch + at.batch) % 4; };
  draft.overwrite("q", not_a_number, [&](Place at) {
    return kind(at) == 0 && draft.turn(at) % 4 == 1 && at.column == 2;
  });
  draft.overwrite("k", -not_a_number,
                  [&](Place at) { return kind(at) == 1 && at.row == 1 && at.column == 0; });
  draft.overwrite("v", not_a_number,
                  [&](Place at) { return kind(at) == 2 && at.row == 0 && at.column == 1; });
  draft.overwrite("v", infinity, [&](Place at) {
    return kind(at) == 2 && at.row == 0 && at.column >= 3 && at.column <= 4;
  });
  draft.overwrite("v", -infinity,
                  [&](Place at) { return kind(at) == 2 && at.row == 2 && at.column == 4; });
  // The score is +inf or -inf, by the query's sign.
  draft.overwrite("k", infinity,
                  [&](Place at) { return kind(at) == 3 && at.row == 2 && at.column == 0; });
}

void boolean_mask(Random& random, AttentionDraft& draft) {
  const auto is_kept = ragged_mask(random, draft);
  fill_scores(draft, "mask", DType::boolean, [&](Place at) { return is_kept(at) ? 1 : 0; });
}

void infinite_bias(Random& random, AttentionDraft& draft) {
  const auto is_kept = ragged_mask(random, draft);
  fill_scores(draft, "bias", draft.format.dtype,
              [&](Place at) { return is_kept(at) ? random.bell() : -infinity; });
}

void scattered_masks(Random& random, AttentionDraft& draft) {
  if (draft.inputs.contains("mask"))
    redraw(random, draft, "mask", [&] { return random.chance(0.75) ? 1 : 0; });
  if (draft.inputs.contains("bias"))
    redraw(random, draft, "bias", [&] { return 2 * random.bell(); });
}

void finite_bias(Random& random, AttentionDraft& draft) {
  fill_scores(draft, "bias", wide_bias(draft), [&](Place at) {
    const Index turn = draft.turn(at);
    if (turn % 4 == 1) return std::array{-2e4, -1e6, -1e9, -1e31}[turn / 4 % 4];
    const bool lowered = turn % 4 == 3 ? at.column < draft.size.keys - 3 : at.column % 4 == 2;
    return lowered ? -1e9 : random.bell();
  });
  // The bound cannot pin down the weights of those rows, so close values keep them informative.
  draft.fill("v", [&](Place) { return random.uniform(3.7, 4); });
}

void key_ranges(Random& random, AttentionDraft& draft) {
  const Index keys = draft.size.keys;
  const Index middle = std::bit_floor(static_cast<std::uint64_t>(keys)) / 2;
  const std::vector<std::array<Index, 2>> ranges = {
      {random.integer(1, std::max<Index>(keys / 3, 1)), keys - random.integer(1, 3)},
      {middle + 1, keys - 5},
      {0, middle + 1},
      {middle, keys},
      {middle - 1, middle},
      {keys - 1, keys},
      {middle, middle},
      {keys - 2, 3},
      {0, 0},
      {0, keys}};
  set_ranges(draft, ranges);
}

void ranges_if_any(Random& random, AttentionDraft& draft) {
  if (draft.inputs.contains("kv_start") || draft.inputs.contains("kv_end"))
    key_ranges(random, draft);
}

void aligned_ranges(Random&, AttentionDraft& draft) {
  const Index last = draft.size.keys / 128 * 128;
  set_ranges(draft, {{128, last}, {0, 128}, {64, last - 64}, {last - 128, last}});
}

void garbage_outside_ranges(Random&, AttentionDraft& draft) {
  const AttentionDraft unmasked = {draft.size, draft.format, draft.scale, draft.inputs};
  std::vector<KeyRange> stored(draft.size.batches);
  for (Index batch = 0; batch < draft.size.batches; ++batch)
    stored[batch] = unmasked.reach({batch});
  const auto outside = [&](Place at) {
    return at.row < stored[at.batch].first || at.row >= stored[at.batch].end;
  };
  for (const char* name : {"k", "v"}) {
    draft.overwrite(name, not_a_number, outside);
    draft.overwrite(name, -infinity, [&](Place at) { return outside(at) && at.row % 3 == 1; });
  }
}

void hidden_giants(Random& random, AttentionDraft& draft) {
  hide_every_fifth_key(draft);
  const double giant = std::min(draft.format.max, 0x1p60);
  draft.fill("q", [&](Place at) {
    return at.column < 2 ? std::copysign(giant, draft.scale) : random.bell();
  });
  draft.fill("k", [&](Place at) {
    return at.column >= 2 ? random.bell() : at.row % 5 == 3 ? giant : 0;
  });
  draft.overwrite("v", draft.format.max, [](Place at) { return at.row % 5 == 3; });
}

void hidden_nans(Random&, AttentionDraft& draft) {
  hide_every_fifth_key(draft);
  spoil_keys(draft, [](Place at) { return at.row % 5 == 3; });
}

void nans_out_of_reach(Random&, AttentionDraft& draft) {
  // Just beyond the reach of all queries, and of the earlier or the later half of them.
  const Index last = draft.size.queries - 1;
  const auto reach = [&](Index query) { return draft.reach({0, 0, query}); };
  const std::array keys = {reach(0).first - 1, reach(last / 2).first - 1,
                           reach(last - last / 4).end, reach(last).end};
  spoil_keys(draft, [&](Place at) { return std::ranges::count(keys, at.row) > 0; });
}

void ragged_lengths(Random& random, AttentionDraft& draft) {
  const AttentionSize& size = draft.size;
  for (Index batch = 0; batch < size.batches; ++batch) {
    const double share = random.uniform(0.2, 0.9);
    const auto pick = [&](Index whole, Index turn) {
      const auto part = static_cast<Index>(share * real(whole));
      const std::array lengths = {
          whole, part, Index{0}, Index{1}, part / 16 * 16, part / 16 * 16 + 1, whole - 1, Index{0}};
      return std::clamp<Index>(lengths[turn % lengths.size()], 0, whole);
    };
    // One sequence is whole, and it is not the first, which schedules often take for the longest.
    const Index turn = batch == 1 || size.batches == 1 ? 0
                       : batch == 0                    ? 1
                                                       : draft.first_batch + batch;
    draft.serving.keys.push_back(pick(size.keys, turn));
    // Equal lengths stay equal, as in a prefill. Otherwise an empty side meets one that is not.
    draft.serving.queries.push_back(
        size.queries == size.keys ? draft.serving.keys.back()
                                  : std::max<Index>(pick(size.queries, turn < 2 ? turn : turn + 1),
                                                    turn < 2 && size.queries > 0 ? 1 : 0));
  }
}

void empty_ends(Random& random, AttentionDraft& draft) {
  ragged_lengths(random, draft);
  for (std::vector<Index>* lengths : {&draft.serving.queries, &draft.serving.keys})
    if (lengths->size() > 2) lengths->front() = lengths->back() = 0;
}

void nan_tails(Random&, AttentionDraft& draft) { draft.serving.nan_tails = true; }
void shared_pages(Random&, AttentionDraft& draft) { draft.serving.shares_pages = true; }
void wild_entries(Random&, AttentionDraft& draft) { draft.serving.wild_entries = true; }

}  // namespace attention_designs
}  // namespace lastbit
