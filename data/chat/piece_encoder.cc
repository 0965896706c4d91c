#include "data/chat/piece_encoder.h"

#include <algorithm>

namespace baton {

void PieceEncoder::Append(std::span<const ChatPiece> pieces) {
  for (const ChatPiece& piece : pieces) {
    if (piece.is_label && !is_in_labels_) label_offset_ = pending_text_.size();
    // The last label is a control token, so no text is pending.
    if (!piece.is_label && is_in_labels_) chat_.label_ranges.back().end = std::ssize(chat_.ids);
    is_in_labels_ = piece.is_label;
    if (piece.is_content) {
      pending_text_ += piece.text;
    } else {
      AppendTemplateText(piece.text);
    }
  }
}

EncodedChat PieceEncoder::Finish() {
  EncodePendingText();
  return std::move(chat_);
}

void PieceEncoder::AppendTemplateText(std::string_view text) {
  while (!text.empty()) {
    const auto match = std::ranges::find_if(control_tokens_.ids, [&](int32_t id) {
      return text.starts_with(tokenizer_.GetTokenBytes(id));
    });
    if (match == control_tokens_.ids.end()) {
      pending_text_ += text[0];
      text.remove_prefix(1);
      continue;
    }
    EncodePendingText();
    chat_.ids.push_back(*match);
    text.remove_prefix(tokenizer_.GetTokenBytes(*match).size());
    is_continuation_ = !control_tokens_.is_followed_by_prefix_space;
  }
}

void PieceEncoder::EncodePendingText() {
  const auto encode = [&](std::string_view text) {
    return is_continuation_ ? tokenizer_.EncodeContinuation(text) : tokenizer_.Encode(text);
  };
  const std::vector<int32_t> ids = encode(pending_text_);
  if (label_offset_) {
    // Decoding gives the size after normalization and with any prefix space. A token that merges
    // the header's end with the content is a label.
    auto header_bytes =
        std::ssize(tokenizer_.DecodeContinuation(encode(pending_text_.substr(0, *label_offset_))));
    int64_t begin = std::ssize(chat_.ids);
    for (const int32_t id : ids) {
      header_bytes -= std::ssize(tokenizer_.GetTokenBytes(id));
      if (header_bytes < 0) break;
      ++begin;
    }
    chat_.label_ranges.push_back({.begin = begin});
    label_offset_.reset();
  }
  chat_.ids.append_range(ids);
  pending_text_.clear();
}

}  // namespace baton
