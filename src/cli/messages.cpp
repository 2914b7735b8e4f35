#include "cli/messages.h"

#include <algorithm>

#include "rayknit/pipeline/options/option_tables.h"

namespace rayknit::cli {

std::string to_flag_name(std::string_view option_name) {
  std::string flag_name = "--" + std::string(option_name);
  std::ranges::replace(flag_name, '_', '-');
  return flag_name;
}

std::string format_message(std::string_view message) {
  std::string text(message);
  for (const std::string_view name : pipeline::list_option_names()) {
    const std::string quoted_name = '`' + std::string(name) + '`';
    for (std::size_t offset = text.find(quoted_name); offset != std::string::npos;
         offset = text.find(quoted_name, offset))
      text.replace(offset, quoted_name.size(), to_flag_name(name));
  }
  return text;
}

}  // namespace rayknit::cli
