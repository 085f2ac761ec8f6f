# The open NVDLA. Engines run their DLA segments on the simulator, so it is part of the runtime.
set(nvdla_generated ${PROJECT_BINARY_DIR}/generated/nvdla)
add_custom_command(
  OUTPUT ${nvdla_generated}/loadable_generated.h
  COMMAND ${FLATC} --cpp -o ${nvdla_generated} ${PROJECT_SOURCE_DIR}/src/targets/nvdla/loadable/loadable.fbs
  DEPENDS src/targets/nvdla/loadable/loadable.fbs)

foreach(part loadable simulator)
  add_library(pumice_nvdla_${part} OBJECT)
  pumice_sources(pumice_nvdla_${part} src/targets/nvdla/${part})
  target_include_directories(pumice_nvdla_${part} PRIVATE include src)
  target_link_libraries(pumice_nvdla_${part} PRIVATE fmt::fmt)
  target_sources(pumice_runtime PRIVATE $<TARGET_OBJECTS:pumice_nvdla_${part}>)
endforeach()
target_sources(pumice_nvdla_loadable PRIVATE ${nvdla_generated}/loadable_generated.h)
target_include_directories(pumice_nvdla_loadable SYSTEM PRIVATE ${nvdla_generated})
# A fused multiply-add would skip a rounding that the hardware makes. The rest lets the loops vectorise.
target_compile_options(pumice_nvdla_simulator PRIVATE -ffp-contract=off -fno-trapping-math -Wno-psabi)
set_source_files_properties(src/targets/nvdla/simulator/conv.cpp src/targets/nvdla/simulator/conv_halves.cpp
                            src/targets/nvdla/simulator/conv_integers.cpp src/targets/nvdla/simulator/sdp.cpp
                            PROPERTIES COMPILE_OPTIONS $<$<CONFIG:Release>:-O3>)

pumice_sources(pumice_runtime src/targets/nvdla/runtime)
pumice_sources(pumice_compiler src/targets/nvdla/compiler)

add_executable(nvdla-figures EXCLUDE_FROM_ALL bench/nvdla_figures.cpp)
target_link_libraries(nvdla-figures PRIVATE pumice_compiler)

if(PUMICE_FUZZ)
  # Only what it needs, since instrumented code is slow to compile.
  add_executable(pumice-fuzz-loadable tests/fuzz/fuzz_loadable.cpp tests/nvdla/hand_built.cpp
                                      tests/nvdla/random_sample.cpp src/base/cast.cpp src/base/errors.cpp
                                      src/base/numbers.cpp src/base/parallel.cpp src/base/tensor.cpp
                                      src/base/text.cpp)
  target_include_directories(pumice-fuzz-loadable PRIVATE include src tests)
  target_link_libraries(pumice-fuzz-loadable PRIVATE pumice_nvdla_loadable pumice_nvdla_simulator fmt::fmt)
  target_link_options(pumice-fuzz-loadable PRIVATE -fsanitize=fuzzer)
  # NVIDIA's older files have unaligned numbers, which both x86 and Arm read.
  target_compile_options(pumice_nvdla_loadable PRIVATE -fno-sanitize=alignment)
endif()
