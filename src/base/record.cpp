#include "base/record.h"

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
  record.integer_ = value;
  return record;
}

Record Record::real(double value) {
  Record record;
  record.kind_ = Kind::Real;
  record.real_ = value;
  return record;
}

Record Record::text(std::string value) {
  Record record;
  record.kind_ = Kind::Text;
  record.text_ = std::move(value);
  return record;
}

Record Record::blob(Bytes value) {
  Record record;
  record.kind_ = Kind::Blob;
  record.blob_ = std::move(value);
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
  return integer_;
}

double Record::as_real() const {
  require_record_kind(kind_ == Kind::Real, "a real number");
  return real_;
}

const std::string& Record::as_text() const {
  require_record_kind(kind_ == Kind::Text, "text");
  return text_;
}

const Bytes& Record::as_blob() const {
  require_record_kind(kind_ == Kind::Blob, "data");
  return blob_;
}

const std::vector<Record>& Record::items() const {
  require_record_kind(kind_ == Kind::List || kind_ == Kind::Table, "a list");
  return items_;
}

const std::vector<std::string>& Record::keys() const {
  require_record_kind(kind_ == Kind::Table, "a table");
  return keys_;
}

const Record* Record::find(std::string_view key) const {
  for (std::size_t i = 0; i < keys().size(); ++i) {
    if (keys_[i] == key) return &items_[i];
  }
  return nullptr;
}

void Record::append(Record item) {
  ensure(kind_ == Kind::List, "only a list record can be appended to");
  items_.push_back(std::move(item));
}

void Record::add(std::string_view key, Record item) {
  ensure(kind_ == Kind::Table, "only a table record has keys");
  keys_.emplace_back(key);
  items_.push_back(std::move(item));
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
