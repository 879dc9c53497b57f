cmake_minimum_required(VERSION 3.22)
project(models LANGUAGES CXX)

find_package(Python REQUIRED COMPONENTS Interpreter Development.Module)
execute_process(
  COMMAND "${Python_EXECUTABLE}" -c "import nanobind, worldfork.native as wf
print(nanobind.cmake_dir(), wf.cmake_dir(), sep=';', end='')"
  OUTPUT_VARIABLE packages COMMAND_ERROR_IS_FATAL ANY)
find_package(nanobind CONFIG REQUIRED PATHS ${packages} NO_DEFAULT_PATH)
find_package(worldfork CONFIG REQUIRED PATHS ${packages} NO_DEFAULT_PATH)

nanobind_add_module(models NOMINSIZE models.cpp)
target_link_libraries(models PRIVATE worldfork::python)
