# One program for each source in cpp/.
file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp)
if(NOT CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  list(FILTER sources EXCLUDE REGEX "/limits\\.cpp$")
endif()
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE worldfork::worldfork)
endforeach()
if(TARGET bench_limits)  # it times private kernels
  target_include_directories(bench_limits PRIVATE ${PROJECT_SOURCE_DIR}/cpp)
endif()
