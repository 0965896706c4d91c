#include "model/hub/hub_repository.h"

#include <strings.h>
#include <sys/file.h>

#include <algorithm>
#include <cerrno>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <format>
#include <fstream>
#include <memory>
#include <nlohmann/json.hpp>
#include <thread>
#include <utility>

#include "base/digest.h"
#include "base/environment.h"
#include "base/error.h"
#include "base/files.h"
#include "base/logging.h"
#include "base/paths.h"
#include "model/formats/header_json.h"
#include "model/formats/tensor_view.h"

namespace baton {
namespace fs = std::filesystem;
namespace {

constexpr size_t kSha1Digits = 40;
constexpr size_t kSha256Digits = 64;
constexpr int kMaxAttempts = 6;
// The hub's rate limit has a window of five minutes.
constexpr int64_t kMaxRetrySeconds = 330;

std::string GetEnvOrDefault(const char* name, const std::string& default_value) {
  const std::string value = GetEnvironmentVariable(name);
  return value.empty() ? default_value : value;
}

fs::path GetDirectoryFromEnv(const char* name, const fs::path& default_value) {
  const std::string value = GetEnvOrDefault(name, default_value);
  return value.starts_with("~/") ? GetEnvironmentVariable("HOME") + value.substr(1) : value;
}

fs::path GetHfHome() {
  return GetDirectoryFromEnv("HF_HOME", GetUserCacheDirectory() / "huggingface");
}

// Returns "" if the file is missing or empty.
std::string ReadFirstWord(const fs::path& path) {
  std::string word;
  std::ifstream(path) >> word;
  return word;
}

// Strict, because hashes from the server become file names.
bool IsHash(std::string_view text) {
  return (text.size() == kSha1Digits || text.size() == kSha256Digits) &&
         text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

// Returns a header's value without quotes. For a large file the hub redirects to a storage server,
// and reports the file's own hash and size as X-Linked-* headers.
std::string GetFileHeader(HttpResponse& response, const char* linked_name,
                          const char* fallback_name) {
  std::string value =
      response.headers[response.headers.contains(linked_name) ? linked_name : fallback_name];
  std::erase(value, '"');
  return value.starts_with("W/") ? value.substr(2) : value;
}

fs::path CreateParentDirectories(fs::path path) {
  fs::create_directories(path.parent_path());
  return path;
}

// Blocks on the lock that huggingface_hub also uses. On a file system without locks, concurrent
// processes only duplicate the download.
std::unique_ptr<FILE, int (*)(FILE*)> AcquireFileLock(const fs::path& path) {
  std::unique_ptr<FILE, int (*)(FILE*)> file(std::fopen(path.c_str(), "ae"), std::fclose);
  if (file) flock(fileno(file.get()), LOCK_EX);
  return file;
}

// Returns a digest of the algorithm of `hash`: SHA-256 for a large file, or a Git blob's SHA-1.
Digest MakeDigest(const std::string& hash, int64_t size_bytes) {
  Digest digest(hash.size() == kSha256Digits ? "SHA256" : "SHA1");
  if (hash.size() == kSha1Digits) digest.Update(std::format("blob {}{}", size_bytes, '\0'));
  return digest;
}

// Returns the number of bytes read, which is zero for a missing file.
int64_t AddFileToDigest(Digest& digest, const fs::path& path,
                        const std::function<void(int64_t)>& progress) {
  std::ifstream file(path, std::ios::binary);
  std::string buffer(1 << 20, '\0');
  int64_t done_bytes = 0;
  while (file.read(buffer.data(), std::ssize(buffer)).gcount() > 0) {
    digest.Update({buffer.data(), static_cast<size_t>(file.gcount())});
    done_bytes += file.gcount();
    progress(done_bytes);
  }
  return done_bytes;
}

constexpr std::string_view kDatasetPrefix = "datasets/";

}  // namespace

bool IsHubOffline() {
  const std::string value = GetEnvironmentVariable("HF_HUB_OFFLINE");
  return std::ranges::any_of(
      std::initializer_list<const char*>{"1", "on", "yes", "true"},
      [&](const char* true_value) { return strcasecmp(value.c_str(), true_value) == 0; });
}

HubRepository::HubRepository(std::string name, DownloadProgress progress, bool verify_cached)
    : name_(std::move(name)), progress_(std::move(progress)), verify_cached_(verify_cached) {
  std::string directory_name = name_.starts_with(kDatasetPrefix) ? name_ : "models/" + name_;
  for (size_t slash = 0; (slash = directory_name.find('/')) != std::string::npos;)
    directory_name.replace(slash, 1, "--");
  directory_ = GetDirectoryFromEnv("HF_HUB_CACHE", GetHfHome() / "hub") / directory_name;
  commit_ = ReadFirstWord(directory_ / "refs/main");
  if (!IsHash(commit_)) commit_.clear();
}

bool HubRepository::IsCached(const std::string& file) const {
  return !commit_.empty() && fs::exists(GetSnapshotDirectory() / file);
}

bool HubRepository::IsKnownAbsent(const std::string& file) const {
  return !commit_.empty() && fs::exists(directory_ / ".no_exist" / commit_ / file);
}

bool HubRepository::FetchFile(const std::string& file) {
  if (verify_cached_) RemoveIfCorrupt(file);
  if (IsCached(file)) return true;
  if (IsHubOffline() || IsKnownAbsent(file)) return false;

  HttpResponse head_response = SendRequest(GetUrlPath(file), {});
  if (head_response.status == 404) {
    is_endpoint_confirmed_ |= !commit_.empty() && head_response.headers["x-repo-commit"] == commit_;
    unrecorded_missing_files_.push_back(file);
    RecordMissingFiles();
    return false;
  }
  const bool is_first_file = commit_.empty();
  if (is_first_file) commit_ = head_response.headers["x-repo-commit"];
  const std::string hash = GetFileHeader(head_response, "x-linked-etag", "etag");
  const std::string size_bytes = GetFileHeader(head_response, "x-linked-size", "content-length");
  if (!IsHash(commit_) || !IsHash(hash) || size_bytes.empty()) {
    throw UserError("the hub gave no commit, hash or size for {}; check HF_ENDPOINT", file);
  }
  is_endpoint_confirmed_ = true;
  RecordMissingFiles();

  const auto lock = AcquireFileLock(CreateParentDirectories(
      directory_.parent_path() / ".locks" / directory_.filename() / (hash + ".lock")));
  const fs::path blob = directory_ / "blobs" / hash;
  ThrowIfDanglingSymlink(blob);
  if (!fs::exists(blob)) DownloadFile(file, hash, std::strtoll(size_bytes.c_str(), nullptr, 10));
  const fs::path link = CreateParentDirectories(GetSnapshotDirectory() / file);
  std::error_code error;
  fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
  if (error && error != std::errc::file_exists) throw fs::filesystem_error("", link, error);
  ThrowIfDanglingSymlink(link);
  if (is_first_file) WriteMainReference();
  return true;
}

void HubRepository::WriteMainReference() const {
  const fs::path reference = CreateParentDirectories(directory_ / "refs/main");
  ThrowIfDanglingSymlink(reference);
  if (!IsHash(ReadFirstWord(reference))) WriteFileAtomically(reference, commit_);
}

void HubRepository::RecordMissingFiles() {
  if (!is_endpoint_confirmed_) return;
  for (const std::string& file : std::exchange(unrecorded_missing_files_, {}))
    std::ofstream(CreateParentDirectories(directory_ / ".no_exist" / commit_ / file));
}

std::vector<std::string> HubRepository::ListFiles() {
  std::vector<std::string> files;
  // A commit's listing never changes, so it is cached. Offline, it reveals which files are missing.
  const fs::path listing_path = directory_ / ".files" / commit_;
  const bool is_listing_cached = !commit_.empty() && fs::exists(listing_path);
  if (IsHubOffline() && !is_listing_cached) {
    if (commit_.empty()) throw UserError("HF_HUB_OFFLINE is set, and the cache doesn't have it");
    for (const auto& entry : fs::recursive_directory_iterator(GetSnapshotDirectory())) {
      if (entry.is_regular_file())
        files.push_back(entry.path().lexically_relative(GetSnapshotDirectory()));
    }
    return files;
  }
  std::string text = is_listing_cached ? ReadTextFile(listing_path, kMaxHeaderBytes) : "";
  if (!is_listing_cached)
    SendRequest(std::format("api/{}/revision/{}", name_, commit_.empty() ? "main" : commit_),
                [&](std::string_view bytes) {
                  text += bytes;
                  if (std::ssize(text) > kMaxHeaderBytes)
                    throw UserError("its list of files is larger than the limit of {} bytes",
                                    kMaxHeaderBytes);
                });
  const nlohmann::json listing = ParseHeaderJson(text);
  for (const nlohmann::json& sibling : listing.value("siblings", nlohmann::json::array())) {
    const auto name = sibling.find("rfilename");
    const fs::path file =
        name != sibling.end() && name->is_string() ? name->get<std::string>() : "";
    // The names become paths in the cache.
    if (file.empty() || file.is_absolute() || std::ranges::count(file, fs::path("..")) > 0)
      throw UserError("the hub listed a file named '{}'", file.string());
    files.push_back(file);
  }
  if (is_listing_cached) return files;
  if (commit_.empty()) {
    const auto commit = listing.find("sha");
    if (commit == listing.end() || !commit->is_string() || !IsHash(commit->get<std::string>()))
      throw UserError("the hub gave no commit; check HF_ENDPOINT");
    commit_ = *commit;
    fs::create_directories(GetSnapshotDirectory());
    WriteMainReference();
  }
  WriteFileAtomically(CreateParentDirectories(directory_ / ".files" / commit_), text);
  return files;
}

void HubRepository::RemoveIfCorrupt(const std::string& file) const {
  // On a file system without symlinks, huggingface_hub stores the file itself, without its hash.
  if (!IsCached(file) || !fs::is_symlink(GetSnapshotDirectory() / file)) return;
  // Only the first link names the content's hash. A second one names a Xet hash of equal length.
  const fs::path target = fs::read_symlink(GetSnapshotDirectory() / file);
  const std::string hash = target.filename();
  if (!IsHash(hash) || target.parent_path().filename() != "blobs") return;
  const auto size_bytes = static_cast<int64_t>(fs::file_size(GetSnapshotDirectory() / file));
  // Throws if the file is unreadable, which must not count as corruption.
  OpenFile(GetSnapshotDirectory() / file);
  Digest digest = MakeDigest(hash, size_bytes);
  AddFileToDigest(digest, GetSnapshotDirectory() / file, [&](int64_t done_bytes) {
    if (progress_) progress_(file, done_bytes, size_bytes);
  });
  if (digest.FinalizeHex() == hash) return;
  const fs::path blob = directory_ / "blobs" / hash;
  const fs::path marker = directory_ / ".downloaded" / hash;
  if (!fs::exists(marker) || fs::is_symlink(blob)) {
    throw UserError(
        "the cached {} does not have its hash, and Baton did not download it; remove {} and fetch "
        "it again",
        file, blob.string());
  }
  if (IsHubOffline()) {
    throw UserError("the cached {} does not have its hash; fetch it again without HF_HUB_OFFLINE",
                    file);
  }
  fs::remove(marker);
  fs::remove(blob);
}

std::string HubRepository::GetUrlPath(const std::string& file) const {
  return std::format("{}/resolve/{}/{}", name_, commit_.empty() ? "main" : commit_,
                     EscapeUrlPath(file));
}

HttpResponse HubRepository::SendRequestWithRetries(const std::string& url, const HttpSink& sink,
                                                   int64_t start_offset) const {
  const std::string token = GetEnvOrDefault("HF_TOKEN", ReadFirstWord(GetHfHome() / "token"));
  int64_t waited_seconds = 0;
  for (int attempt = 1;; ++attempt) {
    HttpResponse response = SendHttpRequest(url, token, sink, start_offset);
    if (response.status != 429 && response.status < 500) return response;
    if (attempt == kMaxAttempts) {
      throw UserError("HTTP {} on each of {} attempts, which is the limit", response.status,
                      kMaxAttempts);
    }
    const int64_t delay_seconds = response.retry_after_seconds.value_or(1 << (attempt - 1));
    if (delay_seconds > kMaxRetrySeconds - waited_seconds) {
      throw UserError("HTTP {}, and a retry after {} s would exceed the limit of {} s",
                      response.status, delay_seconds, kMaxRetrySeconds);
    }
    for (int64_t second = 0; second < delay_seconds; ++second) {
      // The callback also lets the caller report liveness and notice a stop request.
      if (progress_)
        progress_(std::format("again after HTTP {}", response.status), second, delay_seconds);
      std::this_thread::sleep_for(std::chrono::seconds(1));
    }
    waited_seconds += delay_seconds;
  }
}

HttpResponse HubRepository::SendRequest(const std::string& path, const HttpSink& sink,
                                        int64_t start_offset) const {
  std::string endpoint = GetEnvOrDefault("HF_ENDPOINT", "https://huggingface.co");
  if (endpoint.ends_with('/')) endpoint.pop_back();
  const std::string url = endpoint + "/" + path;
  HttpResponse response;
  try {
    response = SendRequestWithRetries(url, sink, start_offset);
  } catch (const UserError& error) {
    throw UserError(
        "downloading {} failed: {}. Try again, which resumes the download; without a network, copy "
        "it into {} and set HF_HUB_OFFLINE=1, or give its directory",
        url, error.what(), directory_.parent_path().string());
  }
  if (response.status == 401 || response.status == 403) {
    throw UserError(
        "the hub has no such model or data set, or it needs an HF_TOKEN with access (HTTP {})",
        response.status);
  }
  if (response.status != 200 && (sink || response.status != 404)) {
    throw UserError("{} answered HTTP {}; try again later", url, response.status);
  }
  return response;
}

void HubRepository::DownloadFile(const std::string& file, const std::string& hash,
                                 int64_t size_bytes) const {
  VLOG(1) << "downloading " << file << " of " << name_ << ": size_bytes=" << size_bytes;
  const fs::path blob = CreateParentDirectories(directory_ / "blobs" / hash);
  const fs::path incomplete_path = blob.string() + ".baton.incomplete";
  Digest digest = MakeDigest(hash, size_bytes);
  int64_t done_bytes = AddFileToDigest(digest, incomplete_path, [&](int64_t read_bytes) {
    if (progress_ && read_bytes < size_bytes) progress_(file, read_bytes, size_bytes);
  });
  // Not in append mode: where locks don't work, two writers then write the same bytes at the same
  // offsets.
  std::ofstream(incomplete_path, std::ios::app).close();
  std::ofstream out(incomplete_path, std::ios::binary | std::ios::in);
  out.seekp(done_bytes);
  const auto check_written = [&] {
    if (!out) throw fs::filesystem_error("", incomplete_path, {errno, std::generic_category()});
  };
  const auto discard_corrupt_download = [&] {
    fs::remove(incomplete_path);
    return UserError("{} arrived with the wrong size or hash; try again", file);
  };
  const auto write_chunk = [&](std::string_view bytes) {
    done_bytes += std::ssize(bytes);
    if (done_bytes > size_bytes) throw discard_corrupt_download();
    digest.Update(bytes);
    out << bytes;
    check_written();
    if (progress_) progress_(file, done_bytes, size_bytes);
  };
  if (done_bytes < size_bytes) SendRequest(GetUrlPath(file), write_chunk, done_bytes);
  out.close();
  check_written();
  if (done_bytes != size_bytes || digest.FinalizeHex() != hash) throw discard_corrupt_download();
  if (fs::exists(blob)) return;
  SyncToDisk(incomplete_path);
  fs::rename(incomplete_path, blob);
  std::ofstream(CreateParentDirectories(directory_ / ".downloaded" / hash)).close();
}

}  // namespace baton
