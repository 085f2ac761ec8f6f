// Building a Loop node, for ONNX's Loop and Scan and for the recurrent operators.
#pragma once

#include <functional>

#include "onnx/arrays.h"

namespace pumice::onnx {

/// What one trip gives.
struct Trip {
  Arrays carried, stacked;
  /// Left out, the loop goes on.
  std::optional<Array> go_on;
};

/// Adds one trip's nodes to `body`. An outer value must be captured before it is an operation's first
/// argument.
using TripFunction = std::function<Trip(Builder& body, Array number, const Arrays& carried)>;

/// Gives the last carried values, then the stacks. `most_trips` and `go_on` are scalars.
Arrays repeat_while(Array most_trips, Array go_on, const Arrays& carried, const TripFunction& trip);
Arrays repeat(Builder& builder, const Dim& trips, const Arrays& carried, const TripFunction& trip);

/// The value of a Bool of one element, if it is a constant.
std::optional<bool> known_truth(Array x);

}  // namespace pumice::onnx
