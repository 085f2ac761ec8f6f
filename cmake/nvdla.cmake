# The open NVDLA. Engines run their DLA segments on the simulator, so it is part of the runtime.
pumice_sources(pumice_runtime src/targets/nvdla/loadable src/targets/nvdla/simulator src/targets/nvdla/runtime)
pumice_sources(pumice_compiler src/targets/nvdla/compiler)
