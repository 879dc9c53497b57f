# A user's project. It takes the installed library, or with -DWORLDFORK_SOURCE=... the sources.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

enable_testing()
if(WORLDFORK_SOURCE)
  add_subdirectory(${WORLDFORK_SOURCE} worldfork)
else()
  find_package(worldfork 0.1 REQUIRED)
endif()

foreach(program IN ITEMS main controller)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE worldfork::worldfork)
  target_compile_options(${program} PRIVATE -Wall -Wextra -Werror)
  add_test(NAME ${program} COMMAND ${program})
endforeach()
target_compile_options(controller PRIVATE -fno-exceptions)
