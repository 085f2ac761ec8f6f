# The programs. CLI11 is used as headers only.
find_package(CLI11 REQUIRED)

add_library(pumice_tools STATIC)
pumice_sources(pumice_tools src/cli)
target_link_libraries(pumice_tools PUBLIC pumice_compiler)

add_executable(pumice)
pumice_sources(pumice src/cli/pumice)
target_link_libraries(pumice PRIVATE pumice_tools CLI11::CLI11)

add_executable(pumice-trtexec)
pumice_sources(pumice-trtexec src/cli/trtexec)
target_link_libraries(pumice-trtexec PRIVATE pumice_tools nlohmann_json::nlohmann_json)

# Nothing in these is hot, and they compile in half the time.
foreach(target pumice_tools pumice pumice-trtexec)
  target_compile_options(${target} PRIVATE -Og)
endforeach()
# Optimising this takes longer than the rest of the programs together, and gains nothing.
set_source_files_properties(src/cli/pumice/grammar.cpp PROPERTIES COMPILE_OPTIONS -O0 SKIP_UNITY_BUILD_INCLUSION ON)
if(TARGET pumice_cpu)
  add_dependencies(pumice pumice_cpu)
endif()

add_executable(example-build-and-run examples/build_and_run.cpp)
target_link_libraries(example-build-and-run PRIVATE pumice_compiler)

add_library(example-plugin MODULE examples/plugin.cpp)
target_link_libraries(example-plugin PRIVATE pumice_runtime)

# All that a user needs: everything but the tests.
add_custom_target(programs DEPENDS pumice pumice-trtexec example-build-and-run example-plugin)
