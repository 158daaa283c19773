// Configurations and overrides as people type them.
#include "trainers/core/settings.h"

#include <random>

#include "engine/io/json.h"
#include "tests/io/files.h"
#include "trainers/core/spelling.h"

namespace kinema::trainers {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

class Typed : public test::WithFolder {
 protected:
  Typed() {
    settings.add("train.steps", steps, "");
    settings.add("train.rate", rate, "");
    settings.add("train.mixed", mixed, "");
    settings.add("train.sizes", sizes, "");
    settings.add("data.name", name, "");
    settings.add("data.path", path, "");
  }

  void load(const std::string& text) { settings.apply(read_toml(write("a.toml", text))); }
  void set(const std::string& text) { settings.apply({parse_override(text)}); }

  int64_t steps = 0;
  double rate = 0;
  bool mixed = false;
  Dims sizes;
  std::string name;
  fs::path path;
  Settings settings;
};

TEST_F(Typed, EachSpellingOfAValueMeansTheSame) {
  for (const char* line : {"steps = 100000", "steps=1e5", "steps = 100_000", "steps = '100000'", "steps = +100000.0",
                           "rate = 1e-4", "rate = \"0.0001\"", "rate\t=\t1E-4  ", "rate = 1", "mixed = True",
                           "mixed = 'true'", "sizes = [2, 4.0]", "sizes = \"2,4\"", "sizes = [2, '4',]"}) {
    for (const bool in_file : {true, false}) {
      steps = 0, rate = 0, mixed = false, sizes = {};
      in_file ? load(concat("\xef\xbb\xbf# it's a note\r\n[train]\r\n\r\n", line, " # True")) : set("train."s + line);
      EXPECT_TRUE(steps == 100'000 || rate == (line == "rate = 1"s ? 1 : 1e-4) || mixed || (sizes == Dims{2, 4}))
          << line;
    }
  }
  load("data.name = 'a = True'\rtrain.mixed = False");
  EXPECT_EQ(name, "a = True");
}

TEST_F(Typed, PathsStartFromHomeTheWorkingFolderOrTheFile) {
  fs::create_directory(folder / "mes données");
  load("data.path = 'mes données'");
  EXPECT_EQ(path, folder / "mes données");
  load("data.path = './tests/../docs'");
  EXPECT_EQ(path, fs::current_path() / "docs");
  ::setenv("HOME", folder.c_str(), 1);
  set("data.path=~/a b");
  EXPECT_EQ(path, folder / "a b");
  EXPECT_EQ(expand_home("~"), folder);
  EXPECT_EQ(expand_home("~a"), "~a");
}

TEST_F(Typed, MistakesAreNamedWithTheirPlace) {
  EXPECT_REFUSED(load("[train]\r\nsetps = 1"), "a.toml line 2). Did you mean train.steps?");
  EXPECT_REFUSED(load("train.steps = 1.5"), "must be a whole number, got 1.5");
  EXPECT_REFUSED(load("train.steps = 99999999999999999999"), "a.toml");
  EXPECT_REFUSED(load("train.rate = nan"), "must be a number");
  EXPECT_REFUSED(set("train.rate=0,5"), "must be a number, got \"0,5\"");
  EXPECT_REFUSED(load("train.steps = 1\ntrain.steps = 2"), "a.toml is not valid TOML");
  EXPECT_REFUSED(load("\xff\xfe[\0t\0"s), "UTF-16");
  EXPECT_REFUSED(load("data.name = 'caf\xe9'"), "a.toml: it is not UTF-8");
  EXPECT_REFUSED(set("data.path=caf\xe9"), "data.path must be UTF-8 text, got \"caf\\u00e9\"");
  EXPECT_REFUSED(load(""), "a.toml: the file is empty");
  EXPECT_REFUSED(load("<!DOCTYPE html>"), "HTML page");
  EXPECT_REFUSED(load(std::string(2 << 20, '\n')), "a configuration at most");
  std::string lists = "a = ", tables = "a";
  for (int i = 0; i < 50'000; ++i) lists += "[']',", tables += ".a";
  for (const std::string& text : {lists, tables + " = 1"}) EXPECT_REFUSED(load(text), "nested more than 32 deep");
}

/// `to_toml` also writes the names in the run's JSON.
TEST_F(Typed, AnyValueReadsBackFromTomlAndFromJson) {
  constexpr std::string_view kParts[] = {"a", "\"", "'", "\\", "\n",     "\r",     "\t", "\x7f", "\x1b",
                                         "é", "名", "#", "[",  "= True", "\"\"\"", "%s", "{}",   "$(a)"};
  std::mt19937_64 random(7);
  for (int trial = 0; trial < 100; ++trial) {
    name.clear();
    for (uint64_t length = random() % 8; length > 0; --length) name += kParts[random() % std::size(kParts)];
    steps = static_cast<int64_t>(random()) >> random() % 64;
    rate = std::ldexp(static_cast<double>(static_cast<int64_t>(random())), static_cast<int>(random() % 400) - 260);
    const auto before = std::tuple(name, steps, rate);
    const std::string text = settings.to_toml();
    EXPECT_EQ(io::read_json(write(concat(trial, ".json"), to_toml(name))), io::Object(name));
    name = "", steps = 0, rate = 0;
    settings.apply(read_toml(write(concat(trial, ".toml"), text)));
    ASSERT_EQ(std::tuple(name, steps, rate), before) << text;
  }
}

}  // namespace
}  // namespace kinema::trainers
