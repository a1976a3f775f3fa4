// Solves Λu − Aᵀs = g, where s = We + b and e = a − Au, by refinement in double words.
#include "tangent.h"

#include <limits>

#include "numerics/matrix.h"

namespace linreg {
namespace {

// As MOST_STEPS of the twin.
constexpr Index kMostTangentSteps = 156;

// A row for each column of `from`.
template <class T>
Matrix read_columns(const Array& from) {
  Matrix to(from.shape[1], from.shape[0], Precision::kTwice);
  for (Index i = 0; i < to.rows; ++i) {
    for (Index j = 0; j < to.columns; ++j) to(i, j) = from.at<T>(j, i);
  }
  return to;
}

template <class T>
void write_columns(Block from, const Array& to) {
  for (Index i = 0; i < from.rows; ++i) {
    for (Index j = 0; j < from.columns; ++j) to.at<T>(j, i) = from(i, j);
  }
}

template <class T>
void refine_tangent_in(const Call& call) {
  const Array *given = call.arguments, &x = given[0], &rows = given[1], &scale = given[2];
  const Array &weights = given[3], &ridge = given[4], &needed = given[6];
  const Index n = x.shape[0], q = ridge.shape[0], k = given[7].shape[1];
  require(q == 1 + x.shape[1], "the terms are the intercept and the features");
  if (!needed.at<char>()) {
    for (const Array& to : {call.results[0], call.results[1], call.results[2]}) {
      std::fill_n(reinterpret_cast<T*>(to.data), to.shape[0] * k, 0);
    }
    return;
  }

  const Matrix a(n, q, Precision::kPlain);
  for (Index i = 0; i < n; ++i) {
    a(i, 0) = 1;
    for (Index j = 1; rows.at<char>(i) && j < q; ++j) {
      if (const double by = scale.at<T>(j - 1)) a(i, j) = x.at<T>(i, j - 1) * by;
    }
  }
  const Matrix f = transpose_of(read_columns<T>(given[5])), g = read_columns<T>(given[7]);
  const Matrix e = read_columns<T>(given[8]), b = read_columns<T>(given[9]);
  const Matrix u(k, q, Precision::kTwice), s(k, n, Precision::kTwice);

  const double goal = std::pow(std::numeric_limits<T>::epsilon(), 3);
  std::vector<double> first(k);
  double previous = INFINITY;
  for (Index count = 0;; ++count) {
    const Matrix misfit = copy_of(g, Precision::kTwice);
    for (Index o = 0; o < k; ++o) {
      for (Index i = 0; i < n; ++i)
        s.set(o, i, e.get(o, i) * double{weights.at<T>(i)} + b.get(o, i));
      for (Index j = 0; j < q; ++j) misfit.add(o, j, -u.get(o, j) * double{ridge.at<T>(j)});
    }
    add_product(misfit, s, a, 1, call.threads);
    const Matrix whitened = product_transposed(misfit, f, Precision::kTwice, call.threads);
    double size = 0;
    for (Index o = 0; o < k; ++o) {
      double own = 0;
      for (Index j = 0; j < q; ++j) own = std::max(own, std::abs(whitened(o, j)));
      if (count == 0) first[o] = own;
      if (first[o] > 0) size = std::max(size, own / first[o]);
    }
    if (count > 0 && !(goal < size && size < previous && count < kMostTangentSteps)) break;
    previous = size;
    const Matrix step = product(whitened, f, Precision::kTwice, call.threads);
    add_multiple(u, {1}, step);
    add_multiple(e, {-1}, product_transposed(step, a, Precision::kTwice, call.threads));
  }
  write_columns<T>(u, call.results[0]);
  write_columns<T>(s, call.results[1]);
  write_columns<T>(e, call.results[2]);
}

}  // namespace

void refine_tangent(const Call& call) {
  if (call.arguments[0].type == Type::kFloat32) return refine_tangent_in<float>(call);
  refine_tangent_in<double>(call);
}

}  // namespace linreg
