#include "conformance/model/json.hpp"

#include <set>

#include "reference/core/error.hpp"

namespace lastbit {
namespace {

// Finds what the library's parser lets through, and stores nothing.
class Inspector : public nlohmann::json_sax<Json> {
 public:
  explicit Inspector(std::string_view what) : what_(what) {}

  bool null() override { return true; }
  bool boolean(bool) override { return true; }
  bool number_integer(number_integer_t) override { return true; }
  bool number_unsigned(number_unsigned_t) override { return true; }
  bool number_float(number_float_t, const string_t&) override { return true; }
  bool string(string_t&) override { return true; }
  bool binary(binary_t&) override { return true; }
  bool start_object(std::size_t) override { return enter(); }
  bool start_array(std::size_t) override { return enter(); }
  bool end_object() override { return leave(); }
  bool end_array() override { return leave(); }

  bool key(string_t& name) override {
    if (!keys_.back().insert(name).second) reject("{} has the key {} twice", what_, excerpt(name));
    return true;
  }

  bool parse_error(std::size_t, const std::string&, const Json::exception& error) override {
    const std::string_view text = error.what();
    reject("{} is not valid JSON: {:.200}", what_, text.substr(text.find(' ') + 1));
  }

 private:
  bool enter() {
    if (keys_.size() == max_json_depth)
      reject("{} is nested deeper than {} levels", what_, max_json_depth);
    keys_.emplace_back();
    return true;
  }

  bool leave() {
    keys_.pop_back();
    return true;
  }

  std::string_view what_;
  std::vector<std::set<std::string>> keys_;
};

}  // namespace

Json parse_json(std::string_view text, std::string_view what) {
  Inspector inspector(what);
  Json::sax_parse(text, &inspector);
  return Json::parse(text);
}

std::string dump(const Json& value, int indent) {
  return value.dump(indent, ' ', false, Json::error_handler_t::replace);
}

std::string excerpt(const Json& value) {
  constexpr std::size_t longest = 60;
  const std::string text = value.dump(-1, ' ', true, Json::error_handler_t::replace);
  return text.size() <= longest ? text : text.substr(0, longest) + "...";
}

}  // namespace lastbit
