#include "api/request.h"

#include <cmath>

#include "api/input_files.h"
#include "api/option_text.h"
#include "base/record_fields.h"
#include "base/targets.h"
#include "passes/precision/precision.h"

namespace pumice {
namespace {

void visit_option_named(std::string_view name, auto&& visit) {
  option_named(name);
  visit_options([&](const Option& option, auto member) {
    if (option.name != nullptr && option.name == name) visit(option, member);
  });
}

template <class Number>
Number parse_number_option(const Option& option, std::string_view flag, const std::string& text) {
  const auto numbers = parse_numbers<Number>(text, "");
  if (!numbers && option.name == std::string_view("dla_core"))
    bad_input("dla-core", fmt::format("{} cannot be {}", flag, in_quotes(text)),
              "give the id of one core: 0 or 1 on a Jetson, and 0 on an open NVDLA");
  check_option_range(option, flag, numbers ? static_cast<double>(numbers->front()) : NAN, text);
  return numbers->front();
}

/// Under the inputs' own names, which a user may leave out for a model with one input.
InputShapes shapes_by_name(std::string_view flag, const InputShapes& shapes,
                           const std::vector<io::InputSlot>& inputs) {
  InputShapes named;
  for (const auto& [name, shape] : shapes) {
    // One size may be that of a dimension, whose name only the importer can check.
    const bool may_name_size = shape.size() == 1 && !name.empty();
    named[may_name_size ? name : input_meant(flag, name, shape_text(shape), inputs).name] = shape;
  }
  return named;
}

void apply_shapes(const BuildOptions& asked, const std::vector<io::InputSlot>& inputs, BuildOptions& built) {
  const auto amend = [&](std::string_view flag, InputShapes BuildOptions::*member) {
    // An engine that was built through the API may have its only input under the empty name.
    if (!(asked.*member).empty()) (built.*member).erase("");
    for (const auto& [name, shape] : shapes_by_name(flag, asked.*member, inputs))
      (built.*member)[name] = shape;
  };
  amend("--shape", &BuildOptions::shapes);
  amend("--min-shape", &BuildOptions::min_shapes);
  amend("--max-shape", &BuildOptions::max_shapes);
  if (asked.extra_profiles.empty()) return;
  for (ShapeProfile& profile : built.extra_profiles)
    for (InputShapes* shapes : {&profile.shapes, &profile.min_shapes, &profile.max_shapes})
      *shapes = shapes_by_name("--extra-profile", *shapes, inputs);
}

/// NAME=MIN:OPT:MAX stands for all three of the options that give shapes.
void set_ranges(Request& request, const std::string& text, std::string_view flag) {
  std::vector<ShapeProfile> parsed;
  parse_option(flag, text, parsed);
  for (const auto& [name, shape] : parsed.front().shapes) request.options.shapes[name] = shape;
  for (const auto& [name, shape] : parsed.front().min_shapes) request.range_ends.min_shapes[name] = shape;
  for (const auto& [name, shape] : parsed.front().max_shapes) request.range_ends.max_shapes[name] = shape;
  request.given.insert("shapes");
}

/// A new device drops a target that does not suit it, and a new target implies its device.
void reconcile_device(const Request& request, Device device_before, const std::string& target_before,
                      BuildOptions& built) {
  if (request.has("device")) {
    if (built.device == Device::Auto && device_before == Device::Dla) built.device = Device::Dla;
    if (built.device == Device::Cpu || (built.device == Device::Dla) != (device_before == Device::Dla))
      built.target.clear();
  }
  if (request.has("target")) {
    built.target = lower_case(request.options.target);
    if (built.target != target_before && !request.has("jetpack")) built.dla.jetpack.clear();
    // Building refuses a name that is no target's.
    const std::optional<NamedTarget> target = find_target(built.target);
    const Device device = target ? target->device : Device::Cuda;
    if (!request.has("device") || (device == Device::Dla && built.device == Device::Auto))
      built.device = device;
  }
  if (built.device == Device::Dla) return;
  built.dla = {};
  for (const NamedOption& option : named_options()) {
    // Allowing the GPU asks nothing of a build for the GPU.
    const bool asks_nothing = option.is_switch && request.options.dla.gpu_fallback;
    if (option.group == OptionGroup::Dla && request.has(option.name) && !asks_nothing)
      bad_input("usage", fmt::format("{} is for a DLA, and this build is not", option.flag),
                "add --device dla, or a DLA as --target");
  }
}

void reconcile_precision(const Request& request, BuildOptions& built) {
  const bool is_wide = built.precision == Precision::Fp32 || built.precision == Precision::Tf32;
  const bool dla_chooses = built.device == Device::Dla && is_wide;
  if (dla_chooses && request.has("precision"))
    bad_input("dla-precision", fmt::format("a DLA has no {}", name_of(built.precision)),
              "use --precision fp16 or int8; --layer-precision PATTERN=fp32 gives single layers to the GPU");
  // An engine that is rebuilt with real scales, or with no use for any, gives right results.
  if (built.made_up_scales && (!request.calib.empty() || !request.data.empty() || !takes_scales(built))) {
    built.made_up_scales = false;
    built.calib.clear();
  }
  if (request.calib.empty()) return;
  if (!takes_scales(built) && !dla_chooses)
    bad_input("usage", "--calib is given, but nothing is to run in INT8 or FP8", "add --precision int8");
  built.calib = read_calibration_cache(request.calib);
}

}  // namespace

const std::vector<NamedOption>& named_options() {
  static const std::vector<NamedOption> kOptions = [] {
    std::vector<NamedOption> all;
    visit_options([&]<class Field, class Owner>(const Option& option, Field Owner::*) {
      // A vector of numbers is one value, with a number for each channel.
      constexpr bool kIsList = detail::kIs<Field, std::vector> && !std::is_same_v<Field, std::vector<float>>;
      if (option.name != nullptr)
        all.push_back({option, std::is_same_v<Field, bool>, kIsList || detail::kIs<Field, std::map>});
    });
    return all;
  }();
  return kOptions;
}

const NamedOption& option_named(std::string_view name) {
  std::vector<std::string> names;
  for (const NamedOption& option : named_options()) {
    if (option.name == name) return option;
    names.emplace_back(option.name);
  }
  bad_input("usage", "there is no option " + in_quotes(name), "use one of " + join(names, ", "));
}

void check_option_range(const Option& option, std::string_view flag, double number, std::string_view text) {
  if (number >= option.min && number <= option.max) return;
  bad_option_text(flag, text, fmt::format("give a number from {:.15g} to {:.15g}", option.min, option.max));
}

void Request::set(std::string_view name, const std::string& text, std::string_view flag) {
  if (flag.empty()) flag = name;
  if (name == "shapes" && text.find(':', text.find('=') + 1) != std::string::npos)
    return set_ranges(*this, text, flag);
  visit_option_named(name, [&]<class Field, class Owner>(const Option& option, Field Owner::*member) {
    Field& field = field_of(*this, member);
    if (text.empty()) return;
    if constexpr (std::is_arithmetic_v<Field> && !std::is_same_v<Field, bool>) {
      field = parse_number_option<Field>(option, flag, text);
    } else if constexpr (requires { parse_option(flag, text, field); }) {
      parse_option(flag, text, field);
    }
    given.emplace(name);
  });
}

void Request::forget(std::string_view name) {
  const AllOptions defaults;
  visit_option_named(
      name, [&](const Option&, auto member) { field_of(*this, member) = field_of(defaults, member); });
  if (name == "shapes") range_ends = {};
  given.erase(std::string(name));
}

void Request::apply(const std::vector<io::InputSlot>& inputs, BuildOptions& built) const {
  const Device device_before = built.device;
  const std::string target_before = built.target;
  visit_options([&]<class Field, class Owner>(const Option& option, Field Owner::*member) {
    if (option.name == nullptr || !has(option.name)) return;
    if constexpr (std::is_same_v<Owner, DlaOptions>) {
      built.dla.*member = options.dla.*member;
    } else if constexpr (std::is_same_v<Owner, BuildOptions> && !std::is_same_v<Field, InputShapes>) {
      built.*member = options.*member;
    }
  });
  built.progress = options.progress;
  built.notice = options.notice;
  reconcile_device(*this, device_before, target_before, built);
  reconcile_precision(*this, built);
  apply_shapes({.min_shapes = range_ends.min_shapes, .max_shapes = range_ends.max_shapes}, inputs, built);
  apply_shapes(options, inputs, built);
  for (const std::string& text : values) {
    const Assignment assignment = parse_assignment("--value", text, inputs);
    built.values[assignment.input->name] = parse_input_value(*assignment.input, assignment.value);
  }
}

bool uses_precision(const BuildOptions& options, Precision precision) {
  return options.precision == precision ||
         std::any_of(options.layer_precisions.begin(), options.layer_precisions.end(),
                     [&](const LayerPrecision& pinned) { return pinned.precision == precision; });
}

}  // namespace pumice
