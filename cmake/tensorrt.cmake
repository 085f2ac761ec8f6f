# TensorRT's C++ API, over the public one. Its headers have a folder of their own, so that only a program that
# asks for them gets them.
add_library(pumice_tensorrt SHARED)
pumice_sources(pumice_tensorrt src/tensorrt src/tensorrt/shared)
target_include_directories(
  pumice_tensorrt PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include/pumice-tensorrt>
                         $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}/pumice-tensorrt>)
target_link_libraries(pumice_tensorrt PRIVATE pumice_compiler ${CMAKE_DL_LIBS})
# It only passes arguments on, and compiles in half the time.
target_compile_options(pumice_tensorrt PRIVATE -Og)
set_target_properties(pumice_tensorrt PROPERTIES CXX_VISIBILITY_PRESET hidden VISIBILITY_INLINES_HIDDEN ON)
add_dependencies(programs pumice_tensorrt)
