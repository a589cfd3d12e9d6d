# These tests use only the public API, so that they outlive any change to the internals.
rumor_tests(release_tests api_test.cpp checkpoints_test.cpp weights_test.cpp)
rumor_unite(release_tests)
