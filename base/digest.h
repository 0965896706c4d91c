// Cryptographic digests, for cache names and for verifying files.
#pragma once

#include <memory>
#include <string>
#include <string_view>

struct evp_md_ctx_st;

namespace baton {

class Digest {
 public:
  // `algorithm` is an OpenSSL digest name, such as "SHA1".
  explicit Digest(const char* algorithm = "SHA256");

  // Appends `bytes` to the input.
  Digest& Update(std::string_view bytes);
  // Returns the digest in lower-case hexadecimal. The object cannot be used afterwards.
  std::string FinalizeHex();

 private:
  std::unique_ptr<evp_md_ctx_st, void (*)(evp_md_ctx_st*)> context_;
};

}  // namespace baton
