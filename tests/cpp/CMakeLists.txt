find_package(GTest REQUIRED)
include(GoogleTest)

set(WORLDFORK_TEST_FILES "*_test.cpp" CACHE STRING "The test files to build")
file(GLOB_RECURSE sources CONFIGURE_DEPENDS ${WORLDFORK_TEST_FILES})
add_executable(worldfork_tests ${sources})
worldfork_configure(worldfork_tests)
worldfork_precompile(worldfork_tests <gtest/gtest.h>)
target_include_directories(worldfork_tests PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_options(worldfork_tests PRIVATE -O1)
target_link_libraries(worldfork_tests PRIVATE worldfork GTest::gtest_main)
gtest_discover_tests(worldfork_tests DISCOVERY_MODE PRE_TEST)

add_test(NAME Context.IsRefusedWithoutExceptions
         COMMAND ${CMAKE_CXX_COMPILER} -std=c++20 -fno-exceptions -fsyntax-only
                 -I${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/tests/consumer/main.cpp)
set_tests_properties(Context.IsRefusedWithoutExceptions
                     PROPERTIES PASS_REGULAR_EXPRESSION "a function model needs exceptions")

# The linker keeps one copy of a weak function, so one from a wide build could run on any processor.
if(TARGET worldfork_avx512)
  add_test(NAME Kernels.DefineNoWeakFunctions
           COMMAND ${CMAKE_NM} $<TARGET_OBJECTS:worldfork_avx2> $<TARGET_OBJECTS:worldfork_avx512>
           COMMAND_EXPAND_LISTS)
  set_tests_properties(Kernels.DefineNoWeakFunctions PROPERTIES
                       PASS_REGULAR_EXPRESSION " T _ZN9worldfork6avx512" FAIL_REGULAR_EXPRESSION " W _Z")
endif()
