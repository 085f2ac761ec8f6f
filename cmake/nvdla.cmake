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
