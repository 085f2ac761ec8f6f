#include "targets/cuda/problem/plain_product.h"

namespace pumice::cuda {

PlainProduct::PlainProduct(const ConvProblem& problem)
    : conv(problem), channel_pitch(problem.input.element_bytes()) {
  conv.epilogue = {};
}

PlainProduct::PlainProduct(const ConvProblem& problem, const View& source) : PlainProduct(problem) {
  const Shape& shape = source.type.shape;
  const auto pitch = [&](int axis) { return source.strides[axis] * source.element_bytes(); };
  conv.input = {source.place,     source.type, shape[0], shape[2], shape[3],
                shape[1].value(), pitch(0),    pitch(2), pitch(3)};
  channel_pitch = pitch(1);
}

// Every size is an argument, so that layers share the kernel.
KernelCall PlainProduct::write(Epilogue epilogue, Storage& storage) const {
  constexpr int kPixels = 4, kThreads = 128;
  epilogue.exact = nullptr;
  const Images& input = conv.input;
  const std::int64_t outputs = epilogue.channels(), depth = conv.taps() * conv.group_channels();
  const DataType element = conv.is_depthwise ? DataType::Float32 : type_of(conv.arithmetic).element;
  KernelWriter writer(storage, "generic/plain_product.cuh");
  writer.constant("kPixels", kPixels);
  writer.constant("kPool", window);
  writer.constant("kPoolPad", pad);
  writer.alias("Source", device_type(input.type.element));
  writer.alias("Element", device_type(element));
  writer.pointer("input", "const char", input.place);
  writer.pointer("weights", "const Element", storage.add_constant([=, filter = conv.filter] {
    return swap_inner_axes(filter->rows(), size_of(element), 1, outputs, depth);
  }));
  // The bias of any other layer has the zero point in it.
  const bool centres = conv.is_depthwise && input.type.quantization;
  writer.real("input_zero", centres ? static_cast<float>(input.type.quantization->zero_point) : 0);

  ConvProblem results = conv;
  if (window > 1) {
    results.out_height = epilogue.output.view.type.shape[2];
    results.out_width = epilogue.output.view.type.shape[3];
  }
  const std::pair<const char*, Dim> sizes[] = {{"pixels", results.pixels()},
                                               {"height", input.height},
                                               {"width", input.width},
                                               {"sums_height", conv.out_height},
                                               {"sums_width", conv.out_width},
                                               {"image_pitch", input.image_pitch},
                                               {"row_pitch", input.row_pitch},
                                               {"pixel_pitch", input.pixel_pitch},
                                               {"channel_pitch", channel_pitch},
                                               {"taps", conv.taps()},
                                               {"taps_x", conv.x.taps},
                                               {"group_outputs", outputs / conv.groups},
                                               {"group_inputs", conv.group_channels()}};
  for (const auto& [name, size] : sizes) writer.integer(name, size);
  write_window(writer, results);
  write_epilogue(writer, epilogue, 1, outputs);
  write_direct_access(writer, epilogue, 1);
  const Dim threads = ceil_div(results.pixels(), Dim(kPixels)) * outputs;
  return writer.finish("  convolve_plainly(p);", {ceil_div(threads, Dim(kThreads)), kThreads});
}

Candidate plain_candidate(const std::shared_ptr<const ConvProblem>& problem, const Storage& storage,
                          const Target& target) {
  constexpr double kInstructionsForProduct = 5;
  const double products =
      static_cast<double>(storage.optimum(problem->pixels())) *
      static_cast<double>(problem->out_channels() * problem->taps() * problem->group_channels());
  return {.label = "plain product",
          .estimated_us =
              target.time_us({products * kInstructionsForProduct / target.fp32_rate / target.multiprocessors,
                              problem->traffic_bytes(storage, false)}),
          .write = [problem](Storage& into) {
            const Epilogue& epilogue = problem->epilogue;
            return (epilogue.exact ? *epilogue.exact : PlainProduct(*problem)).write(epilogue, into);
          }};
}

}  // namespace pumice::cuda
