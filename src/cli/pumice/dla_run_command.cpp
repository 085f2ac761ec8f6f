// `pumice dla-run`: an NVDLA loadable on the simulator.
#include <fmt/core.h>

#include "base/files.h"
#include "base/text.h"
#include "cli/loadable_run.h"
#include "cli/numbered_files.h"
#include "cli/pumice/commands.h"
#include "cli/terminal.h"
#include "report/table.h"
#include "targets/nvdla/loadable/estimate.h"

namespace pumice::cli {
namespace {

struct DlaRunCommand {
  std::string path, target, output_dir;
  std::vector<std::string> inputs;
  int threads = 0;
  bool shows_operations = false;

  std::vector<Bytes> read_inputs(const LoadableRun& loaded) const {
    loaded.check_input_count(inputs.size());
    std::vector<Bytes> buffers;
    for (const std::string& file : inputs) {
      buffers.push_back(read_file(file, "input"));
      loaded.check_input(buffers.size() - 1, buffers.back(), in_quotes(file));
    }
    return buffers;
  }

  static std::string operations_text(const LoadableRun& loaded) {
    std::vector<std::vector<std::string>> rows;
    for (const auto& [task, operation, engine, cycles] : loaded.estimate_operations()) {
      rows.push_back({std::to_string(task), std::to_string(operation), engine, std::to_string(cycles.compute),
                      std::to_string(cycles.memory), std::to_string(cycles.total)});
    }
    constexpr auto kRight = report::Align::Right;
    return report::table_text({{"task", kRight},
                               {"operation", kRight},
                               {"engine"},
                               {"compute", kRight},
                               {"memory", kRight},
                               {"estimated cycles", kRight}},
                              rows) +
           '\n';
  }

  void run() const {
    const LoadableRun loaded(path, target);
    const nvdla::Hardware& core = loaded.hardware();
    const nvdla::Loadable& loadable = loaded.loadable();
    const std::vector<Bytes> outputs = loaded.simulate(read_inputs(loaded), threads);
    const NumberedFiles files{output_dir, "output", ".bin"};
    {
      const HeldInterrupts held;
      files.write(outputs.size(), [&](std::size_t i, const std::string& file) {
        write_file_atomically(file, outputs[i].text());
      });
    }
    std::vector<std::vector<std::string>> rows;
    for (std::size_t i = 0; i < outputs.size(); ++i)
      rows.push_back({loadable.outputs[i].name, layout_text(loadable.outputs[i]), files.path(i)});
    const std::int64_t cycles = estimate_cycles(loadable, core);
    print_result(fmt::format(
        "{}{}Simulated {}. Estimated on hardware: {} cycles, {} at {} GHz and {} GB/s.\n",
        shows_operations ? operations_text(loaded) : "", report::table_text({{}, {}, {}}, rows), core.name,
        cycles, report::time_text(milliseconds(cycles, core)), core.clock_ghz, core.dram_gb_per_s));
  }
};

}  // namespace

void add_dla_run(CLI::App& app) {
  const auto run = std::make_shared<DlaRunCommand>();
  CLI::App& command = add_command(app, "dla-run", "Check an NVDLA loadable, and run it on the simulator",
                                  [run] { run->run(); });
  add_argument(command, "LOADABLE", run->path, "A .nvdla file");
  FlagGroup own(command, "Options");
  own.value("--target", "TARGET", run->target, "nv_full, nv_large or nv_small; a loadable does not say")
      .required();
  own.repeated("-i,--input", "FILE", run->inputs, "A raw buffer for each input, in order (default: zeros)");
  own.value("-o,--output-dir", "DIR", run->output_dir, "Write output_0.bin, output_1.bin, ... there")
      .required();
  own.flag("--cycles", run->shows_operations, "Also print the estimated cycles of each operation");
  own.number("--threads", "N", run->threads, 1, 4096, "CPU threads (default: every core)");
}

}  // namespace pumice::cli
