#include "onnx/fuzz_readers.h"

#define XXH_INLINE_ALL
#include <xxhash.h>
#undef XXH_INLINE_ALL

#include <algorithm>
#include <array>
#include <cstring>
#include <limits>

#include "base/record_fields.h"
#include "compress/calibration.h"
#include "io/npy.h"
#include "onnx/import.h"
#include "onnx/model_writer.h"
#include "onnx/varint.h"
#include "runtime/engine_state.h"
#include "targets/cpu/module.h"

namespace pumice::test {
namespace {

Bytes bytes_of(std::string_view contents) { return Bytes::copy_of(contents.data(), contents.size()); }

/// Open dimensions get a range, and inputs that decide shapes get small values.
void read_as_onnx(std::string_view contents) {
  const onnx::ModelFile file{"model.onnx", bytes_of(contents)};
  BuildOptions options;
  for (const onnx::DeclaredInput& input : onnx::declared_inputs(file)) {
    Ints least = input.shape, most = input.shape;
    std::replace(least.begin(), least.end(), -1, 1);
    std::replace(most.begin(), most.end(), -1, 9);
    if (input.decides_shapes) {
      Ints values(element_count(least));
      for (std::size_t i = 0; i < values.size(); ++i)
        values[i] = static_cast<std::int64_t>((contents.size() >> i % 8) % 4);
      options.values[input.name] = int64_tensor(least, values).cast(input.type);
    } else {
      options.min_shapes[input.name] = least;
      options.max_shapes[input.name] = most;
    }
  }
  onnx::import_model(file, options).validate();
}

/// The checksum is mended first, or no change would get past it.
void read_as_engine(std::string_view contents) {
  constexpr std::size_t kChecksumAt = 16, kChecksumEnd = 24;
  const Bytes file = bytes_of(contents);
  if (file.size() >= kChecksumEnd) {
    const std::uint64_t checksum = XXH3_64bits(file.data() + kChecksumEnd, file.size() - kChecksumEnd);
    std::memcpy(file.data() + kChecksumAt, &checksum, sizeof checksum);
  }
  const EngineFile engine = parse_engine_file(file, "model.engine");
  if (engine.has_model()) from_record<onnx::ModelFile>(engine.model);
  if (!engine.plan) return;
  make_engine(engine);
  for (const Segment& segment : engine.plan->segments) {
    if (segment.device == Device::Cpu) from_record<cpu::StoredProgram>(segment.program);
  }
}

void read_as_npy(std::string_view contents) { io::parse_npy(bytes_of(contents), "tensor.npy"); }

void read_as_calibration(std::string_view contents) {
  const Bytes exact = bytes_of(contents);
  parse_calibration_cache(exact.text(), "calibration.cache");
}

std::int64_t awkward_number(std::mt19937& random) {
  constexpr std::int64_t kMost = std::numeric_limits<std::int64_t>::max();
  constexpr std::array<std::int64_t, 8> kEdges{-kMost - 1, -0x80000000LL, 255,       0x10000,
                                               0x7fffffff, 1LL << 32,     1LL << 62, kMost};
  return random() % 4 == 0 ? kEdges[random() % kEdges.size()] : static_cast<std::int64_t>(random() % 20) - 4;
}

struct WireField {
  std::uint64_t tag = 0;
  std::string_view whole, contents;
};

/// None unless all of it is fields.
std::vector<WireField> wire_fields(std::string_view rest) {
  std::vector<WireField> fields;
  while (!rest.empty()) {
    const std::string_view start = rest;
    const std::uint64_t tag = onnx::take_varint(rest).value_or(0);
    const bool has_varint = tag % 8 == 0 || tag % 8 == 2;
    const std::optional<std::uint64_t> number = has_varint ? onnx::take_varint(rest) : 4;
    if (tag < 8 || !number || (!has_varint && tag % 8 != 5)) return {};
    const std::uint64_t length = tag % 8 == 0 ? 0 : *number;
    if (length > rest.size()) return {};
    fields.push_back({tag, start.substr(0, start.size() - rest.size() + length), rest.substr(0, length)});
    rest.remove_prefix(length);
  }
  return fields;
}

}  // namespace

std::span<const FuzzedReader> fuzzed_readers() {
  static constexpr std::array kReaders{
      FuzzedReader{"onnx", read_as_onnx}, FuzzedReader{"engine", read_as_engine},
      FuzzedReader{"npy", read_as_npy}, FuzzedReader{"calibration", read_as_calibration}};
  return kReaders;
}

bool accepts(const FuzzedReader& reader, std::string_view contents) {
  try {
    reader.read(contents);
    return true;
  } catch (const Error& error) {
    if (error.kind() != ErrorKind::BadInput && error.kind() != ErrorKind::Unsupported) throw;
    return false;
  }
}

std::string mutate_bytes(std::string bytes, std::mt19937& random) {
  if (bytes.empty()) return std::string(1, static_cast<char>(random()));
  const std::size_t at = random() % bytes.size(), length = 1 + random() % 8;
  switch (random() % 8) {
    case 0: return bytes.erase(at, length);
    case 1: return bytes.insert(at, bytes.substr(random() % bytes.size(), length));
    case 2:
    case 3: bytes[at] = static_cast<char>(bytes[at] ^ (1 << random() % 8)); return bytes;
    default: {
      const std::int64_t number = awkward_number(random);
      const std::size_t width = std::size_t{1} << length % 4, aligned = at / width * width;
      std::memcpy(bytes.data() + aligned, &number, std::min(width, bytes.size() - aligned));
      return bytes;
    }
  }
}

std::string mutate_message(std::string_view message, std::mt19937& random) {
  const std::vector<WireField> fields = wire_fields(message);
  if (fields.empty()) return mutate_bytes(std::string(message), random);
  // A large field has more in it to change, so half of the time a field is chosen by its size.
  const char* byte = message.data() + random() % message.size();
  const WireField& field =
      random() % 2 == 0 ? fields[random() % fields.size()]
                        : *std::find_if(fields.rbegin(), fields.rend(),
                                        [&](const WireField& each) { return each.whole.data() <= byte; });
  std::string replacement;
  if (const auto choice = random() % 24; choice < 2) {
    replacement = choice == 0 ? "" : std::string(field.whole) + std::string(field.whole);
  } else if (choice == 2) {
    replacement = fields[random() % fields.size()].whole;
  } else if (field.tag % 8 == 0) {
    replacement = wire_field(field.tag / 8, awkward_number(random));
  } else if (field.tag % 8 == 2) {
    replacement = wire_field(field.tag / 8, mutate_message(field.contents, random));
  } else {
    replacement = mutate_bytes(std::string(field.whole), random);
  }
  return std::string(message).replace(field.whole.data() - message.data(), field.whole.size(), replacement);
}

}  // namespace pumice::test
