#include "data/tokenizer/pre_tokenizer.h"

#include <algorithm>
#include <span>

#include "data/formats/unicode.h"

namespace baton {
namespace {

using Word = PreTokenizedText::Word;

// Calls visit_token(match) for each added token in text[begin, text.size()), and
// visit_text(begin, end) for each non-empty range between them.
template <typename TextVisitor, typename TokenVisitor>
void SplitAtAddedTokens(const AddedTokenMatcher& matcher, std::string_view text, size_t begin,
                        SplitOptions options, TextVisitor visit_text, TokenVisitor visit_token) {
  while (const auto match = matcher.FindNext(text, begin, options.parse_special_tokens)) {
    if (begin < match->begin) visit_text(begin, match->begin);
    visit_token(*match);
    begin = match->end;
  }
  if (begin < text.size()) visit_text(begin, text.size());
}

// Calls split(text, begin), which appends to `words`. With `has_prefix_space`, passes it a copy
// with a space at `begin` instead, and converts the words' offsets back to those of `text`.
template <typename Splitter>
void SplitWithPrefix(bool has_prefix_space, std::string_view text, size_t begin,
                     std::vector<Word>& words, Splitter split) {
  if (!has_prefix_space) return split(text, begin);
  const size_t first_index = words.size();
  split(std::string(" ").append(text, begin), 0);
  for (Word& word : std::span(words).subspan(first_index)) {
    word.has_prefix_space = word.begin == 0;
    word.begin = begin + std::max<size_t>(word.begin, 1) - 1;
    word.end = begin + word.end - 1;
  }
}

}  // namespace

PreTokenizer::PreTokenizer(const PreTokenizerSpec& spec)
    : normalizer_(spec.normalizer),
      prefix_space_(spec.prefix_space),
      joined_pairs_(spec.joined_pairs),
      normalized_added_tokens_(spec.normalizer_replaces_spaces) {
  for (const std::string& pattern : spec.patterns)
    patterns_.emplace_back(pattern, spec.splits_at_empty_matches);
  for (AddedToken token : spec.added_tokens) {
    if (token.is_normalized) {
      token.text = (prefix_space_ == PrefixSpace::kNormalizer ? " " : "") + Normalize(token.text);
      normalized_added_tokens_.Insert(token);
    } else {
      raw_added_tokens_.Insert(token);
    }
  }
}

std::string PreTokenizer::Normalize(std::string_view text) const {
  return normalizer_ ? normalizer_(text) : std::string(text);
}

PreTokenizedText PreTokenizer::SplitIntoWords(std::string_view text, SplitOptions options) const {
  const std::string valid = ReplaceInvalidUtf8(text);
  PreTokenizedText out;
  out.words.reserve(valid.size() / 4);
  const auto visit_text = [&](size_t begin, size_t end) {
    const std::string_view chunk = std::string_view(valid).substr(begin, end - begin);
    const size_t start = out.text.size();
    if (normalizer_) {
      out.text += normalizer_(chunk);
    } else {
      out.text += chunk;
    }
    const bool has_prefix_space =
        prefix_space_ == PrefixSpace::kNormalizer && (begin > 0 || !options.is_continuation);
    SplitWithPrefix(has_prefix_space, out.text, start, out.words,
                    [&](std::string_view normalized, size_t offset) {
                      SplitNormalized(normalized, offset, options, out.words);
                    });
  };
  const auto visit_token = [&](const AddedTokenMatcher::Match& match) {
    const size_t start = out.text.size();
    out.text.append(valid, match.begin, match.end - match.begin);
    out.words.push_back({start, out.text.size(), match.id});
  };
  SplitAtAddedTokens(raw_added_tokens_, valid, 0, options, visit_text, visit_token);
  return out;
}

void PreTokenizer::SplitNormalized(std::string_view text, size_t begin, SplitOptions options,
                                   Words& words) const {
  const auto needs_prefix_space = [&](size_t offset) {
    if (prefix_space_ != PrefixSpace::kFirst && prefix_space_ != PrefixSpace::kAlways) return false;
    if (offset == 0 ? options.is_continuation : prefix_space_ == PrefixSpace::kFirst) return false;
    return uses_metaspace() ? ReadByteOrMetaspace(text, offset) != ' ' : text[offset] != ' ';
  };
  const auto visit_text = [&](size_t text_begin, size_t text_end) {
    SplitWithPrefix(
        needs_prefix_space(text_begin), text.substr(0, text_end), text_begin, words,
        [&](std::string_view chunk, size_t offset) { SplitOrdinaryText(chunk, offset, words); });
  };
  const auto visit_token = [&](const AddedTokenMatcher::Match& match) {
    words.push_back({match.begin, match.end, match.id});
  };
  SplitAtAddedTokens(normalized_added_tokens_, text, begin, options, visit_text, visit_token);
}

void PreTokenizer::SplitOrdinaryText(std::string_view text, size_t begin, Words& words) const {
  if (!joined_pairs_) return SplitByPattern(0, text, begin, words);
  size_t offset = begin;
  for (uint8_t left = ReadByteOrMetaspace(text, offset); offset < text.size();) {
    const size_t boundary = offset;
    const uint8_t right = ReadByteOrMetaspace(text, offset);
    if (!joined_pairs_->Contains(left, right)) {
      words.push_back({begin, boundary});
      begin = boundary;
    }
    left = right;
  }
  words.push_back({begin, text.size()});
}

void PreTokenizer::SplitByPattern(size_t pattern_index, std::string_view text, size_t begin,
                                  Words& words) const {
  if (pattern_index == patterns_.size()) return words.push_back({begin, text.size()});
  const auto split_range = [&](size_t range_begin, size_t range_end) {
    SplitByPattern(pattern_index + 1, text.substr(0, range_end), range_begin, words);
  };
  // std::function stores a reference without allocating.
  patterns_[pattern_index].ForEachRange(text, begin, std::cref(split_range));
}

size_t PreTokenizer::CountStableWords(const PreTokenizedText& words) const {
  // More text can complete an added token near the end, or extend the last word. Through look-ahead
  // and backtracking, either can also change the two preceding words.
  constexpr size_t kUnstableWordCount = 3;
  const size_t max_match_bytes =
      std::max(raw_added_tokens_.max_match_bytes(), normalized_added_tokens_.max_match_bytes());
  size_t count = words.words.size();
  while (count > 0 && words.words[count - 1].begin + max_match_bytes > words.text.size()) --count;
  count -= std::min(count, kUnstableWordCount);
  // A continuation cannot start with a prefix space, or inside whitespace that a token may strip.
  const bool strips_whitespace =
      raw_added_tokens_.strips_whitespace() || normalized_added_tokens_.strips_whitespace();
  const auto can_resume_at = [&](const Word& word) {
    const std::string_view preceding = std::string_view(words.text).substr(0, word.begin);
    return !word.has_prefix_space &&
           (!strips_whitespace || GetFinalWhitespaceLength(preceding) == 0);
  };
  while (count > 0 && !can_resume_at(words.words[count])) --count;
  return count;
}

}  // namespace baton
