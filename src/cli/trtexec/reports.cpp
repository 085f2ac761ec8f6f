#include "cli/trtexec/reports.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "base/text.h"
#include "cli/terminal.h"
#include "cli/trtexec/dla.h"
#include "cli/trtexec/json.h"
#include "cli/trtexec/layer_info.h"
#include "cli/trtexec/log.h"
#include "report/benchmark.h"

namespace pumice::trtexec {
namespace {

std::string binding_type(DataType type) {
  std::string name(name_of(type));
  if (type == DataType::BFloat16) return "bf16";
  return is_float(type) ? "fp" + name.substr(std::string_view("float").size()) : name;
}

std::string sizes_text(const Ints& shape, std::string_view separator) {
  std::vector<std::string> sizes;
  for (const std::int64_t size : shape) sizes.push_back(std::to_string(size));
  return join(sizes, separator);
}

std::string values_text(const Tensor& tensor, std::string_view separator) {
  if (!is_float(tensor.type())) return sizes_text(to_ints(tensor), separator);
  std::vector<std::string> values;
  for (const float value : to_floats(tensor)) {
    // Python's reader takes these spellings.
    const char* special = std::isnan(value) ? "NaN" : value > 0 ? "Infinity" : "-Infinity";
    values.push_back(std::isfinite(value) ? fmt::format("{:g}", value) : special);
  }
  return join(values, separator);
}

void log_sparsity(const Engine& engine) {
  std::vector<std::string> eligible, chosen;
  for (const Layer& layer : engine.layers()) {
    if (layer.sparsity && layer.sparsity->pattern) eligible.push_back(fused_name(layer));
    if (layer.sparsity && layer.sparsity->used) chosen.push_back(fused_name(layer));
  }
  const std::string could = printable(join(eligible, ", ")), did = printable(join(chosen, ", "));
  info(fmt::format("[TRT] (Sparsity) Found {} layer(s) eligible to use sparse tactics: {}", eligible.size(),
                   could));
  info(fmt::format("[TRT] (Sparsity) Chose {} layer(s) using sparse tactics: {}", chosen.size(), did));
  info("[TRT] (Sparsity) Layers eligible for sparse math: " + could);
  info("[TRT] (Sparsity) TRT inference plan picked sparse implementation for layers: " + did);
  for (const Layer& layer : engine.layers()) {
    if (!layer.sparsity || layer.sparsity->used) continue;
    for (const Decision& decision : layer.decisions) {
      if (!decision.applied && decision.rule.find("spars") != std::string::npos)
        info(printable(
            fmt::format("(Sparsity) {} is dense [{}]: {}", fused_name(layer), decision.rule, decision.why)));
    }
  }
}

void log_declined(const Layer& layer) {
  for (const Decision& decision : layer.decisions) {
    if (decision.applied || decision.fix.empty()) continue;
    write_log(Severity::Verbose, printable(fmt::format("    declined {}: {}; fix: {}", decision.rule,
                                                       decision.why, decision.fix)));
  }
}

/// A subgraph is one row, as a DLA runs it as one.
void log_subgraphs(const Engine& engine) {
  std::map<int, std::vector<const Layer*>> subgraphs;
  for (const Layer& layer : engine.layers())
    if (layer.dla_subgraph >= 0) subgraphs[layer.dla_subgraph].push_back(&layer);
  for (const auto& [index, layers] : subgraphs) {
    const Layer &first = *layers.front(), &last = *layers.back();
    const std::string from = first.nodes.empty() ? first.name : first.nodes.front(),
                      to = last.nodes.empty() ? last.name : last.nodes.back();
    write_log(Severity::Verbose, printable(fmt::format("[TRT] [DlaLayer] {{ForeignNode[{}]}}",
                                                       from == to ? from : from + "..." + to)));
    for (const Layer* layer : layers) {
      write_log(Severity::Verbose,
                printable(fmt::format("  {}, in {}", fused_name(*layer), layer->precision)));
      log_declined(*layer);
    }
  }
}

void log_placement(const Engine& engine) {
  write_log(Severity::Verbose, "[TRT] ---------- Layers Running on DLA ----------");
  log_subgraphs(engine);
  write_log(Severity::Verbose, "[TRT] ---------- Layers Running on GPU ----------");
  bool has_cpu_heading = false;
  for (const Layer& layer : engine.layers()) {
    if (layer.device == Device::Dla) continue;
    const bool on_gpu = layer.device == Device::Cuda;
    if (!on_gpu && !std::exchange(has_cpu_heading, true))
      write_log(Severity::Verbose, "[TRT] ---------- Layers Running on CPU ----------");
    write_log(Severity::Verbose,
              fmt::format("[TRT] [{}Layer] {}", on_gpu ? "Gpu" : "Cpu", printable(fused_name(layer))));
    log_declined(layer);
  }
}

void write_raw_binding(const std::string& name, std::string_view role, const Tensor& tensor) {
  std::string stem = printable(name);
  // A name from a model must not lead out of this folder.
  std::replace_if(
      stem.begin(), stem.end(), [](char letter) { return letter == '/' || letter == ':' || letter == '\\'; },
      '_');
  const std::string sizes = sizes_text(tensor.shape(), "."), type = binding_type(tensor.type());
  const std::string path = fmt::format("{}.{}.{}.{}.raw", stem, role, sizes, type);
  info(fmt::format("Writing file for {} binding {} (with datatype {} and dimensions {}) to {}", role,
                   printable(name), type, sizes, path));
  cli::write_report(path, tensor.bytes().text());
}

}  // namespace

std::string fused_name(const Layer& layer) {
  return layer.nodes.empty() ? layer.name : join(layer.nodes, " + ");
}

std::string binding_text(const std::string& name, const Tensor& tensor) {
  return fmt::format("{} with dimensions {} and type {}", printable(name), shape_text(tensor.shape()),
                     binding_type(tensor.type()));
}

void report_layers(const Engine& engine, const Arguments& arguments) {
  log_dla_placement(engine);
  if (engine.build_options().sparsity != Sparsity::Off) log_sparsity(engine);
  if (arguments.has("verbose")) log_placement(engine);
  const std::string verbosity = arguments.text(arguments.has("nvtxMode") ? "nvtxMode" : "profilingVerbosity");
  // An engine always holds the details, though trtexec's holds them only if it was built with the flag.
  const bool detailed =
      verbosity == "detailed" || verbosity == "verbose" || (verbosity.empty() && arguments.has("loadEngine"));
  if (arguments.has("dumpLayerInfo")) info("Layer Information:\n" + layer_info_json(engine, detailed));
  if (arguments.has("exportLayerInfo"))
    cli::write_report(arguments.text("exportLayerInfo"), layer_info_json(engine, detailed));
}

void report_outputs(const Engine& engine, const std::vector<Tensor>& inputs,
                    const std::vector<Tensor>& outputs, const Arguments& arguments) {
  std::vector<std::string> items;
  if (arguments.has("dumpOutput")) info("Output Tensors:");
  for (std::size_t i = 0; i < outputs.size(); ++i) {
    const std::string &name = engine.outputs()[i].name, sizes = sizes_text(outputs[i].shape(), "x");
    if (arguments.has("dumpOutput"))
      info(fmt::format("{}: ({})\n{}", printable(name), sizes, values_text(outputs[i], " ")));
    if (!arguments.has("exportOutput")) continue;
    // JSON has no infinity and no NaN, so the library cannot write the values. They go before the last brace.
    std::string& line = items.emplace_back(json_line({{"name", name}, {"dimensions", sizes}}));
    line.insert(line.size() - 1, ",\"values\":[" + values_text(outputs[i], ",") + ']');
  }
  if (arguments.has("exportOutput")) cli::write_report(arguments.text("exportOutput"), json_list(items));
  if (!arguments.has("dumpRawBindingsToFile")) return;
  info("Dumping I/O Bindings to RAW Files:");
  for (std::size_t i = 0; i < outputs.size(); ++i)
    write_raw_binding(engine.outputs()[i].name, "output", outputs[i]);
  for (std::size_t i = 0; i < inputs.size(); ++i)
    write_raw_binding(engine.inputs()[i].name, "input", inputs[i]);
}

void report_times(const Trace& trace, const Arguments& arguments) {
  if (!arguments.has("exportTimes")) return;
  std::vector<std::string> items;
  for (const Query& query : trace.queries) {
    const double copied = query.start + query.h2d, computed = copied + query.compute;
    Json item{{"startEnqMs", copied},      {"endEnqMs", copied + query.enqueue},
              {"startH2dMs", query.start}, {"endH2dMs", copied},
              {"startComputeMs", copied},  {"endComputeMs", computed},
              {"startD2hMs", computed},    {"endD2hMs", computed + query.d2h},
              {"h2dMs", query.h2d},        {"computeMs", query.compute},
              {"d2hMs", query.d2h},        {"latencyMs", query.latency()}};
    if (trace.is_estimated) item["timeSource"] = "estimated";
    items.push_back(json_line(item));
  }
  cli::write_report(arguments.text("exportTimes"), json_list(items));
}

void report_profile(const Engine& engine, Context& context, const Arguments& arguments) {
  if (!arguments.has("dumpProfile") && !arguments.has("exportProfile")) return;
  const int count = static_cast<int>(std::clamp(arguments.number("iterations", 10), 1.0, 1000.0));
  const bool is_estimated = engine.device() == Device::Dla;
  // The last entry is the whole engine's.
  std::vector<std::vector<double>> samples(engine.layers().size() + 1);
  for (int run = 0; run < count; ++run) {
    std::vector<double> times;
    for (const Layer& layer : engine.layers()) times.push_back(layer.time_ms);
    if (!is_estimated) times = context.time_layers(1);
    times.push_back(std::accumulate(times.begin(), times.end(), 0.0));
    for (std::size_t i = 0; i < times.size(); ++i) samples[i].push_back(times[i]);
  }
  const double total = std::max(report::statistics_of(samples.back()).mean, 1e-12);
  std::string table = fmt::format(
      "=== Profile ({} iterations ) ==={}\n   Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer\n", count,
      is_estimated ? " (estimated)" : "");
  Json heading{{"count", count}};
  if (is_estimated) heading["timeSource"] = "estimated";
  std::vector<std::string> items{json_line(heading)};
  for (std::size_t i = 0; i < samples.size(); ++i) {
    const bool is_total = i == engine.layers().size();
    const std::string name = is_total ? "Total" : fused_name(engine.layers()[i]);
    const report::Statistics ms = report::statistics_of(samples[i]);
    table += fmt::format("{:11.2f}{:13.4f}{:13.4f}{:10.1f}   {}\n", ms.mean * count, ms.mean, ms.median,
                         100 * ms.mean / total, printable(name));
    if (is_total) break;
    items.push_back(json_line({{"name", name},
                               {"timeMs", ms.mean * count},
                               {"averageMs", ms.mean},
                               {"medianMs", ms.median},
                               {"percentage", 100 * ms.mean / total}}));
  }
  if (arguments.has("dumpProfile")) info(table);
  if (arguments.has("exportProfile")) cli::write_report(arguments.text("exportProfile"), json_list(items));
}

}  // namespace pumice::trtexec
