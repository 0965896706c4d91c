#include "data/babi/story.h"

#include "base/random.h"
#include "base/strings.h"

namespace baton {

uint64_t Story::ComputeHash() const {
  uint64_t hash = 0;
  for (const std::string& statement : statements) hash = HashText(statement, hash);
  for (const Query& query : queries) {
    hash = HashText(query.answer,
                    HashText(Trim(query.question), DeriveSeed(hash, query.statement_count)));
  }
  return hash;
}

}  // namespace baton
