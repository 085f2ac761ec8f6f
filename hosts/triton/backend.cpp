// The functions that Triton looks for in libtriton_pumice.so.
#include <fmt/format.h>

#include <algorithm>

#include "triton/conversions.h"
#include "triton/instance.h"

namespace pumice::triton {
namespace {

template <class State, class Handle>
State* state_of(Handle* handle, Failure* (*get)(Handle*, void**)) {
  void* state = nullptr;
  check(get(handle, &state));
  return static_cast<State*>(state);
}

/// Triton holds the state until it calls the matching Finalize.
template <class State, class Handle>
void hand_over(std::unique_ptr<State> state, Handle* handle, Failure* (*set)(Handle*, void*)) {
  check(set(handle, state.get()));
  std::ignore = state.release();
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

Failure* TRITONBACKEND_Initialize(Backend* /*backend*/) {
  return failure_of([] {
    std::uint32_t major = 0, minor = 0;
    check(TRITONBACKEND_ApiVersion(&major, &minor));
    if (major != kApiMajor)
      throw std::runtime_error(fmt::format(
          "this Triton has version {}.{} of the interface for back ends, and Pumice needs version {}", major,
          minor, kApiMajor));
  });
}

// A model with no instance_group gets the first of these that the machine can have.
Failure* TRITONBACKEND_GetBackendAttribute(Backend* /*backend*/, BackendAttributes* attributes) {
  return failure_of([&] {
    check(TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(attributes, InstanceKind::Gpu, 1, nullptr,
                                                                  0));
    // The threads of a single instance would all wait whenever Triton's own work held up one of them.
    check(TRITONBACKEND_BackendAttributeAddPreferredInstanceGroup(attributes, InstanceKind::Cpu,
                                                                  std::min(usable_cores(), 2), nullptr, 0));
  });
}

Failure* TRITONBACKEND_ModelInitialize(ModelHandle* model) {
  return failure_of(
      [&] { hand_over(std::make_unique<ServedModel>(model), model, TRITONBACKEND_ModelSetState); });
}

Failure* TRITONBACKEND_ModelFinalize(ModelHandle* model) {
  return failure_of([&] { delete state_of<ServedModel>(model, TRITONBACKEND_ModelState); });
}

Failure* TRITONBACKEND_ModelInstanceInitialize(InstanceHandle* instance) {
  return failure_of([&] {
    ModelHandle* model = nullptr;
    InstanceKind kind{};
    std::int32_t device = 0;
    check(TRITONBACKEND_ModelInstanceModel(instance, &model));
    check(TRITONBACKEND_ModelInstanceKind(instance, &kind));
    check(TRITONBACKEND_ModelInstanceDeviceId(instance, &device));
    const Place place{kind == InstanceKind::Cpu, kind == InstanceKind::Gpu ? device : 0};
    ServedModel& served = *state_of<ServedModel>(model, TRITONBACKEND_ModelState);
    hand_over(std::make_unique<Instance>(instance, served, place), instance,
              TRITONBACKEND_ModelInstanceSetState);
  });
}

Failure* TRITONBACKEND_ModelInstanceFinalize(InstanceHandle* instance) {
  return failure_of([&] { delete state_of<Instance>(instance, TRITONBACKEND_ModelInstanceState); });
}

Failure* TRITONBACKEND_ModelInstanceExecute(InstanceHandle* instance, Request** requests,
                                            std::uint32_t count) {
  return failure_of([&] {
    state_of<Instance>(instance, TRITONBACKEND_ModelInstanceState)->execute({requests, count});
  });
}
}
#pragma GCC visibility pop

}  // namespace pumice::triton
