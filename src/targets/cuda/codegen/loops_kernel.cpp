#include "targets/cuda/codegen/loops_kernel.h"

#include <fmt/core.h>

#include <algorithm>

#include "base/text.h"
#include "ir/expr_builder.h"
#include "targets/cuda/codegen/loops_schedule.h"
#include "targets/cuda/codegen/scalar_code.h"

namespace pumice::cuda {
namespace {

constexpr std::int64_t kLongestUnrolledReduction = 32;

/// A term that is the same in all of a thread's lanes is a scalar, and any other an array indexed by `l`.
class LoopsWriter {
 public:
  LoopsWriter(const LoopsProblem& problem, const LoopsSchedule& schedule, Storage& storage)
      : problem_(problem),
        schedule_(schedule),
        writer_(storage, "generic/reductions.cuh"),
        extents_(problem.loops.shape) {
    extents_.insert(extents_.end(), problem.loops.reduced.begin(), problem.loops.reduced.end());
    std::vector<View> views = problem.inputs;
    views.push_back(problem.output);
    if (problem.twin) views.push_back(*problem.twin);
    index_ = index_type(storage, views);
    for (std::size_t axis = 0; axis < extents_.size(); ++axis)
      coordinates_.push_back(fmt::format("c{}", axis));
    has_tail_ = schedule.lanes > 1 && !extents_[schedule.vector_axis].is_multiple_of(schedule.lanes);
  }

  KernelCall write() {
    for (std::size_t i = 0; i < problem_.inputs.size(); ++i)
      writer_.pointer(fmt::format("input{}", i),
                      fmt::format("const {}", device_type(problem_.inputs[i].type.element)),
                      problem_.inputs[i].place);

    const Dim vectors = find_coordinates();
    const Loops& loops = problem_.loops;
    const auto is_watched = [](const View& input) { return input.watch == OverflowWatch::Reads; };
    watches_reads_ = std::ranges::any_of(problem_.inputs, is_watched);
    if (watches_reads_) code_ += "bool read_finite = true;\n";
    accumulator_ = loops.reduced.empty() ? evaluate(loops.body, "t") : reduce();
    const Named result = loops.epilogue.empty() ? accumulator_ : evaluate(loops.epilogue, "e");
    if (problem_.twin) store("twin", *problem_.twin, result);
    store("output", problem_.output, result);
    report_reads();

    // A reducer is at most a value and a position.
    const int shared = schedule_.parts > 1 ? schedule_.threads * schedule_.lanes * 16 : 0;
    return writer_.finish(
        code_, {ceil_div(vectors, Dim(schedule_.threads / schedule_.parts)), schedule_.threads, shared});
  }

 private:
  struct Named {
    std::string code;
    bool varies = false;
    /// Its first lane's value, if the lanes are neighbours from a multiple of their number on.
    std::string aligned_start;
    bool may_be_negative = false;
  };

  int rank() const { return problem_.output.rank(); }
  std::string each_lane() const {
    return fmt::format("_Pragma(\"unroll\") for (int l = 0; l < {}; ++l) ", schedule_.lanes);
  }

  Named declare(const std::string& name, DataType type, const std::string& value, bool varies) {
    if (!varies) {
      code_ += fmt::format("const {} {} = {};\n", device_type(type), name, value);
      return {name};
    }
    code_ += fmt::format("{0} {1}[{2}];\n{3}{1}[l] = {4};\n", device_type(type), name, schedule_.lanes,
                         each_lane(), value);
    return {name + "[l]", true};
  }

