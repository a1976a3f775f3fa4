// The extension module, and the entry for concrete calls. It is built once for each instruction
// set, under the name MODULE.
#include <Python.h>

#include <deque>
#include <exception>
#include <new>
#include <optional>
#include <thread>

#include "binding/call.h"

namespace linreg {
namespace {

struct PythonError {};  // One that is already set.

// An object's memory, held for the length of a call.
class View {
 public:
  View(PyObject* object, bool writable) {
    const int flags = writable ? PyBUF_RECORDS : PyBUF_RECORDS_RO;
    if (PyObject_GetBuffer(object, &view_, flags) != 0) throw PythonError();
  }
  View(const View&) = delete;
  ~View() { PyBuffer_Release(&view_); }

  Buffer buffer() const {
    static_assert(sizeof(Py_ssize_t) == sizeof(Index));
    return {type(), static_cast<char*>(view_.buf), std::size_t(view_.ndim),
            reinterpret_cast<const Index*>(view_.shape),
            reinterpret_cast<const Index*>(view_.strides)};
  }

 private:
  Type type() const {
    std::string_view format = view_.format;
    constexpr std::string_view kNativeOrder = PY_LITTLE_ENDIAN ? "@=<" : "@=>!";
    if (format.find_first_of(kNativeOrder) == 0) format.remove_prefix(1);
    if (format == "d") return Type::kFloat64;
    if (format == "f") return Type::kFloat32;
    if (format == "?") return Type::kBool;
    if (format == "I") return Type::kUInt32;
    require(format == "i" || format == "l" || format == "q", "an array has the wrong dtype");
    return view_.itemsize == 4 ? Type::kInt32 : Type::kInt64;
  }

  Py_buffer view_;
};

// Once Python is exiting, it ends a thread that asks for the interpreter, by an unwinding that
// aborts in C++. Such a thread sleeps until the process ends, as Python itself has it from 3.14 on.
// No exception may be in flight here.
void take_interpreter(PyThreadState* state) {
  try {
    PyEval_RestoreThread(state);
  } catch (...) {
    for (;;) std::this_thread::sleep_for(std::chrono::hours(1));
  }
}

// Runs `work` while other threads have the interpreter. With `signals` their handlers run
// meanwhile, and one that raises stops the work.
template <class Work>
void without_interpreter(bool signals, Work work) {
  PyThreadState* const state = PyEval_SaveThread();
  const auto handler_raised = [state] {
    take_interpreter(state);
    const bool raised = PyErr_CheckSignals() != 0;
    PyEval_SaveThread();
    return raised;
  };
  std::exception_ptr failure;
  try {
    std::optional<Watch> watch;
    if (signals) watch.emplace(handler_raised);
    work();
  } catch (...) {
    failure = std::current_exception();
  }
  take_interpreter(state);
  if (PyErr_Occurred()) throw PythonError();
  if (failure) std::rethrow_exception(failure);
}

// run(kernel, arguments, results, absent, options, threads, signals=False), with tuples for the
// three sequences.
PyObject* run(PyObject*, PyObject* tuple) try {
  const char* kernel;
  PyObject *arguments, *results, *integers;
  unsigned long long absent;
  long long count;
  int signals = false;
  if (!PyArg_ParseTuple(tuple, "sO!O!KO!L|p", &kernel, &PyTuple_Type, &arguments, &PyTuple_Type,
                        &results, &absent, &PyTuple_Type, &integers, &count, &signals)) {
    return nullptr;
  }
  std::deque<View> views;
  std::vector<Buffer> buffers;
  for (bool writable : {false, true}) {
    PyObject* arrays = writable ? results : arguments;
    for (Py_ssize_t i = 0; i < PyTuple_Size(arrays); ++i) {
      buffers.push_back(views.emplace_back(PyTuple_GetItem(arrays, i), writable).buffer());
    }
  }
  std::vector<Index> options;
  for (Py_ssize_t i = 0; i < PyTuple_Size(integers); ++i) {
    options.push_back(PyLong_AsLongLong(PyTuple_GetItem(integers, i)));
    if (PyErr_Occurred()) return nullptr;
  }
  require(count >= 1, "a call needs a thread");
  const std::size_t first_result = PyTuple_Size(arguments);
  without_interpreter(signals, [&] {
    Pool pool(count - 1);
    const Threads threads{count, [&](std::function<void()> job) { pool.schedule(std::move(job)); }};
    run_kernel(kernel, buffers, first_result, absent, options, threads);
  });
  Py_RETURN_NONE;
} catch (const PythonError&) {
  return nullptr;
} catch (const std::bad_alloc&) {
  return PyErr_NoMemory();
} catch (const std::exception& error) {
  PyErr_SetString(PyExc_ValueError, error.what());
  return nullptr;
}

PyObject* signature(PyObject*, PyObject* name) {
  for (const Kernel& kernel : kernels()) {
    if (PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, kernel.name) == 0) {
      return PyUnicode_FromString(kernel.signature);
    }
  }
  return PyErr_Format(PyExc_ValueError, "there is no kernel %R", name);
}

PyObject* handler(PyObject*, PyObject*) { return PyCapsule_New(xla_handler(), nullptr, nullptr); }

// The builds that this processor can run, best first.
PyObject* instruction_sets(PyObject*, PyObject*) {
#if defined(__x86_64__)
  if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")) {
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq") &&
        __builtin_cpu_supports("avx512vl")) {
      return Py_BuildValue("(sss)", "avx512", "avx2", "baseline");
    }
    return Py_BuildValue("(ss)", "avx2", "baseline");
  }
#endif
  return Py_BuildValue("(s)", "baseline");
}

PyMethodDef methods[] = {
    {"run", run, METH_VARARGS, nullptr},
    {"signature", signature, METH_O, nullptr},
    {"handler", handler, METH_NOARGS, nullptr},
    {"instruction_sets", instruction_sets, METH_NOARGS, nullptr},
    {},
};

PyModuleDef definition = {
    PyModuleDef_HEAD_INIT, "native", nullptr, 0, methods, nullptr, nullptr, nullptr, nullptr};

}  // namespace
}  // namespace linreg

#define JOIN(a, b) a##b
#define INITIALISER(name) JOIN(PyInit_, name)

PyMODINIT_FUNC INITIALISER(MODULE)() { return PyModule_Create(&linreg::definition); }
