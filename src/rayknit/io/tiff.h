#pragma once

namespace rayknit::io {

/// Removes libtiff's default handlers of errors and warnings, which print to stderr. It is thread-safe.
void disable_tiff_messages();

}  // namespace rayknit::io
