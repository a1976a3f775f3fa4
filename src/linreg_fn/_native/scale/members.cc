#include "scale/members.h"

#include "scale/kernels.h"

namespace linreg::scale {

std::array<Array, kFields> member_results(const Array* results, Index i) {
  std::array<Array, kFields> own;
  for (Index field = 0; field < kFields; ++field) {
    const Array& all = results[field];
    own[field] = {true,
                  all.type,
                  all.data + i * all.strides[0],
                  {all.shape[1], all.shape[2], 1, 1},
                  {all.strides[1], all.strides[2], 0, 0}};
  }
  return own;
}

Request request_of_members(const Call& call) {
  const Array* given = call.arguments;
  Request request(given[kRidge], given[kMask], call.options[0],
                  member_results(call.results, 0).data());
  request.min_rows = std::max(given[kMinRows].at<std::int32_t>(), 0);
  request.keep_empty = call.options[1];
  return request;
}

Members::Members(const Request& request, const Array* results)
    : request_(request),
      results_(results),
      in_lanes_(Lanes::suits(request)),
      lanes_(request),
      sums_(in_lanes_ ? kLanes : 1, Sums(1 + request.p + request.problem.k, 1 + request.p)) {}

void Members::submit(Index member) {
  Sums& sums = next();
  sums.clear_faded(results_[kCoef].type);
  if (!(in_lanes_ && Lanes::suits(request_, sums))) {
    return solve_one(request_, sums, 0, member_results(results_, member).data());
  }
  members_[waiting_++] = member;
  if (waiting_ == kLanes) finish();
}

void Members::finish() {
  if (waiting_ == 0) return;
  checkpoint(kWorkBetweenLooks / 1024);
  lanes_.solve(sums_.data(), waiting_, members_, results_);
  for (Index l = 0; l < waiting_; ++l) {
    if (lanes_.is_sure(l)) continue;
    solve_one(request_, sums_[l], 0, member_results(results_, members_[l]).data());
  }
  waiting_ = 0;
}

}  // namespace linreg::scale
