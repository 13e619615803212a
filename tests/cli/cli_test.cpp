#include <fcntl.h>
#include <fmt/core.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <iterator>

#include "sim/report/escape.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

namespace fs = std::filesystem;

/// A fresh folder with a sound, an unsound and a broken file, in which to run the shardsim beside this program.
class Workspace {
 public:
  struct Run {
    int status;
    std::string out;
    std::string err;
  };

  Workspace() {
    fs::create_directories(folder_ / "all/deep");
    fs::create_directories(folder_ / "empty");
    write("all/deep/good.json", R"j({"rules": [{"op": "neg", "inputs": [["n"]], "claims": ["S(0) -> S(0)"]}]})j");
    write("all/wrong.json", R"j({"rules": [{"op": "mean", "inputs": [["n"]], "claims": ["S(0) -> P(avg)"]}]})j");
    write("all/broken.json", "{");
    write("all/notes.txt", "not a scenario");
  }
  ~Workspace() {
    std::error_code ignored;
    fs::remove_all(folder_, ignored);
  }

  void write(const std::string& name, const std::string& text) const { std::ofstream(folder_ / name) << text; }

  std::string read(const std::string& name) const {
    std::ifstream file(folder_ / name);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  /// `before` is run first, in the same shell.
  Run run(const std::string& arguments, const std::string& before = "true") const {
    const int status = std::system(fmt::format("unset GITHUB_ACTIONS; cd {} && {} && {} >out 2>err {}",
                                               shell_word(folder_.string()), before, program_, arguments)
                                       .c_str());
    return {WIFEXITED(status) ? WEXITSTATUS(status) : -1, read("out"), read("err")};
  }

  /// What a terminal is sent. `settings` are environment variables.
  std::string on_terminal(const std::string& arguments, const std::string& settings) const {
    const int screen = posix_openpt(O_RDWR | O_NOCTTY);
    REQUIRE((screen >= 0 && unlockpt(screen) == 0));
    run(fmt::format("{} >{} 2>&1", arguments, ptsname(screen)), "export " + settings);
    std::string text;
    for (char letter = 0; ::read(screen, &letter, 1) == 1;) text += letter;
    close(screen);
    return text;
  }

 private:
  std::string program_ = shell_word(fs::read_symlink("/proc/self/exe").replace_filename("shardsim").string());
  fs::path folder_ = fs::temp_directory_path() / fmt::format("shardsim-cli-{}", getpid());
};

TEST_CASE_METHOD(Workspace, "a pass is exit 0 and a failed check is exit 1", "[cli]") {
  const Run good = run("run - --max-memory 1.5GiB < all/deep/good.json");
  CHECK(good.status == 0);
  CHECK_THAT(good.out, mentions("1 passed") && !mentions("\x1b"));
  CHECK(good.err.empty());

  const Run wrong = run("run all/wrong.json --seed 9");
  CHECK(wrong.status == 1);
  CHECK_THAT(wrong.out, mentions("even shards") && mentions("shardsim run all/wrong.json --filter wrong --seed 9"));
}

TEST_CASE_METHOD(Workspace, "a difference that float64 settles is not mentioned", "[cli]") {
  write("long.json", R"j({"mesh": {"shape": [3]},
    "tensors": {"a": {"shape": [20, 1500], "placements": "S(1)"}, "b": {"shape": [1500, 30], "placements": "S(0)"}},
    "steps": [{"op": "mm", "in": ["a", "b"], "out": "whole", "rule": "R, R -> R"},
              {"op": "to_local", "in": "a", "out": "a"}, {"op": "to_local", "in": "b", "out": "b"},
              {"op": "mm", "in": ["a", "b"], "out": "c"}, {"op": "all_reduce", "in": "c", "out": "c"},
              {"op": "from_local", "in": "c", "out": "summed"}, {"op": "zeros_like", "in": "whole", "out": "zero"},
              {"op": "sub", "in": ["summed", "whole"], "out": "noise", "expect": {"equals": "zero"}}]})j");
  const Run settled = run("run long.json --strict");
  CHECK(settled.status == 0);
  CHECK(settled.err.empty());
}

