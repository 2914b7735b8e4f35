#pragma once

#include <stdexcept>

namespace rayknit {

/// The base class of all exceptions that the library throws. A message states what failed, where, and how to fix it. It
/// names an option in backticks, as in "`memory`", which the command line rewrites to the option's flag.
struct Error : std::runtime_error {
  using std::runtime_error::runtime_error;
};

/// A file, an option or the input data is invalid.
struct InputError : Error {
  using Error::Error;
};

/// The computation succeeded, but its result is empty.
struct EmptyResult : InputError {
  using InputError::InputError;
};

/// The device is absent, is out of memory or has failed.
struct DeviceError : Error {
  using Error::Error;
};

}  // namespace rayknit
