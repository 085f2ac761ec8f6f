// The objects of each image, from a file of COCO's annotations.
#pragma once

#include "io/preprocess.h"
#include "pumice/evaluate.h"

namespace pumice {

/// An image goes to the sample whose file has its name, with any extension. Where there are no
/// `sample_files`, the images are the samples, in order. Each box is moved as `how` moves its image into an
/// input of that size.
Labels read_coco_labels(const std::string& path, const std::vector<std::string>& sample_files,
                        const io::Preprocessing& how, std::int64_t input_width, std::int64_t input_height);

}  // namespace pumice
