# Writes OUTPUT, a C++ file that holds the text of each kernel file in FOLDER.
file(GLOB names RELATIVE ${FOLDER} ${FOLDER}/*/*.cuh)
file(WRITE ${OUTPUT} "#include \"targets/cuda/jit/kernel_library.h\"\n\n"
     "std::span<const pumice::cuda::KernelFile> pumice::cuda::kernel_library() {\n"
     "  static constexpr KernelFile kFiles[] = {\n")
foreach(name ${names})
  file(READ ${FOLDER}/${name} text)
  file(APPEND ${OUTPUT} "{\"${name}\", R\"kernel(${text})kernel\"},\n")
endforeach()
file(APPEND ${OUTPUT} "  };\n  return kFiles;\n}\n")
