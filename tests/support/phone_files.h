#pragma once

// Writers and samples of the containers in the recordings of phones.

#include <archive.h>
#include <archive_entry.h>
#include <fmt/format.h>

#include "rayknit/scene/image.h"
#include "support/files.h"
#include "support/raw_bytes.h"

namespace rayknit {

template <class T>
std::string encode_stored_lzfse(const Image<T>& image) {
  const auto size = static_cast<std::uint32_t>(image.pixels() * sizeof(T));
  return "bvx-" + to_raw_bytes(size) + std::string(reinterpret_cast<const char*>(image.values.data()), size) + "bvx$";
}

/// Returns an OpenEXR file with the one uncompressed channel R.
inline std::string encode_uncompressed_exr(const Image<float>& image) {
  std::string file = to_raw_bytes(20000630, 2);
  const auto add_attribute = [&](std::string_view name, std::string_view type, const std::string& value) {
    file += fmt::format("{1}{0}{2}{0}{3}{4}", '\0', name, type, to_raw_bytes(static_cast<int>(value.size())), value);
  };
  add_attribute("channels", "chlist", to_raw_bytes('R', '\0', 2, 0, 1, 1, '\0'));
  add_attribute("compression", "compression", to_raw_bytes('\0'));
  for (const char* name : {"dataWindow", "displayWindow"})
    add_attribute(name, "box2i", to_raw_bytes(0, 0, image.width - 1, image.height - 1));
  add_attribute("lineOrder", "lineOrder", to_raw_bytes('\0'));
  for (const char* name : {"pixelAspectRatio", "screenWindowWidth"}) add_attribute(name, "float", to_raw_bytes(1.f));
  add_attribute("screenWindowCenter", "v2f", to_raw_bytes(0.f, 0.f));
  file += '\0';
  const int row_bytes = 4 * image.width;
  const std::uint64_t first_row_offset = file.size() + 8 * image.height;
  for (int y = 0; y < image.height; ++y) file += to_raw_bytes(first_row_offset + y * (8 + row_bytes));
  for (int y = 0; y < image.height; ++y)
    file += to_raw_bytes(y, row_bytes) + std::string(reinterpret_cast<const char*>(&image.at(0, y)), row_bytes);
  return file;
}

/// `options` are libarchive's.
inline void write_zip_of_directory(const Path& directory, const Path& path, const std::string& prefix,
                                   const char* options) {
  const std::unique_ptr<archive, int (*)(archive*)> writer(archive_write_new(), archive_write_free);
  archive_write_set_format_zip(writer.get());
  ASSERT_EQ(archive_write_set_options(writer.get(), options), ARCHIVE_OK);
  ASSERT_EQ(archive_write_open_filename(writer.get(), path.c_str()), ARCHIVE_OK);
  for (const auto& [name, bytes] : read_directory_files(directory)) {
    const std::unique_ptr<archive_entry, void (*)(archive_entry*)> entry(archive_entry_new(), archive_entry_free);
    archive_entry_set_pathname(entry.get(), (prefix + name).c_str());
    archive_entry_set_filetype(entry.get(), AE_IFREG);
    archive_entry_set_size(entry.get(), std::ssize(bytes));
    archive_write_header(writer.get(), entry.get());
    archive_write_data(writer.get(), bytes.data(), bytes.size());
  }
}

inline std::string decode_hex_bytes(std::string_view hex) {
  std::string bytes;
  for (std::size_t i = 0; i < hex.size(); i += 2)
    bytes += static_cast<char>(std::stoi(std::string(hex.substr(i, 2)), nullptr, 16));
  return bytes;
}

inline std::string make_lzfse_sample_bytes(int byte_count) {
  std::string bytes;
  for (int i = 0; i < byte_count; ++i)
    bytes += static_cast<char>(i % 1000 < 700 ? i * i / 7 % 23 + i / 500 % 3 * 40 : 0);
  return bytes;
}

/// The reference encoder's output for the first 600 and 6000 values of make_lzfse_sample_bytes(), in hexadecimal.
inline constexpr std::pair<int, std::string_view> lzfse_samples[] = {
    {600,
     "6276786e5802000016010000e0400000000102030507090b0e11140105090d1200050b1100060d14040c14050d160811040e010b160a"
     "150a160b000d031007150c03120a02120b04140e0802140f0a050114100d0a0704020015141312110001eb12131415000204070a0d10"
     "0052e0050a0f1402080e14040b12020a12030c150710030d002051e006010e041108160d05140c04140d0600110b0500120d090052ea"
     "110e0b09070503020100080138a1f0fff027e0543a282d3339282e353c2c343c2d353e30392c3629333e323d323e3328352b382f3d34"
     "2b3a322a3a332c3c36302a3c37322d293c3835322f2c2a283d3c3b3a393939393a3b3c3d282a2c2f3235383c292d32373c2a30363c2c"
     "333a2a323a2b343d2f382b35060000000000000062767824"},
    {6000,
     "6276783270170000d8010016001c00400724b0800f4c0060be0000003c10e0058fc01900018000eb22406003009087e0e6e253000000"
     "007e00e051000000fe830bf801000000000000e04bb8bcbcba3c1f571717979717e757e3e2fc72bc013717000000001c5f5e5e5d9e8f"
     "ab8b8bcbcb8bf3ab71717e39de809b0b000000009e80cbcbabcbf3717571717979717e352ece2fc71b70730100000000000000000000"
     "00000000000000000000000000000000000000000000000000000000000033333333338661b4dddfdf144e417974b26585313441e9d6"
     "2a655cac97647a3a4e93c9aa634a3a4625a56e57c10fd3a26419947690f71acbf97caa2cb4b5fcdc93beee4c586c7856cec57d7db229"
     "d539bf5c5a2d76fa45198165655946e3c06d97b122fc4bdf563563aefbf220a4d13d2dceddefeac9f999b9a75c6a5f9d82c90b4724ca"
     "6544365abc19120f4c7b953432ae5252d46a1c0f4ff9cda2aafe500cb3d55e388f984daf87043f5826744cc11f128b5d2b202c15e804"
     "b85953fe201fd6b47296fe2bd0bce9f86f3e9188182c2f6391cb96680e60867d20fabcd4986209a9e04e8ba38ead9659a4103c523558"
     "9b7969f2079678ec7af0cff8eeeabb8c898c493c1b5b8c6e59befb7dca2d1f4d044d5487a7b205fea443c82d0506f2daf7a05c08d89a"
     "2584d4fc186b847fd120a1efe48aff90fec122a964a726181c2a6d4669e31f6ea2800f032bbb7064bba867966931d4d80ea008f2c3f5"
     "bc1e000000000000000000c0ec320479c125abb1029917c390965db64a2b8079300c69d965abb4029807c390960d77a269b4be4bf364"
     "1092e2065048ed31d07c0b2f85d8899a5258de40882bab4362767824"}};

}  // namespace rayknit
