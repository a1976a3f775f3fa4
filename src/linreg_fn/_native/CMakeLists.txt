# Builds the native engine once for each instruction set, with GCC or Clang.
cmake_minimum_required(VERSION 3.26)
project(linreg_fn LANGUAGES NONE)

option(LINREG_FN_WERROR "Make every warning an error, and a failed build fail the install" OFF)
option(LINREG_FN_SANITIZE "Check addresses and undefined behaviour at run time" OFF)
set(LINREG_FN_ENGINES "avx512;avx2" CACHE STRING "What to build on x86-64 beside the baseline")

if(NOT LINREG_FN_WERROR AND NOT LINREG_FN_ATTEMPT)
  include(attempt.cmake)
  return()
endif()

# attempt.cmake looks for this line.
function(give_up reason)
  message(STATUS "obstacle: ${reason}")
  message(FATAL_ERROR "The native engine cannot be built, as ${reason}.")
endfunction()

include(CheckLanguage)
check_language(CXX)
if(NOT CMAKE_CXX_COMPILER)
  give_up("no working C++ compiler was found at the time of installing")
endif()
enable_language(CXX)
if(MSVC)
  give_up("the compiler was MSVC or took its options, and the engine needs GCC or Clang")
endif()

set(CMAKE_CXX_STANDARD 17)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_VISIBILITY_PRESET hidden)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_CXX_SCAN_FOR_MODULES OFF)

find_package(Python COMPONENTS Interpreter Development.SABIModule)
if(NOT Python_Development.SABIModule_FOUND)
  give_up("Python's headers were not found. A package such as python3-dev has them")
endif()
find_package(Threads REQUIRED)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import jaxlib; print(jaxlib.__path__[0], end='')"
  OUTPUT_VARIABLE jaxlib COMMAND_ERROR_IS_FATAL ANY)

include_directories(.)
include_directories(SYSTEM "${jaxlib}/include")
# Double words need each operation rounded as it is written, whatever flags the user has set.
add_compile_options(-fno-fast-math -ffp-contract=off -fno-math-errno -Wall -Wextra)
if(LINREG_FN_WERROR)
  add_compile_options(-Werror)
endif()
if(LINREG_FN_SANITIZE)
  add_compile_options(-O1 -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()

set(engines baseline)
include(CheckCXXSourceCompiles)
check_cxx_source_compiles("#ifndef __x86_64__\n#error\n#endif\nint main() {}" IS_X86)
if(IS_X86)
  list(APPEND engines ${LINREG_FN_ENGINES})
  list(REMOVE_DUPLICATES engines)
endif()
set(avx2_flags -mavx2 -mfma)
set(avx512_flags ${avx2_flags} -mavx512f -mavx512dq -mavx512vl)

add_library(binding OBJECT binding/call.cc binding/threads.cc binding/xla.cc)
file(GLOB_RECURSE kernels CONFIGURE_DEPENDS *.cc)
list(FILTER kernels EXCLUDE REGEX "/binding/[a-z]+\\.cc$")

foreach(engine IN LISTS engines)
  python_add_library(_${engine} MODULE USE_SABI 3.11 WITH_SOABI binding/python.cc ${kernels})
  # One translation unit reads the standard library once, and inlines across the files.
  set_target_properties(_${engine} PROPERTIES UNITY_BUILD ON UNITY_BUILD_BATCH_SIZE 0)
  target_compile_definitions(_${engine} PRIVATE MODULE=_${engine})
  target_compile_options(_${engine} PRIVATE ${${engine}_flags})
  target_link_libraries(_${engine} PRIVATE binding Threads::Threads)
  install(TARGETS _${engine} DESTINATION linreg_fn/_native)
endforeach()
set_source_files_properties(binding/python.cc PROPERTIES SKIP_UNITY_BUILD_INCLUSION ON)
