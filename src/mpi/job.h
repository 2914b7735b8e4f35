#pragma once

// The interface between the command and the dynamically loaded module that contains all MPI calls.

#include "rayknit/core/communicator.h"

namespace rayknit {

/// The communicator of a job that an MPI launcher has started. The destructor waits for the other ranks.
class Job : public Communicator {
 public:
  /// Terminates all ranks with `exit_status`.
  virtual void abort(int exit_status) const = 0;
};

}  // namespace rayknit

/// Initializes MPI, which is allowed once per process. The caller owns the result.
extern "C" [[gnu::visibility("default")]] rayknit::Job* rayknit_join_job();
