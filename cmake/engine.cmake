# The engine file. FlatBuffers is used as headers only, and its CMake package differs between distributions.
find_library(XXHASH_LIBRARY xxhash REQUIRED)
find_program(FLATC flatc REQUIRED)

set(engine_generated ${PROJECT_BINARY_DIR}/generated/engine)
add_custom_command(
  OUTPUT ${engine_generated}/index_generated.h
  COMMAND ${FLATC} --cpp -o ${engine_generated} ${PROJECT_SOURCE_DIR}/src/engine/index.fbs
  DEPENDS src/engine/index.fbs)
target_sources(pumice_runtime PRIVATE ${engine_generated}/index_generated.h)
target_link_libraries(pumice_runtime PRIVATE ${XXHASH_LIBRARY})
set_source_files_properties(src/engine/container.cpp PROPERTIES COMPILE_OPTIONS -isystem${engine_generated})
set_source_files_properties(src/engine/version.cpp PROPERTIES COMPILE_DEFINITIONS
                                                              PUMICE_VERSION="${PROJECT_VERSION}")
