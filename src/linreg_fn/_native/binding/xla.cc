// The entry for compiled programs.
#include <new>

#include "binding/call.h"
#include "xla/ffi/api/ffi.h"

namespace linreg {
namespace {

namespace ffi = xla::ffi;

Type type_of(ffi::DataType type) {
  switch (type) {
    case ffi::DataType::PRED:
      return Type::kBool;
    case ffi::DataType::S32:
      return Type::kInt32;
    case ffi::DataType::U32:
      return Type::kUInt32;
    case ffi::DataType::S64:
      return Type::kInt64;
    case ffi::DataType::F32:
      return Type::kFloat32;
    case ffi::DataType::F64:
      return Type::kFloat64;
    default:
      throw std::invalid_argument("an array has the wrong dtype");
  }
}

void describe(const ffi::AnyBuffer& array, Buffer& buffer) {
  const auto shape = array.dimensions();
  buffer.type = type_of(array.element_type());
  buffer.data = static_cast<char*>(array.untyped_data());
  buffer.rank = shape.size();
  buffer.shape = shape.begin();
}

ffi::Error run(ffi::ThreadPool pool, std::string_view kernel, std::int64_t absent,
               ffi::Span<const std::int64_t> options, ffi::RemainingArgs arguments,
               ffi::RemainingRets results) try {
  std::vector<Buffer> buffers(arguments.size() + results.size());
  for (std::size_t i = 0; i < arguments.size(); ++i) {
    describe(arguments.get<ffi::AnyBuffer>(i).value(), buffers[i]);
  }
  for (std::size_t i = 0; i < results.size(); ++i) {
    describe(*results.get<ffi::AnyBuffer>(i).value(), buffers[arguments.size() + i]);
  }
  const Threads threads{std::max<Index>(pool.num_threads(), 1),
                        [&pool](std::function<void()> work) { pool.Schedule(std::move(work)); }};
  run_kernel(kernel, buffers, arguments.size(), absent, {options.begin(), options.end()}, threads);
  return ffi::Error::Success();
} catch (const std::bad_alloc&) {
  return {ffi::ErrorCode::kResourceExhausted, "the native engine ran out of memory"};
} catch (const std::exception& error) {
  return ffi::Error::InvalidArgument(error.what());
}

XLA_FFI_DEFINE_HANDLER(kHandler, run,
                       ffi::Ffi::Bind()
                           .Ctx<ffi::ThreadPool>()
                           .Attr<std::string_view>("kernel")
                           .Attr<std::int64_t>("absent")
                           .Attr<ffi::Span<const std::int64_t>>("options")
                           .RemainingArgs()
                           .RemainingRets());

}  // namespace

void* xla_handler() { return reinterpret_cast<void*>(kHandler); }

}  // namespace linreg
