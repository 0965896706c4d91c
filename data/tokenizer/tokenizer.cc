#include "data/tokenizer/tokenizer.h"

#include <stdexcept>
#include <unordered_set>

#include "base/error.h"
#include "data/formats/unicode.h"
#include "data/tokenizer/tokenizer_json.h"

namespace baton {
namespace {

constexpr size_t kBlockBytes = 1 << 16;

}  // namespace

struct Tokenizer::Tables {
  Tables(std::string text, const TokenizerSpec& spec)
      : json(std::move(text)),
        pre_tokenizer(spec.pre_tokenizer),
        added_tokens(spec.pre_tokenizer.added_tokens) {
    const auto set_token_bytes = [&](int32_t id, const std::string& token) {
      if (id >= std::ssize(token_bytes)) token_bytes.resize(id + 1);
      token_bytes[id] = token;
    };
    std::visit(
        [&](const auto& model) {
          for (const auto& [token, id] : model.tokens) set_token_bytes(id, token);
        },
        spec.model);
    for (const AddedToken& token : added_tokens) {
      std::string bytes =
          pre_tokenizer.uses_metaspace() ? ReplaceMetaspaces(token.text) : token.text;
      // The normalizer Prepend applies to the token too, which then matches a space of the text.
      if (spec.pre_tokenizer.prefix_space == PrefixSpace::kNormalizer && token.is_normalized &&
          !token.is_special)
        bytes.insert(0, " ");
      set_token_bytes(token.id, bytes);
      if (token.is_special) special_ids.insert(token.id);
    }
    if (const auto* model = std::get_if<BpeModel>(&spec.model)) {
      encoder.emplace<Bpe>(*model);
      for (char byte = 0; const int32_t id : model->fallback_ids) {
        if (id != BpeModel::kNoToken) set_token_bytes(id, {byte});
        ++byte;
      }
    } else {
      encoder = std::get<WordPiece>(spec.model);
    }
  }

  // Encodes the first `word_count` of `words`.
  std::vector<int32_t> EncodeWords(const PreTokenizedText& words, size_t word_count) const {
    std::vector<int32_t> ids;
    ids.reserve(2 * word_count);
    const bool has_metaspaces = pre_tokenizer.uses_metaspace() && words.text.contains(kMetaspace);
    std::string buffer;
    for (const PreTokenizedText::Word& word : std::span(words.words).first(word_count)) {
      if (word.added_token_id != PreTokenizedText::kNotAddedToken) {
        ids.push_back(word.added_token_id);
        continue;
      }
      std::string_view text = words.GetWordText(word);
      if (word.has_prefix_space || has_metaspaces) {
        buffer = word.has_prefix_space ? " " : "";
        buffer += has_metaspaces ? ReplaceMetaspaces(text) : std::string(text);
        text = buffer;
      }
      std::visit([&](const auto& model) { model.Encode(text, ids); }, encoder);
    }
    return ids;
  }

