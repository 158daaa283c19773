#include "trainers/core/routes.h"

#include "data/tsv.h"
#include "engine/core/launch.h"
#include "engine/dist/communicator.h"
#include "kernels/route/route.h"

namespace kinema::trainers {

std::string timed_routes(Device device) {
  if (device.kind != Device::Kind::cuda) return "";
  kernels::TimedRoutes::Choices choices;
  launch(device, kernels::TimedRoutes{&choices});
  dist::Communicator& group = dist::current_group();
  std::string own, all;
  for (const auto& [task, choice] : choices) own += data::tsv_row({concat(group.rank()), concat(choice), task});
  for (const std::string& rows : group.exchange(own, "the timed routes")) all += rows;
  return all;
}

void restore_routes(Device device, const std::string& table) {
  if (device.kind != Device::Kind::cuda) return;
  kernels::TimedRoutes::Choices choices;
  for (const auto& row : data::tsv_rows(table)) {
    if (row.at(0) == "0" || row.at(0) == concat(dist::current_group().rank()))
      choices[row.at(2)] = std::stoi(row.at(1));
  }
  launch(device, kernels::TimedRoutes{&choices});
}

}  // namespace kinema::trainers
