# Builds the engine in a project of its own, which may fail. The package then installs without it,
# and with the reason in _obstacle.py, for library.py to log.
set(attempt "${CMAKE_CURRENT_BINARY_DIR}/attempt")

# That project gets the settings of this one.
set(settings "")
get_cmake_property(names CACHE_VARIABLES)
foreach(name IN LISTS names)
  get_property(type CACHE "${name}" PROPERTY TYPE)
  if(NOT type MATCHES "INTERNAL|STATIC")
    string(APPEND settings "set(${name} [==[$CACHE{${name}}]==] CACHE STRING \"\" FORCE)\n")
  endif()
endforeach()
file(WRITE "${attempt}.cmake" "${settings}")

execute_process(
  COMMAND "${CMAKE_COMMAND}" -S "${CMAKE_CURRENT_SOURCE_DIR}" -B "${attempt}"
          -G "${CMAKE_GENERATOR}" -C "${attempt}.cmake" -DLINREG_FN_ATTEMPT=ON
  RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log ECHO_OUTPUT_VARIABLE)
if(NOT failed)
  execute_process(
    COMMAND "${CMAKE_COMMAND}" --build "${attempt}" --config Release
    RESULT_VARIABLE failed OUTPUT_VARIABLE log ERROR_VARIABLE log ECHO_OUTPUT_VARIABLE)
endif()
if(NOT failed)
  install(SCRIPT "${attempt}/cmake_install.cmake")
  return()
endif()

if(log MATCHES "-- obstacle: ([^\n]*)")
  set(reason "${CMAKE_MATCH_1}")
elseif(log MATCHES "[^\n]*error:[^\n]*|CMake Error[^\n]*\n[^\n]*")
  set(reason "the build failed with: ${CMAKE_MATCH_0}")
else()
  set(reason "the build failed. `pip install -v` shows how")
endif()
message(WARNING "The native engine was not built, as ${reason}.")
string(REGEX REPLACE "[^ -~]+" " " reason "${reason}")
string(REGEX REPLACE "([\"\\\\])" "\\\\\\1" reason "${reason}")
file(WRITE "${CMAKE_CURRENT_BINARY_DIR}/_obstacle.py" "REASON = \"${reason}\"\n")
install(FILES "${CMAKE_CURRENT_BINARY_DIR}/_obstacle.py" DESTINATION linreg_fn/_native)
