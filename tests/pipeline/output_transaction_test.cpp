#include "rayknit/pipeline/workspace/output_transaction.h"

#include "rayknit/io/file/parallel_removal.h"
#include "support/devices.h"
#include "support/files.h"

namespace rayknit::pipeline {
namespace {

using testing::ElementsAre;
using testing::IsEmpty;
using testing::Pair;

TEST(WorkDirectory, IsRemovedWithoutFollowingLinks) {
  const TemporaryDirectory directory;
  for (const char* name : {"work/fingerprint", "work/blobs/a/0", "work/blobs/b/1", "user/file"})
    write_file(directory / name, "text");
  create_directory_symlink(directory / "user", directory / "work/blobs/link");
  create_directory_symlink(directory / "user", directory / "link");
  for (const char* name : {"work", "link", "absent"}) io::remove_directory_tree(get_host_threads(), directory / name);
  EXPECT_FALSE(exists(directory / "work"));
  EXPECT_TRUE(exists(directory / "link/file"));
}

class Transaction : public testing::Test {
 protected:
  using Files = std::map<std::string, std::string>;

  /// Declares and stages `files` as all results of `owner`.
  static void stage_files(OutputTransaction& transaction, const Files& files, const std::string& owner = "stage") {
    transaction.invalidate(owner);
    for (const auto& [name, text] : files) {
      transaction.declare(owner, std::array{Path(name)});
      write_file(transaction.get_staging_directory() / name, text);
    }
  }

  void commit_files(const Files& files, const std::string& owner = "stage") const {
    OutputTransaction transaction(get_host_threads(), output, {.name = "test"});
    stage_files(transaction, files, owner);
    transaction.commit();
  }

  [[nodiscard]] Files read_results() const {
    Files files = read_directory_files(output);
    std::erase_if(files, [](const auto& file) { return file.first.starts_with(".rayknit"); });
    return files;
  }

  /// Leaves the state of a process that was killed after it had replaced the file a, and before b.
  void interrupt_commit() const {
    commit_files({{"a", "old a"}, {"b", "old b"}, {"c", "old c"}});
    const Path staging_directory = get_staged_output_directory(output / ".rayknit-killed");
    const auto get_signature = [](const Path& path) { return get_file_signature(path).value(); };
    Manifest journal = {{".rayknit-killed", {"work-directory"}}, {"c", {"remove", get_signature(output / "c")}}};
    Manifest manifest;
    for (const std::string name : {"a", "b"}) {
      write_file(staging_directory / name, "the new " + name);
      journal[name] = {"install", get_signature(output / name)};
      manifest[name] = {"stage", get_signature(staging_directory / name)};
    }
    write_file(output / ".rayknit-killed" / manifest_name, format_manifest(manifest));
    write_file(output / ".rayknit-commit", format_manifest(journal));
    rename(staging_directory / "a", output / "a");
  }

  TemporaryDirectory directory;
  Path output = directory / "new/output";
};

TEST_F(Transaction, LeavesNothingWithoutACommit) {
  {
    OutputTransaction transaction(get_host_threads(), output, {.name = "test"});
    stage_files(transaction, {{"a/b", "new"}});
  }
  EXPECT_FALSE(exists(directory / "new"));
}

TEST_F(Transaction, ReplacesAndRemovesItsOwnFilesUnderAnyName) {
  const std::string unusual_name = "a \"b\"\\\n\xFF";
  commit_files({{unusual_name, "old"}, {"stale/file", "old"}});
  commit_files({{unusual_name, "newer"}});
  EXPECT_THAT(read_results(), ElementsAre(Pair(unusual_name, "newer")));
  EXPECT_FALSE(exists(output / "stale"));
}

TEST_F(Transaction, ChecksAgainForFilesThatAppearDuringTheWork) {
  OutputTransaction transaction(get_host_threads(), output, {.name = "test"});
  stage_files(transaction, {{"a", "new"}, {"b", "new"}});
  write_file(output / "b", "user data");
  EXPECT_THAT([&] { transaction.commit(); }, throws_input_error("b: it was not written by rayknit", "`overwrite`"));
  EXPECT_THAT(read_results(), ElementsAre(Pair("b", "user data")));
}

TEST_F(Transaction, ReplacesAFileThatAPowerLossTruncated) {
  commit_files({{"a", "complete"}});
  const auto mtime = last_write_time(output / "a");
  resize_file(output / "a", 3);
  last_write_time(output / "a", mtime);
  commit_files({{"a", "new"}});
  EXPECT_EQ(read_file(output / "a"), "new");
}

TEST_F(Transaction, DoesNotReplaceTheOutputOfAnotherCommand) {
  commit_files({{"mesh.ply", "old"}});
  EXPECT_THAT([&] { commit_files({{"mesh.ply", "new"}}, "export:mesh.ply"); }, throws_input_error("another command"));
}

TEST_F(Transaction, NeverReplacesADeviceOrADirectory) {
  create_directories(output / "directory");
  create_symlink("/dev/null", output / "device");
  OutputTransaction transaction(get_host_threads(), output, {.name = "test", .overwrite = true});
  for (const char* name : {"device", "directory"})
    EXPECT_THAT([&] { transaction.declare("stage", std::array{Path(name)}); }, throws_input_error("it is a ", name));
}

TEST_F(Transaction, TwoInOneDirectoryKeepEachOthersRecords) {
  OutputTransaction first(get_host_threads(), output, {.name = "first"});
  stage_files(first, {{"a", "old"}}, "export:a");
  commit_files({{"b", "old"}}, "export:b");
  first.commit();
  EXPECT_THAT(read_manifest(output), ElementsAre(testing::Key("a"), testing::Key("b")));
}

TEST_F(Transaction, ManifestCannotNameAFileOutsideTheDirectory) {
  write_file(directory / "outside", "user data");
  const FileRecord record{"stage", get_file_signature(directory / "outside").value()};
  write_file(output / manifest_name, format_manifest({{"../../outside", record}, {directory / "outside", record}}));
  EXPECT_THAT(read_manifest(output), IsEmpty());
}

TEST_F(Transaction, NextOneCompletesAnInterruptedCommit) {
  interrupt_commit();
  const OutputTransaction transaction(get_host_threads(), output, {.name = "another"});
  EXPECT_THAT(read_results(), ElementsAre(Pair("a", "the new a"), Pair("b", "the new b")));
  EXPECT_EQ(transaction.find_conflict("stage", "b"), std::nullopt);
}

TEST_F(Transaction, CompletingACommitKeepsEditsMadeSinceTheInterruption) {
  interrupt_commit();
  for (const char* name : {"b", "c"}) write_file(output / name, "user data");
  complete_interrupted_commit(get_host_threads(), output);
  EXPECT_THAT(read_results(), ElementsAre(Pair("a", "the new a"), Pair("b", "user data"), Pair("c", "user data")));
}

}  // namespace
}  // namespace rayknit::pipeline