TEST_CASE_METHOD(Workspace, "proofs are printed, and required, on request", "[cli]") {
  write("neg.json", R"j({"rules": [{"op": "neg", "inputs": [{"shape": ["n"], "dtype": "int64"}],
                                   "claims": ["P(sum) -> P(sum)", "P(max) -> P(min)"]}]})j");
  const Run shown = run("run neg.json --proofs");
  CHECK(shown.status == 0);
  CHECK_THAT(shown.out, mentions("1 proved, 1 only tested") && mentions("neg is linear") && mentions("may wrap round"));
  const Run required = run("run neg.json --require-proof");
  CHECK(required.status == 1);
  CHECK_THAT(required.out, mentions("weak_check at P(max) -> P(min)") && mentions("--filter neg --require-proof"));
}

TEST_CASE_METHOD(Workspace, "plan prints the steps, their bytes and the bound", "[cli]") {
  const Run plan = run("plan --mesh 2x4 --names dp,tp --shape 64,64 --from 'S(0),S(1)' --to R,R");
  CHECK(plan.status == 0);
  CHECK(plan.out ==
        "all_gather over dp+tp: [S(0), S(1)] -> [R, R], 14336 bytes\n"
        "1 collective(s), 14336 bytes a rank; the neediest rank lacks 14336\n");
  CHECK(run("plan --mesh 2 --shape 4 --from 'S(1)' --to R").status == 2);
}

TEST_CASE_METHOD(Workspace, "plan and show take other meshes, and an order of cuts", "[cli]") {
  const std::string meshes = "plan --mesh 4 --names dp --to-mesh 3 --to-names tp --shape 7,5 --to 'S(1)' ";
  CHECK(run(meshes + "--to-ranks 2-4 --from 'S(0)'").out ==
        "exchange: [S(0)] on dp = 4 (ranks 0-3) -> [S(1)] on tp = 3 (ranks 2-4), 48 bytes\n"
        "1 collective(s), 48 bytes a rank; no direct sends need less\n");
  CHECK_THAT(run(meshes + "--from 'P(sum)' --show").out, mentions("nothing is on rank 3"));
  for (const char* ranks : {"2-3", "2,2,3", "4-2", "x", "0-99999999"})
    CHECK(run(fmt::format("{}--from R --to-ranks {}", meshes, ranks)).status == 2);
  CHECK_THAT(run("show --mesh 2x2 --ranks 4-7 --shape 10 --placements 'S(0)[1],S(0)[0]'").out,
             mentions("[S(0)[1], S(0)[0]]") && mentions("│  4  │  6  │  5  │  7   │"));
}

TEST_CASE_METHOD(Workspace, "backends lists each one", "[cli]") {
  CHECK_THAT(run("backends").out, mentions("sim   available") && mentions("\nmpi ") && mentions("\ncuda "));
}

TEST_CASE_METHOD(Workspace, "a bad file is exit 2, and the others still run", "[cli]") {
  const Run all = run("run all");
  CHECK(all.status == 2);
  CHECK_THAT(all.err, mentions("all/broken.json:1:") && !mentions("notes.txt"));
  CHECK_THAT(all.out, mentions("PASS  good") && mentions("1 failed, 1 input error, 1 passed"));
}

