#pragma once

#include <memory>

#include "mpi/job.h"

namespace rayknit {

/// Joins the MPI job if a launcher has started this process as one of several ranks. Otherwise returns null without
/// loading MPI. Throws Error if the ranks cannot connect.
std::unique_ptr<Job> join_job();

}  // namespace rayknit
