#pragma once

#include <string>
#include <string_view>

namespace rayknit::cli {

/// Returns the flag of an option: `--max-image-size` for `max_image_size`.
std::string to_flag_name(std::string_view option_name);

/// Returns a library message with each option name in backticks replaced by its flag.
std::string format_message(std::string_view message);

}  // namespace rayknit::cli
