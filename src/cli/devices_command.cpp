#include <fmt/core.h>

#include "cli/commands.h"
#include "cli/terminal.h"
#include "pumice/devices.h"
#include "report/table.h"
#include "runtime/program.h"

namespace pumice::cli {
namespace {

std::string device_entry(std::string_view name, const DeviceStatus& status) {
  const std::string lead = fmt::format("{:8}{:13}", name, status.available ? "available" : "unavailable");
  std::string text = report::paragraph(lead, status.description);
  if (!status.fix.empty()) text += report::paragraph(std::string(lead.size(), ' ') + "fix: ", status.fix);
  return text;
}

}  // namespace

void print_devices() {
  std::string text;
  for (const DeviceInfo& device : list_devices())
    text += device_entry(device.name, {device.available, device.description, device.fix});
  print_result(text + device_entry("nvrtc", cuda::compiler_status()));
}

}  // namespace pumice::cli
