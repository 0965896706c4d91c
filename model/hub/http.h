// One HTTP request, through libcurl. Honours the proxy variables, CURL_CA_BUNDLE and SSL_CERT_FILE.
#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <optional>
#include <string>
#include <string_view>

namespace baton {

struct HttpResponse {
  int64_t status = 0;
  // By lower-case name, merged over a redirect chain; a later response's value takes precedence.
  std::map<std::string, std::string> headers;
  std::optional<int64_t> retry_after_seconds;  // From Retry-After, which may also hold a date.
};

using HttpSink = std::function<void(std::string_view bytes)>;

// Sends a GET, or a HEAD if `sink` is empty. If the request succeeds, `sink` receives the body from
// byte `start_offset` on, whether or not the server supports range requests; status 206 is reported
// as 200. Follows redirects, but sends `token` only to the host and port of `url`. Throws a
// UserError with libcurl's message if the response is incomplete, and rethrows what `sink` throws.
HttpResponse SendHttpRequest(const std::string& url, const std::string& token,
                             const HttpSink& sink = {}, int64_t start_offset = 0);

// Percent-encodes `text`, except for slashes.
std::string EscapeUrlPath(std::string_view text);

}  // namespace baton
