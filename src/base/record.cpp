#include "base/record.h"

#include <bit>

#include "base/errors.h"
#include "base/record_fields.h"

namespace pumice {
namespace {

void require_record_kind(bool holds, std::string_view expected) {
  if (!holds) damaged_record(fmt::format("a field that should be {} is not", expected));
}

}  // namespace

Record Record::integer(std::int64_t value) {
  Record record;
  record.kind_ = Kind::Integer;
  record.number_ = value;
  return record;
}

Record Record::real(double value) {
  Record record;
  record.kind_ = Kind::Real;
  record.number_ = std::bit_cast<std::int64_t>(value);
  return record;
}

Record Record::text(std::string value) {
  Record record;
  record.kind_ = Kind::Text;
  record.content_ = std::make_shared<std::string>(std::move(value));
  return record;
}

Record Record::blob(Bytes value) {
  Record record;
  record.kind_ = Kind::Blob;
  record.content_ = std::make_shared<Bytes>(std::move(value));
  return record;
}

Record Record::list() {
  Record record;
  record.kind_ = Kind::List;
  return record;
}

Record Record::table() {
  Record record;
  record.kind_ = Kind::Table;
  return record;
}

std::int64_t Record::as_integer() const {
  require_record_kind(kind_ == Kind::Integer, "an integer");
  return number_;
}

double Record::as_real() const {
  require_record_kind(kind_ == Kind::Real, "a real number");
  return std::bit_cast<double>(number_);
}

const std::string& Record::as_text() const {
  require_record_kind(kind_ == Kind::Text, "text");
  return content<std::string>();
}

const Bytes& Record::as_blob() const {
  require_record_kind(kind_ == Kind::Blob, "data");
  return content<Bytes>();
}

const std::vector<Record>& Record::items() const {
  require_record_kind(kind_ == Kind::List || kind_ == Kind::Table, "a list");
  static const std::vector<Record> kNone;
  return content_ ? content<Parts>().items : kNone;
}

const std::vector<std::string>& Record::keys() const {
  require_record_kind(kind_ == Kind::Table, "a table");
  static const std::vector<std::string> kNone;
  return content_ ? content<Parts>().keys : kNone;
}

const Record* Record::find(std::string_view key) const {
  const std::vector<std::string>& names = keys();
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (names[i] == key) return &items()[i];
  }
  return nullptr;
}

Record::Parts& Record::own_parts() {
  if (content_.use_count() != 1) content_ = std::make_shared<Parts>(content_ ? content<Parts>() : Parts());
  return *static_cast<Parts*>(content_.get());
}

void Record::append(Record item) {
  ensure(kind_ == Kind::List, "only a list record can be appended to");
  own_parts().items.push_back(std::move(item));
}

void Record::add(std::string_view key, Record item) {
  ensure(kind_ == Kind::Table, "only a table record has keys");
  Parts& parts = own_parts();
  // Most structures have about this many fields.
  if (parts.keys.empty()) {
    parts.keys.reserve(4);
    parts.items.reserve(4);
  }
  parts.keys.emplace_back(key);
  parts.items.push_back(std::move(item));
}

void damaged_record(std::string_view cause) {
  bad_input("engine-damaged", fmt::format("the engine is damaged: {}", cause),
            "build it again from its model, with `pumice build`");
}

namespace {

struct StoredTensor {
  DataType type = DataType::Float32;
  std::vector<std::int64_t> shape;
  Bytes data;

  void fields(auto&& visit) {
    visit("type", type);
    visit("shape", shape);
    visit("data", data);
  }
};

}  // namespace

Record tensor_to_record(const Tensor& tensor) {
  return to_record(StoredTensor{tensor.type(), tensor.shape(), tensor.bytes()});
}

Tensor tensor_from_record(const Record& record) {
  auto stored = from_record<StoredTensor>(record);
  try {
    return {stored.type, std::move(stored.shape), std::move(stored.data)};
  } catch (const Error& error) {
    damaged_record(error.cause());
  }
}

}  // namespace pumice
