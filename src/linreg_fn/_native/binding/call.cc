#include "binding/call.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <numeric>
#include <optional>
#include <sstream>
#include <string>

namespace linreg {
namespace {

// One array of a signature.
struct Parameter {
  std::optional<Type> type;  // None for either float type.
  std::string axes;
  bool optional = false;
  bool result = false;
};

struct ParsedKernel : Kernel {
  std::vector<Parameter> parameters;
  std::size_t options = 0;
};

ParsedKernel parse(const Kernel& kernel) {
  ParsedKernel parsed{kernel, {}};
  std::istringstream words(kernel.signature);
  bool result = false;
  for (std::string word; words >> word;) {
    const std::size_t colon = word.find(':');
    if (word == "->") {
      result = true;
    } else if (colon == word.npos) {
      ++parsed.options;
    } else {
      std::string axes;
      for (char c : word.substr(colon + 2)) axes.append(std::isalnum(c) ? 1 : 0, c);
      constexpr std::string_view kInOrderOfType = "biul d";
      std::optional<Type> type;
      if (word[colon + 1] != 'f') type = static_cast<Type>(kInOrderOfType.find(word[colon + 1]));
      parsed.parameters.push_back({type, axes, word.back() == '?', result});
    }
  }
  return parsed;
}

// The lengths and the float type that the arrays so far have settled. A step of a small scan checks
// some ninety arrays, so this is written to be quick.
class Checker {
 public:
  Checker() {
    lengths_.fill(-1);
    std::iota(&lengths_['0'], &lengths_['9' + 1], 0);
  }

  void check(const Parameter& parameter, const Buffer& buffer, const std::vector<Index>& batch,
             Array& array) {
    if (!parameter.type && !float_type_) {
      float_type_ = buffer.type == Type::kFloat32 ? Type::kFloat32 : Type::kFloat64;
    }
    require(buffer.type == (parameter.type ? parameter.type : float_type_),
            "an array has the wrong dtype");
    const std::size_t leading = batch.size();
    require(buffer.rank == leading + parameter.axes.size(),
            "an array has the wrong number of axes");
    const Index size = size_of(buffer.type), low_bits = size - 1;
    require(!(reinterpret_cast<std::uintptr_t>(buffer.data) & low_bits), "an array is misaligned");
    array.present = true, array.type = buffer.type, array.data = buffer.data;
    Index contiguous = size;
    for (std::size_t axis = buffer.rank; axis-- > 0;) {
      const Index length = buffer.shape[axis];
      const Index stride = length <= 1 ? 0 : buffer.strides ? buffer.strides[axis] : contiguous;
      require(!(stride & low_bits), "an array has a misaligned stride");
      require(!parameter.result || length <= 1 || contiguous == 0 || stride == contiguous,
              "a result is not contiguous");
      contiguous *= length;
      if (axis < leading) {
        require(length == batch[axis] || (length == 1 && !parameter.result), "batches differ");
        array.shared &= length == 1;
        continue;
      }
      Index& expected = lengths_[parameter.axes[axis - leading]];
      if (expected < 0) expected = length;
      require(length == expected, "an array has the wrong shape");
      array.shape[axis - leading] = length;
      array.strides[axis - leading] = stride;
    }
  }

 private:
  std::optional<Type> float_type_;
  std::array<Index, 128> lengths_;  // By the name of an axis.
};

// Where a member of the batch starts, in bytes.
Index offset(const Buffer& buffer, const std::vector<Index>& batch, Index member) {
  Index bytes = 0;
  for (std::size_t axis = batch.size(); axis-- > 0;) {
    if (buffer.shape[axis] > 1)
      bytes += (axis ? member % batch[axis] : member) * buffer.stride(axis);
    if (axis) member /= batch[axis];
  }
  return bytes;
}

const ParsedKernel& find_kernel(std::string_view name) {
  // It is never destroyed, since a daemon thread may still read it while the process exits.
  static const auto& table = []() -> auto& {
    auto& all = *new std::map<std::string_view, ParsedKernel>;
    for (const Kernel& kernel : kernels()) all[kernel.name] = parse(kernel);
    return all;
  }();
  const auto found = table.find(name);
  require(found != table.end(), "there is no such kernel");
  return found->second;
}

}  // namespace

void run_kernel(std::string_view name, const std::vector<Buffer>& buffers, std::size_t arguments,
                std::uint64_t absent, const std::vector<Index>& options, const Threads& threads) {
  const ParsedKernel& kernel = find_kernel(name);
  const std::vector<Parameter>& parameters = kernel.parameters;
  require(options.size() == kernel.options, "the number of options is wrong");

  std::array<std::uint8_t, 64> given;  // The parameter of each buffer. `absent` has as many bits.
  std::size_t count = 0, first_result = 0;
  for (std::size_t i = 0; i < parameters.size(); ++i) {
    const bool missing = absent >> i & 1;
    require(!missing || parameters[i].optional, "a required array is absent");
    require(missing || parameters[i].result == (count >= arguments),
            "the number of arguments is wrong");
    if (!missing) given.at(count++) = i;
    first_result += !parameters[i].result;
  }
  require(count == buffers.size(), "the number of results is wrong");

  const Buffer& last = buffers.back();
  const std::size_t own_axes = std::min(last.rank, parameters[given[count - 1]].axes.size());
  const std::vector<Index> batch(last.shape, last.shape + (last.rank - own_axes));
  Index members = 1;
  for (Index length : batch) members *= length;
  Checker checker;
  std::vector<Array> arrays(parameters.size());
  for (std::size_t b = 0; b < count; ++b) {
    checker.check(parameters[given[b]], buffers[b], batch, arrays[given[b]]);
  }

  IeeeArithmetic ieee;
  Batch all(members);
  if (members == 1) return kernel.run({&arrays[0], &arrays[first_result], options, threads, all});
  // Many members share the threads out among them. Few take turns, each with all the threads.
  const Threads one;
  const bool many = members >= 2 * threads.count;
  const Index tasks = std::min(members, 16 * threads.count);
  parallel_for(many ? threads : one, tasks, [&](Index task) {
    std::vector<Array> own = arrays;
    for (Index member = members * task / tasks; member < members * (task + 1) / tasks; ++member) {
      for (std::size_t b = 0; b < count; ++b) {
        own[given[b]].data = buffers[b].data + offset(buffers[b], batch, member);
      }
      kernel.run({&own[0], &own[first_result], options, many ? one : threads, all});
    }
  });
}

}  // namespace linreg
