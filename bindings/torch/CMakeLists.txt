rumor_library(torch backward_hooks.cpp gossip.cpp loop_watch.cpp loose_buffers.cpp
  tracked_model.cpp ../common/model_tracker.cpp optimizer_state.cpp)
target_link_libraries(rumor_torch PUBLIC rumor::runtime torch)
rumor_unite(rumor_torch)
rumor_optimize_lightly(rumor_torch)
