
#include <rumor/error.h>

#include "core/util/text.h"

namespace rumor {

void broken_invariant(const char* condition, const char* file, int line) {
  throw Error(cat(file, ":", line, ": expected ", condition, ". This is a bug in Rumor."));
}

}  // namespace rumor
