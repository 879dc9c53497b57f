# A user's project, built against the installed library.
cmake_minimum_required(VERSION 3.22)
project(consumer LANGUAGES CXX)

find_package(worldfork REQUIRED)
add_executable(consumer main.cpp)
target_link_libraries(consumer PRIVATE worldfork::worldfork)
target_compile_options(consumer PRIVATE -Wall -Wextra -Werror)
