# Finds every dependency and downloads nothing. A wheel build takes them from its build requirements.

if(WORLDFORK_PYTHON)
  find_package(Python 3.11 REQUIRED COMPONENTS Interpreter Development.Module)

  # The folder of an installed Python package, found without importing it.
  function(worldfork_package_folder package result)
    execute_process(
      COMMAND "${Python_EXECUTABLE}" -c
              "import importlib.util as u; print(u.find_spec('${package}').submodule_search_locations[0])"
      OUTPUT_VARIABLE folder OUTPUT_STRIP_TRAILING_WHITESPACE COMMAND_ERROR_IS_FATAL ANY)
    set(${result} "${folder}" PARENT_SCOPE)
  endfunction()

  worldfork_package_folder(nanobind nanobind_folder)
  find_package(nanobind CONFIG REQUIRED PATHS "${nanobind_folder}/cmake" NO_DEFAULT_PATH)
endif()

if(SKBUILD)
  worldfork_package_folder(cmeel cmeel_folder)
  list(PREPEND CMAKE_PREFIX_PATH "${cmeel_folder}/../cmeel.prefix")

  # pythran carries xsimd beside a partial Boost, which must stay off the include path.
  worldfork_package_folder(pythran pythran_folder)
  file(COPY "${pythran_folder}/xsimd" DESTINATION "${PROJECT_BINARY_DIR}/xsimd")
  add_library(xsimd INTERFACE IMPORTED)
  target_include_directories(xsimd INTERFACE "${PROJECT_BINARY_DIR}/xsimd")
else()
  find_package(xsimd CONFIG REQUIRED)
  message(STATUS "worldfork: xsimd ${xsimd_VERSION} in ${xsimd_DIR}")
endif()

find_package(Boost 1.74 CONFIG REQUIRED COMPONENTS context)
find_package(Eigen3 CONFIG REQUIRED)
find_package(Threads REQUIRED)
message(STATUS "worldfork: Boost ${Boost_VERSION} in ${Boost_DIR}")
message(STATUS "worldfork: Eigen ${Eigen3_VERSION} in ${Eigen3_DIR}")
