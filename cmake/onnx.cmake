# Reading ONNX. The classes for its schema are generated from the distribution's onnx.proto.
find_package(Protobuf REQUIRED)
# Where the distribution has none, scripts/setup installs ONNX's Python package, which has.
file(GLOB python_packages ${PROJECT_SOURCE_DIR}/.venv/lib/python3*/site-packages)
find_file(PUMICE_ONNX_SCHEMA onnx/onnx.proto PATHS ${python_packages} REQUIRED)

# A package of our own keeps the classes apart from those of any other ONNX library in the process.
file(READ ${PUMICE_ONNX_SCHEMA} schema)
string(REPLACE "package onnx;" "package pumice.proto;" schema "${schema}")
if(NOT schema MATCHES "optimize_for")
  string(APPEND schema "\noption optimize_for = LITE_RUNTIME;\n")
endif()
# Fields that came after the schemas of Debian 12 and Ubuntu.
if(NOT schema MATCHES "attribute_proto = 11")
  string(REPLACE "message FunctionProto {"
                 "message FunctionProto { repeated AttributeProto attribute_proto = 11;" schema "${schema}")
endif()
if(NOT schema MATCHES "string overload")
  string(REPLACE "message FunctionProto {" "message FunctionProto { optional string overload = 13;" schema
                 "${schema}")
  string(REPLACE "message NodeProto {" "message NodeProto { optional string overload = 8;" schema "${schema}")
endif()
set(schema_dir ${PROJECT_BINARY_DIR}/onnx-schema)
file(WRITE ${schema_dir}/schema.proto.new "${schema}")
configure_file(${schema_dir}/schema.proto.new ${schema_dir}/schema.proto COPYONLY)

add_custom_command(
  OUTPUT ${schema_dir}/schema.pb.cc ${schema_dir}/schema.pb.h
  COMMAND protobuf::protoc --cpp_out=. schema.proto
  WORKING_DIRECTORY ${schema_dir}
  DEPENDS ${schema_dir}/schema.proto)

add_library(pumice_onnx_schema STATIC ${schema_dir}/schema.pb.cc)
target_include_directories(pumice_onnx_schema SYSTEM PUBLIC ${schema_dir})
target_link_libraries(pumice_onnx_schema PUBLIC protobuf::libprotobuf-lite)
target_compile_options(pumice_onnx_schema PRIVATE -Og -w)
set_target_properties(pumice_onnx_schema PROPERTIES CXX_VISIBILITY_PRESET hidden UNITY_BUILD OFF)

# The importer is much code that runs once for each node, so it is built for a short compile.
add_library(pumice_onnx OBJECT)
pumice_sources(pumice_onnx src/onnx src/onnx/operators)
target_link_libraries(pumice_onnx PUBLIC pumice_runtime PRIVATE pumice_onnx_schema)
target_compile_options(pumice_onnx PRIVATE -Og)
target_link_libraries(pumice_compiler PRIVATE pumice_onnx)

# scripts/fuzz configures a build of its own for this, with clang and the sanitizers.
option(PUMICE_FUZZ "Build pumice-fuzz, with libFuzzer" OFF)
if(PUMICE_FUZZ)
  add_executable(pumice-fuzz tests/fuzz/fuzz_reader.cpp tests/onnx/fuzz_readers.cpp tests/onnx/model_writer.cpp)
  # Only what the readers need, since instrumented code is slow to compile.
  target_sources(pumice-fuzz PRIVATE src/compress/calibration_cache.cpp src/io/npy.cpp
                                     src/passes/remove_dead_code.cpp)
  pumice_sources(pumice-fuzz src/reference)
  target_sources(pumice-fuzz PRIVATE src/passes/rewriting.cpp)
  target_include_directories(pumice-fuzz PRIVATE tests)
  target_link_libraries(pumice-fuzz PRIVATE pumice_onnx)
  target_link_options(pumice-fuzz PRIVATE -fsanitize=fuzzer)
endif()
