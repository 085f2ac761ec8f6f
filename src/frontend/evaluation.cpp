#include "frontend/evaluation.h"

#include "api/option_text.h"
#include "base/files.h"
#include "compress/eval/scorer.h"
#include "frontend/coco_labels.h"
#include "io/input_file.h"
#include "io/sample_labels.h"

namespace pumice {
namespace {

Task parse_task(const std::string& text) {
  if (text.empty()) return Task::Auto;
  return parse_choice<Task>("--task", text,
                            {{"auto", Task::Auto},
                             {"classification", Task::Classification},
                             {"detection", Task::Detection},
                             {"segmentation", Task::Segmentation},
                             {"embedding", Task::Embedding},
                             {"language", Task::Language}});
}

Labels labels_from_file(const std::string& path, const OpenSamples& data, const ImageOptions& image) {
  if (io::extension_of(path) != ".json") return {io::read_sample_labels(path, data.files)};
  const std::optional<eval::ImageSize> input = eval::image_size({data.samples.read(0)});
  if (!input)
    bad_input("labels-format", in_quotes(path) + " is taken to hold COCO's boxes, but no input is an image",
              "give a .npy of integers, or text with one class number on each line");
  return read_coco_labels(path, data.files, preprocessing_from(image), input->width, input->height);
}

}  // namespace

Evaluation evaluate(ModelState& model, const EvalRequest& request) {
  EvalOptions options{.build = model.options(), .task = parse_task(request.task), .labels = {request.labels}};
  const OpenSamples data =
      request.data.count > 0 ? OpenSamples{request.data} : model.samples(model.request().data);
  options.data = data.samples;
  if (!request.labels_path.empty())
    options.labels = labels_from_file(request.labels_path, data, model.request().image);
  if (!model.is_engine()) return evaluate(request.model_path, request.original_path, options);
  // Scales that were measured on the samples being scored would flatter the engine.
  Request build = model.request();
  build.forget("data");
  return evaluate(ModelState(request.model_path, build).ready(), request.original_path, options);
}

}  // namespace pumice
