#include "targets/nvdla/loadable/geometry.h"

#include <algorithm>

namespace pumice::nvdla {
namespace geometry {
namespace {

struct AccessList {
  const Hardware& hardware;
  std::vector<Access> list;

  void flat(const char* name, const Cube& cube, Field bytes) {
    if (bytes > 0) list.push_back({name, false, cube.port, cube.address, bytes});
  }

  /// `shape` and `channels` are given apart, as the engine often takes them from another cube.
  void feature(const char* name, bool writes, const Cube& cube, const Cube& shape, Field channels,
               Precision precision) {
    if (cube.port == Port::Wire) return;
    list.push_back({name, writes, cube.port, cube.address, shape.width * hardware.atom_bytes, shape.height,
                    cube.line_stride, ceil_div(channels, hardware.atom_elements(precision)),
                    cube.surface_stride});
  }

  void feature(const char* name, bool writes, const Cube& cube, Precision precision) {
    feature(name, writes, cube, cube, cube.channels, precision);
  }

  void operator()(const Conv& conv) {
    flat("weight", conv.weight, conv.weight.size);
    if (conv.compressed) flat("wmb", conv.wmb, conv.wmb.size);
    if (conv.compressed) flat("wgs", conv.wgs, conv.wgs.size);
    if (!conv.reads_image()) return feature("src", false, conv.src, conv.in_precision);
    list.push_back({"src", false, conv.src.port, conv.src.address,
                    conv.src.width * conv.src.channels * element_bytes(conv.in_precision), conv.src.height,
                    conv.src.line_stride});
  }

  void operator()(const Sdp& sdp) {
    const Field lanes = hardware.atom_elements(working_precision(sdp));
    const Field channels = round_up(sdp.src.channels, lanes);
    feature("src", false, sdp.src, sdp.src, channels, sdp.src_precision);
    for (const auto& [name, stage] : {std::pair("x1", &sdp.x1), {"x2", &sdp.x2}, {"y", &sdp.y}}) {
      if (!stage->reads_memory()) continue;
      const Cube& data = stage->data;
      if (stage->mode == OperandMode::PerChannel) {
        flat(name, data, channels * operand_bytes(*stage));
      } else {
        list.push_back({name, false, data.port, data.address, sdp.src.width * lanes * operand_bytes(*stage),
                        sdp.src.height, data.line_stride, channels / lanes, data.surface_stride});
      }
    }
    feature("dst", true, sdp.dst, sdp.src, channels, sdp.dst_precision);
  }

  void operator()(const Pdp& pdp) {
    feature("src", false, pdp.src, pdp.precision);
    feature("dst", true, pdp.dst, pdp.precision);
  }

  void operator()(const Cdp& cdp) {
    feature("src", false, cdp.src, cdp.in_precision);
    feature("dst", true, cdp.dst, cdp.src, cdp.src.channels, cdp.in_precision);
  }

  void operator()(const Rubik& rubik) {
    const auto side = [&](const char* name, bool writes, const Cube& cube, bool is_planar) {
      if (!is_planar) return feature(name, writes, cube, rubik.precision);
      list.push_back({name, writes, cube.port, cube.address, cube.width * element_bytes(rubik.precision),
                      cube.height, cube.line_stride, cube.channels, cube.plane_stride});
    };
    side("src", false, rubik.src, rubik.mode == RubikMode::Merge);
    side("dst", true, rubik.dst, rubik.mode == RubikMode::Split);
  }

