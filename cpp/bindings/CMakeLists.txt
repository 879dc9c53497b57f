file(GLOB sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
worldfork_configure(_core)
worldfork_precompile(_core <nanobind/nanobind.h>)
target_link_libraries(_core PRIVATE worldfork Boost::context)

if(SKBUILD)
  set(module_folder ${CMAKE_CURRENT_BINARY_DIR})
else()
  # Beside the sources, so that PYTHONPATH=python imports the working tree.
  set(module_folder ${PROJECT_SOURCE_DIR}/python/worldfork)
  # The stub generator imports it from here, where no module of the package hides one of Python's.
  add_custom_command(TARGET _core POST_BUILD
                     COMMAND ${CMAKE_COMMAND} -E create_symlink $<TARGET_FILE:_core>
                             $<TARGET_FILE_NAME:_core>)
endif()
set_target_properties(_core PROPERTIES LIBRARY_OUTPUT_DIRECTORY ${module_folder}
                                       INSTALL_RPATH "$ORIGIN")
nanobind_add_stub(_core_stub MODULE _core OUTPUT ${module_folder}/_core.pyi
                  PYTHON_PATH ${CMAKE_CURRENT_BINARY_DIR} DEPENDS _core)

if(SKBUILD)
  install(TARGETS _core LIBRARY DESTINATION worldfork)
  install(FILES ${module_folder}/_core.pyi $<TARGET_FILE:Boost::context> DESTINATION worldfork)
endif()
