// The network of a launched script's ranks. A call is a dict, as `describe` gives it, with its data and its place.
#include <algorithm>
#include <cstring>

#include "core/base/limits.hpp"
#include "core/base/text.hpp"
#include "core/tensor/host_device.hpp"
#include "sim/input/fields.hpp"
#include "sim/run/network.hpp"
#include "sim/runtime/memory_limit.hpp"
#include "tools/python/bindings.hpp"

namespace shardsim::internal {
namespace {

using Counts = std::vector<int64_t>;
using Place = std::tuple<std::string, std::string, int, std::string>;

template <class Value>
Value item(const nb::dict& call, const char* key) {
  return nb::cast<Value>(call[key]);
}

StepLabel label_of(const Place& place) {
  const auto& [at, file, line, where] = place;
  return {.at = at, .source = {file, line}, .where = where};
}

/// A shape with more dimensions than the simulator allows counts as flat.
Dims dims_of(const Counts& sizes) {
  Dims shape;
  for (const int64_t size : sizes) {
    if (std::ssize(sizes) <= limits::tensor_dims || shape.empty()) {
      shape.push_back(size);
    } else {
      shape[0] *= size;
    }
  }
  return shape;
}

Parcel parcel_of(nb::handle lane) {
  const auto [name, data, sent, is_cut, reduction] =
      nb::cast<std::tuple<std::string, nb::bytes, Counts, bool, std::string>>(lane);
  const DType dtype = parse_dtype(name);
  const int64_t count = static_cast<int64_t>(data.size()) / size_of(dtype);
  Parcel parcel{Tensor::empty({count}, dtype, serial_host()), sent, is_cut};
  if (count > 0) std::memcpy(parcel.elements.bytes(), data.data(), count * size_of(dtype));
  if (!reduction.empty()) parcel.reduction = parse_reduction(reduction);
  return parcel;
}

PostedCall call_of(Network& network, const nb::dict& given) {
  const auto text = [&](const char* key) { return item<std::string>(given, key); };
  PostedCall call{.kind = collective_named(text("op")),
                  .group = network.group(text("group_name"), item<std::vector<int>>(given, "group"), text("title")),
                  .dtype = parse_dtype(text("dtype")),
                  .tag = text("tag"),
                  .label = label_of(item<Place>(given, "place"))};
  if (!call.kind) {
    call.shapes = {dims_of(item<Counts>(given, "shape"))};
    call.is_send = text("op") == "send";
    call.peer = item<std::optional<int>>(given, "peer");
    call.batch = text("batch");
    return call;
  }
  for (const Counts& shape : item<std::vector<Counts>>(given, "shapes")) call.shapes.push_back(dims_of(shape));
  call.reduction = parse_reduction(text("reduce_op"));
  call.detail = text("detail");
  if (given.contains("sent")) {
    call.amounts = Amounts{item<Counts>(given, "sent"), item<Counts>(given, "received")};
    call.is_uneven = item<bool>(given, "uneven");
  }
  return call;
}

std::vector<Network::CallId> post_calls(Network& network, int rank, const std::vector<nb::dict>& calls) {
  std::vector<Network::Posting> postings;
  postings.reserve(calls.size());
  for (const nb::dict& call : calls) {
    postings.push_back({item<int>(call, "number"), call_of(network, call)});
    for (const nb::handle lane : item<nb::list>(call, "lanes")) postings.back().parcels.push_back(parcel_of(lane));
  }
  return network.post(rank, std::move(postings));
}

nb::tuple collect_call(Network& network, int rank, int number, const Place& place) {
  const Network::Delivery delivery = network.collect({rank, number}, label_of(place));
  nb::list lanes;
  for (const Tensor& lane : delivery.lanes) lanes.append(to_python(lane)[2]);
  return nb::make_tuple(delivery.peer, lanes);
}

std::vector<std::vector<int>> members_of_groups(const Network& network) {
  std::vector<std::vector<int>> members;
  members.reserve(network.groups().size());
  for (const PostedGroup& group : network.groups()) members.push_back(group.members);
  return members;
}

void put_causes_first(ScenarioResult& result) {
  std::ranges::stable_sort(result.failures, {}, [](const Failure& failure) {
    return std::pair(failure.kind == FailureKind::Deadlock, failure.kind == FailureKind::RankError);
  });
}

}  // namespace

void bind_network(nb::module_& module) {
  module.def("parse_memory", [](const std::string& text) { return parse_memory(text); });
  module.def("default_memory", default_memory);
  module.def("describe_bytes", describe_bytes);
  module.def("describe_ranks", describe_ranks);
  module.def("put_causes_first", put_causes_first);
  nb::class_<Network>(module, "Network")
      .def("__init__",
           [](Network* network, int ranks, const std::string& transport) {
             new (network) Network(ranks, read_transport(Node::of(transport, "transport")));
           })
      .def("post", post_calls)
      .def("match_any_source", &Network::match_any_source)
      .def("has_ended", [](const Network& network, int rank, int number) { return network.has_ended({rank, number}); })
      .def("collect", collect_call)
      .def("leave_waiting", [](Network& network, int rank, int number,
                               const Place& place) { network.leave_waiting({rank, number}, label_of(place)); })
      .def("has_mismatch", &Network::has_mismatch)
      .def("meetings", &Network::meetings)
      .def("groups", members_of_groups)
      .def("judge", &Network::judge);
}

}  // namespace shardsim::internal
