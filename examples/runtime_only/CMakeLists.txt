# A project of its own, which uses an installed Pumice:
#
#   cmake --install build --prefix PREFIX
#   cmake -S examples/runtime_only -B build-example -DCMAKE_PREFIX_PATH=PREFIX && cmake --build build-example
cmake_minimum_required(VERSION 3.22)
project(RunEngine LANGUAGES CXX)

find_package(Pumice 0.1 REQUIRED)

add_executable(run-engine run_engine.cpp)
target_link_libraries(run-engine PRIVATE Pumice::runtime)
