// The result of evaluating one sample, and totals over many samples.
#pragma once

#include <array>
#include <cmath>
#include <compare>
#include <cstdint>
#include <numbers>
#include <span>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace baton {

// Sums and counts of token losses, indexed by the predicting token's position in its segment, or
// with LossIndex::kSegment by the index of that segment.
struct PositionLosses {
  // Adds `loss`, a sum over `count` tokens, at `position`. Grows the vectors as needed.
  void Add(int64_t position, double loss, double count = 1);
  // Over all positions, in nats per token. NaN if there is no token.
  double mean() const;
  double token_count() const;

  std::vector<double> sums, counts;
};

enum class LossIndex { kPosition, kSegment };

// The totals over a range of the indices of a PositionLosses.
struct LossGroup {
  std::string label;  // The range, counted from 1, such as "2" or "5-8".
  double sum = 0;
  double token_count = 0;
};

// Returns the groups 1, 2, 3-4, 5-8 and so on, without those that have no token. They double in
// size because the loss changes fastest at the first indices.
std::vector<LossGroup> GroupLosses(const PositionLosses& losses);

// Converts a loss in nats per token to bits per byte of the text that the tokens decode to.
inline double ComputeBitsPerByte(double mean_loss, double token_count, int64_t scored_bytes) {
  return mean_loss * token_count / std::numbers::ln2 / scored_bytes;
}

// Identifies a sample within one evaluation.
struct SampleId {
  int64_t entry_index = 0;   // The (task, length) pair, or the input file.
  int64_t sample_index = 0;  // Within that entry.

  auto operator<=>(const SampleId&) const = default;
};

// What --per-sample and --group-by need beyond a sample's scores.
struct SampleDetails {
  uint64_t content_hash = 0;  // The part of the sample's id that depends on its text.
  std::string fields_json;    // See Question::fields_json.
  int64_t token_count = 0;    // Of the prompt; for a text or a chat, of the whole sample.
  // The deciding fact's first token and that token's segment, both from 0; negative if unknown.
  int64_t fact_offset = -1, fact_segment_index = -1;
  bool has_log_probability = false;     // Whether it was requested.
  double target_log_probability = NAN;  // NaN if it is undefined, as for an unknown class.
  int64_t target_token_count = 0;       // The tokens that target_log_probability covers.
};

struct SampleResult {
  SampleId id() const { return {entry_index, sample_index}; }

  int64_t entry_index = 0;
  int64_t sample_index = 0;
  std::string task;
  // False after a NaN or infinity: the answer then counts as wrong, and `losses` is empty.
  bool is_finite = true;

  bool has_answer = false;  // False for a text and a chat, which have no exact match.
  std::string question, target, output;
  bool is_exact_match = false, is_babilong_match = false;
  bool is_unlabelled = false;      // `target` is not among the leaderboard's labels for `task`.
  bool has_unknown_class = false;  // `target` is not among the classifier's classes.
  int64_t symbol_count = 0, correct_symbol_count = 0;
  // The deciding fact's offset as a fraction of the context length; negative if unknown.
  double fact_position = -1;
  double token_f1 = NAN, rouge_l = NAN, recall = NAN;  // See AnswerScore.

  PositionLosses losses;
  int64_t scored_bytes = 0;  // The length of the text that the scored tokens decode to.
  SampleDetails details;
};

inline constexpr int kDepthBucketCount = 5;
// Returns the fifth of the context, from 0, that contains `fact_position`, which is not negative.
int GetDepthBucket(double fact_position);
// Returns a label such as "20-40%".
std::string FormatDepthBucket(int bucket);

// Serializes each result as one line of JSON.
std::string ToJsonLines(std::span<const SampleResult> results);
// The inverse of ToJsonLines(). Skips malformed lines, such as one truncated by a killed process.
std::vector<SampleResult> ParseSampleResults(std::string_view lines);

// Returns the 95% Wilson score interval, as (low, high), of `successes` in `count` samples.
std::pair<double, double> ComputeWilsonInterval(double successes, double count);

struct Accuracy {
  // NaN if `total_count` is 0.
  double value() const { return 1.0 * correct_count / total_count; }
  // Returns the 95% Wilson score interval as (low, high). A positive `independent_count` caps the
  // effective sample size, for samples that repeat the same questions.
  std::pair<double, double> ComputeWilsonInterval(int64_t independent_count = 0) const;

  int64_t correct_count = 0;
  int64_t total_count = 0;
};

// The mean of per-sample scores from 0 to 1.
struct MeanScore {
  // Ignores NaN.
  void Add(double score);
  // NaN if `count` is 0.
  double value() const { return sum / count; }
  // Returns the 95% Wilson interval of the mean, which is conservative: no scores with that mean
  // vary more than zeros and ones. `independent_count` is as for Accuracy.
  std::pair<double, double> ComputeInterval(int64_t independent_count = 0) const;

  double sum = 0;
  int64_t count = 0;
};

// Accuracies and losses summed over SampleResults.
struct ScoreAccumulator {
  void Add(const SampleResult& result);
  // NaN if no sample has a loss, or if any was not finite.
  double mean_loss() const { return is_finite ? losses.mean() : NAN; }
  double bits_per_byte() const {
    return ComputeBitsPerByte(mean_loss(), losses.token_count(), scored_bytes);
  }
  // Returns the accuracy under the BABILong leaderboard's rule. It is empty if over 5% of the
  // targets are not the leaderboard's labels, as with data.rename.
  Accuracy GetBabilongScore() const {
    return 20 * unlabelled_count > babilong.total_count ? Accuracy() : babilong;
  }

  int64_t sample_count = 0, unlabelled_count = 0;
  Accuracy exact_match, babilong, symbols;
  // Exact match, by the fifth of the context that contains the deciding fact.
  std::array<Accuracy, kDepthBucketCount> by_fact_position;
  std::array<MeanScore, kDepthBucketCount> recall_by_fact_position;
  MeanScore token_f1, rouge_l, recall;
  PositionLosses losses;
  int64_t scored_bytes = 0;
  bool is_finite = true;
};

}  // namespace baton
