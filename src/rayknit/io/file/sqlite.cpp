#include "rayknit/io/file/sqlite.h"

#include <fmt/format.h>
#include <sqlite3.h>

#include "rayknit/core/error.h"
#include "rayknit/io/file/file_error.h"

namespace rayknit::io {

SqliteConnection::SqliteConnection(const Path& path, SqliteMode mode) : path_(path), handle_(nullptr, sqlite3_close) {
  std::error_code error;
  const auto file_status = status(path, error);
  if (path.empty()) throw InputError("the path of the database is empty");
  if (exists(file_status) && !is_regular_file(file_status)) throw_file_error(path, "it is not a regular file");
  if (!exists(file_status) && mode != SqliteMode::create) throw_file_error(path, "the database does not exist");
  // An absolute path cannot be mistaken for a URI or for :memory:.
  const Path absolute_path = absolute(path);
  if (mode == SqliteMode::create) create_directories(absolute_path.parent_path(), error);
  // A reader also asks for write access, which SQLite drops if the file denies it. Only a writer rolls back the journal
  // of an interrupted run, and removes the write-ahead log when it closes.
  sqlite3* handle = nullptr;
  const int result =
      sqlite3_open_v2(absolute_path.c_str(), &handle,
                      SQLITE_OPEN_READWRITE | (mode == SqliteMode::create ? SQLITE_OPEN_CREATE : 0), nullptr);
  handle_.reset(handle);
  check_status(result);
  constexpr int lock_timeout_ms = 10'000;
  sqlite3_busy_timeout(handle, lock_timeout_ms);
  execute(mode == SqliteMode::read ? "PRAGMA query_only = ON" : "PRAGMA synchronous = OFF");
}

void SqliteConnection::check_status(int status) const {
  if (status == SQLITE_OK) return;
  const char* cause = handle_ ? sqlite3_errmsg(handle_.get()) : sqlite3_errstr(status);
  if (status == SQLITE_FULL || status == SQLITE_IOERR) throw Error(fmt::format("{}: {}", path_.string(), cause));
  // SQLite allocates the size that a row states before it validates that size.
  if (status == SQLITE_NOMEM) throw_file_error(path_, "a row does not fit in memory; the database may be corrupt");
  throw_file_error(path_, cause);
}

void SqliteConnection::execute(const std::string& sql) const {
  check_status(sqlite3_exec(handle_.get(), sql.c_str(), nullptr, nullptr, nullptr));
}

bool SqliteConnection::has_column(std::string_view table, std::string_view column) const {
  return SqliteStatement(*this, "SELECT 1 FROM pragma_table_info(?) WHERE name = ?", table, column).step();
}

std::int64_t SqliteConnection::get_last_row_id() const { return sqlite3_last_insert_rowid(handle_.get()); }

SqliteStatement::SqliteStatement(const SqliteConnection& connection, Unbound statement)
    : connection_(connection), handle_(nullptr, sqlite3_finalize) {
  sqlite3_stmt* handle = nullptr;
  connection.check_status(sqlite3_prepare_v2(connection.handle_.get(), statement.sql.data(),
                                             static_cast<int>(statement.sql.size()), &handle, nullptr));
  handle_.reset(handle);
}

void SqliteStatement::bind(int index, std::int64_t value) {
  connection_.check_status(sqlite3_bind_int64(handle_.get(), index, value));
}

void SqliteStatement::bind(int index, std::string_view text) {
  connection_.check_status(
      sqlite3_bind_text64(handle_.get(), index, text.data(), text.size(), SQLITE_TRANSIENT, SQLITE_UTF8));
}

void SqliteStatement::bind(int index, Blob blob) {
  if (blob.empty()) return;
  connection_.check_status(sqlite3_bind_blob64(handle_.get(), index, blob.data(), blob.size(), SQLITE_TRANSIENT));
}

bool SqliteStatement::step() {
  const int status = sqlite3_step(handle_.get());
  if (status != SQLITE_ROW && status != SQLITE_DONE) connection_.check_status(status);
  return status == SQLITE_ROW;
}

std::int64_t SqliteStatement::get_integer(int column) const { return sqlite3_column_int64(handle_.get(), column); }

std::optional<double> SqliteStatement::get_real(int column) const {
  if (sqlite3_column_type(handle_.get(), column) == SQLITE_NULL) return std::nullopt;
  return sqlite3_column_double(handle_.get(), column);
}

std::string_view SqliteStatement::get_text(int column) const {
  const Blob bytes = get_blob(column);
  return {reinterpret_cast<const char*>(bytes.data()), bytes.size()};
}

SqliteStatement::Blob SqliteStatement::get_blob(int column) const {
  const auto* data = static_cast<const std::byte*>(sqlite3_column_blob(handle_.get(), column));
  return {data, static_cast<std::size_t>(sqlite3_column_bytes(handle_.get(), column))};
}

SqliteTransaction::SqliteTransaction(const SqliteConnection& connection) : connection_(connection) {
  connection.execute("BEGIN IMMEDIATE");
}

SqliteTransaction::~SqliteTransaction() {
  // If this fails, SQLite has already rolled back, or does so when the connection closes.
  if (!is_committed_) sqlite3_exec(connection_.handle_.get(), "ROLLBACK", nullptr, nullptr, nullptr);
}

void SqliteTransaction::commit() {
  connection_.execute("COMMIT");
  is_committed_ = true;
}

}  // namespace rayknit::io
