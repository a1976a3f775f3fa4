// A batch of fits, each written to its place in the results as its sums become ready.
#pragma once

#include <array>

#include "scale/lanes.h"

namespace linreg::scale {

// The results of member i, where each of the kFields `results` has the members as its first axis.
std::array<Array, kFields> member_results(const Array* results, Index i);

// What a call of LINREG_MEMBERS asks of each.
Request request_of_members(const Call& call);

// Collects sums until they fill the lanes. Each task has one of its own.
class Members {
 public:
  Members(const Request& request, const Array* results);

  // Where the caller puts the next sums, normalised, before it calls `submit`.
  Sums& next() { return sums_[waiting_]; }
  void submit(Index member);

  // Solves those that are still waiting.
  void finish();

 private:
  const Request& request_;
  const Array* results_;
  const bool in_lanes_;
  Lanes lanes_;
  std::vector<Sums> sums_;
  Index members_[kLanes] = {}, waiting_ = 0;
};

}  // namespace linreg::scale