  /// Gives how many vectors there are.
  Dim find_coordinates() {
    const Shape counts = schedule_.vector_counts(problem_.loops.shape);
    Dim vectors = product(counts);
    const bool is_wide = writer_.storage().most(vectors) > INT32_MAX - schedule_.threads;
    const int per_block = schedule_.threads / schedule_.parts;
    const bool neighbours = schedule_.parts_are_neighbours;
    // Threads past the end repeat the last vector, since those that share a reduction all meet at its
    // barriers.
    code_ += fmt::format(
        "let_next_kernel_start();\n"
        "const int part = threadIdx.x {0};\n"
        "const {1} wanted = {1}(blockIdx.x) * {2} + threadIdx.x {3};\n"
        "const bool active = wanted < {4};\n"
        "const {1} vector = active ? wanted : {4} - 1;\n",
        neighbours ? fmt::format("% {}", schedule_.parts) : fmt::format("/ {}", per_block),
        is_wide ? "u64" : "u32", per_block,
        neighbours ? fmt::format("/ {}", schedule_.parts) : fmt::format("% {}", per_block),
        writer_.size(vectors));
    std::vector<std::string> names;
    for (const std::int64_t axis : schedule_.order)
      names.push_back(axis == schedule_.vector_axis ? "along" : coordinates_[axis]);
    code_ += unravel_code(writer_, "vector", is_wide, names, counts);
    if (schedule_.vector_axis >= 0)
      code_ +=
          fmt::format("const int {} = along * {};\n", coordinates_[schedule_.vector_axis], schedule_.lanes);
    code_ += fmt::format("const int valid = {};\nwait_for_previous_kernel();\n",
                         has_tail_ ? fmt::format("{} - {}", writer_.size(extents_[schedule_.vector_axis]),
                                                 coordinates_[schedule_.vector_axis])
                                   : std::to_string(schedule_.lanes));
    if (schedule_.parts == 1) code_ += "if (!active) return;\n";
    return vectors;
  }

  Named reduce() {
    const Loops& loops = problem_.loops;
    const Dim count = product(loops.reduced);
    const bool is_wide = writer_.storage().most(count) > INT32_MAX - schedule_.parts;
    const bool unrolls =
        count.is_static() && count.value() <= kLongestUnrolledReduction && schedule_.parts == 1;
    code_ += fmt::format(
        "{} total[{}];\n{}total[l].start();\n#pragma unroll {}\nfor ({} r = {}; r < {}; r += {}) {{\n",
        reducer_code(loops.reducer, loops.body.result().type), schedule_.lanes, each_lane(),
        unrolls ? "" : "4", is_wide ? "u64" : "u32", schedule_.parts > 1 ? "part" : "0", writer_.size(count),
        schedule_.parts);
    code_ += unravel_code(writer_, "r", is_wide, std::span(coordinates_).subspan(rank()), loops.reduced);
    const Named value = evaluate(loops.body, "t");
    code_ += fmt::format("{}total[l].take({}, r);\n}}\n", each_lane(), value.code);
    if (schedule_.parts > 1) report_reads();
    if (schedule_.parts > 1)
      code_ += fmt::format("merge_threads<{}, {}>(total, part);\nif (part > 0 || !active) return;\n",
                           schedule_.parts,
                           schedule_.parts_are_neighbours ? 1 : schedule_.threads / schedule_.parts);
    return {fmt::format("total[l].result({})", writer_.size(count)), true};
  }

  /// It comes after the loads, which the compiler could not move past its store.
  void report_reads() {
    if (watches_reads_)
      code_ += fmt::format("if (!read_finite) p.{}\n", writer_.report(OverflowSign::NotFinite));
  }

  /// Lanes past the end repeat the last one, so that what they read exists.
  Named coordinate(int axis) const {
    if (axis != schedule_.vector_axis || schedule_.lanes == 1) return {coordinates_[axis]};
    return {fmt::format("({} + {})", coordinates_[axis], has_tail_ ? "minimum(l, valid - 1)" : "l"), true,
            coordinates_[axis]};
  }

  /// One coordinate of a read.
  struct Index {
    Named value;
    bool needs_check = true;
  };

  Index loop_index(int axis, const Dim& size) const {
    const bool fits =
        extents_[axis] == size || (size - extents_[axis]).lower_bound(writer_.storage().symbols) >= 0;
    return {coordinate(axis), !fits};
  }

  Index load_index(const Expr& expr, int index, const std::vector<Named>& names, const Dim& size) const {
    const Term& term = expr.terms[index];
    if (term.op == ScalarOp::Coordinate) return loop_index(term.index, size);
    if (term.op == ScalarOp::Constant && term.integer >= 0 &&
        term.integer < size.lower_bound(writer_.storage().symbols))
      return {names[index], false};
    return {names[index]};
  }

