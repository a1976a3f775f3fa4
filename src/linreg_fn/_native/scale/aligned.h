// Arrays of vectors. `new` aligns them too, but takes ten times as long as `malloc`, which shows
// in a call that adds one row to a summary.
#pragma once

#include <vector>

#include "numerics/simd.h"

namespace linreg::scale {

// The byte before an array holds its distance from the start of its memory.
template <class T>
struct AlignedAllocator {
  using value_type = T;

  AlignedAllocator() = default;
  template <class Other>
  AlignedAllocator(const AlignedAllocator<Other>&) {}

  T* allocate(std::size_t count) {
    char* memory = static_cast<char*>(::operator new(count * sizeof(T) + alignof(T)));
    const char distance = alignof(T) - reinterpret_cast<std::uintptr_t>(memory) % alignof(T);
    memory[distance - 1] = distance;
    return reinterpret_cast<T*>(memory + distance);
  }
  void deallocate(T* array, std::size_t) {
    char* start = reinterpret_cast<char*>(array);
    ::operator delete(start - start[-1]);
  }
  bool operator==(const AlignedAllocator&) const { return true; }
  bool operator!=(const AlignedAllocator&) const { return false; }
};

template <class T>
using Aligned = std::vector<T, AlignedAllocator<T>>;

}  // namespace linreg::scale
