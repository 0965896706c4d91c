#include "data/tokenizer/special_tokens.h"

#include <algorithm>

#include "base/error.h"
#include "base/strings.h"

namespace baton {

std::vector<int32_t> SpecialTokens::PrependBos(std::vector<int32_t> ids) const {
  if (bos) ids.insert(ids.begin(), *bos);
  return ids;
}

std::vector<int32_t> SpecialTokens::GetDocumentSeparator() const {
  std::vector<int32_t> ids;
  if (eos >= 0) ids.push_back(eos);
  if (bos && *bos != eos) ids.push_back(*bos);
  return ids;
}

std::vector<int32_t> SpecialTokens::EncodeQuestion(std::string_view text,
                                                   const Tokenizer& tokenizer) const {
  std::vector<int32_t> ids = tokenizer.EncodeContinuation(text);
  if (gen) ids.push_back(*gen);
  return ids;
}

std::vector<int32_t> SpecialTokens::EncodePrompt(std::string_view text,
                                                 const Tokenizer& tokenizer) const {
  std::vector<int32_t> ids = PrependBos(tokenizer.Encode(text));
  if (gen) ids.push_back(*gen);
  return ids;
}

std::vector<int32_t> SpecialTokens::EncodeAnswer(std::string_view answer,
                                                 const Tokenizer& tokenizer) const {
  if (classes.empty()) {
    std::vector<int32_t> ids = tokenizer.EncodeContinuation(answer);
    if (eos >= 0) ids.push_back(eos);
    return ids;
  }
  const std::optional<int32_t> index = FindClass(answer);
  if (!index) return {};
  return {*index};
}

bool SpecialTokens::IsEos(int32_t token) const {
  return token >= 0 && (token == eos || std::ranges::contains(other_eos, token));
}

std::optional<int32_t> SpecialTokens::FindClass(std::string_view answer) const {
  const auto it = std::ranges::find(classes, answer);
  if (it != classes.end()) return static_cast<int32_t>(it - classes.begin());
  // If any class name is a number, an index would be ambiguous.
  const auto is_number = [](const std::string& name) {
    return ParseNumber<int32_t>(name).has_value();
  };
  if (!accepts_class_indices || std::ranges::any_of(classes, is_number)) return std::nullopt;
  const std::optional<int32_t> index = ParseNumber<int32_t>(answer);
  return index && *index >= 0 && *index < std::ssize(classes) ? index : std::nullopt;
}

std::string SpecialTokens::ResolveTarget(std::string_view target) const {
  const std::optional<int32_t> index = FindClass(target);
  return index ? classes[*index] : std::string(target);
}

bool SpecialTokens::HasCompleteLine(std::span<const int32_t> output, const Tokenizer& tokenizer) {
  const std::string text = tokenizer.DecodeContinuation(output);
  return std::find(std::ranges::find_if_not(text, IsSpace), text.end(), '\n') != text.end();
}

std::string SpecialTokens::DecodeAnswer(std::span<const int32_t> output,
                                        const Tokenizer& tokenizer) const {
  if (!classes.empty()) return classes[output.front()];
  if (!output.empty() && IsEos(output.back())) output = output.first(output.size() - 1);
  std::string text = tokenizer.DecodeContinuation(output);
  if (gen) return text;
  const std::string_view lines = Trim(text);
  return std::string(Trim(lines.substr(0, lines.find('\n'))));
}

std::optional<int32_t> FindEndOfText(const Tokenizer& tokenizer) {
  std::optional<int32_t> ordinary_id;
  for (const std::string_view name : {kEosToken, {"<|end_of_text|>"}, {"</s>"}, {"<eos>"}}) {
    const std::optional<int32_t> id = tokenizer.FindToken(name);
    if (id && (tokenizer.IsSpecial(*id) || tokenizer.dialect() == TokenizerDialect::kLegacy))
      return id;
    if (!ordinary_id) ordinary_id = id;
  }
  return ordinary_id;
}

SpecialTokens FindPlainSpecialTokens(const Tokenizer& tokenizer, std::optional<int64_t> eos) {
  if (!tokenizer.is_decodable()) {
    throw UserError("WordPiece cannot decode a decoder's answers; use it with model.arch = bert");
  }
  if (!eos) return {.eos = FindEndOfText(tokenizer).value_or(-1)};
  if (*eos < 0 || *eos >= tokenizer.vocab_size()) {
    throw UserError("the model's end-of-text id {} is not among the tokenizer's {} tokens", *eos,
                    tokenizer.vocab_size());
  }
  return {.eos = static_cast<int32_t>(*eos)};
}

SpecialTokens FindSpecialTokens(const Tokenizer& tokenizer, std::optional<int64_t> eos) {
  SpecialTokens special_tokens = FindPlainSpecialTokens(tokenizer, eos);
  if (special_tokens.eos < 0)
    throw UserError(
        "the tokenizer has no end-of-text token that the model has an embedding for: add {} to it, "
        "or set eos_token_id in config.json",
        kEosToken);
  const std::vector<int32_t> gen = tokenizer.WithSpecialTokenParsing().EncodeContinuation(
      tokenizer.FindToken(kGenToken) ? kGenToken : "GEN");
  if (gen.empty()) throw UserError("the tokenizer cannot encode GEN: add {} to it", kGenToken);
  special_tokens.gen = gen.front();
  return special_tokens;
}

std::pair<int32_t, int32_t> FindClsAndSep(const Tokenizer& tokenizer) {
  const auto find_token = [&](std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) {
      if (const std::optional<int32_t> id = tokenizer.FindToken(name)) return *id;
    }
    throw UserError("an encoder's tokenizer needs the token {}", *names.begin());
  };
  return {find_token({"[CLS]", kGenToken, "<s>"}), find_token({"[SEP]", kEosToken, "</s>"})};
}

}  // namespace baton
