#include "data/corpus/sentences.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/strings.h"

namespace baton {
namespace {

// Beyond this size a chunk ends at the next whitespace. The hard limits are multiples of it.
constexpr size_t kSoftLimitBytes = 2000;
// A longer sentence is taken to be text without punctuation, and is split into chunks of about
// kFallbackChunkBytes.
constexpr size_t kMaxSentenceBytes = 1000;
constexpr size_t kFallbackChunkBytes = 100;

bool IsContinuationByte(char c) { return (c & 0xC0) == 0x80; }

bool EndsWithAbbreviation(std::string_view text) {
  constexpr std::array<std::string_view, 14> kAbbreviations = {
      "Mr",  "Mrs",  "Ms",  "Messrs", "Dr",  "St", "Prof",
      "Rev", "Capt", "Col", "Gen",    "Mme", "p",  "pp"};
  size_t begin = text.size();
  while (begin > 0 && IsLetter(text[begin - 1])) --begin;
  const std::string_view word = text.substr(begin);
  const bool is_initial = word.size() == 1 && IsUpper(word[0]) && word != "I";
  return is_initial || std::ranges::contains(kAbbreviations, word);
}

// Returns true if `text` ends with a Chinese, Japanese, Indic, Arabic, Armenian, Ethiopic or
// Burmese sentence terminator and optional closing quotes. These need not be followed by
// whitespace.
bool EndsWithNonLatinTerminator(std::string_view text) {
  if (text.empty() || !IsContinuationByte(text.back())) return false;
  const auto is_suffix = [&](std::string_view suffix) { return text.ends_with(suffix); };
  while (std::ranges::any_of(std::array{"”", "’", "」", "』", "）"}, is_suffix))
    text.remove_suffix(3);
  return std::ranges::any_of(std::array{"。", "！", "？", "।", "॥", "؟", "۔", "։", "።", "။"},
                             is_suffix);
}

bool StartsInLowerCase(std::string_view text) {
  const auto letter = std::ranges::find_if(text, IsLetter);
  return letter != text.end() && !IsUpper(*letter);
}

// Returns true if `text` is a complete sentence, given that whitespace and then `next` follow it.
bool IsSentenceEnd(std::string_view text, char next, int64_t version) {
  const bool is_continued = IsLetter(next) && !IsUpper(next);
  if (is_continued && version == 1) return false;
  // Remove closing quotes and brackets.
  while (!text.empty()) {
    if (text.ends_with("”") || text.ends_with("’")) {
      text.remove_suffix(3);
    } else if (std::string_view("\"')]_").contains(text.back())) {
      text.remove_suffix(1);
    } else {
      break;
    }
  }

  if (!text.ends_with('.') && !text.ends_with('!') && !text.ends_with('?')) return false;
  // A lower-case word continues the sentence, unless the text does not capitalize its sentences.
  if (is_continued && !StartsInLowerCase(text)) return false;
  return !text.ends_with('.') || !EndsWithAbbreviation(text.substr(0, text.size() - 1));
}

// Splits `sentence` into chunks of about kFallbackChunkBytes, each with a leading space. Prefers to
// split at a line break, then at a space, then at any character boundary.
void SplitLongSentence(std::string_view sentence, const SentenceSink& sink) {
  for (std::string_view rest = Trim(sentence); !rest.empty();) {
    const std::string_view window = rest.substr(0, 2 * kFallbackChunkBytes);
    size_t end = window.find('\n', kFallbackChunkBytes / 4);
    if (end == std::string_view::npos)
      end = std::min(window.find(' ', kFallbackChunkBytes), window.size());
    for (int extra = 0; extra < 3 && end < rest.size() && IsContinuationByte(rest[end]); ++extra)
      ++end;
    sink(std::string(" ").append(Trim(rest.substr(0, end))));
    rest = Trim(rest.substr(end));
  }
}

}  // namespace

void SplitVerbatim(const BlockReader& read, const SentenceSink& sink,
                   const RestartSink& on_restart) {
  std::string chunk;
  int64_t offset = 0;
  for (std::string block = read(); !block.empty(); block = read()) {
    for (std::string_view rest = block; !rest.empty();) {
      const char c = rest.front();
      const bool is_word_boundary =
          chunk.size() > kSoftLimitBytes && c == ' ' && IsLetter(chunk.back());
      if (is_word_boundary || (chunk.size() > 32 * kSoftLimitBytes && !IsContinuationByte(c)) ||
          chunk.size() > 33 * kSoftLimitBytes) {
        sink(chunk);
        offset += std::ssize(chunk);
        chunk.clear();
        if (on_restart) on_restart(offset);
      }
      // No chunk ends before the soft limit.
      const std::string_view next =
          rest.substr(0, 1 + kSoftLimitBytes - std::min(chunk.size(), kSoftLimitBytes));
      chunk += next;
      rest.remove_prefix(next.size());
    }
  }
  if (!chunk.empty()) sink(chunk);
}

void SplitSentences(const BlockReader& read, int64_t version, const SentenceSink& sink,
                    const RestartSink& on_restart) {
  std::string sentence = " ";
  std::string pending_whitespace;  // The whitespace since the last character of `sentence`.
  const auto flush = [&] {
    if (version > 1 && sentence.size() > kMaxSentenceBytes) {
      SplitLongSentence(sentence, sink);
    } else if (sentence.size() > 1) {
      sink(sentence);
    }
    sentence.resize(1);
  };
  // The offset in `sentence` after a non-Latin terminator in the previous character, or 0.
  size_t terminator_end = 0;
  int64_t offset = -1;  // Of `c`.
  for (std::string block = read(); !block.empty(); block = read()) {
    for (const char c : block) {
      ++offset;
      if (version > 1 && !IsContinuationByte(c)) {
        // Split one character late, because a closing quote or another terminator may follow.
        const bool is_terminated = EndsWithNonLatinTerminator(sentence);
        if (terminator_end > 0 && terminator_end < sentence.size() && !is_terminated) {
          const std::string next(Trim(std::string_view(sentence).substr(terminator_end)));
          sentence.resize(terminator_end);
          flush();
          sentence += next;
          if (on_restart && !next.empty() && !IsContinuationByte(next[0]))
            on_restart(offset - std::ssize(next));
        }
        terminator_end = is_terminated ? sentence.size() : 0;
      }
      if (IsSpace(c)) {
        if (sentence.size() > 1 && pending_whitespace.size() < kSoftLimitBytes)
          pending_whitespace += c;
        continue;
      }
      // Without whitespace, only the hard limit splits, and not inside a valid UTF-8 character.
      const bool is_inside_character =
          IsContinuationByte(c) && sentence.size() < 2 * kSoftLimitBytes + 4;
      const bool should_split =
          pending_whitespace.empty()
              ? sentence.size() > 2 * kSoftLimitBytes && !is_inside_character
              : sentence.size() > kSoftLimitBytes || IsSentenceEnd(sentence, c, version);
      if (should_split) {
        flush();
        terminator_end = 0;
        if (on_restart && !pending_whitespace.empty()) on_restart(offset);
      } else {
        sentence += pending_whitespace;
      }
      pending_whitespace.clear();
      sentence += c;
    }
  }
  flush();
}

}  // namespace baton