TEST_CASE_METHOD(Workspace, "bad usage is exit 2, with its cause", "[cli]") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"", "Usage"},
      {"rn", R"(did you mean "run")"},
      {"run", "PATH"},
      {"run absent.json", "absent.json: cannot be read"},
      {"run empty", "no .json file"},
      {"run all/deep --filter nobody", "--filter"},
      {"run all/deep --shape-only", R"(did you mean "--shapes-only")"},
      {"run all/deep --format jsn", R"(did you mean "json")"},
      {"run all/deep --threads 0", "--threads"},
      {"run all/deep --seed -1", "--seed"},
      {"run all/deep --max-memory 8X", "--max-memory"},
      {"run all/deep --output absent/report.json", "cannot be written"},
      {"run all/deep > /dev/full", "cannot be written"},
      {"rules sofmax", R"(did you mean "softmax")"},
      {"rules _foreach_add", "the op of one element"},
      {"rules mm --input m,k", "mm"},
      {"show --mesh 2 --shape 4", "--placements"},
      {"show all/wrong.json", "nothing to draw"},
      {"show all/wrong.json --mesh 2", "--mesh"},
      {"show all/broken.json", "all/broken.json:1:"},
      {"init all/wrong.json", "exists already"},
      {"init all/notes.txt/new.json", "cannot be written"},
      {"ops sofmax", R"(did you mean "softmax")"}};
  for (const auto& entry : cases) {
    CAPTURE(entry.first);
    const Run refused = run(entry.first);
    CHECK(refused.status == 2);
    CHECK_THAT(refused.err, mentions(entry.second));
  }
}

TEST_CASE_METHOD(Workspace, "an unavailable backend is exit 3, with no fallback", "[cli]") {
  const Run cuda = run("run all/deep --backend cuda", "export CUDA_VISIBLE_DEVICES=");
  CHECK(cuda.status == 3);
  CHECK(cuda.out.empty());
  CHECK_THAT(cuda.err, mentions("cuda"));
}

TEST_CASE_METHOD(Workspace, "a report file is written whole or not at all", "[cli]") {
  write("report", "old");
  CHECK(run("rules add --format json --output report", "ulimit -f 1").status == 2);
  CHECK(read("report") == "old");

  const Run written = run("run all/wrong.json --format json --output report");
  CHECK(written.status == 1);
  CHECK_THAT(written.out, mentions("1 failed"));
  CHECK(read("report") == run("run all/wrong.json --format json --threads 3").out);
}

TEST_CASE_METHOD(Workspace, "a report never replaces a scenario, and is not taken for one on the next run", "[cli]") {
  const std::string scenario = read("all/deep/good.json");
  for (const char* input : {"all/deep", "all/deep/good.json"}) {
    CHECK_THAT(run(fmt::format("run {} --output ./all/deep/good.json", input)).err, mentions("is an input"));
    CHECK(read("all/deep/good.json") == scenario);
    CHECK(run("run all/deep --format json --output all/deep/report.json").status == 0);
  }
  CHECK(run("run all/broken.json all/wrong.json --output all/broken.json").status == 2);
  CHECK(run("run all --output all/broken.json").status == 2);
  CHECK(read("all/broken.json") == "{");
}

TEST_CASE_METHOD(Workspace, "a report never replaces a scenario's tensors, or what is piped in", "[cli]") {
  write("all/stored.json", R"({"mesh": {"shape": 2}, "tensors": {"x": {"shape": 2, "file": "deep/x.safetensors"}}})");
  write("all/deep/x.safetensors", "weights");
  CHECK_THAT(run("run all/stored.json --output all/deep/x.safetensors").err, mentions("is an input"));
  CHECK(read("all/deep/x.safetensors") == "weights");
  CHECK_THAT(run("run - --output all/wrong.json < all/wrong.json").err, mentions("is an input"));
  CHECK_THAT(read("all/wrong.json"), mentions("claims"));
}

TEST_CASE_METHOD(Workspace, "a saved text report has the input errors, and - is standard output", "[cli]") {
  CHECK(run("run all --output report").status == 2);
  CHECK_THAT(read("report"), mentions("all/broken.json:1:"));
  CHECK(run("run all/deep --format json --output -").out == run("run all/deep --format json").out);
}

