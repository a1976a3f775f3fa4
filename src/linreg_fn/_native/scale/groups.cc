// A fit for each group. The rows are sorted by their codes, and each group gathers its own.
#include <numeric>

#include "scale/kernels.h"
#include "scale/members.h"

namespace linreg::scale {
namespace {

// A task takes about this many rows, or groups. Either is a few hundred microseconds.
constexpr Index kGroupTaskRows = 1 << 14, kTaskGroups = 1 << 10;
// Rows that are gathered at a time, and how far ahead the cache is asked for them.
constexpr Index kGatheredRows = 256, kRowsAhead = 24;
// With this many outputs for each term, a block's products of outputs cost more than it saves.
constexpr Index kManyOutputs = 10;

// Group g has the rows order[starts[g]:starts[g + 1]], in their own order.
struct Grouping {
  std::vector<std::uint32_t> starts;
  std::unique_ptr<std::uint32_t[]> order;

  // A counting sort. A row whose code is out of range is in no group.
  Grouping(const Array& codes, Index count) : starts(count + 3) {
    const Index n = codes.shape[0];
    const auto code = [&](Index i) { return std::min<Index>(codes.at<std::uint32_t>(i), count); };
    for (Index i = 0; i < n; ++i) ++starts[code(i) + 2];
    std::partial_sum(starts.begin(), starts.end(), starts.begin());
    order.reset(new std::uint32_t[n]);
    for (Index i = 0; i < n; ++i) order[starts[code(i) + 1]++] = i;
  }
};

LINREG_INLINE void prefetch_row(const Table& table, Index i) {
  if (!table.data || table.columns == 0) return;
  const Index size = size_of(table.type), step = table.column_step == 1 ? 64 / size : 1;
  const char* row = table.data + i * table.row_step * size;
  for (Index j = 0; j < table.columns - 1; j += step) {
    __builtin_prefetch(row + j * table.column_step * size);
  }
  __builtin_prefetch(row + (table.columns - 1) * table.column_step * size);
}

void solve_some_groups(const Rows& rows, const Table& counts, const Grouping& grouping, Index first,
                       Index last, Members& members) {
  const Index p = rows.x.columns, k = rows.y.columns, final_row = grouping.starts[last];
  const Matrix block(kGatheredRows, rows.width(), Precision::kPlain);
  const Matrix weights(1, kGatheredRows, Precision::kPlain);
  const Rows gathered{Table(block).part(0, 1, kGatheredRows, p),
                      Table(block).part(0, 1 + p, kGatheredRows, k),
                      rows.weights.data ? Table(weights).transposed() : Table()};
  for (Index g = first; g < last; ++g) {
    Sums& sums = members.next();
    sums.clear();
    Census of_copies;
    for (Index start = grouping.starts[g], count; start < grouping.starts[g + 1]; start += count) {
      count = std::min(kGatheredRows, grouping.starts[g + 1] - start);
      for (Index i = 0; i < count; ++i) {
        const Index ahead = grouping.order[std::min(start + i + kRowsAhead, final_row - 1)];
        for (const Table* table : {&rows.x, &rows.y, &rows.weights}) prefetch_row(*table, ahead);
        weights(0, i) = rows.read(grouping.order[start + i], &block(i, 0));
        if (counts.data) of_copies.count_row(weights(0, i), counts(grouping.order[start + i]));
      }
      if (count >= Sums::kFewRows && k < kManyOutputs * (1 + p)) {
        sums.add_rows(gathered.some(0, count));
      } else {
        for (Index i = 0; i < count; ++i) sums.add_row(&block(i, 0), weights(0, i));
      }
    }
    sums.normalise();
    if (counts.data) sums.census = of_copies;
    members.submit(g);
  }
  members.finish();
}

}  // namespace

void solve_groups(const Call& call) {
  const Rows rows = Rows::of(call.arguments);
  const Table counts(call.arguments[kCounts]);
  const Index count = call.results[kStatus].shape[0];
  require(rows.x.rows <= INT32_MAX, "there are too many rows for groups");
  const Request request = request_of_members(call);
  const Grouping grouping(call.arguments[kMembersFields], count);

  std::vector<Index> bounds{0};
  for (Index g = 1; g <= count; ++g) {
    const Index taken = grouping.starts[g] - grouping.starts[bounds.back()];
    if (g == count || taken >= kGroupTaskRows || g - bounds.back() == kTaskGroups) {
      bounds.push_back(g);
    }
  }
  parallel_for(call.threads, bounds.size() - 1, [&](Index task) {
    Members members(request, call.results);
    solve_some_groups(rows, counts, grouping, bounds[task], bounds[task + 1], members);
  });
}

}  // namespace linreg::scale
