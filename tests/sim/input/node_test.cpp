#include "sim/input/json/node.hpp"

#include "sim/input/fields.hpp"
#include "sim/input/user_ops.hpp"
#include "tests/support/catch.hpp"
#include "tests/support/json_text.hpp"

namespace shardsim::internal {
namespace {

using Cases = std::vector<std::pair<std::string, std::string>>;

std::string utf16(std::u16string_view text, bool big_endian) {
  std::string bytes;
  for (const unsigned unit : text) {
    bytes += static_cast<char>(big_endian ? unit >> 8U : unit);
    bytes += static_cast<char>(big_endian ? unit : unit >> 8U);
  }
  return bytes;
}

TEST_CASE("JSON as people save it reads like a clean file") {
  const std::string clean = R"({"a": [1, 2.0, null], "é😀": "//,]\""})";
  const std::u16string wide = uR"({"a": [1, 2.0, null], "é😀": "//,]\""})";
  const std::string commented = "// note\r\n{\"a\": [1, /* , */ 2.0, null, // end\r\n ],\r\n\"é😀\": \"//,]\\\"\",}";
  for (const std::string& text :
       {clean, "\xEF\xBB\xBF" + clean, commented, utf16(u"\uFEFF" + wide, false), utf16(u"\uFEFF" + wide, true),
        utf16(wide, false), utf16(wide, true), "// Latin-1: caf\xE9\n" + clean}) {
    CHECK(parse(text).dump() == clean);
  }
}

TEST_CASE("bad JSON is refused at its place") {
  const Cases cases{{"{\n  \"a\": [1,\n", "f.json:3:1: not valid JSON: unexpected end of input"},
                    {"[1 2]", "f.json:1:4: "},
                    {"[,]", "f.json:1:2: "},
                    {"[1,,]", "f.json:1:4: "},
                    {"[1] x", "f.json:1:5: "},
                    {"[1e999]", "overflow"},
                    {"[NaN]", "in quotes"},
                    {"[1 /* open", "f.json:1:4: this comment"},
                    {" \n", "empty"},
                    {std::string("[1]\0[", 5), "zero byte"},
                    {utf16(u"[\"", false) + utf16(u"😀", false).substr(0, 2), "broken UTF-16"},
                    {utf16(u"\uFEFF[1, 2]", false).substr(0, 9), "unexpected end of input"},
                    {utf16(std::u16string_view(u"[1]\0[", 5), false), "zero byte"},
                    {"[\"\xC3(\"]", "UTF-8"},
                    {"{\"m\": {\"a\": 1,\n \"a\": 2}}", "f.json:2:2: m: key \"a\" is repeated"},
                    {std::string(100000, '['), "f.json:1:65: nesting"}};
  for (const auto& bad : cases) CHECK_THROWS_WITH(parse(bad.first), mentions(bad.second));
}

TEST_CASE("a value knows its place, and says what was expected") {
  const Node root = parse("{\"steps\": [0,\n  /* é */ {\"op\": 4.5, \"a b\": true, \"n\": 4.0, \"x\": \"-inf\"}]}");
  const Node step = root.at("steps").items()[1];
  CHECK(step.source().line == 2);
  CHECK(step.at("a b").origin().path() == "steps[1][\"a b\"]");
  CHECK(step.at("n").as_integer() == 4);
  CHECK(step.at("n").items().size() == 1);
  CHECK(Node::of(step.at("x").as_scalar()).dump() == "\"-inf\"");
  CHECK_THROWS_WITH(step.at("op").as_integer(), "f.json:2:18: steps[1].op: expected an integer, not 4.5");
  CHECK_THROWS_WITH(step.at("n").as_integer(0, 3), mentions("from 0 to 3"));
  CHECK_THROWS_WITH(step.at("out"), mentions("\"out\" is missing"));
  CHECK_THROWS_WITH(root.allow_keys({"step"}), mentions("f.json:1:2: unknown key \"steps\"; did you mean \"step\"?"));
  CHECK(parse("9223372036854775807").as_integer() == INT64_MAX);
  CHECK_THROWS_WITH(parse("9223372036854775808").as_integer(), mentions("64 bits"));
}

TEST_CASE("a value that is put together reads like one that is parsed, and its errors have a path") {
  const Node parsed = parse(R"({"a": [1, 2], "b": [{"c": "d"}, 0.5, true, null]})");
  const Node made = Node::object(
      {{"a", Node::of(Integers{1, 2})},
       {"b", Node::list({parsed.at("b").items()[0], Node::of(Scalar(0.5)), Node::of(Scalar(true)), Node::of({})})}},
      "call");
  CHECK(made.dump() == parsed.dump());
  CHECK(made.hash() == parsed.hash());
  CHECK(parse("[[1], 2]").hash() != parse("[[1, 2]]").hash());
  CHECK(parse(R"({"a": 1})").hash() != parse(R"({"b": 1})").hash());
  CHECK_THROWS_WITH(made.at("b").items()[0].at("c").as_integer(), "call: b[0].c: expected an integer, not \"d\"");
}

TEST_CASE("messages stay short") {
  const std::string name(5000, 'x');
  const Node node = parse(fmt::format(R"({{"{0}": {{"{0}": {{"{0}": 1}}}}}})", name)).at(name).at(name).at(name);
  std::string message;
  try {
    node.fail(name);
  } catch (const InputError& error) {
    message = error.what();
  }
  CHECK_THAT(message, mentions("xxx..."));
  CHECK(message.size() < 1000);
}

TEST_CASE("any bytes can be written as a JSON string") {
  CHECK(parse(Node::of(std::string("a\"\\\n\x01é")).dump()).as_string() == "a\"\\\n\x01é");
  CHECK(Node::of(std::string("a\xFF")).dump() == "\"a\xEF\xBF\xBD\"");
}

TEST_CASE("the shared fields of a scenario are read") {
  const Mesh mesh({2, 2}, {"dp", "tp"});
  for (const char* text : {R"x(["R", "S(1)"])x", R"x({"tp": "S(1)"})x", R"x("(Replicate(), Shard(dim=1))")x"}) {
    CHECK(to_string(read_placements(parse(text), mesh)) == "[R, S(1)]");
  }
  CHECK_THROWS_WITH(read_placements(parse("\"R\""), mesh), mentions("needs 2 placements"));
  CHECK_THROWS_WITH(read_shape(parse("[4, -4]")), mentions("negative"));
  CHECK_THROWS_WITH(read_bound_args(parse(R"({"args": {"dim": 0, "keepdm": true}})"), builtin("sum"), 1),
                    mentions("args.keepdm: "));

  const auto two_ops = [](const char* inner) {
    return read_ops(parse(fmt::format(R"({{"ops": {{
        "a": {{"in": "x", "out": "y", "steps": [{{"op": "b", "in": "x", "out": "y"}}]}},
        "b": {{"in": "x", "out": "y", "steps": [{{"op": "{}", "in": "x", "out": "y"}}]}}}}}})",
                                      inner)));
  };
  CHECK(two_ops("neg").get("a")->name == "a");
  CHECK_THROWS_WITH(two_ops("a"), mentions("ops.b.steps[0].op: op \"a\" is recursive"));
}

}  // namespace
}  // namespace shardsim::internal