  void operator()(const Bdma& bdma) {
    for (const Transfer& copy : bdma.transfers) {
      list.push_back({"source", false, bdma.source_port, copy.source, copy.line_size, copy.line_repeat,
                      copy.source_line, copy.surface_repeat, copy.source_surface});
      list.push_back({"destination", true, bdma.destination_port, copy.destination, copy.line_size,
                      copy.line_repeat, copy.destination_line, copy.surface_repeat,
                      copy.destination_surface});
    }
  }
};

}  // namespace
}  // namespace geometry

std::optional<PixelLayout> pixel_layout(Field format) {
  // A format's name reads from the most significant component down.
  switch (format) {
    case 0: return PixelLayout{1, Precision::Int8};                 // R8
    case 5: return PixelLayout{1, Precision::Fp16};                 // R16_F
    case 8: return PixelLayout{4, Precision::Fp16, {0, 1, 2, 3}};   // A16B16G16R16_F
    case 12: return PixelLayout{4, Precision::Int8, {0, 1, 2, 3}};  // A8B8G8R8
    case 13: return PixelLayout{4, Precision::Int8, {2, 1, 0, 3}};  // A8R8G8B8
    case 14: return PixelLayout{4, Precision::Int8, {1, 2, 3, 0}};  // B8G8R8A8
    case 15: return PixelLayout{4, Precision::Int8, {3, 2, 1, 0}};  // R8G8B8A8
    default: return std::nullopt;
  }
}

KernelShape kernel_shape(const Conv& conv) {
  const Field width =
      conv.reads_image() ? conv.kernel_channel_csc / conv.src.channels : conv.kernel_width_csc;
  return {conv.dst.channels, conv.kernel_height_csc, width, conv.src.channels};
}

std::vector<MacStep> mac_steps(const Conv& conv, const Hardware& hardware) {
  const Field taps = conv.kernel_height_csc * conv.kernel_width_csc, channels = conv.kernel_channel_csc;
  const Field bundle = conv.reads_image() ? Field{1} << conv.post_extension : 1;
  std::vector<MacStep> steps;
  for (Field first = 0; first < channels; first += hardware.atomic_channels) {
    const Field count = std::min(hardware.atomic_channels, channels - first);
    for (Field tap = 0; tap < taps; tap += bundle)
      steps.push_back({tap * channels + first, count * std::min(bundle, taps - tap)});
  }
  return steps;
}

std::vector<Access> accesses(const Operation& operation, const Hardware& hardware) {
  geometry::AccessList found{hardware};
  std::visit(found, operation.work);
  return std::move(found.list);
}

std::vector<Access> accesses(const HostOperation& operation) {
  const Field bytes = operation.src.channels * host_element_bytes(operation.src_format);
  const Field atom = host_atom_bytes(operation.src_format);
  const auto side = [&](const char* name, bool writes, const Cube& cube) -> Access {
    if (operation.kind == HostOperation::Kind::Softmax)
      return {name, writes, Port::Dram, cube.address, bytes};
    return {name,
            writes,
            Port::Dram,
            cube.address,
            operation.src.width * atom,
            operation.src.height,
            cube.line_stride,
            ceil_div(bytes, atom),
            cube.surface_stride};
  };
  return {side("src", false, operation.src), side("dst", true, operation.dst)};
}

bool reads_wire(const Operation& operation) {
  if (const auto* sdp = std::get_if<Sdp>(&operation.work)) return sdp->src.port == Port::Wire;
  const auto* pdp = std::get_if<Pdp>(&operation.work);
  return pdp && pdp->src.port == Port::Wire;
}

bool writes_wire(const Operation& operation) {
  const auto* sdp = std::get_if<Sdp>(&operation.work);
  return sdp ? sdp->dst.port == Port::Wire : operation.engine() == Engine::Conv;
}

std::vector<Field> wire_ends(const DlaTask& task, const Chains& chains) {
  std::vector<Field> ends(task.operations.size(), -1);
  for (std::size_t engine = 0; engine + 1 < kEngineCount; ++engine) {
    auto next = chains[engine + 1].begin();
    for (const Field index : chains[engine]) {
      if (!writes_wire(task.operations[index])) continue;
      next = std::find_if(next, chains[engine + 1].end(),
                          [&](Field i) { return reads_wire(task.operations[i]); });
      if (next != chains[engine + 1].end()) ends[index] = *next++;
    }
  }
  return ends;
}

}  // namespace pumice::nvdla
