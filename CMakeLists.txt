cmake_minimum_required(VERSION 3.22)
project(Pumice VERSION 0.1.0 LANGUAGES C CXX)

option(PUMICE_TESTS "Build the tests" ON)
# Warnings are errors with the compiler that CI uses. Another one's new warnings must not stop a user's build.
string(REGEX MATCH "^x86_64 GNU 12\\." ci_compiler
       "${CMAKE_SYSTEM_PROCESSOR} ${CMAKE_CXX_COMPILER_ID} ${CMAKE_CXX_COMPILER_VERSION}")
string(COMPARE NOTEQUAL "${ci_compiler}" "" is_ci_compiler)
option(PUMICE_WERROR "Treat warnings as errors" ${is_ci_compiler})
option(CMAKE_UNITY_BUILD "Compile each target's files in batches, which is several times faster" ON)
set(CMAKE_UNITY_BUILD_BATCH_SIZE 12)

if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
set(CMAKE_LIBRARY_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
# Programs and libraries find each other by relative paths, which hold both here and wherever they are installed.
set(CMAKE_INSTALL_LIBDIR lib CACHE STRING "Where libraries are installed, under the prefix")
include(GNUInstallDirs)
file(RELATIVE_PATH programs_to_libraries ${CMAKE_INSTALL_FULL_BINDIR} ${CMAKE_INSTALL_FULL_LIBDIR})
set(CMAKE_INSTALL_RPATH $ORIGIN $ORIGIN/${programs_to_libraries})
set(CMAKE_BUILD_WITH_INSTALL_RPATH ON)
set(CMAKE_INSTALL_RPATH_USE_LINK_PATH ON)

# Designated initializers may leave fields at their defaults.
add_compile_options(-Wall -Wextra -Wno-missing-field-initializers -fno-semantic-interposition
                    $<$<BOOL:${PUMICE_WERROR}>:-Werror>)

# A library calls its own optimised copies of templates, not those of the program that loads it.
add_link_options($<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>:LINKER:-Bsymbolic-functions>)

find_package(fmt REQUIRED)
find_package(Threads REQUIRED)

# Adds the sources that lie directly in each of the folders.
function(pumice_sources target)
  foreach(folder ${ARGN})
    file(GLOB sources CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${folder}/*.cpp)
    target_sources(${target} PRIVATE ${sources})
  endforeach()
endfunction()

# The runtime loads and runs engines. It needs no protobuf, NVRTC or passes.
add_library(pumice_runtime SHARED)
pumice_sources(pumice_runtime src/base src/ir src/engine src/runtime)
# The public headers need neither src nor fmt, so an installed package mentions neither.
target_include_directories(pumice_runtime PUBLIC $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/include>
                                                 $<BUILD_INTERFACE:${PROJECT_SOURCE_DIR}/src>)
target_link_libraries(pumice_runtime PUBLIC $<BUILD_INTERFACE:fmt::fmt> $<BUILD_INTERFACE:Threads::Threads>
                      PRIVATE ${CMAKE_DL_LIBS})

add_library(pumice_compiler SHARED)
pumice_sources(pumice_compiler src/reference src/passes src/passes/precision src/targets/common src/compress
               src/verify)
target_link_libraries(pumice_compiler PUBLIC pumice_runtime)

foreach(library pumice_runtime pumice_compiler)
  target_link_options(${library} PRIVATE LINKER:--version-script=${PROJECT_SOURCE_DIR}/cmake/exports.map)
  set_property(TARGET ${library} APPEND PROPERTY LINK_DEPENDS ${PROJECT_SOURCE_DIR}/cmake/exports.map)
endforeach()

foreach(part engine io onnx cpu cuda nvdla dla compress api wrap cli tensorrt python hosts install)
  include(cmake/${part}.cmake OPTIONAL)
endforeach()
if(PUMICE_TESTS)
  include(cmake/tests.cmake OPTIONAL)
endif()
