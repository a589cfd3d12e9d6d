#include "topology/yaml.h"

#include <rumor/error.h>
#include <yaml-cpp/eventhandler.h>
#include <yaml-cpp/exceptions.h>
#include <yaml-cpp/mark.h>
#include <yaml-cpp/parser.h>

#include <map>
#include <optional>
#include <set>
#include <sstream>

#include "core/util/text.h"
#include "topology/files/text_file.h"

namespace rumor {
namespace {

using Kind = Setting::Kind;

// Builds settings from the parser's events. yaml-cpp's own tree is not used, because it accepts
// repeated keys and does not limit how far aliases expand.
class TreeBuilder final : public YAML::EventHandler {
 public:
  TreeBuilder(std::string source, bool has_lines)
      : source_(std::move(source)), has_lines_(has_lines) {}

  Setting take() { return root_ ? std::move(*root_) : Setting{.place = source_}; }

  std::string place(const YAML::Mark& mark) const {
    return has_lines_ && mark.line >= 0 ? cat(source_, ":", mark.line + 1) : source_;
  }

  void OnDocumentStart(const YAML::Mark& /*mark*/) override {}
  void OnDocumentEnd() override {}

  void OnNull(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    add(start(Kind::kNothing, mark), anchor);
  }

  void OnScalar(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                const std::string& value) override {
    Setting setting = start(Kind::kText, mark);
    setting.scalar = value;
    add(std::move(setting), anchor);
  }

  void OnAlias(const YAML::Mark& mark, YAML::anchor_t anchor) override {
    const Setting here = start(Kind::kNothing, mark);
    const auto found = anchors_.find(anchor);
    if (found == anchors_.end()) here.refuse("an alias refers to a value that contains it.");
    charge(found->second, here, open_.size());
    add(found->second, YAML::NullAnchor);
  }

  void OnSequenceStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                       YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({start(Kind::kList, mark), anchor});
  }
  void OnSequenceEnd() override { close(); }

  void OnMapStart(const YAML::Mark& mark, const std::string& /*tag*/, YAML::anchor_t anchor,
                  YAML::EmitterStyle::value /*style*/) override {
    open_.push_back({start(Kind::kMap, mark), anchor});
  }
  void OnMapEnd() override { close(); }

 private:
  struct Open {
    Setting setting;
    YAML::anchor_t anchor;
    std::optional<Setting> key{};
    std::set<std::string> keys{};
  };

  Setting start(Kind kind, const YAML::Mark& mark) {
    Setting setting{.kind = kind, .place = place(mark)};
    charge(setting, setting, open_.size());
    return setting;
  }

  void charge(const Setting& value, const Setting& at, std::size_t depth) {
    values_ += 1 + (value.scalar.size() + value.key.size()) / 64;
    if (values_ > kMaxYamlValues) at.refuse(cat("more than ", kMaxYamlValues, " values."));
    if (depth > kMaxYamlDepth) at.refuse(cat("nested more than ", kMaxYamlDepth, " levels deep."));
    for (const Setting& child : value.children) charge(child, at, depth + 1);
  }

  void close() {
    Open done = std::move(open_.back());
    open_.pop_back();
    add(std::move(done.setting), done.anchor);
  }

  static void name(Setting& setting, const std::string& key) {
    setting.key = key;
    if (setting.kind != Kind::kList) return;
    for (Setting& item : setting.children) name(item, key.substr(0, 64));
  }

  void add(Setting value, YAML::anchor_t anchor) {
    if (anchor != YAML::NullAnchor) anchors_[anchor] = value;
    if (open_.empty()) {
      if (value.kind == Kind::kNothing) return;
      if (root_) value.refuse("a second document starts here. Keep to one.");
      root_ = std::move(value);
      return;
    }
    Open& parent = open_.back();
    if (parent.setting.kind == Kind::kMap) {
      if (!parent.key) {
        if (value.kind != Kind::kText) value.refuse("a key must be a word.");
        parent.key = std::move(value);
        return;
      }
      name(value, lowercase(trim(parent.key->scalar)));
      value.place = parent.key->place;
      parent.key.reset();
      if (!parent.keys.insert(value.key).second) {
        value.refuse(cat("the key ", quote(value.key), " is given twice."));
      }
    }
    parent.setting.children.push_back(std::move(value));
  }

