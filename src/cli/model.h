// The MODEL of a command, with its progress and notices on the terminal.
#pragma once

#include "api/engine_inputs.h"
#include "cli/flags.h"
#include "cli/terminal.h"
#include "frontend/model_state.h"

namespace pumice::cli {

class Model : public ModelState {
 public:
  explicit Model(const BuildFlags& flags) : ModelState(flags.model, on_terminal(flags)) {}

 private:
  static Request on_terminal(Request request) {
    request.options.progress = show_progress;
    request.options.notice = print_notice;
    return request;
  }
};

}  // namespace pumice::cli
