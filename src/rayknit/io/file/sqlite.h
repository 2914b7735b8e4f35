#pragma once

// The parts of SQLite's interface that the library uses. Every error is an exception that names the file.

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string_view>

#include "rayknit/io/file.h"

struct sqlite3;
struct sqlite3_stmt;

namespace rayknit::io {

enum class SqliteMode {
  read,
  update,
  /// As `update`, and a missing file is created.
  create,
};

class SqliteConnection {
 public:
  /// Throws InputError if the file cannot be opened.
  SqliteConnection(const Path& path, SqliteMode mode);

  [[nodiscard]] const Path& get_path() const { return path_; }
  /// Runs statements that have no parameters.
  void execute(const std::string& sql) const;
  /// Returns false if the table does not exist.
  [[nodiscard]] bool has_column(std::string_view table, std::string_view column) const;
  [[nodiscard]] std::int64_t get_last_row_id() const;

 private:
  friend class SqliteStatement;
  friend class SqliteTransaction;
  /// Throws unless `status` is SQLITE_OK: Error for a failure of the system, and otherwise InputError.
  void check_status(int status) const;

  Path path_;
  std::unique_ptr<sqlite3, int (*)(sqlite3*)> handle_;
};

class SqliteStatement {
 public:
  using Blob = std::span<const std::byte>;

  /// Binds `parameters`, which are integers, strings or blobs, and copies them.
  template <class... Parameters>
  SqliteStatement(const SqliteConnection& connection, std::string_view sql, const Parameters&... parameters)
      : SqliteStatement(connection, Unbound{sql}) {
    [[maybe_unused]] int index = 0;
    (bind(++index, parameters), ...);
  }

  /// Runs the statement up to its next row. Returns false if there is none.
  bool step();

  // These read a column of the current row. A string or a blob is valid until the next step.
  [[nodiscard]] std::int64_t get_integer(int column) const;
  /// Empty for NULL.
  [[nodiscard]] std::optional<double> get_real(int column) const;
  [[nodiscard]] std::string_view get_text(int column) const;
  [[nodiscard]] Blob get_blob(int column) const;

 private:
  struct Unbound {
    std::string_view sql;
  };

  SqliteStatement(const SqliteConnection& connection, Unbound statement);
  void bind(int index, std::int64_t value);
  void bind(int index, std::string_view text);
  /// An empty blob is NULL.
  void bind(int index, Blob blob);

  const SqliteConnection& connection_;
  std::unique_ptr<sqlite3_stmt, int (*)(sqlite3_stmt*)> handle_;
};

/// Makes the changes during its lifetime atomic. They are discarded unless commit() is called.
class SqliteTransaction {
 public:
  explicit SqliteTransaction(const SqliteConnection& connection);
  SqliteTransaction(const SqliteTransaction&) = delete;
  SqliteTransaction& operator=(const SqliteTransaction&) = delete;
  ~SqliteTransaction();

  void commit();

 private:
  const SqliteConnection& connection_;
  bool is_committed_ = false;
};

}  // namespace rayknit::io
