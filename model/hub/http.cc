#include "model/hub/http.h"

#include <curl/curl.h>

#include <algorithm>
#include <array>
#include <cctype>
#include <exception>
#include <format>
#include <memory>

#include "base/environment.h"
#include "base/error.h"
#include "base/logging.h"

namespace baton {
namespace {

constexpr long kConnectTimeoutSeconds = 20;
constexpr long kStallTimeoutSeconds = 300;

struct Transfer {
  CURL* curl;
  const HttpSink& sink;
  size_t bytes_to_skip;          // Applies if the server ignores the range request.
  std::exception_ptr exception;  // An exception must not unwind through libcurl's frames.
};

long GetStatusCode(CURL* curl) {
  long status = 0;
  curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
  return status;
}

// libcurl's write callback. Passes the body of a successful response to the sink, and skips
// bytes_to_skip if the server ignored the Range header (status 200).
size_t HandleBodyChunk(char* bytes, size_t /*element_bytes*/, size_t count, void* context) {
  auto& transfer = *static_cast<Transfer*>(context);
  try {
    const long status = GetStatusCode(transfer.curl);
    const size_t skipped_bytes = status == 200 ? std::min(transfer.bytes_to_skip, count) : 0;
    transfer.bytes_to_skip -= skipped_bytes;
    if (status == 200 || status == 206)
      transfer.sink({bytes + skipped_bytes, count - skipped_bytes});
    return count;
  } catch (...) {
    transfer.exception = std::current_exception();
    return CURL_WRITEFUNC_ERROR;
  }
}

std::map<std::string, std::string> GetHeaders(CURL* curl) {
  long redirect_count = 0;
  curl_easy_getinfo(curl, CURLINFO_REDIRECT_COUNT, &redirect_count);
  std::map<std::string, std::string> headers;
  for (int request = 0; request <= redirect_count; ++request) {
    curl_header* header = nullptr;
    while ((header = curl_easy_nextheader(curl, CURLH_HEADER, request, header)) != nullptr) {
      std::string name = header->name;
      std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
      headers[name] = header->value;
    }
  }
  return headers;
}

}  // namespace

HttpResponse SendHttpRequest(const std::string& url, const std::string& token, const HttpSink& sink,
                             int64_t start_offset) {
  const std::unique_ptr<CURL, void (*)(CURL*)> handle(curl_easy_init(), curl_easy_cleanup);
  CURL* curl = handle.get();
  CHECK(curl != nullptr) << "curl_easy_init failed for " << url;
  Transfer transfer{curl, sink, static_cast<size_t>(start_offset)};
  std::array<char, CURL_ERROR_SIZE> error_buffer{};
  curl_easy_setopt(curl, CURLOPT_URL, url.c_str());
  curl_easy_setopt(curl, CURLOPT_PROTOCOLS_STR, "http,https");
  curl_easy_setopt(curl, CURLOPT_NOBODY, sink ? 0L : 1L);
  curl_easy_setopt(curl, CURLOPT_USERAGENT, "baton");
  curl_easy_setopt(curl, CURLOPT_FOLLOWLOCATION, 1L);
  curl_easy_setopt(curl, CURLOPT_MAXREDIRS, 10L);
  curl_easy_setopt(curl, CURLOPT_NOSIGNAL, 1L);
  curl_easy_setopt(curl, CURLOPT_CONNECTTIMEOUT, kConnectTimeoutSeconds);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_LIMIT, 1L);
  curl_easy_setopt(curl, CURLOPT_LOW_SPEED_TIME, kStallTimeoutSeconds);
  curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, error_buffer.data());
  curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, HandleBodyChunk);
  curl_easy_setopt(curl, CURLOPT_WRITEDATA, &transfer);
  if (start_offset > 0)
    curl_easy_setopt(curl, CURLOPT_RANGE, std::format("{}-", start_offset).c_str());
  if (!token.empty()) {
    curl_easy_setopt(curl, CURLOPT_HTTPAUTH, CURLAUTH_BEARER);
    curl_easy_setopt(curl, CURLOPT_XOAUTH2_BEARER, token.c_str());
  }
  for (const char* variable : {"SSL_CERT_FILE", "CURL_CA_BUNDLE"}) {
    const std::string bundle = GetEnvironmentVariable(variable);
    if (!bundle.empty()) curl_easy_setopt(curl, CURLOPT_CAINFO, bundle.c_str());
  }

  const CURLcode result = curl_easy_perform(curl);
  if (transfer.exception) std::rethrow_exception(transfer.exception);
  if (result != CURLE_OK) {
    throw UserError("{}",
                    error_buffer[0] != '\0' ? error_buffer.data() : curl_easy_strerror(result));
  }
  HttpResponse response{GetStatusCode(curl) == 206 ? 200 : GetStatusCode(curl), GetHeaders(curl)};
  if (response.headers.contains("retry-after")) {
    curl_off_t seconds = 0;
    curl_easy_getinfo(curl, CURLINFO_RETRY_AFTER, &seconds);
    response.retry_after_seconds = std::max<int64_t>(seconds, 0);
  }
  return response;
}

std::string EscapeUrlPath(std::string_view text) {
  const std::unique_ptr<char, void (*)(void*)> escaped(
      curl_easy_escape(nullptr, text.data(), static_cast<int>(text.size())), curl_free);
  std::string path = escaped.get();
  for (size_t offset = 0; (offset = path.find("%2F", offset)) != std::string::npos;)
    path.replace(offset, 3, "/");
  return path;
}

}  // namespace baton
