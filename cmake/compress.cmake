# The functions that rewrite ONNX files.
pumice_sources(pumice_onnx src/onnx/edit)
pumice_sources(pumice_compiler src/compress/rewrite src/compress/quantize src/compress/prune
               src/compress/eval src/dla_prepare)

# Pruning's linear algebra. Only one file includes it.
find_package(Eigen3 REQUIRED NO_MODULE)
get_target_property(eigen_headers Eigen3::Eigen INTERFACE_INCLUDE_DIRECTORIES)
set_source_files_properties(
  src/compress/prune/matrix_eigen.cpp PROPERTIES COMPILE_OPTIONS -isystem${eigen_headers} COMPILE_DEFINITIONS
                                                 EIGEN_MPL2_ONLY SKIP_UNITY_BUILD_INCLUSION ON)
