file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
nanobind_add_module(_core NB_STATIC NB_SUPPRESS_WARNINGS NOMINSIZE ${sources})
worldfork_configure(_core)
worldfork_precompile(_core <nanobind/nanobind.h>)
set_source_files_properties(runs/exported.cpp PROPERTIES
                            COMPILE_DEFINITIONS WORLDFORK_VERSION="${PROJECT_VERSION}")

# Users' extension modules link to this one, so it exports the whole library under a name that the
# loader knows. Its own calls stay direct.
set(core_file _core${NB_SUFFIX})
target_link_libraries(_core PRIVATE -Wl,--whole-archive worldfork -Wl,--no-whole-archive
                                    Boost::context)
target_link_options(_core PRIVATE LINKER:-Bsymbolic-functions LINKER:-soname,${core_file})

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

set(headers ${PROJECT_SOURCE_DIR}/include)
if(SKBUILD)
  set(headers [[${CMAKE_CURRENT_LIST_DIR}/../include]])
endif()
configure_file(../cmake/worldfork-python-config.cmake.in ${module_folder}/cmake/worldfork-config.cmake
               @ONLY)

# The example, for the linter.
add_library(example_models OBJECT EXCLUDE_FROM_ALL
            ${PROJECT_SOURCE_DIR}/docs/examples/extension/models.cpp)
target_link_libraries(example_models PRIVATE worldfork nanobind-static)
target_compile_definitions(example_models PRIVATE WORLDFORK_VERSION="${PROJECT_VERSION}")

if(SKBUILD)
  install(DIRECTORY ${PROJECT_SOURCE_DIR}/include ${module_folder}/cmake DESTINATION worldfork)
  install(TARGETS _core LIBRARY DESTINATION worldfork)
  install(FILES ${module_folder}/_core.pyi $<TARGET_FILE:Boost::context> DESTINATION worldfork)
endif()
