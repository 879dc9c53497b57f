find_package(GTest REQUIRED)
include(GoogleTest)

file(GLOB_RECURSE sources CONFIGURE_DEPENDS *_test.cpp)
add_executable(worldfork_tests ${sources})
worldfork_configure(worldfork_tests)
target_include_directories(worldfork_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(worldfork_tests PRIVATE -O1)
target_link_libraries(worldfork_tests PRIVATE worldfork GTest::gtest_main)
gtest_discover_tests(worldfork_tests DISCOVERY_MODE PRE_TEST)

add_test(NAME Context.IsRefusedWithoutExceptions
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fno-exceptions -E -o /dev/null -x c++
                 -I${PROJECT_SOURCE_DIR}/include
                 ${PROJECT_SOURCE_DIR}/include/worldfork/trace/context.hpp)
set_tests_properties(Context.IsRefusedWithoutExceptions
                     PROPERTIES PASS_REGULAR_EXPRESSION "a function model needs exceptions")
