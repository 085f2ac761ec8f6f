#include "options.h"

#include <cmath>

#include "api/option_text.h"
#include "arrays.h"

namespace pumice::python {
namespace {

std::int64_t integer_from(nb::handle given) {
  const nb::object index = nb::module_::import_("operator").attr("index")(given);
  std::int64_t integer = 0;
  if (!nb::try_cast(index, integer)) throw nb::value_error("it is too large");
  return integer;
}

double real_from(nb::handle given) { return static_cast<double>(nb::float_(given)); }

std::string text_from(nb::handle given) {
  std::string text;
  if (!nb::try_cast(given, text)) throw nb::type_error("it must be a str");
  return text;
}

nb::dict dict_from(nb::handle given) {
  return nb::cast<nb::dict>(nb::module_::import_("builtins").attr("dict")(given));
}

/// Reads one keyword's value into a field of AllOptions.
class KeywordReader {
 public:
  explicit KeywordReader(const Option& option) : option_(option) {}

  void read(nb::handle given, bool& field) const { field = static_cast<bool>(nb::bool_(given)); }
  void read(nb::handle given, std::string& field) const { field = text_from(given); }
  void read(nb::handle given, std::optional<float>& field) const { field = finite_from(given); }

  template <class Number>
  requires std::is_arithmetic_v<Number>
  void read(nb::handle given, Number& field) const {
    const double number =
        std::is_integral_v<Number> ? static_cast<double>(integer_from(given)) : real_from(given);
    check_option_range(option_, option_.name, number, nb::str(given).c_str());
    field = static_cast<Number>(number);
  }

  template <class Choice>
  requires std::is_enum_v<Choice>
  void read(nb::handle given, Choice& field) const { parse_option(option_.flag, text_from(given), field); }

  void read(nb::handle given, std::vector<std::string>& field) const {
    for (const nb::handle each : given) field.push_back(text_from(each));
  }

  void read(nb::handle given, std::vector<float>& field) const {
    if (!nb::hasattr(given, "__len__")) return field.push_back(finite_from(given));
    for (const nb::handle each : given) field.push_back(finite_from(each));
  }

  void read(nb::handle given, InputShapes& field) const {
    if (!nb::hasattr(given, "keys")) {
      field[""] = shape_from(given);
      return;
    }
    for (const auto [name, shape] : dict_from(given)) field[text_from(name)] = shape_from(shape);
  }

  template <class Choice>
  requires std::is_enum_v<Choice>
  void read(nb::handle given, std::map<std::string, Choice>& field) const {
    if (!nb::hasattr(given, "keys")) return read(given, field[""]);
    for (const auto [name, choice] : dict_from(given)) read(choice, field[text_from(name)]);
  }

  void read(nb::handle given, std::map<std::string, std::string>& field) const {
    for (const auto [key, text] : dict_from(given)) field[text_from(key)] = text_from(text);
  }

  void read(nb::handle given, std::vector<ShapeProfile>& field) const {
    for (const nb::handle each : given) {
      ShapeProfile& profile = field.emplace_back();
      for (const auto [key, shapes] : dict_from(each)) {
        read(shapes, *parse_choice<InputShapes*>("a key of a profile", text_from(key),
                                                 {{"shapes", &profile.shapes},
                                                  {"min_shapes", &profile.min_shapes},
                                                  {"max_shapes", &profile.max_shapes}}));
      }
    }
  }

  void read(nb::handle given, std::vector<LayerPrecision>& field) const {
    for (const auto [pattern, precision] : dict_from(given)) {
      field.push_back({text_from(pattern)});
      read(precision, field.back().precision);
    }
  }

  void read(nb::handle given, std::vector<LayerDevice>& field) const {
    for (const auto [pattern, device] : dict_from(given))
      field.push_back({text_from(pattern), parse_layer_device(option_.flag, text_from(device))});
  }

 private:
  float finite_from(nb::handle given) const {
    const auto number = static_cast<float>(real_from(given));
    if (!std::isfinite(number)) bad_option_text(option_.name, nb::str(given).c_str(), "give a finite number");
    return number;
  }

  Ints shape_from(nb::handle given) const {
    Ints shape;
    for (const nb::handle size : given) shape.push_back(integer_from(size));
    if (std::ranges::any_of(shape, [](std::int64_t size) { return size < 0; }))
      bad_option_text(option_.name, shape_text(shape),
                      "give sizes of 0 or more; min_shapes= and max_shapes= give a range");
    return shape;
  }

  const Option& option_;
};

void set_keyword(Request& request, const std::string& name, nb::handle value) {
  option_named(name);
  if (nb::isinstance<nb::str>(value) && nb::len(value) == 0) return;
  visit_options([&](const Option& option, auto member) {
    auto& field = field_of(request, member);
    const KeywordReader reader(option);
    if constexpr (requires { reader.read(value, field); }) {
      if (option.name == nullptr || option.name != name) return;
      reader.read(value, field);
      if constexpr (requires { field.empty(); }) {
        if (field.empty()) return;
      }
      request.given.insert(name);
    }
  });
}

std::vector<std::string> option_names() {
  std::vector<std::string> names;
  for (const NamedOption& option : named_options()) names.emplace_back(option.name);
  return names;
}

}  // namespace

void bind_options(nb::module_& module) {
  nb::class_<Request>(module, "Request")
      .def(nb::init())
      .def("set", &set_keyword)
      .def("set_text",
           [](Request& self, const std::string& name, const std::string& text) { self.set(name, text); });
  module.def("option_names", &option_names);
}

Progress progress_to(nb::handle listener) {
  return [listener](std::string_view stage, std::int64_t done, std::int64_t total) {
    interruption_point();
    if (listener.is_none()) return;
    const nb::gil_scoped_acquire acquired;
    listener(std::string(stage), done, total);
  };
}

Samples samples_from(const GivenSamples& given) {
  return {given.first, [read = given.second](std::int64_t index) {
            const nb::gil_scoped_acquire acquired;
            return copied_tensors(nb::cast<nb::dict>(read(index)));
          }};
}

}  // namespace pumice::python
