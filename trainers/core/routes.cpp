// A row is a rank, then "choice", a call's name and its kernel's number, or "fact", a name and its value.
#include "trainers/core/routes.h"

#include <set>

#include "data/tsv.h"
#include "engine/core/launch.h"
#include "engine/dist/communicator.h"
#include "kernels/route/route.h"
#include "trainers/core/log.h"

namespace kinema::trainers {
namespace {

using Entries = std::map<std::string, std::string>;

/// Those of one kind that a rank has, over those of the first.
Entries entries_of(const std::string& table, std::string_view kind, int rank) {
  Entries entries;
  for (const auto& row : data::tsv_rows(table)) {
    if (row.size() == 4 && row[1] == kind && (row[0] == "0" || row[0] == concat(rank))) entries[row[2]] = row[3];
  }
  return entries;
}

void adopt(Device device, const Entries& entries) {
  kernels::ChosenKernels::Choices choices;
  for (const auto& [call, choice] : entries) choices[call] = std::stoi(choice);
  launch(device, kernels::ChosenKernels{&choices});
}

Entries facts_of(Device device) {
  Entries facts;
  launch(device, kernels::DescribeKernels{&facts});
  return facts;
}

}  // namespace

std::string routes_table(Device device) {
  if (device.kind != Device::Kind::cuda) return "";
  kernels::ChosenKernels::Choices choices;
  launch(device, kernels::ChosenKernels{&choices});
  dist::Communicator& group = dist::current_group();
  const std::string rank = concat(group.rank());
  std::string own, all;
  for (const auto& [name, value] : facts_of(device)) own += data::tsv_row({rank, "fact", name, value});
  for (const auto& [call, choice] : choices) own += data::tsv_row({rank, "choice", call, concat(choice)});
  for (const std::string& rows : group.exchange(own, "the choices of kernel")) all += rows;
  return all;
}

void restore_routes(Device device, const std::string& table) {
  if (device.kind != Device::Kind::cuda || table.empty()) return;
  dist::Communicator& group = dist::current_group();
  adopt(device, entries_of(table, "choice", group.rank()));

  const Entries before = entries_of(table, "fact", group.rank());
  std::string changes;
  for (const auto& [name, value] : facts_of(device)) {
    if (before.contains(name) && before.at(name) != value)
      changes += concat(name, " was ", before.at(name), " and is now ", value, "; ");
  }
  const std::vector<std::string> all = group.exchange(changes, "the changes of kernel");
  for (const std::string& listed : std::set(all.begin(), all.end())) {
    if (!listed.empty()) note(concat("warning: ", listed, "the last bits may differ from those of an unbroken run"));
  }
}

void agree_on_routes(Device device) {
  if (device.kind == Device::Kind::cuda && dist::current_group().size() > 1)
    adopt(device, entries_of(routes_table(device), "choice", 0));
}

}  // namespace kinema::trainers
