// A fit for each window, where both ends of the windows only ever move forward.
//
// Windows that all reach some place are cut there. Their left parts are summed backwards from it
// and their right parts forwards, so each window costs two rows and one merge, and no row is ever
// subtracted. What long windows have in common comes from a tree of sums.
#include "scale/kernels.h"
#include "scale/members.h"

namespace linreg::scale {
namespace {

// A task keeps a left part for each of its windows. They should fit in about this many bytes.
constexpr Index kTaskBytes = 1 << 22, kLeastWindows = 64, kMostWindows = 2048;

// The sums of consecutive rows, weighted as at the last, and the decay of all rows before them.
struct Run {
  Sums sums;
  Decay decay;

  void clear() { sums.clear(), decay = {}; }

  void append(const Run& later) {
    sums.discount(later.decay);
    sums.add(later.sums);
    decay = decay * later.decay;
  }
};

// The arrays of Python's `Windows`.
enum WindowsField { kStart = kMembersFields, kEnd, kOrder, kHalvings };

// The rows in the order that the windows count them. Each task has a copy, for its buffer.
class History {
 public:
  explicit History(const Array* arguments)
      : rows_(Rows::of(arguments)),
        order_(arguments[kOrder]),
        halvings_(arguments[kHalvings]),
        row_(round_up(rows_.width(), kLanes)) {}

  Index size() const { return rows_.x.rows; }
  Index row(Index place) const { return order_.present ? order_.at<std::int32_t>(place) : place; }
  Run empty() const { return {Sums(rows_.width(), 1 + rows_.x.columns), {}}; }

  // Both add the rows from `start` to `end`, which adjoin those of `run`.
  void append(Run& run, Index start, Index end) {
    for (Index place = start; place < end; ++place) {
      if (halvings_.data) {
        run.sums.discount(step(place));
        run.decay = run.decay * step(place);
      }
      run.sums.add_row(row_.data(), rows_.read(row(place), row_.data()));
    }
  }
  void prepend(Run& run, Index start, Index end) {
    for (Index place = end - 1; place >= start; --place) {
      run.sums.add_row(row_.data(), rows_.read(row(place), row_.data()), run.decay);
      if (halvings_.data) run.decay = run.decay * step(place);
    }
  }

 private:
  // The decay on the way to a row from the one before. It is mostly the same as last time.
  const Decay& step(Index place) {
    if (const double halvings = halvings_(place); halvings != last_halvings_) {
      require(halvings >= 0, "weights must not grow with age");
      last_step_ = Decay::of_halvings(last_halvings_ = halvings);
    }
    return last_step_;
  }

  Rows rows_;
  Array order_;
  Table halvings_;
  std::vector<double> row_;
  double last_halvings_ = 0;
  Decay last_step_;
};

// Run i of level l holds the rows from i·leaf·2ˡ to (i + 1)·leaf·2ˡ. It may have no levels.
struct Tree {
  Index leaf = 1;
  std::vector<std::vector<Run>> levels;

  void grow(const History& history, Index leaf_rows, const Threads& threads) {
    leaf = leaf_rows;
    for (Index count = history.size() / leaf; count > 0; count /= 2) {
      std::vector<Run> level(count, history.empty());
      parallel_for(threads, count, [&](Index i) {
        if (levels.empty()) return History(history).prepend(level[i], i * leaf, (i + 1) * leaf);
        level[i] = levels.back()[2 * i];
        level[i].append(levels.back()[2 * i + 1]);
      });
      levels.push_back(std::move(level));
    }
  }

  // Makes `run` the rows from `start` to `end`.
  void sum(History& history, Index start, Index end, Run& run) const {
    run.clear();
    Index from = (start + leaf - 1) / leaf;
    const Index to = end / leaf;
    if (levels.empty() || from >= to) return history.prepend(run, start, end);
    history.prepend(run, start, from * leaf);
    while (from < to) {
      Index l = 0;
      while (from % (Index{2} << l) == 0 && from + (Index{2} << l) <= to) ++l;
      run.append(levels[l][from >> l]);
      from += Index{1} << l;
    }
    history.append(run, to * leaf, end);
  }
};

struct Windows {
  const Array &starts, &ends;

  Index count() const { return starts.shape[0]; }
  Index start(Index i) const { return starts.at<std::int32_t>(i); }
  Index end(Index i) const { return ends.at<std::int32_t>(i); }
};

void solve_some_windows(History history, const Windows& windows, const Tree& tree, Index first,
                        Index last, Members& members) {
  std::vector<Run> lefts(1, history.empty());  // One for each distinct start, the latest first.
  Run right = history.empty();
  for (Index next; first < last; first = next) {
    const Index cut = windows.end(first);
    for (next = first + 1; next < last && windows.start(next) < cut;) ++next;

    std::size_t top = 0;
    tree.sum(history, windows.start(next - 1), cut, lefts[0]);
    for (Index i = next - 1; i > first; --i) {
      if (windows.start(i - 1) == windows.start(i)) continue;
      if (++top == lefts.size()) lefts.push_back(history.empty());
      lefts[top] = lefts[top - 1];
      history.prepend(lefts[top], windows.start(i - 1), windows.start(i));
    }

    right.clear();
    for (Index i = first; i < next; ++i) {
      if (i > first) {
        top -= windows.start(i) != windows.start(i - 1);
        history.append(right, windows.end(i - 1), windows.end(i));
      }
      Sums& sums = members.next();
      if (right.decay.is_one()) {
        sums.set_to_sum(lefts[top].sums, right.sums);
      } else {
        sums = lefts[top].sums;
        sums.discount(right.decay);
        sums.add(right.sums);
      }
      sums.census.rounded = sums.census.decayed;
      members.submit(history.row(i));
    }
  }
  members.finish();
}

}  // namespace

void solve_windows(const Call& call) {
  const History history(call.arguments);
  const Windows windows{call.arguments[kStart], call.arguments[kEnd]};
  const Index n = history.size(), count = windows.count();
  require(count == n || !call.arguments[kOrder].present,
          "an order comes with a window for each row");
  require(!call.arguments[kCounts].present, "windows take no counts");
  const Request request = request_of_members(call);
  const Index bytes = history.empty().sums.words.size() * sizeof(Guarded);
  const Index task_windows = std::clamp(kTaskBytes / bytes, kLeastWindows, kMostWindows);

  // Equal windows stay in one task, and so get the same bits.
  std::vector<Index> bounds{0};
  Index longest = 0;
  for (Index i = 0, start = 0, end = 0; i < count; ++i) {
    const bool repeated = windows.start(i) == start && windows.end(i) == end;
    require(windows.start(i) >= start && windows.end(i) >= end, "windows must move forward");
    start = windows.start(i), end = windows.end(i);
    require(start < end && end <= n, "a window must hold some of the rows");
    require(history.row(i) >= 0 && history.row(i) < count, "the order must be one of the rows");
    if (i - bounds.back() >= task_windows && !repeated) bounds.push_back(i);
    longest = std::max(longest, end - start);
  }
  bounds.push_back(count);

  // A task sums up to two leaves row by row, and the tree takes less room than the results.
  Tree tree;
  if (longest > task_windows && bounds.size() > 2) {
    tree.grow(history, std::max(task_windows / 8, 4 * n / count), call.threads);
  }
  parallel_for(call.threads, bounds.size() - 1, [&](Index task) {
    Members members(request, call.results);
    solve_some_windows(history, windows, tree, bounds[task], bounds[task + 1], members);
  });
}

}  // namespace linreg::scale
