#pragma once

#include <memory>

#include "rayknit/io/bundle_file.h"

namespace rayknit::python {

/// Python's Model. It is immutable, so NumPy arrays can be views of its data.
struct SharedModel {
  std::shared_ptr<const BundleFile> file;
};

}  // namespace rayknit::python
