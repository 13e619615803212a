// What the launcher records of each process, and its judge.
#include <unordered_map>

#include "sim/judges/training/comparison.hpp"
#include "sim/judges/training/replicas.hpp"
#include "tools/python/bindings.hpp"

namespace shardsim::internal {
namespace {

using Arrays = std::vector<std::optional<Buffer>>;

SourceLine source_from(nb::handle place) {
  auto [file, line] = nb::cast<std::pair<std::string, int>>(place);
  return {std::move(file), line};
}

Dims dims_from(nb::handle sizes) {
  Dims dims;
  for (const int64_t size : nb::cast<std::vector<int64_t>>(sizes)) dims.push_back(size);
  return dims;
}

std::optional<StatedLayout> stated_from(nb::handle stated) {
  if (stated.is_none()) return std::nullopt;
  return StatedLayout{
      dims_from(stated.attr("shape")), dims_from(stated.attr("mesh_shape")), dims_from(stated.attr("coordinates")),
      parse_placements(nb::cast<std::string>(stated.attr("placements"))), nb::cast<int>(stated.attr("first_rank"))};
}

/// The records of one run's processes, from the dataclasses of shardsim.torch._launch.records.
class Training {
 public:
  explicit Training(int ranks) : records(ranks) {}

  void add_tensor(int rank, nb::handle tensor) {
    records.at(rank).tensors.push_back({nb::cast<std::vector<std::string>>(tensor.attr("names")),
                                        nb::cast<bool>(tensor.attr("is_in_module")),
                                        nb::cast<double>(tensor.attr("epsilon")), stated_from(tensor.attr("stated")),
                                        source_from(tensor.attr("place")), nb::cast<int>(tensor.attr("forward_place")),
                                        nb::cast<bool>(tensor.attr("is_from_file"))});
  }

  void add_snapshot(int rank, nb::handle given) {
    Snapshot snapshot{.weights = tensors_from(given.attr("weights")),
                      .gradients = tensors_from(given.attr("gradients")),
                      .is_in_use = nb::cast<std::vector<bool>>(given.attr("is_in_use")),
                      .batches = tensors_from(given.attr("batches")),
                      .communicates_in_step = nb::cast<bool>(given.attr("communicates_in_step")),
                      .is_changed_afterwards = nb::cast<bool>(given.attr("is_changed_afterwards")),
                      .backward = source_from(given.attr("backward")),
                      .update = source_from(given.attr("update"))};
    for (const nb::handle module : given.attr("modules")) {
      snapshot.modules.push_back({nb::cast<std::string>(module.attr("name")),
                                  nb::cast<std::string>(module.attr("type")), source_from(module.attr("place")),
                                  nb::cast<Moments>(module.attr("input")), nb::cast<Moments>(module.attr("output"))});
    }
    records.at(rank).snapshots.push_back(std::move(snapshot));
  }

  std::vector<TrainingRecord> records;

 private:
  /// Replicas are stored once.
  Tensors tensors_from(nb::handle arrays) {
    Tensors tensors;
    for (const std::optional<Buffer>& array : nb::cast<Arrays>(arrays)) {
      Tensor& tensor = tensors.emplace_back();
      if (!array) continue;
      tensor = from_python(array->itemsize() == sizeof(double) ? "float64" : "float32", *array);
      const Tensor& known = by_digest_.try_emplace(training::digest(tensor), tensor).first->second;
      if (training::are_identical(known, tensor)) tensor = known;
    }
    return tensors;
  }

  std::unordered_map<uint64_t, Tensor> by_digest_;
};

nb::list raw_list(const Tensors& tensors) {
  nb::list list;
  for (const Tensor& tensor : tensors) list.append(tensor.defined() ? nb::object(to_python(tensor)) : nb::none());
  return list;
}

nb::tuple feed_of(const training::Comparison& comparison, int shake) {
  const training::Feed feed = comparison.feed(shake);
  nb::list gradients;
  for (const Tensors& step : feed.gradients) gradients.append(raw_list(step));
  return nb::make_tuple(raw_list(feed.weights), gradients, feed.loss_scale);
}

training::Verdict judge(const training::Comparison& comparison, const Training& reference,
                        const std::vector<const Training*>& shaken) {
  std::vector<TrainingRecord> records;
  records.reserve(shaken.size());
  for (const Training* run : shaken) records.push_back(run->records[0]);
  return comparison.judge(reference.records[0], records);
}

void bind_moments(nb::module_& module) {
  using Floats = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
  using Sums = std::tuple<double, double, double, double, double, double>;
  nb::class_<Moments>(module, "Moments")
      .def(nb::init<>())
      .def("add",
           [](Moments& total, const Floats& x) { training::add(total, training::moments_of({x.data(), x.size()})); })
      .def("__getstate__",
           [](const Moments& of) {
             return Sums(of.count, of.sum, of.magnitudes, of.signed_squares, of.squares, of.fourth_powers);
           })
      .def("__setstate__", [](Moments& blank, const Sums& sums) {
        new (&blank) Moments(std::apply([](auto... sum) { return Moments{sum...}; }, sums));
      });
}

}  // namespace

void bind_training(nb::module_& module) {
  bind_moments(module);
  nb::class_<Training>(module, "Training")
      .def(nb::init<int>())
      .def("add_tensor", &Training::add_tensor)
      .def("add_snapshot", &Training::add_snapshot)
      .def("add_group", [](Training& run, int rank, std::vector<int> members,
                           bool routes) { run.records.at(rank).groups.push_back({std::move(members), routes}); })
      .def("steps", [](const Training& run) { return training::steps_of_all(run.records); })
      .def("check_replicas",
           [](const Training& run, double epsilon) { return training::check_replicas(run.records, epsilon); });
  nb::class_<training::Verdict>(module, "Verdict")
      .def_ro("result", &training::Verdict::result)
      .def_ro("has_doubt", &training::Verdict::has_doubt)
      .def_ro("obstacle", &training::Verdict::obstacle)
      .def_ro("departures", &training::Verdict::departures)
      .def_ro("forward_departs", &training::Verdict::forward_departs)
      .def_ro("samples_differ", &training::Verdict::samples_differ)
      .def_ro("has_foreign_samples", &training::Verdict::has_foreign_samples);
  nb::class_<training::Comparison>(module, "Comparison")
      .def(
          "__init__",
          [](training::Comparison* blank, const Training& ranks, const Training& probe,
             std::vector<std::vector<int>> groups, double epsilon) {
            new (blank) training::Comparison(ranks.records, probe.records[0], std::move(groups), epsilon);
          },
          nb::keep_alive<1, 2>(), nb::keep_alive<1, 3>())
      .def("judge_start", &training::Comparison::judge_start)
      .def("feed", feed_of)
      .def("judge", judge)
      .def("judge_scale", [](const training::Comparison& comparison, const Training& reference,
                             ScenarioResult& result) { return comparison.judge_scale(reference.records[0], result); })
      .def("judge_updates", [](const training::Comparison& comparison, const Training& reference,
                               double slack) { return comparison.judge_updates(reference.records[0], slack); })
      .def("overall_error", [](const training::Comparison& comparison, const Training& reference) {
        return comparison.overall_error(reference.records[0]);
      });
}

}  // namespace shardsim::internal
