// trtexec's command line: only --flag and --flag=value, and a switch ignores its value.
#pragma once

#include <map>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace pumice::trtexec {

std::vector<std::string> split_list(std::string_view text, char separator);

class Arguments {
 public:
  /// An unknown or refused flag is an error. One that means nothing here gets a notice.
  explicit Arguments(std::span<const std::string> words);

  bool has(const std::string& flag) const { return values_.contains(flag); }
  /// Empty if the flag was not given.
  std::string text(const std::string& flag) const;
  double number(const std::string& flag, double otherwise, double min = 0) const;
  std::vector<double> numbers(const std::string& flag, std::vector<double> otherwise) const;
  /// Of "name:value,'name:0':value", in order.
  std::vector<std::pair<std::string, std::string>> pairs(const std::string& flag) const;
  /// The value that pairs() give to each of `names`. A name may hold one "*", and an exact one comes first.
  std::map<std::string, std::string> for_names(const std::string& flag,
                                               const std::vector<std::string>& names) const;
  /// The --minShapes, --optShapes and --maxShapes of each optimization profile. There is at least one.
  std::vector<Arguments> profiles() const;
  /// The libraries of every --plugins and its kin.
  const std::vector<std::string>& plugins() const { return plugins_; }

 private:
  using Values = std::map<std::string, std::string>;

  Values values_;
  /// By the number of their profile.
  std::map<std::size_t, Values> ranges_;
  std::vector<std::string> plugins_;
};

/// Pairs of a layer's name and a value, as Pumice's PATTERN=VALUE.
std::vector<std::string> layer_rules(const std::vector<std::pair<std::string, std::string>>& pairs);

}  // namespace pumice::trtexec
