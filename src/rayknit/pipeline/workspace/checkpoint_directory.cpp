#include "rayknit/pipeline/workspace/checkpoint_directory.h"

#include "rayknit/io/file/directory_listing.h"

namespace rayknit::pipeline {
namespace {

constexpr std::string_view fingerprint_name = "fingerprint", blob_directory_name = "blobs";

}  // namespace

CheckpointDirectory::CheckpointDirectory(const Communicator& communicator, const Path& output_directory,
                                         const std::string& name)
    : communicator_(communicator),
      path_(output_directory / ".rayknit-work" / name),
      blob_store_(std::make_shared<io::DirectoryBlobStore>(path_ / blob_directory_name)) {}

void CheckpointDirectory::open(const Fingerprint& fingerprint) {
  require_equal_on_all_ranks(communicator_, fingerprint);
  std::array<double, 1> is_resumed = {0};
  if (communicator_.is_root()) {
    const Path path = path_ / fingerprint_name;
    if (exists(path) && read_file(path) == fingerprint.to_string() &&
        (!exists(path_ / blob_directory_name) || blob_store_->is_intact())) {
      is_resumed[0] = 1;
    } else {
      clear();
      write_file(path, fingerprint.to_string());
    }
  }
  communicator_.barrier();
  communicator_.all_reduce_sum(is_resumed);
  is_resumed_ = is_resumed[0] > 0;
  is_open_ = true;
}

void CheckpointDirectory::clear() {
  // Without the fingerprint, what a kill leaves of the rest is never resumed.
  remove(path_ / fingerprint_name);
  blob_store_->clear();
  // The name is a prefix, since release 0.1 appended the fingerprint to it.
  for (const Path& path : io::DirectoryListing(path_.parent_path()).list_matching(path_.filename().string(), {""}))
    remove_all(path);
  std::error_code holds_other_work;
  remove(path_.parent_path(), holds_other_work);
}

}  // namespace rayknit::pipeline
