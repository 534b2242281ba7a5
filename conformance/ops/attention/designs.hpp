#pragma once

#include "conformance/generate/suite.hpp"
#include "reference/ops/attention/attention.hpp"

namespace lastbit {

struct AttentionSize {
  Index batches;
  Index query_heads;
  Index key_heads;
  Index queries;
  Index keys;
  Index depth;
};

// A place in a tensor of rank 4: for q and the bias the row is a query, for k and v a key.
struct Place {
  Index batch;
  Index head;
  Index row;
  Index column;
};

// A case being built. Every design finds q, k and v filled with random values, and the
// optional inputs that the case has in their final shapes and types.
struct AttentionDraft {
  AttentionSize size;
  const Format& format;
  double scale;
  Tensors inputs;
  Causal causal = Causal::none;
  Window window;
  Index first_batch = 0;  // where the batches are shared out among several cases

  // How serve() is to lay the case out.
  struct Serving {
    // The lengths of the sequences, where the layout lets them differ. Empty means all whole.
    std::vector<Index> queries;
    std::vector<Index> keys;
    bool nan_tails = false;  // otherwise unused rows of a page hold large, stale values
    bool shares_pages = false;
    bool wild_entries = false;  // unused entries of the block table name no page
  } serving;

  using Value = std::function<double(Place)>;
  void fill(const std::string& name, const Value& value);
  // Only the first `count` columns, or as many as there are.
  void fill_columns(const std::string& name, Index count, const Value& value);
  // Replaces the elements for which `where` holds.
  void overwrite(const std::string& name, double value, const std::function<bool(Place)>& where);
  void add(const std::string& name, DType dtype, const Shape& shape, const Value& value);
  Shape score_shape() const { return {size.batches, size.query_heads, size.queries, size.keys}; }
  // Numbers the queries of all batches and heads, so that a kernel of one query sees every kind.
  Index turn(Place at) const {
    return ((first_batch + at.batch) * size.query_heads + at.head) * size.queries + at.row;
  }
  // The keys that the ranges, causality and the window leave to a query.
  KeyRange reach(Place at) const;
};

using AttentionDesign = std::function<void(Random&, AttentionDraft&)>;

namespace attention_designs {

// Scores and values.

// Scores that spread over several units, as in a trained model.
void peaked(Random& random, AttentionDraft& draft);
// Scores rise with the key for even heads and fall for odd ones, so the key at an edge of any mask
// dominates its row, and the first key beyond the edge would dominate even more.
void ramps(Random& random, AttentionDraft& draft);
// Each query picks out one key, and between them they pick the last keys and every tile's ends.
void lone_keys(Random& random, AttentionDraft& draft);
// Four queries in five pick out the key just inside or just outside one end of their reach. Unlike
// `ramps` it stays sharp at any length. It follows the ranges.
void keys_at_edges(Random& random, AttentionDraft& draft);
// A few keys take most of the weight, and the many faint ones together decide the output.
void sinks(Random& random, AttentionDraft& draft);
// Equal scores, and values that mark each stretch of keys in a column of its own.
void flat(Random& random, AttentionDraft& draft);
// The values are an identity matrix, so each output is one weight, down to the faintest.
void faint_weights(Random& random, AttentionDraft& draft);
// Large scores that differ by little, which a narrow score format cannot tell apart.
void close_large_scores(Random& random, AttentionDraft& draft);
// Scores near +-30,000, far beyond exp's range and below the usual finite mask value.
void huge_scores(Random& random, AttentionDraft& draft);
// Scores up to 2^100, where one rounding of the maximum alone would overflow exp.
void astronomical_scores(Random& random, AttentionDraft& draft);
// Small scores from large products, which rounding the scaled query would upset.
void cancelling_products(Random& random, AttentionDraft& draft);
// An f32 bias cancels large scores, so that the scale and the bias must both be accurate.
void cancelling_bias(Random& random, AttentionDraft& draft);
// Positive values and varied weights, for the bias test.
void rounding(Random& random, AttentionDraft& draft);
// Values as large as the analysis allows in even columns, and subnormal in odd ones.
void extreme_values(Random& random, AttentionDraft& draft);
// q*k overflows f16 before it is scaled. The scale must be about 2^-16.
void large_products(Random& random, AttentionDraft& draft);
// Subnormal queries against keys so large that the products count.
void subnormal_queries(Random& random, AttentionDraft& draft);
// A visible NaN or infinity in q, k and v, each in a batch of its own. Needs four batches.
void visible_non_finite(Random& random, AttentionDraft& draft);

// Masks, to follow one of the above.

// Runs of hidden keys with ragged edges, a row with its leading tiles hidden, and an empty row.
void boolean_mask(Random& random, AttentionDraft& draft);
void infinite_bias(Random& random, AttentionDraft& draft);
// Some keys at -1e9, and whole rows as low as -1e31, none of which hides anything.
void finite_bias(Random& random, AttentionDraft& draft);
// A different range for each batch; from the third on, single keys and empty ranges.
void key_ranges(Random& random, AttentionDraft& draft);
// The same, unless the case has neither kv_start nor kv_end.
void ranges_if_any(Random& random, AttentionDraft& draft);
// Ranges that start and end at multiples of 64.
void aligned_ranges(Random& random, AttentionDraft& draft);
// NaNs and infinities in the keys and values outside the ranges, which must come first.
void garbage_outside_ranges(Random& random, AttentionDraft& draft);
// Masked keys whose scores are higher than any finite mask value can hide.
void hidden_giants(Random& random, AttentionDraft& draft);
// Masked keys with a NaN or an infinity in k or in one column of v, each in a batch of its own.
void hidden_nans(Random& random, AttentionDraft& draft);
// The same for keys that only causality or the window hides.
void nans_out_of_reach(Random& random, AttentionDraft& draft);
// Random values in whichever of the mask and the bias the case has.
void scattered_masks(Random& random, AttentionDraft& draft);

// Layouts, for a case that is paged or packed.

// Sequences that are whole, empty, of one row, and at and just past a multiple of 16.
void ragged_lengths(Random& random, AttentionDraft& draft);
// The same, with the first and the last empty.
void empty_ends(Random& random, AttentionDraft& draft);
// Each sets its flag in AttentionDraft::Serving.
void nan_tails(Random& random, AttentionDraft& draft);
void shared_pages(Random& random, AttentionDraft& draft);
void wild_entries(Random& random, AttentionDraft& draft);

}  // namespace attention_designs
}  // namespace lastbit
