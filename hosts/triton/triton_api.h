// The part of Triton's C interface for back ends, version 1.19, that Pumice calls. The server supplies these
// functions as it loads the library. No package has NVIDIA's headers, so they are declared here.
#pragma once

#include <cstddef>
#include <cstdint>

namespace pumice::triton {

constexpr std::uint32_t kApiMajor = 1;
/// The form of a model's configuration.
constexpr std::uint32_t kConfigVersion = 1;
constexpr std::uint32_t kReleaseAll = 1, kFinalResponse = 1;

// Triton numbers each of these from 0, in this order.
enum class ElementType : int {
  Invalid,
  Bool,
  UInt8,
  UInt16,
  UInt32,
  UInt64,
  Int8,
  Int16,
  Int32,
  Int64,
  Fp16,
  Fp32,
  Fp64,
  Bytes,
  Bf16
};
enum class Memory : int { Cpu, CpuPinned, Gpu };
enum class InstanceKind : int { Auto, Cpu, Gpu, Model };
enum class LogLevel : int { Info, Warning, Error };
enum class ErrorCode : int { Unknown, Internal, NotFound, InvalidArgument, Unavailable, Unsupported };

struct Backend;
struct BackendAttributes;
struct Failure;
struct Input;
struct InstanceHandle;
struct Message;
struct ModelHandle;
struct Output;
struct Request;
struct Response;

// A function that returns a null Failure has succeeded.
extern "C" {
Failure* TRITONSERVER_ErrorNew(ErrorCode code, const char* text);
const char* TRITONSERVER_ErrorMessage(Failure* failure);
void TRITONSERVER_ErrorDelete(Failure* failure);
Failure* TRITONSERVER_LogMessage(LogLevel level, const char* file, int line, const char* text);
Failure* TRITONSERVER_MessageNewFromSerializedJson(Message** made, const char* json, std::size_t bytes);
Failure* TRITONSERVER_MessageSerializeToJson(Message* message, const char** json, std::size_t* bytes);
Failure* TRITONSERVER_MessageDelete(Message* message);

Failure* TRITONBACKEND_ApiVersion(std::uint32_t* major, std::uint32_t* minor);
Failure* TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(BackendAttributes* attributes,
                                                                 InstanceKind kind, std::uint64_t count,
                                                                 const std::uint64_t* gpus,
                                                                 std::uint64_t gpu_count);

Failure* TRITONBACKEND_ModelVersion(ModelHandle* model, std::uint64_t* version);
Failure* TRITONBACKEND_ModelRepository(ModelHandle* model, int* kind, const char** folder);
Failure* TRITONBACKEND_ModelConfig(ModelHandle* model, std::uint32_t version, Message** config);
Failure* TRITONBACKEND_ModelAutoCompleteConfig(ModelHandle* model, bool* may_complete);
Failure* TRITONBACKEND_ModelSetConfig(ModelHandle* model, std::uint32_t version, Message* config);
Failure* TRITONBACKEND_ModelState(ModelHandle* model, void** state);
Failure* TRITONBACKEND_ModelSetState(ModelHandle* model, void* state);

Failure* TRITONBACKEND_ModelInstanceModel(InstanceHandle* instance, ModelHandle** model);
Failure* TRITONBACKEND_ModelInstanceKind(InstanceHandle* instance, InstanceKind* kind);
Failure* TRITONBACKEND_ModelInstanceDeviceId(InstanceHandle* instance, std::int32_t* device);
Failure* TRITONBACKEND_ModelInstanceState(InstanceHandle* instance, void** state);
Failure* TRITONBACKEND_ModelInstanceSetState(InstanceHandle* instance, void* state);
Failure* TRITONBACKEND_ModelInstanceReportStatistics(InstanceHandle* instance, Request* request,
                                                     bool succeeded, std::uint64_t start_ns,
                                                     std::uint64_t run_start_ns, std::uint64_t run_end_ns,
                                                     std::uint64_t end_ns);
Failure* TRITONBACKEND_ModelInstanceReportBatchStatistics(InstanceHandle* instance, std::uint64_t rows,
                                                          std::uint64_t start_ns, std::uint64_t run_start_ns,
                                                          std::uint64_t run_end_ns, std::uint64_t end_ns);

Failure* TRITONBACKEND_RequestInput(Request* request, const char* name, Input** input);
Failure* TRITONBACKEND_RequestOutputCount(Request* request, std::uint32_t* count);
Failure* TRITONBACKEND_RequestOutputName(Request* request, std::uint32_t index, const char** name);
Failure* TRITONBACKEND_RequestRelease(Request* request, std::uint32_t flags);
Failure* TRITONBACKEND_InputProperties(Input* input, const char** name, ElementType* type,
                                       const std::int64_t** shape, std::uint32_t* rank, std::uint64_t* bytes,
                                       std::uint32_t* buffers);
Failure* TRITONBACKEND_InputBuffer(Input* input, std::uint32_t index, const void** data, std::uint64_t* bytes,
                                   Memory* memory, std::int64_t* device);

Failure* TRITONBACKEND_ResponseNew(Response** made, Request* request);
Failure* TRITONBACKEND_ResponseDelete(Response* response);
Failure* TRITONBACKEND_ResponseOutput(Response* response, Output** made, const char* name, ElementType type,
                                      const std::int64_t* shape, std::uint32_t rank);
Failure* TRITONBACKEND_OutputBuffer(Output* output, void** data, std::uint64_t bytes, Memory* memory,
                                    std::int64_t* device);
Failure* TRITONBACKEND_ResponseSend(Response* response, std::uint32_t flags, Failure* failure);
}

}  // namespace pumice::triton