  std::string source_;
  bool has_lines_;
  std::vector<Open> open_;
  std::map<YAML::anchor_t, Setting> anchors_;
  std::optional<Setting> root_;
  std::size_t values_ = 0;
};

// Looks for characters that pasting from a web page leaves behind. The parser's own messages say
// little about them.
std::string find_pasted_trouble(const std::string& text) {
  std::size_t number = 0;
  for (const std::string_view line : split(text, '\n')) {
    ++number;
    const auto indent = line.substr(0, line.find_first_not_of(" \t"));
    if (indent.find('\t') != std::string_view::npos && !trim(line).empty()) {
      return cat(" Line ", number, " is indented with a tab: use spaces.");
    }
    if (line.find("\u00a0") != std::string_view::npos) {
      return cat(" Line ", number, " has a no-break space: use a plain one.");
    }
    if (line.starts_with("```")) return cat(" Line ", number, " is a Markdown fence: remove it.");
  }
  return "";
}

Setting parse(const std::string& text, const std::string& source, bool has_lines) {
  if (text.size() > kMaxYamlBytes) {
    throw InvalidArgument(cat(source, ": larger than the limit of ", kMaxYamlBytes, " bytes."));
  }
  TreeBuilder builder(source, has_lines);
  std::istringstream stream(text);
  try {
    YAML::Parser parser(stream);
    while (parser.HandleNextDocument(builder)) {
    }
  } catch (const YAML::Exception& error) {
    throw InvalidArgument(cat(builder.place(error.mark), ": not valid YAML: ",
                              printable(error.msg, 200), ".", find_pasted_trouble(text)));
  }
  return builder.take();
}

}  // namespace

Setting read_yaml_file(const std::filesystem::path& file) {
  return parse_yaml_file(read_text_file(file, kMaxYamlBytes), file.string());
}

Setting parse_yaml_file(const std::string& text, const std::string& file) {
  return parse(text, file, true);
}

Setting parse_yaml_value(const std::string& text, const std::string& place) {
  return parse(text, place, false);
}

std::string to_yaml_value(const Setting& setting) {
  const auto quoted = [](const std::string& text) {
    return cat("'", join(split(text, '\''), "''"), "'");
  };
  if (setting.kind == Kind::kNothing) return "~";
  if (setting.kind == Kind::kText) return quoted(setting.scalar);
  const bool map = setting.kind == Kind::kMap;
  std::vector<std::string> items;
  items.reserve(setting.children.size());
  for (const Setting& child : setting.children) {
    items.push_back((map ? quoted(child.key) + ": " : "") + to_yaml_value(child));
  }
  return cat(map ? "{" : "[", join(items), map ? "}" : "]");
}

void apply_override(Setting& root, std::string_view assignment) {
  const std::string place = cat("--set ", printable(assignment, 200));
  const std::size_t equals = assignment.find('=');
  const auto path = split(assignment.substr(0, equals), '.');
  if (equals == std::string_view::npos || path.size() > kMaxYamlDepth) {
    throw InvalidArgument(cat(place, ": write KEY=VALUE, as in gossip.codec=minmax4."));
  }
  Setting* at = &root;
  for (const std::string_view step : path) {
    *at = at->with_kind();
    if (at->kind == Kind::kNothing) at->kind = Kind::kMap;
    const std::string key = lowercase(trim(step));
    if (at->find(key) == nullptr) at->children.push_back({.place = place, .key = key});
    at = &at->children[at->find(key) - at->children.data()];
  }
  const std::string key = at->key;
  *at = parse_yaml_value(std::string(assignment.substr(equals + 1)), place);
  at->key = key;
}

}  // namespace rumor
