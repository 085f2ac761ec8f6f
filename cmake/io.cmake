# Readers of tensors and images.
find_library(STB_LIBRARY stb REQUIRED)
pumice_sources(pumice_compiler src/io)
target_link_libraries(pumice_compiler PRIVATE ${STB_LIBRARY})
