# The functions that rewrite ONNX files.
pumice_sources(pumice_onnx src/onnx/edit)
pumice_sources(pumice_compiler src/compress/rewrite src/compress/quantize src/compress/prune
               src/compress/dla_prepare)