  bool is_multiple_of_lanes(const Expr& expr, int index) const {
    const Term& term = expr.terms[index];
    const auto is_one = [&](int arg) { return is_multiple_of_lanes(expr, arg); };
    if (term.op == ScalarOp::Size) return term.size.is_multiple_of(schedule_.lanes);
    if (term.op == ScalarOp::Mul) return expr.terms[term.args[1]].args.empty() && is_one(term.args[1]);
    return term.op == ScalarOp::Constant && term.integer % schedule_.lanes == 0;
  }

  /// Shifts by whole vectors, and divisions into them, keep a thread's lanes together. So they can still be
  /// read at once.
  Named declare_term(const std::string& name, const Expr& expr, const Term& term,
                     const std::vector<Named>& names) {
    using enum ScalarOp;
    std::vector<std::string> args;
    for (const int arg : term.args) args.push_back(names[arg].code);
    const bool varies = std::ranges::any_of(term.args, [&](int arg) { return names[arg].varies; });
    Named result = {};
    if (term.op == Add || term.op == Sub || term.op == Div || term.op == Rem) {
      const int side = term.op == Add && names[term.args[1]].varies ? 1 : 0;
      const Named& lanes = names[term.args[side]];
      const Term& other = expr.terms[term.args[1 - side]];
      const bool is_positive = other.op == Constant && other.integer > 0;
      const bool divides = term.op == Div || term.op == Rem;
      if (!lanes.aligned_start.empty() && !names[term.args[1 - side]].varies &&
          is_multiple_of_lanes(expr, term.args[1 - side]) &&
          (!divides || (is_positive && !lanes.may_be_negative))) {
        std::vector<std::string> first_lane = args;
        first_lane[side] = lanes.aligned_start;
        if (term.op == Div) return declare(name, term.type, term_code(writer_, term, first_lane), false);
        result.aligned_start =
            declare(name + "_start", term.type, term_code(writer_, term, first_lane), false).code;
        result.may_be_negative = lanes.may_be_negative || term.op == Sub || !is_positive;
      }
    }
    result.code = declare(name, term.type, term_code(writer_, term, args), varies).code;
    result.varies = varies;
    return result;
  }

  /// The axis along which the lanes can be read at once, or -1.
  int vector_read_axis(const View& view, const std::vector<Index>& indices) const {
    auto varies = [](const Index& index) { return index.value.varies; };
    if (std::count_if(indices.begin(), indices.end(), varies) != 1) return -1;
    const int axis = static_cast<int>(std::find_if(indices.begin(), indices.end(), varies) - indices.begin());
    const bool all_or_none =
        !indices[axis].needs_check || view.type.shape[axis].is_multiple_of(schedule_.lanes);
    const bool aligned =
        view.is_vector_axis(axis, std::min(kVectorBytes, schedule_.lanes * view.element_bytes()));
    return !indices[axis].value.aligned_start.empty() && all_or_none && aligned ? axis : -1;
  }

  Named read(const std::string& name, const Term& term, const View& view, const std::vector<Index>& indices) {
    const int vector_axis = vector_read_axis(view, indices);
    std::vector<std::string> at, checks;
    bool varies = false;
    for (int axis = 0; axis < view.rank(); ++axis) {
      at.push_back(axis == vector_axis ? indices[axis].value.aligned_start : indices[axis].value.code);
      varies |= indices[axis].value.varies;
      if (indices[axis].needs_check)
        checks.push_back(fmt::format("is_within({}, {})", at.back(), writer_.size(view.type.shape[axis])));
    }
    const std::string inside = checks.empty() ? "true" : join(checks, " && ");
    const std::string address =
        fmt::format("p.input{} + ({})", term.index, offset_code(writer_, index_, at, view.strides));
    const std::string_view stored = device_type(view.type.element);
    const bool one_read = vector_axis >= 0 || !varies;
    const int lanes = vector_axis >= 0 ? schedule_.lanes : 1;
    const std::string load = fmt::format("load_if<{}, {}>({}, {})", stored, lanes, inside, address);
    if (one_read) code_ += fmt::format("const auto {}_stored = {};\n", name, load);
    std::string value = decode_code(view.type, one_read ? name + "_stored" : load, lanes > 1 ? "l" : "0");
    if (view.type.quantization && !checks.empty()) value = fmt::format("{} ? {} : 0.0f", inside, value);
    Named result = declare(name, term.type, value, varies);
    if (view.watch == OverflowWatch::Reads)
      code_ += fmt::format("{}read_finite &= l >= valid || is_finite({});\n", each_lane(), result.code);
    return result;
  }

