#include "binding/call.h"

#include <algorithm>
#include <array>
#include <cctype>
#include <map>
#include <optional>
#include <sstream>
#include <string>

namespace linreg {
namespace {

// One array of a signature.
struct Parameter {
  char type;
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
      parsed.parameters.push_back({word[colon + 1], axes, word.back() == '?', result});
    }
  }
  return parsed;
}

// The lengths and the float type that the arrays so far have settled.
class Checker {
 public:
  Array check(const Parameter& parameter, const Buffer& buffer, const std::vector<Index>& batch) {
    require(buffer.type == expected(parameter.type, buffer.type), "an array has the wrong dtype");
    require(buffer.rank == batch.size() + parameter.axes.size(),
            "an array has the wrong number of axes");
    const Index size = size_of(buffer.type);
    require(reinterpret_cast<std::uintptr_t>(buffer.data) % size == 0, "an array is misaligned");
    Array array{true, buffer.type, buffer.data};
    Index contiguous = size;
    for (std::size_t axis = buffer.rank; axis-- > 0;) {
      const Index length = buffer.shape[axis], stride = length > 1 ? buffer.stride(axis) : 0;
      require(stride % size == 0, "an array has a misaligned stride");
      require(!parameter.result || length <= 1 || contiguous == 0 || stride == contiguous,
              "a result is not contiguous");
      contiguous *= length;
      if (axis < batch.size()) {
        require(length == batch[axis] || (length == 1 && !parameter.result), "batches differ");
        array.shared &= length == 1;
        continue;
      }
      const std::size_t own = axis - batch.size();
      require(length == expected(parameter.axes[own], length), "an array has the wrong shape");
      array.shape[own] = length;
      array.strides[own] = stride;
    }
    return array;
  }

 private:
  Type expected(char letter, Type found) {
    if (letter == 'f' && !float_type_) {
      float_type_ = found == Type::kFloat32 ? found : Type::kFloat64;
    }
    constexpr std::string_view kInOrderOfType = "biul d";
    return letter == 'f' ? *float_type_ : static_cast<Type>(kInOrderOfType.find(letter));
  }

  Index expected(char axis, Index found) {
    if (std::isdigit(axis)) return axis - '0';
    if (!lengths_[axis]) lengths_[axis] = found;
    return *lengths_[axis];
  }

  std::optional<Type> float_type_;
  std::array<std::optional<Index>, 128> lengths_;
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
    arrays[given[b]] = checker.check(parameters[given[b]], buffers[b], batch);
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
