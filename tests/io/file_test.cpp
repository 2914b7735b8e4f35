#include <sys/stat.h>
#include <unistd.h>

#include <future>

#include "rayknit/io/file/directory_lock.h"
#include "rayknit/io/file/output_file.h"
#include "support/files.h"

namespace rayknit {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;
using testing::Pair;

void write_text(const io::OutputFile& file, std::string_view text) { file.write_at(0, std::as_bytes(std::span(text))); }

TEST(DirectoryLock, WaitsUntilThePreviousOwnerReleasesIt) {
  const TemporaryDirectory directory;
  std::optional<io::DirectoryLock> first_lock(std::in_place, directory / "out");
  auto second_lock = std::async(std::launch::async, [&] { const io::DirectoryLock lock(directory / "out"); });
  EXPECT_EQ(second_lock.wait_for(std::chrono::milliseconds(200)), std::future_status::timeout);
  first_lock.reset();
  EXPECT_NO_THROW(second_lock.get());
}

TEST(OutputFile, AppearsOnlyWhenCommitted) {
  const TemporaryDirectory directory;
  write_file(directory / "new/file", "old");
  write_text(io::OutputFile(directory / "new/file"), "uncommitted");
  EXPECT_THAT(read_directory_files(directory.path()), ElementsAre(Pair("new/file", "old")));
}

TEST(OutputFile, ErrorNamesThePath) {
  const TemporaryDirectory directory;
  write_file(directory / "file", "");
  EXPECT_THAT([&] { write_file(directory / "file/inside", ""); },
              testing::ThrowsMessage<Error>(HasSubstr("file/inside: cannot write it")));
}

TEST(OutputFile, DoesNotReplaceAFifo) {
  const TemporaryDirectory directory;
  const Path path = directory / "output";
  io::OutputFile opened_before_the_fifo(path);
  ASSERT_EQ(mkfifo(path.c_str(), 0600), 0);
  EXPECT_THAT([&] { opened_before_the_fifo.commit(); }, throws_input_error("output: it is a FIFO"));
  EXPECT_THAT([&] { const io::OutputFile file(path); }, throws_input_error("output: it is a FIFO"));
  EXPECT_TRUE(is_fifo(path));
}

TEST(OutputFile, DoesNotReplaceALinkToADevice) {
  const TemporaryDirectory directory;
  create_symlink("/dev/null", directory / "output");
  EXPECT_THAT([&] { write_file(directory / "output", "text"); }, throws_input_error("character device"));
  EXPECT_TRUE(is_symlink(directory / "output"));
}

class OutputFileGroupTest : public testing::Test {
 protected:
  OutputFileGroupTest() {
    for (const char* name : {"replaced", "removed", "unrelated"}) write_file(directory / name, "old");
  }

  void add_changes(io::OutputFileGroup& group) const {
    for (const char* name : {"created", "replaced", "last"}) write_text(group.add_file(directory / name), "new");
    for (const char* name : {"removed", "absent"}) group.add_removal(directory / name);
  }

  void expect_unchanged() const {
    EXPECT_THAT(read_directory_files(directory.path()),
                ElementsAre(Pair("removed", "old"), Pair("replaced", "old"), Pair("unrelated", "old")));
  }

  TemporaryDirectory directory;
};

TEST_F(OutputFileGroupTest, CommitAppliesAllChanges) {
  io::OutputFileGroup group;
  add_changes(group);
  group.commit();
  EXPECT_THAT(read_directory_files(directory.path()), ElementsAre(Pair("created", "new"), Pair("last", "new"),
                                                                  Pair("replaced", "new"), Pair("unrelated", "old")));
}

TEST_F(OutputFileGroupTest, AFailedRenameIsRolledBack) {
  {
    io::OutputFileGroup group;
    add_changes(group);
    // Without its temporary file, the last rename fails after all others have succeeded.
    ASSERT_TRUE(remove(directory / ("last." + std::to_string(getpid()) + ".partial")));
    EXPECT_THAT([&] { group.commit(); }, testing::ThrowsMessage<Error>(HasSubstr("last: cannot write it")));
  }
  expect_unchanged();
}

TEST_F(OutputFileGroupTest, DoesNotRemoveAFifo) {
  ASSERT_EQ(mkfifo((directory / "absent").c_str(), 0600), 0);
  {
    io::OutputFileGroup group;
    add_changes(group);
    EXPECT_THAT([&] { group.commit(); }, throws_input_error("absent: it is a FIFO"));
  }
  expect_unchanged();
  EXPECT_TRUE(is_fifo(directory / "absent"));
}

}  // namespace
}  // namespace rayknit