  Named read_operand(const std::string& name, const Term& term) {
    const View view = broadcast(problem_.inputs[term.index], problem_.loops.shape);
    std::vector<Index> indices;
    for (int axis = 0; axis < rank(); ++axis)
      indices.push_back(view.strides[axis] == Dim(0) ? Index{{"0"}, false}
                                                     : loop_index(axis, extents_[axis]));
    return read(name, term, view, indices);
  }

  Named evaluate(const Expr& expr, std::string_view prefix) {
    std::vector<Named> names;
    for (const Term& term : expr.terms) {
      const std::string name = fmt::format("{}{}", prefix, names.size());
      if (term.op == ScalarOp::Coordinate) {
        names.push_back(coordinate(term.index));
      } else if (term.op == ScalarOp::Accumulator) {
        names.push_back(accumulator_);
      } else if (term.op == ScalarOp::Operand) {
        names.push_back(read_operand(name, term));
      } else if (term.op == ScalarOp::Load) {
        const View& view = problem_.inputs[term.index];
        std::vector<Index> indices;
        for (int axis = 0; axis < view.rank(); ++axis)
          indices.push_back(load_index(expr, term.args[axis], names, view.type.shape[axis]));
        names.push_back(read(name, term, view, indices));
      } else if (term.op == ScalarOp::Checked) {
        code_ += fmt::format("{}if (l < valid && !{}) {}\n", each_lane(), names[term.args[1]].code,
                             writer_.failure(term.index));
        names.push_back(names[term.args[0]]);
      } else {
        names.push_back(declare_term(name, expr, term, names));
      }
    }
    return names.back();
  }

  void store(std::string_view name, const View& to, const Named& value) {
    const int axis = schedule_.vector_axis, lanes = schedule_.lanes;
    writer_.pointer(name, device_type(to.type.element), to.place);
    code_ += "{\n";
    declare("results", to.type.computed_as(), value.code, true);
    code_ += encode_code(to.type, "results", "stored");
    code_ += fmt::format("auto* to = p.{} + ({});\n", name,
                         offset_code(writer_, index_, std::span(coordinates_).first(rank()), to.strides));
    if (lanes > 1 && !to.is_vector_axis(axis, std::min(kVectorBytes, lanes * to.element_bytes())))
      code_ += fmt::format("stored.scatter(to, {}, valid);\n", writer_.size(to.strides[axis]));
    else if (has_tail_ && !to.writable(axis).is_multiple_of(lanes))
      code_ += fmt::format("if (valid < {}) stored.scatter(to, 1, valid); else stored.store(to);\n", lanes);
    else
      code_ += "stored.store(to);\n";
    if (to.watches_writes)
      code_ += fmt::format("if (!stored.has_finite(valid)) p.{}\n", writer_.report(OverflowSign::NotFinite));
    if (to.watch == OverflowWatch::Rounding)
      code_ += fmt::format(
          "bool overflows = false;\n{}overflows |= l < valid && overflows_half(results[l]);\nif (overflows) "
          "p.{}\n",
          each_lane(), writer_.report(OverflowSign::Rounded));
    code_ += "}\n";
  }

