find_library(XXHASH_LIBRARY xxhash REQUIRED)
target_link_libraries(pumice_runtime PRIVATE ${XXHASH_LIBRARY})
