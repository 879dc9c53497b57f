file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
list(FILTER sources EXCLUDE REGEX "/cpp/bindings/([a-z]+/)?[^/]*$")
set(kernels ${sources})
list(FILTER kernels INCLUDE REGEX "\\.simd\\.cpp$")
list(FILTER sources EXCLUDE REGEX "\\.simd\\.cpp$")

# What every part of the library is compiled with.
function(worldfork_configure target)
  target_compile_features(${target} PUBLIC cxx_std_20)
  target_include_directories(
    ${target}
    PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
           $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>
    PRIVATE ${PROJECT_SOURCE_DIR}/cpp)
  target_compile_options(${target} PRIVATE -Wall -Wextra -Wno-missing-field-initializers
                                           -fno-math-errno -fno-semantic-interposition)
endfunction()

# Parsing these is a third of the build. A compiler cache works better without them.
function(worldfork_precompile target)
  if(NOT CMAKE_CXX_COMPILER_LAUNCHER)
    target_precompile_headers(
      ${target} PRIVATE ${ARGN} <algorithm> <any> <chrono> <cmath> <deque> <functional> <map>
      <memory> <numeric> <optional> <ranges> <sstream> <unordered_map> <vector>)
  endif()
endfunction()

add_library(worldfork ${sources})
add_library(worldfork::worldfork ALIAS worldfork)
worldfork_configure(worldfork)
worldfork_precompile(worldfork)
set_target_properties(worldfork PROPERTIES VERSION ${PROJECT_VERSION}
                                           SOVERSION ${PROJECT_VERSION_MAJOR}.${PROJECT_VERSION_MINOR})
if(BUILD_SHARED_LIBS)
  target_link_options(worldfork PRIVATE LINKER:-Bsymbolic-functions)
endif()
target_link_libraries(worldfork PUBLIC Threads::Threads
                                PRIVATE Boost::context $<BUILD_INTERFACE:Eigen3::Eigen>)

# Each *.simd.cpp is built once per instruction set; simd/dispatch.hpp chooses among them at load.
set(isas baseline)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(APPEND isas avx2 avx512)
  set(avx2_flags -mavx2 -mfma -mbmi2)
  set(avx512_flags ${avx2_flags} -mavx512f -mavx512cd -mavx512dq -mavx512bw -mavx512vl)
endif()
if(WORLDFORK_ISAS)  # for linting, where one build of each kernel is enough
  set(isas ${WORLDFORK_ISAS})
endif()
foreach(isa IN LISTS isas)
  add_library(worldfork_${isa} OBJECT ${kernels})
  worldfork_configure(worldfork_${isa})
  target_compile_definitions(worldfork_${isa} PRIVATE WORLDFORK_ISA=${isa})
  # Always optimised: an inline function left out of line could be linked into baseline code.
  target_compile_options(worldfork_${isa} PRIVATE -O3 ${${isa}_flags})
  if(NOT (isa STREQUAL "baseline" AND WORLDFORK_SANITIZE STREQUAL "thread"))
    target_compile_options(worldfork_${isa} PRIVATE -fno-sanitize=all)
  endif()
  # GCC 12 warns about its own AVX-512 headers.
  target_compile_options(worldfork_${isa} PRIVATE $<$<CXX_COMPILER_ID:GNU>:-Wno-maybe-uninitialized -Wno-uninitialized>)
  target_link_libraries(worldfork_${isa} PRIVATE xsimd)
  target_sources(worldfork PRIVATE $<TARGET_OBJECTS:worldfork_${isa}>)
endforeach()
