// Writes a kernel's source and its launch together, so that the two cannot disagree.
//
// The source is a structure `Arguments` and an entry point that takes one as `p`. Device code reads `p.name`
// alike whether that is compiled in or passed at launch, so layers can share one compiled kernel.
#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

#include "targets/cuda/codegen/view.h"

namespace pumice::cuda {

struct KernelCall {
  std::string source;
  Launch launch;
  /// As its code names each of the launch's arguments.
  std::vector<std::string> argument_names;
  /// The argument that reverses the order of its tiles, if it has one.
  std::optional<int> backwards_argument;
  /// A buffer that it reads and one that it writes, which may be the same memory: each element is read before
  /// it is written, and by no one else.
  std::optional<std::pair<int, int>> in_place;
  /// See Launch::exact.
  std::vector<KernelCall> exact;

  /// If it can, it walks its tiles against the kernel before, to meet the data that L2 still holds. Gives
  /// whether it goes backwards.
  bool turn_against(bool went_backwards) {
    if (!backwards_argument || went_backwards) return false;
    launch.arguments[*backwards_argument].integer = 1;
    return true;
  }
};

/// Adds members to the end of a finished kernel's `Arguments`. One of them is `bool prepare()`, which may
/// change the others. Each thread calls it first, and ends unless it gives true.
void add_preparation(KernelCall& call, std::string_view members);

/// One way to run a layer.
struct Candidate {
  std::string label;
  double estimated_us = 0;
  double padded_operations = 0;
  bool sparse = false;
  std::function<KernelCall(Storage&)> write;
  /// The tuner prefers to time candidates of different kinds, since the cost model errs by kind.
  std::string kind;
  /// What its waste of energy costs a GPU that is held to its power limit, where its rivals differ in that.
  double waste_us = 0;
  /// It is 0 until the tuner has timed it.
  double measured_us = 0;

  double time_us() const { return measured_us > 0 ? measured_us : estimated_us; }
};

struct Grid {
  Dim blocks;
  int threads = 0;
  int shared_bytes = 0;
  /// How many blocks must fit a multiprocessor, which bounds their registers. 0 leaves it to the compiler.
  int resident_blocks = 0;
  int cluster = 1;
};

/// The device's name for stored elements: "Half", "i8", "float".
std::string_view device_type(DataType type);

class KernelWriter {
 public:
  /// Whether the sizes that are static are compiled in too. The kernel is then faster, and one layer's alone.
  enum class Sizes { AtLaunch, CompiledIn };

  KernelWriter(Storage& storage, std::string_view header, Sizes sizes = Sizes::AtLaunch);
  Storage& storage() const { return storage_; }

  // Compiled in.
  void constant(std::string_view name, std::int64_t value);
  void alias(std::string_view name, std::string_view type);
  void member(std::string_view code);

  // Passed at launch.
  /// An int, or an i64 if it may need one.
  void integer(std::string_view name, const Dim& value);
  void divisor(std::string_view name, const Dim& value);
  void real(std::string_view name, float value);
  void pointer(std::string_view name, std::string_view pointee, const Place& place);
  void tensor_map(std::string_view name, const Place& place, TensorMap map);
  /// `backwards`, which lets a kernel start with what the one before wrote last, and L2 still holds.
  void direction();

  void set_exact(KernelCall exact) { call_.exact = {std::move(exact)}; }
  void allow_in_place(std::optional<std::pair<int, int>> buffers) { call_.in_place = buffers; }

  /// Code for a size: a literal if it is static, and otherwise an argument.
  std::string size(const Dim& value);
  /// The same, to divide a u32 by.
  std::string size_as_divisor(const Dim& value);
  /// A statement that fails the run, naming this layer.
  std::string failure(int run_check);
  /// A call of a member, which tells the host that this layer met a sign of an FP16 overflow.
  std::string report(OverflowSign sign);
  /// An expression for the term of that name in ir/run_checks.h.
  std::string showing_zero();

  /// Makes `inner`'s members those of a member `name` of the type `type`. Nothing may be passed after it, and
  /// its first argument must be a pointer, so that the compiler pads the two as a launch does.
  void nest(std::string_view type, std::string_view name, const KernelWriter& inner);

  KernelCall finish(std::string_view body, const Grid& grid);

 private:
  /// The statements that test each watched input that it reads.
  std::string watch_inputs();
  void add(std::string_view type, std::string_view name, Argument argument);

  Storage& storage_;
  std::string header_, declarations_, members_;
  KernelCall call_;
  std::vector<Dim> sizes_, divisors_;
  bool compiles_sizes_in_, can_fail_ = false, can_report_ = false;
};

}  // namespace pumice::cuda
