#include "scale/members.h"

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

Members::Members(const Request& request, const Array* results)
    : request_(request),
      results_(results),
      in_lanes_(Lanes::suits(request)),
      lanes_(request),
      sums_(in_lanes_ ? kLanes : 1, Sums(request.problem.width(), 1 + request.p)) {}

void Members::submit(Index member) {
  const Sums& sums = next();
  if (!(in_lanes_ && sums.valid && sums.unscaled && sums.count >= request_.min_rows &&
        sums.diagonal(0) > 0)) {
    return solve_one(request_, sums, 0, member_results(results_, member).data());
  }
  members_[waiting_++] = member;
  if (waiting_ == kLanes) finish();
}

void Members::finish() {
  if (waiting_ == 0) return;
  lanes_.solve(sums_.data());
  results_[kCoef].type == Type::kFloat32 ? write<float>() : write<double>();
  for (Index l = 0; l < waiting_; ++l) {
    if (lanes_.is_sure(l)) continue;
    solve_one(request_, sums_[l], 0, member_results(results_, members_[l]).data());
  }
  waiting_ = 0;
}

// Every lane, as a fit of full rank.
template <class T>
void Members::write() {
  const Problem& problem = request_.problem;
  const Index count = waiting_, p = problem.p;
  const bool penalised = problem.penalised();
  for (Index field = 0; field < kFields; ++field) {
    const std::vector<Vector>& values = lanes_.field(field);
    const Index size = values.size();
    T* const out = reinterpret_cast<T*>(results_[field].data);
    for (Index e = 0; e < size; ++e) {
      for (Index l = 0; l < count; ++l) out[members_[l] * size + e] = values[e][l];
    }
  }
  for (Index l = 0; l < count; ++l) {
    const Index i = members_[l];
    results_[kRank].at<std::int32_t>(i) = problem.terms();
    results_[kStatus].at<std::int32_t>(i) = static_cast<std::int32_t>(Status::kOk);
    results_[kAbsorbed].at<std::int32_t>(i) = 0;
    results_[kInterceptEstimable].at<bool>(i) = true;
    results_[kPenalised].at<bool>(i) = penalised;
    for (Field field : {kEstimable, kColumns}) std::fill_n(results_[field].data + i * p, p, true);
  }
}

}  // namespace linreg::scale
