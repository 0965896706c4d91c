#include "base/digest.h"

#include <openssl/evp.h>

#include <array>
#include <span>

#include "base/logging.h"

namespace baton {

Digest::Digest(const char* algorithm) : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  CHECK_EQ(EVP_DigestInit_ex(context_.get(), EVP_get_digestbyname(algorithm), nullptr), 1)
      << "OpenSSL does not provide the digest " << algorithm;
}

Digest& Digest::Update(std::string_view bytes) {
  EVP_DigestUpdate(context_.get(), bytes.data(), bytes.size());
  return *this;
}

std::string Digest::FinalizeHex() {
  std::array<unsigned char, EVP_MAX_MD_SIZE> bytes{};
  unsigned size = 0;
  EVP_DigestFinal_ex(context_.get(), bytes.data(), &size);
  std::string hex;
  constexpr std::string_view kDigits = "0123456789abcdef";
  hex.reserve(2 * size);
  for (const unsigned byte : std::span(bytes).first(size)) {
    hex += kDigits[byte >> 4];
    hex += kDigits[byte & 15];
  }
  return hex;
}

}  // namespace baton
