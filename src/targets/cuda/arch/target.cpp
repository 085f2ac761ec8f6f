#include "targets/cuda/arch/target.h"

#include <algorithm>
#include <cmath>

#include "base/errors.h"
#include "base/targets.h"

namespace pumice::cuda {
namespace {

/// The share of a card's peak bandwidth that a copy reaches.
constexpr double kUsableBandwidth = 0.88;

constexpr int kSinceAmpere = kTuring | kAmpere, kSinceAda = kSinceAmpere | kFloat8,
              kSinceHopper = kSinceAda | kEarlyStart;

struct Card {
  Target target;
  /// A Jetson's name as a target.
  std::string_view board = {};
  /// Every Orin has one name, and its power mode turns multiprocessors off, so only its memory tells which it
  /// is. This one has less than this.
  double memory_gb_below = 0;
};

/// The first card of each architecture is its typical one. GeForce cards halve FP16 with FP32 sums, and the
/// A10G and the L40 halve INT8 too. The small Orins have the figures of their Super modes.
const std::vector<Card>& known_cards() {
  // clang-format off
  static const std::vector<Card> kCards = {
      // sm, features, shared bytes, threads, launch us, card, SMs, GHz, GB/s, W, FP32, FP16, INT8, wgmma
      {{75, kTuring, 64 << 10, 1024, 3.0, "T4", 40, 1.3, 320, 70, 64, 512, 1024}},
      {{80, kSinceAmpere, 163 << 10, 1536, 2.5, "A100", 108, 1.41, 1935, 300, 64, 1024, 2048}},
      {{86, kSinceAmpere, 99 << 10, 1536, 2.5, "RTX 3090", 82, 1.7, 936, 350, 128, 256, 1024}},
      {{86, kSinceAmpere, 99 << 10, 1536, 2.5, "A10", 72, 1.7, 600, 150, 128, 512, 1024}},
      {{86, kSinceAmpere, 99 << 10, 1536, 2.5, "A10G", 80, 1.71, 600, 300, 128, 256, 512}},
      {{87, kSinceAmpere, 163 << 10, 1536, 4.0, "Jetson AGX Orin", 16, 1.3, 205, 60, 128, 1024, 2048},
       "orin-agx"},
      {{87, kSinceAmpere, 163 << 10, 1536, 4.0, "Jetson Orin NX", 8, 1.173, 102, 40, 128, 1024, 2048},
       "orin-nx", 20},
      {{87, kSinceAmpere, 163 << 10, 1536, 4.0, "Jetson Orin Nano", 8, 1.02, 102, 25, 128, 1024, 2048},
       "orin-nano", 10},
      {{87, kSinceAmpere, 163 << 10, 1536, 4.0, "Jetson Orin Nano 4GB", 4, 1.02, 51, 25, 128, 1024, 2048},
       "orin-nano", 5},
      {{89, kSinceAda, 99 << 10, 1536, 2.0, "RTX 4090", 128, 2.5, 1008, 450, 128, 256, 1024}},
      {{89, kSinceAda, 99 << 10, 1536, 2.0, "L4", 58, 2.04, 300, 72, 128, 512, 1024}},
      {{89, kSinceAda, 99 << 10, 1536, 2.0, "L40", 142, 2.49, 864, 300, 128, 256, 512}},
      {{90, kSinceHopper | kWarpgroups, 227 << 10, 1536, 0.8, "H100", 132, 1.75, 3350, 700, 128, 1300, 2600,
        2048}},
      {{100, kSinceHopper, 227 << 10, 1536, 1.2, "B200", 148, 1.85, 8000, 1000, 128, 1024, 2048}},
      {{110, kSinceHopper, 227 << 10, 1536, 2.5, "Jetson Thor", 20, 1.57, 273, 130, 128, 1024, 2048}, "thor"},
      {{120, kSinceHopper, 99 << 10, 1536, 1.2, "RTX 5090", 170, 2.4, 1792, 575, 128, 256, 1024}},
      {{121, kSinceHopper, 99 << 10, 1536, 2.5, "GB10", 48, 2.5, 273, 140, 128, 512, 1024}},
  };
  // clang-format on
  return kCards;
}

/// An architecture that is not listed takes the card of the last one before it.
const Card& typical_card(int sm) {
  // CUDA 12 calls Thor sm_101.
  if (sm == 101) sm = 110;
  const Card* typical = &known_cards().front();
  for (const Card& card : known_cards())
    if (card.target.sm <= sm && card.target.sm > typical->target.sm) typical = &card;
  return *typical;
}

const Card& card_of(const Gpu& gpu) {
  const Card* best = &typical_card(gpu.sm());
  for (const Card& card : known_cards()) {
    if (card.target.sm != gpu.sm()) continue;
    const bool is_small_orin =
        card.memory_gb_below > 0 && static_cast<double>(gpu.memory_bytes()) < card.memory_gb_below * 1e9;
    if (is_small_orin || gpu.name().ends_with(" " + card.target.card)) best = &card;
  }
  return *best;
}

Target target_on(const Card& card, int sm) {
  Target target = card.target;
  // Hopper's own instructions exist on no other architecture.
  if (target.sm != sm) target.features &= ~kWarpgroups;
  target.sm = sm;
  target.memory_gb_per_s *= kUsableBandwidth;
  return target;
}

const Card* find_board(std::string_view name) {
  for (const Card& card : known_cards())
    if (!name.empty() && card.board == name) return &card;
  return nullptr;
}

}  // namespace

const Instruction* Target::find(Issuer issuer, Arithmetic arithmetic, bool sparse) const {
  for (const Instruction& row : kInstructions)
    if (row.issuer == issuer && row.arithmetic == arithmetic && row.sparse == sparse && has(row.needs))
      return &row;
  return nullptr;
}

double Target::rate(const Instruction& instruction) const {
  const bool takes_bytes = size_of(type_of(instruction.arithmetic).element) == 1;
  if (instruction.issuer == Issuer::Warpgroup) return instruction.speed * wgmma_rate * (takes_bytes ? 2 : 1);
  return instruction.speed * (takes_bytes ? int8_rate : tensor_rate);
}

int Target::blocks_by_shared(std::int64_t bytes) const {
  constexpr int kReservedBytes = 1024;
  return static_cast<int>((shared_bytes + kReservedBytes) / (bytes + kReservedBytes));
}

double Target::time_us(const Work& work) const {
  const double compute = microseconds(work.cycles), memory = memory_us(work.bytes);
  const double both = work.overlap == Work::Overlap::Some ? std::hypot(compute, memory)
                      : work.overlap == Work::Overlap::Most
                          ? std::cbrt(std::pow(compute, 3) + std::pow(memory, 3))
                          : std::max(compute, memory);
  return launch_us + microseconds(work.serial_cycles) + both;
}

bool is_board(std::string_view name) { return find_board(name) != nullptr; }

std::string_view board_of(const Gpu& gpu) { return card_of(gpu).board; }

Target named_target(const std::string& name) {
  const NamedTarget target = parse_target(name);
  if (const Card* board = find_board(target.name)) return target_on(*board, board->target.sm);
  ensure(target.device == Device::Cuda, "the target is no GPU");
  return target_on(typical_card(target.sm), target.sm);
}

Target as_run_on(const Target& target, const Gpu& gpu) {
  Target card = target_on(card_of(gpu), gpu.sm());
  card.sm = target.sm;
  card.features = target.features;
  card.shared_bytes = std::min(target.shared_bytes, gpu.attribute(Attribute::SharedBytesPerBlock));
  card.resident_threads = target.resident_threads;
  card.launch_us = target.launch_us;
  card.card = gpu.name();
  card.multiprocessors = gpu.attribute(Attribute::Multiprocessors);
  if (card.wgmma_rate == 0)
    card.tensor_rate = card.int8_rate / (card.card.find("GeForce") != std::string::npos ? 4 : 2);
  // The driver gives the highest clock, which a card under load does not hold.
  card.clock_ghz = std::min(card.clock_ghz, gpu.attribute(Attribute::ClockKhz) / 1e6);
  const double peak =
      2e-6 * gpu.attribute(Attribute::MemoryClockKhz) * gpu.attribute(Attribute::MemoryBusBits) / 8;
  // An integrated GPU's driver makes up its memory's clock and width.
  if (peak > 0 && gpu.attribute(Attribute::Integrated) == 0) card.memory_gb_per_s = peak * kUsableBandwidth;
  return card;
}

Target target_of(const Gpu& gpu) {
  if (gpu.sm() < 75)
    throw Error(ErrorKind::DeviceUnavailable, "no-gpu",
                fmt::format("{} is sm_{}, and Pumice needs sm_75 or later", gpu.name(), gpu.sm()),
                "use --device cpu");
  return as_run_on(target_on(card_of(gpu), gpu.sm()), gpu);
}

Roofline roofline_of(const Target& target) {
  const double tera = 2e-3 * target.multiprocessors * target.clock_ghz;
  Roofline roofline{
      target.card, target.memory_gb_per_s, target.launch_us, {{"fp32", tera * target.fp32_rate}}};
  for (const Instruction& instruction : kInstructions) {
    if (instruction.sparse || !target.has(instruction.needs)) continue;
    double& peak = roofline.tera_operations[std::string(type_of(instruction.arithmetic).name)];
    peak = std::max(peak, tera * target.rate(instruction));
  }
  return roofline;
}

}  // namespace pumice::cuda
