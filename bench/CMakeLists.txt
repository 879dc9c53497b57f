# One program for each source in cpp/.
file(GLOB sources CONFIGURE_DEPENDS cpp/*.cpp)
foreach(source IN LISTS sources)
  get_filename_component(name ${source} NAME_WE)
  add_executable(bench_${name} ${source})
  target_link_libraries(bench_${name} PRIVATE worldfork::worldfork)
endforeach()
