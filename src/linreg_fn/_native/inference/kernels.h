// The kernels of `Scores`. Each computes what its namesake in `_inference` does in JAX.
#pragma once

#include "kernel.h"

#define LINREG_SCORES                                                                        \
  "scores.rows.x:f(n,p) scores.rows.y:f(n,k) scores.weights:f(n)? scores.rows.counts:f(n)? " \
  "scores.rows.columns:b(p) scores.projected:f(n,p)? scores.x_mean:f(p) "                    \
  "scores.x_correction:f(p) scores.y_mean:f(k) scores.y_correction:f(k) scores.coef:f(p,k) " \
  "scores.unit:f(k) scores.given_weight:f() scores.whitener:f(m,p) scores.probe:f(m) "       \
  "scores.bread:f(q,r) "

#define LINREG_WINDOWS \
  "windows.order:i(n)? windows.first:i(w) windows.last:i(w) windows.weight:f(w)? "

#define LINREG_SQUARES                                                                     \
  "-> covariance:f(q,q,k) live:i() copies:f() share:f() squared_share:f() log_weight:f() " \
  "leverage:f() top_leverage:f() squares:f(k) gradient:f(m,k)"

namespace linreg::inference {

void mean_offsets(const Call& call);
void square_rows(const Call& call);
void square_clusters(const Call& call);
void square_windows(const Call& call);

}  // namespace linreg::inference
