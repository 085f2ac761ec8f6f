// The ONNX operators that TensorRT gives to a Jetson's DLA, by platform and release.
#pragma once

#include <optional>
#include <string>

#include "ir/graph.h"
#include "targets/dla/profiles/profile.h"

namespace pumice::dla {

/// `Conv "stem"`.
std::string source_text(const Source& node);

/// Nothing if the Jetson of `profile` takes the node's operator, whatever its sizes.
std::optional<Decision> why_not_operator(const Source& node, const Profile& profile);

/// For the manual: "Xavier 5.1.1, Orin".
std::string operator_support_text(std::string_view op_type);

/// Nothing if a Jetson's DLA has a Resize with the node's attributes.
std::optional<Decision> why_not_resize_form(const Source& node);

}  // namespace pumice::dla
