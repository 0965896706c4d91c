#include "tests/support/reference_model.h"

#include <algorithm>
#include <utility>

#include "tests/support/reference_camelot.h"

namespace baton::test {

ReferenceModel::ReferenceModel(const Model& model) : spec_(model.spec()) {
  for (const Parameter& weight : model.weights().parameters()) {
    weights_[weight.name] =
        weight.master.detach().to(at::kCPU, at::kDouble).clone().requires_grad_();
  }
}

// A LoRA weight's name says what it updates: "tuning.layers.0.lora.q_proj+v_proj.down" has one A
// for the queries and one for the values, and "tuning.layers.0.lora.down" one for the fused qkv.
at::Tensor ReferenceModel::GetTunedMatrix(const std::string& name) const {
  at::Tensor matrix = weights_.at(name + ".weight");
  if (spec_.tuning.kind != TuningKind::kLora || !name.starts_with("layers.")) return matrix;
  const Architecture& a = spec_.backbone;
  const int64_t query_size = a.head_count * a.head_dim;
  const int64_t key_size = a.kv_head_count * a.head_dim;
  const std::string module = name.substr(name.rfind('.') + 1);
  // The first row and the row count of each part of this matrix.
  std::map<std::string, std::pair<int64_t, int64_t>> parts = {
      {module == "qkv" ? "" : module, {0, matrix.size(0)}}};
  if (module == "qkv") {
    parts["q_proj"] = parts["query"] = {0, query_size};
    parts["k_proj"] = parts["key"] = {query_size, key_size};
    parts["v_proj"] = parts["value"] = {query_size + key_size, key_size};
  } else if (module == "mlp_in") {
    parts["gate_proj"] = {0, a.intermediate_size};
    parts["up_proj"] = {a.intermediate_size, a.intermediate_size};
  }
  const std::string prefix = "tuning." + name.substr(0, name.rfind('.')) + ".lora.";
  for (const auto& [down_name, down] : weights_) {
    if (!down_name.starts_with(prefix) || !down_name.ends_with(".down")) continue;
    const std::string stem = down_name.substr(0, down_name.rfind('.'));
    const std::string targets = stem.substr(std::min(prefix.size(), stem.size())) + "+";
    at::Tensor up = weights_.at(stem + ".up");
    for (size_t start = 0; const at::Tensor& part_down : down.split(spec_.tuning.rank)) {
      const size_t end = targets.find('+', start);
      const auto part = parts.find(targets.substr(start, end - start));
      if (part == parts.end()) break;
      const auto [first_row, row_count] = part->second;
      const at::Tensor update = up.slice(0, 0, row_count).mm(part_down);
      matrix =
          matrix + spec_.tuning.alpha / spec_.tuning.rank *
                       at::pad(update, {0, 0, first_row, matrix.size(0) - first_row - row_count});
      up = up.slice(0, row_count);
      start = end + 1;
    }
  }
  return matrix;
}

at::Tensor ReferenceModel::ApplyLinear(const at::Tensor& x, const std::string& name) const {
  const at::Tensor y = x.matmul(GetTunedMatrix(name).t());
  return weights_.contains(name + ".bias") ? y + weights_.at(name + ".bias") : y;
}

at::Tensor ReferenceModel::ApplyNorm(const at::Tensor& x, const std::string& name) const {
  const Architecture& a = spec_.backbone;
  const at::Tensor& gain = weights_.at(name + ".weight");
  if (a.uses_rms_norm) return gain * x / (x.square().mean(-1, true) + a.norm_epsilon).sqrt();
  return at::layer_norm(x, {a.hidden_size}, gain, weights_.at(name + ".bias"), a.norm_epsilon);
}

bool ReferenceModel::IsEnabled(const std::string& name) const {
  return !spec_.memory.values.contains(name) || spec_.memory.GetValue<bool>(name);
}

bool ReferenceModel::HasMemoryAt(int64_t layer_index) const {
  const std::vector<int64_t> layers = spec_.memory.layer_indices.value_or(std::vector<int64_t>());
  return layers.empty() || std::ranges::contains(layers, layer_index);
}

std::string ReferenceModel::GetLookup() const {
  return spec_.memory.kind == "camelot" ? spec_.memory.GetValue<std::string>("lookup") : "";
}

bool ReferenceModel::HasDefaultCache() const {
  return spec_.memory.kind == "xl" ||
         (GetLookup() == "query" && !weights_.contains("positions.weight"));
}

int64_t ReferenceModel::CountSinkTokens() const {
  const MemoryOptions& memory = spec_.memory;
  const int64_t count = memory.sink_count.value_or(HasDefaultCache() ? kDefaultSinkCount : 0);
  if (count != kDefaultSinkCount) return count;
  return memory.kind == "armt" ? 1 : 4;
}

int64_t ReferenceModel::CountPrefixRows() const {
  if (spec_.memory.kind == "armt") return CountSinkTokens();
  return weights_.contains("memory.initial") ? spec_.memory.token_count : 0;
}

int64_t ReferenceModel::CountSuffixRows() const {
  return spec_.memory.kind.ends_with("rmt") ? spec_.memory.token_count : 0;
}

// Entry [query, key] is true if it is masked out. The first `cached_row_count` rows are
// Transformer-XL's cache.
at::Tensor ReferenceModel::MakeAttentionMask(int64_t row_count, int64_t cached_row_count) const {
  at::Tensor mask =
      at::ones({row_count, row_count}, at::kBool).triu(spec_.backbone.is_encoder ? row_count : 1);
  if (spec_.memory.mask == MemoryMask::kCausal) return mask;
  mask.narrow(0, cached_row_count, CountPrefixRows())
      .narrow(1, cached_row_count, CountPrefixRows())
      .zero_();
  mask.slice(0, row_count - CountSuffixRows()).zero_();
  return mask;
}

// The same for the previous segment's text as keys. The prefix attends to none of them, text row i
// to those from i on, and the suffix to all.
at::Tensor ReferenceModel::MakeWindowMask(int64_t row_count) const {
  const auto make_rows = [&](int64_t count, bool is_masked) {
    return at::full({count, spec_.segment_length}, is_masked, at::kBool);
  };
  return at::cat({make_rows(CountPrefixRows(), true),
                  make_rows(row_count - CountPrefixRows() - CountSuffixRows(), true).tril(-1),
                  make_rows(CountSuffixRows(), false)});
}

// Returns Transformer-XL's cache, given a layer's inputs at all earlier tokens: the sink, and the
// last cache_length rows. ARMT's sink is not part of the cache.
at::Tensor ReferenceModel::SelectCachedRows(const at::Tensor& history) const {
  const int64_t cache_length =
      spec_.memory.cache_length.value_or(HasDefaultCache() ? spec_.segment_length : 0);
  const int64_t sink_count = spec_.memory.kind == "armt" ? 0 : CountSinkTokens();
  const at::Tensor indices = at::arange(history.size(0));
  return history.index({(indices < sink_count) | (indices >= history.size(0) - cache_length)});
}

at::Tensor ReferenceModel::Rotate(const at::Tensor& x, const at::Tensor& positions,
                                  int64_t layer_index) const {
  const std::vector<double> frequencies =
      spec_.backbone.GetLayerSpec(layer_index).rotary_frequencies;
  if (frequencies.empty()) return x;
  const at::Tensor angles = positions.outer(at::tensor(frequencies, at::kDouble));
  const auto halves = x.tensor_split({angles.size(1), 2 * angles.size(1)}, 2);
  return at::cat({halves[0] * angles.cos() - halves[1] * angles.sin(),
                  halves[1] * angles.cos() + halves[0] * angles.sin(), halves[2]},
                 2);
}

// `keys` and `values` are those of the cached rows and then of the segment. The first of all is not
// written. After a partial segment, nothing reads the slots.
void ReferenceModel::WriteQuerySlots(const at::Tensor& keys, const at::Tensor& values,
                                     int64_t layer_index, RecurrentState& state) const {
  if (keys.size(1) < spec_.segment_length) return;
  const int64_t first_row = std::max<int64_t>(keys.size(1) - spec_.segment_length, 1);
  const at::Tensor text_keys = keys.detach().slice(1, first_row);
  RunReferenceCamelot(
      weights_.contains("positions.weight") ? MoveReferenceKeysToStart(text_keys) : text_keys,
      values.detach().slice(1, first_row), spec_.memory,
      state["slots." + std::to_string(layer_index)]);
}

at::Tensor ReferenceModel::ComputeAttention(const at::Tensor& qkv, const at::Tensor& window_qkv,
                                            const at::Tensor& mask, int64_t layer_index,
                                            RecurrentState& state) const {
  const Architecture& a = spec_.backbone;
  const int64_t row_count = qkv.size(0);
  const auto split_heads = [&](const at::Tensor& rows) {
    auto heads = rows.view({rows.size(0), -1, a.head_dim})
                     .transpose(0, 1)
                     .split_with_sizes({a.head_count, a.kv_head_count, a.kv_head_count});
    if (a.has_qk_norm) {
      heads[0] = ApplyNorm(heads[0], "layers." + std::to_string(layer_index) + ".query_norm");
      heads[1] = ApplyNorm(heads[1], "layers." + std::to_string(layer_index) + ".key_norm");
    }
    return heads;
  };
  const auto rotate = [&](const at::Tensor& x) {
    return Rotate(x, at::arange(x.size(1), at::kDouble), layer_index);
  };
  const auto parts = split_heads(qkv);
  at::Tensor keys = rotate(parts[1]);
  at::Tensor values = parts[2];
  const int64_t sliding_window = a.GetLayerSpec(layer_index).window;
  at::Tensor key_mask =
      sliding_window > 0 ? mask | at::ones_like(mask).tril(-sliding_window) : mask;
  if (window_qkv.defined()) {
    // The window's keys are rotated as they were in their own segment.
    const auto previous = split_heads(window_qkv);
    const at::Tensor window = at::stack({rotate(previous[1]), previous[2]})
                                  .narrow(2, CountPrefixRows(), spec_.segment_length);
    keys = at::cat({window[0], keys}, 1);
    values = at::cat({window[1], values}, 1);
    key_mask = at::cat({MakeWindowMask(row_count), mask}, 1);
  }
  if (GetLookup() == "key" && HasMemoryAt(layer_index)) {
    const auto [retrieved_keys, retrieved_values] =
        RunReferenceCamelot(parts[1].detach(), parts[2].detach(), spec_.memory,
                            state["slots." + std::to_string(layer_index)]);
    if (retrieved_keys.defined()) {
      keys = at::cat({rotate(retrieved_keys), keys}, 1);
      values = at::cat({retrieved_values, values}, 1);
      key_mask = at::cat({key_mask, key_mask}, 1);
    }
  }
  const auto repeat_kv_heads = [&](const at::Tensor& x) {
    return x.repeat_interleave(a.head_count / a.kv_head_count, 0);
  };
  at::Tensor scores = (rotate(parts[0]).matmul(repeat_kv_heads(keys).mT()) / std::sqrt(a.head_dim))
                          .masked_fill(key_mask, -INFINITY);
  if (GetLookup() == "query" && HasMemoryAt(layer_index)) {
    if (const at::Tensor& table = state["slots." + std::to_string(layer_index)]; table.defined()) {
      const at::Tensor slots = table.clone();
      at::Tensor queries = parts[0];
      if (!a.rotary_frequencies.empty()) {
        const int64_t distance =
            std::min(spec_.memory.GetValue<int64_t>("distance"),
                     (sliding_window > 0 ? sliding_window : a.max_position_count) - 1);
        queries = Rotate(queries, at::full({1}, distance, at::kDouble), layer_index);
      }
      scores =
          at::cat({scores, ScoreReferenceSlots(queries, repeat_kv_heads(slots), spec_.memory)}, 2);
      values = at::cat({values, slots.slice(2, a.head_dim, -2)}, 1);
    }
    WriteQuerySlots(parts[1], parts[2], layer_index, state);
  }
  return scores.softmax(2).matmul(repeat_kv_heads(values)).transpose(0, 1).flatten(1);
}

at::Tensor ReferenceModel::ForwardLayer(const at::Tensor& x, const at::Tensor& mask,
                                        int64_t layer_index, RecurrentState& state) const {
  const Architecture& a = spec_.backbone;
  const std::string layer_prefix = "layers." + std::to_string(layer_index) + ".";
  const auto get_tuning_weight = [&](const char* name) {
    return weights_.at("tuning." + layer_prefix + name).t();
  };
  at::Tensor normed = a.is_encoder ? x : ApplyNorm(x, layer_prefix + "attention_norm");
  const at::Tensor qkv = ApplyLinear(normed, layer_prefix + "qkv");
  // The window's state is the layer's input, so truncated BPTT doesn't detach its projection.
  at::Tensor window_qkv;
  if (spec_.memory.has_window) {
    const at::Tensor previous = std::exchange(state[layer_prefix + "window"], x);
    if (previous.defined())
      window_qkv =
          ApplyLinear(ApplyNorm(previous, layer_prefix + "attention_norm"), layer_prefix + "qkv");
  }
  at::Tensor y = x + ApplyLinear(ComputeAttention(qkv, window_qkv, mask, layer_index, state),
                                 layer_prefix + "attention_out");
  if (a.is_encoder) y = ApplyNorm(y, layer_prefix + "attention_norm");
  normed = a.is_encoder ? y : ApplyNorm(a.has_parallel_residual ? x : y, layer_prefix + "mlp_norm");
  const at::Tensor intermediate = ApplyLinear(normed, layer_prefix + "mlp_in");
  const auto halves = intermediate.chunk(2, 1);
  y = y + ApplyLinear(a.has_gated_mlp ? at::silu(halves[0]) * halves[1]
                                      : at::gelu(intermediate, a.uses_exact_gelu ? "none" : "tanh"),
                      layer_prefix + "mlp_out");
  if (spec_.tuning.kind == TuningKind::kAdapter) {
    y = y +
        4 * normed.mm(get_tuning_weight("adapter.down")).relu().mm(get_tuning_weight("adapter.up"));
  }
  return a.is_encoder ? ApplyNorm(y, layer_prefix + "mlp_norm") : y;
}

at::Tensor ReferenceModel::ComputeDpfpFeatures(const at::Tensor& x) const {
  const at::Tensor u = at::cat({x.relu(), (-x).relu()}, 1);
  const at::Tensor phi = at::cat({u * u.roll(1, 1), u * u.roll(2, 1), u * u.roll(3, 1)}, 1);
  return spec_.memory.normalizes_features ? phi / phi.square().sum(1, true).sqrt() : phi;
}

// Returns the value that ARMT's state associates with each row of `features`.
at::Tensor ReferenceModel::ReadAssociations(const at::Tensor& features,
                                            const std::string& layer_prefix,
                                            const RecurrentState& state) const {
  at::Tensor values = features.mm(state.at(layer_prefix + "A"));
  if (!IsEnabled("denominator")) return values;
  return values / (features.mv(state.at(layer_prefix + "z")).unsqueeze(1) + 1e-5);
}

// ARMT's write, one row at a time. Every row reads the previous segment's matrix A and key sum z.
void ReferenceModel::WriteAssociations(const at::Tensor& y, const std::string& layer_prefix,
                                       RecurrentState& state) const {
  const at::Tensor keys = ComputeDpfpFeatures(ApplyLinear(y, "memory." + layer_prefix + "key"));
  at::Tensor values = ApplyLinear(y, "memory." + layer_prefix + "value");
  if (state.contains(layer_prefix + "A"))
    values = values - ReadAssociations(keys, layer_prefix, state);
  const at::Tensor betas = ApplyLinear(y, "memory." + layer_prefix + "gate").sigmoid();
  const at::Tensor z = state[layer_prefix + "z"];
  for (int64_t i = 0; i < y.size(0); ++i) {
    const at::Tensor k = keys[i];
    double gamma = 1;
    if (z.defined() && IsEnabled("correction")) {
      const at::Tensor n = z.dot(k) + 1e-5;
      gamma = (1 - n / (k.dot(k) + (spec_.memory.normalizes_features ? 0 : 1e-5)))
                  .clamp(0, 1)
                  .item<double>();
    }
    const auto add = [](at::Tensor& total, const at::Tensor& x) {
      total = total.defined() ? total + x : x;
    };
    add(state[layer_prefix + "A"], betas[i] * k.outer(values[i]));
    add(state[layer_prefix + "z"], gamma * k);
  }
}

at::Tensor ReferenceModel::ForwardDecoderSegment(const at::Tensor& text,
                                                 RecurrentState& state) const {
  const std::string& kind = spec_.memory.kind;
  const bool is_recurrent = kind == "rmt" || kind == "gated_rmt";
  at::Tensor x = text;
  if (is_recurrent) {
    const at::Tensor& memory = state.try_emplace("M", weights_.at("memory.initial")).first->second;
    x = at::cat({memory, text, memory});
  }
  if (kind == "memory_transformer") x = at::cat({weights_.at("memory.initial"), text});
  if (kind == "armt") x = at::cat({text, weights_.at("memory.initial")});
  if (kind == "armt" && CountSinkTokens() > 0) x = at::cat({weights_.at("memory.sink"), x});
  const int64_t memory_token_count = spec_.memory.token_count;
  const int64_t text_offset = CountPrefixRows();
  if (weights_.contains("positions.weight"))
    x = x + weights_.at("positions.weight").slice(0, 0, x.size(0));

  for (int64_t layer_index = 0; layer_index < spec_.backbone.layer_count; ++layer_index) {
    const std::string layer_prefix = "layers." + std::to_string(layer_index) + ".";
    if (state.contains(layer_prefix + "A")) {
      const at::Tensor q = ComputeDpfpFeatures(ApplyLinear(x, "memory." + layer_prefix + "query"));
      x = x + ReadAssociations(q, layer_prefix, state);
    }
    at::Tensor& history =
        state.try_emplace(layer_prefix + "history", x.slice(0, 0, 0).detach()).first->second;
    const at::Tensor cache = SelectCachedRows(history);
    history = at::cat({history, x.narrow(0, text_offset, text.size(0)).detach()});
    x = ForwardLayer(at::cat({cache, x}),
                     MakeAttentionMask(cache.size(0) + x.size(0), cache.size(0)), layer_index,
                     state)
            .slice(0, cache.size(0));
    if (kind == "armt" && HasMemoryAt(layer_index))
      WriteAssociations(x.slice(0, -memory_token_count), layer_prefix, state);
  }

  x = ApplyNorm(x, "final_norm");
  if (is_recurrent) UpdateMemory(x.slice(0, -memory_token_count), state);
  return x.narrow(0, text_offset, text.size(0)).matmul(weights_.at("tokens.weight").t());
}

void ReferenceModel::UpdateMemory(const at::Tensor& written, RecurrentState& state) const {
  at::Tensor& memory = state["M"];
  const at::Tensor gate = spec_.memory.kind == "rmt"
                              ? at::ones_like(written)
                              : ApplyLinear(at::cat({memory, written}, 1), "memory.gate").sigmoid();
  memory = (1 - gate) * memory + gate * written;
  if (!spec_.memory.rescales_memory) return;
  memory = memory / memory.norm(2, 1, true) * weights_.at("memory.initial").norm() /
           std::sqrt(spec_.memory.token_count);
}

at::Tensor ReferenceModel::ForwardEncoderSegment(const at::Tensor& text,
                                                 RecurrentState& state) const {
  const Architecture& a = spec_.backbone;
  const at::Tensor memory = state.try_emplace("M", weights_.at("memory.initial")).first->second;
  const auto embed_token = [&](int64_t id) {
    return weights_.at("tokens.weight").narrow(0, id, 1);
  };
  at::Tensor x =
      at::cat({embed_token(a.cls_id), memory, embed_token(a.sep_id), text, embed_token(a.sep_id)});
  x = x + weights_.at("positions.weight").slice(0, 0, x.size(0)) + weights_.at("types.weight")[0];
  x = ApplyNorm(x, "embedding_norm");
  for (int64_t layer_index = 0; layer_index < a.layer_count; ++layer_index)
    x = ForwardLayer(x, MakeAttentionMask(x.size(0), 0), layer_index, state);
  if (spec_.memory.kind != "memory_transformer")
    UpdateMemory(x.narrow(0, 1, memory.size(0)), state);
  return ApplyLinear(ApplyLinear(x.slice(0, 0, 1), "pooler").tanh(), "classifier");
}

at::Tensor ReferenceModel::ComputeLogits(const std::vector<int32_t>& tokens, int64_t bptt_length,
                                         RecurrentState* final_state) const {
  const bool is_encoder = spec_.backbone.is_encoder;
  const at::Tensor embeddings = weights_.at("tokens.weight").index_select(0, at::tensor(tokens));
  auto segments = (is_encoder ? embeddings.flip(0) : embeddings).split(spec_.segment_length);
  if (is_encoder) std::ranges::reverse(segments);
  RecurrentState state;
  std::vector<at::Tensor> outputs;
  for (int64_t remaining_count = std::ssize(segments); const at::Tensor& text : segments) {
    outputs.push_back(is_encoder ? ForwardEncoderSegment(text.flip(0), state)
                                 : ForwardDecoderSegment(text, state));
    if (bptt_length == 0 || --remaining_count % bptt_length != 0) continue;
    for (auto& [name, tensor] : state) {
      if (tensor.defined()) tensor = tensor.detach();
    }
  }
  if (final_state != nullptr) *final_state = state;
  return at::cat(outputs);
}

at::Tensor ReferenceModel::ComputeLoss(const std::vector<int32_t>& tokens,
                                       const std::vector<TokenRange>& label_ranges,
                                       int64_t bptt_length) const {
  const at::Tensor logits = ComputeLogits({tokens.begin(), tokens.end() - 1}, bptt_length);
  at::Tensor loss = at::zeros({}, at::kDouble);
  for (const auto [begin, end] : label_ranges) {
    // Counted from the end, because an encoder has one row of logits per segment.
    const at::Tensor rows = logits.narrow(0, begin - std::ssize(tokens), end - begin);
    const at::Tensor labels = at::tensor(tokens).slice(0, begin, end).to(at::kLong);
    loss = loss - rows.log_softmax(1).gather(1, labels.unsqueeze(1)).sum();
  }
  return loss;
}

at::Tensor ReferenceModel::GetGradient(const std::string& name) const {
  const at::Tensor& weight = weights_.at(name);
  return weight.grad().defined() ? weight.grad() : at::zeros_like(weight);
}

}  // namespace baton::test
