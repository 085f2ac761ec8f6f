// A tree of named values: the form in which structures are stored in an engine. Fields go by name, and one
// that is absent keeps its default, so a structure can grow without a new file format.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "pumice/tensor.h"

namespace pumice {

/// Reading one as the wrong kind is the error "engine-damaged".
class Record {
 public:
  enum class Kind : std::uint8_t { Null, Integer, Real, Text, Blob, List, Table };

  Record() = default;
  static Record integer(std::int64_t value);
  static Record real(double value);
  static Record text(std::string value);
  /// Large data. It lies in an aligned section of the file, and is not copied on loading.
  static Record blob(Bytes value);
  static Record list();
  static Record table();

  Kind kind() const { return kind_; }
  std::int64_t as_integer() const;
  double as_real() const;
  const std::string& as_text() const;
  const Bytes& as_blob() const;
  /// Of a list or a table.
  const std::vector<Record>& items() const;
  /// Of a table: one for each item.
  const std::vector<std::string>& keys() const;
  /// Null if the table has no such key.
  const Record* find(std::string_view key) const;

  void append(Record item);
  void add(std::string_view key, Record item);

 private:
  struct Parts {
    std::vector<std::string> keys;
    std::vector<Record> items;
  };

  template <class Content>
  const Content& content() const {
    return *static_cast<const Content*>(content_.get());
  }
  Parts& own_parts();

  Kind kind_ = Kind::Null;
  /// An integer, or the bits of a real.
  std::int64_t number_ = 0;
  /// A std::string, Bytes or Parts. Copies share it until one of them changes.
  std::shared_ptr<void> content_;
};

[[noreturn]] void damaged_record(std::string_view cause);

}  // namespace pumice
