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

/// The attributes of a Resize, which its primitives no longer show.
struct ResizeForm {
  std::string_view mode, coordinates, rounding;
  bool by_sizes = false, antialias = false;
};
/// Nothing if a Jetson's DLA has that form, or if the build is for no Jetson. The importer records it.
std::optional<Decision> why_not_resize_form(const Source& node, const ResizeForm& form,
                                            const BuildOptions& options);
bool is_resize_obstacle(const Decision& decision);

}  // namespace pumice::dla
