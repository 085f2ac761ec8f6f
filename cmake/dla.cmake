# Placement on a DLA, and the engines that mix it with a GPU or a CPU.
pumice_sources(pumice_runtime src/targets/dla/profiles src/targets/dla/runtime)
pumice_sources(pumice_compiler src/targets/dla src/targets/dla/jetson)
