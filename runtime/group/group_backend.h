#pragma once

#include "runtime/group/group.h"
#include "runtime/peer/backends.h"

namespace rumor {

/// Makes a back end that divides each call among the ranks of a group. The schedule must have been
/// made from the group's shares, and `group` must outlive the back end. `peer` is for the ranks'
/// logs.
std::unique_ptr<Backend> make_group_backend(Group& group, const BackendNeeds& needs,
                                            const std::string& peer);

}  // namespace rumor
