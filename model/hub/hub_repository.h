// One model or data set on the Hugging Face hub, and its directory in the cache that Python's
// libraries use:
//   blobs/HASH                the bytes, or Python's link to CACHE/blobs/XX/XET_HASH
//   snapshots/COMMIT/FILE     a link to blobs/HASH
//   .no_exist/COMMIT/FILE     marks a file that the commit lacks
//   refs/main                 the commit in use
// Baton adds these, and removes or replaces nothing but them and the blobs that they mark:
//   blobs/HASH.baton.incomplete   a download that a later one resumes
//   .downloaded/HASH              marks a blob that Baton downloaded
//   .files/COMMIT                 the hub's list of the commit's files
// Once a commit is in the cache, further files come from it too, so that versions never mix.
#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "model/hub/http.h"
#include "model/hub/hub.h"

namespace baton {

// Returns true if HF_HUB_OFFLINE forbids requests.
bool IsHubOffline();

class HubRepository {
 public:
  // `name` is "owner/model", or "datasets/owner/name". With `verify_cached`, FetchFile() checks the
  // hash of a cached file too.
  HubRepository(std::string name, DownloadProgress progress, bool verify_cached);

  // Valid once a file has been fetched or cached.
  std::filesystem::path GetSnapshotDirectory() const { return directory_ / "snapshots" / commit_; }
  bool IsCached(const std::string& file) const;
  // Returns true if the cache records that the commit has no such file.
  bool IsKnownAbsent(const std::string& file) const;

  // Downloads `file` unless it is cached. Returns false if the repository has no such file or, when
  // offline, if the cache has none. Its UserErrors give the cause but not the model's name.
  bool FetchFile(const std::string& file);

  // Returns the paths of a dataset's files. When offline and without a cached listing, returns
  // those of the cached files.
  std::vector<std::string> ListFiles();

 private:
  // Removes a cached file on a hash mismatch. Throws a UserError instead if Baton did not download
  // it, or is offline.
  void RemoveIfCorrupt(const std::string& file) const;
  // Writes commit_ to refs/main, unless that names a commit already.
  void WriteMainReference() const;
  // Repeats a request that gets HTTP 429 or 5xx, within limits on the attempts and the delay.
  HttpResponse SendRequestWithRetries(const std::string& url, const HttpSink& sink,
                                      int64_t start_offset) const;
  // `path` is relative to HF_ENDPOINT. Throws a UserError unless the status is 200, or 404 for
  // HEAD.
  HttpResponse SendRequest(const std::string& path, const HttpSink& sink,
                           int64_t start_offset = 0) const;
  std::string GetUrlPath(const std::string& file) const;
  // Downloads `file` to blobs/`hash`, resuming an incomplete download, and verifies it.
  void DownloadFile(const std::string& file, const std::string& hash, int64_t size_bytes) const;
  // Writes the .no_exist markers. A wrong HF_ENDPOINT returns 404 for every file, so they are
  // deferred until a response confirms that the endpoint serves this repository.
  void RecordMissingFiles();

  std::string name_;
  DownloadProgress progress_;
  bool verify_cached_;
  std::filesystem::path directory_;
  std::string commit_;  // Empty until it is known.
  bool is_endpoint_confirmed_ = false;
  std::vector<std::string> unrecorded_missing_files_;
};

}  // namespace baton