  const LoopsProblem& problem_;
  const LoopsSchedule& schedule_;
  KernelWriter writer_;
  Shape extents_;  ///< The output's, then the reduced ones.
  std::vector<std::string> coordinates_;
  std::string_view index_;
  bool has_tail_ = false, watches_reads_ = false;
  Named accumulator_;
  std::string code_;
};

double estimate_loops_us(const LoopsProblem& problem, const LoopsSchedule& schedule, const Storage& storage,
                         const Target& target) {
  auto optimum = [&](const Dim& dim) { return static_cast<double>(storage.optimum(dim)); };
  const double results = optimum(problem.output.type.count()),
               reduced = optimum(product(problem.loops.reduced));
  double bytes = optimum(problem.output.type.bytes() + (problem.twin ? problem.twin->type.bytes() : Dim(0)));
  for (const View& input : problem.inputs) {
    double stored = input.element_bytes();
    for (int axis = 0; axis < input.rank(); ++axis)
      if (input.strides[axis] != Dim(0)) stored *= optimum(input.type.shape[axis]);
    bytes += std::min(stored, results * reduced * input.element_bytes());
  }
  // Most terms are addresses, which a thread works out once for all its lanes.
  const double per_term = 3 + static_cast<double>(problem.loops.body.terms.size()) / schedule.lanes;
  const double busy = results * reduced * per_term / target.fp32_rate / target.multiprocessors;
  const double waiting = target.load_cycles * std::max(1.0, reduced / schedule.parts / 8);
  return target.time_us({.cycles = busy, .bytes = bytes, .serial_cycles = waiting});
}

/// Merges the neighbouring axes that every view walks evenly, so that vectors can span them.
void merge_pointwise_axes(std::vector<View>& inputs, View& output, const Storage& storage) {
  const Ints order = layout_of(output, storage.symbols).order;
  std::vector<View*> views{&output};
  for (View& input : inputs) input = broadcast(input, output.type.shape), views.push_back(&input);
  for (View* view : views) *view = transposed(*view, order);
  for (int inner = output.rank() - 1; inner > 0; --inner) {
    auto is_even = [&](const View* view) {
      return view->type.shape[inner - 1] == Dim(1) ||
             view->strides[inner - 1] == view->strides[inner] * view->type.shape[inner];
    };
    if (!std::all_of(views.begin(), views.end(), is_even)) continue;
    for (View* view : views) {
      Shape& shape = view->type.shape;
      if (view->padded_axis >= inner)
        view->padded_axis =
            view->padded_axis > inner || shape[inner - 1] == Dim(1) ? view->padded_axis - 1 : -1;
      else if (view->padded_axis == inner - 1)
        view->padded_axis = -1;
      shape[inner] = shape[inner] * shape[inner - 1];
      shape.erase(shape.begin() + inner - 1);
      view->strides.erase(view->strides.begin() + inner - 1);
    }
  }
}

Candidate loops_candidate(const LoopsProblem& problem, const Storage& storage, const Target& target) {
  const LoopsSchedule schedule = schedule_loops(problem, storage, target);
  std::string label = fmt::format("generated x{}", schedule.lanes);
  if (schedule.parts > 1) label += fmt::format(" split {}", schedule.parts);
  return {.label = label,
          .estimated_us = estimate_loops_us(problem, schedule, storage, target),
          .write = [=](Storage& into) { return LoopsWriter(problem, schedule, into).write(); }};
}

}  // namespace

Candidate loops_kernel(Loops loops, std::vector<View> inputs, View output, const Storage& storage,
                       const Target& target) {
  return loops_candidate({std::move(loops), std::move(inputs), std::move(output)}, storage, target);
}

Candidate pointwise_kernel(const Expr& expr, std::vector<View> inputs, View output, const Storage& storage,
                           const Target& target) {
  // A coordinate is an int, so a merged axis must fit one.
  if (storage.most(output.type.count()) <= INT32_MAX) merge_pointwise_axes(inputs, output, storage);
  Loops loops{.shape = output.type.shape, .body = expr};
  return loops_kernel(std::move(loops), std::move(inputs), std::move(output), storage, target);
}

Candidate copy_kernel(const View& from, const View& to, const Storage& storage, const Target& target) {
  View source = from, destination = to;
  if (from.type.element == to.type.element && from.type.quantization == to.type.quantization)
    source.type.quantization = destination.type.quantization = std::nullopt;
  return pointwise_kernel(identity_expr(source.type.computed_as()), {source}, destination, storage, target);
}

Candidate twin_copy_kernel(const View& from, View to, const View& twin, const Storage& storage,
                           const Target& target) {
  std::vector<View> others{from, twin};
  if (storage.most(to.type.count()) <= INT32_MAX) merge_pointwise_axes(others, to, storage);
  const Loops loops{.shape = to.type.shape, .body = identity_expr(from.type.computed_as())};
  return loops_candidate({loops, {others[0]}, to, others[1]}, storage, target);
}

}  // namespace pumice::cuda
