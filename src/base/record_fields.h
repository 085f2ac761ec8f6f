// Structures to and from Records. A structure lists its fields once,
//
//   void fields(auto&& visit) { visit("axis", axis); }
//
// or, if it is part of the public API, has a function `fields_of(T&, visit)` in its namespace.
// A class with private state has `Record to_record() const` and `static T from_record(const Record&)`.
#pragma once

#include <map>
#include <optional>
#include <type_traits>

#include "base/record.h"

namespace pumice {

Record tensor_to_record(const Tensor& tensor);
Tensor tensor_from_record(const Record& record);

namespace detail {

template <class T, template <class...> class Template>
constexpr bool kIs = false;
template <template <class...> class Template, class... Arguments>
constexpr bool kIs<Template<Arguments...>, Template> = true;

template <class T, class Visit>
void visit_fields(T& value, Visit&& visit) {
  if constexpr (requires { value.fields(visit); }) {
    value.fields(visit);
  } else {
    fields_of(value, visit);
  }
}

}  // namespace detail

template <class T>
Record to_record(const T& value) {
  if constexpr (std::is_same_v<T, Record>) {
    return value;
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return Record::integer(static_cast<std::int64_t>(value));
  } else if constexpr (std::is_floating_point_v<T>) {
    return Record::real(value);
  } else if constexpr (std::is_same_v<T, std::string>) {
    return Record::text(value);
  } else if constexpr (std::is_same_v<T, Bytes>) {
    return Record::blob(value);
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return tensor_to_record(value);
  } else if constexpr (requires { value.to_record(); }) {
    return value.to_record();
  } else if constexpr (detail::kIs<T, std::optional>) {
    return value ? to_record(*value) : Record();
  } else if constexpr (detail::kIs<T, std::vector>) {
    Record list = Record::list();
    for (const auto& item : value) list.append(to_record(item));
    return list;
  } else if constexpr (detail::kIs<T, std::map>) {
    Record table = Record::table();
    for (const auto& [key, item] : value) table.add(key, to_record(item));
    return table;
  } else {
    Record table = Record::table();
    // One list of fields serves reading and writing, so it takes a mutable structure.
    detail::visit_fields(const_cast<T&>(value),
                         [&](std::string_view key, const auto& field) { table.add(key, to_record(field)); });
    return table;
  }
}

template <class T>
T from_record(const Record& record) {
  if constexpr (std::is_same_v<T, Record>) {
    return record;
  } else if constexpr (std::is_integral_v<T> || std::is_enum_v<T>) {
    return static_cast<T>(record.as_integer());
  } else if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(record.as_real());
  } else if constexpr (std::is_same_v<T, std::string>) {
    return record.as_text();
  } else if constexpr (std::is_same_v<T, Bytes>) {
    return record.as_blob();
  } else if constexpr (std::is_same_v<T, Tensor>) {
    return tensor_from_record(record);
  } else if constexpr (requires { T::from_record(record); }) {
    return T::from_record(record);
  } else if constexpr (detail::kIs<T, std::optional>) {
    if (record.kind() == Record::Kind::Null) return std::nullopt;
    return from_record<typename T::value_type>(record);
  } else if constexpr (detail::kIs<T, std::vector>) {
    T list;
    for (const Record& item : record.items()) list.push_back(from_record<typename T::value_type>(item));
    return list;
  } else if constexpr (detail::kIs<T, std::map>) {
    T table;
    for (std::size_t i = 0; i < record.keys().size(); ++i)
      table[record.keys()[i]] = from_record<typename T::mapped_type>(record.items()[i]);
    return table;
  } else {
    T value{};
    detail::visit_fields(value, [&]<class Field>(std::string_view key, Field& field) {
      if (const Record* item = record.find(key)) field = from_record<Field>(*item);
    });
    return value;
  }
}

}  // namespace pumice
