// Which rows an attention block has, which keys they see, and where those keys lie in memory.
#pragma once

#include "device/ops/attention/attention.hpp"
#include "device/ops/spans.hpp"

namespace lastbit::device {

// Keys count from the start of their sequence.
struct KeyRange {
  int64_t begin, end;

  LASTBIT_DEVICE bool holds(int64_t key) const { return key >= begin && key < end; }
  LASTBIT_DEVICE KeyRange within(const KeyRange& other) const {
    return {larger(begin, other.begin), smaller(end, other.end)};
  }
};

struct QueryRow {
  int64_t batch, head;
  int64_t query;     // its place in q
  int64_t diagonal;  // the key from which ALiBi measures
  bool exists;       // false past the end of the last tile
};

// One key head of one sequence.
struct HeadGroup {
  int64_t batch, kv_head;
  Span query_span, key_span;
  int64_t kv_end;
  int64_t shift;  // from a query's number to its place among the keys
  KeyRange keys;  // that the block may read

  LASTBIT_DEVICE QueryRow row_at(const Attention& job, int64_t row) const {
    const int64_t query = row / job.group;
    return {batch, kv_head * job.group + row % job.group, query_span.first + query,
            query + kv_end - query_span.length, query < query_span.length};
  }

  LASTBIT_DEVICE KeyRange seen_by(const Attention& job, int64_t first, int64_t last) const {
    return keys.within({first + shift - job.left, last + shift + job.right + 1});
  }

  LASTBIT_DEVICE KeyRange seen_by(const Attention& job, const QueryRow& row) const {
    const int64_t query = row.query - query_span.first;
    return row.exists ? seen_by(job, query, query) : KeyRange{0, 0};
  }
};

LASTBIT_DEVICE HeadGroup head_group(const Attention& job, int64_t batch, int64_t kv_head) {
  const Span queries = span_of(job.queries, batch);
  const Span keys = span_of(job.keys, batch);
  const auto count = [&](const View<1>& counts, int64_t otherwise) {
    return counts.data == nullptr ? otherwise : load_count(counts, counts.at(batch), keys.length);
  };
  const int64_t kv_end = count(job.kv_end, keys.length);
  return {batch,
          kv_head,
          queries,
          keys,
          kv_end,
          job.bottom_right ? kv_end - queries.length : 0,
          {count(job.kv_start, 0), kv_end}};
}

// A block's share of a tensor that is laid out like q or k.
struct BlockShare : HeadGroup {
  int64_t first_row, split;
  int rows;  // 0 for a spare block
  int first_column, columns;
};

// The tensor has `rows_each` rows at each place of `sequences`.
LASTBIT_DEVICE BlockShare block_share(const Attention& job, int64_t block, const BlockShape& shape,
                                      const Sequences& sequences, int64_t rows_each) {
  const int first_column = static_cast<int>(block % shape.parts()) * shape.columns;
  block /= shape.parts();
  const int64_t split = block % job.splits;
  block /= job.splits;
  const int64_t tiles = sequences.tiles(rows_each, shape.rows);
  const TilePlace tile = tile_at(sequences, block % tiles, rows_each, shape.rows);
  const int64_t rows_left = span_of(sequences, tile.sequence).length * rows_each - tile.first_row;
  return {head_group(job, tile.sequence, block / tiles),
          tile.first_row,
          split,
          static_cast<int>(smaller<int64_t>(larger<int64_t>(rows_left, 0), shape.rows)),
          first_column,
          smaller(shape.width - first_column, shape.columns)};
}

// A block's share of the queries, and the calling thread's row in it. Its `keys` are those that
// some row may see.
struct AttentionBlock : BlockShare {
  QueryRow row;
  KeyRange row_keys;

  // Tiles start at multiples of their size, and a tile that a row cannot see leaves that row's
  // state unchanged. So a row's bits do not depend on the other rows of its block.
  LASTBIT_DEVICE int64_t first_tile() const {
    return keys.begin < keys.end ? keys.begin / Attention::tile_keys * Attention::tile_keys
                                 : keys.end;
  }
};

LASTBIT_DEVICE AttentionBlock attention_block(const Attention& job, int64_t block,
                                              const BlockShape& shape, int own_row) {
  BlockShare share = block_share(job, block, shape, job.queries, job.group);
  if (job.splits > 1) {
    const int64_t length = Attention::split_length(share.key_span.length);
    share.keys = share.keys.within({share.split * length, (share.split + 1) * length});
  }
  share.keys = share.seen_by(job, share.first_row / job.group,
                             (share.first_row + share.rows - 1) / job.group);
  const QueryRow row = share.row_at(job, share.first_row + own_row);
  return {share, row, share.seen_by(job, row)};
}

// In place of an offset, for a row that must not be read. No stride is negative.
constexpr int64_t absent = -1;

// Where the rows of a tile start in their tensor.
struct TileOrigins {
  int64_t of[Attention::tile_keys];
};

struct KeyOrigins {
  int64_t k, v;
};

// Keys that no row of the block sees are absent: they, and their pages' numbers, may hold anything.
LASTBIT_DEVICE KeyOrigins origins_of(const Attention& job, const HeadGroup& group, int64_t key) {
  if (!group.keys.holds(key)) return {absent, absent};
  int64_t outer = group.batch;
  int64_t place = group.key_span.first + key;
  if (job.block_table.data != nullptr) {
    const int64_t entry = key / job.page_size;
    outer = load_count(job.block_table, job.block_table.at(group.batch, entry), job.pages - 1);
    place = key - entry * job.page_size;
  }
  return {job.k.at(outer, group.kv_head, place, 0), job.v.at(outer, group.kv_head, place, 0)};
}

// One thread looks up each key of a tile. The others can use that after a barrier.
LASTBIT_DEVICE void locate_keys(const Attention& job, const HeadGroup& group, int64_t first_key,
                                TileOrigins& k, TileOrigins& v) {
  const int thread = thread_index();
  if (thread >= Attention::tile_keys) return;
  const KeyOrigins origins = origins_of(job, group, first_key + thread);
  k.of[thread] = origins.k;
  v.of[thread] = origins.v;
}

}  // namespace lastbit::device