TEST_CASE_METHOD(Workspace, "init writes a scenario that passes, and overwrites nothing", "[cli]") {
  CHECK(run("init new/first.json").status == 0);
  CHECK(read("new/scenario.schema.json") == run("schema").out);
  CHECK_THAT(read("new/first.json"), mentions(R"("$schema": "scenario.schema.json")"));
  write("new/scenario.schema.json", "mine");
  CHECK(run("init new").status == 0);
  CHECK(read("new/scenario.schema.json") == "mine");
  CHECK_THAT(run("run new").out, mentions("PASS  first") && mentions("PASS  scenario") && mentions("2 passed"));
}

TEST_CASE_METHOD(Workspace, "show draws a file's tensors, or each layout of the names that are given", "[cli]") {
  REQUIRE(run("init").status == 0);
  CHECK_THAT(run("show scenario.json").out, mentions("w2, line") && !mentions("loss, line"));
  CHECK_THAT(run("show scenario.json y").out, mentions("[S(0), P(sum)]") && mentions("[S(0), R]") && !mentions("w2"));
  CHECK_THAT(run("show scenario.json w1.grd").err, mentions(R"(did you mean "w1.grad")"));
}

TEST_CASE_METHOD(Workspace, "annotations come only under GitHub Actions, and spoil no report", "[cli]") {
  const std::string on_github = "export GITHUB_ACTIONS=true GITHUB_WORKSPACE=$PWD/all";
  const std::string annotation = "::error file=wrong.json,line=1,title=wrong%3A invalid_rule::mean";
  CHECK_THAT(run("run all/wrong.json").out, !mentions("::error"));
  CHECK_THAT(run("run all/wrong.json", on_github).out, mentions("\n" + annotation));
  const Run json = run("run all/wrong.json --format json", on_github);
  CHECK(json.out == run("run all/wrong.json --format json").out);
  CHECK(json.err.starts_with(annotation));
}

TEST_CASE_METHOD(Workspace, "colour and progress are for a terminal", "[cli]") {
  const auto shown = [&](const std::string& settings) { return on_terminal("run all/deep all/wrong.json", settings); };
  const std::string plain = shown("NO_COLOR=1 TERM=xterm");
  CHECK_THAT(plain, mentions("]  50%") && mentions("] 100%\r   ") && mentions(" \rPASS") && !mentions("\x1b"));
  CHECK_THAT(shown("NO_COLOR= TERM=xterm"), mentions("\x1b[1;32mPASS"));
  CHECK(shown("NO_COLOR= TERM=dumb").starts_with("PASS"));
  CHECK(shown("NO_COLOR= TERM=xterm OMPI_COMM_WORLD_SIZE=2").starts_with("PASS"));
}

TEST_CASE_METHOD(Workspace, "the other commands answer", "[cli]") {
  const std::vector<std::pair<std::string, std::string>> cases{
      {"--version", "shardsim "},
      {"run --help", "Examples:"},
      {"ops", "in: weight, indices"},
      {"ops all_reduce", "reduce_op"},
      {"schema", "json-schema.org"},
      {"init -", "\"steps\""},
      {"show --mesh 2x2 --shape '(4, 4)' --placements 'Shard(1), R'", "│ 0,1 │ 2,3 │"},
      {"plan --mesh 2 --shape 4 --from 'S(0)' --to R --show", "after all_gather over 0, 8 B: [R]"},
      {"rules neg --format html", "<!DOCTYPE html>"},
      {"rules aten.mm.default", "S(1), S(0) -> P(sum)  always"},
      {"rules mean --input '[m, n]' --arg dim=1 --counterexamples", "counterexample: {"},
      {"run all/deep --format junit", "<testcase name=\"good\""}};
  for (const auto& entry : cases) {
    CAPTURE(entry.first);
    const Run answered = run(entry.first);
    CHECK(answered.status == 0);
    CHECK_THAT(answered.out, mentions(entry.second));
  }
}

}  // namespace
}  // namespace shardsim::internal
