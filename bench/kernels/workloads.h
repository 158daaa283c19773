// What kinema-bench times: the table of op cases in each direction, the optimiser, and the two ceilings.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "tests/ops/op_case.h"

namespace kinema::bench {

struct Setup {
  Device device;
  Precision precision = Precision::fp32;
  int64_t batch = 1;
  std::vector<std::string> shapes;  ///< names of cases to time in place of the published ones
  bool smoke = false;               ///< the tests' small shapes in place of the published ones
};

/// Something to time, with its inputs ready.
struct Job {
  std::string pass;                       ///< "forward" or "backward"
  std::function<testing::Tensors()> run;  ///< returns what it allocated
  double flops = 0;                       ///< of products, without recomputation
  double bytes = 0;                       ///< the least traffic: each tensor that is read or written, once
};

/// Inputs are made on demand, so only one workload's are alive at a time.
struct Workload {
  std::string name;
  std::function<std::vector<Job>()> prepare;
  std::vector<testing::Input> inputs;
};

/// The workload's jobs, each taking turns among so many copies of its tensors that it finds none in a cache.
std::vector<Job> cold_jobs(const Workload& workload, const Setup& setup);

// These and their jobs need a PrecisionScope and a RandomScope.
std::vector<Workload> workloads(const Setup& setup);
std::vector<Job> gemm_ceilings(const Setup& setup);  ///< ours and, on the CPU, oneDNN's
Job copy_ceiling(const Setup& setup);

}  // namespace kinema::bench
