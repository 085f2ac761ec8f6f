#include "base/errors.h"

#include <utility>

namespace pumice {
namespace {

std::string error_message(const std::string& id, const std::string& cause, const std::string& fix) {
  std::string message = "error[" + id + "]: " + cause;
  if (!fix.empty()) message += "\n  fix: " + fix;
  return message;
}

}  // namespace

Error::Error(ErrorKind kind, std::string id, std::string cause, std::string fix)
    : std::runtime_error(error_message(id, cause, fix)),
      kind_(kind),
      id_(std::move(id)),
      cause_(std::move(cause)),
      fix_(std::move(fix)) {}

void bad_input(std::string id, std::string cause, std::string fix) {
  throw Error(ErrorKind::BadInput, std::move(id), std::move(cause), std::move(fix));
}

void unsupported(std::string id, std::string cause, std::string fix) {
  throw Error(ErrorKind::Unsupported, std::move(id), std::move(cause), std::move(fix));
}

void internal_error(std::string_view cause) {
  throw Error(ErrorKind::Internal, "internal", std::string(cause),
              "this is a fault in Pumice; please report it, with the model and the command");
}

}  // namespace pumice
