// The exception for a failed transfer between ranks.
#pragma once

#include <stdexcept>

namespace baton {

// Usually a consequence of another rank's failure or of a network error, so
// World::RunWithErrorPropagation() reports it only if no rank has any other error.
class CommunicationError : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

}  // namespace baton