  std::string json;
  PreTokenizer pre_tokenizer;
  std::variant<WordPiece, Bpe> encoder;
  std::vector<AddedToken> added_tokens;
  std::unordered_set<int32_t> special_ids;
  std::vector<std::string> token_bytes;  // By token id.
};

Tokenizer::Tokenizer(std::string json, std::string_view source, TokenizerDialect dialect)
    : dialect_(dialect) {
  try {
    const TokenizerSpec spec = ParseTokenizerJson(json, source, dialect);
    tables_ = std::make_shared<Tables>(std::move(json), spec);
  } catch (const std::invalid_argument& error) {
    throw UserError(
        "{}: {} is not supported; Baton reads byte-level BPE, SentencePiece BPE and WordPiece. "
        "Remove it, or name another tokenizer.json in data.tokenizer",
        source, error.what());
  }
}

Tokenizer Tokenizer::WithSpecialTokenParsing() const {
  Tokenizer copy = *this;
  copy.parses_special_tokens_ = true;
  return copy;
}

bool Tokenizer::IsSpecial(int32_t id) const { return tables_->special_ids.contains(id); }

std::string Tokenizer::Normalize(std::string_view text) const {
  const std::string normalized = tables_->pre_tokenizer.Normalize(ReplaceInvalidUtf8(text));
  return tables_->pre_tokenizer.uses_metaspace() ? ReplaceMetaspaces(normalized) : normalized;
}

std::vector<int32_t> Tokenizer::Encode(std::string_view text) const {
  return EncodeText(text, /*is_continuation=*/false);
}

std::vector<int32_t> Tokenizer::EncodeContinuation(std::string_view text) const {
  return EncodeText(text, /*is_continuation=*/true);
}

std::vector<int32_t> Tokenizer::EncodeText(std::string_view text, bool is_continuation) const {
  if (text.size() <= kBlockBytes) {
    const PreTokenizedText words =
        tables_->pre_tokenizer.SplitIntoWords(text, {parses_special_tokens_, is_continuation});
    return tables_->EncodeWords(words, words.words.size());
  }
  // The word list needs six times the memory of the ids, so long text is encoded in blocks.
  std::vector<int32_t> all_ids;
  EncodeStream(
      [&] {
        std::string block(text.substr(0, kBlockBytes));
        text.remove_prefix(block.size());
        return block;
      },
      [&](std::span<const int32_t> ids) { all_ids.insert(all_ids.end(), ids.begin(), ids.end()); },
      is_continuation);
  return all_ids;
}

void Tokenizer::EncodeStream(const std::function<std::string()>& read, const TokenSink& sink,
                             bool is_continuation) const {
  std::string pending;
  size_t retained_bytes = 0;
  for (std::string block = read(); !block.empty(); block = read()) {
    pending += block;
    // Waiting until `pending` has doubled keeps the time linear for one very long word.
    if (pending.size() < 2 * retained_bytes) continue;
    // WordPiece input is split at whitespace, because BERT's normalizer would alter the prefix of
    // an incomplete added token.
    const size_t complete_bytes =
        is_decodable() ? GetCompleteCharactersLength(pending) : pending.find_last_of(" \n") + 1;
    const PreTokenizedText words =
        tables_->pre_tokenizer.SplitIntoWords(std::string_view(pending).substr(0, complete_bytes),
                                              {parses_special_tokens_, is_continuation});
    if (!is_decodable()) {
      sink(tables_->EncodeWords(words, words.words.size()));
      pending.erase(0, complete_bytes);
    } else if (const size_t stable_word_count = tables_->pre_tokenizer.CountStableWords(words);
               stable_word_count > 0) {
      sink(tables_->EncodeWords(words, stable_word_count));
      pending.replace(0, complete_bytes, words.text, words.words[stable_word_count].begin);
      is_continuation = true;
    }
    retained_bytes = pending.size();
  }
  const PreTokenizedText words =
      tables_->pre_tokenizer.SplitIntoWords(pending, {parses_special_tokens_, is_continuation});
  sink(tables_->EncodeWords(words, words.words.size()));
}

std::string Tokenizer::Decode(std::span<const int32_t> ids) const {
  std::string text = DecodeContinuation(ids);
  if (tables_->pre_tokenizer.adds_prefix_space() && text.starts_with(' ')) text.erase(0, 1);
  return text;
}

std::string Tokenizer::DecodeContinuation(std::span<const int32_t> ids) const {
  std::string text;
  for (const int32_t id : ids) text += GetTokenBytes(id);
  return text;
}

std::string_view Tokenizer::GetTokenBytes(int32_t id) const {
  return id >= 0 && id < vocab_size() ? std::string_view(tables_->token_bytes[id])
                                      : std::string_view();
}

std::optional<int32_t> Tokenizer::FindToken(std::string_view text) const {
  for (const AddedToken& token : tables_->added_tokens) {
    if (token.text == text) return token.id;
  }
  return std::visit([&](const auto& model) { return model.FindToken(text); }, tables_->encoder);
}

bool Tokenizer::is_decodable() const { return std::holds_alternative<Bpe>(tables_->encoder); }

int64_t Tokenizer::vocab_size() const { return std::ssize(tables_->token_bytes); }

const std::string& Tokenizer::json() const { return tables_->json; }

}  // namespace baton
