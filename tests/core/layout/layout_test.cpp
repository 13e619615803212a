#include "core/layout/layout.hpp"

#include <numeric>

#include "core/base/random.hpp"
#include "core/layout/pieces.hpp"
#include "core/layout/spec.hpp"
#include "core/tensor/host_device.hpp"
#include "core/tensor/math.hpp"
#include "tests/support/catch.hpp"

namespace shardsim::internal {
namespace {

using Indices = std::vector<int64_t>;

std::vector<Indices> naive_chunks(const Indices& indices, int64_t count) {
  std::vector<Indices> chunks(count);
  const int64_t length = (std::ssize(indices) + count - 1) / count;
  for (int64_t i = 0; i < std::ssize(indices); ++i) chunks[i / length].push_back(indices[i]);
  return chunks;
}

/// The format's definition, applied to a list of every index.
Indices naive_held(const Dims& mesh, int64_t size, const Placements& placements, int dim, const Dims& coordinates) {
  Indices held(size);
  std::iota(held.begin(), held.end(), 0);
  for (int d = 0; d < mesh.size(); ++d) {
    if (!placements[d].is_shard() || placements[d].dim != dim) continue;
    Indices kept;
    for (const Indices& part : naive_chunks(held, placements[d].split_factor)) {
      const Indices piece = naive_chunks(part, mesh[d])[coordinates[d]];
      kept.insert(kept.end(), piece.begin(), piece.end());
    }
    held = kept;
  }
  return held;
}

Intervals runs_of(const Indices& indices) {
  Intervals runs;
  for (const int64_t index : indices) {
    if (runs.empty() || runs.back().end != index) runs.push_back({index, index});
    ++runs.back().end;
  }
  return runs;
}

Tensor reduced(const Tensors& pieces, Reduction reduction) {
  Fold fold = reduction == Reduction::Product ? Fold::Product : Fold::Sum;
  if (reduction == Reduction::Max) fold = Fold::Max;
  if (reduction == Reduction::Min) fold = Fold::Min;
  Tensor total = pieces.front();
  for (size_t i = 1; i < pieces.size(); ++i) total = combine(fold, total, pieces[i]);
  return total;
}

std::vector<std::string> texts_of(const Tensor& tensor) {
  std::vector<std::string> texts(tensor.numel());
  for (int64_t i = 0; i < tensor.numel(); ++i) {
    texts[i] = tensor.at(i).real() == 0 ? "0" : to_string(tensor.at(i));
  }
  return texts;
}

TEST_CASE("every rank holds what the placements say") {
  Random random(1);
  for (int trial = 0; trial < 1500; ++trial) {
    const Dims shape{random.below(30), random.between(1, 9)};
    Dims mesh;
    Placements placements;
    for (int64_t d = random.between(1, 4); d > 0; --d) {
      mesh.push_back(random.between(1, 4));
      const Placement shard = Placement::shard(random.one_in(3) ? 1 : 0, random.one_in(2) ? 1 : random.between(2, 7));
      placements.push_back(random.one_in(4) ? Placement::replicate() : shard);
    }
    CAPTURE(to_string(mesh), to_string(shape), to_string(placements));
    const Layout layout(mesh, shape, placements);
    Dims largest{0, 0};
    bool some_empty = false;
    bool all_equal = true;
    bool as_defined = true;
    for (int64_t rank = 0; rank < product(mesh); ++rank) {
      const Dims coordinates = unravel(rank, mesh);
      const Dims local = layout.local_shape(coordinates);
      for (int d = 0; d < shape.size(); ++d) {
        const Indices held = naive_held(mesh, shape[d], placements, d, coordinates);
        as_defined = as_defined && layout.held(d, coordinates) == runs_of(held) && local[d] == std::ssize(held);
        largest[d] = std::max(largest[d], local[d]);
        for (const int64_t index : held) {
          Dims holder = coordinates;
          const Interval stretch = layout.locate(d, index, holder);
          const auto is_in_stretch = [&](int64_t other) { return stretch.begin <= other && other < stretch.end; };
          as_defined = as_defined && holder == coordinates && is_in_stretch(index) &&
                       std::ranges::count_if(held, is_in_stretch) == stretch.size();
        }
      }
      some_empty = some_empty || product(local) == 0;
      all_equal = all_equal && local == largest;
    }
    REQUIRE(as_defined);
    REQUIRE(layout.largest_shape() == largest);
    REQUIRE(layout.has_empty_shard() == (some_empty && !layout.splits().empty()));
    REQUIRE((all_equal || !layout.is_even()));
  }
}

TEST_CASE("a huge split factor costs nothing") {
  const int64_t size = int64_t{1} << 50;
  const Layout layout({2}, {size}, {Placement::shard(0, INT64_MAX)});
  CHECK(layout.held(0, {0}) == Intervals{{0, size}});
  CHECK(layout.held(0, {1}).empty());
  CHECK(Layout({2}, {size}, {Placement::shard(0, size / 4)}).local_shape({1}) == Dims{size / 2});
}

TEST_CASE("a layout remembers the order of its splits") {
  const Layout nested({2, 2}, {10}, parse_placements("S(0), S(-1)"));
  const Layout reversed = nested.with(0, Placement::shard(0));
  CHECK(nested.held(0, {0, 1}) == Intervals{{3, 5}});
  CHECK(reversed.held(0, {0, 1}) == Intervals{{5, 8}});
  CHECK_FALSE(nested == reversed);
  CHECK(nested == reversed.with(1, Placement::shard(0)));
  CHECK(to_string(reversed) == "[S(0)[1], S(0)[0]]");
}

TEST_CASE("an invalid spec cannot be made") {
  const Mesh mesh({2, 2});
  const auto spec = [&](const char* placements, DType dtype = DType::Float32) {
    return Spec(mesh, {4, 4}, dtype, parse_placements(placements));
  };
  CHECK_THROWS_WITH(spec("R"), mentions("needs 2 placements"));
  CHECK_THROWS_WITH(spec("S(2), R"), mentions("S(2)"));
  CHECK_THROWS_WITH(spec("P(sum), P(max)"), mentions("P(sum) and P(max)"));
  CHECK_THROWS_WITH(spec("P(norm, 1), P(norm, 2)"), mentions("at once"));
  CHECK_THROWS_WITH(spec("P(avg), R", DType::Int64), mentions("floating"));
  const Spec valid = spec("S(-1), P(sum)");
  CHECK(valid == spec("S(1), P(sum)"));
  CHECK_FALSE(valid == spec("S(1), P(avg)"));
  CHECK(valid.with(parse_placements("S(-1), P()")).is_same_object(valid));
}

TEST_CASE("placements are read in every spelling") {
  const std::vector<std::pair<std::string, std::string>> spellings{
      {"(Shard(dim=1), Replicate())", "[S(1), R]"},
      {"[ s( -1 ) , r ]", "[S(-1), R]"},
      {"(Partial('SUM'),)", "[P(sum)]"},
      {"Partial(), Partial(reduce_op=avg)", "[P(sum), P(avg)]"},
      {"_StridedShard(dim=0, sf=2), _S(1, 1)", "[_S(0, 2), S(1)]"},
      {"P(norm, 2.0), _NormPartial(reduce_op='sum', norm_type=inf)", "[P(norm, 2), P(norm, inf)]"},
      {"_MaskPartial(offset_shape=torch.Size([4, 2]), offset_dim=0)", "[P(masked)]"}};
  for (const auto& [text, wanted] : spellings) CHECK(to_string(parse_placements(text)) == wanted);
  CHECK(to_string(parse_rule("shard(0),R → P(max)")) == "S(0), R -> P(max)");
  CHECK(to_string(parse_rule("[S(0),R],(R,S(1))->[S(0),S(1)]")) == "[S(0), R], [R, S(1)] -> [S(0), S(1)]");
  for (const char* text : {"", "S", "S(0", "S(0, 2)", "_S(0)", "_S(0, 0)", "S(99999999999)", "P(norm)", "P(some)",
                           "R(1)", "R,,R", "[[R]]", "Q", ")("}) {
    CAPTURE(text);
    CHECK_THROWS_AS(parse_placements(text), Refusal);
  }
  for (const char* text : {"R", "R ->", "-> R", "R -> R -> R"}) CHECK_THROWS_AS(parse_rule(text), Refusal);
}

TEST_CASE("shard_of packs a strided region") {
  const Tensor whole = reshape(arange(12, serial_host()), {4, 3});
  const Tensor shard = shard_of(whole, {{{1, 2}, {3, 4}}, {{1, 3}}});
  CHECK(texts_of(shard) == std::vector<std::string>{"4", "5", "10", "11"});
  CHECK(shard_of(whole, {{}, {{0, 3}}}).shape() == Dims{0, 3});
}

TEST_CASE("the pieces of a Partial reduce to its value exactly, in either order") {
  const DType dtype = GENERATE(DType::Bool, DType::Int32, DType::Int64, DType::Float16, DType::BFloat16, DType::Float32,
                               DType::Float64);
  const int count = GENERATE(1, 2, 3, 8);
  Random random(2);
  std::vector<Scalar> values{1, -1, 65504, -65504};
  values.resize(40, 0);
  for (int i = 0; i < 200; ++i) values.emplace_back(random.normal() * std::exp2(random.between(-26, 12)));
  if (is_floating(dtype)) values.insert(values.end(), {HUGE_VAL, -HUGE_VAL, std::nan("")});
  if (dtype == DType::Int64) values.insert(values.end(), {INT64_MAX, INT64_MIN});
  const Tensor value = Tensor::of({std::ssize(values)}, dtype, values);
  for (const Reduction reduction :
       {Reduction::Sum, Reduction::Max, Reduction::Min, Reduction::Product, Reduction::Masked}) {
    CAPTURE(name_of(dtype), count, name_of(reduction));
    Tensors pieces = split_partial(value, Placement::partial(reduction), count, random);
    CHECK(texts_of(reduced(pieces, reduction)) == texts_of(value));
    std::ranges::reverse(pieces);
    CHECK(texts_of(reduced(pieces, reduction)) == texts_of(value));
    CHECK((count == 1 || texts_of(pieces[0]) != texts_of(pieces[1])));
  }
}

TEST_CASE("the pieces of an average lie on both sides of zero, and give it exactly") {
  const DType dtype = GENERATE(DType::Float16, DType::BFloat16, DType::Float32, DType::Float64);
  Random random(5);
  std::vector<Scalar> values(200);
  for (Scalar& value : values) value = random.normal();
  const Tensor value = Tensor::of({200}, dtype, values);
  const Tensors pieces = split_partial(value, Placement::partial(Reduction::Avg), 2, random);
  CHECK(texts_of(cast(widened(pieces[0]) + widened(pieces[1]), dtype) / 2) == texts_of(value));
  int opposed = 0;
  for (int i = 0; i < 200; ++i) opposed += pieces[0].at(i).real() * pieces[1].at(i).real() < 0 ? 1 : 0;
  CHECK(opposed > 180);
}

TEST_CASE("the pieces of an average or a norm give its value") {
  Random random(3);
  const Tensor value = cast(arange(40, serial_host()), DType::Float32);
  const Tensors averaged = split_partial(value, Placement::partial(Reduction::Avg), 3, random);
  CHECK(texts_of(reduced(averaged, Reduction::Sum) / 3) == texts_of(value));
  CHECK(texts_of(averaged[0]) != texts_of(value));
  Tensors squares = split_partial(value * -1, Placement::norm(2), 3, random);
  for (Tensor& piece : squares) piece = piece * piece;
  CHECK(texts_of(reduced(squares, Reduction::Sum)) == texts_of(value * value));
  const Tensors maxima = split_partial(value * -1, Placement::norm(HUGE_VAL), 3, random);
  CHECK(texts_of(reduced(maxima, Reduction::Max)) == texts_of(value));
}

}  // namespace
}  // namespace shardsim::internal
