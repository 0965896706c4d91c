// A bAbI story: statements such as "Mary went to the garden.", and questions about them.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

namespace baton {

struct Story {
  struct Query {
    int64_t statement_count = 0;  // The number of statements before the question.
    std::string question;         // As written: most of bAbI's end with a space.
    std::string answer;
    int64_t deciding_fact_index = -1;  // The last statement that the answer depends on, if known.

    bool operator==(const Query&) const = default;
  };

  // Returns a hash of all statements, questions and answers.
  uint64_t ComputeHash() const;

  std::vector<std::string> statements;
  std::vector<Query> queries;

  bool operator==(const Story&) const = default;
};

}  // namespace baton
